//! What the forms for nodes and for clusters have in common: choices, and the price.

use domain::Permission;
use futures::future::try_join_all;
use maud::{Markup, html};
use proto::{
    auth::v1::{ListProjectsRequest, ProjectState},
    baremetal::v1::{EstimateOrderRequest, Flavor},
    metering::v1::Estimate,
};
use rust_decimal::Decimal;

use crate::{
    fields::Fields,
    trouble::{Result, Trouble},
    ui::*,
    visit::Visit,
};

/// The projects in which the caller has the permission, as a select's options.
pub async fn projects(visit: &Visit, permission: Permission) -> Result<Vec<(String, String)>> {
    visit.require(permission)?;
    let mut projects =
        visit.all(ListProjectsRequest { tenant_id: visit.tenant(), ..Default::default() }).await?;
    projects.retain(|it| {
        it.state() == ProjectState::Active && visit.can_in(&it.project_id, permission)
    });
    if projects.is_empty() {
        return Err(Trouble::Input(
            "There is no project yet. An administrator adds one with `gpuaas project create`."
                .into(),
        ));
    }
    Ok(projects.into_iter().map(|it| (it.project_id, it.name)).collect())
}

/// Most people come for GPUs, and for those that are free.
pub fn usual_flavor(flavors: &[Flavor]) -> &str {
    flavors
        .iter()
        .max_by_key(|it| (it.available > 0, it.gpu_count > 0, it.available))
        .map_or("", |it| &it.name)
}

pub fn flavor_cards(sent: &Fields, label: &str, flavors: &[Flavor]) -> Markup {
    sent.field("flavor", label).default(usual_flavor(flavors)).cards(flavors.iter().map(|flavor| {
        let card = html! {
            strong { (flavor.name) }
            small {
                @if flavor.gpu_count > 0 { (flavor.gpu_count) " × " (flavor.gpu_model) ", " }
                (flavor.vcpus) " vCPUs, " (grouped(flavor.memory_gb)) " GB"
            }
            small { @if flavor.available == 0 { "None free" } @else { (grouped(flavor.available)) " free" } }
        };
        (&flavor.name, card)
    }))
}

pub fn ssh_keys(sent: &Fields) -> Markup {
    sent.field("ssh_keys", "SSH keys").hint("Public keys, one on each line.").lines()
}

pub fn labels(sent: &Fields) -> Markup {
    sent.field("labels", "Labels")
        .hint("KEY=VALUE, one on each line. Usage can be grouped by them.")
        .lines()
}

/// What so many nodes of each flavor add to the bill in an hour. A number is as it was typed.
pub async fn price(visit: &Visit, nodes: &[(&str, &str)], note: &str) -> Markup {
    let estimate = async |&(flavor, count): &(&str, &str)| {
        let count =
            count.parse().map_err(|_| Trouble::Input("it needs a number of nodes".into()))?;
        let (tenant_id, flavor) = (visit.tenant(), flavor.to_owned());
        visit
            .get::<Estimate>(EstimateOrderRequest {
                tenant_id,
                flavor,
                count: Some(count),
                ..Default::default()
            })
            .await
    };
    let estimates =
        match try_join_all(nodes.iter().filter(|(_, count)| *count != "0").map(estimate)).await {
            Ok(estimates) => estimates,
            Err(trouble) => {
                return html! { span.caption { "Price" } span { "Not known: " (trouble.cause()) } };
            }
        };
    let hourly: Decimal =
        estimates.iter().filter_map(|it| it.additional.parse::<Decimal>().ok()).sum();
    let currency = estimates.first().map_or("", |it| &it.currency);
    html! {
        span.caption { "Price" }
        span { strong { (money(&hourly.to_string(), currency)) } " an hour" }
        small { (note) @if estimates.iter().any(|it| it.total != it.additional) { " What your commitment covers is left out." } }
    }
}
