use std::collections::BTreeSet;

use mesh::Reply;
use proto::events::v1::{
    DeliverRequest, DeliverResponse, Event, event_service_server::EventService,
};
use store::{Database, Error, Result, Transaction, postgres::Tx};
use tonic::{Request, Response};

use crate::{
    Relay,
    model::{Lane, LaneId, Phase, Received},
    store::{deliveries, events},
};

#[tonic::async_trait]
impl EventService for Relay {
    async fn deliver(&self, request: Request<DeliverRequest>) -> Reply<DeliverResponse> {
        let batch: Vec<_> = request.get_ref().events.iter().filter_map(read).collect();
        // A nudge, unlike an update, does not discard an attempt under way. It comes after the
        // commit, which is safe because the producer repeats the batch until it has our answer.
        for lane_id in store::retry(|| self.take_in(&batch)).await? {
            self.lanes.nudge(&lane_id).await?;
        }
        Ok(Response::new(DeliverResponse {}))
    }
}

impl Relay {
    /// Returns the lanes to nudge, which include those of repeated events.
    async fn take_in(&self, batch: &[Received]) -> Result<BTreeSet<LaneId>> {
        let mut tx = self.lanes.db().begin().await?;
        let mut lane_ids = BTreeSet::new();
        for event in batch {
            let is_new = events::insert(&mut tx, event).await?;
            for endpoint_id in self.endpoints.wanting(event) {
                let lane = Lane::new(endpoint_id.clone(), event);
                if is_new {
                    self.open(&mut tx, &lane).await?;
                    deliveries::insert(&mut tx, &lane.id, event).await?;
                }
                lane_ids.insert(lane.id);
            }
        }
        tx.commit().await?;
        Ok(lane_ids)
    }

    /// Makes the lane, or revives it: a new event must neither pass dead ones nor die untried.
    async fn open(&self, tx: &mut Tx, lane: &Lane) -> Result<()> {
        let opened = match self.lanes.get_in(tx, &lane.id).await? {
            None => self.lanes.insert(tx, lane.clone()).await,
            Some(stored) if stored.resource.phase == Phase::Dead => {
                self.lanes.update(tx, &stored, |lane| lane.phase = Phase::Open).await
            }
            Some(stored) => Ok(stored),
        };
        opened.map(drop).map_err(Error::lost_race)
    }
}

/// Skips an odd event, since refusing it would hold up every event behind it for ever.
fn read(event: &Event) -> Option<Received> {
    let skip = |error: &domain::Error| {
        let Event { event_id, resource_id, .. } = event;
        tracing::error!(event_id, resource_id, %error, "skipped an unreadable event");
        metrics::counter!("gpuaas_events_unreadable_total").increment(1);
    };
    Received::read(event).inspect_err(skip).ok()
}
