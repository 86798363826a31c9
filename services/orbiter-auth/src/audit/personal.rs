//! Personal details are encrypted under their holder's key, and erased by destroying that key.
//!
//! The chain covers the ciphertext, so erasure changes no record, and reaches exports too.

mod key;

use std::collections::HashMap;

use chrono::NaiveDate;
use domain::{PrincipalId, TenantId, time};
use sqlx::PgConnection;
use store::{Database, Error, Result, Sealer, postgres::Tx};

pub(super) use self::key::KeyRow;
use self::key::{Key, Secret};
use super::{
    EVERY_TENANT, Log,
    chain::Record,
    entry::{Arrival, Entry},
    head::Head,
    set_wall,
};

const STRANGERS: &str = "strangers/";

#[derive(Clone, PartialEq, Eq, prost::Message)]
#[prost(skip_debug)]
pub(super) struct Personal {
    #[prost(string, tag = "1")]
    pub actor_name: String,
    #[prost(string, tag = "2")]
    pub source_address: String,
}

/// What is left of an entry's personal details.
pub(super) enum Details {
    Kept(Personal),
    Erased,
    /// The key is gone or changed, and not by an erasure.
    Damaged,
}

fn person(tenant_id: &str, principal: &str) -> String {
    format!("person/{tenant_id}/{principal}")
}

/// Nobody can ask for the erasure of entries without an actor, so they expire day by day.
fn strangers(day: NaiveDate) -> String {
    format!("{STRANGERS}{day}")
}

fn holder(entry: &Entry) -> String {
    match entry.actor_id.as_str() {
        "" => strangers(entry.time.date_naive()),
        actor_id => person(&entry.actor_tenant_id, actor_id),
    }
}

/// For records that outlived their keys. Their details count as erased, and not as damaged.
pub(super) async fn erase_lost_keys(
    tx: &mut PgConnection,
    sealer: &Sealer,
    records: &[Record],
) -> Result<()> {
    let used = records.iter().filter_map(|it| Some((it.entry.key_id?, &it.entry)));
    let mut lost: HashMap<_, _> = used.collect();
    let kept = sqlx::query_scalar("SELECT key_id FROM audit_keys WHERE key_id = ANY($1)");
    for key_id in kept.bind(Vec::from_iter(lost.keys().copied())).fetch_all(&mut *tx).await? {
        lost.remove::<uuid::Uuid>(&key_id);
    }
    let row = |(key_id, entry): (_, &Entry)| {
        KeyRow::lost(sealer, key_id, &entry.tenant_id, holder(entry))
    };
    Ok(KeyRow::save(tx, &lost.into_iter().map(row).collect::<Result<Vec<_>>>()?).await?)
}

/// Needs the head's lock, which keeps an erasure from passing between a key's reading and its use.
pub(super) async fn encrypt(
    tx: &mut PgConnection,
    sealer: &Sealer,
    arrivals: &[&Arrival],
) -> Result<Vec<Entry>> {
    let holders: Vec<_> = arrivals.iter().map(|arrival| holder(&arrival.entry)).collect();
    let mut keys = HashMap::<_, Vec<Key>>::new();
    for row in KeyRow::of_holders(tx, &holders).await? {
        // A damaged key is for `verify` to report. Its holder gets another.
        keys.entry(row.holder.clone()).or_default().extend(row.open(sealer));
    }

    let (mut entries, mut new_rows) = (Vec::new(), Vec::new());
    for (Arrival { entry, personal }, holder) in arrivals.iter().zip(holders) {
        let mut entry = entry.clone();
        if *personal != Personal::default() {
            let own = keys.entry(holder.clone()).or_default();
            let key = match choose(own, &entry) {
                Some(key) => key,
                None => {
                    let (key, row) = Key::generate(sealer, &entry.tenant_id, holder)?;
                    new_rows.push(row);
                    own.push_mut(key)
                }
            };
            (entry.key_id, entry.personal) = (Some(key.id), key.encrypt(personal)?);
        }
        entries.push(entry);
    }
    KeyRow::save(tx, &new_rows).await?;
    Ok(entries)
}

/// An erasure covers the entries that were still on their way, but not what its holder does later.
fn choose<'a>(keys: &'a [Key], entry: &Entry) -> Option<&'a Key> {
    let erases = |key: &&Key| matches!(key.secret, Secret::Erased(at) if entry.time <= at);
    let serves =
        |key: &&Key| matches!(key.secret, Secret::Live(_)) && key.tenant_id == entry.tenant_id;
    keys.iter().find(erases).or_else(|| keys.iter().find(serves))
}

/// `key` is the row that the entry's `key_id` names.
pub(super) fn decrypt(sealer: &Sealer, entry: &Entry, key: Option<&KeyRow>) -> Details {
    if entry.key_id.is_none() {
        return Details::Kept(Personal::default());
    }
    key.and_then(|row| row.open(sealer))
        .map_or(Details::Damaged, |key| key.decrypt(&entry.personal))
}

impl Log {
    /// Erases the name and addresses of a principal of `tenant_id`, or of the platform, from every
    /// entry so far. That is a conflict if its own log, or one that it appears in, is under a hold.
    pub async fn erase(
        &self,
        tx: &mut Tx,
        tenant_id: Option<&TenantId>,
        principal: &PrincipalId,
    ) -> Result<()> {
        // A person may appear in logs outside the caller's wall.
        let wall =
            sqlx::query_scalar("SELECT coalesce(current_setting('gpuaas.tenant', true), '')");
        let wall: String = wall.fetch_one(&mut **tx).await?;
        set_wall(tx, EVERY_TENANT).await?;
        let home = tenant_id.map_or("", TenantId::as_str);
        let erased = self.erase_holder(tx, home, person(home, principal.as_str())).await;
        let restored = set_wall(tx, &wall).await;
        erased.and(restored.map_err(Error::from))
    }

    async fn erase_holder(&self, tx: &mut PgConnection, home: &str, holder: String) -> Result<()> {
        Head::hold(tx).await?;
        let mut rows = KeyRow::of_holders(tx, std::slice::from_ref(&holder)).await?;
        rows.retain(|row| row.erased_at.is_none());
        if rows.is_empty() {
            // Leaves a mark for the entries that are still on their way.
            rows.push(Key::generate(self.db.sealer(), home, holder)?.1);
        }
        let hold = &self.config.legal_hold;
        if hold.covers(home) || rows.iter().any(|row| hold.covers(&row.tenant_id)) {
            let detail = "the audit log is under a legal hold, so nothing can be erased from it";
            return Err(domain::Error::conflict(detail).into());
        }
        self.destroy(tx, rows).await
    }

    /// Erases the details in entries without an actor from before `day`.
    pub(super) async fn erase_strangers(
        &self,
        tx: &mut PgConnection,
        day: NaiveDate,
    ) -> Result<()> {
        let mut rows = KeyRow::live_between(tx, STRANGERS, &strangers(day)).await?;
        rows.retain(|row| !self.config.legal_hold.covers(&row.tenant_id));
        // A row that was altered to look expired no longer opens.
        rows.retain(|row| row.open(self.db.sealer()).is_some());
        self.destroy(tx, rows).await
    }

    async fn destroy(&self, tx: &mut PgConnection, mut rows: Vec<KeyRow>) -> Result<()> {
        let now = time::now();
        rows.iter_mut().try_for_each(|row| row.erase(self.db.sealer(), now))?;
        Ok(KeyRow::save(tx, &rows).await?)
    }
}
