//! Which Slurm jobs metering has been sent. One job shows in every window that it overlaps.

use std::{collections::BTreeMap, time::Duration};

use domain::{Service, time};
use mesh::context::Origin;
use mongodb::bson::{Document, doc};
use proto::events::v1::SlurmJob;
use reconcile::Announcement;
use store::{Database, Error, Result, Transaction, outbox};

use super::{Store, date};
use crate::model::Cluster;

pub(super) const JOBS: &str = "slurm_jobs";
/// Far longer than a job is read again.
const REMEMBERED: Duration = Duration::from_hours(24 * 7);

impl Store {
    /// Sends those that were not sent before. They come by their keys.
    pub async fn send_jobs(
        &self,
        cluster: &Cluster,
        jobs: &BTreeMap<String, SlurmJob>,
    ) -> Result<()> {
        let (sent, owner) = (self.db.collection::<Document>(JOBS), &cluster.owner);
        store::retry(|| async {
            let (mut tx, mut new) = (
                self.db.begin().await?,
                BTreeMap::from_iter(jobs.iter().map(|(key, job)| (&**key, job))),
            );
            let among = doc! { "_id": { "$in": Vec::from_iter(jobs.keys()) } };
            for known in sent.distinct("_id", among).session(tx.session()).await? {
                new.remove(known.as_str().unwrap_or_default());
            }
            if new.is_empty() {
                return Ok(());
            }
            let marks = new
                .keys()
                .map(|key| doc! { "_id": key, "expires_at": date(time::now() + REMEMBERED) });
            let marks = Vec::from_iter(marks);
            sent.insert_many(marks)
                .session(tx.session())
                .await
                .map_err(|error| Error::from(error).lost_race())?;
            let event = |(key, job): (&str, &SlurmJob)| {
                let news = Announcement::new("usage.slurm_job", job)
                    .about(&owner.tenant_id, Some(&owner.project_id));
                news.into_event(Service::CompassOrchestrator, key, 1, &Origin::current())
            };
            let events = Vec::from_iter(new.into_iter().map(event));
            outbox::append(&self.db, &mut tx, &[Service::OrbiterMetering], &events).await?;
            tx.commit().await
        })
        .await
    }
}
