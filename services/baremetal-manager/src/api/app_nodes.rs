//! What compass-orchestrator asks for a project's apps. It reaches only that project's nodes.

use agent::task::Task;
use domain::{Error, Result, Scope, parse};
use futures::{StreamExt, TryStreamExt, future::ready};
use mesh::Reply;
use proto::{
    agent::v1::{
        ServeTerminalResponse, serve_terminal_request::Event as Up,
        serve_terminal_response::Event as Down,
    },
    baremetal::v1::{
        self as api, app_node_service_server::AppNodeService, run_app_task_response::Outcome,
    },
};
use reconcile::Record;
use tonic::{Request, Response, Streaming};

use super::{Api, Replies, cluster_nodes::owner};
use crate::{agents::Errand, model::Node};

#[tonic::async_trait]
impl AppNodeService for Api {
    type OpenAppTunnelStream = Replies<api::OpenAppTunnelResponse>;

    async fn get_app_node(
        &self,
        request: Request<api::GetAppNodeRequest>,
    ) -> Reply<api::GetAppNodeResponse> {
        let api::GetAppNodeRequest { tenant_id, project_id, node_id } = request.get_ref();
        let node = Some(Node::view(&self.project_node(tenant_id, project_id, node_id).await?));
        Ok(Response::new(api::GetAppNodeResponse {
            node,
            user: self.site.switchboard.agents.login_user.clone(),
        }))
    }

    async fn run_app_task(
        &self,
        request: Request<api::RunAppTaskRequest>,
    ) -> Reply<api::RunAppTaskResponse> {
        let api::RunAppTaskRequest { tenant_id, project_id, node_id, task } = request.get_ref();
        let node = self.project_node(tenant_id, project_id, node_id).await?.resource;
        let task =
            serde_json::from_str(task).map_err(|_| Error::invalid("task", "is not a task"))?;
        if node.ending.is_some() {
            return Ok(Response::new(api::RunAppTaskResponse { outcome: None }));
        }
        let ran = async {
            self.site.switchboard.run(&node.usable_agent()?, Errand::Ask(Task::App { task })).await
        };
        let outcome =
            ran.await.map_or_else(|error| Outcome::Obstacle(error.detail), Outcome::Output);
        Ok(Response::new(api::RunAppTaskResponse { outcome: Some(outcome) }))
    }

    async fn open_app_tunnel(
        &self,
        request: Request<Streaming<api::OpenAppTunnelRequest>>,
    ) -> Reply<Self::OpenAppTunnelStream> {
        let mut later = request.into_inner();
        let first = later.message().await?.unwrap_or_default();
        let node =
            self.project_node(&first.tenant_id, &first.project_id, &first.node_id).await?.resource;
        let task = Task::OpenTunnel {
            instance_id: parse("instance_id", &first.instance_id)?,
            port: first
                .port
                .try_into()
                .map_err(|_| Error::invalid("port", "must be at most 65535"))?,
        };
        let stopping = || self.shutdown.clone().cancelled_owned();
        let input = tokio_stream::StreamExt::map_while(later, Result::ok)
            .map(|message| ServeTerminalResponse { event: Some(Down::Input(message.data)) })
            .take_until(stopping());
        let output =
            self.site.switchboard.open_terminal(&node.usable_agent()?, task, input.boxed()).await?;
        let replies = output.try_filter_map(|message| {
            ready(Ok(match message.event {
                Some(Up::Output(data)) => Some(api::OpenAppTunnelResponse { data }),
                _ => None,
            }))
        });
        Ok(Response::new(replies.take_until(stopping()).boxed()))
    }
}

impl Api {
    async fn project_node(
        &self,
        tenant_id: &str,
        project_id: &str,
        node_id: &str,
    ) -> Result<Record<Node>> {
        self.node(&Scope::Project(owner(tenant_id, project_id)?), node_id).await
    }
}
