use domain::{Code, Owner, Result, Scope};
use orbiter_auth::{model::Project, store::Store};
use store::{Database, Transaction};

use crate::fixture::{owner, project_ids, tenant_scope, two_tenants};

async fn create(store: &Store, scope: &Scope, owner: &Owner, name: &str) -> Result<Project> {
    let mut tx = store.db().begin().await?;
    let project = store.create_project(&mut tx, scope, owner, name).await?;
    tx.commit().await?;
    Ok(project)
}

#[tokio::test]
async fn a_project_is_created_once_and_keeps_its_name() {
    let (store, scope, ops) = (two_tenants().await, tenant_scope("acme"), owner("acme", "ops"));
    let first = create(&store, &scope, &ops, "Operations").await.unwrap();
    store.adopt_project(&scope, &ops).await.unwrap();
    assert_eq!(create(&store, &scope, &ops, "Operations").await.unwrap(), first);
    assert_eq!(create(&store, &scope, &ops, "Other").await.unwrap_err().code, Code::Conflict);
}

#[tokio::test]
async fn projects_are_walled_by_scope() {
    let (store, globex, ops) = (two_tenants().await, tenant_scope("globex"), owner("acme", "ops"));
    assert_eq!(create(&store, &globex, &ops, "Ops").await.unwrap_err().code, Code::NotFound);
    store.adopt_project(&globex, &owner("acme", "planted")).await.unwrap();
    create(&store, &Scope::Platform, &ops, "Ops").await.unwrap();

    let research = Scope::Project(owner("acme", "research"));
    assert_eq!(project_ids(&store, &tenant_scope("acme"), "acme").await, ["ops", "research"]);
    assert_eq!(project_ids(&store, &research, "acme").await, ["research"]);
    assert_eq!(project_ids(&store, &research, "globex").await, [""; 0]);
    assert_eq!(project_ids(&store, &globex, "acme").await, [""; 0]);
    for outsider in [globex, research] {
        assert_eq!(store.project(&outsider, &ops).await.unwrap(), None);
    }
}

#[tokio::test]
async fn a_deleted_project_does_not_come_back() {
    let (store, research) = (two_tenants().await, owner("acme", "research"));
    let delete = sqlx::query("UPDATE projects SET deleted_at = now() WHERE tenant_id = 'acme'");
    delete.execute(store.db().pool()).await.unwrap();

    store.adopt_project(&Scope::Platform, &research).await.unwrap();
    let again = create(&store, &Scope::Platform, &research, "Research").await;
    assert_eq!(again.unwrap_err().code, Code::Conflict);
    assert_eq!(store.project(&Scope::Platform, &research).await.unwrap(), None);
    assert_eq!(project_ids(&store, &Scope::Platform, "acme").await, [""; 0]);
}
