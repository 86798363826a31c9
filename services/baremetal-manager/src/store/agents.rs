//! Agents' streams, and tickets for their terminals.

use std::collections::{HashMap, HashSet};

use aws_lc_rs::digest::{SHA256, digest};
use domain::{
    NodeId, PrincipalId,
    time::{self, Time},
};
use futures::TryStreamExt;
use mongodb::{
    Collection,
    bson::{Document, doc},
};
use store::{Batch, Error, Mongo, Result, mongo::Tx};

use super::Store;
use crate::model::{AgentId, Presence};

const PRESENCES: &str = "agents";
const TICKETS: &str = "terminal_tickets";

pub(super) async fn prepare(db: &Mongo) -> Result<()> {
    db.expiring(TICKETS).await
}

/// Agents' reports that come together share one write.
pub(super) struct Reports(pub Mongo);

impl Batch for Reports {
    /// With whether it is its stream's first.
    type Item = (Presence, bool);
    type Answer = bool;

    /// An error may leave some of it done, but repeating that does no harm.
    async fn run(&self, reports: &[Self::Item]) -> Result<Vec<bool>> {
        let presences = self.0.collection::<Presence>(PRESENCES);
        let model = |(presence, is_new): &Self::Item| {
            let no_later = doc! { "_id": presence.node_id.as_str(), "session": { "$lte": presence.session.as_str() } };
            let mut model = presences.replace_one_model(no_later, presence)?;
            model.upsert = Some(*is_new);
            Ok(model)
        };
        let models = reports.iter().map(model).collect::<Result<Vec<_>>>()?;
        let write = presences.client().bulk_write(models).verbose_results();
        let results = self.0.write_alone(write).await?.update_results;
        let is_saved = |(index, (_, is_new)): (usize, &Self::Item)| {
            *is_new || results.get(&index).is_some_and(|it| it.matched_count > 0)
        };
        Ok(reports.iter().enumerate().map(is_saved).collect())
    }
}

impl Store {
    pub async fn presence(&self, agent: &AgentId) -> Result<Option<Presence>> {
        let found = self.presences().find_one(doc! { "_id": agent.node_id.as_str() }).await?;
        Ok(found.filter(|presence| presence.key == agent.key))
    }

    pub async fn presences_of(&self, ids: &[&str]) -> Result<HashMap<NodeId, Presence>> {
        let found = self.presences().find(doc! { "_id": { "$in": ids } }).await?;
        Ok(found.map_ok(|presence| (presence.node_id.clone(), presence)).try_collect().await?)
    }

    pub async fn connected_agents(&self) -> Result<HashSet<String>> {
        let ids = self.presences().distinct("_id", doc! { "connected": true }).await?;
        Ok(ids.iter().filter_map(|id| id.as_str().map(str::to_owned)).collect())
    }

    /// False if a later stream has taken its place, or if it is not new and the lease has ended.
    pub async fn save_presence(&self, presence: &Presence, is_new: bool) -> Result<bool> {
        match self.reports.submit((presence.clone(), is_new)).await {
            Err(Error::Duplicate) => Ok(false),
            saved => saved,
        }
    }

    pub async fn forget_agent(&self, id: &NodeId) -> Result<()> {
        self.db
            .write_alone(self.presences().delete_one(doc! { "_id": id.as_str() }))
            .await
            .map(drop)
    }

    pub async fn add_ticket(
        &self,
        tx: &mut Tx,
        ticket: &str,
        (agent, principal): (&AgentId, &PrincipalId),
        expires_at: Time,
    ) -> Result<()> {
        let mut stored = bound(ticket, agent, principal);
        stored.insert("expires_at", store::mongo::date(expires_at));
        self.tickets().insert_one(stored).session(tx.session()).await?;
        Ok(())
    }

    /// True once, and only for the user and the agent that it was made for.
    pub async fn use_ticket(
        &self,
        ticket: &str,
        (agent, principal): (&AgentId, &PrincipalId),
    ) -> Result<bool> {
        let mut filter = bound(ticket, agent, principal);
        filter.insert("expires_at", doc! { "$gt": store::mongo::date(time::now()) });
        Ok(self.db.write_alone(self.tickets().delete_one(filter)).await?.deleted_count == 1)
    }

    fn presences(&self) -> Collection<Presence> {
        self.db.collection(PRESENCES)
    }

    fn tickets(&self) -> Collection<Document> {
        self.db.collection(TICKETS)
    }
}

fn bound(ticket: &str, agent: &AgentId, principal: &PrincipalId) -> Document {
    doc! {
        "_id": hex::encode(digest(&SHA256, ticket.as_bytes())),
        "node_id": agent.node_id.as_str(),
        "agent_key": agent.key.to_string(),
        "principal": principal.as_str(),
    }
}
