//! What the forms for nodes and for clusters have in common: choices, and the price.

use client::Basket;
use domain::Permission;
use maud::{Markup, html};
use proto::{
    auth::v1::{GetTenantRequest, ListProjectsRequest, ProjectState, Tenant, TenantState},
    baremetal::v1::Flavor,
};

use crate::{
    fields::Fields,
    trouble::{Result, Trouble},
    ui::*,
    visit::Visit,
};

/// The projects in which the caller has the permission, as a select's options.
pub async fn projects(visit: &Visit, permission: Permission) -> Result<Vec<(String, String)>> {
    visit.require(permission)?;
    let tenant: Tenant = visit.get(GetTenantRequest { tenant_id: visit.tenant() }).await?;
    if tenant.state() != TenantState::Active {
        let (state, reason) = (tenant.state().label().to_lowercase(), tenant.reason);
        return Err(Trouble::Input(format!(
            "Nothing can be ordered while the tenant is {state}. {reason}"
        )));
    }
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

/// What the basket adds to the bill. There is none while a number in the form is not one.
pub async fn price(visit: &Visit, basket: Result<Basket>, note: &str) -> Markup {
    let price = async { Ok::<_, Trouble>(basket?.price(&visit.api, &visit.tenant()).await?) }.await;
    html! {
        span.caption { "Price" }
        @match price {
            Err(trouble) => span { "Not known: " (trouble.cause()) },
            Ok(price) => {
                span { strong { (money(&price.hourly(), &price.currency)) } " an hour, for " (price.parts.join(", ")) }
                small {
                    (note)
                    @if price.is_discounted { " What your commitment covers is left out." }
                    @if price.is_partial { " Some of it has no rate yet, and will cost more." }
                }
            },
        }
    }
}

pub fn nodes(flavor: &str, count: u32) -> Basket {
    let mut basket = Basket::default();
    basket.nodes(flavor, count);
    basket
}
