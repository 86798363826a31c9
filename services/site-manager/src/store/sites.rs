//! Sites in PostgreSQL.

use domain::{SiteId, SiteProvider, page::Page};
use sqlx::{
    PgPool,
    types::{Json, Uuid},
};
use store::{Error, Result};

use super::{Filter, SiteStore, Stored};
use crate::model::{Site, Status};

pub struct Table(pub PgPool);

#[derive(sqlx::FromRow)]
struct Row {
    site_id: SiteId,
    version: Uuid,
    name: String,
    provider: Option<SiteProvider>,
    fc_org: String,
    status: Json<Status>,
}

impl From<Row> for Stored {
    fn from(Row { site_id: id, version, name, provider, fc_org, status }: Row) -> Self {
        Self {
            site: Site { id, name, provider, fc_org, status: status.0 },
            version: version.to_string(),
        }
    }
}

#[tonic::async_trait]
impl SiteStore for Table {
    fn place(&self) -> String {
        "database".to_owned()
    }

    async fn create(&self, site: &Site) -> Result<()> {
        sqlx::query("INSERT INTO sites (site_id, name, provider, fc_org, status) VALUES ($1, $2, $3, $4, $5)")
            .bind(&site.id)
            .bind(&site.name)
            .bind(&site.provider)
            .bind(&site.fc_org)
            .bind(Json(&site.status))
            .execute(&self.0)
            .await?;
        Ok(())
    }

    async fn get(&self, id: &SiteId) -> Result<Option<Stored>> {
        let query = sqlx::query_as::<_, Row>("SELECT * FROM sites WHERE site_id = $1");
        Ok(query.bind(id).fetch_optional(&self.0).await?.map(Stored::from))
    }

    async fn list(&self, filter: &Filter, page: &Page) -> Result<Vec<Site>> {
        let rows: Vec<Row> = sqlx::query_as(
            "SELECT * FROM sites
             WHERE site_id > $1 AND ($2::text IS NULL OR provider = $2)
               AND ($3::text IS NULL OR status ->> 'state' = $3)
             ORDER BY site_id LIMIT $4",
        )
        .bind(&page.after)
        .bind(&filter.provider)
        .bind(filter.state.map(|state| state.to_string()))
        .bind(page.fetch_limit())
        .fetch_all(&self.0)
        .await?;
        Ok(rows.into_iter().map(|row| Stored::from(row).site).collect())
    }

    async fn update(&self, read: &Stored, status: &Status) -> Result<()> {
        let done = sqlx::query(
            "UPDATE sites SET status = $3, version = DEFAULT WHERE site_id = $1 AND version = $2::uuid",
        )
        .bind(&read.site.id)
        .bind(&read.version)
        .bind(Json(status))
        .execute(&self.0)
        .await?;
        if done.rows_affected() == 1 { Ok(()) } else { Err(Error::Contended) }
    }

    async fn delete(&self, id: &SiteId) -> Result<()> {
        sqlx::query("DELETE FROM sites WHERE site_id = $1").bind(id).execute(&self.0).await?;
        Ok(())
    }
}
