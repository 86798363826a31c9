//! What compass-orchestrator asks. It reaches only the nodes that it ordered.

use agent::task::Task;
use domain::{Code, Error, NodeId, Owner, Result, Scope, parse};
use futures::future::try_join_all;
use mesh::Reply;
use proto::baremetal::v1::{
    self as api, PlacementGroup, PlacementStrategy,
    cluster_node_service_server::ClusterNodeService, run_cluster_task_response::Outcome,
};
use reconcile::Record;
use store::idempotency;
use tonic::{Request, Response};

use super::{Api, wish};
use crate::{admission::Wish, agents::Errand, model::Node, placement::Placement};

#[tonic::async_trait]
impl ClusterNodeService for Api {
    async fn check_cluster_order(
        &self,
        request: Request<api::CheckClusterOrderRequest>,
    ) -> Reply<api::CheckClusterOrderResponse> {
        let order = request.into_inner().order.unwrap_or_default();
        let (parts, tenant_id) = (self.parts(&order).await?, parse("tenant_id", &order.tenant_id)?);
        let free = self.store().availability(Some(&tenant_id)).await?;
        let view = |(Wish { flavor, .. }, _): &(Wish, _)| {
            flavor.view(free.get(&flavor.name).copied().unwrap_or(0))
        };
        let flavors = parts.iter().map(view).collect();
        Ok(Response::new(api::CheckClusterOrderResponse {
            flavors,
            ssh_keys: wish::ssh_keys(&order.ssh_keys)?,
        }))
    }

    async fn place_cluster_order(
        &self,
        request: Request<api::PlaceClusterOrderRequest>,
    ) -> Reply<api::PlaceClusterOrderResponse> {
        let order = request.into_inner().order.unwrap_or_default();
        let (id, parts) = (parse("order_id", &order.order_id)?, self.parts(&order).await?);
        let admission = self.admission.clone();
        self.to_the_end(async move { Ok(admission.admit_parts(&id, parts).await?) }).await?;
        Ok(Response::new(api::PlaceClusterOrderResponse {}))
    }

    async fn settle_cluster_order(
        &self,
        request: Request<api::SettleClusterOrderRequest>,
    ) -> Reply<api::SettleClusterOrderResponse> {
        let api::SettleClusterOrderRequest { order_id, tenant_id, project_id } = request.get_ref();
        let (id, owner) = (parse("order_id", order_id)?, owner(tenant_id, project_id)?);
        Ok(Response::new(api::SettleClusterOrderResponse {
            accepted: self.admission.settle(&id, &owner).await?,
        }))
    }

    async fn get_cluster_nodes(
        &self,
        request: Request<api::GetClusterNodesRequest>,
    ) -> Reply<api::ClusterNodes> {
        let api::GetClusterNodesRequest { cluster_id, node_ids } = request.get_ref();
        self.show(cluster_id, node_ids).await
    }

    async fn release_cluster_nodes(
        &self,
        request: Request<api::ReleaseClusterNodesRequest>,
    ) -> Reply<api::ClusterNodes> {
        let api::ReleaseClusterNodesRequest { cluster_id, node_ids } = request.get_ref();
        let found = self.store().cluster_nodes(&parse("cluster_id", cluster_id)?, node_ids).await?;
        let held = found.iter().filter(|node| node.resource.ending.is_none());
        let releases = held.map(|node| async {
            match self.store().nodes.save(node.change(Node::release_at_once)).await {
                // The reply shows it as held, so the caller's next repeat gets it.
                Err(store::Error::Contended) => Ok(()),
                saved => saved,
            }
        });
        try_join_all(releases).await?;
        self.show(cluster_id, node_ids).await
    }

    async fn exchange_cluster_node(
        &self,
        request: Request<api::ExchangeClusterNodeRequest>,
    ) -> Reply<api::ExchangeClusterNodeResponse> {
        let api::ExchangeClusterNodeRequest { cluster_id, node_id } = request.get_ref();
        let node = &self.cluster_node(cluster_id, node_id).await?.resource;
        if node.ending.is_some() && !node.reported {
            return Ok(Response::new(api::ExchangeClusterNodeResponse::default()));
        }
        let exchange = |mut tx| async move {
            let why = ("its cluster replaced it", true);
            let (_, successor) = self.give_up(&mut tx, &node.id, why, Node::check_held).await?;
            let node_id = successor.map(|it| it.resource.id.into()).unwrap_or_default();
            Ok((tx, api::ExchangeClusterNodeResponse { node_id }))
        };
        Ok(idempotency::once(&self.store().db, None, exchange).await?)
    }

