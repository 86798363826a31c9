//! What another replica asks of an agent whose stream is here.

use agent::task::Task;
use domain::{Error, Result, parse};
use futures::{StreamExt, TryStreamExt};
use mesh::Reply;
use proto::baremetal::v1::{
    ForwardTaskRequest, ForwardTaskResponse, ForwardTerminalRequest, ForwardTerminalResponse,
    forwarding_service_server::ForwardingService,
};
use tonic::{Request, Response, Streaming};

use super::{Api, Replies};
use crate::{agents::Errand, model::AgentId};

#[tonic::async_trait]
impl ForwardingService for Api {
    type ForwardTerminalStream = Replies<ForwardTerminalResponse>;

    async fn forward_task(
        &self,
        request: Request<ForwardTaskRequest>,
    ) -> Reply<ForwardTaskResponse> {
        let ForwardTaskRequest { node_id, agent_key, task, offer_id, follow_id } =
            request.into_inner();
        let errand = match (task.is_empty(), offer_id.is_empty()) {
            (true, _) => Errand::Ping,
            _ if !follow_id.is_empty() => Errand::Follow { id: follow_id, task: typed(&task)? },
            (false, true) => Errand::Ask(typed(&task)?),
            (false, false) => Errand::Offer { id: offer_id, task: typed(&task)? },
        };
        let output =
            self.site.switchboard.agents.run(&agent(&node_id, &agent_key)?, errand).await?;
        Ok(Response::new(ForwardTaskResponse { output }))
    }

    async fn forward_terminal(
        &self,
        request: Request<Streaming<ForwardTerminalRequest>>,
    ) -> Reply<Self::ForwardTerminalStream> {
        let mut later = request.into_inner();
        let first = later.message().await?.unwrap_or_default();
        let (agent, task) = (agent(&first.node_id, &first.agent_key)?, typed(&first.task)?);
        let stopping = || self.shutdown.clone().cancelled_owned();
        let input = tokio_stream::StreamExt::map_while(later, |message| message.ok()?.input)
            .take_until(stopping());
        let output =
            self.site.switchboard.agents.open_terminal(&agent, task, input.boxed()).await?;
        let replies = output.map_ok(|output| ForwardTerminalResponse { output: Some(output) });
        Ok(Response::new(replies.take_until(stopping()).boxed()))
    }
}

fn agent(node_id: &str, key: &str) -> Result<AgentId> {
    Ok(AgentId { node_id: parse("node_id", node_id)?, key: parse("agent_key", key)? })
}

fn typed(task: &str) -> Result<Task> {
    serde_json::from_str(task).map_err(|_| Error::invalid("task", "is not a task"))
}
