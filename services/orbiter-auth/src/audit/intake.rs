//! Turns events, which may come twice or out of order, into one record per entry.

use std::collections::{HashMap, HashSet};

use domain::{
    Error, Identity,
    time::{self, Time},
};
use mesh::{Peer, Reply};
use proto::events::v1::{DeliverRequest, DeliverResponse, event_service_server::EventService};
use sqlx::{PgConnection, types::Json};
use store::{Batch, Database, Postgres, Result, Transaction, postgres::column};
use tonic::{Request, Response};

use super::{
    EVERY_TENANT, Log, before, begin,
    entry::{Arrival, Entry},
    head::Head,
    personal, records,
};

/// How many entries one caller adds to a transaction, during which other writers wait.
const CHUNK: usize = 512;

#[tonic::async_trait]
impl EventService for Log {
    async fn deliver(&self, request: Request<DeliverRequest>) -> Reply<DeliverResponse> {
        let identity = request.extensions().get::<Peer>().and_then(|peer| peer.identity.as_ref());
        let Some(&Identity::Service(sender)) = identity else {
            return Err(Error::forbidden("only a service may deliver audit entries").into());
        };
        for events in request.get_ref().events.chunks(CHUNK) {
            let arrivals = events.iter().map(|event| Arrival::read(sender, event));
            self.intake.submit(arrivals.collect()).await?;
        }
        Ok(Response::new(DeliverResponse {}))
    }
}

pub(super) struct Intake(pub Postgres);

impl Batch for Intake {
    type Item = Vec<Arrival>;
    type Answer = ();

    async fn run(&self, deliveries: &[Vec<Arrival>]) -> Result<Vec<()>> {
        let (mut tx, mut head) = Head::lock(&self.0).await?;
        let news = news(&mut tx, deliveries.iter().flatten().collect()).await?;
        let entries = personal::encrypt(&mut tx, self.0.sealer(), &news).await?;
        let (ended, begun): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.ended);
        update_pending(&mut tx, &begun, &ended).await?;
        records::append(&mut tx, &mut head, ended).await?;
        tx.commit().await?;
        Ok(vec![(); deliveries.len()])
    }
}

/// Leaves out repeats, and the beginnings of changes whose end is known.
async fn news<'a>(
    tx: &mut PgConnection,
    mut arrivals: Vec<&'a Arrival>,
) -> Result<Vec<&'a Arrival>> {
    let recorded: Vec<(String, String, bool)> = sqlx::query_as(
        "SELECT entry_id, service, bool_or(ended) FROM audit_records WHERE entry_id = ANY($1)
         GROUP BY entry_id, service",
    )
    .bind(column(&arrivals, |it| &*it.entry.entry_id))
    // A plan kept from when the table was small would go on reading all of it.
    .persistent(false)
    .fetch_all(tx)
    .await?;

    // With the service in it, no service can suppress the entries of another.
    let key = |Arrival { entry, .. }: &'a Arrival| (&*entry.entry_id, &*entry.service);
    let ending: HashSet<_> =
        arrivals.iter().filter(|it| it.entry.ended).map(|it| key(it)).collect();
    let mut has_ended: HashMap<_, _> =
        recorded.iter().map(|(id, service, ended)| ((&**id, &**service), *ended)).collect();
    arrivals.retain(|&arrival| {
        let is_news = match has_ended.get(&key(arrival)) {
            Some(&ended) => arrival.entry.ended && !ended,
            None => arrival.entry.ended || !ending.contains(&key(arrival)),
        };
        if is_news {
            has_ended.insert(key(arrival), arrival.entry.ended);
        }
        is_news
    });
    Ok(arrivals)
}

async fn update_pending(tx: &mut PgConnection, begun: &[Entry], ended: &[Entry]) -> Result<()> {
    sqlx::query(
        "WITH replaced AS (
             DELETE FROM audit_pending WHERE (entry_id, service) IN (SELECT * FROM unnest($1, $2)))
         INSERT INTO audit_pending
         SELECT entry ->> 'entry_id', entry ->> 'service', entry ->> 'tenant_id', $3, entry
         FROM unnest($4) AS entry ON CONFLICT DO NOTHING",
    )
    .bind(column(ended, |entry| &*entry.entry_id))
    .bind(column(ended, |entry| &*entry.service))
    .bind(time::now())
    .bind(column(begun, Json))
    .execute(tx)
    .await?;
    Ok(())
}

impl Log {
    /// Records the changes that, by `now`, have waited too long for their end.
    pub async fn record_overdue(&self, now: Time) -> anyhow::Result<()> {
        let deadline = before(now, self.config.pending_timeout);
        while self.has_pending_since(deadline).await? {
            let (mut tx, mut head) = Head::lock(&self.db).await?;
            let overdue: Vec<Json<Entry>> = sqlx::query_scalar(
                "DELETE FROM audit_pending WHERE (entry_id, service) IN (
                     SELECT entry_id, service FROM audit_pending WHERE arrived_at <= $1 LIMIT $2)
                 RETURNING entry",
            )
            .bind(deadline)
            .bind(CHUNK as i64)
            .fetch_all(&mut *tx)
            .await?;
            let entries = overdue.into_iter().map(|Json(entry)| entry).collect();
            records::append(&mut tx, &mut head, entries).await?;
            tx.commit().await?;
        }
        Ok(())
    }

    /// Takes no lock, so an idle service writes nothing.
    async fn has_pending_since(&self, time: Time) -> Result<bool> {
        let mut tx = begin(&self.db, EVERY_TENANT).await?;
        let query =
            sqlx::query_scalar("SELECT EXISTS (SELECT FROM audit_pending WHERE arrived_at <= $1)");
        Ok(query.bind(time).fetch_one(&mut *tx).await?)
    }
}
