//! Closing a month, and what becomes of news that comes after that.

use std::time::Duration;

use domain::{Code, time};
use futures::future::join_all;
use proto::{
    baremetal::v1::Node,
    metering::v1::{statement_service_server::StatementService, *},
};

use crate::{books::*, support::*};

async fn ten_an_hour() -> Books {
    Books::priced(Meter::NodeHours, "10").await
}

#[tokio::test]
async fn a_month_closed_again_or_by_two_replicas_at_once_has_one_statement() {
    let books = ten_an_hour().await;
    books.hold("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z").await;
    let replicas = [&books, &books.replica().await];

    let mut closed = join_all((0..8).map(|turn| replicas[turn % 2].close("2025-03"))).await;
    closed.push(books.close("2025-03").await);
    let statement = books.statement("2025-03").await;
    assert!(closed.into_iter().all(|each| each.unwrap() == statement));
    assert_eq!(
        (&*statement.statement_id, statement.state()),
        ("acme-2025-03", StatementState::Closed)
    );
    assert_eq!(books.statements().await.len(), 1);
    assert_eq!(books.balance().await.balance, "-20.00");
    assert_eq!(books.alerts(&["total"]).await, ["statement.closed StatementClosed 20.00"]);
}

#[tokio::test]
async fn months_close_in_order_and_only_once_they_are_over() {
    let books = ten_an_hour().await;
    books.hold("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z").await;
    let present = time::now().format("%Y-%m").to_string();

    assert_refused(books.close(&present).await, Code::Conflict, "is not over");
    assert_refused(books.close("2025-04").await, Code::Conflict, "2025-03 is still open");
    assert_refused(books.close("March").await, Code::InvalidArgument, "period");
    books.close("2025-03").await.unwrap();
    assert_refused(books.close("2025-02").await, Code::Conflict, "before the tenant's first");
    assert_refused(books.close("2025-05").await, Code::Conflict, "2025-04 is still open");
    assert_eq!(books.close("2025-04").await.unwrap().total, "0.00");
}

#[tokio::test]
async fn node_time_without_a_price_keeps_the_month_open() {
    let books = ten_an_hour().await;
    let node = held("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z");
    deliver(&books, [event(&Node { flavor: "b200-8".into(), ..node })]).await;

    assert_eq!(books.statement("2025-03").await.lines[0].amount, "");
    assert_refused(books.close("2025-03").await, Code::Conflict, "no rate card prices b200-8");
    let mut card = card("b200", "2025-03-01", Meter::NodeHours, "50");
    card.rates[0].flavor = "b200-8".into();
    put(&books, card).await.unwrap();
    assert_eq!(books.close("2025-03").await.unwrap().total, "100.00");
}

#[tokio::test]
async fn a_line_is_traced_to_its_leases_and_its_rate() {
    let books = ten_an_hour().await;
    let mut expected = Vec::new();
    for (from, until, hours) in
        [("01T00", "01T01", 1), ("02T00", "02T02", 2), ("31T21", "31T23", 2)]
    {
        let [from, until] = [from, until].map(|it| format!("2025-03-{it}:00:00Z"));
        let labels = [("team".to_owned(), from.clone())].into();
        let node = Node { labels, ..held(&from, &until) };
        deliver(&books, [event(&node)]).await;
        expected.push(Charge {
            resource_id: node.node_id,
            from: node.active_at,
            to: node.billed_until,
            quantity: format!("{hours}.000000000"),
            labels: node.labels,
        });
    }

    let statement = books.close("2025-03").await.unwrap();
    assert_eq!(lines(&statement), ["USAGE 5 NODE_HOURS x 10 = 50.00"]);
    assert_eq!(statement.lines[0].pricing.as_ref().unwrap().rate_card, "list");
    assert_eq!(books.charges(&statement.lines[0]).await, expected);
}

#[tokio::test]
async fn late_usage_is_billed_in_the_next_month_at_its_own_months_rate() {
    let books = ten_an_hour().await;
    put(&books, card("dearer", "2025-04-01", Meter::NodeHours, "20")).await.unwrap();
    books.hold("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z").await;
    let (march, file) = (books.close("2025-03").await.unwrap(), books.csv("2025-03").await);

    let late = books.hold("2025-03-31T21:00:00Z", "2025-04-01T01:00:00Z").await;
    deliver(&books, [event(&late)]).await;
    let april = books.close("2025-04").await.unwrap();

    let expected =
        ["USAGE 1 NODE_HOURS x 20 = 20.00", "USAGE 3 NODE_HOURS x 10 = 30.00 for 2025-03"];
    assert_eq!(lines(&april), expected);
    assert_eq!(april.lines[1].amends_entry_id, march.lines[0].entry_id);
    assert_eq!(books.charges(&april.lines[1]).await[0].resource_id, late.node_id);
    assert_eq!((books.statement("2025-03").await, books.csv("2025-03").await), (march, file));
    assert_eq!([april.opening_balance, april.closing_balance], ["-20.00", "-70.00"]);
}

