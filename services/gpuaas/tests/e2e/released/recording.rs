//! Makes this release's folder.

use std::{fs, path::Path};

use serde_json::{Map, Value, json};

use super::{BACKUP_KEY, FOLDERS};
use crate::harness::{
    Site, Stack,
    apps::{self, manifest},
    eventually, text,
};

const LONG_LIVED: &str = "site-manager.lifetimes = { root = '36500d', issuer = '36000d' }";
/// What a restore, other ports, or the passing of time rightly change.
const PASSING: [&str; 6] = ["version", "progress", "usage", "otp", "otp_expires_at", "url"];

#[tokio::test]
#[ignore = "it writes into the repository; `just record-release` runs it"]
async fn record_this_release() {
    let folder = Path::new(FOLDERS).join(env!("CARGO_PKG_VERSION"));
    assert!(!folder.exists(), "{} is recorded already", folder.display());
    let site = Stack::start(4, LONG_LIVED).await;
    let (operator, mut answers) = (site.operator().await, Map::new());
    for path in populate(&site).await {
        answers.insert(path.clone(), lasting(operator.get(&path).await.expect(200)));
    }

    fs::create_dir_all(&folder).unwrap();
    let files = "pki_dirs = ['pki', 'simulator']";
    site.configure_backups(&format!("key = '{BACKUP_KEY}'\ndir = '{}'\n{files}", folder.display()));
    site.take_backup().await;
    let mut plan: Value = site.inner.read("plan.json").unwrap().parse().unwrap();
    plan["ports"] = json!({});
    let recorded = json!({"plan": plan, "answers": answers});
    fs::write(folder.join("site.json"), format!("{recorded:#}\n")).unwrap();
}

/// Stores something in every service, and returns the routes that show it.
async fn populate(site: &Site) -> Vec<String> {
    let (operator, acme) = (site.operator().await, site.onboard("acme", json!({"gpus": 64})).await);
    let post = async |path: &str, body: Value| {
        let answer = operator.post(path, &body).await;
        assert!((200..300).contains(&answer.status), "{path}: {}", answer.text);
        answer.expect(answer.status)
    };
    let (node, ended, cluster) = tokio::join!(
        acme.active_node(json!({"labels": {"team": "vision"}, "user_data": "#cloud-config\n{}"})),
        acme.active_node(json!({"project_id": "other"})),
        acme.active_cluster(site, json!({"worker_count": 1})),
    );
    let ended = acme.release(&ended).await;
    operator.await_machine(&ended, "AVAILABLE").await;
    let is_ready = |addon: &Value| addon["state"] == "READY";
    cluster.until(|it| it["addons"].as_array().unwrap().iter().all(is_ready)).await;

    let volume =
        post("/api/storage/volumes", acme.owned(json!({"name": "data", "quota_gb": 10}))).await;
    let volume = format!("/api/storage/volumes/{}", text(&volume["volume_id"]));
    operator.await_state(&volume, "ACTIVE").await;
    post(
        &format!("{volume}/grants"),
        json!({"grantee_project_id": "other", "access": "READ_ONLY"}),
    )
    .await;
    operator.await_state(&volume, "ACTIVE").await;
    let vpc = json!({"tenant_id": "acme", "vpc_id": "office", "cidr": "192.168.0.0/24"});
    let vpc = post("/api/network-manager/vpc", vpc).await;
    let network = format!("/api/network-manager/networks/{}", text(&vpc["network_id"]));
    operator.until(&network, |it| it["firewall"]["state"] == "ACTIVE").await;

    let app = acme
        .published(
            "web",
            &manifest(json!({"storage": {}, "execution": {
                "renderer": "container", "services": {"main": {"artifact": "main", "gpus": true}},
            }})),
        )
        .await;
    let instance = acme.running(&app, &node, json!({})).await;
    // A running one would note each restart of the simulator.
    acme.admin.bring(&instance, "stop", "STOPPED").await;
    acme.account("main", "ci", "API_KEY", &["GET /api/baremetal-manager/nodes"]).await;
    let membership = json!({"subject": "someone", "project_id": "main", "roles": ["Cell Viewer"]});
    post("/api/tenants/acme/memberships", membership).await;
    post("/api/metering/ledger/acme/top-ups", json!({"amount": "100", "reference": "first"})).await;
    let hook = json!({"tenant_id": "acme", "event_types": ["node.failed"]});
    site.subscribe(&operator, (200, "billing"), hook).await;
    post("/api/sites", json!({"site_id": uuid::Uuid::new_v4().to_string(), "provider": "north"}))
        .await;

    let [from, to] = [&ended["active_at"], &ended["billed_until"]].map(text);
    let usage = format!("/api/metering/usage?tenant_id=acme&project_id=other&from={from}&to={to}");
    let is_metered = || async { operator.get(&usage).await.text.contains("other").then_some(()) };
    eventually("the usage", is_metered).await;
    let fixed = [
        "/api/tenants/acme",
        "/api/tenants/acme/projects",
        "/api/tenants/acme/memberships",
        "/api/tenants/acme/projects/main/service-accounts",
        "/api/baremetal-manager/nodes?tenant_id=acme",
        "/api/baremetal-manager/images",
        "/api/storage/tenant/acme",
        "/api/metering/quota/acme",
        "/api/metering/rate-cards",
        "/api/alerts/subscriptions?tenant_id=acme",
        "/api/apps/secrets?tenant_id=acme",
        "/api/sites",
    ];
    let machine = format!("/api/baremetal-manager/machines/{}", text(&node["machine_id"]));
    let (history, grants) = (format!("{machine}/history"), format!("{volume}/grants"));
    let own = [machine, history, volume, grants, network, usage, cluster.path("")];
    let of_apps = [format!("{}/versions", apps::app_path(&app)), apps::path(&instance)];
    fixed.map(String::from).into_iter().chain(own).chain(of_apps).collect()
}

fn lasting(shown: Value) -> Value {
    match shown {
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(key, value)| {
                !PASSING.contains(&&**key) || key == "version" && value.is_string()
            });
            kept.map(|(key, value)| (key, lasting(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(lasting).collect(),
        plain => plain,
    }
}
