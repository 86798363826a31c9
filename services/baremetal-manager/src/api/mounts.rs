//! What nodes have mounted.

use agent::{mounts::Report, task::Task};
use mesh::{Reply, UserCall};
use proto::{
    baremetal::v1::{self as api, MountState, NodeState, mount_service_server::MountService},
    storage::v1::Mount,
};
use tonic::{Request, Response};

use super::Api;
use crate::{
    agents::{Errand, briefing},
    model::Node,
};

const LONGEST_ERROR: usize = 300;

#[tonic::async_trait]
impl MountService for Api {
    async fn list_node_mounts(
        &self,
        request: Request<api::ListNodeMountsRequest>,
    ) -> Reply<api::ListNodeMountsResponse> {
        let (call, request) = UserCall::split(request)?;
        let node = self.node(&call.grant.scope, &request.node_id).await?.resource;
        let mut reply = api::ListNodeMountsResponse::default();
        if node.state() == NodeState::Active {
            let (offered, report) =
                tokio::join!(self.site.peers.mounts(&node.owner), self.mount_report(&node));
            reply.items.extend(
                briefing::usable_by(&node, &offered?).map(|it| describe(it, report.as_ref())),
            );
        }
        Ok(Response::new(reply))
    }
}

impl Api {
    /// `None` if the agent gives no answer that can be read.
    async fn mount_report(&self, node: &Node) -> Option<Report> {
        let answer = self.site.switchboard.run(&node.agent()?, Errand::Ask(Task::ListMounts)).await;
        serde_json::from_str(&answer.ok()?).ok()
    }
}

fn describe(mount: &Mount, report: Option<&Report>) -> api::NodeMount {
    let wanted = briefing::for_agent(mount);
    let (state, error) = match report {
        None => (MountState::Unknown, ""),
        Some(report) if report.mounted.iter().any(|it| it.is_like(&wanted)) => {
            (MountState::Mounted, "")
        }
        Some(report) => report
            .errors
            .get(&wanted.target)
            .map_or((MountState::Pending, ""), |it| (MountState::Failed, it)),
    };
    let Mount { mount_point, protocol, source, access, volume_id } = mount.clone();
    let error = agent::one_line(error, LONGEST_ERROR);
    api::NodeMount { mount_point, protocol, source, access, volume_id, state: state.into(), error }
}
