//! A tenant's Kubernetes and Slurm clusters.

mod changes;

use domain::Permission;
use maud::{Markup, html};
use proto::orchestrator::v1::*;

pub use self::changes::{create, delete, scale};
use crate::{
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

pub async fn list(visit: Visit) -> Result<Reply> {
    let mut clusters =
        visit.all(ListClustersRequest { tenant_id: visit.tenant(), ..Default::default() }).await?;
    let is_past = visit.fields.get("show") == "deleted";
    clusters.retain(|it| (it.state() == ClusterState::Released) == is_past);
    let row = |cluster: &Cluster| {
        html! {
            tr id=(cluster.cluster_id) {
                td { a href={ (visit.path) "/" (cluster.cluster_id) } { (cluster.cluster_name) } }
                td.wide { (badge(cluster.state())) @if is_moving(cluster) { small { (doing(&cluster.phase, &cluster.reason)) } } }
                td { (cluster.kind().label()) }
                td { (cluster.project_id) }
                td.number { (cluster.worker_count) }
                td.number { (cluster.gpus_available) span.faint { " of " (cluster.gpus_total) } }
                td { (ago(cluster.created_at)) }
            }
        }
    };
    let create = link_button(
        visit.can(Permission::KubernetesManage),
        "primary",
        "Create a cluster",
        visit.at("/clusters/new"),
    );
    Page::new("Clusters").actions(create).live(if clusters.iter().any(is_moving) { 2 } else { 10 }).show(html! {
        .toolbar { (tabs(&visit.fields, "show", &[("", "Current"), ("deleted", "Deleted")])) }
        (table(
            &["Cluster", "State", "Kind", "Project", "#Workers", "#Free GPUs", "Created"],
            clusters.iter().rev().map(row),
            empty("No clusters here", "One order turns new nodes into Kubernetes or Slurm, with the GPU drivers in place."),
        ))
    })
}

fn is_moving(cluster: &Cluster) -> bool {
    use ClusterState::*;
    matches!(cluster.state(), Pending | Provisioning | Scaling | Releasing)
}

async fn read(visit: &Visit) -> Result<Cluster> {
    let cluster: Cluster = visit.get(GetClusterRequest { cluster_id: visit.param("id") }).await?;
    visit.check_tenant(&cluster.tenant_id).map(|()| cluster)
}

fn permission_for(kind: ClusterKind) -> Permission {
    if kind == ClusterKind::Slurm { Permission::SlurmManage } else { Permission::KubernetesManage }
}

pub async fn show(visit: Visit) -> Result<Reply> {
    use ClusterState::*;
    let cluster = read(&visit).await?;
    let (state, manages) =
        (cluster.state(), visit.can_in(&cluster.project_id, permission_for(cluster.kind())));
    let is_scalable = matches!(state, Active | Degraded | Scaling) && !cluster.adopted;
    let actions = html! {
        (link_button(manages && is_scalable, "", "Scale", format!("{}/scale", visit.path)))
        (link_button(manages && !matches!(state, Releasing | Released), "danger", "Delete", format!("{}/delete", visit.path)))
    };
    let addon = |it: &Addon| html! { tr { td.wide { (it.name) } td.mono { (it.version) } td { (badge(it.state())) } } };
    let page = Page::new(&cluster.cluster_name)
        .under("Clusters", visit.at("/clusters"))
        .badge(badge(state));
    page.actions(actions).live(if is_moving(&cluster) { 1 } else { 5 }).show(html! {
        @if matches!(state, Failed | Degraded) { (banner("bad", &state.label(), &cluster.reason)) }
        (banner("warn", "The last change was given up", &cluster.operation_error))
        .columns {
            (section("Timeline", timeline(cluster.progress.as_ref(), is_moving(&cluster))))
            (section("Details", details(&cluster)))
        }
        (section("Nodes", table(
            &["Name", "Node", "Role", "Stage", "#GPUs in use", "Kubelet"],
            cluster.members.iter().map(|it| member(&visit, it)),
            empty("No nodes", "They appear once their order is admitted."),
        )))
        @if !cluster.addons.is_empty() { (section("Add-ons", table(&["Name", "Version", "State"], cluster.addons.iter().map(addon), html! {}))) }
    })
}

fn details(cluster: &Cluster) -> Markup {
    let access = html! { code { "gpuaas cluster kubeconfig " (cluster.cluster_name) } };
    let login = (!cluster.login_endpoint.is_empty())
        .then(|| ("Slurm login", html! { span.mono { (cluster.login_endpoint) } }));
    let always = [
        ("Id", html! { span.mono { (cluster.cluster_id) } }),
        ("Project", text(&cluster.project_id)),
        ("Kind", html! { (cluster.kind().label()) @if cluster.adopted { ", adopted" } }),
        ("Kubernetes", text(&cluster.kubernetes_version)),
        (
            "Workers",
            html! { @for pool in &cluster.pools { div { (pool.worker_count) " × " (pool.flavor) " " span.faint { (pool.name) } } } },
        ),
        ("Free GPUs", html! { (cluster.gpus_available) " of " (cluster.gpus_total) }),
        ("API server", html! { span.mono { (text(&cluster.endpoint)) } }),
        ("Access", access),
        ("Labels", pairs(&cluster.labels)),
    ];
    facts(always.into_iter().chain(login))
}

fn member(visit: &Visit, member: &Member) -> Markup {
    html! {
        tr {
            td.mono { (member.name) }
            td { (id_link(&visit.at("/nodes"), &member.node_id)) }
            td { (member.role().label()) }
            td.wide {
                (badge_of(&member.stage))
                small.reason { (member.reason) }
                @for blocker in &member.blockers { small.reason { (blocker.name) ": " (blocker.reason) } }
            }
            td.number { (member.gpus_used) span.faint { " of " (member.gpus) } }
            td.mono { (text(&member.kubelet_version)) }
        }
    }
}
