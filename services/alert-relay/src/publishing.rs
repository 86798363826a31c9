//! Adds events to the feed, and to the lanes of whoever wants them.

use std::collections::BTreeSet;

use store::{Result, Transaction, postgres::Tx};

use crate::{
    Relay,
    model::{Endpoint, Received},
    store::{endpoints, events, lanes},
};

impl Relay {
    /// The transaction must have [the turn](events::begin_turn). Returns the events that were new.
    pub(crate) async fn publish<'a>(
        &self,
        tx: &mut Tx,
        batch: &'a [Received],
    ) -> Result<Vec<&'a Received>> {
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        let new = events::insert(tx, batch).await?;
        let tenants: Vec<_> =
            new.iter().filter_map(|event| Some(event.tenant_id.as_ref()?.as_str())).collect();
        let endpoints = endpoints::concerned_with(tx, &tenants).await?;

        let mut owed = Vec::new();
        for endpoint in endpoints.iter().map(|record| &record.resource) {
            owed.extend(
                new.iter()
                    .filter(|event| self.wants(endpoint, event))
                    .map(|&event| (&endpoint.id, event)),
            );
        }
        if !owed.is_empty() {
            let ids: BTreeSet<_> = owed.iter().map(|&(id, _)| id).collect();
            self.endpoints.nudge_in(tx, ids.into_iter().map(ToString::to_string).collect()).await?;
            lanes::append(tx, &owed).await?;
        }
        self.spread_news(tx);
        Ok(new)
    }

    /// Wakes this replica's streams, and its workers that are waiting on slow calls.
    pub(crate) fn spread_news(&self, tx: &mut Tx) {
        let news = self.news.clone();
        tx.after_commit(move || news.send_replace(()));
    }

    fn wants(&self, endpoint: &Endpoint, event: &Received) -> bool {
        match &endpoint.subscription {
            Some(subscription) => subscription.wants(event),
            None => self.couriers.portal().is_some_and(|portal| portal.wants(&endpoint.id, event)),
        }
    }
}
