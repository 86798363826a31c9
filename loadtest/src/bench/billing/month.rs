//! A month in which every node was held throughout, in many leases. No API enters the past, so it
//! is written straight into metering's database.

use anyhow::{Context, Result};
use chrono::{Datelike, Months, NaiveDate, NaiveTime, Utc};
use rust_decimal::Decimal;

use crate::{audit::stores::Stores, bench::cloud::PROJECT, site::Site};

const LEASES_PER_NODE: u32 = 100;
const NODES_PER_TENANT: u32 = 100;
/// Eight GPUs at dev mode's price.
const PRICE_OF_A_NODE_HOUR: u32 = 24;

pub struct Month {
    pub from: NaiveDate,
    pub to: NaiveDate,
    /// With their nodes. The first has a tenth of them all.
    pub tenants: Vec<(String, u32)>,
}

impl Month {
    pub fn last(nodes: u32) -> Result<Self> {
        let to = Utc::now().date_naive().with_day(1).context("a month has no first day")?;
        let others = (nodes / 10..nodes).step_by(NODES_PER_TENANT as usize);
        let sizes =
            [nodes / 10].into_iter().chain(others.map(|taken| NODES_PER_TENANT.min(nodes - taken)));
        let tenants = sizes.enumerate().map(|(number, size)| (format!("tenant-{number}"), size));
        Ok(Self { from: to - Months::new(1), to, tenants: tenants.collect() })
    }

    pub fn period(&self) -> String {
        self.from.format("%Y-%m").to_string()
    }

    pub fn records(&self) -> u32 {
        self.tenants.iter().map(|(id, _)| self.leases(id)).sum()
    }

    pub fn leases(&self, tenant_id: &str) -> u32 {
        self.nodes(tenant_id) * LEASES_PER_NODE
    }

    pub fn node_hours(&self, tenant_id: &str) -> Decimal {
        Decimal::from((self.to - self.from).num_hours()) * Decimal::from(self.nodes(tenant_id))
    }

    pub fn cost(&self, tenant_id: &str) -> Decimal {
        self.node_hours(tenant_id) * Decimal::from(PRICE_OF_A_NODE_HOUR)
    }

    fn nodes(&self, tenant_id: &str) -> u32 {
        self.tenants.iter().find(|(id, _)| id == tenant_id).map_or(0, |(_, nodes)| *nodes)
    }

    /// In the order of time, so that each tenant's records lie scattered among the others'.
    pub async fn store(&self, site: &Site) -> Result<()> {
        eprintln!("Storing {} leases", self.records());
        let mut db = Stores::locate(site).await?.postgres("orbiter-metering").await?;
        let (ids, sizes): (Vec<_>, Vec<_>) =
            self.tenants.iter().map(|(id, nodes)| (id.as_str(), i64::from(*nodes))).unzip();
        let [from, to] = [self.from, self.to].map(|day| day.and_time(NaiveTime::MIN).and_utc());
        let insert = sqlx::query(
            "WITH changes AS (
                 SELECT tenant_id, node, turn, $3 + ($4 - $3) * turn / $5 + interval '1 ms' * CASE
                     WHEN turn IN (0, $5) THEN 0 ELSE hashtext(tenant_id || node || turn) % 10000000 END AS at
                 FROM unnest($1::text[], $2::int8[]) AS t (tenant_id, nodes),
                     generate_series(1, nodes) AS node, generate_series(0, $5) AS turn
             ), leases AS (
                 SELECT *, lead(at) OVER (PARTITION BY tenant_id, node ORDER BY turn) AS until,
                     gen_random_uuid()::text AS id
                 FROM changes
             )
             INSERT INTO usage_records (record_id, version, kind, tenant_id, project_id, resource_id,
                 flavor, labels, starts_at, ends_at, machine_id, gpus, vcpus, count)
             SELECT id, 1, 'NODE', tenant_id, $6, id, 'h100-8', jsonb_build_object('team', 'team-' || node % 10),
                 at, until, tenant_id || '-' || node, 8, 224, 0
             FROM leases WHERE turn < $5 ORDER BY at",
        );
        let insert = insert.bind(ids).bind(sizes).bind(from).bind(to);
        insert.bind(i64::from(LEASES_PER_NODE)).bind(PROJECT).execute(&mut db).await?;
        // As the server would have done by itself in the course of a month.
        sqlx::raw_sql("VACUUM ANALYZE usage_records").execute(&mut db).await?;
        Ok(())
    }
}
