use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use domain::{Code, Error, Identity, NodeId, Result};
use mesh::{Peer, Reply};
use proto::agent::v1::{
    AttachRequest, AttachResponse, EnrollRequest, EnrollResponse, TaskResult,
    agent_service_server::AgentService, attach_request::Report,
};
use store::Database;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    agents::{Agents, DRAIN_TASK},
    drivers::Peers,
    model::{Node, NodePhase},
    store::Store,
};

#[derive(Clone)]
pub struct AgentApi {
    pub store: Store,
    pub peers: Peers,
    pub agents: Arc<Agents>,
    pub shutdown: CancellationToken,
}

#[tonic::async_trait]
impl AgentService for AgentApi {
    type AttachStream = ReceiverStream<Result<AttachResponse, Status>>;

    async fn enroll(&self, request: Request<EnrollRequest>) -> Reply<EnrollResponse> {
        let request = request.into_inner();
        let id: NodeId = request.node_id.parse().map_err(|_| bad_token())?;
        let key = pki::requested_key(&request.signing_request)
            .map_err(|problem| Error::invalid("signing_request", problem))?;
        self.change(&id, |node| self.bind_token(node, &request, hex::encode(&key))).await?;
        Ok(Response::new(EnrollResponse {
            certificate: self.peers.certify(&id, request.signing_request).await?,
            task_key: self.agents.task_key(),
        }))
    }

    async fn attach(
        &self,
        request: Request<Streaming<AttachRequest>>,
    ) -> Reply<Self::AttachStream> {
        let peer = request.extensions().get::<Peer>().and_then(|peer| peer.identity.clone());
        let Some(Identity::Node(id)) = peer else { return Err(lease_over().into()) };
        let node = self.store.nodes.get_unhurried(&id).await?;
        node.filter(|node| node.resource.enrollment.is_some()).ok_or_else(lease_over)?;

        let (connection, tasks) = self.agents.connect(id.clone());
        let (api, mut reports) = (self.clone(), request.into_inner());
        tokio::spawn(async move {
            let drained = async {
                while let Ok(Some(AttachRequest { report })) = reports.message().await {
                    // Whatever it was not asked for costs us nothing.
                    if let Some(Report::TaskResult(result)) = report
                        && result.task_id == DRAIN_TASK
                        && connection.was_asked_to_drain()
                    {
                        return Some(result);
                    }
                }
                None
            };
            let drained = tokio::select! {
                drained = drained => drained,
                () = connection.closed.cancelled() => None,
                () = api.shutdown.cancelled() => None,
            };
            // The stream ends either way. If the lease goes on, the agent is back and asked again.
            if let Some(result) = drained
                && let Err(error) = api.finish_drain(&id, result).await
            {
                tracing::warn!(%id, error = domain::chain(&error), "lost an agent's report");
            }
        });
        Ok(Response::new(ReceiverStream::new(tasks)))
    }
}

impl AgentApi {
    fn bind_token(&self, node: &mut Node, request: &EnrollRequest, key: String) -> Result<()> {
        let enrollment = node.enrollment.as_mut().ok_or_else(bad_token)?;
        let token = self.store.db.sealer().open(node.id.as_str(), &enrollment.token)?;
        verify_slices_are_equal(&token, request.token.as_bytes()).map_err(|_| bad_token())?;

        let inventory = request.inventory.clone().unwrap_or_default();
        if !inventory.mac_addresses.iter().any(|mac| mac.eq_ignore_ascii_case(&enrollment.boot_mac))
        {
            return Err(Error::forbidden("the token was issued for another machine"));
        }
        match &enrollment.agent_key {
            Some(bound) if *bound == key => {}
            Some(_) => return Err(Error::forbidden("the token was already used")),
            None => {
                enrollment.agent_key = Some(key);
                enrollment.mismatch = node.flavor.mismatch(&inventory.gpus);
            }
        }
        Ok(())
    }

    /// A drain that went wrong is over too: waiting longer would only cost the tenant.
    async fn finish_drain(&self, id: &NodeId, result: TaskResult) -> Result<()> {
        if !result.error.is_empty() {
            tracing::info!(%id, error = domain::quoted(&result.error), "a drain failed");
        }
        self.change(id, |node| {
            if node.phase == NodePhase::Draining {
                node.evict();
            }
            Ok(())
        })
        .await
    }

    /// What an agent does belongs to the request that caused it, and keeps that correlation id.
    async fn change(&self, id: &NodeId, change: impl Fn(&mut Node) -> Result<()>) -> Result<()> {
        let nodes = &self.store.nodes;
        let attempt = || async {
            let record = nodes.get_unhurried(id).await?.ok_or_else(bad_token)?;
            let mut changed = record.resource.clone();
            change(&mut changed)?;
            if changed == record.resource {
                return Ok(());
            }
            let save = async { nodes.save(record.change(|node| *node = changed)).await };
            record.origin.clone().run("an agent's report", None, save).await
        };
        Ok(store::retry(attempt).await?)
    }
}

/// The same for an unknown node, so that nobody can probe for leases.
fn bad_token() -> Error {
    Error::new(Code::Unauthenticated, "the enrolment token is not valid")
}

fn lease_over() -> Error {
    Error::forbidden("the lease is over")
}
