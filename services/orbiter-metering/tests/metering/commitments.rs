//! Committed capacity, and what an order is estimated to cost.

use domain::{Code, Result};
use proto::{
    baremetal::v1::Node,
    metering::v1::{rate_service_server::RateService, *},
};
use tonic::Request;

use crate::{books::*, support::*};

/// Two nodes at 10 an hour each.
fn contract(from: &str, to: &str) -> PutRateCardRequest {
    PutRateCardRequest {
        name: "contract".into(),
        tenant_id: TENANT.into(),
        currency: "USD".into(),
        effective_from: from.into(),
        effective_to: to.into(),
        commitments: vec![Commitment { flavor: "h100-8".into(), nodes: 2, price: "10".into() }],
        rates: Vec::new(),
    }
}

fn order(count: u32, hours: u32, from: &str) -> QuoteNodesRequest {
    QuoteNodesRequest {
        tenant_id: TENANT.into(),
        flavor: "h100-8".into(),
        gpus_per_node: 8,
        vcpus_per_node: 96,
        count,
        hours,
        from: from.into(),
    }
}

/// The total, and the part of it that is not owed in any case.
async fn quote(books: &Books, order: QuoteNodesRequest) -> Result<[String; 2]> {
    answer(books.quote_nodes(Request::new(order)).await).map(|it| [it.total, it.additional])
}

#[tokio::test]
async fn a_commitment_covers_so_many_nodes_at_each_instant_and_is_paid_in_full() {
    let books = Books::priced(Meter::GpuHours, "3").await;
    put(&books, contract("2025-03-10T00:00:00Z", "2025-03-10T10:00:00Z")).await.unwrap();
    let at = |hour: u32| format!("2025-03-10T{hour:02}:00:00Z");
    // Three are held from 2 to 4. The last then takes the first one's place, and outstays the term.
    for (from, until) in [(0, 4), (1, 6), (2, 12)] {
        books.hold(&at(from), &at(until)).await;
    }

    let expected = [
        "USAGE 32 GPU_HOURS x 3 = 96.00",
        "USAGE 15 NODE_HOURS x 10 = 150.00",
        "UNUSED_COMMITMENT 5 NODE_HOURS x 10 = 50.00",
    ];
    let statement = books.close("2025-03").await.unwrap();
    assert_eq!(lines(&statement), expected);
    let committed = statement.lines[1].pricing.as_ref().unwrap();
    assert_eq!((committed.committed, &*committed.list_unit_price), (true, "24"));
}

#[tokio::test]
async fn a_commitment_is_billed_month_by_month_and_a_late_lease_moves_into_it() {
    let books = Books::priced(Meter::GpuHours, "3").await;
    put(&books, contract("2025-01-31", "2025-02-03")).await.unwrap();
    assert_refused(books.close("2025-02").await, Code::Conflict, "2025-01 is still open");
    assert_eq!(books.close("2025-01").await.unwrap().total, "480.00");

    books.hold("2025-01-31T10:00:00Z", "2025-01-31T13:00:00Z").await;
    let expected = [
        "UNUSED_COMMITMENT 96 NODE_HOURS x 10 = 960.00",
        "USAGE 3 NODE_HOURS x 10 = 30.00 for 2025-01",
        "UNUSED_COMMITMENT -3 NODE_HOURS x 10 = -30.00 for 2025-01",
    ];
    assert_eq!(lines(&books.close("2025-02").await.unwrap()), expected);
}

#[tokio::test]
async fn a_commitment_needs_a_tenant_an_end_and_nodes() {
    let books = Books::priced(Meter::GpuHours, "3").await;
    let sound = || contract("2025-01-01", "2026-01-01");
    let mut empty = sound();
    empty.commitments[0].nodes = 0;
    for (card, cause) in [
        (contract("2025-01-01", ""), "effective_to"),
        (PutRateCardRequest { tenant_id: String::new(), ..sound() }, "tenant_id"),
        (empty, "commitments[0].nodes"),
    ] {
        assert_refused(put(&books, card).await, Code::InvalidArgument, cause);
    }
}

#[tokio::test]
async fn an_estimate_is_the_bill_that_follows() {
    let books = Books::priced(Meter::GpuHours, "3").await;
    put(&books, card("dearer", "2025-03-10T02:00:00Z", Meter::GpuHours, "3.333")).await.unwrap();
    let [total, additional] = quote(&books, order(3, 5, "2025-03-10")).await.unwrap();
    assert_eq!([&total, &additional], ["383.98"; 2]);

    for _ in 0..3 {
        books.hold("2025-03-10T00:00:00Z", "2025-03-10T05:00:00Z").await;
    }
    assert_eq!(books.close("2025-03").await.unwrap().total, total);
}

#[tokio::test]
async fn an_estimate_leaves_the_commitment_to_the_nodes_that_are_held() {
    let books = Books::priced(Meter::GpuHours, "3").await;
    put(&books, contract("2025-01-01", "2999-01-01")).await.unwrap();
    assert_eq!(quote(&books, order(2, 1, "")).await.unwrap(), ["20.00", "0.00"]);

    let node: Node = while_active(&held("2025-03-10T00:00:00Z", "2025-03-10T05:00:00Z"));
    deliver(&books, [event(&node)]).await;
    assert_eq!(quote(&books, order(2, 1, "")).await.unwrap(), ["34.00", "24.00"]);
}

#[tokio::test]
async fn no_estimate_passes_a_missing_price_off_as_free() {
    let books = Books::priced(Meter::GpuHours, "3").await;
    let early = quote(&books, order(1, 48, "2019-12-31")).await;
    assert_refused(early, Code::Conflict, "no rate card prices h100-8 in USD");
    assert_refused(quote(&books, order(0, 1, "")).await, Code::InvalidArgument, "count");
    assert_refused(quote(&books, order(1, u32::MAX, "")).await, Code::InvalidArgument, "hours");
}
