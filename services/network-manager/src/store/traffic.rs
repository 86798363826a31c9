//! How far each project's InfiniBand traffic is counted. It moves together with the usage event.

use std::collections::HashMap;

use domain::{
    Owner, PortGuid, Service,
    time::{self, Time},
};
use mesh::context::Origin;
use mongodb::{Collection, bson::doc};
use proto::events::v1::{Measurement, measurement::Amount};
use reconcile::Announcement;
use serde::{Deserialize, Serialize};
use store::{Database, Error, Result, Transaction, outbox};

use super::Store;
use crate::model::{Sample, Traffic};

#[derive(Serialize, Deserialize)]
struct Counted {
    #[serde(rename = "_id")]
    id: String,
    version: u64,
    until: Time,
    traffic: Traffic,
}

impl Store {
    /// Safe on several replicas at once: each counts from what the last one committed.
    pub async fn count_traffic(
        &self,
        owner: &Owner,
        held: &[(PortGuid, Time)],
        samples: &HashMap<PortGuid, Sample>,
    ) -> Result<()> {
        store::retry(|| async {
            let (id, now, mut tx) = (key(owner), time::now(), self.db.begin().await?);
            let known = self.counted().find_one(doc! { "_id": &id }).session(tx.session()).await?;
            let Counted { id, version, until: from, mut traffic } = known.unwrap_or(Counted {
                id,
                version: 0,
                until: now,
                traffic: Traffic::default(),
            });
            let sent = traffic.advance(held, samples);
            let counted = Counted { id, version: version + 1, until: now.max(from), traffic };

            if sent > 0 {
                let event = usage(owner, from, counted.until, sent).into_event(
                    Service::NetworkManager,
                    &counted.id,
                    counted.version,
                    &Origin::current(),
                );
                outbox::append(&self.db, &mut tx, &[Service::OrbiterMetering], &[event]).await?;
            }
            let all = self.counted();
            let stored = all.replace_one(doc! { "_id": &counted.id }, &counted).upsert(true);
            stored.session(tx.session()).await.map_err(|error| Error::from(error).lost_race())?;
            tx.commit().await
        })
        .await
    }

    pub async fn forget_traffic_but(&self, owners: impl Iterator<Item = &Owner>) -> Result<()> {
        let kept: Vec<_> = owners.map(key).collect();
        self.counted().delete_many(doc! { "_id": { "$nin": kept } }).await?;
        Ok(())
    }

    fn counted(&self) -> Collection<Counted> {
        self.db.collection("traffic")
    }
}

fn usage(owner: &Owner, from: Time, to: Time, bytes: u64) -> Announcement {
    let [from, to] = [from, to].map(|time| Some(proto::time::encode(time)));
    let measurement = Measurement { from, to, amount: Some(Amount::InfinibandBytes(bytes)) };
    Announcement::new("usage.measured", &measurement)
        .about(&owner.tenant_id, Some(&owner.project_id))
}

fn key(Owner { tenant_id, project_id }: &Owner) -> String {
    format!("{tenant_id}/{project_id}")
}
