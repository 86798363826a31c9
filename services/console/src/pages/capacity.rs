//! How much is left: machines by flavor and tenant, and the networks' identifiers.

use maud::{Markup, html};
use proto::{
    baremetal::v1::{CountFleetRequest, CountFleetResponse, Counts, Flavor, ListFlavorsRequest},
    network::v1::{ListPoolsRequest, ListPoolsResponse, Pool},
};

use crate::{
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

const COUNTS: [&str; 5] = ["#Machines", "#Healthy", "#Active", "#Reserved", "#In repair"];

pub async fn show(visit: Visit) -> Result<Reply> {
    let (counts, flavors, pools) = tokio::join!(
        visit.get(CountFleetRequest {}),
        visit.all(ListFlavorsRequest::default()),
        visit.get(ListPoolsRequest {}),
    );
    let (CountFleetResponse { items, .. }, flavors) = (counts?, flavors?);
    let by_flavor = flavors.iter().map(|Flavor { name, available, gpu_count, gpu_model, vcpus, .. }| {
        let total = items.iter().find(|it| it.flavor == *name).and_then(|it| it.total).unwrap_or_default();
        html! {
            tr {
                td { strong { (name) } small { @if *gpu_count > 0 { (gpu_count) " × " (gpu_model) } @else { (vcpus) " vCPUs" } } }
                td.wide { (chart::gauge(name, total.delivered.saturating_sub(*available).into(), total.delivered.into())) }
                td.number { (grouped(available)) }
                (numbers(&total))
            }
        }
    });
    let by_tenant = items.iter().flat_map(|it| {
        it.tenants.iter().map(move |(id, counts)| {
            html! {
                tr { td { (id_link("/t", id)) } td { (it.flavor) } (numbers(counts)) }
            }
        })
    });
    Page::new("Capacity").live(10).show(html! {
        (section("Machines", table(
            &[&["Flavor", "Taken", "#On offer"][..], &COUNTS].concat(),
            by_flavor,
            empty("No flavors yet", "A flavor says what a machine holds. Add one before importing machines."),
        )))
        (panel("Network pools", pools.map(network_pools)))
        (section("By tenant", table(
            &[&["Tenant", "Flavor"][..], &COUNTS].concat(),
            by_tenant,
            empty("No tenant has a machine", "Leases and reservations appear here."),
        )))
    })
}

fn numbers(&Counts { delivered, healthy, active, reserved, in_repair }: &Counts) -> Markup {
    html! { @for number in [delivered, healthy, active, reserved, in_repair] { td.number { (grouped(number)) } } }
}

fn network_pools(pools: ListPoolsResponse) -> Markup {
    let row = |Pool { name, size, used, free }: &Pool| {
        html! {
            tr {
                td.mono { (name) }
                td.wide { (chart::gauge(name, *used, *size)) }
                @for number in [used, free, size] { td.number { (grouped(number)) } }
            }
        }
    };
    html! {
        p.lead { "Room for " (grouped(pools.networks_left)) " more networks, of which " (pools.warm_vrfs) " have a VRF ready." }
        (table(&["Pool", "Taken", "#Used", "#Free", "#Size"], pools.items.iter().map(row), html! {}))
    }
}
