//! The record of every certificate that was issued.

use std::time::Duration;

use domain::{Identity, LineageId, page::Page, time::Time};
use mesh::context::Origin;
use pki::{Fingerprint, Leaf};
use proto::site::v1::{CertificateKind, CertificateState};
use sqlx::{PgExecutor, PgPool};
use store::{Error, Result};

/// Longer than any grace period.
const KEPT_AFTER_EXPIRY: Duration = Duration::from_hours(24 * 400);

/// Whose a certificate is, and which others it stands and falls with.
#[derive(Clone, Debug)]
pub struct Lineage {
    pub id: LineageId,
    pub kind: CertificateKind,
    pub holder: String,
    /// For a site: [`SiteStore::place`](super::SiteStore::place).
    pub site_store: Option<String>,
}

pub struct Entry<'a> {
    pub lineage: &'a Lineage,
    pub leaf: &'a Leaf,
    pub chain: Option<&'a str>,
    pub is_outside: bool,
    pub requested_by: &'a str,
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Issued {
    pub certificate_id: String,
    pub lineage_id: LineageId,
    pub serial: String,
    pub issuer: String,
    pub holder: String,
    pub requested_by: String,
    pub recorded_at: Time,
    pub not_after: Time,
    pub ended_at: Option<Time>,
    pub reason: Option<String>,
    kind: String,
    state: String,
}

#[derive(Debug, Default)]
pub struct Filter {
    pub kind: CertificateKind,
    pub state: CertificateState,
    pub holder: Option<String>,
    pub serial: Option<String>,
    /// These two look only at each holder's latest certificate.
    pub issuers: Option<Vec<String>>,
    pub expires_before: Option<Time>,
}

const KIND: &str = "CERTIFICATE_KIND_";
const STATE: &str = "CERTIFICATE_STATE_";

impl Lineage {
    /// The one that follows from a holder and its key. `otherwise` is the kind of one without a mesh
    /// identity.
    pub fn of(leaf: &Leaf, otherwise: CertificateKind) -> Result<Self> {
        let kind = match leaf.identity {
            Some(Identity::Service(_)) => CertificateKind::Service,
            Some(Identity::Node(_)) => CertificateKind::Node,
            Some(Identity::Cluster(_)) => CertificateKind::Cluster,
            Some(Identity::Site(_)) => CertificateKind::Site,
            Some(Identity::Portal) => CertificateKind::Portal,
            Some(Identity::Client(_)) => CertificateKind::Client,
            None => otherwise,
        };
        let holder = leaf.holder();
        Ok(Self { id: Self::id_of(&holder, leaf.key)?, kind, holder, site_store: None })
    }

    pub fn id_of(holder: &str, key: Fingerprint) -> Result<LineageId> {
        Fingerprint::of_binding(key, holder).to_string().parse().map_err(Error::broken)
    }
}

impl Issued {
    pub fn kind(&self) -> CertificateKind {
        kind(&self.kind)
    }

    pub fn state(&self) -> CertificateState {
        CertificateState::from_str_name(&format!("{STATE}{}", self.state)).unwrap_or_default()
    }

    pub fn lineage(&self) -> Lineage {
        let (id, holder) = (self.lineage_id.clone(), self.holder.clone());
        Lineage { id, kind: self.kind(), holder, site_store: None }
    }
}

/// The word that the tables hold for an enum's value. Zero has none.
fn word(name: &'static str, prefix: &str) -> Option<&'static str> {
    name.strip_prefix(prefix).filter(|&word| word != "UNSPECIFIED")
}

fn kind(word: &str) -> CertificateKind {
    CertificateKind::from_str_name(&format!("{KIND}{word}")).unwrap_or_default()
}

/// Every kind, as the tables write it.
pub fn kinds() -> impl Iterator<Item = &'static str> {
    let kinds = (1..).map_while(|number| CertificateKind::try_from(number).ok());
    kinds.filter_map(|kind| word(kind.as_str_name(), KIND))
}

/// Says whether the lineage and the key are alive. If not, nothing is recorded, and nothing may be handed out.
pub async fn record(db: impl PgExecutor<'_>, entry: &Entry<'_>) -> Result<bool> {
    let Entry { lineage, leaf, .. } = entry;
    // The update takes the row's lock, which orders this before or after a revocation.
    let alive = sqlx::query_scalar(
        "WITH lineage AS (
             INSERT INTO lineages (lineage_id, kind, holder, site_store) SELECT $1, $2, $3, $4
             WHERE NOT EXISTS (SELECT FROM revoked_bindings WHERE binding = $13)
             ON CONFLICT (lineage_id) DO UPDATE SET lineage_id = $1 RETURNING ending),
         certificate AS (
             INSERT INTO certificates (certificate_id, lineage_id, serial, issuer, chain,
                                       is_outside, requested_by, correlation_id, not_after, binding)
             SELECT $5, $1, $6, $7, $8, $9, $10, $11, $12, $13 FROM lineage WHERE ending IS NULL
             ON CONFLICT DO NOTHING)
         SELECT EXISTS (SELECT FROM lineage WHERE ending IS NULL)",
    )
    .bind(&lineage.id)
    .bind(word(lineage.kind.as_str_name(), KIND))
    .bind(&lineage.holder)
    .bind(&lineage.site_store)
    .bind(leaf.fingerprint.to_string())
    .bind(&leaf.serial)
    .bind(&leaf.issuer)
    .bind(entry.chain)
    .bind(entry.is_outside)
    .bind(entry.requested_by)
    .bind(Origin::current().correlation_id)
    .bind(leaf.not_after)
    .bind(leaf.binding().to_string());
    Ok(alive.fetch_one(db).await?)
}

