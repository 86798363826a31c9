//! Checks the log against its signatures, and against what was kept outside the database.

use std::ops::RangeInclusive;

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use secrecy::ExposeSecret;
use sqlx::{Connection, FromRow, PgConnection, QueryBuilder, Row};
use store::{Sealer, postgres::connect_primary};

use super::{
    Checkpoint, Config, Damage, EVERY_TENANT, PublicKey, chain::Link, export::Bucket, head::Head,
    personal::Details, records::Keyed, set_wall,
};

/// What an auditor kept from earlier runs. A database that was put back to an earlier state agrees
/// with itself, so only this and the export can show it.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub public_key: Option<PublicKey>,
    pub checkpoints: Vec<Checkpoint>,
}

/// A log in which nothing was found.
#[derive(Debug)]
pub struct Summary {
    pub public_key: PublicKey,
    /// The numbers of the records in the database. Retention removed those before them.
    pub records: RangeInclusive<i64>,
    /// How many of them had their personal details erased.
    pub erased: u64,
    /// `None` without an export.
    pub exported: Option<RangeInclusive<i64>>,
    /// How many of the auditor's checkpoints lie before the oldest record, and so prove little.
    pub outdated: usize,
    /// For the next run.
    pub checkpoint: Checkpoint,
}

/// Only reads, and from one snapshot. The error is a [`Damage`] if it found any.
pub async fn verify(
    database: &store::Config,
    config: &Config,
    evidence: &Evidence,
) -> anyhow::Result<Summary> {
    let sealer = &Sealer::new(database)?;
    let connection = connect_primary(database.url.expose_secret(), "gpuaas audit").await;
    let mut connection = connection.context("cannot reach `database.url`")?;

    // The service works on meanwhile. In this order, the bucket holds all that the first head calls
    // exported, and the snapshot all that the bucket holds.
    let first = Head::read(&mut connection, sealer).await?;
    let public_key = first.signer.public_key();
    ensure!(evidence.public_key.is_none_or(|it| it == public_key), Damage::Replaced);
    let export = match &config.export {
        Some(settings) => Some(Export::read(&Bucket::new(settings)?, &public_key).await?),
        None => None,
    };
    let mut tx = connection.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
    set_wall(&mut tx, EVERY_TENANT).await?;
    let head = Head::read(&mut tx, sealer).await?;

    let mut signed = stored_checkpoints(&mut tx, &public_key).await?;
    for checkpoint in &evidence.checkpoints {
        signed.push(checkpoint.check(&public_key).context("in the checkpoints that were given")?);
    }
    signed.extend(export.iter().flat_map(|export| &export.links));
    let erased = walk(&mut tx, sealer, &head, signed).await?;
    if let Some(export) = &export {
        export.covers(head.pruned.seq + 1..=first.exported)?;
    }

    Ok(Summary {
        public_key,
        records: head.pruned.seq + 1..=head.last.seq,
        erased,
        exported: export.map(|export| export.records()),
        outdated: evidence.checkpoints.iter().filter(|it| it.link.seq < head.pruned.seq).count(),
        checkpoint: Checkpoint::sign(&head.signer, head.last),
    })
}

/// Checks the export without the database, and returns the numbers of its records.
pub async fn verify_export(
    config: &Config,
    key: &PublicKey,
) -> anyhow::Result<RangeInclusive<i64>> {
    let settings = config.export.as_ref().context("the settings have no [audit.export] section")?;
    let records = Export::read(&Bucket::new(settings)?, key).await?.records();
    ensure!(!records.is_empty(), "the bucket holds no export under that prefix");
    Ok(records)
}

async fn stored_checkpoints(tx: &mut PgConnection, key: &PublicKey) -> anyhow::Result<Vec<Link>> {
    let mut rows = sqlx::query("SELECT * FROM audit_checkpoints").fetch(tx);
    let mut links = Vec::new();
    while let Some(row) = rows.try_next().await? {
        let damage = Damage::Checkpoint(row.try_get("seq")?);
        links.push(Checkpoint::from_row(&row).map_err(|_| damage)?.check(key)?);
    }
    Ok(links)
}

/// Follows the whole table through every signed link, and counts the erased records.
async fn walk(
    tx: &mut PgConnection,
    sealer: &Sealer,
    head: &Head,
    mut signed: Vec<Link>,
) -> anyhow::Result<u64> {
    signed.push(head.last);
    signed.retain(|link| link.seq >= head.pruned.seq);
    signed.sort_by_key(|link| link.seq);
    let mut signed = signed.into_iter().peekable();

    let mut query = QueryBuilder::new(Keyed::SELECT);
    let mut rows = query.push(" ORDER BY seq").build().fetch(tx);
    let (mut at, mut sound_through, mut erased) = (head.pruned, head.pruned.seq, 0);
    loop {
        while let Some(link) = signed.next_if(|link| link.seq == at.seq) {
            ensure!(link == at, Damage::Rewritten(sound_through + 1..=at.seq));
            if signed.peek().is_none_or(|next| next.seq > at.seq) {
                sound_through = at.seq;
            }
        }
        let Some(row) = rows.try_next().await? else { break };
        let seq = row.try_get("seq")?;
        ensure!(seq <= head.last.seq, Damage::Inserted(seq));
        let keyed = Keyed::from_row(&row).map_err(|_| Damage::Altered(seq))?;
        at.follow(&keyed.record)?;
        match keyed.details(sealer) {
            Details::Kept(_) => {}
            Details::Erased => erased += 1,
            Details::Damaged => return Err(Damage::Key(seq).into()),
        }
    }
    match signed.last() {
        Some(unreached) => Err(Damage::Truncated(at.seq + 1..=unreached.seq).into()),
        None => Ok(erased),
    }
}

/// An export whose objects are whole, and follow each other.
struct Export {
    /// Where it starts, then where each object ends.
    links: Vec<Link>,
}

impl Export {
    async fn read(bucket: &Bucket, key: &PublicKey) -> anyhow::Result<Self> {
        let mut links = Vec::<Link>::new();
        for object in bucket.list().await? {
            let segment = bucket.read(&object, key).await?;
            let after = segment.after();
            match links.last() {
                None => links.push(after),
                Some(&end) if end == after => {}
                Some(end) if end.seq < after.seq => {
                    return Err(Damage::Unexported(end.seq + 1..=after.seq).into());
                }
                Some(_) => {
                    let context = format!("in the exported object {}", object.location);
                    return Err(Damage::Object).context(context);
                }
            }
            links.push(segment.end());
        }
        Ok(Self { links })
    }

    fn records(&self) -> RangeInclusive<i64> {
        let seq = |link: Option<&Link>| link.map_or(0, |link| link.seq);
        seq(self.links.first()) + 1..=seq(self.links.last())
    }

    fn covers(&self, owed: RangeInclusive<i64>) -> Result<(), Damage> {
        let ((first, last), (from, to)) = (self.records().into_inner(), owed.into_inner());
        let gaps = [from..=to.min(first - 1), from.max(last + 1)..=to];
        gaps.into_iter()
            .find(|gap| !gap.is_empty())
            .map_or(Ok(()), |it| Err(Damage::Unexported(it)))
    }
}
