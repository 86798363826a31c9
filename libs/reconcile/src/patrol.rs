//! The periodic comparison of devices with records: when it is due, and what it has found.
//!
//! A beat is what one round covers, such as one device. Walk it under a claim, as its one writer.
//! Each finding is the alert `IsolationDrift`, from the round that first sees it until the first
//! that does not. So a service that patrols must relay its outbox to alert-relay.

use std::{collections::BTreeSet, time::Duration};

use domain::{
    EventId, Service, TenantId,
    time::{self, Time},
};
use futures::TryStreamExt;
use mesh::context::Origin;
use mongodb::{
    Collection,
    bson::{DateTime, Document, doc},
};
use proto::{
    common::v1::{self as api, IsolationLayer},
    events::v1::{Alert, AlertStatus, Audience, Event, Severity},
};
use serde::{Deserialize, Serialize};
use store::{Database, Mongo, Result, Transaction, outbox};

use crate::Announcement;

const DRIFTS: &str = "drifts";
const SCHEDULE: &str = "schedule";

/// How long resolved drift is kept, and how much of it a tenant is shown.
const RETENTION: Duration = Duration::from_hours(30 * 24);
const SHOWN: i64 = 50;

/// When each of a service's periodic jobs is next due. Replicas share it, and it outlasts them.
#[derive(Clone)]
pub struct Schedule(Collection<Document>);

impl Schedule {
    pub fn new(db: &Mongo) -> Self {
        Self(db.collection(SCHEDULE))
    }

    /// Zero if the job is due, which one that never ran is. A shortened interval applies at once.
    pub async fn due_in(&self, job: &str, every: Duration) -> Result<Duration> {
        let Some(found) = self.0.find_one(doc! { "_id": job }).await? else {
            return Ok(Duration::ZERO);
        };
        let since = found.get_datetime("began_at")?.to_system_time().elapsed();
        Ok(every.saturating_sub(since.unwrap_or_default()))
    }

    /// Call it before the job reads anything, so that a later [`Self::hasten`] is not lost.
    pub async fn begin(&self, job: &str) -> Result<()> {
        let began = doc! { "$set": { "began_at": DateTime::now() } };
        self.0.update_one(doc! { "_id": job }, began).upsert(true).await?;
        Ok(())
    }

    /// Does the job whenever it is due, for ever. Now and then two replicas do it at once.
    pub async fn repeat<F>(&self, job: &str, every: Duration, work: impl Fn() -> F)
    where
        F: Future<Output = domain::Result<()>>,
    {
        let turn = || async {
            let pause = self.due_in(job, every).await?;
            if pause.is_zero() {
                self.begin(job).await?;
                work().await?;
            }
            Ok(pause)
        };
        loop {
            let pause = turn().await.unwrap_or_else(|error: domain::Error| {
                tracing::warn!(job, error = domain::chain(&error), "a periodic job failed");
                every
            });
            tokio::time::sleep(pause).await;
        }
    }

    /// Makes the job due. Waking whoever does it is left to the caller.
    pub async fn hasten(&self, job: &str) -> Result<()> {
        self.0.delete_one(doc! { "_id": job }).await?;
        Ok(())
    }
}

/// One difference between a device and the records.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    /// Whose wall it is in. `None` for the site's.
    pub tenant_id: Option<TenantId>,
    pub layer: IsolationLayer,
    /// Shown to that tenant. The same difference must read the same in each round.
    pub summary: String,
}

