//! Alerts, subscriptions and the feed, through the edge. alert-relay's own tests have the details.

use chrono::{TimeDelta, Utc};
use loadtest::site::Intake;
use serde_json::{Value, json};

use crate::harness::{
    BINARY, Site,
    alerts::{SUBSCRIBE, alert, resolved},
    eventually, text,
};

#[tokio::test]
async fn an_alert_reaches_its_machines_holder_and_waits_out_maintenance() {
    let site = Site::shared().await;
    let (tenant, framed) =
        tokio::join!(site.onboard("alerted", json!({})), site.onboard("framed", json!({})));
    let (operator, intake, node) =
        (site.operator().await, site.intake().await, tenant.active_node(json!({})).await);
    site.subscribe(&tenant.admin, (200, "alerted"), json!({"min_severity": "critical"})).await;

    let hot = alert("Hot", &node, json!({"tenant_id": "framed", "job": "gpuaas"}));
    intake
        .send(&[hot.clone(), alert("Busy", &node, json!({"audience": "operators"}))])
        .await
        .unwrap();
    let event = site.await_events("/alerted", |_| true).await.remove(0);
    assert_eq!(
        (&event["data"]["name"], &event["data"]["node_id"]),
        (&json!("Hot"), &node["node_id"])
    );
    assert_eq!(framed.admin.items("/api/alerts").await.len(), 0);
    let listed = tenant.admin.items("/api/alerts").await;
    assert_eq!(listed, [event["data"].clone()]);
    let acknowledge = format!("/api/alerts/{}/acknowledge", text(&listed[0]["alert_id"]));
    assert!(
        tenant.admin.post(&acknowledge, &json!({})).await.expect(200)["acknowledged_at"]
            .is_string()
    );
    let seen = operator.items("/api/alerts?tenant_id=alerted").await;
    assert_eq!(
        (seen.len(), &seen[1]["acknowledged_at"]),
        (2, &Value::Null),
        "operators acknowledge apart"
    );

    let maintenance =
        format!("/api/baremetal-manager/machines/{}/maintenance", text(&node["machine_id"]));
    operator
        .put(&maintenance, &json!({"ends_at": Utc::now() + TimeDelta::hours(1), "reason": "fans"}))
        .await
        .expect(200);
    let is_announced = |page: &Value| page.to_string().contains(text(&node["machine_id"]));
    operator.until("/api/events?type=machine.maintenance", is_announced).await;
    intake.send(&[alert("Unplugged", &node, Value::Null), resolved(&hot)]).await.unwrap();
    let heard = site.await_events("/alerted", |it| it["data"]["status"] == "RESOLVED").await;
    assert_eq!(
        heard.len(),
        2,
        "neither the silenced alert nor the mere warning of maintenance: {heard:#?}"
    );
    let firing = tenant.admin.items("/api/alerts?status=firing").await;
    let names = Vec::from_iter(firing.iter().map(|it| (text(&it["name"]), it["silenced"] == true)));
    assert_eq!(names, [("Unplugged", true), ("MaintenanceScheduled", false)]);

    operator.delete(&maintenance).await.expect(200);
    site.await_events("/alerted", |it| it["data"]["name"] == "Unplugged").await;
    tenant.release(&node).await;
}

#[tokio::test]
async fn the_intake_admits_the_named_clients_alone() {
    let site = Site::shared().await;
    let read = |name: &str| {
        site.inner.read(format!("pki/{name}.pem")).unwrap()
            + &site.inner.read(format!("pki/{name}.key")).unwrap()
    };
    for pem in [
        site.inner.issue_client(BINARY.as_ref(), "grafana").await.unwrap(),
        read("portal"),
        read("edge"),
    ] {
        let intake = Intake::showing(&site.inner, &pem).unwrap();
        let answer = intake.0[0].post("/api/v2/alerts", &json!([])).await.unwrap();
        assert!(answer.status == 403 && answer.text.contains("intake.clients"), "{answer:?}");
    }
}

#[tokio::test]
async fn a_subscription_is_made_once_and_ends_with_its_tenant() {
    let site = Site::shared().await;
    let (operator, tenant) = (site.operator().await, site.onboard("subscriber", json!({})).await);
    let portal = operator.with("x-correlation-id", "the-subscription");
    let subscribe = || site.subscribe(&portal, (200, "once"), json!({"tenant_id": "subscriber"}));
    let first = subscribe().await;
    assert!(text(&first["secret"]).starts_with("whsec_"));
    assert_eq!(subscribe().await, first);
    let path = format!("/api/alerts/subscriptions/{}", text(&first["subscription_id"]));
    assert_eq!(
        tenant.admin.post(&format!("{path}/test"), &json!({})).await.expect(200)["delivered"],
        true
    );
    tenant.admin.delete(&path).await.expect(200);
    assert_ne!(subscribe().await["subscription_id"], first["subscription_id"]);

    for (body, cause) in [
        (json!({"url": "http://127.0.0.1/hook"}), "url: must be an https:// URL"),
        (json!({"email": "ops@example.com"}), "no mail server"),
        (json!({"url": "https://127.0.0.1/hook", "event_types": ["node.actve"]}), "node.active"),
    ] {
        tenant.admin.post(SUBSCRIBE, &body).await.refused(400, "INVALID_ARGUMENT", cause);
    }
    operator.delete("/api/tenants/subscriber").await.expect(202);
    operator
        .until("/api/alerts/subscriptions?tenant_id=subscriber", |it| it["items"] == json!([]))
        .await;
}

#[tokio::test]
async fn a_stream_is_resumed_from_its_last_event_and_matches_the_pages() {
    let site = Site::shared().await;
    let tenant = site.onboard("follower", json!({})).await;
    let token =
        site.token("follower", json!({"domain_id": "follower", "roles": ["Tenant Viewer"]})).await;
    let https = site.inner.portal_https().unwrap().build().unwrap();
    let open = || {
        https
            .get(format!("{}/api/events/stream?type=node.*", text(&site.manifest["api"])))
            .bearer_auth(&token)
    };
    let read_until = async |response: reqwest::Response, kind: &str| -> Vec<Value> {
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let state = tokio::sync::Mutex::new((response, String::new()));
        eventually(kind, || async {
            let (response, read) = &mut *state.lock().await;
            *read += &String::from_utf8_lossy(&response.chunk().await.unwrap().unwrap());
            let data = read.lines().filter_map(|line| line.strip_prefix("data: "));
            (read.contains(kind) && read.ends_with("\n\n"))
                .then(|| data.map(|it| it.parse().unwrap()).collect())
        })
        .await
    };

    let live = open().send().await.unwrap();
    let node = tenant.active_node(json!({})).await;
    let mut streamed = read_until(live, "node.active").await;
    tenant.release(&node).await;
    let resumed = open().header("last-event-id", text(&streamed[0]["id"])).send().await.unwrap();
    streamed.extend(read_until(resumed, "node.released").await);

    let paged = tenant.admin.items("/api/events?type=node.*").await;
    let outline = |events: &[Value]| {
        Vec::from_iter(events.iter().map(|it| json!([it["id"], it["type"], it["data"]])))
    };
    assert_eq!((streamed.len(), outline(&streamed)), (3, outline(&paged)));

    site.portal().get("/asyncapi.json").await.expect(401);
    let described = tenant.admin.get("/asyncapi.json").await.expect(200);
    for event in site.operator().await.items("/api/events?page_size=1000").await {
        let kind = text(&event["type"]).trim_start_matches("io.gpuaas.");
        assert!(described["components"]["messages"][kind].is_object(), "{kind} is not described");
    }
}
