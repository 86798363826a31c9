//! What PostgreSQL itself enforces, should a query ever forget its scope.

use orbiter_auth::store::Store;
use serde_json::json;
use sqlx::{AssertSqlSafe, Postgres, Transaction};

use crate::fixture::{Site, two_tenants};

async fn behind(store: &Store, wall: &str) -> Transaction<'static, Postgres> {
    let mut tx = store.db().pool().begin().await.unwrap();
    let raise = sqlx::query("SELECT set_config('gpuaas.tenant', $1, true)");
    raise.bind(wall).execute(&mut *tx).await.unwrap();
    tx
}

/// The SQLSTATE of a statement that must fail.
async fn refusal(store: &Store, wall: &str, sql: String) -> String {
    let done = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *behind(store, wall).await).await;
    done.unwrap_err().as_database_error().unwrap().code().unwrap().into_owned()
}

#[tokio::test]
async fn every_table_with_a_tenant_has_forced_row_level_security() {
    let store = two_tenants().await;
    let tables: Vec<(String, bool)> = sqlx::query_as(
        "SELECT relname::text, row_security_active(pg_class.oid) FROM pg_class
         JOIN pg_attribute ON attrelid = pg_class.oid WHERE relkind = 'r' AND attname = 'tenant_id'",
    )
    .fetch_all(store.db().pool())
    .await
    .unwrap();
    assert!(tables.iter().any(|(name, _)| name == "account_keys"));
    assert_eq!(tables.iter().find(|(_, walled)| !walled), None);
}

#[tokio::test]
async fn a_query_without_a_filter_sees_only_its_side_of_the_wall() {
    let store = two_tenants().await;
    for (wall, expected) in [("acme", &["acme"][..]), ("*", &["acme", "globex"]), ("", &[])] {
        let all = sqlx::query_scalar::<_, String>("SELECT tenant_id FROM projects ORDER BY 1");
        assert_eq!(all.fetch_all(&mut *behind(&store, wall).await).await.unwrap(), expected);
    }
    let planted = "INSERT INTO organizations (tenant_id, org_id, name) VALUES ('globex', 'x', 'x')";
    assert_eq!(refusal(&store, "acme", planted.into()).await, "42501");
}

#[tokio::test]
async fn no_row_can_point_into_another_tenant() {
    let site = Site::start().await;
    let token = site.token(json!({"org_id": "science", "project_id": "lab"}));
    let asha = site.passport(&token, "").await.unwrap().actor.id;
    let person = "INSERT INTO principals VALUES ('gil', 'globex', 'PERSON', 'portal', 'gil', '')";
    for link in [
        "UPDATE projects SET org_id = 'science' WHERE tenant_id = 'globex'".to_owned(),
        format!("INSERT INTO memberships VALUES ('m', 'globex', '{asha}', NULL, NULL, '[]')"),
        format!(
            "{person}; INSERT INTO memberships VALUES ('m', 'globex', 'gil', NULL, 'lab', '[]')"
        ),
        format!(
            "{person}; INSERT INTO memberships VALUES ('m', 'globex', 'gil', 'science', NULL, '[]')"
        ),
        format!(
            "{person}; INSERT INTO service_accounts VALUES ('gil', 'globex', 'lab', 'n', '[]', '[]')"
        ),
        format!("INSERT INTO logins VALUES ('l', 'globex', '{asha}', '{{}}', now())"),
    ] {
        assert_eq!(refusal(&site.store, "*", link.clone()).await, "23503", "{link}");
    }
}
