//! Trades the bootstrap token for the node's certificate, once per lease.

use std::io;
use std::time::Duration;

use domain::NodeId;
use pki::{Credentials, Key, Roots};
use proto::agent::v1::{EnrollRequest, EnrollResponse, Inventory};
use serde::{Deserialize, Serialize};
use tonic::{Code, Response, Status};

use crate::backoff::Backoff;
use crate::task::Verifier;
use crate::{Bootstrap, Error, Host, Record, status};

pub const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// What the agent keeps on its host.
#[derive(Deserialize, Serialize)]
struct State {
    node_id: NodeId,
    key: String,
    grant: Option<Grant>,
}

#[derive(Deserialize, Serialize)]
struct Grant {
    certificate: String,
    task_key: Vec<u8>,
    /// They replace the bootstrap file's, which are as old as the lease.
    roots: String,
}

/// The node's identity, and the check for its tasks.
pub struct Enrolled {
    pub credentials: Credentials,
    pub roots: Roots,
    pub verifier: Verifier,
    task_key: Vec<u8>,
}

impl Enrolled {
    /// Stores the present certificate and roots.
    pub async fn save(&self, node_id: &NodeId, host: &impl Host) -> Result<(), Error> {
        let (certificate, roots) = (self.credentials.chain(), self.roots.to_pem());
        let grant = Some(Grant { certificate, task_key: self.task_key.clone(), roots });
        State { node_id: node_id.clone(), key: self.credentials.key_pem(), grant }.save(host).await
    }
}

impl State {
    /// The saved state of this lease, or a new one. A new key is saved before anyone sees it: the
    /// token binds to the first key that uses it, so that key must outlive a crash.
    async fn load_or_create(node_id: &NodeId, host: &impl Host) -> Result<Self, Error> {
        let saved = host.load(Record::Identity).await.map_err(failed("load the agent's state"))?;
        let saved = saved.map(|text| serde_json::from_str::<Self>(&text)).transpose()?;
        if let Some(state) = saved.filter(|state| state.node_id == *node_id) {
            return Ok(state);
        }
        let state = Self { node_id: node_id.clone(), key: Key::generate()?.to_pem(), grant: None };
        state.save(host).await?;
        Ok(state)
    }

    async fn save(&self, host: &impl Host) -> Result<(), Error> {
        host.save(Record::Identity, &serde_json::to_string(self)?)
            .await
            .map_err(failed("save the agent's state"))
    }
}

pub async fn ensure(bootstrap: &Bootstrap, host: &impl Host) -> Result<Enrolled, Error> {
    let State { node_id, key, grant } = State::load_or_create(&bootstrap.node_id, host).await?;
    let is_new = grant.is_none();
    let roots = Roots::from_pem(grant.as_ref().map_or(&bootstrap.ca, |grant| &grant.roots))?;
    let EnrollResponse { certificate, task_key } = match grant {
        Some(Grant { certificate, task_key, .. }) => EnrollResponse { certificate, task_key },
        None => enrol(bootstrap, &roots, Key::from_pem(&key)?.signing_request()?, host).await?,
    };
    let credentials = Credentials::from_pem(&certificate, &key)?;
    let enrolled =
        Enrolled { credentials, roots, verifier: Verifier::new(&task_key, &node_id), task_key };
    if is_new {
        enrolled.save(&node_id, host).await?;
        tracing::info!(%node_id, "enrolled");
    }
    Ok(enrolled)
}

/// Tries until it is granted or refused.
pub async fn enrol(
    bootstrap: &Bootstrap,
    roots: &Roots,
    signing_request: String,
    host: &impl Host,
) -> Result<EnrollResponse, Error> {
    let client = crate::client(bootstrap, roots, None)?;
    let request = EnrollRequest {
        node_id: bootstrap.node_id.to_string(),
        token: bootstrap.token.clone(),
        signing_request,
        inventory: Some(inventory(host).await?),
    };
    let call = || {
        let (mut client, request) = (client.clone(), request.clone());
        async move { client.enroll(request).await }
    };
    insist(call).await.map_err(Error::Refused)
}

/// Repeats a call until it is answered, or refused for good. The error is the server's reason.
pub async fn insist<T, F>(call: impl Fn() -> F) -> Result<T, String>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    let mut backoff = Backoff::new();
    loop {
        let reply = tokio::time::timeout(CALL_TIMEOUT, call()).await;
        match reply.unwrap_or_else(|_| Err(Status::deadline_exceeded("no reply came"))) {
            Ok(response) => return Ok(response.into_inner()),
            Err(status) if is_final(&status) => return Err(status.message().into()),
            Err(status) => tracing::debug!(%status, "the call will be repeated"),
        }
        backoff.pause().await;
    }
}

/// Whether the same request would be refused again.
fn is_final(status: &Status) -> bool {
    matches!(status.code(), Code::InvalidArgument | Code::Unauthenticated | Code::PermissionDenied)
}

async fn inventory(host: &impl Host) -> Result<Inventory, Error> {
    let mac_addresses = host.mac_addresses().await.map_err(failed("list the network ports"))?;
    let gpus = host.gpus().await.map_err(failed("list the GPUs"))?;
    let ports = host.ib_ports().await.map_err(failed("list the InfiniBand ports"))?;
    Ok(status::to_wire(mac_addresses, gpus, ports))
}

fn failed(action: &'static str) -> impl Fn(io::Error) -> Error {
    move |source| Error::Host { action, source }
}
