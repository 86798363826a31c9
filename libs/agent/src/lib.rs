//! The node agent's protocol and task catalogue, over a [`Host`].
//!
//! The agent only ever dials out. It trades its bootstrap token for a certificate, then holds one
//! stream on which heartbeats go up and signed tasks come down.

mod attach;
mod backoff;
mod bootstrap;
mod enrol;
mod host;
pub mod task;

use std::io;

use domain::Service;
use proto::agent::v1::agent_service_client::AgentServiceClient;
use tonic::transport::Channel;

pub use crate::bootstrap::Bootstrap;
pub use crate::host::{Gpu, Host};

/// What ends the agent early. Trouble with the network never does.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}")]
    Host { action: &'static str, source: io::Error },
    #[error("the agent's state is corrupt")]
    State(#[from] serde_json::Error),
    #[error(transparent)]
    Pki(#[from] pki::Error),
    #[error("enrolment was refused: {0}")]
    Refused(String),
}

/// Enrols, unless that was done already, and serves the control plane until the lease is over.
pub async fn run(bootstrap: Bootstrap, host: impl Host) -> Result<(), Error> {
    let (credentials, verifier) = enrol::ensure(&bootstrap, &host).await?;
    attach::hold(client(&bootstrap, Some(&credentials))?, &verifier, &host).await;
    Ok(())
}

type Client = AgentServiceClient<Channel>;

fn client(bootstrap: &Bootstrap, credentials: Option<&pki::Credentials>) -> Result<Client, Error> {
    let roots = pki::Roots::from_pem(&bootstrap.ca)?;
    let server = Service::BaremetalManager;
    Ok(Client::new(pki::tls::channel(&bootstrap.endpoint, server, &roots, credentials)?))
}
