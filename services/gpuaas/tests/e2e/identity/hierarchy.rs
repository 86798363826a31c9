use serde_json::{Value, json};

use super::await_status;
use crate::harness::{Site, eventually, text};

fn ids(items: &[Value], key: &str) -> Vec<String> {
    items.iter().map(|item| text(&item[key]).to_owned()).collect()
}

#[tokio::test]
async fn organizations_and_projects_are_created_moved_and_deleted() {
    let site = Site::shared().await;
    let tenant = site.onboard("tree", json!({})).await;
    let (admin, orgs, projects) =
        (&tenant.admin, tenant.path("/organizations"), tenant.path("/projects"));
    assert_eq!(ids(&admin.items(&orgs).await, "org_id"), ["default"]);

    let science = admin.post(&orgs, &json!({"org_id": "science"})).await.expect(201);
    assert_eq!(admin.post(&orgs, &json!({"org_id": "science"})).await.expect(201), science);
    admin
        .post(&orgs, &json!({"org_id": "science", "name": "X"}))
        .await
        .refused(409, "CONFLICT", "name");
    let science = format!("{orgs}/science");
    assert_eq!(admin.patch(&science, &json!({"name": "R&D"})).await.expect(200)["name"], "R&D");

    let astray = json!({"project_id": "lab", "org_id": "nowhere"});
    admin.post(&projects, &astray).await.refused(404, "NOT_FOUND", "nowhere");
    admin.post(&projects, &json!({"project_id": "lab", "org_id": "science"})).await.expect(201);
    let moved = admin.patch(&format!("{projects}/main"), &json!({"org_id": "science"})).await;
    assert_eq!(moved.expect(200)["name"], "main");
    let listed = admin.items(&format!("{projects}?org_id=science")).await;
    assert_eq!(ids(&listed, "project_id"), ["lab", "main"]);

    admin.delete(&science).await.refused(409, "CONFLICT", "still has projects");
    admin.delete(&format!("{orgs}/default")).await.refused(409, "CONFLICT", "default");
    admin.patch(&format!("{projects}/main"), &json!({"org_id": "default"})).await.expect(200);
    admin.delete(&format!("{projects}/lab")).await.expect(202);
    admin.await_state(&format!("{projects}/lab"), "DELETED").await;
    admin.delete(&science).await.expect(200);
    admin.get(&science).await.expect(404);
    admin.post(&orgs, &json!({"org_id": "science"})).await.refused(409, "CONFLICT", "deleted");
    assert_eq!(ids(&admin.items(&projects).await, "project_id"), ["main", "other"]);
}

#[tokio::test]
async fn deleting_a_project_takes_its_nodes_only_when_asked_and_keeps_its_usage() {
    let site = Site::shared().await;
    let tenant = site.onboard("prune", json!({})).await;
    let doomed = tenant.active_node(json!({})).await;
    let neighbour = tenant.active_node(json!({"project_id": "other"})).await;
    let account = tenant.service_account("ci").await;
    let machine = site
        .portal()
        .bearing(text(&tenant.key(&account, json!({"kind": "API_KEY"})).await["secret"]));
    machine.get(super::NODES).await.expect(200);

    let main = tenant.path("/projects/main");
    tenant.admin.delete(&main).await.refused(409, "CONFLICT", "cascade");
    assert_eq!(
        tenant.admin.delete(&format!("{main}?cascade=true")).await.expect(202)["state"],
        "DELETING"
    );
    tenant.admin.await_state(&main, "DELETED").await;

    let states =
        tenant.nodes().await.into_iter().map(|it| (it["node_id"].clone(), it["state"].clone()));
    let expected = [
        (doomed["node_id"].clone(), json!("RELEASED")),
        (neighbour["node_id"].clone(), json!("ACTIVE")),
    ];
    assert_eq!(states.collect::<Vec<_>>(), expected);
    await_status(&machine, super::NODES, 401).await;
    tenant.order(json!({})).await.refused(404, "NOT_FOUND", "main");

    let usage = "/api/metering/usage?tenant_id=prune&project_id=main&from=2020-01-01&to=2100-01-01";
    eventually("the project's usage", || async {
        Some(tenant.admin.get(usage).await.expect(200))
            .filter(|it| it["projects"][0]["project_id"] == "main")
    })
    .await;
    tenant.release(&neighbour).await;
}
