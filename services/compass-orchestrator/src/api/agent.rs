//! What cluster agents call.

use std::{collections::HashSet, time::Duration};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use domain::{ClusterId, Code, Error, Identity, Result};
use mesh::{Peer, Reply};
use pki::{Fingerprint, SigningRequest};
use proto::orchestrator::v1::{
    AttachClusterRequest, AttachClusterResponse, ClusterReport, EnrollClusterRequest,
    EnrollClusterResponse, attach_cluster_request::News as Up,
    attach_cluster_response::News as Down, cluster_agent_service_server::ClusterAgentService,
};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::Api;
use crate::model::{Cluster, Observation};

/// After each message, since each costs a write.
const PAUSE: Duration = Duration::from_millis(25);

type Outbox = mpsc::Sender<Result<AttachClusterResponse, Status>>;

#[tonic::async_trait]
impl ClusterAgentService for Api {
    type AttachClusterStream = ReceiverStream<Result<AttachClusterResponse, Status>>;

    async fn enroll_cluster(
        &self,
        request: Request<EnrollClusterRequest>,
    ) -> Reply<EnrollClusterResponse> {
        let EnrollClusterRequest { cluster_id, token, signing_request } = request.into_inner();
        let (id, clusters): (ClusterId, _) =
            (cluster_id.parse().map_err(|_| bad_token())?, &self.store().clusters);
        let key = SigningRequest::from_pem(&signing_request)
            .map_err(|problem| Error::invalid("signing_request", problem))?
            .key();
        store::retry(|| async {
            let record = clusters.get_unhurried(&id).await?.ok_or_else(bad_token)?;
            let mut agent = record.resource.agent.clone().ok_or_else(bad_token)?;
            verify_slices_are_equal(
                self.site.agent_token(&id, &agent)?.as_bytes(),
                token.as_bytes(),
            )
            .map_err(|_| bad_token())?;
            match agent.key.replace(key) {
                Some(bound) if bound == key => Ok(()),
                Some(_) => Err(Error::forbidden(
                    "the token was already used; make the agent's manifest anew",
                )
                .into()),
                None => {
                    let save =
                        async { clusters.save(record.change(|it| it.agent = Some(agent))).await };
                    record.origin.clone().run("a cluster agent's enrolment", None, save).await
                }
            }
        })
        .await?;
        Ok(Response::new(EnrollClusterResponse {
            certificate: self.site.peers.certify(&id, signing_request).await?,
        }))
    }

    async fn attach_cluster(
        &self,
        request: Request<Streaming<AttachClusterRequest>>,
    ) -> Reply<Self::AttachClusterStream> {
        let Some(Peer { identity: Some(Identity::Cluster(id)), certificate: Some(leaf), .. }) =
            request.extensions().get()
        else {
            return Err(dismissed().into());
        };
        let (id, key) = (id.clone(), leaf.key);
        self.cluster_of(&id, key).await?;
        let place = self
            .streams
            .take(&id)
            .ok_or_else(|| Error::new(Code::RateLimited, "this cluster has too many agents"))?;
        let (api, (outbox, outgoing)) = (self.clone(), mpsc::channel(16));
        tokio::spawn(async move {
            let _place = place;
            let ended = tokio::select! {
                ended = api.listen(&id, key, request.into_inner()) => ended,
                _ = api.pass_on_orders(&id, &outbox) => Ok(()),
                _ = api.pass_on_roots(&outbox) => Ok(()),
                () = api.shutdown.cancelled() => Ok(()),
            };
            if let Err(error) = ended {
                let _ = outbox.try_send(Err(error.into()));
            }
        });
        Ok(Response::new(ReceiverStream::new(outgoing)))
    }
}

impl Api {
    /// A certificate outlasts the manifest that it came from, so its key is checked too.
    async fn cluster_of(&self, id: &ClusterId, key: Fingerprint) -> Result<Cluster> {
        let cluster = self.store().clusters.get_unhurried(id).await?.map(|record| record.resource);
        cluster
            .filter(|it| it.agent.as_ref().is_some_and(|agent| agent.key == Some(key)))
            .ok_or_else(dismissed)
    }

    async fn listen(
        &self,
        id: &ClusterId,
        key: Fingerprint,
        mut incoming: Streaming<AttachClusterRequest>,
    ) -> Result<()> {
        let (store, mut known) = (self.store(), None);
        while let Ok(Ok(Some(message))) =
            timeout(self.site.config.agents.silence, incoming.message()).await
        {
            self.cluster_of(id, key).await?;
            let is_news = match message.news {
                Some(Up::Token(minted)) => {
                    store.answer_token_order(id, &minted).await.map(|()| false)?
                }
                Some(Up::Report(report)) => {
                    let report = Observation::tidy(report);
                    let was_silent = store.hear(id, Some(&report)).await?;
                    let before = known.replace(without_use(report));
                    was_silent || before != known
                }
                None => known.is_some() && store.hear(id, None).await?,
            };
            if is_news {
                store.clusters.nudge(id).await?;
            }
            sleep(PAUSE).await;
        }
        Ok(())
    }

    /// These two end only with the stream.
    async fn pass_on_orders(&self, id: &ClusterId, outbox: &Outbox) -> Option<()> {
        let (mut mailbox, mut sent) = (self.mailbox.orders.subscribe(), HashSet::new());
        loop {
            let open = Vec::from_iter(
                mailbox.borrow_and_update().iter().filter(|it| it.cluster_id == *id).cloned(),
            );
            for order in open.iter().filter(|order| !sent.contains(&order.id)) {
                tell(outbox, Down::Order(order.for_agent())).await?;
            }
            sent = open.into_iter().map(|order| order.id).collect();
            mailbox.changed().await.ok()?;
        }
    }

    async fn pass_on_roots(&self, outbox: &Outbox) -> Option<()> {
        loop {
            let changed = self.site.roots.changed();
            tell(outbox, Down::Roots(self.site.roots.to_pem())).await?;
            changed.await;
        }
    }
}

async fn tell(outbox: &Outbox, news: Down) -> Option<()> {
    outbox.send(Ok(AttachClusterResponse { news: Some(news) })).await.ok()
}

/// No step depends on it, and it changes with every pod.
fn without_use(mut report: ClusterReport) -> ClusterReport {
    report.nodes.iter_mut().for_each(|node| node.gpus_used = 0);
    report
}

/// The same for an unknown cluster, so that nobody can probe for one.
fn bad_token() -> Error {
    Error::new(Code::Unauthenticated, "the enrolment token is not valid")
}

fn dismissed() -> Error {
    Error::forbidden("the cluster is deregistered, or has a newer manifest")
}
