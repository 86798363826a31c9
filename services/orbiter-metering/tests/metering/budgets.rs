//! Budgets and prepaid credit.

use chrono::{Months, TimeDelta};
use domain::{Code, Result, Role, time};
use proto::{
    baremetal::v1::Node,
    metering::v1::{budget_service_server::BudgetService, *},
};
use tonic::Request;

use crate::{
    books::*,
    quota::{order, reserve},
    support::*,
};

/// A millisecond costs 1.00.
async fn dear() -> Books {
    Books::priced(Meter::NodeHours, "3600000").await
}

/// Runs up so much in the present month.
async fn spend(books: &Books, project_id: &str, amount: i64) {
    let from = time::now().format("%Y-%m-01T00:00:00Z").to_string();
    let until =
        time::parse("from", &from, time::Tz::UTC).unwrap() + TimeDelta::milliseconds(amount);
    let node = Node { project_id: project_id.into(), ..held(&from, &until.to_rfc3339()) };
    deliver(books, [event(&node)]).await;
}

fn budget(amount: &str, action: DepletionAction) -> PutBudgetRequest {
    PutBudgetRequest {
        tenant_id: TENANT.into(),
        name: "monthly".into(),
        amount: amount.into(),
        action: action.into(),
        ..Default::default()
    }
}

async fn set(books: &Books, budget: PutBudgetRequest) -> Result<Budget> {
    answer(books.put_budget(books.ask(budget)).await)
}

async fn prepay(books: &Books, action: DepletionAction, grace_seconds: Option<u32>) -> Prepaid {
    let (tenant_id, low_balance, action) = (TENANT.into(), "20".into(), action.into());
    let request = PutPrepaidRequest { tenant_id, low_balance, action, grace_seconds };
    answer(books.put_prepaid(books.ask(request)).await).unwrap()
}

async fn next_alerts(books: &Books) -> Vec<String> {
    let alerts =
        async || Some(books.alerts(&["threshold", "left"]).await).filter(|it| !it.is_empty());
    books.sweep_until(None, alerts).await
}

async fn overdue(books: &Books) -> Vec<Overdue> {
    let request = Request::new(ListOverdueRequest { tenant_id: TENANT.into() });
    answer(books.list_overdue(request).await).unwrap().items
}

#[tokio::test]
async fn a_budget_announces_each_threshold_once_and_by_default_blocks_nothing() {
    let books = dear().await;
    books.hold("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z").await;
    let budget = PutBudgetRequest {
        thresholds: vec![75, 50],
        ..budget("100", DepletionAction::Unspecified)
    };
    assert_eq!(set(&books, budget).await.unwrap().spent, "0.00");

    spend(&books, "vision", 50).await;
    assert_eq!(next_alerts(&books).await, ["alert.firing BudgetThreshold 50 50.00"]);
    spend(&books, "speech", 50).await;
    let expected = ["alert.firing BudgetThreshold 75 0.00", "alert.firing BudgetDepleted 0.00"];
    assert_eq!(next_alerts(&books).await, expected);
    reserve(&books, &order(1)).await.unwrap();
    assert_eq!(overdue(&books).await, []);
}

#[tokio::test]
async fn a_projects_budget_blocks_only_that_project_until_it_is_raised_or_removed() {
    let books = dear().await;
    let of_vision = |amount| PutBudgetRequest {
        project_id: "vision".into(),
        ..budget(amount, DepletionAction::Block)
    };
    spend(&books, "vision", 100).await;
    spend(&books, "speech", 900).await;

    assert_eq!(set(&books, of_vision("100")).await.unwrap().spent, "100.00");
    assert_refused(reserve(&books, &order(1)).await, Code::Conflict, "budget monthly is used up");
    reserve(&books, &ReserveRequest { project_id: "speech".into(), ..order(1) }).await.unwrap();
    books.alerts(&[]).await;

    set(&books, of_vision("100.01")).await.unwrap();
    assert_eq!(books.alerts(&[]).await, ["alert.resolved BudgetDepleted vision"]);
    reserve(&books, &order(1)).await.unwrap();

    set(&books, of_vision("1")).await.unwrap();
    let delete = async || {
        let request = DeleteBudgetRequest { tenant_id: TENANT.into(), name: "monthly".into() };
        answer(books.delete_budget(books.ask(request)).await)
    };
    delete().await.unwrap();
    reserve(&books, &order(1)).await.unwrap();
    assert_refused(delete().await, Code::NotFound, "monthly");
}