pub async fn find(db: impl PgExecutor<'_>, id: &Fingerprint) -> Result<Option<Issued>> {
    let query = sqlx::query_as("SELECT * FROM inventory WHERE certificate_id = $1");
    Ok(query.bind(id.to_string()).fetch_optional(db).await?)
}

/// The last chain that was kept of a lineage that is alive.
pub async fn kept_chain(db: &PgPool, lineage_id: &LineageId) -> Result<Option<String>> {
    let query = sqlx::query_scalar(
        "SELECT chain FROM inventory WHERE lineage_id = $1 AND chain IS NOT NULL AND ended_at IS NULL
         ORDER BY recorded_at DESC LIMIT 1",
    );
    Ok(query.bind(lineage_id).fetch_optional(db).await?)
}

pub async fn list(db: &PgPool, filter: &Filter, page: &Page) -> Result<Vec<Issued>> {
    let query = sqlx::query_as(
        "SELECT * FROM inventory
         WHERE certificate_id > $1 AND ($2::text IS NULL OR kind = $2)
           AND ($3::text IS NULL OR state = $3) AND ($4::text IS NULL OR holder = $4)
           AND ($5::text IS NULL OR serial = $5) AND ($6::text[] IS NULL OR issuer = ANY($6))
           AND ($7::timestamptz IS NULL OR not_after < $7)
           AND ($6 IS NULL AND $7 IS NULL
                OR certificate_id IN (SELECT certificate_id FROM latest_certificates))
         ORDER BY certificate_id LIMIT $8",
    )
    .bind(&page.after)
    .bind(word(filter.kind.as_str_name(), KIND))
    .bind(word(filter.state.as_str_name(), STATE))
    .bind(&filter.holder)
    .bind(&filter.serial)
    .bind(&filter.issuers)
    .bind(filter.expires_before)
    .bind(page.fetch_limit());
    Ok(query.fetch_all(db).await?)
}

/// How long a holder may take to put a new certificate to use, on all its replicas and connections.
const CHANGEOVER: Duration = Duration::from_secs(15);

/// The kind of each holder that has nothing newer than a certificate of these issuers, which it can
/// still use or renew.
pub async fn holders(
    db: impl PgExecutor<'_>,
    issuers: &[String],
    grace: Duration,
) -> Result<Vec<CertificateKind>> {
    let query = sqlx::query_scalar(
        "SELECT kind FROM inventory held
         WHERE ended_at IS NULL AND issuer = ANY($1) AND not_after > $2 AND NOT EXISTS (
             SELECT FROM inventory newer
             WHERE (kind, holder) = (held.kind, held.holder) AND ended_at IS NULL
             AND recorded_at > held.recorded_at AND recorded_at < now() - $3)
         GROUP BY kind, holder",
    );
    let query = query.bind(issuers).bind(domain::time::now() - grace).bind(CHANGEOVER);
    let kinds: Vec<String> = query.fetch_all(db).await?;
    Ok(kinds.iter().map(|word| kind(word)).collect())
}

/// For each kind: how many holders there are, and when the first of their certificates expires.
pub async fn soonest_expiries(db: &PgPool, grace: Duration) -> Result<Vec<(String, i64, Time)>> {
    let query = sqlx::query_as(
        "SELECT kind, count(*), min(not_after) FROM latest_certificates WHERE not_after > $1
         GROUP BY kind",
    );
    Ok(query.bind(domain::time::now() - grace).fetch_all(db).await?)
}

pub async fn prune(db: &PgPool) -> Result<()> {
    let before = domain::time::now() - KEPT_AFTER_EXPIRY;
    sqlx::query("DELETE FROM certificates WHERE not_after < $1").bind(before).execute(db).await?;
    sqlx::query(
        "DELETE FROM lineages l WHERE began_at < $1
         AND NOT EXISTS (SELECT FROM certificates c WHERE c.lineage_id = l.lineage_id)",
    )
    .bind(before)
    .execute(db)
    .await?;
    Ok(())
}
