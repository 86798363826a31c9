//! Each refusal has its status and code, names the cause, and leaves nothing behind.

use reqwest::Method;
use serde_json::json;

use crate::harness::{Site, Tenant};

#[tokio::test]
async fn a_bad_order_is_refused_with_its_cause() {
    let site = Site::shared().await;
    let tenant = site.onboard("sloppy", json!({})).await;
    for (fields, cause) in [
        (json!({"flavor": "b200-8"}), "h100-8"),
        (json!({"os_image": "windows"}), "ubuntu-24.04"),
        (json!({"flavor": null}), "flavor"),
        (json!({"flavour": "h100-8"}), "flavour"),
        (json!({"count": 0}), "count"),
        (json!({"count": 1025}), "1024"),
        (json!({"count": "many"}), "count"),
        (json!({"project_id": "../x"}), "project_id"),
        (json!({"ssh_keys": ["ssh-rsa nonsense"]}), "ssh_keys[0]"),
        (json!({"user_data": "hello"}), "#cloud-config"),
        (json!({"labels": {"$where": "x"}}), "labels"),
        (
            json!({"labels": serde_json::Value::from_iter((0..65).map(|n| (format!("k{n}"), "")))}),
            "labels",
        ),
    ] {
        tenant.order(fields).await.refused(400, "INVALID_ARGUMENT", cause);
    }
    let long = format!("#cloud-config\n{}", "#".repeat(64 * 1024));
    tenant.order(json!({"user_data": long})).await.refused(413, "TOO_LARGE", "64 KiB");
    tenant.order(json!({"network_id": "nowhere"})).await.refused(404, "NOT_FOUND", "network");
    tenant.order(json!({"project_id": "nobody"})).await.refused(404, "NOT_FOUND", "project");

    let raw = async |body: String| tenant.admin.send(Method::POST, Tenant::ALLOCATE, body).await;
    raw("{\"flavor\": ".into()).await.refused(400, "INVALID_ARGUMENT", "JSON");
    raw(format!("{{\"labels\": {}{}}}", "[".repeat(40), "]".repeat(40))).await.expect(400);
    raw(" ".repeat(1024 * 1024 + 1)).await.refused(413, "TOO_LARGE", "1 MiB");

    assert_eq!(tenant.nodes().await.len(), 0);
    tenant.assert_holds_nothing().await;
}

#[tokio::test]
async fn quota_is_checked_before_capacity_and_neither_refusal_holds_anything() {
    let site = Site::shared().await;
    let tenant = site.onboard("greedy", json!({"gpus": 12})).await;
    let problem = tenant.order(json!({"count": 1000})).await.refused(422, "QUOTA_EXCEEDED", "gpus");
    let numbers = ["resource", "limit", "used", "requested"].map(|field| &problem[field]);
    assert_eq!(json!(numbers), json!(["gpus", 12, 0, 8000]));

    let too_many = json!({"flavor": "cpu-32", "count": 5});
    tenant.order(too_many).await.refused(409, "NO_CAPACITY", "4 available");
    assert_eq!(tenant.nodes().await.len(), 0);
    assert_eq!(tenant.admin.available("cpu-32").await, 4);
    tenant.assert_holds_nothing().await;

    site.operator()
        .await
        .post("/api/metering/quota/greedy", &json!({"nodes": 0}))
        .await
        .expect(200);
    tenant.order(json!({})).await.refused(422, "QUOTA_EXCEEDED", "nodes");
}

#[tokio::test]
async fn a_bad_tenant_is_refused_with_its_cause() {
    let site = Site::shared().await;
    let operator = site.operator().await;
    let create = async |fields: serde_json::Value| {
        let mut body = json!({"tenant_id": "picky", "name": "Picky"});
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        operator.post("/api/tenants", &body).await
    };
    for (fields, cause) in [
        (json!({"tenant_id": "-picky"}), "tenant_id"),
        (json!({"timezone": "Mars/Olympus"}), "timezone"),
        (json!({"currency": "DOUBLOON"}), "currency"),
        (json!({"quota": {"gpus": -1}}), "gpus"),
    ] {
        create(fields).await.refused(400, "INVALID_ARGUMENT", cause);
    }
    create(json!({"realm_name": "platform"})).await.refused(409, "CONFLICT", "realm");
    operator.get("/api/tenants/picky").await.refused(404, "NOT_FOUND", "picky");

    create(json!({})).await.expect(202);
    create(json!({})).await.expect(202);
    create(json!({"name": "Other"})).await.refused(409, "CONFLICT", "picky");
    create(json!({"tenant_id": "copy", "realm_name": "picky"}))
        .await
        .refused(409, "CONFLICT", "realm");

    let reversed = "/api/metering/usage?tenant_id=picky&from=2026-02-01&to=2026-01-01";
    operator.get(reversed).await.refused(400, "INVALID_ARGUMENT", "from");
}

#[tokio::test]
async fn nothing_can_be_cabled_to_two_machines() {
    let site = Site::shared().await;
    let operator = site.operator().await;
    let register = async |machine: &serde_json::Value| {
        operator.post("/api/baremetal-manager/machines", &json!({"machines": [machine]})).await
    };
    let cabling = site.sim("/cabling").await;
    let mut machines = cabling["items"].as_array().unwrap().iter();
    let mut machine = machines.find(|it| it["machine_id"] == "m00000").unwrap().clone();
    assert_eq!(register(&machine).await.expect(202)["machines"][0]["state"], "AVAILABLE");
    machine["machine_id"] = json!("impostor");
    register(&machine).await.refused(409, "CONFLICT", "both m00000 and impostor");
    machine["ports"][0]["port"] = json!("Eth1/5");
    register(&machine).await.refused(400, "INVALID_ARGUMENT", "Ethernet1/5");
    operator.get("/api/baremetal-manager/machines/impostor").await.expect(404);
}

#[tokio::test]
async fn no_reply_has_a_time_beyond_the_calendar() {
    let site = Site::shared().await;
    let admin = site.onboard("farsighted", json!({})).await.admin;
    for last_month in [
        "/api/metering/statements/farsighted/9999-12",
        "/api/metering/export/json?tenant_id=farsighted&period=9999-12",
    ] {
        assert_eq!(admin.get(last_month).await.expect(200)["to"], "9999-12-31T23:59:59.999Z");
    }
    let estimate = "/api/baremetal-manager/estimate?tenant_id=farsighted&flavor=h100-8";
    let too_late = admin.get(&format!("{estimate}&from=9999-12-31&hours=24")).await;
    too_late.refused(400, "INVALID_ARGUMENT", "after the year 9999");
}
