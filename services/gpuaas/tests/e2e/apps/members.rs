use futures::future::join_all;
use serde_json::{Value, json};

use super::onboard;
use crate::harness::{
    Api, Site, Tenant,
    apps::{PUBLIC_KEY, SECRETS, manifest, path},
    text,
};

const ROUTES: [&str; 6] = [
    "POST /api/apps/instances/{instance_id}/operations/claim",
    "POST /api/apps/instances/{instance_id}/operations/{operation_id}/heartbeat",
    "POST /api/apps/instances/{instance_id}/operations/{operation_id}/report",
    "PUT /api/apps/instances/{instance_id}/bootstrap-keys/{node_id}",
    "DELETE /api/apps/instances/{instance_id}/bootstrap-keys/{node_id}",
    "POST /api/apps/secrets/{secret_id}/deliver",
];

/// The path of an instance without containers, and its controller.
async fn clustered(site: &Site, tenant: &Tenant, name: &str) -> (String, Api) {
    let app = tenant
        .published(
            name,
            &json!({"version": "1", "member_roles": {"worker": {}, "head": {"max": 1}}}),
        )
        .await;
    let key = tenant.account("main", name, "API_KEY", &ROUTES).await;
    let instance =
        tenant.running(&app, &Value::Null, json!({"controller_id": key["account_id"]})).await;
    (path(&instance), site.portal().bearing(text(&key["secret"])))
}

#[tokio::test]
async fn an_operation_has_one_worker_at_a_time() {
    let (site, tenant) = onboard("members").await;
    let (admin, node) = (&tenant.admin, tenant.active_node(json!({})).await);
    let ((own, controller), (_, stranger)) =
        (clustered(&site, &tenant, "one").await, clustered(&site, &tenant, "two").await);
    let (operations, claims) = (format!("{own}/operations"), format!("{own}/operations/claim"));
    let add = async |member: &str| {
        let body = json!({"action": "ADD", "member": member, "role": "head", "node_id": node["node_id"], "parameters": {"$a.b": [1]}});
        admin.post(&operations, &body).await
    };
    let ask = async |action: &str| {
        admin.post(&operations, &json!({"action": action, "member": "a"})).await
    };
    let claim = async |seconds: u32| {
        controller.post(&claims, &json!({"seconds": seconds})).await.expect(200)["operation"].take()
    };
    let say = async |operation: &Value, route: &str, mut body: Value| {
        body["attempt"] = operation["attempt"].clone();
        controller
            .post(&format!("{operations}/{}/{route}", text(&operation["operation_id"])), &body)
            .await
    };
    let member = async || admin.get(&own).await.expect(200)["members"][0]["state"].take();

    let operation = format!("{operations}/{}", text(&add("a").await.expect(202)["operation_id"]));
    add("b").await.refused(409, "CONFLICT", "role: at most 1");
    ask("DRAIN").await.refused(409, "CONFLICT", "has not ended");
    admin.post(&claims, &json!({})).await.refused(403, "FORBIDDEN", "only a service account");
    stranger.post(&claims, &json!({})).await.refused(
        403,
        "FORBIDDEN",
        "not this instance's controller",
    );

    let lapsed = claim(1).await;
    admin.await_state(&operation, "PENDING").await;
    let mut claimed = join_all((0..5).map(|_| claim(600))).await;
    claimed.retain(Value::is_object);
    let [held] = &claimed[..] else { panic!("{claimed:?}") };
    assert_eq!([&held["attempt"], &held["parameters"]], [&json!(2), &json!({"$a.b": [1]})]);
    say(&lapsed, "heartbeat", json!({})).await.refused(409, "CONFLICT", "does not hold");
    say(&lapsed, "report", json!({"succeeded": true})).await.refused(
        409,
        "CONFLICT",
        "does not hold",
    );
    assert_eq!(
        say(held, "heartbeat", json!({"message": "halfway"})).await.expect(200)["message"],
        "halfway"
    );
    assert_eq!(member().await, "CHANGING");
    for _ in 0..2 {
        assert_eq!(
            say(held, "report", json!({"succeeded": true})).await.expect(200)["state"],
            "SUCCEEDED"
        );
    }
    say(held, "report", json!({"succeeded": false})).await.refused(
        409,
        "CONFLICT",
        "does not hold",
    );
    assert_eq!(member().await, "READY");

    for (action, succeeded, state) in [("DRAIN", true, "DRAINED"), ("RESTART", false, "FAILED")] {
        ask(action).await.expect(202);
        say(&claim(600).await, "report", json!({"succeeded": succeeded})).await.expect(200);
        assert_eq!(member().await, state);
    }
    tenant.release(&node).await;
    admin.until(&own, |it| it["members"][0]["state"] == "LOST").await;
    ask("RESTART").await.refused(409, "CONFLICT", "can only be removed");
    let removal = ask("REMOVE").await.expect(202);
    admin.delete(&own).await.expect(202);
    admin
        .await_state(&format!("{operations}/{}", text(&removal["operation_id"])), "CANCELLED")
        .await;
}

