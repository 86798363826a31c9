//! Alerts: all of them for operators, and a tenant's own for it.

use domain::Permission;
use maud::{Markup, html};
use proto::{
    events::v1::{Alert, AlertStatus, Severity},
    relay::v1::{AcknowledgeAlertRequest, ListAlertsRequest, ListAlertsResponse},
};

use crate::{
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

pub async fn list(visit: Visit) -> Result<Reply> {
    let asked = &visit.fields;
    let is_past = asked.get("show") == "resolved";
    let request = ListAlertsRequest {
        tenant_id: visit.tenant(),
        status: if is_past { AlertStatus::Resolved } else { AlertStatus::Firing }.into(),
        min_severity: asked.choice::<Severity>("severity"),
        page_size: PAGE_SIZE,
        page_token: asked.text(PAGE),
        ..Default::default()
    };
    let ListAlertsResponse { items, next_page_token } = visit.get(request).await?;
    Page::new("Alerts").live(5).show(html! {
        .toolbar {
            (tabs(asked, "show", &[("", "Firing"), ("resolved", "Resolved")]))
            (tabs(asked, "severity", &[("", "All"), ("warning", "Warning and up"), ("critical", "Critical")]))
        }
        (table(
            &["Severity", "Alert", "About", "Began", if is_past { "Ended" } else { "Acknowledged" }],
            items.iter().map(|alert| row(&visit, alert)),
            empty(if is_past { "No alert has ended" } else { "Nothing is firing" }, "Faults of GPUs, links and nodes appear here as they are seen."),
        ))
        (pager(asked, &next_page_token))
    })
}

fn row(visit: &Visit, alert: &Alert) -> Markup {
    let Alert { alert_id, tenant_id, node_id, machine_id, .. } = alert;
    html! {
        tr id=(alert_id) {
            td { (badge(alert.severity())) @if alert.silenced { small { "Silenced" } } }
            td.wide { strong { (alert.name) } small { (alert.summary) } }
            td {
                @if visit.is_operator() && !machine_id.is_empty() { (id_link("/machines", machine_id)) }
                @else { (id_link(&format!("/t/{tenant_id}/nodes"), node_id)) }
                @if visit.tenant().is_empty() { small { (tenant_id) } }
            }
            td { (ago(alert.starts_at)) }
            td {
                @if alert.status() == AlertStatus::Resolved { (ago(alert.ends_at)) }
                @else if alert.acknowledged_at.is_none() && visit.can_in(&alert.project_id, Permission::AlertsAcknowledge) {
                    (post_button(visit, "Acknowledge", visit.at(format_args!("/alerts/{alert_id}/acknowledge"))))
                } @else { (ago(alert.acknowledged_at)) }
            }
        }
    }
}

pub async fn acknowledge(visit: Visit) -> Result<Reply> {
    let alert: Alert = visit.send(AcknowledgeAlertRequest { alert_id: visit.param("id") }).await?;
    Reply::done(visit.at("/alerts"), format!("{} is acknowledged.", alert.name))
}
