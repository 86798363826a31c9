//! A month's spend, by project and day.

use chrono::{Months, NaiveDate};
use maud::{Markup, html};
use proto::metering::v1::{GetSpendRequest, ProjectSpend, Spend};
use rust_decimal::Decimal;

use crate::{
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

pub async fn show(visit: Visit) -> Result<Reply> {
    let request = GetSpendRequest {
        tenant_id: visit.tenant(),
        period: visit.fields.text("period"),
        ..Default::default()
    };
    let spend: Spend = visit.get(request).await?;
    let first =
        spend.days.first().and_then(|day| day.parse::<NaiveDate>().ok()).unwrap_or_default();
    let neighbours =
        [first.checked_sub_months(Months::new(1)), first.checked_add_months(Months::new(1))];
    let actions = html! {
        @for month in neighbours.into_iter().flatten() {
            (link_button(true, "", &month.format("%B").to_string(), month.format("?period=%Y-%m").to_string()))
        }
        (link_button(true, "", "Download CSV", visit.at(format_args!("/statements/{}/csv", spend.period))))
    };
    let page = Page::new(first.format("Spend in %B %Y").to_string());
    page.lead("Days are those of your time zone. Only a statement is the invoice.").actions(actions).show(html! {
        @if spend.has_unpriced_usage { (banner("warn", "This is too low", "Some node time has no rate yet.")) }
        @if spend.projects.is_empty() {
            (empty("Nothing was charged in this month", "Nodes are billed from the second in which they become active."))
        } @else {
            .figures {
                (figure("Total", money(&spend.total, &spend.currency), ""))
                @for project in &spend.projects { (figure(name(project), money(&project.total, &spend.currency), "")) }
            }
            (chart::legend(spend.projects.iter().map(name)))
            (bars(&spend))
            (section("By day", days(&spend)))
        }
    })
}

fn name(project: &ProjectSpend) -> &str {
    if project.project_id.is_empty() { "No project" } else { &project.project_id }
}

fn amount(project: &ProjectSpend, day: usize) -> &str {
    project.amounts.get(day).map_or("0", String::as_str)
}

fn is_something(amount: &str) -> bool {
    amount.parse::<Decimal>().is_ok_and(|it| !it.is_zero())
}

fn bars(Spend { projects, days, currency, .. }: &Spend) -> Markup {
    let series = Vec::from_iter(projects.iter().map(|project| chart::Series {
        name: name(project).to_owned(),
        values: project.amounts.iter().map(|amount| amount.parse().ok()).collect(),
    }));
    let labels = Vec::from_iter(
        [days.first(), days.get(days.len() / 2), days.last()].into_iter().flatten().cloned(),
    );
    let describe = |index: usize, day: usize| match projects.get(index).zip(days.get(day)) {
        Some((project, date)) => {
            format!("{date}, {}: {} {currency}", name(project), amount(project, day))
        }
        None => String::new(),
    };
    chart::stacks(
        &chart::Axes { title: "Each day", unit: currency, labels: &labels, least_top: 1.0 },
        &series,
        describe,
    )
}

fn days(Spend { projects, days, .. }: &Spend) -> Markup {
    let headings = Vec::from_iter(
        ["Day".to_owned()].into_iter().chain(projects.iter().map(|it| format!("#{}", name(it)))),
    );
    let dated = days.iter().enumerate().map(|(day, date)| {
        (date.as_str(), Vec::from_iter(projects.iter().map(|it| amount(it, day))))
    });
    let undated =
        ("Corrections and rounding", projects.iter().map(|it| it.undated.as_str()).collect());
    let rows =
        dated.chain([undated]).filter(|(_, amounts)| amounts.iter().any(|it| is_something(it)));
    table(
        &Vec::from_iter(headings.iter().map(String::as_str)),
        rows.map(|(date, amounts)| html! { tr { td { (date) } @for amount in amounts { td.number { (grouped(amount)) } } } }),
        empty("No day has cost anything yet", "Amounts show from the smallest coin on."),
    )
}
