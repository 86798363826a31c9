//! Finds out at start-up whether sites can be kept in this cluster. Our role may not read the CRD,
//! so we rehearse each call on a site that does not exist.

use anyhow::Context;
use domain::{LineageId, SiteId};
use mesh::retry::Policy;
use tokio::time::sleep;

use super::{
    client::{Client, Fault},
    object::Object,
};

/// Returns the namespace's uid.
pub(super) async fn run(client: &Client) -> anyhow::Result<String> {
    let id = LineageId::generate().as_str().parse()?;
    loop {
        match rehearse(&client.rehearsing(), &id).await {
            Err(outage @ Fault::Outage(_)) => {
                tracing::warn!(error = %outage, "waiting for the Kubernetes API server");
                sleep(Policy::UNAVAILABLE.first_backoff).await;
            }
            settled => {
                let failed = || format!("cannot keep sites in the namespace {}", client.namespace);
                return settled.with_context(failed);
            }
        }
    }
}

async fn rehearse(client: &Client, id: &SiteId) -> Result<String, Fault> {
    let namespace = client.own_namespace().await?;
    // A status is checked against the schema first, and dropped only then.
    let specimen = Object::specimen(id);
    if client.create(&specimen).await?.has_status() {
        return Err(Fault::Pruned("it has no status subresource".into()));
    }
    client.list("").await?;
    for outcome in [
        client.get(id).await.map(drop),
        client.replace_status(id, &specimen).await.map(drop),
        client.patch(id, &specimen).await.map(drop),
        client.delete(id).await,
    ] {
        match outcome {
            Ok(()) | Err(Fault::Absent) => {}
            Err(fault) => return Err(fault),
        }
    }
    Ok(namespace.uid().to_owned())
}
