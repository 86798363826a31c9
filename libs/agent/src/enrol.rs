//! Trades the bootstrap token for the node's certificate, once per lease.

use std::io;
use std::time::Duration;

use domain::NodeId;
use pki::{Credentials, Key};
use proto::agent::v1::{EnrollRequest, EnrollResponse, Gpu, Inventory};
use serde::{Deserialize, Serialize};
use tonic::{Code, Status};

use crate::backoff::Backoff;
use crate::task::Verifier;
use crate::{Bootstrap, Error, Host};

const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// What the agent keeps on its host.
#[derive(Deserialize, Serialize)]
struct State {
    node_id: NodeId,
    key: String,
    signing_request: String,
    grant: Option<Grant>,
}

#[derive(Deserialize, Serialize)]
struct Grant {
    certificate: String,
    task_key: Vec<u8>,
}

impl State {
    /// The saved state of this lease, or a new one. A new key is saved before anyone sees it: the
    /// token binds to the first key that uses it, so that key must outlive a crash.
    async fn load_or_create(node_id: &NodeId, host: &impl Host) -> Result<Self, Error> {
        let saved = host.load_state().await.map_err(failed("load the agent's state"))?;
        let saved = saved.map(|text| serde_json::from_str::<Self>(&text)).transpose()?;
        if let Some(state) = saved.filter(|state| state.node_id == *node_id) {
            return Ok(state);
        }
        let key = Key::generate()?;
        let signing_request = key.signing_request()?;
        let state =
            Self { node_id: node_id.clone(), key: key.to_pem(), signing_request, grant: None };
        state.save(host).await?;
        Ok(state)
    }

    async fn save(&self, host: &impl Host) -> Result<(), Error> {
        host.save_state(&serde_json::to_string(self)?)
            .await
            .map_err(failed("save the agent's state"))
    }
}

/// The node's identity, and the check for its tasks.
pub async fn ensure(
    bootstrap: &Bootstrap,
    host: &impl Host,
) -> Result<(Credentials, Verifier), Error> {
    let mut state = State::load_or_create(&bootstrap.node_id, host).await?;
    loop {
        if let Some(Grant { certificate, task_key }) = &state.grant {
            let credentials = Credentials::from_pem(certificate, &state.key)?;
            return Ok((credentials, Verifier::new(task_key, &state.node_id)));
        }
        let EnrollResponse { certificate, task_key } =
            enrol(bootstrap, &state.signing_request, host).await?;
        state.grant = Some(Grant { certificate, task_key });
        state.save(host).await?;
        tracing::info!(node_id = %state.node_id, "enrolled");
    }
}

async fn enrol(
    bootstrap: &Bootstrap,
    signing_request: &str,
    host: &impl Host,
) -> Result<EnrollResponse, Error> {
    let mut client = crate::client(bootstrap, None)?;
    let request = EnrollRequest {
        node_id: bootstrap.node_id.to_string(),
        token: bootstrap.token.clone(),
        signing_request: signing_request.to_owned(),
        inventory: Some(inventory(host).await?),
    };
    let mut backoff = Backoff::new();
    loop {
        let reply = tokio::time::timeout(CALL_TIMEOUT, client.enroll(request.clone())).await;
        match reply.unwrap_or_else(|_| Err(Status::deadline_exceeded("no reply came"))) {
            Ok(response) => return Ok(response.into_inner()),
            Err(status) if is_final(&status) => {
                return Err(Error::Refused(status.message().into()));
            }
            Err(status) => tracing::debug!(%status, "cannot enrol yet"),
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
    let gpus = gpus.into_iter().map(|gpu| Gpu { uuid: gpu.uuid, model: gpu.model }).collect();
    Ok(Inventory { mac_addresses, gpus })
}

fn failed(action: &'static str) -> impl Fn(io::Error) -> Error {
    move |source| Error::Host { action, source }
}
