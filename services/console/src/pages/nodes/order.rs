//! Ordering nodes, with the price in sight.

use domain::Permission;
use maud::html;
use proto::{
    baremetal::v1::{
        AllocateRequest, AllocateResponse, ListFlavorsRequest, ListImagesRequest, PlacementStrategy,
    },
    common::v1::SetupState,
    network::v1::ListNetworksRequest,
};

use super::NAME;
use crate::{
    pages::ordering,
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

pub async fn order(visit: Visit) -> Result<Reply> {
    let (projects, flavors, images, networks) = tokio::try_join!(
        ordering::projects(&visit, Permission::NodesOrder),
        visit.all(ListFlavorsRequest::default()),
        visit.all(ListImagesRequest::default()),
        visit.all(ListNetworksRequest { tenant_id: visit.tenant(), ..Default::default() }),
    )?;
    let networks =
        networks.into_iter().filter(|it| !it.is_default && it.state() == SetupState::Active);
    let sent = &visit.fields;
    let fields = html! {
        (ordering::flavor_cards(sent, "Flavor", &flavors))
        .row {
            (sent.field("project_id", "Project").select(projects))
            (sent.field("os_image", "Image").select(images.iter().filter(|it| it.default_version > 0).map(|it| (&it.name, &it.name))))
            (sent.field("count", "Nodes").default("1").required().number(Some(1), Some(1024)))
        }
        (sent.field("name", "Name").hint("Optional. It is kept as the label “name”.").text())
        (ordering::ssh_keys(sent))
        (ordering::labels(sent))
        details open[visit.is_post] {
            summary { "More options" }
            .stack {
                .row {
                    (sent.field("network_id", "Network").select_or("The default network", networks.map(|it| (it.network_id, it.vpc_id))))
                    (sent.field("placement", "Placement").select([("PACK", "Close together"), ("SPREAD", "Spread out")]))
                }
                (sent.field("user_data", "Cloud-init data").hint("A #cloud-config document or a script.").lines())
                (sent.field("protected", "Protect against release").checkbox())
                (sent.field("auto_replace", "Replace after a fatal fault").hint("What is on its disks is then lost.").checkbox())
            }
        }
    };
    let flavor = sent.or("flavor", ordering::usual_flavor(&flavors));
    let basket = sent.number("count").map(|count| ordering::nodes(flavor, count.unwrap_or(1)));
    let price = ordering::price(
        &visit,
        basket,
        "Billed by the second, from when a node is active until you release it.",
    )
    .await;

    let page = Page::new("Order nodes").under("Nodes", visit.at("/nodes"));
    Form::new(page, "Order", fields)
        .priced(price)
        .run(&visit, async {
            let mut labels = sent.pairs("labels")?;
            labels.extend(
                Some((NAME.to_owned(), sent.text("name"))).filter(|(_, name)| !name.is_empty()),
            );
            let request = AllocateRequest {
                flavor: sent.text("flavor"),
                os_image: sent.text("os_image"),
                tenant_id: visit.tenant(),
                project_id: sent.text("project_id"),
                network_id: sent.text("network_id"),
                count: sent.number("count")?,
                ssh_keys: sent.lines("ssh_keys"),
                // A browser sends every line's end as CRLF, which a script's first line cannot have.
                user_data: sent.raw("user_data").trim_start().replace("\r\n", "\n"),
                labels,
                placement: sent.choice::<PlacementStrategy>("placement"),
                protected: sent.has("protected"),
                auto_replace: sent.has("auto_replace"),
                ..Default::default()
            };
            let AllocateResponse { order_id, node_id, nodes, .. } = visit.send(request).await?;
            let path = if nodes.len() == 1 {
                format!("/nodes/{node_id}")
            } else {
                format!("/nodes?order={order_id}")
            };
            Reply::done(visit.at(path), format!("You have ordered {}.", count(nodes.len(), "node")))
        })
        .await
}
