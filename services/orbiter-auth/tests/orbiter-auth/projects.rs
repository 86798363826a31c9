use devstack::testing::eventually;
use domain::{Code, Result, Scope};
use futures::future::try_join_all;
use orbiter_auth::{model::Project, store::Store};
use serde_json::json;

use crate::fixture::{Site, owner, project_ids, tenant_scope, two_tenants};

async fn create(store: &Store, id: &str, name: &str) -> Result<Project> {
    let mut db = store.within(&tenant_scope("acme")).await?;
    let project = db.create_project(&id.parse().unwrap(), name, None).await?;
    db.commit().await?;
    Ok(project)
}

#[tokio::test]
async fn a_project_is_created_once_and_keeps_its_name() {
    let site = Site::start().await;
    let first = create(&site.store, "ops", "Operations").await.unwrap();
    site.passport(&site.token(json!({"project_id": "ops"})), "").await.unwrap();
    assert_eq!(create(&site.store, "ops", "Operations").await.unwrap(), first);
    assert_eq!(create(&site.store, "ops", "Other").await.unwrap_err().code, Code::Conflict);
}

#[tokio::test]
async fn projects_are_walled_by_scope() {
    let store = two_tenants().await;
    let ops = create(&store, "ops", "Ops").await.unwrap();
    let (globex, research) = (tenant_scope("globex"), Scope::Project(owner("acme", "research")));
    assert_eq!(project_ids(&store, &tenant_scope("acme")).await, ["ops", "research"]);
    for outsider in [globex, research] {
        assert_eq!(project_ids(&store, &outsider).await, ["research"]);
        assert!(store.within(&outsider).await.unwrap().project(&ops.project_id).await.is_err());
    }
}

#[tokio::test]
async fn a_deleted_project_does_not_come_back() {
    let site = Site::start().await;
    let mut db = site.store.within(&tenant_scope("acme")).await.unwrap();
    db.delete_project(&"research".parse().unwrap(), false).await.unwrap();
    db.commit().await.unwrap();

    let token = site.token(json!({"project_id": "research"}));
    assert!(site.passport(&token, "acme/research").await.unwrap().named.unwrap().project_deleted);
    assert_eq!(create(&site.store, "research", "Research").await.unwrap_err().code, Code::Conflict);
}

#[tokio::test]
async fn one_tenants_waiting_changes_leave_connections_for_the_others() {
    let site = Site::start().await;
    let acme = tenant_scope("acme");
    let mut holder = site.store.within(&acme).await.unwrap();
    holder.begin_epoch().await.unwrap();

    let change = || site.store.change(&acme, None, async |db| Ok((db, ())));
    let burst = try_join_all((0..16).map(|_| change()));
    let bystander = async {
        let waiters = || {
            sqlx::query(
                "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
            )
        };
        eventually("a change to wait", || async {
            waiters().fetch_optional(site.store.db().pool()).await.unwrap()
        })
        .await;
        site.passport(&site.platform_token(json!({})), "globex").await.unwrap();
        holder.commit().await.unwrap();
    };
    tokio::join!(burst, bystander).0.unwrap();
}
