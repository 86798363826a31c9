//! Sends what one endpoint is owed, many lanes at a time. A step lasts while any call is open.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use domain::{EndpointId, Error, Result, time};
use reconcile::{Claim, Outcome, Resource, Step, Workflow};
use store::{Database, Postgres, Transaction};
use tokio::task::JoinSet;

use crate::{
    DeliveryConfig, Relay,
    drivers::Courier,
    model::{Attempt, Delivery, Endpoint},
    store::lanes,
};

const MAX_CALLS: usize = 64;
/// A tenant can have many endpoints, and leave every call to them open.
const MAX_TENANTS_CALLS: usize = 8;
/// All mailboxes share one server.
const MAX_MAILS: usize = 4;
/// How often a worker with slow calls open looks for retries, and for another replica's events.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

impl Workflow for Relay {
    type Resource = Endpoint;
    type Database = Postgres;
    type Effect = Infallible;

    async fn step(&self, endpoint: &mut Endpoint, step: &mut Step<Infallible>) -> Result<Outcome> {
        let portal = self.couriers.portal().filter(|_| endpoint.subscription.is_none());
        let pump = Pump {
            relay: self,
            claim: &step.claim,
            settings: portal
                .map_or(self.delivery, |portal| self.delivery.for_portal(&portal.config)),
            width: match endpoint.share() {
                _ if endpoint.is_mailbox() => MAX_MAILS,
                Some(_) => MAX_TENANTS_CALLS,
                None => MAX_CALLS,
            },
            endpoint: endpoint.clone(),
            courier: None,
            calls: JoinSet::new(),
            busy: HashSet::new(),
            is_probing: false,
        };
        pump.run().await
    }

    /// Each lane is bounded by its count of retries instead.
    fn deadline(&self, _: &Endpoint) -> Option<Duration> {
        None
    }

    fn fail(&self, _: &mut Endpoint, _: String, _: &mut Step<Infallible>) {}
}

struct Pump<'a> {
    relay: &'a Relay,
    claim: &'a Claim,
    settings: DeliveryConfig,
    /// How many calls may be open.
    width: usize,
    /// As it was last read.
    endpoint: Endpoint,
    /// Made for the first call, and again when the target changes.
    courier: Option<Arc<Courier>>,
    calls: JoinSet<Attempt>,
    /// The lanes with a call open.
    busy: HashSet<String>,
    is_probing: bool,
}