#[tokio::test]
async fn an_end_that_comes_late_is_refunded_without_anyone_asking() {
    let books = ten_an_hour().await;
    let node = held("2025-03-31T10:00:00Z", "2025-03-31T12:00:00Z");
    deliver(&books, [event(&while_active(&node))]).await;
    assert_eq!(books.close("2025-03").await.unwrap().total, "140.00");

    deliver(&books, [event(&node)]).await;
    let april = books.sweep_until(None, async || {
        Some(books.statement("2025-04").await).filter(|april| !april.lines.is_empty())
    });
    let april = april.await;
    assert_eq!(lines(&april), ["USAGE -12 NODE_HOURS x 10 = -120.00 for 2025-03"]);
    let refund = &books.charges(&april.lines[0]).await[0];
    assert_eq!([refund.from, refund.to], [node.billed_until, at("2025-04-01T00:00:00Z")]);
}

#[tokio::test]
async fn usage_that_races_a_closing_is_billed_once() {
    let books = ten_an_hour().await;
    books.begin("2025-03").await;
    let (replica, node) =
        (books.replica().await, || held("2025-03-10T10:00:00Z", "2025-03-10T11:00:00Z"));
    let leases = async {
        for _ in 0..40 {
            deliver(&replica, [event(&node())]).await;
        }
    };
    tokio::join!(leases, books.close("2025-03")).1.unwrap();
    assert_eq!(books.close("2025-04").await.unwrap().closing_balance, "-400.00");
}

#[tokio::test]
async fn an_outage_is_credited_at_the_price_that_was_paid() {
    let books = ten_an_hour().await;
    put(&books, card("dearer", "2025-04-01", Meter::NodeHours, "20")).await.unwrap();
    let node = books.hold("2025-03-31T20:00:00Z", "2025-04-01T03:00:00Z").await;
    books.close("2025-03").await.unwrap();

    let outage = books.outage(&node, "2025-03-31T23:00:00Z", "2025-04-02").await.unwrap();
    assert_eq!(outage.to, node.billed_until);
    assert_eq!(books.outage(&node, "2025-03-31T23:00:00Z", "2025-04-02").await.unwrap(), outage);
    for (from, to, code, cause) in [
        ("2025-03-31", "2025-04-01", Code::Conflict, "already credited"),
        ("2025-03-01", "2025-03-02", Code::InvalidArgument, "was not held then"),
        ("2025-03-31T22:00:00Z", "2025-03-31", Code::InvalidArgument, "must not be before"),
        ("2025-03-31", "2999-01-01", Code::InvalidArgument, "future"),
    ] {
        assert_refused(books.outage(&node, from, to).await, code, cause);
    }

    let expected = [
        "USAGE 3 NODE_HOURS x 20 = 60.00",
        "OUTAGE_CREDIT -3 NODE_HOURS x 20 = -60.00",
        "OUTAGE_CREDIT -1 NODE_HOURS x 10 = -10.00 for 2025-03",
    ];
    let april = books.close("2025-04").await.unwrap();
    assert_eq!(lines(&april), expected);
    assert_eq!(april.lines[2].amends_entry_id, books.statement("2025-03").await.lines[0].entry_id);
}

#[tokio::test]
async fn months_close_by_themselves_once_they_have_waited_long_enough() {
    let books = ten_an_hour().await;
    books.hold("2025-01-10T10:00:00Z", "2025-01-10T12:00:00Z").await;
    let since_mid_april =
        time::now() - proto::time::decode(at("2025-04-15T00:00:00Z").unwrap()).unwrap();
    let wait: Option<Duration> = since_mid_april.to_std().ok();

    books.sweep_until(wait, async || (books.statements().await.len() >= 3).then_some(())).await;
    // The sweep amends only after it has closed all that is due.
    books.hold("2025-01-11T10:00:00Z", "2025-01-11T12:00:00Z").await;
    books
        .sweep_until(wait, async || (books.balance().await.balance == "-40.00").then_some(()))
        .await;
    let closed = books.statements().await.into_iter().map(|statement| statement.period);
    assert_eq!(Vec::from_iter(closed), ["2025-01", "2025-02", "2025-03"]);
}

#[tokio::test]
async fn closing_for_all_passes_over_the_idle_and_names_the_refused() {
    let books = ten_an_hour().await;
    let node = || held("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z");
    for (tenant_id, currency) in [("euro", "EUR"), ("idle", "USD"), ("other", "USD")] {
        books.open_account(tenant_id, currency).await;
    }
    let busy = [TENANT, "euro", "other"].map(|id| event(&Node { tenant_id: id.into(), ..node() }));
    deliver(&books, busy).await;

    let request = CloseMonthForAllRequest { period: "2025-03".into(), page_token: String::new() };
    let reply = answer(books.close_month_for_all(books.ask(request)).await).unwrap();
    let closed = reply.items.iter().map(|it| format!("{} {}", it.statement_id, it.total));
    assert_eq!(Vec::from_iter(closed), ["acme-2025-03 20.00", "other-2025-03 20.00"]);
    assert_eq!(Vec::from_iter(reply.refusals.keys()), ["euro"]);
    assert!(reply.refusals["euro"].contains("no rate card prices h100-8 in EUR"));
    assert_eq!(reply.next_page_token, "");
}

#[tokio::test]
async fn an_open_month_opens_with_the_closing_balance_of_the_open_one_before() {
    let books = Books::priced(Meter::GpuHours, "3").await;
    books.hold("2025-03-10T10:00:00Z", "2025-03-10T11:00:00Z").await;
    assert_eq!(books.statement("2025-03").await.closing_balance, "-24.00");
    assert_eq!(books.statement("2025-04").await.opening_balance, "-24.00");
    books.close("2025-03").await.unwrap();
    assert_eq!(books.statement("2025-04").await.opening_balance, "-24.00");
}
