//! A tenant's ways to the agent on its node.

use std::time::Duration;

use agent::task::Task;
use domain::{Error, time};
use mesh::{Reply, UserCall};
use proto::baremetal::v1::{self as api, node_agent_service_server::NodeAgentService};
use store::idempotency;
use tonic::{Request, Response, Streaming};

use super::{Api, Replies, wish};
use crate::agents::Errand;

const TICKET_LIFETIME: Duration = Duration::from_secs(60);

#[tonic::async_trait]
impl NodeAgentService for Api {
    type OpenTerminalStream = Replies<api::OpenTerminalResponse>;

    async fn get_agent(&self, request: Request<api::GetAgentRequest>) -> Reply<api::Agent> {
        let (call, request) = UserCall::split(request)?;
        let node = self.node(&call.grant.scope, &request.node_id).await?.resource;
        let absent = api::Agent { node_id: node.id.to_string(), ..api::Agent::default() };
        let Some(agent) = node.agent() else { return Ok(Response::new(absent)) };
        let Some(presence) = self.store().presence(&agent).await? else {
            return Ok(Response::new(absent));
        };
        let status = presence.status();
        Ok(Response::new(api::Agent {
            // The record alone would outlive a replica that was killed.
            connected: presence.connected
                && self.site.switchboard.run(&agent, Errand::Ping).await.is_ok(),
            since: Some(proto::time::encode(presence.since)),
            version: status.agent_version,
            sha256: status.agent_sha256,
            inventory: status.inventory,
            problems: status.problems,
            ..absent
        }))
    }

    async fn set_ssh_keys(
        &self,
        request: Request<api::SetSshKeysRequest>,
    ) -> Reply<api::SetSshKeysResponse> {
        let (call, request) = UserCall::split(request)?;
        let (store, switchboard) = (self.store(), &self.site.switchboard);
        let node = self.node(&call.grant.scope, &request.node_id).await?.resource;
        let (ssh_keys, agent) = (wish::ssh_keys(&request.ssh_keys)?, node.usable_agent()?);
        switchboard.run(&agent, Errand::Ping).await?;
        // Recorded first, so that no key is on the node which a later call would not withdraw.
        let record = || async {
            let record = self.node(&call.grant.scope, &request.node_id).await?;
            let (setup, mut node) =
                (store.setup_of(&record.resource).await?, record.resource.clone());
            node.usable_agent()?;
            node.set_ssh_keys(setup, &ssh_keys);
            let withdrawn = node.withdrawn_keys.clone();
            store.nodes.save(record.change(|stored| *stored = node)).await.map(|()| withdrawn)
        };
        let withdrawn = store::retry(record).await?;
        let (user, key_count) = (switchboard.agents.login_user.clone(), ssh_keys.len() as u32);
        switchboard
            .run(&agent, Errand::Ask(Task::SetUser { name: user.clone(), ssh_keys, withdrawn }))
            .await?;
        let (node_id, tenant_id) = (node.id.into(), node.owner.tenant_id.into());
        Ok(Response::new(api::SetSshKeysResponse { node_id, tenant_id, user, key_count }))
    }

    async fn create_terminal_ticket(
        &self,
        request: Request<api::CreateTerminalTicketRequest>,
    ) -> Reply<api::TerminalTicket> {
        let (call, request) = UserCall::split(request)?;
        let (store, principal) = (self.store(), &call.grant.principal);
        let node = &self.node(&call.grant.scope, &request.node_id).await?.resource;
        let create = |mut tx| async move {
            let (mut secret, expires_at) = ([0; 32], time::now() + TICKET_LIFETIME);
            aws_lc_rs::rand::fill(&mut secret).map_err(Error::internal)?;
            // With a mark that no id can have, so that one which is misplaced stays out of logs.
            let ticket = format!("tkt~{}", hex::encode(secret));
            store
                .add_ticket(&mut tx, &ticket, (&node.usable_agent()?, principal), expires_at)
                .await?;
            let (node_id, tenant_id) = (node.id.to_string(), node.owner.tenant_id.to_string());
            let expires_at = Some(proto::time::encode(expires_at));
            Ok((tx, api::TerminalTicket { node_id, tenant_id, ticket, expires_at }))
        };
        Ok(idempotency::once(&store.db, call.repeat_key.as_ref(), create).await?)
    }

    async fn open_terminal(
        &self,
        request: Request<Streaming<api::OpenTerminalRequest>>,
    ) -> Reply<Self::OpenTerminalStream> {
        let (metadata, extensions, mut later) = request.into_parts();
        let first = later.message().await?.unwrap_or_default();
        let (call, first) = UserCall::split(Request::from_parts(metadata, extensions, first))?;
        Ok(Response::new(self.terminal(&call.grant, first, later).await?))
    }
}