#[tokio::test]
async fn an_app_touches_no_key_but_its_own() {
    let (site, tenant) = onboard("keys").await;
    let tenants = format!("{PUBLIC_KEY} the-tenant");
    let (admin, node) = (&tenant.admin, tenant.active_node(json!({})).await);
    let id = text(&node["node_id"]);
    admin.until(&format!("/api/baremetal-manager/{id}/agent"), |it| it["connected"] == true).await;
    admin
        .put(&format!("/api/baremetal-manager/{id}/ssh-keys"), &json!({"ssh_keys": [tenants]}))
        .await
        .expect(200);
    let ((one, first), (two, second)) =
        (clustered(&site, &tenant, "one").await, clustered(&site, &tenant, "two").await);
    let key = |instance: &str| format!("{instance}/bootstrap-keys/{id}");
    let line = |instance: &str| {
        format!("{PUBLIC_KEY} gpuaas-app:{}", instance.rsplit('/').next().unwrap())
    };
    let lines = async || site.hardware(&node).await["users"]["ubuntu"].take();

    // The very key that the tenant has, with the other instance's mark.
    for (instance, controller) in [(&one, &first), (&two, &second)] {
        controller.put(&key(instance), &json!({"public_key": line(&one)})).await.expect(202);
        admin.until(instance, |it| it["bootstrap_keys"][0]["state"] == "INSTALLED").await;
    }
    assert_eq!(lines().await, json!([tenants, line(&one), line(&two)]));
    second.delete(&key(&one)).await.refused(403, "FORBIDDEN", "not this instance's controller");
    for bad in [format!("command=\"id\" {PUBLIC_KEY}"), format!("{PUBLIC_KEY}\n{PUBLIC_KEY}")] {
        first.put(&key(&one), &json!({"public_key": bad})).await.refused(
            400,
            "INVALID_ARGUMENT",
            "public_key: ",
        );
    }

    second.delete(&key(&two)).await.expect(202);
    admin.until(&two, |it| it["bootstrap_keys"] == json!([])).await;
    assert_eq!(lines().await, json!([tenants, line(&one)]));
    admin.delete(&one).await.expect(202);
    admin.await_state(&one, "DECOMMISSIONED").await;
    assert_eq!(lines().await, json!([tenants]));
}

#[tokio::test]
async fn a_secret_goes_only_to_a_service_account_and_that_is_audited() {
    let (site, tenant) = onboard("delivery").await;
    let (_, controller) = clustered(&site, &tenant, "one").await;
    let key = tenant.secret(json!({"name": "key", "kind": "SSH_KEY"})).await;
    let own = format!("{SECRETS}/{}", text(&key["secret_id"]));
    let deliver = async |api: &Api| api.post(&format!("{own}/deliver"), &json!({})).await;
    deliver(&tenant.admin).await.refused(403, "FORBIDDEN", "only to a service account");

    let first = deliver(&controller).await.expect(200);
    assert_eq!(first["public_key"], key["public_key"]);
    let rotated = tenant.admin.post(&format!("{own}/rotate"), &json!({})).await.expect(200);
    let second = deliver(&controller).await.expect(200);
    assert_eq!([&second["revision"], &second["public_key"]], [&json!(2), &rotated["public_key"]]);
    assert_ne!(first["value"], second["value"]);

    let is_delivery =
        |it: &&Value| it["entry"]["action"] == "DeliverSecret" && it["entry"]["kind"] == "SECRET";
    let count = |it: &Value| it["items"].as_array().unwrap().iter().filter(is_delivery).count();
    let trail = tenant.admin.until("/api/audit/records?page_size=1000", |it| count(it) == 2).await;
    assert!(!trail.to_string().contains(text(&first["value"]).lines().nth(3).unwrap()));
}

#[tokio::test]
async fn a_key_on_a_node_that_is_off_holds_no_gpu_and_no_operation() {
    let (_, tenant) = onboard("waiting").await;
    let (admin, (node, off)) =
        (&tenant.admin, tokio::join!(tenant.active_node(json!({})), tenant.active_node(json!({}))));
    let (app, id) = (tenant.published("web", &manifest(json!({}))).await, text(&off["node_id"]));
    let own = path(&tenant.running(&app, &node, json!({"gpus": 8})).await);
    admin.post(&format!("/api/baremetal-manager/{id}/power-off"), &json!({})).await.expect(202);
    admin
        .put(&format!("{own}/bootstrap-keys/{id}"), &json!({"public_key": PUBLIC_KEY}))
        .await
        .expect(202);
    admin.until(&own, |it| text(&it["progress"]["waiting_for"]).contains(id)).await;
    let add = json!({"action": "ADD", "member": "a", "role": "worker", "node_id": id});
    let operation = admin.post(&format!("{own}/operations"), &add).await.expect(202);

    admin.delete(&own).await.expect(202);
    admin
        .await_state(&format!("{own}/operations/{}", text(&operation["operation_id"])), "CANCELLED")
        .await;
    assert_eq!(admin.until(&own, |it| it["gpus"] == json!([])).await["state"], "DECOMMISSIONING");
    tenant.running(&app, &node, json!({"name": "next", "gpus": 8})).await;
    tenant.release(&off).await;
    admin.await_state(&own, "DECOMMISSIONED").await;
}
