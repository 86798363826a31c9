//! A tenant's nodes.

mod actions;
mod order;

use std::collections::BTreeMap;

use domain::Permission;
use maud::{Markup, html};
use proto::baremetal::v1::*;

use self::actions::Action;
pub use self::{actions::act, order::order};
use crate::{
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

/// The label that holds what people call a node.
const NAME: &str = "name";

pub async fn list(visit: Visit) -> Result<Reply> {
    let asked = &visit.fields;
    let request = ListNodesRequest {
        tenant_id: visit.tenant(),
        order_id: asked.text("order"),
        state: asked.choice::<NodeState>("show"),
        live: asked.get("show").is_empty() && !asked.has("order"),
        newest_first: true,
        page_size: PAGE_SIZE,
        page_token: asked.text(PAGE),
        ..Default::default()
    };
    let ListNodesResponse { items, next_page_token } = visit.get(request).await?;
    let order = link_button(
        visit.can(Permission::NodesOrder),
        "primary",
        "Order nodes",
        visit.at("/nodes/new"),
    );
    let page = match asked.has("order") {
        true => Page::new(format!("Order {}", short(asked.get("order"))))
            .under("Nodes", visit.at("/nodes")),
        false => Page::new("Nodes"),
    };
    page.actions(order).live(if items.iter().any(is_moving) { 2 } else { 10 }).show(html! {
        .toolbar { (tabs(asked, "show", &[("", "Current"), ("failed", "Failed"), ("released", "Released")])) }
        (listing(&visit, &items))
        (pager(asked, &next_page_token))
    })
}

pub fn listing(visit: &Visit, nodes: &[Node]) -> Markup {
    let row = |node: &Node| {
        html! {
            tr id=(node.node_id) {
                td { (id_link(&visit.at("/nodes"), &node.node_id)) @if let Some(name) = node.labels.get(NAME) { " " (name) } }
                td {
                    (badge(node.state()))
                    @if is_moving(node) { small { (doing(&node.phase, &node.reason)) } }
                    @else if node.incident.is_some() { " " span.badge.bad { "FAULT" } }
                    @else if node.powered_off { " " span.badge.plain { "OFF" } }
                }
                td { (node.project_id) }
                td { (node.flavor) }
                td.mono { (text(&node.addresses.join(" "))) }
                td.wide { (pairs(&own_labels(node))) }
                td { (ago(node.created_at)) }
            }
        }
    };
    table(
        &["Node", "State", "Project", "Flavor", "Address", "Labels", "Ordered"],
        nodes.iter().map(row),
        empty(
            "No nodes here",
            "A node is a whole machine on your own network, billed by the second once it is active.",
        ),
    )
}

/// Without its name, and without the marks of `gpuaas apply`.
fn own_labels(node: &Node) -> BTreeMap<String, String> {
    let mut labels = node.labels.clone();
    labels.retain(|key, _| key != NAME && !key.starts_with("gpuaas/"));
    labels
}

fn title(node: &Node) -> String {
    match (node.labels.get(NAME), short(&node.node_id)) {
        (Some(name), id) => format!("{name} ({id})"),
        (None, id) => id.to_owned(),
    }
}

fn is_moving(node: &Node) -> bool {
    matches!(node.state(), NodeState::Pending | NodeState::Provisioning | NodeState::Releasing)
        || node.state() == NodeState::Active && node.operation() != NodeOperation::None
}

async fn read(visit: &Visit) -> Result<Node> {
    let node: Node = visit.get(GetNodeRequest { node_id: visit.param("id") }).await?;
    visit.check_tenant(&node.tenant_id).map(|()| node)
}

pub async fn show(visit: Visit) -> Result<Reply> {
    let node = read(&visit).await?;
    let actions = html! {
        @let has_metrics = node.active_at.is_some() && node.gpu_count > 0 && visit.can_in(&node.project_id, Permission::UsageRead);
        (link_button(has_metrics, "", "GPU metrics", visit.at(format_args!("/gpus?node_id={}", node.node_id))))
        @for action in Action::ALL.iter().filter(|it| it.suits(&node)) {
            @let style = if *action == Action::Release { "danger" } else { "" };
            (link_button(visit.can_in(&node.project_id, action.permission()), style, action.label(), format!("{}/{action}", visit.path)))
        }
    };
    let page = Page::new(format!("Node {}", title(&node))).under("Nodes", visit.at("/nodes"));
    page.badge(badge(node.state())).actions(actions).live(if is_moving(&node) { 1 } else { 5 }).show(html! {
        @if node.state() == NodeState::Failed { (banner("bad", "It failed", &node.reason)) }
        (banner("bad", "The last operation failed", &node.operation_error))
        @if let Some(incident) = &node.incident {
            (banner("bad", &format!("A fatal fault: {}", incident.response().label().to_lowercase()), &incident.reason))
        }
        @if let Some(MaintenanceWindow { starts_at, ends_at, reason }) = &node.maintenance {
            .banner.warn { strong { "Maintenance" } p { (date_time(*starts_at)) " to " (date_time(*ends_at)) ": " (reason) } }
        }
        .columns {
            (section("Timeline", timeline(node.progress.as_ref(), is_moving(&node))))
            (section("Details", details(&visit, &node)))
        }
    })
}

fn details(visit: &Visit, node: &Node) -> Markup {
    let layers = Vec::from_iter(node.isolation().map(Word::label));
    let machine = if visit.is_operator() {
        id_link("/machines", &node.machine_id)
    } else {
        text(&node.machine_id)
    };
    let related = [
        ("Cluster", "/clusters", &node.cluster_id),
        ("Replaces", "/nodes", &node.replaces),
        ("Replaced by", "/nodes", &node.replaced_by),
    ];
    let related = related
        .into_iter()
        .filter(|(.., id)| !id.is_empty())
        .map(|(name, home, id)| (name, id_link(&visit.at(home), id)));
    let own = [
        ("Id", html! { span.mono { (node.node_id) } }),
        ("Project", text(&node.project_id)),
        (
            "Flavor",
            html! { (node.flavor) " " span.faint { "(" (node.gpu_count) " GPUs, " (node.vcpus) " vCPUs)" } },
        ),
        ("Image", text(&node.os_image)),
        ("Addresses", html! { span.mono { (text(&node.addresses.join(" "))) } }),
        (
            "Power",
            text(if node.state() != NodeState::Active {
                ""
            } else if node.powered_off {
                "Off"
            } else {
                "On"
            }),
        ),
        ("Machine", machine),
        ("Rack", text(node.topology.as_ref().map_or("", |it| &it.rack))),
        ("Billed from", date_time(node.active_at)),
        ("Billed until", date_time(node.billed_until)),
        ("Walled off by", text(&layers.join(", "))),
        ("Labels", pairs(&node.labels)),
    ];
    facts(own.into_iter().chain(related))
}
