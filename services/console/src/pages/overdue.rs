//! Work that is past its deadline, in every service that has any.

use maud::{Markup, html};
use proto::{
    auth::v1::ListOverdueTenantWorkRequest,
    baremetal::v1::ListOverdueFleetWorkRequest,
    common::v1::{OverdueList, OverdueWork},
    network::v1::ListOverdueNetworkWorkRequest,
    orchestrator::v1::ListOverdueClusterWorkRequest,
    storage::v1::ListOverdueStorageWorkRequest,
};

use crate::{
    fields::query,
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

pub async fn list(visit: Visit) -> Result<Reply> {
    visit.require(domain::Permission::FleetRead)?;
    let (fleet, network, storage, clusters, tenants) = tokio::join!(
        visit.get(ListOverdueFleetWorkRequest {}),
        visit.get(ListOverdueNetworkWorkRequest {}),
        visit.get(ListOverdueStorageWorkRequest {}),
        visit.get(ListOverdueClusterWorkRequest {}),
        visit.get(ListOverdueTenantWorkRequest {}),
    );
    let mut areas: Vec<(_, Result<OverdueList>)> = vec![
        ("Nodes and machines", fleet),
        ("Networks", network),
        ("Storage", storage),
        ("Clusters and apps", clusters),
        ("Tenants", tenants),
    ];
    areas.retain(|(_, list)| !list.as_ref().is_ok_and(|list| list.items.is_empty()));
    let page = Page::new("Overdue work")
        .lead("Steps that are past their deadline. Each is still being tried.");
    page.live(5).show(html! {
        @if areas.is_empty() { (empty("Nothing is overdue", "Every order, teardown and repair is within its deadline.")) }
        @for (name, list) in areas { (panel(name, list.map(area))) }
    })
}

fn area(OverdueList { items, total, .. }: OverdueList) -> Markup {
    html! {
        @if total > items.len() as u64 { p.lead { "The oldest " (items.len()) " of " (grouped(total)) "." } }
        (table(&["What", "Tenant", "Phase", "Waiting for", "Was due", "Request"], items.iter().map(row), html! {}))
    }
}

fn row(work: &OverdueWork) -> Markup {
    let OverdueWork { kind, id, tenant_id, phase, correlation_id, .. } = work;
    let progress = work.progress.clone().unwrap_or_default();
    let home = match kind.as_str() {
        "machines" => Some("/machines".to_owned()),
        "tenants" => Some("/t".to_owned()),
        "nodes" | "clusters" if !tenant_id.is_empty() => Some(format!("/t/{tenant_id}/{kind}")),
        _ => None,
    };
    html! {
        tr {
            td { @if let Some(home) = home { (id_link(&home, id)) } @else { span.mono { (id) } } small { (kind) } }
            td { (id_link("/t", tenant_id)) }
            td { (sentence(phase)) }
            td.wide { (text(&progress.waiting_for)) }
            td { (ago(progress.deadline)) }
            td { a href={ "/audit" (query(&[("correlation_id", correlation_id)])) } { "Who asked" } }
        }
    }
}
