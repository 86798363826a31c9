//! The agent in each cluster. It dials out to compass-orchestrator, reports what the API server
//! shows, and mints the tokens of short-lived kubeconfigs.

mod api;
mod identity;
mod manifest;
mod survey;
mod tokens;

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use domain::{ClusterId, Service};
use futures::{StreamExt, stream};
use mesh::retry::Policy;
use pki::{Credentials, Roots};
use proto::orchestrator::v1::{
    AttachClusterRequest, attach_cluster_request::News as Up,
    attach_cluster_response::News as Down, cluster_agent_service_client::ClusterAgentServiceClient,
};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;

use self::identity::Identity;
pub use self::{
    api::{Api, Https, Method, Reply, Token},
    manifest::{BOOTSTRAP_KEY, NAME, NAMESPACE, manifest, object},
};

/// The longest pause between two looks, each of which ends in a message.
const HEARTBEAT: Duration = Duration::from_secs(10);
const TOKENS_AT_ONCE: usize = 8;

/// What the manifest gives an agent.
#[derive(Clone, Deserialize, Serialize)]
pub struct Bootstrap {
    /// Where compass-orchestrator listens for agents, as `host:port`.
    pub endpoint: String,
    /// The internal CA's roots, in PEM.
    pub ca: String,
    pub cluster_id: ClusterId,
    pub token: String,
}

/// It goes on through any refusal, since Kubernetes would only start it again.
pub async fn run(bootstrap: &Bootstrap, api: &impl Api) -> Infallible {
    let mut failures = 0;
    loop {
        let began = Instant::now();
        if let Err(error) = attend(bootstrap, api).await {
            tracing::warn!(cluster_id = %bootstrap.cluster_id, "the cluster agent starts over: {error:#}");
        }
        failures = if began.elapsed() > HEARTBEAT { 1 } else { failures + 1 };
        sleep(Policy::CLUSTER_AGENT.backoff(failures)).await;
    }
}

/// Holds one stream, until it breaks or the certificate is due for renewal.
async fn attend(bootstrap: &Bootstrap, api: &impl Api) -> Result<()> {
    let identity = Identity::load(bootstrap, api).await?;
    let credentials = identity.enrol(bootstrap).await?;
    let (news, outgoing) = mpsc::channel(TOKENS_AT_ONCE);
    let mut client = client(bootstrap, &identity.roots, Some(&credentials))?;
    let incoming = client.attach_cluster(ReceiverStream::new(outgoing)).await?.into_inner();
    let tell = async |news_item| {
        Ok::<_, anyhow::Error>(news.send(AttachClusterRequest { news: news_item }).await?)
    };

    let obey = async {
        let done = incoming.map(|message| async {
            match message?.news {
                Some(Down::Roots(pem)) => identity.trust(&pem, bootstrap, api).await,
                Some(Down::Order(order)) => {
                    tell(Some(Up::Token(tokens::mint(api, order).await))).await
                }
                None => Ok(()),
            }
        });
        let mut done = done.buffer_unordered(TOKENS_AT_ONCE);
        while done.next().await.transpose()?.is_some() {}
        Ok(())
    };
    let report = async {
        let mut told = None;
        while !credentials.is_due(&identity.roots) || told.is_none() {
            let began = Instant::now();
            let (report, versions) = survey::look(api).await?;
            // A busy cluster must not have its API server kept busy too.
            let pause = (began.elapsed() * 4).clamp(Duration::from_millis(100), HEARTBEAT);
            let is_news = told.replace(report.clone()).is_none_or(|told| told != report);
            tell(is_news.then_some(Up::Report(report))).await?;
            let changes = stream::FuturesUnordered::from_iter(
                versions.iter().map(|(path, version)| api.changed(path, version)),
            );
            let _ = tokio::join!(sleep(pause), timeout(HEARTBEAT, changes.into_future()));
        }
        Ok(())
    };
    tokio::select! {
        ended = obey => ended,
        ended = report => ended,
    }
}

fn client(
    bootstrap: &Bootstrap,
    roots: &Roots,
    credentials: Option<&Credentials>,
) -> Result<ClusterAgentServiceClient<Channel>> {
    let channel =
        pki::tls::channel(&bootstrap.endpoint, Service::CompassOrchestrator, roots, credentials)?;
    Ok(ClusterAgentServiceClient::new(channel))
}
