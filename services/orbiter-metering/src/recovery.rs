//! What a restore means for quota, meters and budgets. The other services say what is held.

use domain::{ClusterId, NodeId, OrderId, Owner, ProjectId, TenantId, VolumeId};
use sqlx::types::Json;
use store::{
    Database, Postgres, Result, Transaction,
    hold::Gap,
    postgres::{Tx, column},
};

use crate::{Config, model::budget::Action, store::MIGRATIONS};

/// Everything that is held, by anyone.
#[derive(Default)]
pub struct Holdings {
    pub nodes: Vec<NodeShare>,
    pub clusters: Vec<(Owner, ClusterId)>,
    pub storage: Vec<StorageShare>,
    /// The nodes whose end is still to be announced, whether or not they have a share.
    pub unended_nodes: Vec<NodeId>,
}

pub struct NodeShare {
    pub id: NodeId,
    pub order_id: OrderId,
    pub owner: Owner,
    pub gpus: u32,
    pub vcpus: u32,
}

pub struct StorageShare {
    pub order_id: OrderId,
    pub tenant_id: TenantId,
    /// `None` for the tenant's directory.
    pub volume: Option<(ProjectId, VolumeId)>,
    pub gb: u64,
}

pub struct Recovery {
    db: Postgres,
    /// The tenants whose nodes are released when their money is gone.
    pub releasing: Vec<TenantId>,
}

impl Recovery {
    pub async fn compare(config: &Config) -> anyhow::Result<Self> {
        let db = Postgres::connect(&config.database, &MIGRATIONS).await?;
        let releasing = sqlx::query_scalar::<_, String>(
            "SELECT DISTINCT tenant_id FROM budgets WHERE terms -> 'action' ? 'RELEASE'",
        );
        let releasing = releasing.fetch_all(db.pool()).await?;
        Ok(Self { releasing: releasing.iter().map(|id| id.parse()).collect::<Result<_, _>>()?, db })
    }

    /// A tenant may end up above a limit that was raised since. It then orders nothing more.
    pub async fn accept(&self, gap: Gap, held: &Holdings) -> anyhow::Result<()> {
        let mut tx = self.db.begin().await?;
        replace_node_shares(&mut tx, &held.nodes).await?;
        replace_cluster_shares(&mut tx, &held.clusters).await?;
        replace_storage_shares(&mut tx, &held.storage).await?;
        stop_orphaned_meters(&mut tx, gap, held).await?;
        // A top-up that was lost must not cost a tenant its nodes.
        let only_block = sqlx::query(
            "UPDATE budgets SET terms = terms || jsonb_build_object('action', $1::jsonb)
             WHERE terms -> 'action' ? 'RELEASE'",
        );
        only_block.bind(Json(Action::Block)).execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    }
}

async fn replace_node_shares(tx: &mut Tx, nodes: &[NodeShare]) -> Result<()> {
    sqlx::query("DELETE FROM shares").execute(&mut **tx).await?;
    sqlx::query(
        "WITH held AS (
             SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::int8[], $6::int8[])
                 AS h (tenant_id, node_id, order_id, project_id, gpus, vcpus)
             WHERE tenant_id IN (SELECT tenant_id FROM accounts)
         ), ordered AS (
             INSERT INTO orders SELECT DISTINCT tenant_id, order_id, false FROM held
             ON CONFLICT DO NOTHING
         )
         INSERT INTO shares (tenant_id, node_id, order_id, project_id, gpus, vcpus)
         SELECT * FROM held ON CONFLICT DO NOTHING",
    )
    .bind(column(nodes, |it| it.owner.tenant_id.as_str()))
    .bind(column(nodes, |it| it.id.as_str()))
    .bind(column(nodes, |it| it.order_id.as_str()))
    .bind(column(nodes, |it| it.owner.project_id.as_str()))
    .bind(column(nodes, |it| i64::from(it.gpus)))
    .bind(column(nodes, |it| i64::from(it.vcpus)))
    .execute(&mut **tx)
    .await?;
    Ok(())
}

async fn replace_cluster_shares(tx: &mut Tx, clusters: &[(Owner, ClusterId)]) -> Result<()> {
    let give_back = "UPDATE cluster_shares SET project_id = NULL WHERE project_id IS NOT NULL";
    sqlx::query(give_back).execute(&mut **tx).await?;
    sqlx::query(
        "INSERT INTO cluster_shares SELECT * FROM unnest($1::text[], $2::text[], $3::text[])
         ON CONFLICT (tenant_id, cluster_id) DO UPDATE SET project_id = excluded.project_id",
    )
    .bind(column(clusters, |(owner, _)| owner.tenant_id.as_str()))
    .bind(column(clusters, |(_, id)| id.as_str()))
    .bind(column(clusters, |(owner, _)| owner.project_id.as_str()))
    .execute(&mut **tx)
    .await?;
    Ok(())
}

async fn replace_storage_shares(tx: &mut Tx, storage: &[StorageShare]) -> Result<()> {
    let give_back = "UPDATE storage_orders SET gb = NULL WHERE gb IS NOT NULL";
    sqlx::query(give_back).execute(&mut **tx).await?;
    sqlx::query(
        "INSERT INTO storage_orders
         SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::int8[])
         ON CONFLICT (tenant_id, order_id) DO UPDATE
         SET (project_id, volume_id, gb) = (excluded.project_id, excluded.volume_id, excluded.gb)",
    )
    .bind(column(storage, |it| it.tenant_id.as_str()))
    .bind(column(storage, |it| it.order_id.as_str()))
    .bind(column(storage, |it| it.volume.as_ref().map(|ids| ids.0.as_str())))
    .bind(column(storage, |it| it.volume.as_ref().map(|ids| ids.1.as_str())))
    .bind(column(storage, |it| i64::try_from(it.gb).unwrap_or(i64::MAX)))
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Where this database is newer than the others, it has leases whose end nobody would announce.
/// The version stays, so an end that still waits in an outbox corrects this one.
async fn stop_orphaned_meters(tx: &mut Tx, gap: Gap, held: &Holdings) -> Result<()> {
    let nodes = held.unended_nodes.iter().map(NodeId::as_str);
    let unended = Vec::from_iter(nodes.chain(held.clusters.iter().map(|(_, id)| id.as_str())));
    sqlx::query(
        "UPDATE usage_records SET ends_at = greatest(starts_at, $1)
         WHERE ends_at IS NULL AND kind IN ('NODE', 'CLUSTER')
           AND record_id NOT IN (SELECT unnest($2::text[]))",
    )
    .bind(gap.since)
    .bind(unended)
    .execute(&mut **tx)
    .await?;
    Ok(())
}
