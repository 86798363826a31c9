//! Sums over usage records. The database adds up whole records; only the model cuts one.

use domain::{Scope, page::Page, time::Time};
use futures::TryStreamExt;
use sqlx::{
    PgConnection, Postgres, Row,
    postgres::{PgArguments, PgRow},
    query::Query,
    types::Json,
};
use store::{Result, postgres::Tx};

use super::{tenant, typed, typed_optional};
use crate::model::{
    meter::{Count, Counts, Kind, Meter},
    record::{Labels, Stretch},
    report::{Cohort, Sum},
    window::{Partition, Window},
};

#[derive(Clone, Copy, strum::IntoStaticStr)]
pub enum GroupBy<'a> {
    Project,
    Resource,
    Flavor,
    Label(&'a str),
}

/// Which records count, and what they are grouped by.
pub struct Selection<'a> {
    pub scope: &'a Scope,
    pub window: Window,
    /// What is still held counts up to here.
    pub now: Time,
    /// Empty for all.
    pub kinds: &'a [Kind],
    pub resource: Option<&'a str>,
    pub labels: &'a Labels,
    pub group_by: Option<GroupBy<'a>>,
}

/// Puts the records of a [`Selection`], each with its group's key, before a query.
macro_rules! selected {
    ($query:literal) => {
        concat!(
            "WITH selected AS (
                 SELECT *, coalesce(ends_at, $5) AS until, coalesce(CASE $9
                     WHEN 'Project' THEN project_id WHEN 'Resource' THEN resource_id
                     WHEN 'Flavor' THEN flavor WHEN 'Label' THEN labels ->> $10 END, '') AS key
                 FROM usage_records
                 WHERE tenant_id = $1 AND ($2::text[] IS NULL OR project_id = ANY($2))
                     AND coalesce(ends_at, 'infinity') > $3
                     AND greatest(starts_at, $3) < least(coalesce(ends_at, $5), $4)
                     AND ($6::text[] IS NULL OR kind = ANY($6))
                     AND ($7::text IS NULL OR resource_id = $7)
                     AND ($8::jsonb IS NULL OR labels @> $8)) ",
            $query
        )
    };
}

impl Selection<'_> {
    fn query(&self, statement: &'static str) -> Result<Query<'static, Postgres, PgArguments>> {
        let kinds: Vec<&str> = self.kinds.iter().map(Into::into).collect();
        let label_key = if let Some(GroupBy::Label(key)) = self.group_by { key } else { "" };
        // Planned afresh each time, since tenants differ so much in size.
        Ok(sqlx::query(statement)
            .persistent(false)
            .bind(tenant(self.scope)?)
            .bind(self.scope.project_ids())
            .bind(self.window.from)
            .bind(self.window.to)
            .bind(self.now)
            .bind(Some(kinds).filter(|kinds| !kinds.is_empty()))
            .bind(self.resource)
            .bind((!self.labels.is_empty()).then_some(Json(self.labels)))
            .bind(self.group_by.map(<&str>::from))
            .bind(label_key))
    }

    /// One page of the groups' keys. A page goes by [`page_key`].
    pub async fn groups(&self, db: &mut PgConnection, page: &Page) -> Result<Vec<String>> {
        let query = self.query(selected!(
            "SELECT DISTINCT key FROM selected WHERE $11 = '' OR key > $12 ORDER BY key LIMIT $13"
        ))?;
        let after = page.after.get(1..).and_then(|key| hex::decode(key).ok()).unwrap_or_default();
        let after = String::from_utf8_lossy(&after).replace('\0', "");
        let rows =
            query.bind(&page.after).bind(after).bind(page.fetch_limit()).fetch_all(db).await?;
        rows.iter().map(|row| Ok(row.try_get("key")?)).collect()
    }

    /// Hands over sums that can be cut exactly at the bounds of `parts`. Only `groups` are told
    /// apart, or without them all.
    pub async fn sums(
        &self,
        db: &mut PgConnection,
        parts: &Partition,
        groups: Option<&[String]>,
        mut take: impl FnMut(Sum),
    ) -> Result<()> {
        // A measured record that reaches beyond its part stays alone, to be spread over its own span.
        // A float holds a time in milliseconds exactly, and is much quicker than a numeric.
        let query = self.query(selected!(
            "SELECT kind, project_id, gpus, vcpus,
                 CASE WHEN $12::text[] IS NULL OR key = ANY($12) THEN key END AS shown,
                 min(starts_at) AS starts_at, max(until) AS ends_at, count(*) AS records,
                 sum(count)::text AS count,
                 sum((1000 * date_part('epoch', starts_at))::int8)::text AS starts,
                 sum(coalesce(millis, (1000 * extract(epoch FROM until - starts_at))::int8))::text AS millis
             FROM selected, LATERAL (SELECT width_bucket(starts_at, $11::timestamptz[]) AS first,
                 width_bucket(until - interval '1 ms', $11) AS last) AS parts
             GROUP BY 1, 2, 3, 4, 5, first, last,
                 CASE WHEN kind NOT IN ('NODE', 'CLUSTER') AND first <> last THEN record_id END"
        ))?;
        let mut rows = query.bind(parts.bounds()).bind(groups).fetch(db);
        while let Some(row) = rows.try_next().await? {
            read_sums(&row, parts, &mut take)?;
        }
        Ok(())
    }
}

/// Never empty and never a control character, though a group's key may be either.
pub fn page_key(group: &str) -> String {
    format!("={}", hex::encode(group))
}

/// The planner cannot know that a sum has few groups, and would sort a large tenant's records on disk.
pub async fn snapshot(db: &store::Postgres) -> Result<Tx> {
    let mut tx = super::books::snapshot(db).await?;
    sqlx::query("SET LOCAL enable_sort = off").execute(&mut *tx).await?;
    Ok(tx)
}

fn read_sums(row: &PgRow, parts: &Partition, mut take: impl FnMut(Sum)) -> Result<()> {
    let kind: Kind = typed(row, "kind")?;
    let span = Window { from: row.try_get("starts_at")?, to: row.try_get("ends_at")? };
    let pieces = if matches!(kind, Kind::Node | Kind::Cluster) {
        let records = row.try_get::<i64, _>("records")?.into();
        Cohort { span, records, starts: typed(row, "starts")?, millis: typed(row, "millis")? }
            .pieces(parts)
    } else {
        vec![(span, typed(row, "count")?)]
    };
    for (span, count) in pieces {
        let mut counts = Counts::default();
        counts[Meter::GpuHours] = count * Count::from(row.try_get::<i64, _>("gpus")?);
        counts[Meter::CpuHours] = count * Count::from(row.try_get::<i64, _>("vcpus")?);
        counts[kind.meter()] = count;
        let (project_id, group) = (typed_optional(row, "project_id")?, row.try_get("shown")?);
        take(Sum { kind, project_id, group, stretch: Stretch { span, counts } });
    }
    Ok(())
}
