//! Payments, corrections, and what the database itself refuses.

use domain::Code;
use futures::future::join_all;
use proto::metering::v1::{ledger_service_server::LedgerService, *};
use sqlx::AssertSqlSafe;

use crate::{books::*, support::*};

/// March is closed, with one line of 20.00.
async fn after_march() -> (Books, Entry) {
    let books = Books::priced(Meter::NodeHours, "10").await;
    books.hold("2025-03-10T10:00:00Z", "2025-03-10T12:00:00Z").await;
    let line = books.close("2025-03").await.unwrap().lines.remove(0);
    (books, line)
}

fn postings(postings: &[Posting]) -> Vec<String> {
    let name = |it: &Posting| it.account().as_str_name().replace("ACCOUNT_", "");
    postings.iter().map(|it| format!("{} {}", name(it), it.amount)).collect()
}

#[tokio::test]
async fn a_top_up_counts_once_for_its_reference() {
    let books = Books::priced(Meter::NodeHours, "10").await;
    let paid = join_all((0..6).map(|_| books.pay("500", "wire-1"))).await;
    let first = books.pay("500.00", " wire-1 ").await.unwrap();
    assert!(paid.into_iter().all(|each| each.unwrap() == first));
    assert_eq!(postings(&first.postings), ["RECEIVABLE -500.00", "CASH 500.00"]);

    assert_refused(books.pay("501", "wire-1").await, Code::Conflict, &first.entry_id);
    for amount in ["0", "-5", "1.001", "1e3", "1,000", "1000000000000000"] {
        assert_refused(books.pay(amount, "wire-2").await, Code::InvalidArgument, "amount: ");
    }
    assert_refused(books.pay("5", "\0").await, Code::InvalidArgument, "reference: ");
    assert_eq!(books.balance().await.balance, "500.00");
    assert_eq!(books.alerts(&["amount"]).await, ["balance.credited BalanceCredited 500.00"]);
}

#[tokio::test]
async fn the_balance_is_derived_from_the_entries_and_the_open_months() {
    let (books, _) = after_march().await;
    let node = books.hold("2025-04-10T10:00:00Z", "2025-04-10T15:00:00Z").await;
    books.outage(&node, "2025-04-10", "2025-04-10T11:00:00Z").await.unwrap();
    books.pay("100", "wire").await.unwrap();

    let open = books.balance().await;
    assert_eq!([open.balance, open.unbilled, open.available], ["80.00", "40.00", "40.00"]);
    books.close("2025-04").await.unwrap();
    let closed = books.balance().await;
    assert_eq!([closed.balance, closed.unbilled, closed.available], ["40.00", "0.00", "40.00"]);
    let trial = ["RECEIVABLE -40.00", "REVENUE -70.00", "CREDITS 10.00", "CASH 100.00"];
    assert_eq!(postings(&closed.accounts), trial);
}

#[tokio::test]
async fn a_correction_is_a_new_entry_in_the_next_open_month() {
    let (books, line) = after_march().await;
    let march = books.statement("2025-03").await;
    let correction = books.amend(&line, "-7.50", "goodwill").await.unwrap();
    assert_eq!(books.amend(&line, "-7.5", "goodwill").await.unwrap(), correction);
    assert_refused(books.amend(&line, "-8", "goodwill").await, Code::Conflict, "differs");
    assert_refused(books.amend(&line, "0", "none").await, Code::InvalidArgument, "amount");

    assert_eq!((&*correction.period, &correction.amends_entry_id), ("2025-04", &line.entry_id));
    assert_eq!(postings(&correction.postings), ["RECEIVABLE -7.50", "REVENUE 7.50"]);
    assert_eq!(lines(&books.close("2025-04").await.unwrap()), ["CORRECTION = -7.50 for 2025-03"]);
    assert_eq!(books.statement("2025-03").await, march);

    let list = async |page_token| {
        let request = ListEntriesRequest {
            tenant_id: TENANT.into(),
            page_size: 1,
            page_token,
            period: String::new(),
        };
        answer(books.list_entries(books.ask(request)).await).unwrap()
    };
    let first = list(String::new()).await;
    assert_eq!([first.items, list(first.next_page_token).await.items], [[line], [correction]]);
}

