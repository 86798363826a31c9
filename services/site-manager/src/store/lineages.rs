//! Ending certificates, and saying which have ended.

use std::time::Duration;

use domain::{LineageId, time};
use pki::Fingerprint;
use sqlx::{PgConnection, PgPool};
use store::{Error, Result};

use super::hierarchy;

/// A connection may outlast its server's certificate by a few minutes.
const LISTED_AFTER_EXPIRY: Duration = Duration::from_mins(10);

/// What to revoke.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Lineage(&'a LineageId),
    Holder(&'a str),
}

/// Returns how many unexpired certificates that ended.
pub async fn revoke(tx: &mut PgConnection, target: Target<'_>, reason: &str) -> Result<u32> {
    let (lineage_id, holder) = match target {
        Target::Lineage(id) => (Some(id), None),
        Target::Holder(holder) => (None, Some(holder)),
    };
    let (lineages, certificates): (i64, i64) = sqlx::query_as(
        "WITH ended AS (
             UPDATE lineages SET ended_at = now(), ending = 'REVOKED', reason = $3
             WHERE (lineage_id = $1 OR holder = $2) AND ending IS DISTINCT FROM 'REVOKED'
             RETURNING lineage_id)
         SELECT (SELECT count(*) FROM ended),
                (SELECT count(*) FROM certificates JOIN ended USING (lineage_id) WHERE not_after > now())",
    )
    .bind(lineage_id)
    .bind(holder)
    .bind(reason)
    .fetch_one(&mut *tx)
    .await?;
    if lineages > 0 {
        hierarchy::announce(tx).await?;
    }
    Ok(certificates.try_into().unwrap_or(u32::MAX))
}

/// These stay off the list of revocations, which would grow by every lease there ever was. The
/// listeners that admit agents check the lease, or the cluster, themselves.
pub async fn end_leases(db: &PgPool, holders: &[String]) -> Result<()> {
    let query = sqlx::query(
        "UPDATE lineages SET ended_at = now(), ending = 'LEASE_ENDED'
         WHERE holder = ANY($1) AND ending IS NULL",
    );
    query.bind(holders).execute(db).await?;
    Ok(())
}

/// What listeners must refuse. A key stays listed past its certificate's expiry, since an outside
/// tool may sign it again.
pub async fn revoked(db: &PgPool) -> Result<Vec<Fingerprint>> {
    let query = sqlx::query_scalar(
        "SELECT certificate_id FROM certificates JOIN lineages USING (lineage_id)
         WHERE ending = 'REVOKED' AND not_after > $1 AND kind = 'SITE'
         UNION SELECT binding FROM revoked_bindings ORDER BY 1",
    );
    let ids: Vec<String> = query.bind(time::now() - LISTED_AFTER_EXPIRY).fetch_all(db).await?;
    ids.iter().map(|id| id.parse().map_err(Error::broken)).collect()
}

/// The live lineages of the sites in one store, with their holders. Those younger than `age` are
/// left out, since their handshake may still be under way.
pub async fn of_sites(
    db: &PgPool,
    site_store: &str,
    age: Duration,
) -> Result<Vec<(LineageId, String)>> {
    let query = sqlx::query_as(
        "SELECT lineage_id, holder FROM lineages
         WHERE site_store = $1 AND ending IS NULL AND began_at < now() - $2",
    );
    Ok(query.bind(site_store).bind(age).fetch_all(db).await?)
}

/// The ids and serials of revoked certificates whose outside issuer has yet to hear of it.
pub async fn untold(db: &PgPool) -> Result<Vec<(String, String)>> {
    let query = sqlx::query_as(
        "SELECT certificate_id, serial FROM certificates JOIN lineages USING (lineage_id)
         WHERE ending = 'REVOKED' AND is_outside AND not_after > now() LIMIT 1000",
    );
    Ok(query.fetch_all(db).await?)
}

pub async fn mark_told(db: &PgPool, certificate_id: &str) -> Result<()> {
    let query = sqlx::query("UPDATE certificates SET is_outside = false WHERE certificate_id = $1");
    query.bind(certificate_id).execute(db).await?;
    Ok(())
}
