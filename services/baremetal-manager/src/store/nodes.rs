use std::collections::HashMap;

use domain::{ClusterId, NodeId, OrderId, Scope, page::Page};
use futures::TryStreamExt;
use mongodb::bson::{Document, doc};
use proto::baremetal::v1::NodeState;
use reconcile::Record;
use store::{
    Result,
    mongo::{Tx, owned_within},
};

use super::{Store, name, paged};
use crate::model::Response;
use crate::model::{Node, NodePhase, Setup};

impl Store {
    pub async fn node(&self, scope: &Scope, id: &NodeId) -> Result<Option<Record<Node>>> {
        Ok(self.nodes.get(id).await?.filter(|node| scope.covers(&node.resource.owner)))
    }

    /// Those that are the cluster's, in the order given.
    pub async fn cluster_nodes(
        &self,
        cluster_id: &ClusterId,
        ids: &[String],
    ) -> Result<Vec<Record<Node>>> {
        let filter = doc! { "_id": { "$in": ids }, "resource.cluster_id": cluster_id.as_str() };
        let found = self.nodes.collection().find(filter).batch_size(2048).await?;
        let mut found: HashMap<_, _> =
            found.map_ok(|it| (it.id().to_owned(), it)).try_collect().await?;
        Ok(ids.iter().filter_map(|id| found.remove(id)).collect())
    }

    pub async fn list_nodes(
        &self,
        scope: &Scope,
        order_id: Option<&OrderId>,
        state: NodeState,
        live: bool,
        page: &Page,
    ) -> Result<Vec<Record<Node>>> {
        let mut filter = owned_within(scope, "resource.owner");
        filter.extend(nodes_in(state));
        if live {
            filter.insert(
                "$and",
                [doc! { "resource.phase": { "$ne": name(NodePhase::Ended) } }].to_vec(),
            );
        }
        if let Some(order_id) = order_id {
            filter.insert("resource.order_id", order_id.as_str());
        }
        paged(self.nodes.collection(), filter, "_id", page).await
    }

    /// Whether any of an order's nodes has neither failed nor been released.
    pub async fn order_lives(&self, scope: &Scope, order_id: &str) -> Result<bool> {
        let mut filter = owned_within(scope, "resource.owner");
        filter.extend(doc! { "resource.order_id": order_id, "resource.ending": null });
        Ok(self.nodes.collection().find_one(filter).await?.is_some())
    }

    /// Up to `limit` nodes that their tenant still has, or is yet to get.
    pub async fn held_nodes(&self, scope: &Scope, limit: i64) -> Result<Vec<Record<Node>>> {
        let mut filter = owned_within(scope, "resource.owner");
        filter.extend(doc! { "$or": [
            { "resource.ending": null },
            { "resource.phase": name(NodePhase::Draining) },
        ] });
        Ok(self.nodes.collection().find(filter).limit(limit).await?.try_collect().await?)
    }

    /// Up to `limit` nodes outside clusters whose release has not begun, or would bring a successor.
    pub async fn unreleased_nodes(
        &self,
        scope: &Scope,
        skip_protected: bool,
        limit: i64,
    ) -> Result<Vec<Record<Node>>> {
        let mut filter = owned_within(scope, "resource.owner");
        let replacing = doc! {
            "resource.phase": name(NodePhase::Draining),
            "resource.incident.response": name(Response::Replacing),
        };
        filter.extend(
            doc! { "$or": [{ "resource.ending": null }, replacing], "resource.cluster_id": null },
        );
        if skip_protected {
            filter.insert("resource.protected", doc! { "$ne": true });
        }
        Ok(self.nodes.collection().find(filter).limit(limit).await?.try_collect().await?)
    }

    pub async fn count_unended_nodes(&self, scope: &Scope) -> Result<u64> {
        let mut filter = owned_within(scope, "resource.owner");
        filter.insert("resource.phase", doc! { "$ne": name(NodePhase::Ended) });
        Ok(self.nodes.collection().count_documents(filter).await?)
    }

    pub async fn draining_nodes(&self) -> Result<Vec<Record<Node>>> {
        let filter = doc! { "resource.phase": name(NodePhase::Draining) };
        Ok(self.nodes.collection().find(filter).await?.try_collect().await?)
    }

    /// Those of the nodes that have joined their tenant's networks, and may run its work.
    pub async fn running_nodes(&self, ids: &[&str]) -> Result<Vec<Node>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let phases = [NodePhase::Active, NodePhase::Draining].map(name).to_vec();
        let filter = doc! { "_id": { "$in": ids }, "resource.phase": { "$in": phases } };
        Ok(self
            .nodes
            .collection()
            .find(filter)
            .await?
            .map_ok(|it| it.resource)
            .try_collect()
            .await?)
    }

    pub async fn setup_of(&self, node: &Node) -> Result<Setup> {
        if let Some(own) = &node.setup {
            return Ok(own.clone());
        }
        let order = self.orders.get_unhurried(&node.order_id).await?;
        Ok(order.ok_or_else(|| domain::Error::internal("a node has no order"))?.resource.setup)
    }

    pub async fn unended_nodes(&self) -> Result<Vec<Node>> {
        let filter = doc! { "resource.phase": { "$ne": name(NodePhase::Ended) } };
        let found = self.nodes.collection().find(filter).await?;
        Ok(found.map_ok(|record| record.resource).try_collect().await?)
    }

    pub async fn delete_order(&self, tx: &mut Tx, id: &OrderId) -> Result<()> {
        let orders = self.orders.collection();
        orders.delete_one(doc! { "_id": id.as_str() }).session(tx.session()).await?;
        Ok(())
    }
}

/// [`Node::state`] as a filter.
pub(super) fn nodes_in(state: NodeState) -> Document {
    let ended = name(NodePhase::Ended);
    let pending = doc! {
        "resource.phase": name(NodePhase::Staging), "resource.faults": [], "resource.active_at": null,
    };
    match state {
        NodeState::Unspecified => Document::new(),
        NodeState::Pending => pending,
        NodeState::Provisioning => doc! {
            "resource.phase": { "$ne": ended },
            "resource.ending": { "$ne": "Released" },
            "resource.active_at": null,
            "$nor": [pending],
        },
        NodeState::Active => {
            doc! { "resource.ending": null, "resource.active_at": { "$ne": null } }
        }
        NodeState::Releasing => doc! {
            "resource.phase": { "$ne": ended },
            "resource.ending": { "$ne": null },
            "$or": [{ "resource.ending": "Released" }, { "resource.active_at": { "$ne": null } }],
        },
        NodeState::Released => doc! { "resource.phase": ended, "resource.ending": "Released" },
        NodeState::Failed => {
            doc! { "resource.phase": ended, "resource.ending": { "$ne": "Released" } }
        }
    }
}
