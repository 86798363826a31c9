//! A terminal, from its ticket to its audit record.

use std::{future::ready, time::Duration};

use agent::task::Task;
use domain::{Code, Error, Grant, Result};
use futures::{StreamExt, TryStreamExt};
use proto::{
    agent::v1::{
        ServeTerminalResponse, TerminalSize, serve_terminal_request::Event as Up,
        serve_terminal_response::Event as Down,
    },
    auth::v1::AuditKind,
    baremetal::v1::{OpenTerminalRequest, OpenTerminalResponse},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use super::{Api, Replies};
use crate::{agents::Output, model::AgentId};

/// How long a terminal stays open while we cannot tell whether its lease goes on.
const BLIND_TIME: Duration = Duration::from_secs(30);

type Shown = mpsc::Sender<Result<OpenTerminalResponse, Status>>;

impl Api {
    pub(super) async fn terminal(
        &self,
        grant: &Grant,
        first: OpenTerminalRequest,
        later: Streaming<OpenTerminalRequest>,
    ) -> Result<Replies<OpenTerminalResponse>> {
        let node = self.node(&grant.scope, &first.node_id).await?.resource;
        let task = Task::OpenTerminal {
            user: self.site.switchboard.agents.login_user.clone(),
            columns: cells("columns", first.columns, 80)?,
            rows: cells("rows", first.rows, 24)?,
        };
        let agent = node.usable_agent()?;
        let place = self.terminals.take(&node.owner.tenant_id);
        let place = place.ok_or_else(|| {
            Error::new(Code::RateLimited, "the tenant has too many terminals open")
        })?;
        if !self.store().use_ticket(&first.ticket, (&agent, &grant.principal)).await? {
            return Err(Error::forbidden(
                "the ticket is used, expired, or for another user or node",
            ));
        }
        let hang_up = CancellationToken::new();
        let input = later.take_until(hang_up.clone().cancelled_owned());
        let input =
            tokio_stream::StreamExt::map_while(input, Result::ok).filter_map(|it| ready(typed(it)));
        let open = hang_up.drop_guard();
        let output = self.site.switchboard.open_terminal(&agent, task, input.boxed()).await?;

        let mut entry = self.trail.entry(AuditKind::Change, "CloseTerminal");
        entry.tenant_id = node.owner.tenant_id.into();
        entry.actor_id = grant.principal.to_string();
        entry.actor_tenant_id =
            grant.scope.tenant_id().map(ToString::to_string).unwrap_or_default();
        entry.target.insert("node_id".into(), node.id.into());
        let (api, opened, (shown, replies)) = (self.clone(), Instant::now(), mpsc::channel(1));
        tokio::spawn(async move {
            let ending = tokio::select! {
                biased;
                error = api.end_of_access(&agent) => Err(error),
                () = api.shutdown.cancelled() => Err(Error::unavailable("the service is restarting")),
                () = shown.closed() => Ok("the connection was closed"),
                ended = show(output, &shown) => ended,
            };
            drop((open, place));
            // A release also ends the agent, and its going may be noticed first.
            let ending = match ending {
                Err(error) if error.is_transient() => {
                    Err(api.lost_access(&agent).await.unwrap_or(error))
                }
                other => other,
            };
            entry.time = Some(proto::time::encode(domain::time::now()));
            entry.details.insert("seconds".into(), opened.elapsed().as_secs().to_string());
            entry.details.insert(
                "cause".into(),
                ending.clone().map_or_else(|error| error.detail, str::to_owned),
            );
            api.trail.note(&entry);
            if let Err(error) = ending {
                let _ = shown.send(Err(error.into())).await;
            }
        });
        Ok(ReceiverStream::new(replies).boxed())
    }

    async fn lost_access(&self, agent: &AgentId) -> Option<Error> {
        self.store().nodes.get(&agent.node_id).await.ok()??.resource.usable_agent().err()
    }

    /// Returns once the node is no longer its tenant's to use through this agent.
    async fn end_of_access(&self, agent: &AgentId) -> Error {
        let mut seen = Instant::now();
        loop {
            let changed =
                |node: &crate::model::Node| node.usable_agent().ok().as_ref() != Some(agent);
            match self.store().nodes.wait_for(&agent.node_id, changed).await {
                Ok(Some(node)) if !changed(&node.resource) => seen = Instant::now(),
                Ok(node) => {
                    let refusal = node.and_then(|node| node.resource.usable_agent().err());
                    return refusal.unwrap_or_else(|| Error::conflict("the node was reinstalled"));
                }
                Err(error) if seen.elapsed() >= BLIND_TIME => return error.into(),
                Err(_) => sleep(BLIND_TIME / 30).await,
            }
        }
    }
}

/// Nothing of the agent's own words gets into the audit log.
async fn show(mut output: Output, shown: &Shown) -> Result<&'static str> {
    let broke = || Error::unavailable("the connection to the node's agent broke");
    while let Some(message) = output.try_next().await.map_err(|_| broke())? {
        let reply = match message.event {
            Some(Up::Output(data)) if !data.is_empty() => {
                OpenTerminalResponse { data, exit_code: None }
            }
            Some(Up::ExitCode(code)) => {
                OpenTerminalResponse { exit_code: Some(code), ..Default::default() }
            }
            _ => continue,
        };
        let has_ended = reply.exit_code.is_some();
        if shown.send(Ok(reply)).await.is_err() || has_ended {
            return Ok(if has_ended { "the shell ended" } else { "the connection was closed" });
        }
    }
    Err(broke())
}

fn typed(
    OpenTerminalRequest { data, columns, rows, .. }: OpenTerminalRequest,
) -> Option<ServeTerminalResponse> {
    let event = if data.is_empty() {
        (columns > 0 && rows > 0).then_some(Down::Resize(TerminalSize { columns, rows }))?
    } else {
        Down::Input(data)
    };
    Some(ServeTerminalResponse { event: Some(event) })
}

fn cells(field: &str, count: u32, usual: u16) -> Result<u16> {
    let count = u16::try_from(count).map_err(|_| Error::invalid(field, "must be at most 65535"))?;
    Ok(if count == 0 { usual } else { count })
}
