//! Searching the audit log.

use maud::{Markup, html};
use proto::auth::v1::{AuditEntry, AuditKind, ListAuditRecordsRequest, ListAuditRecordsResponse};

use crate::{
    reply::{Page, Reply},
    trouble::{Result, Trouble},
    ui::*,
    visit::Visit,
};

pub async fn search(visit: Visit) -> Result<Reply> {
    visit.require(domain::Permission::AuditRead)?;
    let (asked, is_everyones) = (&visit.fields, visit.tenant().is_empty());
    let request = ListAuditRecordsRequest {
        tenant_id: if is_everyones { asked.text("tenant_id") } else { visit.tenant() },
        from: asked.time("from"),
        to: asked.time("to"),
        kind: asked.choice::<AuditKind>("kind"),
        action: asked.text("action"),
        actor_id: asked.text("actor_id"),
        correlation_id: asked.text("correlation_id"),
        newest_first: true,
        page_size: PAGE_SIZE,
        page_token: asked.text(PAGE),
    };
    // A mistake in the filter must leave the filter there to be corrected.
    let found = visit.get(request).await.map(|ListAuditRecordsResponse { items, next_page_token }| html! {
        (table(
            &["When", "Action", "Who", "About", "Result", "Request"],
            items.iter().filter_map(|record| record.entry.as_ref()).map(|entry| row(&visit, entry)),
            empty("No record matches", "Widen the filter. A record can take a few seconds to arrive."),
        ))
        (pager(asked, &next_page_token))
    });
    let status = found.as_ref().map_or_else(Trouble::status, |_| Default::default());
    Page { status, ..Page::new("Audit log") }.show(html! {
        (filters(html! {
            @if is_everyones { (asked.field("tenant_id", "Tenant").text()) }
            (asked.field("kind", "Kind").any_of::<AuditKind>())
            (asked.field("action", "Action").text())
            (asked.field("actor_id", "Principal's id").text())
            (asked.field("correlation_id", "Correlation id").text())
            (asked.field("from", "From, in UTC").input("datetime-local"))
            (asked.field("to", "Until").input("datetime-local"))
        }))
        (found.unwrap_or_else(|trouble| trouble.view()))
    })
}

fn row(visit: &Visit, entry: &AuditEntry) -> Markup {
    let only = |name, value: &str| visit.fields.without(PAGE).with(name, value);
    let name = if entry.actor_name.is_empty() { short(&entry.actor_id) } else { &entry.actor_name };
    let tone = if entry.result == "OK" { "good" } else { "bad" };
    html! {
        tr {
            td { (date_time(entry.time)) }
            td { a href=(only("action", &entry.action)) { (entry.action) } small { (entry.kind().label()) } }
            td {
                @if entry.actor_id.is_empty() { (entry.service) } @else { a href=(only("actor_id", &entry.actor_id)) { (name) } }
                @if entry.emergency { small { "Emergency access" } }
            }
            td.wide {
                (pairs(&entry.target))
                @if !entry.details.is_empty() { details { summary { "Details" } (pairs(&entry.details)) } }
            }
            td { span class={ "badge " (tone) } { (entry.result.replace('_', " ")) } small.reason { (entry.reason) } }
            td { a.mono href=(only("correlation_id", &entry.correlation_id)) title=(entry.correlation_id) { (short(&entry.correlation_id)) } }
        }
    }
}
