//! Reads what an agent says on its stream.

use std::time::Duration;

use domain::{EventId, Result, quoted, time};
use prost::Message;
use proto::agent::v1::{AttachRequest, HostStatus, TaskResult, attach_request::Report};
use tonic::Streaming;

use super::Api;
use crate::{
    agents::{Connection, DRAIN_TASK},
    model::{FailedOffer, NodePhase, Presence},
};

/// An agent is untrusted, so it gets this little of the store, this seldom.
const MAX_STATUS: usize = 32 << 10;
const BETWEEN_WRITES: Duration = Duration::from_millis(100);

impl Api {
    /// The stream ends with this. If the lease goes on, the agent comes back.
    pub(super) async fn listen(self, connection: Connection, reports: Streaming<AttachRequest>) {
        let (agent, mut stored) = (connection.agent.clone(), None);
        let ended = tokio::select! {
            ended = self.read(&connection, reports, &mut stored) => ended,
            () = connection.closed.cancelled() => Ok(()),
            () = self.shutdown.cancelled() => Ok(()),
        };
        drop(connection);
        let depart = async {
            let Some(presence) = stored else { return Ok(false) };
            self.store()
                .save_presence(
                    &Presence { connected: false, since: time::now(), ..presence },
                    false,
                )
                .await
        };
        let departed = depart.await;
        if let Err(error) = ended.and(departed.map_err(Into::into)) {
            tracing::warn!(id = %agent.node_id, error = domain::chain(&error), "lost an agent's report");
        }
    }

    async fn read(
        &self,
        connection: &Connection,
        mut reports: Streaming<AttachRequest>,
        stored: &mut Option<Presence>,
    ) -> Result<()> {
        let session = EventId::generate();
        while let Ok(Some(AttachRequest { report })) = reports.message().await {
            let changed = match report {
                Some(Report::Status(status)) => {
                    self.with_status(connection, &session, stored.as_ref(), &status)
                }
                Some(Report::TaskResult(result)) => match connection.deliver(result) {
                    Some(result) if result.task_id == DRAIN_TASK => {
                        return self.finish_drain(connection, result).await;
                    }
                    offered => offered.zip(stored.clone()).map(
                        |(TaskResult { task_id, error, .. }, presence)| {
                            let error = agent::one_line(&error, 500);
                            Presence {
                                failed_offer: Some(FailedOffer { task_id, error }),
                                ..presence
                            }
                        },
                    ),
                },
                Some(Report::Heartbeat(_)) | None => None,
            };
            if let Some(presence) = changed {
                let is_new = stored.is_none();
                // Also before the first, since a new stream ends the one before it.
                tokio::time::sleep(BETWEEN_WRITES).await;
                if !self.store().save_presence(stored.insert(presence), is_new).await? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// `None` if there is nothing new to store.
    fn with_status(
        &self,
        connection: &Connection,
        session: &EventId,
        stored: Option<&Presence>,
        status: &HostStatus,
    ) -> Option<Presence> {
        let too_large = HostStatus {
            problems: vec!["the agent's status is too large".into()],
            ..Default::default()
        };
        let status =
            Presence::encode(if status.encoded_len() > MAX_STATUS { &too_large } else { status });
        match stored {
            Some(stored) => {
                (stored.status != status).then(|| Presence { status, ..stored.clone() })
            }
            None => Some(Presence {
                node_id: connection.agent.node_id.clone(),
                key: connection.agent.key,
                session: session.clone(),
                replica: self.site.switchboard.address.clone(),
                connected: true,
                since: time::now(),
                status,
                failed_offer: None,
            }),
        }
    }

    /// A drain that went wrong is over too: waiting longer would only cost the tenant.
    async fn finish_drain(&self, connection: &Connection, result: TaskResult) -> Result<()> {
        let id = &connection.agent.node_id;
        if !result.error.is_empty() {
            tracing::info!(%id, error = quoted(&result.error), "a drain failed");
        }
        self.change_for_agent(id, |node| {
            if node.phase == NodePhase::Draining {
                node.evict();
            }
            Ok(())
        })
        .await
    }
}
