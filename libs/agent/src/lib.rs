//! The node agent's protocol and task catalogue, over a [`Host`].
//!
//! The agent only ever dials out. It trades its bootstrap token for a certificate, then holds one
//! stream on which reports go up and signed tasks come down. It renews the certificate as it goes.

pub mod apps;
mod attach;
mod backoff;
mod bootstrap;
mod burn_in;
pub mod cluster;
mod enrol;
mod host;
mod ledger;
pub mod mounts;
mod renew;
mod runner;
mod status;
pub mod task;
mod terminal;
mod tunnel;
mod upgrade;

use std::io;

use domain::Service;
use pki::{Credentials, Roots};
use proto::agent::v1::TaskResult;
use proto::agent::v1::agent_service_client::AgentServiceClient;
use tokio::sync::mpsc;
use tonic::transport::Channel;

pub use crate::bootstrap::{Bootstrap, BurnIn};
use crate::enrol::Enrolled;
pub use crate::host::{
    Download, Gpu, Host, IbPort, Keyboard, Record, Release, Screen, Shown, Size,
};
use crate::runner::Runner;
pub use crate::status::one_line;
use crate::upgrade::Staged;

/// Trouble with the network never ends the agent. The rest does, at enrolment.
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
    #[error("the burn-in report was refused: {0}")]
    BurnInRefused(String),
    #[error("the control plane did not answer")]
    Unanswered(#[source] Box<tonic::Status>),
}

/// Enrols, unless that was done already, and serves the control plane until the lease is over. On a
/// machine in burn-in it tests and reports instead.
pub async fn run(bootstrap: Bootstrap, host: impl Host) -> Result<(), Error> {
    // What an agent does seldom is boxed, so that it takes no room in ten thousand idle ones.
    if let Some(burn_in) = &bootstrap.burn_in {
        return Box::pin(burn_in::run(&bootstrap, burn_in, &host)).await;
    }
    let mut unreported = None;
    while let Some(staged) = serve(&bootstrap, &host, unreported).await? {
        unreported = Box::pin(staged.switch(&bootstrap.node_id, &host)).await;
    }
    Ok(())
}

/// Ends with an upgrade that is ready, or else with the lease.
async fn serve<H: Host>(
    bootstrap: &Bootstrap,
    host: &H,
    unreported: Option<TaskResult>,
) -> Result<Option<Staged<H>>, Error> {
    let enrolled = Box::pin(enrol::ensure(bootstrap, host)).await?;
    let Enrolled { credentials, roots, verifier, .. } = &enrolled;
    let client = client(bootstrap, roots, Some(credentials))?;

    let status = status::Latest::new(None);
    let (tasks, inbox) = mpsc::channel(1);
    let (outbox, results) = mpsc::channel(runner::MOST_AT_ONCE);
    if let Some(result) = unreported {
        let _ = outbox.try_send(result);
    }
    let link = attach::Link { roots, verifier, status: &status, tasks, results };
    let (mounts, apps) = (mounts::Keeper::default(), apps::Keeper::default());
    let runner =
        Runner { node_id: &bootstrap.node_id, client: &client, host, mounts: &mounts, apps: &apps };
    Ok(tokio::select! {
        () = link.hold(client.clone(), host) => None,
        () = renew::keep(&enrolled, client.clone(), bootstrap, host) => None,
        staged = runner.run(inbox, outbox) => staged,
        never = status::keep_current(&status, host) => match never {},
        never = mounts.run(host) => match never {},
        never = apps.run(host) => match never {},
    })
}

type Client = AgentServiceClient<Channel>;

fn client(
    bootstrap: &Bootstrap,
    roots: &Roots,
    credentials: Option<&Credentials>,
) -> Result<Client, Error> {
    let server = Service::BaremetalManager;
    Ok(Client::new(pki::tls::channel(&bootstrap.endpoint, server, roots, credentials)?))
}
