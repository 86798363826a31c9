//! The menu, which offers only what the caller's roles allow.

use domain::Permission::{self, *};
use maud::{Markup, html};

use crate::visit::Visit;

type Entry = (&'static str, &'static str, Permission);

const OPERATOR: &[Entry] = &[
    ("Rack map", "/racks", FleetRead),
    ("Machines", "/machines", FleetRead),
    ("Capacity", "/capacity", FleetRead),
    ("Overdue work", "/overdue", FleetRead),
    ("Alerts", "/alerts", AlertsRead),
    ("Dead letters", "/dead-letters", DeliveriesManage),
    ("Tenants", "/tenants", TenantsRead),
    ("Sites", "/sites", SitesRead),
    ("Audit log", "/audit", AuditRead),
];

const TENANT: &[Entry] = &[
    ("Overview", "", QuotaRead),
    ("Nodes", "/nodes", NodesRead),
    ("Clusters", "/clusters", ClustersRead),
    ("Apps", "/apps", AppsRead),
    ("GPU metrics", "/gpus", UsageRead),
    ("Spend", "/spend", UsageRead),
    ("Statements", "/statements", BillingRead),
    ("Isolation", "/isolation", NetworksRead),
    ("Alerts", "/alerts", AlertsRead),
    ("Dead letters", "/dead-letters", DeliveriesManage),
    ("Audit log", "/audit", AuditRead),
];

pub fn menu(visit: &Visit) -> Markup {
    let tenant = if visit.is_operator() { visit.tenant() } else { visit.caller.tenant_id.clone() };
    html! {
        nav aria-label="Main" {
            @if !tenant.is_empty() { (group(visit, &tenant, &format!("/t/{tenant}"), TENANT)) }
            @if visit.is_operator() { (group(visit, "Operations", "", OPERATOR)) }
            (group(visit, "Help", "", &[("API reference", "/reference", SelfRead)]))
        }
    }
}

fn group(visit: &Visit, name: &str, base: &str, entries: &[Entry]) -> Markup {
    let here = visit.path.strip_prefix(base);
    let is_current = |path: &str| {
        let rest = here.and_then(|here| here.strip_prefix(path));
        rest.is_some_and(|rest| rest.is_empty() || !path.is_empty() && rest.starts_with('/'))
    };
    html! {
        span.caption { (name) }
        ul { @for (label, path, _) in entries.iter().filter(|entry| visit.can(entry.2)) {
            li { a href={ (base) (path) } aria-current=[is_current(path).then_some("page")] { (label) } }
        } }
    }
}
