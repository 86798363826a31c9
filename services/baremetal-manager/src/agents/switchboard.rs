//! Reaches an agent through whichever replica holds its stream.

use std::{collections::HashMap, sync::Arc};

use agent::task::Task;
use domain::{Error, Result};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use mesh::{Channel, replicas::Dialer};
use parking_lot::Mutex;
use proto::baremetal::v1::{
    ForwardTaskRequest, ForwardTerminalRequest, forwarding_service_client::ForwardingServiceClient,
};

use super::{Agents, Errand, Input, Output};
use crate::{model::AgentId, store::Store};

/// Addresses come and go with pods, so past this many all connections are made anew.
const MAX_REPLICAS: usize = 64;

type Client = ForwardingServiceClient<Channel>;

pub struct Switchboard {
    pub agents: Arc<Agents>,
    /// Where the other replicas reach this one.
    pub address: String,
    store: Store,
    dialer: Dialer,
    replicas: Mutex<HashMap<String, Client>>,
}

impl Switchboard {
    pub fn new(agents: Arc<Agents>, address: String, store: Store, dialer: Dialer) -> Self {
        Self { agents, address, store, dialer, replicas: Mutex::default() }
    }

    pub async fn run(&self, agent: &AgentId, errand: Errand) -> Result<String> {
        let Some(holder) = self.other_holder(agent).await? else {
            return self.agents.run(agent, errand).await;
        };
        let json = |task| serde_json::to_string(&task).map_err(Error::internal);
        let (node_id, agent_key) = (agent.node_id.to_string(), agent.key.to_string());
        let ping = ForwardTaskRequest { node_id, agent_key, ..Default::default() };
        let request = match errand {
            Errand::Ping => ping,
            Errand::Ask(task) => ForwardTaskRequest { task: json(task)?, ..ping },
            Errand::Follow { id, task } => {
                ForwardTaskRequest { task: json(task)?, follow_id: id, ..ping }
            }
            Errand::Offer { id, task } => {
                ForwardTaskRequest { task: json(task)?, offer_id: id, ..ping }
            }
        };
        Ok(self.shared(holder)?.forward_task(request).await?.into_inner().output)
    }

    pub async fn open_terminal(&self, agent: &AgentId, task: Task, input: Input) -> Result<Output> {
        let Some(holder) = self.other_holder(agent).await? else {
            return self.agents.open_terminal(agent, task, input).await;
        };
        let first = ForwardTerminalRequest {
            node_id: agent.node_id.to_string(),
            agent_key: agent.key.to_string(),
            task: serde_json::to_string(&task).map_err(Error::internal)?,
            input: None,
        };
        let later =
            input.map(|it| ForwardTerminalRequest { input: Some(it), ..Default::default() });
        // On a connection of its own, where a reader who stalls holds up nobody else.
        let mut holder = self.dial(&holder)?;
        // Boxed, since the compiler cannot prove the plain future to be `Send`.
        let call = holder.forward_terminal(stream::iter([first]).chain(later)).boxed();
        Ok(call.await?.into_inner().map_ok(|reply| reply.output.unwrap_or_default()).boxed())
    }

    /// `None` if the stream is here, or nowhere.
    async fn other_holder(&self, agent: &AgentId) -> Result<Option<String>> {
        let presence = self.store.presence(agent).await?.filter(|presence| presence.connected);
        Ok(presence.map(|presence| presence.replica).filter(|replica| *replica != self.address))
    }

    fn shared(&self, address: String) -> Result<Client> {
        let mut replicas = self.replicas.lock();
        if let Some(client) = replicas.get(&address) {
            return Ok(client.clone());
        }
        if replicas.len() >= MAX_REPLICAS {
            replicas.clear();
        }
        let client = self.dial(&address)?;
        Ok(replicas.entry(address).or_insert(client).clone())
    }

    fn dial(&self, address: &str) -> Result<Client> {
        Ok(Client::new(self.dialer.channel(address).map_err(Error::internal)?))
    }
}
