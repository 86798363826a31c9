//! Works through a lane, one attempt for each step.

use std::time::Duration;

use domain::{Result, time};
use reconcile::{Outcome, Step, Workflow};
use store::{Postgres, postgres::Tx};

use crate::{
    Relay,
    drivers::Refusal,
    model::{Attempt, Lane, Phase},
    store::deliveries,
};

impl Workflow for Relay {
    type Resource = Lane;
    type Database = Postgres;
    type Effect = Attempt;

    async fn step(&self, lane: &mut Lane, step: &mut Step<Attempt>) -> Result<Outcome> {
        match lane.phase {
            Phase::Open => self.send_oldest(lane, step).await,
            Phase::Retrying { at, .. } => match (at - time::now()).to_std() {
                Ok(pause) if !pause.is_zero() => Ok(Outcome::wait("the next attempt", pause)),
                _ => self.send_oldest(lane, step).await,
            },
            Phase::Dead => Ok(Outcome::Done),
        }
    }

    /// A lane is bounded by its count of retries instead.
    fn deadline(&self, _: &Lane) -> Option<Duration> {
        None
    }

    fn fail(&self, lane: &mut Lane, reason: String, _: &mut Step<Attempt>) {
        tracing::error!(lane = lane.id.as_ref(), reason, "moved a lane to the dead-letter queue");
        lane.phase = Phase::Dead;
    }

    async fn apply(&self, tx: &mut Tx, attempt: &Attempt) -> store::Result<()> {
        deliveries::record(tx, attempt).await
    }
}

impl Relay {
    async fn send_oldest(&self, lane: &mut Lane, step: &mut Step<Attempt>) -> Result<Outcome> {
        let Some(delivery) = deliveries::oldest(self.lanes.db().pool(), &lane.id).await? else {
            return Ok(Outcome::Done);
        };
        let delivery_id = delivery.id.clone();
        let Some(endpoint) = self.endpoints.get(&lane.endpoint_id) else {
            let reason = format!("the endpoint {} is no longer configured", lane.endpoint_id);
            step.stage(Attempt { delivery_id, error: Some(reason.clone()) });
            return Ok(Outcome::Fail(reason));
        };

        // A lane outlives any one request, so each attempt joins the trace of its own event.
        let sending =
            delivery.origin.clone().run("webhook", None, endpoint.webhook.send(&delivery));
        let sent = step.claim.fence(async { Ok(sending.await) }).await?;
        let outcome = if sent.is_ok() { "delivered" } else { "failed" };
        metrics::counter!("gpuaas_webhook_attempts_total", "outcome" => outcome).increment(1);

        let Err(Refusal { reason, retry_after }) = sent else {
            step.stage(Attempt { delivery_id, error: None });
            lane.phase = Phase::Open;
            return Ok(Outcome::Advance);
        };
        tracing::warn!(%delivery_id, event_id = %delivery.event_id, reason, "a webhook failed");
        step.stage(Attempt { delivery_id, error: Some(reason.clone()) });
        match lane.phase.after_failure(&endpoint.retry, retry_after, time::now()) {
            Phase::Dead => Ok(Outcome::Fail(reason)),
            retrying => {
                lane.phase = retrying;
                Ok(Outcome::Advance)
            }
        }
    }
}
