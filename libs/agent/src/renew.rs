//! Keeps the node's certificate fresh, and what is stored of it.

use std::time::Duration;

use domain::time;
use proto::agent::v1::RenewRequest;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use crate::backoff::Backoff;
use crate::enrol::{CALL_TIMEOUT, Enrolled, enrol};
use crate::{Bootstrap, Client, Error, Host};

/// A timer does not count the time that a machine is suspended.
const LONGEST_NAP: Duration = Duration::from_mins(10);
/// A new root makes every node's certificate due at once. Their renewals spread over up to this.
const LONGEST_SPREAD: Duration = Duration::from_mins(5);

/// Returns when a renewal is refused, as it is once the lease is over.
pub async fn keep(enrolled: &Enrolled, client: Client, bootstrap: &Bootstrap, host: &impl Host) {
    let Enrolled { credentials, roots, .. } = enrolled;
    let mut backoff = Backoff::new();
    let mut saved = (credentials.leaf().fingerprint, roots.to_pem());
    loop {
        let changed = roots.changed();
        let leaf = credentials.leaf();
        let present = (leaf.fingerprint, roots.to_pem());
        if present != saved {
            match enrolled.save(&bootstrap.node_id, host).await {
                Ok(()) => saved = present,
                Err(error) => tracing::warn!(error = domain::chain(&error), "cannot save"),
            }
        }
        let until_due = (leaf.renew_at() - time::now()).to_std().unwrap_or_default();
        if !credentials.is_due(roots) {
            backoff = Backoff::new();
            let _ = timeout(until_due.min(LONGEST_NAP), changed).await;
            continue;
        }
        sleep(LONGEST_SPREAD.min(until_due / 10).mul_f64(fastrand::f64())).await;
        // Boxed, since it is large and an agent spends its life waiting.
        match Box::pin(renew(enrolled, client.clone(), bootstrap, host)).await {
            Ok(()) => tracing::info!("renewed the certificate"),
            Err(refusal @ Error::Refused(_)) => return tracing::warn!(%refusal, "giving up"),
            Err(error) => {
                tracing::warn!(error = domain::chain(&error), "cannot renew the certificate")
            }
        }
        if credentials.is_due(roots) {
            backoff.pause().await;
        }
    }
}

async fn renew(
    Enrolled { credentials, roots, .. }: &Enrolled,
    mut client: Client,
    bootstrap: &Bootstrap,
    host: &impl Host,
) -> Result<(), Error> {
    let signing_request = credentials.signing_request()?;
    // An expired certificate gets through no handshake, but the token is bound to this key.
    let chain = if credentials.leaf().has_expired() {
        enrol(bootstrap, roots, signing_request, host).await?.certificate
    } else {
        let reply = timeout(CALL_TIMEOUT, client.renew(RenewRequest { signing_request })).await;
        match reply.unwrap_or_else(|_| Err(Status::deadline_exceeded("no reply came"))) {
            Ok(reply) => reply.into_inner().certificate,
            Err(status) if status.code() == Code::PermissionDenied => {
                return Err(Error::Refused(status.message().into()));
            }
            Err(status) => return Err(Error::Unanswered(status.into())),
        }
    };
    roots.vouch_for(&chain)?;
    Ok(credentials.renew(&chain)?)
}
