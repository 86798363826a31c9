use std::collections::BTreeMap;

use domain::Service;
use futures::future::try_join_all;
use mesh::{Reply, events::from_producers};
use proto::events::v1::{
    DeliverRequest, DeliverResponse, Event, event_service_server::EventService,
};
use reconcile::Record;
use store::{Database, Error, Result, Transaction};
use tonic::{Request, Response};

use crate::{
    Relay,
    model::{Lane, LaneId, Phase, Received},
    store::{deliveries, events},
};

#[tonic::async_trait]
impl EventService for Relay {
    async fn deliver(&self, request: Request<DeliverRequest>) -> Reply<DeliverResponse> {
        let batch: Vec<_> =
            from_producers(&request, Service::ALL)?.iter().filter_map(read).collect();
        // A nudge, unlike an update, does not discard an attempt under way. It comes after the
        // commit, which is safe because the producer repeats the batch until it has our answer.
        let lane_ids = store::retry(|| self.take_in(&batch)).await?;
        try_join_all(lane_ids.iter().map(|id| self.lanes.nudge(id))).await?;
        Ok(Response::new(DeliverResponse {}))
    }
}

impl Relay {
    /// Returns the lanes to nudge, which include those of repeated events.
    async fn take_in(&self, batch: &[Received]) -> Result<Vec<LaneId>> {
        let mut tx = self.lanes.db().begin().await?;
        let mut new_events = events::insert(&mut tx, batch).await?;

        // Each lane, and whether it gets a delivery.
        let (mut lanes, mut owed) = (BTreeMap::new(), Vec::new());
        for event in batch {
            let is_new = new_events.remove(event.id.as_str());
            for endpoint_id in self.endpoints.wanting(event) {
                let lane = Lane::new(endpoint_id.clone(), event);
                owed.extend(is_new.then(|| (lane.id.clone(), event)));
                lanes.entry(lane.id.clone()).or_insert((lane, false)).1 |= is_new;
            }
        }

        let stored = self.lanes.get_all_in(&mut tx, &Vec::from_iter(lanes.keys())).await?;
        let (mut opened, mut revived, mut to_nudge) = (Vec::new(), Vec::new(), Vec::new());
        for (id, (lane, grows)) in lanes {
            match stored.get(id.as_ref()) {
                None => opened.extend(grows.then(|| Record::new(lane))),
                // A new event must neither pass dead ones nor die untried.
                Some(dead) if grows && dead.resource.phase == Phase::Dead => {
                    revived.push(dead.change(|lane| lane.phase = Phase::Open));
                }
                Some(_) => to_nudge.push(id),
            }
        }
        self.lanes.insert_all(&mut tx, &opened).await.map_err(Error::lost_race)?;
        self.lanes.update_all(&mut tx, &revived).await?;
        deliveries::insert(&mut tx, &owed).await?;
        tx.commit().await?;
        Ok(to_nudge)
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
