//! An alert's life: fired, attributed, silenced and resolved.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    time::Duration,
};

use domain::{
    AlertId, Service,
    time::{self, Time},
};
use mesh::context::Origin;
use proto::events::v1::{Audience, Event, Severity};
use store::{Result, Transaction, outbox, postgres::Tx};

use crate::{
    Relay,
    model::{Alert, Lease, Received, Signal},
    store::{alerts, events::begin_turn, fleet, heartbeat},
};

/// The rule that always fires, and so shows that the way from the rule engine is open.
const WATCHDOG: &str = "Watchdog";
const SILENT: &str = "MonitoringSilent";
const UPKEEP: Duration = Duration::from_secs(2);
/// So many share a transaction, during which no event can be taken in.
const BATCH: usize = 500;

/// What one transaction does to alerts.
#[derive(Default)]
struct Changes {
    alerts: BTreeMap<AlertId, Alert>,
    events: Vec<Event>,
    faults: Vec<Event>,
}

impl Changes {
    fn keep(&mut self, alert: &Alert) {
        self.alerts.insert(alert.id.clone(), alert.clone());
    }

    /// Keeps its new state, and tells of that unless it is silenced.
    fn tell(&mut self, alert: &mut Alert) {
        if !alert.silenced {
            self.events.push(alert.announce());
            self.faults.extend(alert.fault());
        }
        self.keep(alert);
    }

    fn resolve(&mut self, alert: &mut Alert, at: Time) {
        (alert.firing, alert.ends_at) = (false, Some(at));
        self.tell(alert);
    }
}

impl Relay {
    /// Any part of it can be repeated, so a sender that gets an error sends all again.
    pub(crate) async fn hear(&self, mut signals: Vec<Signal>) -> Result<()> {
        if signals.iter().any(|signal| signal.name == WATCHDOG && signal.resolved_at.is_none()) {
            heartbeat::beat(self.db().pool(), time::now(), self.silence).await?;
        }
        signals.retain(|signal| signal.name != WATCHDOG);
        for batch in signals.chunks(BATCH) {
            store::retry(|| self.hear_batch(batch)).await?;
        }
        Ok(())
    }

    async fn hear_batch(&self, signals: &[Signal]) -> Result<()> {
        let mut tx = begin_turn(self.db()).await?;
        let fingerprints: Vec<_> =
            signals.iter().map(|signal| signal.fingerprint.as_str()).collect();
        let known = alerts::latest(&mut tx, &fingerprints).await?.into_iter();
        let mut latest: HashMap<_, _> =
            known.filter_map(|alert| Some((alert.fingerprint.clone()?, alert))).collect();
        let machines: Vec<_> =
            signals.iter().filter_map(|it| Some(it.machine_id.as_ref()?.as_str())).collect();
        let earliest = signals.iter().map(|signal| signal.starts_at).min().unwrap_or_default();
        let leases = fleet::leases(&mut tx, &machines, earliest).await?;
        let in_maintenance = fleet::in_maintenance(&mut tx, time::now()).await?;

        let mut changes = Changes::default();
        for signal in signals {
            let known = latest.remove(&signal.fingerprint).filter(|alert| alert.is_told_by(signal));
            let mut alert = known.unwrap_or_else(|| {
                let mut alert = Alert::new(signal.clone());
                if let Some(machine_id) = &signal.machine_id {
                    alert.silenced = in_maintenance.contains(machine_id);
                    for lease in leases.get(machine_id).into_iter().flatten() {
                        alert.attribute_to(lease);
                    }
                }
                changes.tell(&mut alert);
                alert
            });
            match signal.resolved_at {
                _ if !alert.firing => {}
                // The end of an earlier alert, which has come late.
                Some(at) if at < alert.starts_at => {}
                Some(at) => {
                    alert.expires_at = None;
                    changes.resolve(&mut alert, at);
                }
                None if signal.expires_at > alert.expires_at => {
                    alert.expires_at = signal.expires_at;
                    changes.keep(&alert);
                }
                None => {}
            }
            latest.insert(signal.fingerprint.clone(), alert);
        }
        self.write(&mut tx, changes).await?;
        tx.commit().await
    }

