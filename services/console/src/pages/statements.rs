//! Closed statements, and the open month as it stands.

use domain::time;
use maud::{Markup, html};
use proto::{
    auth::v1::{GetTenantRequest, Tenant},
    metering::v1::*,
};

use crate::{
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

pub async fn list(visit: Visit) -> Result<Reply> {
    let (tenant, balance, statements) = tokio::try_join!(
        visit.get::<Tenant>(GetTenantRequest { tenant_id: visit.tenant() }),
        visit.get::<Balance>(GetBalanceRequest { tenant_id: visit.tenant() }),
        visit.all(ListStatementsRequest { tenant_id: visit.tenant(), ..Default::default() }),
    )?;
    let present =
        time::now().with_timezone(&time::parse_zone("timezone", &tenant.timezone)?).format("%Y-%m");
    let row = |it: &Statement| {
        html! {
            tr {
                td.wide { a href={ (visit.path) "/" (it.period) } { (it.period) } }
                @for amount in [&it.total, &it.paid, &it.closing_balance] { td.number { (money(amount, &it.currency)) } }
                td { (date_time(it.closed_at)) }
            }
        }
    };
    let open =
        link_button(true, "primary", "This month so far", format!("{}/{present}", visit.path));
    Page::new("Statements").actions(open).show(html! {
        .figures {
            (figure("Balance", money(&balance.balance, &balance.currency), "Negative while you owe"))
            (figure("Not yet billed", money(&balance.unbilled, &balance.currency), "The open months"))
            (figure("Available", money(&balance.available, &balance.currency), "The balance, less what is not yet billed"))
        }
        (section("Closed months", table(
            &["Month", "#Total", "#Paid", "#Closing balance", "Closed"],
            statements.iter().rev().map(row),
            empty("No month has closed yet", "A statement is made a few days after its month ends, and never changes."),
        )))
    })
}

pub async fn show(visit: Visit) -> Result<Reply> {
    let statement: Statement = visit
        .get(GetStatementRequest { tenant_id: visit.tenant(), period: visit.param("period") })
        .await?;
    let sum = |name, amount| figure(name, money(amount, &statement.currency), "");
    let page = Page::new(format!("Statement {}", statement.period))
        .under("Statements", visit.at("/statements"));
    page.badge(badge(statement.state())).actions(link_button(true, "", "Download CSV", format!("{}/csv", visit.path))).show(html! {
        .figures {
            (sum("Opening balance", &statement.opening_balance)) (sum("Paid", &statement.paid))
            (sum("Total", &statement.total)) (sum("Closing balance", &statement.closing_balance))
        }
        (section("Lines", table(
            &["For", "Project", "#Quantity", "#Unit price", "#Amount"],
            statement.lines.iter().map(line),
            empty("No lines", "Nothing was charged or paid in this month."),
        )))
    })
}

fn line(entry: &Entry) -> Markup {
    let pricing = entry.pricing.as_ref();
    html! {
        tr {
            td.wide {
                (entry.kind().label())
                @if let Some(it) = pricing { ": " (it.meter().label()) " " span.faint { (it.flavor) @if it.committed { ", committed" } } }
                small { @if !entry.amends_period.is_empty() { "Amends " (entry.amends_period) ". " } (entry.reason) " " (entry.reference) }
            }
            td { (text(&entry.project_id)) }
            td.number { (text(&quantity(pricing.map_or("", |it| &it.quantity)))) }
            td.number { (text(pricing.map_or("", |it| &it.unit_price))) }
            td.number { @if entry.amount.is_empty() { "No rate yet" } @else { (money(&entry.amount, &entry.currency)) } }
        }
    }
}

pub async fn download(visit: Visit) -> Result<Reply> {
    let request = ExportCsvRequest {
        tenant_id: visit.tenant(),
        period: visit.param("period"),
        ..Default::default()
    };
    let body = visit.api.request(&request).bytes().await?.body;
    // The API has accepted both, so neither holds a character that a header could not.
    Ok(Reply::Csv { name: format!("{}-{}.csv", request.tenant_id, request.period), body })
}