impl Finding {
    /// Each wall that has drifted, and each foreign member.
    pub fn all_in(
        tenant_id: Option<&TenantId>,
        found: &api::Inspection,
    ) -> impl Iterator<Item = Self> {
        let walls = found.machines.iter().chain(&found.walls).filter(|wall| wall.has_drifted());
        let walls = walls.map(|wall| (wall.layer(), format!("{}: {}", wall.subject, wall.detail)));
        let strays = found.foreign_members.iter();
        let strays = strays.map(|it| (it.layer(), format!("{} holds {}", it.found_in, it.member)));
        walls.chain(strays).map(move |(layer, summary)| Self {
            tenant_id: tenant_id.cloned(),
            layer,
            summary,
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Drift {
    #[serde(rename = "_id")]
    id: EventId,
    beat: String,
    tenant_id: Option<TenantId>,
    layer: i32,
    summary: String,
    found_at: Time,
    resolved_at: Option<Time>,
    expires_at: Option<DateTime>,
}

/// What one service's rounds have found.
#[derive(Clone)]
pub struct Drifts {
    db: Mongo,
    service: Service,
}

impl Drifts {
    pub async fn open(db: &Mongo, service: Service) -> Result<Self> {
        db.index(DRIFTS, doc! { "beat": 1, "resolved_at": 1 }).await?;
        db.index(DRIFTS, doc! { "tenant_id": 1, "_id": -1 }).await?;
        db.expiring(DRIFTS).await?;
        Ok(Self { db: db.clone(), service })
    }

    /// Takes all that is now wrong on a beat. Call it before repairing, so that a crash hides
    /// nothing, and again with what a second look shows.
    pub async fn record(&self, beat: &str, findings: &BTreeSet<Finding>) -> Result<()> {
        store::retry(|| self.try_record(beat, findings)).await
    }

    async fn try_record(&self, beat: &str, findings: &BTreeSet<Finding>) -> Result<()> {
        let (drifts, mut tx) = (self.collection(), self.db.begin().await?);
        let open = drifts.find(doc! { "beat": beat, "resolved_at": null });
        let mut open = open.session(tx.session()).await?;
        let open: Vec<_> = open.stream(tx.session()).try_collect().await?;
        let known: BTreeSet<_> = open.iter().map(Drift::finding).collect();

        let gone = open.into_iter().filter(|drift| !findings.contains(&drift.finding()));
        let new = findings.difference(&known).map(|finding| Drift::new(beat, finding));
        let changed: Vec<_> = gone.map(Drift::resolved).chain(new).collect();
        if changed.is_empty() {
            return Ok(());
        }
        for drift in &changed {
            let replace = drifts.replace_one(doc! { "_id": drift.id.as_str() }, drift);
            replace.upsert(true).session(tx.session()).await?;
        }
        let events: Vec<_> = changed.iter().map(|drift| drift.event(self.service)).collect();
        outbox::append(&self.db, &mut tx, &[Service::AlertRelay], &events).await?;
        tx.commit().await
    }

    /// The latest in a tenant's walls, newest first.
    pub async fn of(&self, tenant_id: &TenantId) -> Result<Vec<api::Drift>> {
        let drifts = self.collection();
        let found = drifts.find(doc! { "tenant_id": tenant_id.as_str() });
        let found = found.sort(doc! { "_id": -1 }).limit(SHOWN).await?;
        let view = |drift: Drift| api::Drift {
            layer: drift.layer,
            summary: drift.summary,
            found_at: Some(proto::time::encode(drift.found_at)),
            resolved_at: drift.resolved_at.map(proto::time::encode),
        };
        Ok(found.map_ok(view).try_collect().await?)
    }

    fn collection(&self) -> Collection<Drift> {
        self.db.collection(DRIFTS)
    }
}

impl Drift {
    fn new(beat: &str, Finding { tenant_id, layer, summary }: &Finding) -> Self {
        Self {
            id: EventId::generate(),
            beat: beat.to_owned(),
            tenant_id: tenant_id.clone(),
            layer: (*layer).into(),
            summary: summary.clone(),
            found_at: time::now(),
            resolved_at: None,
            expires_at: None,
        }
    }

    fn resolved(self) -> Self {
        let expires_at = DateTime::now().saturating_add_duration(RETENTION);
        Self { resolved_at: Some(time::now()), expires_at: Some(expires_at), ..self }
    }

    fn finding(&self) -> Finding {
        Finding {
            tenant_id: self.tenant_id.clone(),
            layer: self.layer.try_into().unwrap_or_default(),
            summary: self.summary.clone(),
        }
    }

    fn event(&self, source: Service) -> Event {
        let (kind, status, version) = match self.resolved_at {
            None => ("alert.firing", AlertStatus::Firing, 1),
            Some(_) => ("alert.resolved", AlertStatus::Resolved, 2),
        };
        let alert = Alert {
            alert_id: self.id.to_string(),
            audience: if self.tenant_id.is_some() { Audience::Both } else { Audience::Operators }
                .into(),
            name: "IsolationDrift".into(),
            severity: Severity::Critical.into(),
            status: status.into(),
            tenant_id: self.tenant_id.clone().map(String::from).unwrap_or_default(),
            summary: self.summary.clone(),
            starts_at: Some(proto::time::encode(self.found_at)),
            ends_at: self.resolved_at.map(proto::time::encode),
            ..Alert::default()
        };
        let news =
            Announcement { tenant_id: self.tenant_id.clone(), ..Announcement::new(kind, &alert) };
        news.into_event(source, self.id.as_str(), version, &Origin::current())
    }
}
