use std::collections::BTreeSet;

use domain::{Code, Role, money::Decimal, time::Tz};
use orbiter_metering::Api;
use proto::{
    baremetal::v1::Node,
    metering::v1::{Meter, PutRateCardRequest},
};

use crate::support::*;

const HEADER: &str =
    "tenant_id,project_id,node_id,flavor,meter,start,end,quantity,unit_price,currency,amount\r\n";

async fn priced(meter: Meter, price: &str) -> Api {
    let api = with_account(Default::default()).await;
    put(&api, card("list", "2020-01-01", meter, price)).await.unwrap();
    api
}

/// The named columns of each row, joined by spaces.
fn columns(csv: &str, names: &[&str]) -> Vec<String> {
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let header = reader.headers().unwrap().clone();
    let index = |name| header.iter().position(|column| column == name).unwrap();
    let row = |row: csv::StringRecord| {
        names.iter().map(|&name| &row[index(name)]).collect::<Vec<_>>().join(" ")
    };
    reader.records().map(Result::unwrap).map(row).collect()
}

async fn march(api: &Api) -> String {
    export(api, operator(Tz::UTC), "2025-03").await.unwrap()
}

#[tokio::test]
async fn eight_gpus_for_two_hours_at_three_cost_forty_eight() {
    let api = priced(Meter::GpuHours, "3").await;
    assert_eq!(march(&api).await, HEADER);

    let node = held("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z");
    deliver(&api, [event(&node)]).await;
    let row = format!(
        "acme,vision,{},h100-8,GPU_HOURS,2025-03-10T10:00:00.000Z,2025-03-10T12:00:00.000Z,\
         16.000000000,3,USD,48.00\r\n",
        node.node_id
    );
    assert_eq!(march(&api).await, format!("{HEADER}{row}"));
}

#[tokio::test]
async fn each_part_of_a_lease_has_its_own_rate() {
    let api = with_account(Default::default()).await;
    let mut other_flavor = card("cpu", "2025-03-10T11:30:00Z", Meter::CpuHours, "9");
    other_flavor.rates[0].flavor = "cpu-32".into();
    let euro = card("euro", "2025-03-10T11:40:00Z", Meter::GpuHours, "9");
    for card in [
        card("first", "2025-03-10T11:00:00Z", Meter::GpuHours, "3"),
        other_flavor,
        PutRateCardRequest { currency: "EUR".into(), ..euro },
        card("unchanged", "2025-03-10T11:50:00Z", Meter::GpuHours, "3"),
        card("second", "2025-03-10T12:00:00Z", Meter::NodeHours, "20.5"),
        card("too-late", "2025-03-10T14:00:00Z", Meter::NodeHours, "99"),
    ] {
        put(&api, card).await.unwrap();
    }
    deliver(&api, [event(&held("2025-03-10T10:00:00Z", "2025-03-10T14:00:00Z"))]).await;

    let rows = columns(&march(&api).await, &["start", "meter", "quantity", "unit_price", "amount"]);
    let expected = [
        "2025-03-10T10:00:00.000Z NODE_HOURS 1.000000000  ",
        "2025-03-10T11:00:00.000Z GPU_HOURS 8.000000000 3 24.00",
        "2025-03-10T12:00:00.000Z NODE_HOURS 2.000000000 20.5 41.00",
    ];
    assert_eq!(rows, expected);
}

#[tokio::test]
async fn a_month_is_the_tenants_own() {
    let api = priced(Meter::NodeHours, "10").await;
    deliver(&api, [event(&held("2025-01-31T18:00:00Z", "2025-01-31T19:00:00Z"))]).await;
    for (period, row) in [
        ("2025-01", "2025-01-31T18:00:00.000Z 2025-01-31T18:30:00.000Z 5.00"),
        ("2025-02", "2025-01-31T18:30:00.000Z 2025-01-31T19:00:00.000Z 5.00"),
    ] {
        let csv = export(&api, operator(Tz::Asia__Kolkata), period).await.unwrap();
        assert_eq!(columns(&csv, &["start", "end", "amount"]), [row]);
    }
}

#[tokio::test]
async fn large_and_tiny_amounts_are_exactly_quantity_times_price() {
    let api = priced(Meter::GpuHours, "2450.123456").await;
    let huge = Node { gpu_count: 1000, ..held("2025-01-01T00:00:00Z", "2025-06-01T00:00:00Z") };
    let brief = held("2025-03-10T10:00:00Z", "2025-03-10T10:00:01Z");
    deliver(&api, [event(&huge), event(&brief)]).await;

    let rows = columns(&march(&api).await, &["quantity", "amount"]);
    assert_eq!(rows, ["744000.000000000 1822891851.264", "0.002222222 5.444718246639232"]);
}

#[tokio::test]
async fn the_present_month_includes_open_leases() {
    let api = priced(Meter::NodeHours, "1").await;
    let node = while_active(&held("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z"));
    deliver(&api, [event(&node)]).await;

    let amounts = columns(&export(&api, operator(Tz::UTC), "").await.unwrap(), &["amount"]);
    assert!(amounts.len() == 1 && amounts[0].parse::<Decimal>().unwrap() > Decimal::ZERO);
    assert_eq!(export(&api, operator(Tz::UTC), "2999-01").await.unwrap(), HEADER);
}

#[tokio::test]
async fn a_long_export_has_each_lease_once_and_only_the_callers() {
    let api = priced(Meter::NodeHours, "1").await;
    let node = || held("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z");
    let own: Vec<_> = (0..1100).map(|_| node()).collect();
    let others =
        [Node { project_id: "speech".into(), ..node() }, Node { tenant_id: "x".into(), ..node() }];
    deliver(&api, own.iter().chain(&others).map(event)).await;

    let csv = export(&api, member(Role::CellViewer, TENANT, "vision"), "2025-03").await.unwrap();
    let expected: BTreeSet<_> = own.into_iter().map(|node| node.node_id).collect();
    assert_eq!(columns(&csv, &["node_id"]), Vec::from_iter(expected));
}

#[tokio::test]
async fn text_cannot_become_a_formula() {
    let api = priced(Meter::NodeHours, "1").await;
    let node = held("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z");
    deliver(&api, [event(&Node { flavor: "=1+1\",=2".into(), ..node })]).await;
    assert_eq!(columns(&march(&api).await, &["flavor", "amount"]), ["'=1+1\",=2 "]);
}

#[tokio::test]
async fn a_bad_period_is_refused() {
    let api = service().await;
    for period in ["2025-13", "2025-3", "2025", "2025-03-01", "-001-01", "March"] {
        let error = export(&api, operator(Tz::UTC), period).await.unwrap_err();
        assert!(error.code == Code::InvalidArgument && error.detail.starts_with("period: "));
    }
}