#[tokio::test]
async fn usage_that_has_no_entry_is_charged_to_its_project() {
    let (books, line) = after_march().await;
    let charge = async |project_id: &str, amends_entry_id: &str| {
        let request = CorrectRequest {
            tenant_id: TENANT.into(),
            project_id: project_id.into(),
            amends_entry_id: amends_entry_id.into(),
            amount: "12".into(),
            reference: "restore".into(),
            reason: "its usage was lost".into(),
        };
        answer(books.correct(books.ask(request)).await)
    };
    assert_refused(charge("", "").await, Code::InvalidArgument, "amends_entry_id");
    assert_refused(charge("vision", &line.entry_id).await, Code::InvalidArgument, "project_id");
    assert_refused(charge("unknown", "").await, Code::NotFound, "project");

    let entry = charge("vision", "").await.unwrap();
    assert_eq!((&*entry.project_id, &*entry.amends_period), ("vision", ""));
    assert_eq!(postings(&entry.postings), ["RECEIVABLE 12.00", "REVENUE -12.00"]);
    assert_eq!(charge("vision", "").await.unwrap(), entry);
    assert_eq!(books.statement(&entry.period).await.total, "12.00");
}

#[tokio::test]
async fn a_returned_payment_is_no_part_of_an_invoice() {
    let books = Books::priced(Meter::NodeHours, "10").await;
    let payment = books.pay("100", "wire").await.unwrap();
    let returned = books.amend(&payment, "30", "paid twice").await.unwrap();

    assert_eq!(postings(&returned.postings), ["RECEIVABLE 30.00", "CASH -30.00"]);
    let month = books.statement(&payment.period).await;
    assert_eq!([month.total, month.paid, month.closing_balance], ["0.00", "70.00", "70.00"]);
    assert_eq!(rows(&books.csv(&payment.period).await), []);
}

#[tokio::test]
async fn the_database_refuses_to_change_or_remove_anything() {
    let (books, _) = after_march().await;
    let before = books.balance().await;

    for (table, column) in [
        ("entries", "amount"),
        ("postings", "amount"),
        ("charges", "count"),
        ("statements", "period"),
        ("outages", "reason"),
    ] {
        for statement in [
            format!("UPDATE {table} SET {column} = {column}"),
            format!("DELETE FROM {table}"),
            format!("TRUNCATE {table} CASCADE"),
        ] {
            let error =
                sqlx::raw_sql(AssertSqlSafe(statement)).execute(&books.sql).await.unwrap_err();
            assert!(error.to_string().contains("is append-only"), "{error}");
        }
    }
    assert_eq!(books.balance().await, before);
}

#[tokio::test]
async fn the_database_refuses_an_unsound_entry() {
    let (books, line) = after_march().await;
    let entry = |period, revenue, count| {
        format!(
            "INSERT INTO postings VALUES ('new', 'RECEIVABLE', 5), ('new', 'REVENUE', {revenue});
             INSERT INTO entries (entry_id, tenant_id, period, kind, currency, amount, count, reason, posted_at)
             VALUES ('new', 'acme', '{period}', 'CORRECTION', 'USD', 5, {count}, '', now())"
        )
    };
    let id = line.entry_id;
    let run = async |sql: String| sqlx::raw_sql(AssertSqlSafe(sql)).execute(&books.sql).await;

    for (sql, cause) in [
        (entry("2025-04", -4, 0), "do not balance"),
        (entry("2025-03", -5, 0), "2025-03 is closed"),
        (entry("2025-04", -5, 1), "do not add up"),
        (format!("INSERT INTO postings VALUES ('{id}', 'CASH', 1)"), "posted entry"),
        (
            format!("INSERT INTO charges VALUES ('{id}', 9, '', '{{}}', now(), now(), 1)"),
            "posted entry",
        ),
        ("INSERT INTO postings VALUES ('orphan', 'CASH', 1)".into(), "foreign key"),
    ] {
        let error = run(sql).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    run(entry("2025-04", -5, 0)).await.unwrap();
}
