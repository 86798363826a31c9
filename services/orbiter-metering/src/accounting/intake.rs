//! Takes usage in. Nothing is dropped: what has no owner yet is kept in sight.

use std::collections::{HashMap, hash_map::Entry};

use proto::events::v1::Event;
use store::{Database, Postgres, Result, Transaction};

use crate::{
    model::{intake::Intake, meter::Kind},
    store::{records, unattributed},
};

pub async fn take_in(db: &Postgres, events: &[Event]) -> Result<()> {
    let (mut known, mut jobs, mut outages) = (Vec::new(), Vec::new(), Vec::new());
    for event in events {
        match Intake::read(event) {
            Ok(None) => {}
            Ok(Some(Intake::Record(record))) => known.push(record),
            Ok(Some(Intake::Job(job))) => jobs.push((job, event)),
            Ok(Some(Intake::Outage(tenant_id, outage))) => outages.push((tenant_id, outage)),
            // Refusing it would hold up every event behind it for ever.
            Err(error) => {
                let Event { event_id, resource_id, .. } = event;
                tracing::error!(event_id, resource_id, %error, "set an unreadable event aside");
                metrics::counter!("gpuaas_events_unreadable_total").increment(1);
                unattributed::keep_unreadable(db.pool(), event, &error).await?;
            }
        }
    }
    if !known.is_empty() {
        let mut tx = db.begin().await?;
        records::write(&mut tx, &known).await?;
        tx.commit().await?;
    }
    for (tenant_id, outage) in &outages {
        store::retry(|| super::credits::credit(db, tenant_id, outage)).await?;
    }
    if !jobs.is_empty() {
        unattributed::keep_jobs(db.pool(), &jobs).await?;
    }
    // Of a job and its cluster, whichever is committed last sees the other here.
    if !jobs.is_empty() || known.iter().any(|record| record.resource.kind == Kind::Cluster) {
        while attribute_jobs(db).await? {}
    }
    Ok(())
}

/// Says whether there were any.
async fn attribute_jobs(db: &Postgres) -> Result<bool> {
    let (mut tx, mut clusters, mut attributed) = (db.begin().await?, HashMap::new(), Vec::new());
    for event in unattributed::take_jobs(&mut tx).await? {
        let Some(Intake::Job(job)) = Intake::read(&event)? else {
            return Err(store::Error::broken("a job that was kept is none"));
        };
        let cluster = match clusters.entry(job.cluster_id.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                unknown.insert(records::cluster(&mut tx, &job.cluster_id).await?)
            }
        };
        let (tenant_id, cluster) =
            cluster.clone().ok_or_else(|| store::Error::broken("a job's cluster is gone"))?;
        attributed.push(job.into_record(tenant_id, cluster));
    }
    records::write(&mut tx, &attributed).await?;
    tx.commit().await?;
    Ok(!attributed.is_empty())
}
