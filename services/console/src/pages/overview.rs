//! A tenant's first page: how it stands, and how much of its quota is left.

use std::collections::BTreeMap;

use domain::Permission;
use maud::{Markup, html};
use proto::{
    auth::v1::{GetTenantRequest, Tenant, TenantState},
    baremetal::v1::{ListNodesRequest, ListNodesResponse},
    events::v1::AlertStatus,
    metering::v1::{GetQuotaRequest, GetSpendRequest, Quota, QuotaLevel, QuotaUse, Spend},
    relay::v1::{ListAlertsRequest, ListAlertsResponse},
};

use super::nodes;
use crate::{
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

/// What quota limits, by its key and its label.
pub const RESOURCES: [(&str, &str); 5] = [
    ("gpus", "GPUs"),
    ("nodes", "Nodes"),
    ("vcpus", "vCPUs"),
    ("clusters", "Clusters"),
    ("storage_gb", "Storage, GB"),
];
const ALERTS_COUNTED: u32 = 100;

pub async fn show(visit: Visit) -> Result<Reply> {
    let (tenant, quota, spend, alerts, nodes) = tokio::join!(
        visit.get::<Tenant>(GetTenantRequest { tenant_id: visit.tenant() }),
        visit.get::<Quota>(GetQuotaRequest { tenant_id: visit.tenant() }),
        spend(&visit),
        alerts(&visit),
        newest_nodes(&visit),
    );
    let tenant = tenant?;
    let (state, manages) = (tenant.state(), visit.can(Permission::TenantsManage));
    let is_active = state == TenantState::Active;
    let actions = html! {
        (link_button(manages, "", "Set the quota", visit.at("/quota")))
        (link_button(manages && is_active, "", "Suspend", visit.at("/suspend")))
        @if manages && state == TenantState::Suspended { (post_button(&visit, "Resume", visit.at("/resume"))) }
        (link_button(is_active && visit.can(Permission::NodesOrder), "primary", "Order nodes", visit.at("/nodes/new")))
    };
    let held = |key| {
        quota
            .as_ref()
            .ok()
            .and_then(|it| it.resources.get(key))
            .map_or_else(nothing, |it| text(&grouped(it.used)))
    };
    let figures = html! {
        .figures { (figure("GPUs held", held("gpus"), html! { "on " (held("nodes")) " nodes, in all projects" })) (spend) (alerts) }
    };
    let is_moving = matches!(state, TenantState::Pending | TenantState::Deleting);
    Page::new(&tenant.name).badge(badge(state)).actions(actions).live(if is_moving { 2 } else { 15 }).show(html! {
        (banner("warn", &state.label(), &tenant.reason))
        @if is_moving { (timeline(tenant.progress.as_ref(), true)) } @else {
            (figures)
            (panel("Quota", quota.map(|quota| html! {
                (bars(&quota.resources))
                p.faint { "The marks are at 80%, where a warning is sent, and at 90%." }
                @for project in &quota.projects { h3 { "Project " (project.project_id) } (bars(&project.resources)) }
            })))
            (nodes)
        }
    })
}

fn bars(resources: &BTreeMap<String, QuotaUse>) -> Markup {
    html! {
        .quotas { @for (key, label) in RESOURCES { @if let Some(quota) = resources.get(key) {
            .quota {
                span { (label) " " @if quota.level() > QuotaLevel::Ok && quota.used > 0 { (badge(quota.level())) } }
                span.amount { strong { (grouped(quota.used)) } span.faint {
                    @if let Some(limit) = quota.limit { " of " (grouped(limit)) } @else { ", no limit" }
                } }
                @if let Some(limit) = quota.limit { (chart::gauge(label, quota.used.unsigned_abs(), limit.unsigned_abs())) }
            }
        } } }
    }
}

async fn spend(visit: &Visit) -> Markup {
    if !visit.can(Permission::UsageRead) {
        return html! {};
    }
    let spend = visit
        .get::<Spend>(GetSpendRequest { tenant_id: visit.tenant(), ..Default::default() })
        .await;
    let total = spend.map_or_else(|_| text("Unknown"), |it| money(&it.total, &it.currency));
    figure(
        "Spend this month",
        total,
        html! { a href=(visit.at("/spend")) { "By project and day" } },
    )
}

async fn alerts(visit: &Visit) -> Markup {
    if !visit.can(Permission::AlertsRead) {
        return html! {};
    }
    let (tenant_id, status) = (visit.tenant(), AlertStatus::Firing.into());
    let request =
        ListAlertsRequest { tenant_id, status, page_size: ALERTS_COUNTED, ..Default::default() };
    let number = match visit.get::<ListAlertsResponse>(request).await {
        Ok(page) if page.next_page_token.is_empty() => page.items.len().to_string(),
        Ok(_) => format!("Over {ALERTS_COUNTED}"),
        Err(_) => "Unknown".to_owned(),
    };
    figure("Alerts firing", number, html! { a href=(visit.at("/alerts")) { "See the alerts" } })
}

async fn newest_nodes(visit: &Visit) -> Markup {
    if !visit.can(Permission::NodesRead) {
        return html! {};
    }
    let request = ListNodesRequest {
        tenant_id: visit.tenant(),
        live: true,
        newest_first: true,
        page_size: 5,
        ..Default::default()
    };
    panel(
        "Newest nodes",
        visit
            .get::<ListNodesResponse>(request)
            .await
            .map(|page| nodes::listing(visit, &page.items)),
    )
}
