//! A cluster and its nodes lie in two services, yet a request must hold for both or neither.
//!
//! So the new roster is stored as a proposal, its nodes are ordered, and only then is it accepted,
//! together with the answer. If the handler dies in between, the loop asks what became of the order.

use std::{sync::Arc, time::Duration};

use domain::{ClusterId, Code, Error, Result, time};
use mesh::{RepeatKey, context::Origin};
use prost::Message;
use proto::orchestrator::v1 as api;
use reconcile::Record;
use store::idempotency::{self, Replay};
use tokio::time::{Instant, sleep};
use tonic::Response;

use super::Api;
use crate::model::{Cluster, Observation, Phase, Proposal, Roster};

/// How long a request waits for the one before it.
const PATIENCE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(25);

/// What a request is answered with, given the cluster as it is stored and as the API shows it.
pub(super) trait Answer: Message + Default + 'static {
    fn of(api: &Api, cluster: &Cluster, view: api::Cluster) -> Result<Self>;
}

impl Api {
    pub(super) async fn admit<M: Answer>(
        &self,
        mut cluster: Cluster,
        key: Option<RepeatKey>,
    ) -> Result<Response<M>> {
        cluster.repeat_key = key.as_ref().map(|key| format!("{}/{}", key.id, key.fingerprint));
        cluster.agent = Some(self.site.new_enrollment(&cluster)?);
        let (store, give_up_at) = (self.store(), Instant::now() + PATIENCE);
        while Instant::now() < give_up_at {
            cluster.proposal = cluster.proposal.take().map(|it| Proposal::new(it.roster));
            match store.clusters.create(cluster.clone()).await {
                Ok(()) => return self.see_through(cluster, key).await,
                Err(store::Error::Duplicate) => {}
                Err(error) => return Err(error.into()),
            }
            // A namesake that is still hidden may yet be refused.
            if let Some(namesake) = store
                .cluster_named(&cluster.owner, &cluster.name)
                .await?
                .filter(|it| !it.resource.hidden)
            {
                if key.is_none() || namesake.resource.repeat_key != cluster.repeat_key {
                    return Err(Error::conflict(format!(
                        "the project has a cluster named {} already",
                        cluster.name
                    )));
                }
                return self.commit(&namesake.resource, key.as_ref(), |_| Ok(())).await;
            }
            sleep(PAUSE).await;
        }
        Err(Error::new(
            Code::InProgress,
            "a cluster of this name is still being admitted; ask again",
        ))
    }

    /// Requests take turns, and each starts from what the one before it has left.
    pub(super) async fn reshape(
        &self,
        id: &ClusterId,
        key: Option<RepeatKey>,
        change: impl Fn(&Cluster, &Observation) -> Result<Roster>,
    ) -> Result<Response<api::Cluster>> {
        let (store, give_up_at) = (self.store(), Instant::now() + PATIENCE);
        while Instant::now() < give_up_at {
            let record =
                store.clusters.get(id).await?.ok_or_else(|| Error::not_found("cluster", id))?;
            if let Some(first) = self.replay(key.as_ref()).await? {
                return Ok(first.into_response());
            }
            if record.resource.proposal.is_none() {
                let roster = change(&record.resource, &store.observation(id).await?)?;
                let proposed =
                    Cluster { proposal: Some(Proposal::new(roster)), ..record.resource.clone() };
                match store.clusters.save(record.change(|it| it.clone_from(&proposed))).await {
                    Ok(()) => return self.see_through(proposed, key).await,
                    Err(store::Error::Contended) => continue,
                    Err(error) => return Err(error.into()),
                }
            }
            sleep(PAUSE).await;
        }
        Err(Error::new(Code::InProgress, "an earlier change is still being admitted; ask again"))
    }

    pub(super) async fn replay<M: Message + Default>(
        &self,
        key: Option<&RepeatKey>,
    ) -> Result<Option<Replay<M>>> {
        let Some(key) = key else { return Ok(None) };
        Ok(Replay::find(&self.store().db, key).await?)
    }

