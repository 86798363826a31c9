use serde_json::{Value, json};

use super::onboard;
use crate::harness::{
    apps::{CATALOG, SECRETS, app_path, image, manifest, path},
    text,
};

#[tokio::test]
async fn others_run_an_app_only_while_entitled_and_its_image_is_promoted() {
    let (site, team) = onboard("publisher").await;
    let (operator, user) = (site.operator().await, site.onboard("subscriber", json!({})).await);
    let (app, node) = (team.app("web").await, user.active_node(json!({})).await);
    let (own, whole) = (app_path(&app), image("web"));
    let (repository, digest) = whole.split_once('@').unwrap();

    let artifacts = format!("{own}/artifacts");
    let tagged =
        team.admin.post(&artifacts, &json!({"repository": format!("{repository}:latest")})).await;
    tagged.refused(400, "INVALID_ARGUMENT", "repository: a tag can move");
    let intent = team.admin.post(&artifacts, &json!({"repository": repository})).await.expect(201);
    let act = async |action: &str, body: Value| {
        team.admin
            .post(&format!("{artifacts}/{}/{action}", text(&intent["artifact_id"])), &body)
            .await
    };
    act("promote", json!({})).await.refused(409, "CONFLICT", "is intended");
    act("publish", json!({"digest": "latest"})).await.refused(400, "INVALID_ARGUMENT", "digest: ");
    assert_eq!(act("publish", json!({"digest": digest})).await.expect(200)["image"], whole);
    act("publish", json!({"digest": digest.replace("ab", "cd")})).await.refused(
        409,
        "CONFLICT",
        "is published",
    );
    team.admin.add_version(&app, manifest(json!({})).to_string()).await.expect(201);

    let launch = async |name: &str| user.launch(&app, &node, json!({"name": name})).await;
    launch("a").await.refused(404, "NOT_FOUND", "app_id: ");
    let entitlement = format!("{own}/entitlements/subscriber");
    team.admin.put(&entitlement, &json!({})).await.refused(
        403,
        "FORBIDDEN",
        "outside the caller's scope",
    );
    operator.put(&entitlement, &json!({"project_id": "other"})).await.expect(200);
    launch("a").await.refused(404, "NOT_FOUND", "app_id: ");
    operator.put(&entitlement, &json!({})).await.expect(200);
    let listed = user.admin.items(CATALOG).await;
    assert_eq!((listed.len(), &listed[0]["tenant_id"]), (1, &json!("")));
    assert_eq!(team.admin.get(&own).await.expect(200)["entitlements"], json!([]));
    user.admin.delete(&own).await.refused(403, "FORBIDDEN", "only the app's owner");

    launch("a").await.refused(409, "CONFLICT", "artifacts.main: its image is not promoted");
    assert_eq!(user.admin.items(&artifacts).await, [] as [Value; 0]);
    act("promote", json!({})).await.expect(200);
    let instance = user.running(&app, &node, json!({})).await;

    assert_eq!(user.admin.items(&artifacts).await.len(), 1);
    operator.delete(&entitlement).await.expect(200);
    launch("a").await.refused(404, "NOT_FOUND", "app_id: ");

    // The instance outlasts the app, and a withdrawal still reaches it.
    team.admin.delete(&own).await.expect(200);
    user.admin
        .post(&format!("{}/upgrade", path(&instance)), &json!({"parameters": {"greeting": "hi"}}))
        .await
        .expect(202);
    user.admin.await_state(&path(&instance), "RUNNING").await;
    act("withdraw", json!({"reason": "it leaks"})).await.expect(200);
    act("promote", json!({})).await.refused(409, "CONFLICT", "is withdrawn");
    user.admin
        .post(&format!("{}/restart", path(&instance)), &json!({}))
        .await
        .refused(409, "CONFLICT", "it leaks");
    assert_eq!(user.admin.get(&path(&instance)).await.expect(200)["state"], "RUNNING");
}

#[tokio::test]
async fn a_deleted_project_takes_its_apps_secrets_and_instances_along() {
    let (site, tenant) = onboard("leaving").await;
    let operator = site.operator().await;
    let clustered = json!({"version": "1", "member_roles": {"worker": {}}});
    let (own, shared) = (
        tenant.published("own", &clustered).await,
        operator.post(CATALOG, &json!({"name": "shared"})).await.expect(201),
    );
    for project in ["main", "other"] {
        operator
            .put(
                &format!("{}/entitlements/leaving", app_path(&shared)),
                &json!({"project_id": project}),
            )
            .await
            .expect(200);
    }
    let instance = tenant.running(&own, &Value::Null, json!({})).await;
    tenant.secret(json!({"name": "doomed", "value": "x"})).await;
    let kept = tenant.secret(json!({"name": "kept", "value": "x", "project_id": "other"})).await;

    let project = "/api/tenants/leaving/projects/main";
    tenant.admin.delete(project).await.expect(202);
    tenant.admin.await_state(project, "DELETED").await;
    assert_eq!(tenant.admin.get(&path(&instance)).await.expect(200)["state"], "DECOMMISSIONED");
    assert_eq!(tenant.admin.items(SECRETS).await, [kept]);
    let [left] = &tenant.admin.items(CATALOG).await[..] else {
        panic!("the project's own app is left")
    };
    assert_eq!(left["entitlements"], json!([{"tenant_id": "leaving", "project_id": "other"}]));
}
