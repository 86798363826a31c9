//! Cabling sheets as people save them.

use reqwest::Method;
use serde_json::{Value, json};

use super::{MACHINES, machine};
use crate::harness::{Site, Stack, text};

pub const IMPORT: &str = "/api/baremetal-manager/machines/import";
const HEADER: &str = "machine_id,flavor,rack,ib_switch,nvlink_domain,switch 1,port 1,switch 2,port 2,ib_guids,ib_address,mac,bmc";

fn cells(machine: &Value) -> Vec<String> {
    let at = |pointer| text(machine.pointer(pointer).unwrap()).to_owned();
    let guids: Vec<_> = machine["ib_guids"].as_array().unwrap().iter().map(text).collect();
    let before = [
        "/machine_id",
        "/flavor",
        "/topology/rack",
        "/topology/ib_switch",
        "/topology/nvlink_domain",
        "/ports/0/switch",
        "/ports/0/port",
        "/ports/1/switch",
        "/ports/1/port",
    ];
    [
        before.map(at).to_vec(),
        vec![guids.join(" ")],
        ["/ib_address", "/mac_address", "/bmc"].map(at).to_vec(),
    ]
    .concat()
}

fn table(machines: &[Value], change: impl Fn(&mut Vec<String>)) -> String {
    let rows = machines.iter().map(cells).map(|mut cells| {
        change(&mut cells);
        cells.join(",") + "\n"
    });
    format!("{HEADER}\n{}", rows.collect::<String>())
}

pub fn clean(machines: &[Value]) -> String {
    table(machines, |_| {})
}

fn with_colons(guid: &str) -> String {
    Vec::from_iter(guid.as_bytes().chunks(4).map(String::from_utf8_lossy)).join(":")
}

