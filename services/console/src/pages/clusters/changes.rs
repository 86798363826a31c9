//! Creating, scaling and deleting a cluster.

use std::{cmp::Ordering, mem};

use client::Basket;
use domain::Permission;
use maud::html;
use proto::{baremetal::v1::ListFlavorsRequest, orchestrator::v1::*};

use super::{permission_for, read};
use crate::{
    fields::Fields,
    pages::ordering,
    reply::{Page, Reply},
    trouble::{Result, Trouble},
    ui::*,
    visit::Visit,
};

pub async fn create(visit: Visit) -> Result<Reply> {
    let (projects, flavors, offer) = tokio::try_join!(
        ordering::projects(&visit, Permission::KubernetesManage),
        visit.all(ListFlavorsRequest::default()),
        visit.get::<ClusterOffer>(GetClusterOfferRequest {}),
    )?;
    let (sent, usual) = (&visit.fields, ordering::usual_flavor(&flavors));
    // A control plane has no use for GPUs.
    let plain = flavors
        .iter()
        .filter(|it| it.available > 0)
        .min_by_key(|it| it.gpu_count)
        .map_or(usual, |it| &it.name);
    let kinds = ClusterKind::all().filter(|&kind| visit.can(permission_for(kind)));
    let fields = html! {
        .row {
            (sent.field("cluster_name", "Name").hint("Lower-case letters, digits and -").required().text())
            (sent.field("project_id", "Project").select(projects))
            (sent.field("kind", "Kind").select(kinds.map(|kind| (kind.word(), kind.label()))))
        }
        (ordering::flavor_cards(sent, "The workers' flavor", &flavors))
        .row {
            (sent.field("worker_count", "Workers").default("1").required().number(Some(0), Some(1024)))
            (sent.field("control_plane_count", "Control plane").select([("1", "1 node"), ("3", "3 nodes"), ("5", "5 nodes")]))
            (sent.field("control_plane_flavor", "Its flavor").default(plain).select(flavors.iter().map(|it| (&it.name, &it.name))))
        }
        (sent.field("kubernetes_version", "Kubernetes").select(offer.kubernetes_versions.iter().rev().map(|it| (it, it))))
        fieldset.field {
            legend { "Add-ons" }
            @for addon in &offer.optional_addons { (sent.field("addons", addon).default(addon).checkbox()) }
        }
        (ordering::ssh_keys(sent))
        (ordering::labels(sent))
    };
    let shape = || {
        Ok(CreateClusterRequest {
            kind: sent.choice::<ClusterKind>("kind"),
            flavor: sent.or("flavor", usual).to_owned(),
            worker_count: sent.number("worker_count")?.or(Some(1)),
            control_plane_count: sent.number("control_plane_count")?,
            control_plane_flavor: sent.or("control_plane_flavor", plain).to_owned(),
            ..Default::default()
        })
    };
    let basket = shape().map(|shape| mem::take(Basket::default().cluster(&shape)));
    let price = ordering::price(&visit, basket, "Billed by the second, until you delete it.").await;

    let page = Page::new("Create a cluster").under("Clusters", visit.at("/clusters"));
    Form::new(page, "Create", fields)
        .priced(price)
        .run(&visit, async {
            let request = CreateClusterRequest {
                cluster_name: sent.text("cluster_name"),
                tenant_id: visit.tenant(),
                project_id: sent.text("project_id"),
                kubernetes_version: sent.text("kubernetes_version"),
                addons: sent.all("addons"),
                ssh_keys: sent.lines("ssh_keys"),
                labels: sent.pairs("labels")?,
                ..shape()?
            };
            shown(&visit, visit.send(request).await?, "being built")
        })
        .await
}

pub async fn scale(visit: Visit) -> Result<Reply> {
    let (cluster, page) = manage(&visit, "Scale").await?;
    let sent = &visit.fields;
    let chosen =
        cluster.pools.iter().find(|it| it.name == sent.get("pool")).or(cluster.pools.first());
    let pool = chosen
        .ok_or_else(|| Trouble::Input("This cluster has no pool of workers to scale.".into()))?;
    let present = pool.worker_count.to_string();
    let pools = Vec::from_iter(cluster.pools.iter().map(|it| (it.name.as_str(), it.name.as_str())));
    let fields = html! {
        @if pools.len() > 1 { .toolbar { (tabs(&Fields::of(&[("pool", &pool.name)]), "pool", &pools)) } }
        input type="hidden" name="pool" value=(pool.name);
        (sent.field("worker_count", &format!("Workers in “{}”", pool.name))
            .hint(&format!("It has {present} × {}. Those that go are drained first, and then erased.", pool.flavor))
            .default(&present).required().number(Some(0), Some(1024)))
        (sent.field("force", "Delete the pods that block a drain").hint("Otherwise such a worker stays.").checkbox())
    };
    let wanted = sent.get("worker_count").parse().unwrap_or(pool.worker_count);
    let price = match wanted.cmp(&pool.worker_count) {
        Ordering::Equal => html! { span { "Nothing changes yet." } },
        Ordering::Less => {
            let fewer = count((pool.worker_count - wanted) as usize, "worker");
            banner(
                "bad",
                &format!("{fewer} will be erased"),
                "What is on their disks is lost for good.",
            )
        }
        Ordering::Greater => {
            let basket = ordering::nodes(&pool.flavor, wanted - pool.worker_count);
            ordering::price(&visit, Ok(basket), "For the workers that are added.").await
        }
    };
    Form::new(page, "Scale", fields)
        .priced(price)
        .run(&visit, async {
            let request = ScaleClusterRequest {
                cluster_id: cluster.cluster_id.clone(),
                pool: sent.or("pool", &pool.name).to_owned(),
                worker_count: sent.number("worker_count")?,
                force: sent.has("force"),
                ..Default::default()
            };
            shown(&visit, visit.send(request).await?, "being scaled")
        })
        .await
}

pub async fn delete(visit: Visit) -> Result<Reply> {
    let (Cluster { cluster_id, cluster_name, adopted, .. }, page) =
        manage(&visit, "Delete").await?;
    let page = page.lead(match adopted {
        true => "It is only deregistered, and goes on running.",
        false => "Its nodes are drained, released and erased for good. Volumes are kept.",
    });
    let confirm = visit.fields.field("confirm", "Type its name to confirm").required().text();
    Form::new(page, "Delete", confirm)
        .dangerous()
        .run(&visit, async {
            if visit.fields.get("confirm") != cluster_name {
                return Err(Trouble::Input(format!("Its name is “{cluster_name}”.")));
            }
            shown(
                &visit,
                visit.send(DeleteClusterRequest { cluster_id, drain_seconds: None }).await?,
                "being deleted",
            )
        })
        .await
}

async fn manage(visit: &Visit, verb: &str) -> Result<(Cluster, Page)> {
    let cluster = read(visit).await?;
    visit.require_in(&cluster.project_id, permission_for(cluster.kind()))?;
    let page = Page::new(format!("{verb} {}", cluster.cluster_name));
    let page = page
        .under(&cluster.cluster_name, visit.at(format_args!("/clusters/{}", cluster.cluster_id)));
    Ok((cluster, page))
}

fn shown(visit: &Visit, cluster: Cluster, what: &str) -> Result<Reply> {
    Reply::done(
        visit.at(format_args!("/clusters/{}", cluster.cluster_id)),
        format!("{} is {what}.", cluster.cluster_name),
    )
}