#[tokio::test]
async fn prepaid_credit_runs_low_then_blocks_and_a_top_up_helps_at_once() {
    let books = dear().await;
    books.pay("100", "first").await.unwrap();
    assert_eq!(prepay(&books, DepletionAction::Unspecified, None).await.available, "100.00");
    books.alerts(&[]).await;

    // An earlier month that is still open counts too.
    books.hold("2025-03-10T10:00:00Z", "2025-03-10T10:00:00.080Z").await;
    assert_eq!(next_alerts(&books).await, ["alert.firing LowBalance 20.00"]);
    reserve(&books, &order(1)).await.unwrap();
    spend(&books, "vision", 25).await;
    assert_eq!(next_alerts(&books).await, ["alert.firing BalanceDepleted -5.00"]);
    assert_refused(reserve(&books, &order(1)).await, Code::Conflict, "prepaid credit is used up");

    books.pay("10", "second").await.unwrap();
    reserve(&books, &order(1)).await.unwrap();
    let expected = ["balance.credited BalanceCredited", "alert.resolved BalanceDepleted"];
    assert_eq!(books.alerts(&[]).await, expected);
}

#[tokio::test]
async fn nodes_are_released_only_after_the_grace_period_and_not_once_it_is_paid() {
    let books = dear().await;
    reserve(&books, &order(1)).await.unwrap();
    let patient = prepay(&books, DepletionAction::Release, Some(3600)).await.depletion.unwrap();
    assert_eq!(patient.release_at.unwrap().seconds - patient.depleted_at.unwrap().seconds, 3600);
    assert_eq!((overdue(&books).await, books.sent_to("baremetal-manager").await), (vec![], vec![]));

    let release_at =
        prepay(&books, DepletionAction::Release, Some(1)).await.depletion.unwrap().release_at;
    let nudge =
        books.sweep_until(None, async || books.sent_to("baremetal-manager").await.pop()).await;
    let [sent, due] = [nudge.time, release_at].map(|time| proto::time::decode(time.unwrap()));
    assert!(nudge.r#type == "budget.depleted" && sent >= due, "{nudge:?}");
    assert_eq!(
        overdue(&books).await,
        [Overdue { project_id: String::new(), spares_protected: false }]
    );
    assert!(books.alerts(&[]).await.contains(&"alert.firing NodesReleasing".into()));

    books.pay("1", "just in time").await.unwrap();
    assert_eq!(overdue(&books).await, []);
}

#[tokio::test]
async fn only_an_owner_handles_a_budget_that_releases_nodes() {
    let books = dear().await;
    let by = async |role, action| {
        answer(books.put_budget(member(role, TENANT, "").join(budget("5", action))).await)
    };

    by(Role::TenantBillingAdmin, DepletionAction::Block).await.unwrap();
    assert_refused(
        by(Role::TenantBillingAdmin, DepletionAction::Release).await,
        Code::Forbidden,
        "releases nodes",
    );
    by(Role::TenantSuperAdministrator, DepletionAction::Release).await.unwrap();
    assert_refused(
        by(Role::TenantBillingAdmin, DepletionAction::Notify).await,
        Code::Forbidden,
        "releases nodes",
    );
}

#[tokio::test]
async fn a_bad_budget_names_its_field() {
    let (books, sound) = (dear().await, || budget("5", DepletionAction::Block));
    for (budget, field) in [
        (budget("0", DepletionAction::Block), "amount: "),
        (budget("5.001", DepletionAction::Block), "amount: "),
        (PutBudgetRequest { name: "a b".into(), ..sound() }, "name: "),
        (PutBudgetRequest { thresholds: vec![100], ..sound() }, "thresholds: "),
        (PutBudgetRequest { grace_seconds: Some(1), ..sound() }, "grace_seconds: "),
    ] {
        assert_refused(set(&books, budget).await, Code::InvalidArgument, field);
    }
}

#[tokio::test]
async fn late_usage_of_an_earlier_month_uses_up_no_budget() {
    let books = dear().await;
    let today = time::now().date_naive();
    let last_month = (today - Months::new(1)).format("%Y-%m").to_string();
    books.close(&last_month).await.unwrap();
    let [from, until] = ["00", "01"].map(|second| format!("{last_month}-10T10:00:{second}Z"));
    books.hold(&from, &until).await;
    let present = today.format("%Y-%m").to_string();
    let is_posted = async || (books.statement(&present).await.total == "1000.00").then_some(());
    books.sweep_until(None, is_posted).await;

    assert_eq!(set(&books, budget("20", DepletionAction::Block)).await.unwrap().spent, "0.00");
    reserve(&books, &order(1)).await.unwrap();
}

#[tokio::test]
async fn a_flavor_without_a_rate_gets_past_no_limit_on_spending() {
    let books = Books::open(time::Tz::UTC, "USD").await;
    assert!(!books.balance().await.has_unpriced_usage);
    spend(&books, "vision", 1).await;
    assert!(books.balance().await.has_unpriced_usage);
    set(&books, budget("20", DepletionAction::Notify)).await.unwrap();
    reserve(&books, &order(1)).await.unwrap();

    set(&books, budget("20", DepletionAction::Block)).await.unwrap();
    assert_refused(reserve(&books, &order(1)).await, Code::Conflict, "no rate card prices h100-8");
    put(&books, card("list", "2020-01-01", Meter::GpuHours, "3")).await.unwrap();
    reserve(&books, &order(1)).await.unwrap();
}
