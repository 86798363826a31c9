//! Inputs that a parser once misread, or that cost it dearly.

use baremetal_manager::parsers::{Known, Sheet};
use compass_orchestrator::parsers::{
    Manifest,
    job::{self, Line},
};
use network_manager::parsers::{Answer, Attachments, Element, State, Subnet};
use reqwest::StatusCode;
use serde_json::{Value, from_value, json};
use storage_plugin::drivers::lustre::output::Range;

fn firewall_says(result: &str) -> domain::Result<Element> {
    let body = format!(r#"<response status="success">{result}</response>"#);
    Answer::read(StatusCode::OK, &body)?.accepted("answer")
}

#[test]
fn a_firewalls_answer_cannot_overflow_the_stack() {
    let nested = |depth| firewall_says(&("<a>".repeat(depth) + "x" + &"</a>".repeat(depth)));
    assert_eq!(nested(60).unwrap().text_at(&["a"; 60].join("/")), "x");
    assert_eq!(nested(100_000).unwrap_err().detail, "the firewall's answer was not understood");
}

#[test]
fn a_name_on_the_firewall_reads_back_as_it_was_written() {
    let entry = Element::entry("a\nb\tc", []);
    assert_eq!(firewall_says(&entry.to_string()).unwrap().children(), [entry]);
}

fn ufm_lists(partitions: Value) -> domain::Result<Subnet> {
    Subnet::read(from_value(partitions).unwrap(), true)
}

#[test]
fn an_unreadable_member_of_a_partition_does_not_pass_for_none() {
    let error = ufm_lists(json!({"0x1": {"guids": [{"guid": "#2c9"}]}})).err().unwrap();
    assert!(error.is_transient() && error.detail.contains("not a GUID"), "{error}");
}

#[test]
fn the_default_partition_is_limited_only_if_each_entry_for_it_is() {
    let (limited, full) = (json!({"membership": "limited"}), json!({"membership": "full"}));
    assert!(ufm_lists(json!({"0x7fff": limited})).unwrap().default_is_limited);
    // The entries come in another order each time.
    for _ in 0..32 {
        assert!(!ufm_lists(json!({"0x7fff": limited, "0xffff": full})).unwrap().default_is_limited);
    }
}

#[test]
fn a_switch_that_ndfc_lists_as_attached_and_as_detached_is_not_believed() {
    let entry = |state, attached| json!({"switchSerialNo": "A", "lanAttachState": state, "isLanAttached": attached, "portNames": "Ethernet1/5"});
    let (on, off) = (entry("DEPLOYED", true), entry("NA", false));
    for (entries, state) in [([&on, &on], State::InForce), ([&on, &off], State::Undeployed)] {
        let mut found = Attachments::default();
        found.add(from_value(json!([{"networkName": "n", "lanAttachList": entries}])).unwrap());
        let found = found.get("n", "A").unwrap();
        assert_eq!(found.state, state);
        assert!(found.attached && found.ports.contains("Ethernet1/5"));
    }
}

#[test]
fn what_is_not_a_whole_list_of_ranges_does_not_pass_for_an_empty_one() {
    for printed in ["", "[\n", "Connection closed", "[ start_nid: 10.9.0.1@tcp ]"] {
        assert!(Range::parse_list(printed).unwrap_err().is_transient(), "{printed}");
    }
}

#[test]
fn a_job_with_a_control_character_in_its_resources_is_unreadable() {
    let line = "41|COMPLETED|100|110|170|60|gres/gpu=2,\0|lab|ada";
    assert_eq!(job::read(&"hpc".parse().unwrap(), line), Line::Unreadable);
}

#[test]
fn a_small_sheet_that_would_unfold_to_gigabytes_is_refused() {
    let read = |text: &str| {
        let flavors = ["cpu-32".parse().unwrap()];
        Sheet::read(text.as_bytes())?.merge(&Known::new(&flavors, &[], &[])).map(|it| it.machines)
    };
    let refusal = |text: String| read(&text).unwrap_err().detail;

    let wide = format!("machine_id{}\n{}", ",port".repeat(249), "a\n".repeat(50_000));
    assert_eq!(
        refusal(wide),
        "line 1002, column 1 (machine_id): a sheet has at most 250000 cells; split it"
    );

    let switches = String::from_iter((0..250).map(|number| format!(",switch {number}")));
    let crossed = |ports| {
        format!("machine_id,port{switches}\na,{}{}", "1/1 ".repeat(ports), ",A".repeat(250))
    };
    assert!(refusal(crossed(1000)).ends_with("1 to 32 switch ports, and as many GUIDs at most"));
    assert_eq!(refusal(crossed(10_000)), "line 2, column 2 (port): is longer than 4096 bytes");

    let listed = json!([{"machine_id": "a", "ports": vec![1; 300]}]);
    assert!(refusal(listed.to_string()).ends_with("(ports): a machine has at most 256 values"));

    let rows =
        String::from_iter((0..5001).map(|number| format!("m{number},cpu-32,S{number},1/1\n")));
    let (header, last) = ("machine_id,flavor,switch,port\n", rows.rfind('m').unwrap());
    assert_eq!(read(&format!("{header}{}", &rows[..last])).unwrap().len(), 5000);
    assert_eq!(refusal(format!("{header}{rows}")), "sheet: has more than 5000 machines; split it");

    let numbered = format!("machine_id,port {}\na,1/1", "1".repeat(200));
    assert_eq!(
        Sheet::read(numbered.as_bytes()).unwrap().ignored,
        [format!("port {}", "1".repeat(35))]
    );
}

#[test]
fn a_manifest_cannot_multiply_its_text() {
    let refusal = |text: String| Manifest::read(text.as_bytes()).unwrap_err().detail;

    let long_key = json!({"version": "1", "parameters": [{"k".repeat(257): 1}]});
    assert!(refusal(long_key.to_string()).ends_with("is longer than 256 bytes"));

    let (text, a, b) = ("k".repeat(60_000), ["*a"; 10].join(","), ["*b"; 10].join(","));
    let aliased = refusal(format!("a: &a {text}\nb: &b [{a}]\nc: [{b}]"));
    assert!(aliased.contains("budget"), "{aliased}");
}

#[test]
fn a_manifest_has_the_same_limits_with_either_line_end() {
    // YAML allows such a key 1,024 characters, its line ends included.
    let key = format!("a{}b", "\n".repeat(200) + &" ".repeat(700));
    let text = format!(
        r#"{{version: "1", member_roles: {{a: {{}}}}, parameters: {{type: object, {key}: 1}}}}"#
    );
    let [unix, windows] = [text.clone(), text.replace('\n', "\r\n")];
    assert_eq!(
        Manifest::read(windows.as_bytes()).unwrap(),
        Manifest::read(unix.as_bytes()).unwrap()
    );
}

#[test]
fn a_refusal_that_lists_a_manifests_parameters_fits_in_a_reply() {
    let names = (0..100).map(|number| (format!("{number:p>200}"), json!({"type": "string"})));
    let parameters = json!({"type": "object", "properties": Value::from_iter(names)});
    let text = json!({"version": "1", "member_roles": {"a": {}}, "parameters": parameters});
    let manifest = Manifest::read(text.to_string().as_bytes()).unwrap();
    let detail =
        manifest.check_parameters(json!({"x": 1}).as_object().unwrap()).unwrap_err().detail;
    assert!(
        detail.starts_with(r#"parameters.x: "x" is not in the manifest"#) && detail.len() < 1100
    );
}
