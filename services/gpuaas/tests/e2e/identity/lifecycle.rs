//! A tenant's realm, suspension and deletion.

use serde_json::{Value, json};

use super::{NODES, await_status};
use crate::harness::{Site, Stack, Tenant, eventually, text};

#[tokio::test]
async fn a_tenant_carries_the_portals_ids() {
    let site = Site::shared().await;
    let operator = site.operator().await;
    let body =
        json!({"tenant_id": "crm", "name": "CRM", "party_id": "P 1", "subscriber_id": "LSI/7"});
    operator.post("/api/tenants", &body).await.expect(202);
    let changes = json!({"billing_account_id": "BA-9", "party_id": ""});
    operator.patch("/api/tenants/crm", &changes).await.expect(200);
    operator.patch("/api/tenants/crm", &json!({"name": " "})).await.refused(
        400,
        "INVALID_ARGUMENT",
        "name",
    );

    let repeat = operator.post("/api/tenants", &body).await.expect(202);
    let fields =
        ["name", "party_id", "billing_account_id", "subscriber_id"].map(|it| text(&repeat[it]));
    assert_eq!(fields, ["CRM", "", "BA-9", "LSI/7"]);
}

#[tokio::test]
async fn a_suspended_tenant_keeps_everything_and_changes_nothing() {
    let site = Site::shared().await;
    let (tenant, operator) = (site.onboard("arrears", json!({})).await, site.operator().await);
    let node = tenant.active_node(json!({})).await;
    let account = tenant.service_account("ci").await;
    let key = tenant.key(&account, json!({})).await;

    let suspended =
        operator.post(&tenant.path("/suspend"), &json!({"reason": "unpaid"})).await.expect(200);
    assert_eq!([&suspended["state"], &suspended["reason"]], ["SUSPENDED", "unpaid"]);
    let rename =
        async || tenant.admin.patch(&tenant.path("/projects/main"), &json!({})).await.status;
    eventually("the suspension", || async { (rename().await == 409).then_some(()) }).await;
    tenant.order(json!({})).await.refused(409, "CONFLICT", "suspended");
    tenant.admin.release(&node, json!({})).await.refused(409, "CONFLICT", "suspended");
    operator
        .post(Tenant::ALLOCATE, &tenant.body(json!({})))
        .await
        .refused(409, "CONFLICT", "ACTIVE");
    site.person(&tenant, "new", "Cell Viewer", json!({"project_id": "new"}))
        .await
        .get(NODES)
        .await
        .expect(200);
    tenant.admin.get(&tenant.path("/projects/new")).await.expect(404);
    assert_eq!(tenant.nodes().await, std::slice::from_ref(&node));
    tenant.admin.delete(&format!("{account}/keys/{}", text(&key["key_id"]))).await.expect(200);

    operator.post(&tenant.path("/resume"), &json!({})).await.expect(200);
    eventually("the resumption", || async { (rename().await == 200).then_some(()) }).await;
    tenant.release(&node).await;
}

/// All that tenants have on devices.
async fn footprint(site: &Site) -> Vec<Value> {
    let mut found = site.sim("/keycloak/realms").await["items"].as_array().unwrap().clone();
    for (device, lists) in [
        ("ndfc", &["vrfs", "networks"][..]),
        ("ufm", &["partitions"]),
        ("lustre", &["directories", "nodemaps"]),
    ] {
        let dump = site.sim(&format!("/devices/{device}")).await;
        found.extend(lists.iter().flat_map(|list| dump[list].as_array().unwrap().clone()));
    }
    found
}

#[tokio::test]
async fn deleting_a_tenant_frees_every_device_and_keeps_its_bill_and_trail() {
    let stack = Stack::start(2, "").await;
    let operator = stack.operator().await;
    stack.onboard("stays", json!({})).await;
    let before = footprint(&stack).await;
    let tenant = stack.onboard("leaves", json!({})).await;
    assert!(footprint(&stack).await.iter().any(|it| it["realm"] == "leaves"));
    let node = tenant.active_node(json!({})).await;
    let key = tenant.key(&tenant.service_account("ci").await, json!({"kind": "API_KEY"})).await;

    stack.sim_post("/lustre/exec", json!({"command": "mkdir /lustre/leaves/results"})).await;

    let path = tenant.path("");
    operator.delete(&path).await.refused(409, "CONFLICT", "nodes (1)");
    assert_eq!(
        operator.delete(&format!("{path}?cascade=true")).await.expect(202)["state"],
        "DELETING"
    );
    operator.await_state(&path, "DELETED").await;

    assert_eq!(footprint(&stack).await, before);
    operator.await_machine(&node, "AVAILABLE").await;
    assert_eq!(stack.hardware(&node).await["disk_dirty"], false);
    await_status(&tenant.admin, NODES, 401).await;
    stack.portal().bearing(text(&key["secret"])).get(NODES).await.expect(401);

    let usage =
        operator.get("/api/metering/usage?tenant_id=leaves&from=2020-01-01&to=2100-01-01").await;
    assert!(text(&usage.expect(200)["totals"]["gpu_hours"]).parse::<f64>().unwrap() > 0.0);
    eventually("the tenant's trail", || async {
        operator.items("/api/audit/records?tenant_id=leaves&action=Allocate").await.pop()
    })
    .await;
    assert_eq!(operator.delete(&path).await.expect(202)["state"], "DELETED");
    operator.post(&tenant.path("/projects"), &json!({"project_id": "late"})).await.expect(409);
    for (id, realm) in [("leaves", "leaves"), ("heir", "leaves")] {
        let again = json!({"tenant_id": id, "name": id, "realm_name": realm});
        operator.post("/api/tenants", &again).await.expect(409);
    }

    stack.sim_post("/lustre/exec", json!({"command": "mkdir /lustre/stays/results"})).await;
    operator.delete("/api/tenants/stays").await.refused(409, "CONFLICT", "files (1)");
    stack.sim_post("/lustre/exec", json!({"command": "rmdir /lustre/stays/results"})).await;
    operator.delete("/api/tenants/stays").await.expect(202);
    operator.await_state("/api/tenants/stays", "DELETED").await;
    assert!(footprint(&stack).await.len() < before.len());
}

#[tokio::test]
async fn a_login_through_the_tenants_new_realm_yields_a_token_that_we_accept() {
    let stack = Stack::start(1, "").await;
    let tenant = stack.onboard("acme", json!({})).await;
    let mut settings = stack.settings("orbiter-auth");
    settings["identity"]["providers"] = json!([{"name": "keycloak", "people_of": "portal", "base_url": settings["keycloak"]["url"]}]);
    std::fs::write(stack.dir.join("config/orbiter-auth.toml"), toml::to_string(&settings).unwrap())
        .unwrap();
    stack.restart("orbiter-auth", rustix::process::Signal::TERM).await;

    let login = json!({"realm": "acme", "subject": "ann", "roles": ["Cell Viewer"], "attributes": {"project_id": "main"}});
    let ann = stack.holder_of(&stack.sim_post("/keycloak/token", login).await);
    await_status(&ann, "/api/tenants/acme/projects/main", 200).await;
    ann.get("/api/tenants/acme/projects/other").await.expect(403);

    let same_person = stack.person(&tenant, "ann", "Tenant Viewer", json!({})).await;
    same_person.get(NODES).await.expect(200);
    tenant
        .admin
        .post(&format!("{}/disable", tenant.principal("ann").await), &json!({}))
        .await
        .expect(200);
    for api in [ann, same_person] {
        await_status(&api, NODES, 401).await;
    }
}
