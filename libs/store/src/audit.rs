//! Audit entries wait in a service's own outbox until orbiter-auth has them.

use domain::Service;
use mesh::{
    Mesh,
    audit::{ENDED, event},
};
use prost::Message;
use proto::{auth::v1::AuditEntry, events::v1::Event};

use crate::{Batch, Batcher, Database, Pace, Result, Transaction, outbox, retry};

const KEEPER: &[Service] = &[Service::OrbiterAuth];

/// Gives the service's audit trail its sink. Call it before anything listens.
pub fn start<D: Database>(mesh: &mut Mesh, db: &D) -> anyhow::Result<()> {
    let batcher = Batcher::start(Pace::Urgent, Appends(db.clone()));
    mesh.trail().write_to(Box::new(move |events| {
        let batcher = batcher.clone();
        Box::pin(async move { Ok(batcher.submit(events).await?) })
    }));
    outbox::start(mesh, db, KEEPER)
}

/// Records what a service does by itself, in the transaction that does it.
pub async fn append<D: Database>(db: &D, tx: &mut D::Tx, entry: &AuditEntry) -> Result<()> {
    outbox::append(db, tx, KEEPER, &[event(ENDED, entry)]).await
}

struct Appends<D>(D);

impl<D: Database> Batch for Appends<D> {
    type Item = Vec<Event>;
    type Answer = ();

    async fn run(&self, items: &[Vec<Event>]) -> Result<Vec<()>> {
        let events = &items.concat();
        retry(|| async {
            let mut tx = self.0.begin().await?;
            if events.iter().any(|event| event.r#type == ENDED) {
                outbox::append(&self.0, &mut tx, KEEPER, events).await?;
            } else {
                // No relay is woken, since these can travel with the entries that end them.
                let encoded: Vec<_> = events.iter().map(Message::encode_to_vec).collect();
                self.0.append_events(&mut tx, Service::OrbiterAuth, &encoded).await?;
            }
            tx.commit().await
        })
        .await?;
        Ok(vec![(); items.len()])
    }
}