    /// An alert can come before the event that says whose its machine is. The tenant is then told late.
    pub(crate) async fn note_leases(&self, tx: &mut Tx, leases: &[Lease]) -> Result<()> {
        if leases.is_empty() {
            return Ok(());
        }
        fleet::note_leases(tx, leases).await?;
        let machines: Vec<_> = leases.iter().map(|lease| lease.machine_id.as_str()).collect();
        let unowned = alerts::unowned(tx, &machines).await?;
        let Some(earliest) = unowned.iter().map(|alert| alert.starts_at).min() else {
            return Ok(());
        };
        // As they are stored, since one event of a batch may not know the end that another tells.
        let leases = fleet::leases(tx, &machines, earliest).await?;
        let mut changes = Changes::default();
        for mut alert in unowned {
            let own = alert.machine_id.as_ref().and_then(|id| leases.get(id));
            if own.into_iter().flatten().any(|lease| alert.attribute_to(lease)) {
                if alert.for_tenant() && !alert.silenced {
                    changes.events.push(alert.announce());
                }
                changes.keep(&alert);
            }
        }
        self.write(tx, changes).await
    }

    pub(crate) async fn tend_alerts(&self) -> Infallible {
        let mut was_silent = None;
        loop {
            let round = Origin::current().run("alert upkeep", None, self.tend(&mut was_silent));
            if let Err(error) = round.await {
                tracing::warn!(error = domain::chain(&error), "cannot look after the alerts");
            }
            tokio::time::sleep(UPKEEP).await;
        }
    }

    async fn tend(&self, was_silent: &mut Option<bool>) -> Result<()> {
        let (now, heartbeat) = (time::now(), heartbeat::read(self.db().pool()).await?);
        let is_silent = heartbeat.as_ref().is_some_and(|it| it.heard_at + self.silence < now);
        if heartbeat.is_some() && *was_silent != Some(is_silent) {
            self.note_silence(is_silent, now).await?;
            *was_silent = Some(is_silent);
        }
        // An alert's absence means something only from a rule engine that has been heard for a while.
        let expired_by =
            heartbeat.filter(|it| it.since + self.silence <= it.heard_at).map(|it| it.heard_at);
        if alerts::needing_upkeep(self.db().pool(), now, expired_by).await?.is_empty() {
            return Ok(());
        }
        let (mut tx, mut changes) = (begin_turn(self.db()).await?, Changes::default());
        for mut alert in alerts::needing_upkeep(&mut *tx, now, expired_by).await? {
            match alert.expires_at.filter(|&at| Some(at) < expired_by) {
                Some(at) => changes.resolve(&mut alert, at),
                None => {
                    alert.silenced = false;
                    changes.tell(&mut alert);
                }
            }
        }
        self.write(&mut tx, changes).await?;
        tx.commit().await
    }

    async fn note_silence(&self, is_silent: bool, now: Time) -> Result<()> {
        let (mut tx, mut changes) = (begin_turn(self.db()).await?, Changes::default());
        match alerts::latest(&mut tx, &[SILENT]).await?.pop().filter(|alert| alert.firing) {
            Some(mut alert) if !is_silent => changes.resolve(&mut alert, now),
            None if is_silent => changes.tell(&mut Alert::new(Signal {
                fingerprint: SILENT.into(),
                name: SILENT.into(),
                severity: Severity::Critical,
                audience: Audience::Operators,
                summary: "nothing is heard from the rule engine, so the fleet's health is unknown"
                    .into(),
                starts_at: now,
                ..Signal::default()
            })),
            _ => {}
        }
        self.write(&mut tx, changes).await?;
        tx.commit().await
    }

    async fn write(&self, tx: &mut Tx, Changes { alerts, events, faults }: Changes) -> Result<()> {
        alerts::save(tx, &Vec::from_iter(alerts.into_values())).await?;
        let events = events.iter().map(Received::read).collect::<domain::Result<Vec<_>>>()?;
        self.publish(tx, &events).await?;
        outbox::append(self.db(), tx, &[Service::BaremetalManager], &faults).await
    }
}