    async fn claim_repair(
        &self,
        request: Request<api::ClaimRepairRequest>,
    ) -> Reply<api::ClaimRepairResponse> {
        let api::ClaimRepairRequest { cluster_id, node_id } = request.get_ref();
        let node = self.cluster_node(cluster_id, node_id).await?.resource;
        let granted = self.site.claim_repair(&node.id).await?;
        Ok(Response::new(api::ClaimRepairResponse { granted }))
    }

    async fn run_cluster_task(
        &self,
        request: Request<api::RunClusterTaskRequest>,
    ) -> Reply<api::RunClusterTaskResponse> {
        let api::RunClusterTaskRequest { cluster_id, node_id, task, task_id } =
            request.into_inner();
        let node = self.cluster_node(&cluster_id, &node_id).await?.resource;
        let task =
            serde_json::from_str(&task).map_err(|_| Error::invalid("task", "is not a task"))?;
        let task = Task::Cluster { task };
        let errand = if task_id.is_empty() {
            Errand::Ask(task)
        } else {
            Errand::Follow { id: task_id, task }
        };
        let outcome = match node.usable_agent() {
            Err(error) => Some(Outcome::Unreachable(error.detail)),
            Ok(agent) => match self.site.switchboard.run(&agent, errand).await {
                Ok(output) => Some(Outcome::Output(output)),
                Err(error) => match error.code {
                    Code::InProgress => None,
                    Code::Conflict => Some(Outcome::Failure(error.detail)),
                    _ => Some(Outcome::Unreachable(error.detail)),
                },
            },
        };
        Ok(Response::new(api::RunClusterTaskResponse { outcome }))
    }
}

impl Api {
    async fn cluster_node(&self, cluster_id: &str, node_id: &str) -> Result<Record<Node>> {
        let (cluster_id, id) = (Some(parse("cluster_id", cluster_id)?), parse("node_id", node_id)?);
        let node = self.store().nodes.get(&id).await?;
        node.filter(|node| node.resource.cluster_id == cluster_id)
            .ok_or_else(|| Error::not_found("node", id))
    }

    async fn show(&self, cluster_id: &str, ids: &[String]) -> Reply<api::ClusterNodes> {
        let found = self.store().cluster_nodes(&parse("cluster_id", cluster_id)?, ids).await?;
        Ok(Response::new(api::ClusterNodes { nodes: found.iter().map(Node::view).collect() }))
    }

    async fn parts(&self, order: &api::ClusterOrder) -> Result<Vec<(Wish, Vec<NodeId>)>> {
        let owner = owner(&order.tenant_id, &order.project_id)?;
        let image =
            wish::image(self.store(), &Scope::Project(owner.clone()), &order.os_image).await?;
        let mut parts = Vec::new();
        for api::ClusterOrderPart { field, flavor, node_ids, spread } in &order.parts {
            let (strategy, by) = if *spread {
                (PlacementStrategy::Spread, PlacementGroup::Rack)
            } else {
                (PlacementStrategy::Pack, PlacementGroup::IbSwitch)
            };
            let wish = Wish {
                owner: owner.clone(),
                cluster_id: Some(parse("cluster_id", &order.cluster_id)?),
                flavor: wish::flavor(self.store(), field, flavor).await?,
                image: image.clone(),
                network_id: Some(parse("network_id", &order.network_id)?),
                count: node_ids
                    .len()
                    .try_into()
                    .map_err(|_| Error::invalid("node_ids", "are too many"))?,
                ssh_keys: wish::ssh_keys(&order.ssh_keys)?,
                user_data: None,
                labels: wish::labels(order.labels.clone())?,
                placement: Placement { strategy, by },
                protected: false,
                auto_replace: false,
            };
            parts.push((
                wish,
                node_ids.iter().map(|id| parse("node_ids", id)).collect::<Result<_>>()?,
            ));
        }
        Ok(parts)
    }
}

pub(super) fn owner(tenant_id: &str, project_id: &str) -> Result<Owner> {
    Ok(Owner {
        tenant_id: parse("tenant_id", tenant_id)?,
        project_id: parse("project_id", project_id)?,
    })
}
