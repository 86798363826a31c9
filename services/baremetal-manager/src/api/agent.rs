//! What agents call.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use domain::{Code, Error, Identity, MacAddress, MachineId, NodeId, Result, parse};
use futures::{StreamExt, TryStreamExt};
use mesh::{Peer, Reply};
use pki::{Fingerprint, SigningRequest};
use proto::agent::v1::{
    self as api, Inventory, agent_service_server::AgentService, serve_terminal_request::Event,
};
use store::Sealed;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Replies};
use crate::model::{AgentId, Machine, MachinePhase, Node, Trial};

const MAX_FINDINGS: usize = 16;

#[tonic::async_trait]
impl AgentService for Api {
    type AttachStream = ReceiverStream<Result<api::AttachResponse, Status>>;
    type FetchReleaseStream = Replies<api::FetchReleaseResponse>;
    type ServeTerminalStream = Replies<api::ServeTerminalResponse>;

    async fn enroll(&self, request: Request<api::EnrollRequest>) -> Reply<api::EnrollResponse> {
        let request = request.into_inner();
        let id: NodeId = request.node_id.parse().map_err(|_| bad_token())?;
        let key = requested_key(&request.signing_request)?;
        self.change_for_agent(&id, |node| self.bind_token(node, &request, key)).await?;
        Ok(Response::new(api::EnrollResponse {
            certificate: self.site.peers.certify(&id, request.signing_request).await?,
            task_key: self.site.switchboard.agents.task_key(),
        }))
    }

    async fn renew(&self, request: Request<api::RenewRequest>) -> Reply<api::RenewResponse> {
        let AgentId { node_id, key } = self.caller(request.extensions().get()).await?;
        let signing_request = request.into_inner().signing_request;
        if requested_key(&signing_request)? != key {
            return Err(
                Error::invalid("signing_request", "must be for the key that enrolled").into()
            );
        }
        let certificate = self.site.peers.certify(&node_id, signing_request).await?;
        Ok(Response::new(api::RenewResponse { certificate }))
    }

    async fn attach(
        &self,
        request: Request<Streaming<api::AttachRequest>>,
    ) -> Reply<Self::AttachStream> {
        let agent = self.caller(request.extensions().get()).await?;
        let (connection, news) = self.site.switchboard.agents.connect(agent);
        tokio::spawn(self.clone().listen(connection, request.into_inner()));
        Ok(Response::new(ReceiverStream::new(news)))
    }

    async fn report_burn_in(
        &self,
        request: Request<api::ReportBurnInRequest>,
    ) -> Reply<api::ReportBurnInResponse> {
        let (request, machines) = (request.into_inner(), &self.store().machines);
        let id: MachineId = parse("machine_id", &request.machine_id)?;
        let attempt = || async {
            let record = machines.get_unhurried(&id).await?.ok_or_else(bad_token)?;
            let Some(trial) = self.judge(&record.resource, &request).await? else { return Ok(()) };
            let save =
                async { machines.save(record.change(|machine| machine.trial = Some(trial))).await };
            record.origin.clone().run("a burn-in's report", None, save).await
        };
        store::retry(attempt).await?;
        Ok(Response::new(api::ReportBurnInResponse {}))
    }

    async fn fetch_release(
        &self,
        request: Request<api::FetchReleaseRequest>,
    ) -> Reply<Self::FetchReleaseStream> {
        let agent = self.caller(request.extensions().get()).await?;
        let version = parse("version", &request.get_ref().version)?;
        let chunks = self.site.releases.download(agent.node_id, &version).await?;
        Ok(Response::new(
            chunks.map_ok(|chunk| api::FetchReleaseResponse { chunk }).err_into().boxed(),
        ))
    }

    async fn serve_terminal(
        &self,
        request: Request<Streaming<api::ServeTerminalRequest>>,
    ) -> Reply<Self::ServeTerminalStream> {
        let agent = self.caller(request.extensions().get()).await?;
        let mut output = request.into_inner();
        let Some(Event::TaskId(task_id)) = output.message().await?.and_then(|first| first.event)
        else {
            return Err(Error::invalid("task_id", "must come first").into());
        };
        let input = self.site.switchboard.agents.join_terminal(&agent, &task_id, output.boxed())?;
        Ok(Response::new(input.map(Ok).boxed()))
    }
}