    /// Stores a change with its answer. What changes nothing is not written.
    pub(super) async fn commit<M: Answer>(
        &self,
        cluster: &Cluster,
        key: Option<&RepeatKey>,
        change: impl Fn(&mut Cluster) -> Result<()>,
    ) -> Result<Response<M>> {
        let (store, id, change) = (self.store(), &cluster.id, &change);
        let roster = cluster.proposal.as_ref().map_or(&cluster.roster, |proposal| &proposal.roster);
        // A deletion must not wait for baremetal-manager, and no order must fail for its answer.
        let leases = &self.site.peers.leases(id, roster.node_ids()).await.unwrap_or_default();
        let seen = &store.observation(id).await?;
        let work = |mut tx| async move {
            let mut record = store.clusters.get_in(&mut tx, id).await?.ok_or_else(overtaken)?;
            let mut changed = record.resource.clone();
            change(&mut changed)?;
            if changed != record.resource {
                record = store.clusters.update(&mut tx, &record, |it| *it = changed).await?;
            }
            Ok((tx, M::of(self, &record.resource, Cluster::view(&record, seen, leases.clone()))?))
        };
        Ok(idempotency::once(&store.db, key, work).await?)
    }

    /// In a task of its own, so that a caller who hangs up leaves no proposal to the loop.
    async fn see_through<M: Answer>(
        &self,
        proposed: Cluster,
        key: Option<RepeatKey>,
    ) -> Result<Response<M>> {
        let (api, place) = (self.clone(), Arc::clone(&self.admitting).try_acquire_owned());
        let work = async move {
            let order = async {
                let _place =
                    place.map_err(|_| Error::unavailable("too many orders at once; try again"))?;
                if proposed.hidden {
                    api.site.peers.reserve_quota(&proposed).await?;
                }
                api.site.peers.order_recruits(&proposed).await
            };
            if let Err(error) = order.await {
                api.withdraw(&proposed, &error).await?;
                return Err(error);
            }
            let order_id = proposed.proposal.as_ref().map(|it| &it.order_id);
            let accept = |cluster: &mut Cluster| {
                if cluster.has_proposal_of(&proposed) {
                    cluster.accept();
                }
                if cluster.last_accepted.as_ref() == order_id && !cluster.hidden {
                    Ok(())
                } else {
                    Err(overtaken())
                }
            };
            api.commit(&proposed, key.as_ref(), accept).await
        };
        tokio::spawn(Origin::current().run("admission", None, work))
            .await
            .map_err(Error::internal)?
    }

    /// After no clear refusal the order may stand all the same, which is for the loop to find out.
    async fn withdraw(&self, proposed: &Cluster, error: &Error) -> Result<()> {
        let clusters = &self.store().clusters;
        let withdraw = |cluster: &mut Cluster| match &mut cluster.proposal {
            Some(proposal) if error.is_transient() => proposal.until = time::now(),
            _ => cluster.reject(),
        };
        store::retry(|| async {
            let record = clusters
                .get(&proposed.id)
                .await?
                .filter(|it: &Record<Cluster>| it.resource.has_proposal_of(proposed));
            let Some(record) = record else { return Ok(()) };
            clusters.save(record.change(withdraw)).await
        })
        .await?;
        if proposed.hidden && !error.is_transient() {
            // So that its quota is back by the time the caller tries again.
            clusters.wait_for(&proposed.id, |it| it.phase == Phase::Ended).await?;
        }
        Ok(())
    }
}

impl Cluster {
    fn has_proposal_of(&self, other: &Self) -> bool {
        self.proposal
            .as_ref()
            .zip(other.proposal.as_ref())
            .is_some_and(|(one, other)| one.order_id == other.order_id)
    }
}

impl Answer for api::Cluster {
    fn of(_: &Api, _: &Cluster, view: Self) -> Result<Self> {
        Ok(view)
    }
}

impl Answer for api::RegisteredCluster {
    fn of(api: &Api, cluster: &Cluster, view: api::Cluster) -> Result<Self> {
        let api::Cluster {
            cluster_id,
            cluster_name,
            tenant_id,
            project_id,
            kind,
            state,
            nodes,
            gpus_total,
            gpus_available,
            addons,
            ..
        } = view;
        let agent_manifest = api.manifest_text(cluster)?;
        Ok(Self {
            cluster_id,
            cluster_name,
            tenant_id,
            project_id,
            kind,
            state,
            nodes,
            gpus_total,
            gpus_available,
            addons,
            agent_manifest,
        })
    }
}

fn overtaken() -> Error {
    Error::unavailable("the request was not admitted in time; try again")
}