impl Pump<'_> {
    async fn run(mut self) -> Result<Outcome> {
        let (mut news, claim) = (self.relay.news.subscribe(), self.claim);
        claim
            .fence(async {
                loop {
                    news.mark_unchanged();
                    if !self.relay.stopping.is_cancelled() && !self.fill().await? {
                        return Ok(Outcome::Done);
                    }
                    if self.calls.is_empty() {
                        return self.rest().await;
                    }
                    // Were every event to wake the tenants' slow endpoints, they would swamp the database.
                    let is_eager = self.endpoint.share().is_none();
                    let first = tokio::select! {
                        first = self.calls.join_next() => first,
                        _ = news.changed(), if is_eager => continue,
                        () = tokio::time::sleep(LOOK_AGAIN) => continue,
                    };
                    let ended =
                        first.into_iter().chain(std::iter::from_fn(|| self.calls.try_join_next()));
                    let attempts = ended.collect::<Result<Vec<_>, _>>().map_err(Error::internal)?;
                    store::retry(|| self.record(&attempts)).await?;
                    for Attempt { delivery, .. } in &attempts {
                        self.busy.remove(&delivery.lane);
                        self.is_probing &= !delivery.dead;
                    }
                }
            })
            .await
    }

    fn id(&self) -> &EndpointId {
        &self.endpoint.id
    }

    /// Opens as many calls as are due and have room. False if the subscription is gone.
    async fn fill(&mut self) -> Result<bool> {
        let Some(present) = self.relay.endpoints.get(self.id()).await? else { return Ok(false) };
        if present.resource.subscription != self.endpoint.subscription {
            self.courier = None;
        }
        self.endpoint = present.resource;

        let db = self.relay.db().pool();
        let room = self.width.saturating_sub(self.calls.len());
        let busy: Vec<_> = self.busy.iter().map(String::as_str).collect();
        let mut due =
            if room > 0 { lanes::due(db, self.id(), &busy, room).await? } else { Vec::new() };
        if !self.is_probing && self.next_probe().is_some_and(|at| at <= time::now()) {
            match lanes::probe(db, self.id()).await? {
                Some(probe) => due.push(probe),
                None => store::retry(|| self.record(&[])).await?,
            }
        }

        for delivery in due {
            self.call(delivery);
        }

        Ok(true)
    }

    fn next_probe(&self) -> Option<time::Time> {
        self.endpoint.probe_at.filter(|_| !self.endpoint.is_disabled())
    }

    fn call(&mut self, delivery: Delivery) {
        let make = || self.relay.couriers.to(&self.endpoint, self.relay.db().sealer());
        let courier = Arc::clone(self.courier.get_or_insert_with(make));
        if !self.busy.insert(delivery.lane.clone()) {
            return;
        }
        self.is_probing |= delivery.dead;
        // An endpoint outlives any one request, so each attempt joins the trace of its own event.
        self.calls.spawn(delivery.letter.origin.clone().run("delivery", None, async move {
            let refusal = courier.send(&delivery.letter).await.err();
            let outcome = if refusal.is_none() { "delivered" } else { "failed" };
            metrics::counter!("gpuaas_webhook_attempts_total", "outcome" => outcome).increment(1);
            if let Some(refusal) = &refusal {
                let (delivery_id, event_id) = (&delivery.delivery_id, &delivery.letter.event_id);
                tracing::warn!(%delivery_id, %event_id, reason = refusal.reason, "a delivery failed");
            }
            Attempt { delivery, refusal }
        }));
    }

    /// Stores the attempts, and what they show of the endpoint.
    async fn record(&self, attempts: &[Attempt]) -> store::Result<()> {
        let (endpoints, id, now) = (&self.relay.endpoints, self.id(), time::now());
        let mut tx = endpoints.db().begin().await?;
        let Some(before) = endpoints.get_in(&mut tx, id).await? else { return Ok(()) };
        let sequel =
            |it: &Attempt| it.sequel(&self.settings.policy(&it.delivery.letter.r#type), now);
        let sequels: Vec<_> = attempts.iter().map(|attempt| (attempt, sequel(attempt))).collect();
        lanes::record(&mut tx, id, &sequels).await?;

        let mut endpoint = before.resource.clone();
        for Attempt { delivery, refusal } in attempts {
            match refusal {
                Some(refusal) if refusal.gone => endpoint.set_disabled(true),
                Some(_) => {}
                None if delivery.dead => lanes::revive_all(&mut tx, id).await?,
                None => endpoint.set_disabled(false),
            }
        }
        let probed = attempts.iter().find(|attempt| attempt.delivery.dead);
        if attempts.is_empty() || probed.is_some() || sequels.iter().any(|(_, sequel)| sequel.dead)
        {
            let planned = endpoint.probe_at.filter(|_| probed.is_none());
            let next = planned.unwrap_or(now + self.settings.probe_every);
            endpoint.probe_at = lanes::has_dead(&mut tx, id).await?.then_some(next);
        }
        if endpoint != before.resource {
            endpoints.update(&mut tx, &before, |stored| *stored = endpoint).await?;
        }
        tx.commit().await
    }

    async fn rest(&self) -> Result<Outcome> {
        let retry = lanes::next_retry(self.relay.db().pool(), self.id()).await?;
        Ok(match retry.into_iter().chain(self.next_probe()).min() {
            Some(at) => {
                Outcome::wait("the next attempt", (at - time::now()).to_std().unwrap_or_default())
            }
            None => Outcome::Done,
        })
    }
}