#[tokio::test]
async fn a_sheet_reads_the_same_however_it_was_saved() {
    let site = Site::shared().await;
    let (operator, cabling) = (site.operator().await, site.sim("/cabling").await);
    let mut machines = cabling["items"].as_array().unwrap()[..3].to_vec();
    // So that each reading has to find a difference, and no other.
    machines[1]["topology"]["rack"] = json!("moved");
    let plain = clean(&machines);
    let guids = |write: fn(&str) -> String| {
        table(&machines, move |row| row[9] = Vec::from_iter(row[9].split(' ').map(write)).join(" "))
    };
    let a_row_for_each_cable = machines
        .iter()
        .map(cells)
        .map(|it| format!("{},{},{},{}\n,,{},{}\n", it[0], it[2], it[5], it[6], it[7], it[8]));
    let utf_16 = [0xfeff]
        .into_iter()
        .chain(plain.replace(',', "\t").encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    let sheets = [
        plain.clone(),
        format!("\u{feff}{plain}"),
        plain.replace(',', ";"),
        plain.replace('\n', "\r\n"),
        format!("Hall 2 cabling,,,\n\n{plain}"),
        plain.replace('\n', "\n\n,,,,\n"),
        table(&machines, |row| row[..12].iter_mut().for_each(|cell| *cell = cell.to_uppercase()))
            .replace(HEADER, &HEADER.to_uppercase()),
        plain.to_lowercase().replace("ethernet", "Eth"),
        guids(with_colons),
        guids(|guid| format!("0x{guid}")),
        table(&machines, |row| row[11] = row[11].replace(':', "-")),
        format!(
            "\u{feff}sep=;\r\nHall 2;;\r\n{}",
            guids(with_colons).replace(',', " ; ").replace('\n', "\r\n\r\n")
        ),
        format!("System ID,Rack,Leaf,Port\n{}", a_row_for_each_cable.collect::<String>()),
        json!(machines).to_string(),
        format!("\u{feff}{:#}", json!({"machines": machines})).replace('\n', "\r\n"),
    ];
    let moved = json!({"machine_id": machines[1]["machine_id"], "field": "rack", "before": "rack-001", "after": "moved"});
    for sheet in sheets.map(String::into_bytes).into_iter().chain([utf_16]) {
        let reading = operator.send(Method::POST, &format!("{IMPORT}?dry_run=true"), &*sheet).await;
        let expected = json!({"dry_run": true, "added": [], "changed": [moved], "unchanged": 2, "ignored_columns": [], "retired": []});
        assert_eq!(
            reading.text.parse::<Value>().unwrap(),
            expected,
            "{}",
            String::from_utf8_lossy(&sheet)
        );
    }
    assert_eq!(
        operator.get(&machine(&machines[1], "")).await.expect(200)["topology"]["rack"],
        "rack-001"
    );
}

#[tokio::test]
async fn a_bad_cell_refuses_the_whole_sheet_and_a_good_one_lets_machines_trade_cables() {
    let stack = Stack::start(3, "").await;
    let (operator, cabling) = (stack.operator().await, stack.sim("/cabling").await);
    let machines = &cabling["items"].as_array().unwrap()[..3];
    let before = operator.items(MACHINES).await;
    let with = |column: usize, value: &str| {
        table(&machines[..2], |row| {
            row[2] = "moved".into();
            if row[0] == machines[1]["machine_id"] {
                row[column] = value.into();
            }
        })
    };
    let (first, third) = (cells(&machines[0]), cells(&machines[2]));
    let cables = "System ID,mac,switch,port\nm00004,,SIM00000000,Eth1/5\n";
    for (sheet, status, place, cause) in [
        (with(6, &first[6]), 400, "line 3, column 7 (port 1)", "is also at line 2, column 7"),
        (
            with(9, &with_colons(&first[9][..16])),
            400,
            "line 3, column 10 (ib_guids)",
            "is also at line 2",
        ),
        (with(9, "2.48E+15"), 400, "line 3, column 10", "a spreadsheet has turned"),
        (with(9, "\"2,48E+15\""), 400, "line 3, column 10", "a spreadsheet has turned"),
        (with(8, "01/05/2026"), 400, "line 3, column 9", "is not a port"),
        (with(2, "01-Feb"), 400, "line 3, column 3", "a spreadsheet has turned"),
        (with(2, "#DIV/0!"), 400, "line 3, column 3", "a spreadsheet has turned"),
        (with(11, &third[11]), 400, "line 3, column 12", "belongs to m00006"),
        (with(12, &first[12]), 400, "line 3, column 13", "is also at line 2"),
        (
            format!("{HEADER}\n{},,,,,{},{},,\n", first[0], first[5], first[6]),
            400,
            "line 2, column 9",
            "give them all",
        ),
        (
            format!("{cables},02:ff:00:00:00:01,SIM00000000,Eth1/30"),
            400,
            "line 3, column 2",
            "no machine that a survey",
        ),
        (format!("{cables}N/A,,SIM00000000,Eth1/48"), 400, "line 3, column 1", "names no machine"),
        (
            clean(&machines[..1]) + ",,,,,SIM00000000,Eth1/30,SIM00000001,Eth1/30",
            400,
            "line 3",
            "names no machine",
        ),
        (with(1, "a100"), 400, "line 3, column 2", "the choices are"),
        (with(12, "https://root:hunter2@bmc"), 400, "line 3, column 13", "without credentials"),
        (with(6, &third[6]), 409, "line 3, column 7", &*format!("both {}", third[0])),
        (
            format!("Title\n\n{}", with(10, &first[10])),
            400,
            "line 5, column 11",
            "is also at line 4",
        ),
        (
            "[\n{\"machine_id\": \"m00004\",\n \"ib_guids\": [2.48E+15]}]".into(),
            400,
            "line 3, column 15",
            "a spreadsheet",
        ),
        ("hostname,rack\nnobody,r1\n".into(), 400, "line 2, column 1", "no machine that a survey"),
        (String::new(), 400, "sheet", "is empty"),
    ] {
        let answer = operator.send(Method::POST, IMPORT, sheet).await;
        let detail = answer.expect(status)["detail"].take();
        assert!(text(&detail).starts_with(place) && text(&detail).contains(cause), "{detail}");
        assert!(!answer.text.contains("hunter2"));
    }
    assert_eq!(operator.items(MACHINES).await, before);

    let mut traded = machines[..2].to_vec();
    (traded[0]["ib_address"], traded[1]["ib_address"]) =
        (machines[1]["ib_address"].clone(), machines[0]["ib_address"].clone());
    let imported = operator.send(Method::POST, IMPORT, clean(&traded)).await.expect(200);
    assert_eq!(imported["changed"].as_array().unwrap().len(), 2);
    assert_eq!(
        operator.await_machine(&traded[0], "AVAILABLE").await["ib_address"],
        traded[0]["ib_address"]
    );
}