impl Api {
    /// A machine that the lease has given up still holds a certificate with the node's id, but for
    /// another key.
    async fn caller(&self, peer: Option<&Peer>) -> Result<AgentId> {
        let Some(Peer { identity: Some(Identity::Node(id)), certificate: Some(leaf), .. }) = peer
        else {
            return Err(lease_over());
        };
        // No node is ever deleted, so the records are lost. An agent that gave up would be too.
        let unknown = || Error::unavailable("the lease is not on record, and may yet be restored");
        let node = self.store().nodes.get_unhurried(id).await?.ok_or_else(unknown)?;
        node.resource.agent().filter(|agent| agent.key == leaf.key).ok_or_else(lease_over)
    }

    fn bind_token(
        &self,
        node: &mut Node,
        request: &api::EnrollRequest,
        key: Fingerprint,
    ) -> Result<()> {
        let enrollment = node.enrollment.as_mut().ok_or_else(bad_token)?;
        self.check_token(&node.id, &enrollment.token, &request.token)?;
        let inventory = request.inventory.clone().unwrap_or_default();
        if !has_port(&inventory, &enrollment.boot_mac) {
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

    /// The trial with its findings, unless the report is a repeat or too late.
    async fn judge(
        &self,
        machine: &Machine,
        report: &api::ReportBurnInRequest,
    ) -> Result<Option<Trial>> {
        let (lease, trial) =
            machine.lease.as_ref().zip(machine.trial.as_ref()).ok_or_else(bad_token)?;
        self.check_token(lease, &trial.token, &report.token)?;
        if trial.findings.is_some()
            || !matches!(machine.phase, MachinePhase::StartingBurnIn | MachinePhase::BurningIn)
        {
            return Ok(None);
        }
        let flavor = self.store().flavor(&machine.flavor).await?;
        let flavor = flavor.ok_or_else(|| Error::internal("a machine's flavor has no record"))?;
        let inventory = report.inventory.clone().unwrap_or_default();
        let is_other = machine.boot_mac.as_ref().is_none_or(|mac| !has_port(&inventory, mac));
        let mismatch = flavor.mismatch(&inventory.gpus);
        let gpus_failed = mismatch.is_some() || !report.failures.is_empty();
        let findings =
            (is_other.then(|| "it lacks the boot port that MAAS knows".to_owned()).into_iter())
                .chain(mismatch)
                .chain(machine.cabling.dead_links(&inventory.ib_ports))
                .chain(report.failures.iter().map(|failure| agent::one_line(failure, 240)));
        let findings = Some(findings.take(MAX_FINDINGS).collect());
        Ok(Some(Trial { findings, gpus_failed, ..trial.clone() }))
    }

    fn check_token(&self, lease: &NodeId, token: &Sealed, shown: &str) -> Result<()> {
        verify_slices_are_equal(self.site.token(lease, token)?.as_bytes(), shown.as_bytes())
            .map_err(|_| bad_token())
    }

    /// What an agent does belongs to the request that caused it, and keeps that correlation id.
    pub(super) async fn change_for_agent(
        &self,
        id: &NodeId,
        change: impl Fn(&mut Node) -> Result<()>,
    ) -> Result<()> {
        let nodes = &self.store().nodes;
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

fn has_port(inventory: &Inventory, mac: &MacAddress) -> bool {
    inventory.mac_addresses.iter().any(|found| found.eq_ignore_ascii_case(mac.as_str()))
}

fn requested_key(signing_request: &str) -> Result<Fingerprint> {
    let request = SigningRequest::from_pem(signing_request);
    Ok(request.map_err(|problem| Error::invalid("signing_request", problem))?.key())
}

/// The same for an unknown node, so that nobody can probe for leases.
fn bad_token() -> Error {
    Error::new(Code::Unauthenticated, "the enrolment token is not valid")
}

fn lease_over() -> Error {
    Error::forbidden("the lease is over")
}
