//! Storage and InfiniBand usage.

use domain::{Role, time::Tz};
use orbiter_metering::Api;
use proto::{
    events::v1::{Event, measurement::Amount},
    metering::v1::{Meter, PutRateCardRequest, Rate},
};

use crate::{books::*, support::*};

const GB: u64 = 1 << 30;
const TB: u64 = 1_000_000_000_000;

fn time(hour: &str) -> String {
    format!("2025-03-10T{hour}:00:00Z")
}

/// GB-hours and TB.
async fn between(api: &Api, from: &str, to: &str) -> [String; 2] {
    let usage = usage(api, operator(Tz::UTC), &time(from), &time(to)).await.unwrap();
    let totals = usage.totals.unwrap();
    [totals.storage_gb_hours, totals.ib_tb]
}

#[tokio::test]
async fn a_measurement_counts_once_and_is_cut_at_a_windows_edges() {
    let api = service().await;
    let stored = measured("vision", "10", "13", Amount::StoredBytes(100 * GB));
    let sent = measured("vision", "10", "13", Amount::InfinibandBytes(3 * TB));
    deliver(&api, [stored.clone(), sent.clone(), sent]).await;
    deliver(&api, [stored]).await;

    assert_eq!(between(&api, "00", "23").await, ["300.000000000", "3.000000000"]);
    assert_eq!(between(&api, "00", "11").await, ["100.000000000", "1.000000000"]);
    assert_eq!(between(&api, "11", "23").await, ["200.000000000", "2.000000000"]);
    for (from, to) in [("00", "10"), ("13", "23")] {
        assert_eq!(between(&api, from, to).await, ["0.000000000"; 2]);
    }
}

#[tokio::test]
async fn a_project_sees_its_own_and_the_tenants_directory_is_only_in_the_total() {
    let api = service().await;
    let stored = |project, gb| measured(project, "10", "11", Amount::StoredBytes(gb * GB));
    let foreign = Event { tenant_id: "globex".into(), ..stored("vision", 1000) };
    deliver(&api, [stored("", 100), stored("vision", 10), stored("speech", 1), foreign]).await;
    let seen_by = async |call| {
        let usage = usage(&api, call, "2025-03-01", "2025-04-01").await.unwrap();
        let projects = usage.projects.iter();
        let projects = projects.map(|it| format!("{} {}", it.project_id, it.storage_gb_hours));
        [usage.totals.unwrap().storage_gb_hours].into_iter().chain(projects).collect::<Vec<_>>()
    };

    let all = seen_by(member(Role::TenantViewer, TENANT, "")).await;
    assert_eq!(all, ["111.000000000", "speech 1.000000000", "vision 10.000000000"]);
    let own = seen_by(member(Role::CellViewer, TENANT, "speech")).await;
    assert_eq!(own, ["1.000000000", "speech 1.000000000"]);
}

#[tokio::test]
async fn odd_measurements_spoil_no_batch() {
    let api = service().await;
    let sent = |from, to| measured("vision", from, to, Amount::InfinibandBytes(TB));
    let batch = [
        Event { source: "storage-plugin".into(), ..sent("10", "11") },
        Event { data: None, ..sent("10", "11") },
        Event { tenant_id: String::new(), ..sent("10", "11") },
        sent("11", "10"),
        measured("vision", "10", "10", Amount::StoredBytes(GB)),
        // Bytes count even if their span has no length.
        sent("10", "10"),
    ];
    deliver(&api, batch).await;
    assert_eq!(between(&api, "00", "23").await, ["0.000000000", "1.000000000"]);
}

#[tokio::test]
async fn the_largest_amounts_do_not_overflow() {
    let api = service().await;
    let most = [Amount::StoredBytes(u64::MAX), Amount::InfinibandBytes(u64::MAX)];
    deliver(&api, most.map(|amount| measured("vision", "10", "11", amount))).await;
    let [stored, sent] = between(&api, "00", "23").await;
    assert!(
        stored.starts_with("17179869183.99999") && sent.starts_with("18446744.0737"),
        "{stored} {sent}"
    );
}

#[tokio::test]
async fn storage_and_traffic_are_free_until_a_card_prices_them() {
    let books = Books::open(Tz::UTC, "USD").await;
    let rates = [(Meter::StorageGbHours, "0.01"), (Meter::IbTb, "2")];
    let rates = rates.map(|(meter, price)| Rate {
        meter: meter.into(),
        price: price.into(),
        ..Rate::default()
    });
    let card =
        PutRateCardRequest { rates: rates.into(), ..card("list", &time("11"), Meter::IbTb, "") };
    put(&books, card).await.unwrap();
    let amounts = [Amount::StoredBytes(100 * GB), Amount::InfinibandBytes(3 * TB)];
    deliver(&books, amounts.map(|amount| measured("vision", "10", "13", amount))).await;

    let expected = ["USAGE 200 STORAGE_GB_HOURS x 0.01 = 2.00", "USAGE 2 IB_TB x 2 = 4.00"];
    assert_eq!(lines(&books.close("2025-03").await.unwrap()), expected);
}
