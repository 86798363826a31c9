//! The nodes that apps run on, through baremetal-manager.

use agent::apps::AppTask;
use domain::{Code, Error, InstanceId, NodeId, Owner, Result, Service};
use futures::{FutureExt, Stream, StreamExt, stream};
use mesh::{Channel, Mesh, replicas::Replicas};
use proto::baremetal::v1::{
    GetAppNodeRequest, Node, NodeState, OpenAppTunnelRequest, OpenAppTunnelResponse,
    RunAppTaskRequest, app_node_service_client::AppNodeServiceClient,
    run_app_task_response::Outcome,
};
use tonic::Streaming;

use crate::model::apps::Host;

pub struct AppNodes(Replicas);

/// What came of a task.
pub enum Heard {
    Output(String),
    Obstacle(String),
    LeaseOver,
}

impl AppNodes {
    pub fn new(mesh: &Mesh) -> anyhow::Result<Self> {
        mesh.replicas(Service::BaremetalManager).map(Self)
    }

    /// The node that a request's `node_id` names, which must be the project's, and ACTIVE.
    pub async fn active(&self, owner: &Owner, node_id: &str) -> Result<(Host, Node)> {
        let node_id: NodeId = domain::parse("node_id", node_id)?;
        let (tenant_id, project_id) = ids(owner);
        let request = GetAppNodeRequest { tenant_id, project_id, node_id: node_id.to_string() };
        let found = match self.client().get_app_node(request).await.map_err(Error::from) {
            Err(error) if error.code == Code::NotFound => {
                return Err(Error::new(
                    error.code,
                    format!("node_id: the project has no node {node_id}"),
                ));
            }
            found => found?.into_inner(),
        };
        let node = found.node.filter(|node| node.state() == NodeState::Active);
        let node =
            node.ok_or_else(|| Error::conflict(format!("node_id: node {node_id} is not ACTIVE")))?;
        Ok((
            Host {
                node_id,
                address: node.addresses.first().cloned().unwrap_or_default(),
                user: found.user,
            },
            node,
        ))
    }

    pub async fn run(&self, owner: &Owner, node_id: &NodeId, task: &AppTask) -> Result<Heard> {
        let ((tenant_id, project_id), task) =
            (ids(owner), serde_json::to_string(task).map_err(Error::internal)?);
        let request =
            RunAppTaskRequest { tenant_id, project_id, node_id: node_id.to_string(), task };
        Ok(match self.client().run_app_task(request).await?.into_inner().outcome {
            Some(Outcome::Output(output)) => Heard::Output(output),
            Some(Outcome::Obstacle(obstacle)) => Heard::Obstacle(obstacle),
            None => Heard::LeaseOver,
        })
    }

    /// On a connection of its own, where a reader who stalls holds up nobody else.
    pub async fn tunnel(
        &self,
        owner: &Owner,
        (node_id, instance_id, port): (&NodeId, &InstanceId, u16),
        input: impl Stream<Item = Vec<u8>> + Send + 'static,
    ) -> Result<Streaming<OpenAppTunnelResponse>> {
        let ((tenant_id, project_id), node_id, instance_id) =
            (ids(owner), node_id.to_string(), instance_id.to_string());
        let first = OpenAppTunnelRequest {
            tenant_id,
            project_id,
            node_id,
            instance_id,
            port: port.into(),
            data: Vec::new(),
        };
        let later = input.map(|data| OpenAppTunnelRequest { data, ..Default::default() });
        let mut client =
            AppNodeServiceClient::new(self.0.private_channel().map_err(Error::internal)?);
        // Boxed, since the compiler cannot prove the plain future to be `Send`.
        Ok(client
            .open_app_tunnel(stream::iter([first]).chain(later).boxed())
            .boxed()
            .await?
            .into_inner())
    }

    fn client(&self) -> AppNodeServiceClient<Channel> {
        AppNodeServiceClient::new(self.0.channel())
    }
}

fn ids(owner: &Owner) -> (String, String) {
    (owner.tenant_id.to_string(), owner.project_id.to_string())
}
