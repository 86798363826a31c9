//! A site is backed up to a real MinIO, works on, loses both its databases, and is restored.

mod refusals;

use std::collections::BTreeSet;

use backup::{Hold, Stage};
use futures::future::join_all;
use rustix::process::Signal;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use store::{Sealer, hold::Gap};
use url::Url;

use crate::{
    harness::{
        Api, Site, Stack, Tenant,
        backups::WITH_DATABASES,
        command::{failure, gpuaas, success},
        eventually, text,
    },
    minio::Minio,
};

const VOLUMES: &str = "/api/storage/volumes";
const MACHINES: &str = "/api/baremetal-manager/machines";
const POOLS: &str = "/api/network-manager/pools";
const BUDGET: &str = "/api/metering/budgets/acme/monthly";
const KEYS: &str = "/realms/platform/protocol/openid-connect/certs";

#[tokio::test]
async fn a_restore_keeps_all_up_to_the_backup_and_gives_no_machine_two_holders() {
    let mut minio = Minio::new("safe");
    minio.start().await;
    let (bucket, key) = (minio.settings(), Sealer::generate_key().unwrap());
    let overrides = format!(
        "network-manager.patrol_every = '2s'\n[orbiter-auth.audit.export]\nprefix = 'audit'\n{bucket}"
    );
    let site = Stack::start(5, &overrides).await;
    let settings = |key: &str| format!("key = '{key}'\npki_dirs = ['pki']\n[bucket]\n{bucket}");
    site.configure_backups(&settings(key.expose_secret()));

    let (operator, acme) = (site.operator().await, site.onboard("acme", json!({"nodes": 9})).await);
    let (kept, ended, cluster, data) = tokio::join!(
        acme.active_node(json!({"labels": {"note": "tab\t, slash \\ and ünïcode"}})),
        acme.active_node(json!({})),
        acme.active_cluster(&site, json!({"worker_count": 1})),
        volume(&acme, "data"),
    );
    let budget = json!({"amount": "1000000", "action": "RELEASE", "grace_seconds": 0});
    operator.put(BUDGET, &budget).await.expect(200);
    let signing_keys = operator.get(KEYS).await.expect(200);
    let before = holdings(&operator, &kept, &data).await;
    let backup = site.take_backup().await;

    // The site works on, and every GPU machine but one changes hands.
    tokio::join!(acme.release(&ended), cluster.delete());
    eventually("erases", || async { (operator.available("h100-8").await == 4).then_some(()) })
        .await;
    let newco = site.onboard("newco", json!({})).await;
    let project = json!({"project_id": "young", "name": "young"});
    acme.admin.post("/api/tenants/acme/projects", &project).await.expect(201);
    let (late, later, orphan, other_orphan, lost_volume) = tokio::join!(
        acme.active_node(json!({"labels": {"job": "late"}})),
        acme.active_node(json!({"project_id": "young"})),
        newco.active_node(json!({})),
        newco.active_node(json!({})),
        volume(&acme, "lost"),
    );
    let strange = site.hardware(&orphan).await;
    let pools = operator.items(POOLS).await;
    eventually("the audit log", || async { is_audited(&operator, "newco").await.then_some(()) })
        .await;
    let export = async || audit(&site, "export").await.status.success().then_some(());
    eventually("an export", export).await;

    refusals::leave_the_site_alone(&site, &minio, &backup, &settings, key.expose_secret()).await;
    newco.admin.await_node(&orphan, "ACTIVE").await;

    destroy_databases(&site).await;
    // A service that starts on no records must not send the agents away for good.
    site.restart("baremetal-manager", Signal::KILL).await;
    let has_called =
        || async { site.metrics("baremetal-manager").await.contains("Attach").then_some(()) };
    eventually("an agent's call", has_called).await;
    success(&site.restore(&["load", &backup, "--overwrite"]).await);
    for service in WITH_DATABASES {
        let waits = || async { site.log(service).contains("a restore holds it").then_some(()) };
        eventually(service, waits).await;
        assert_eq!(site.admin(service, "/health").await, None, "{service}");
    }
    assert!(failure(&site.backup(&[]).await).contains("a restore holds"));

    let (comparison, shown) = (site.comparison().await, success(&site.restore(&["compare"]).await));
    println!("{shown}");
    assert!(shown.contains(&format!("restore accept {}", text(&comparison["digest"]))));
    let remedy = |subject: String| {
        let mut all = comparison["differences"].as_array().unwrap().iter();
        all.find(|it| it["subject"] == subject).map(|it| text(&it["remedy"]).to_owned())
    };
    let of_machine = |node: &Value| remedy(format!("machine {}", text(&node["machine_id"])));
    assert_eq!(of_machine(&kept), None);
    assert!(of_machine(&late).unwrap().starts_with("Adopt"), "{comparison:#}");
    assert!(of_machine(&orphan).unwrap().starts_with("Quarantine"), "{comparison:#}");
    assert!(remedy(format!("node {}", text(&ended["node_id"]))).unwrap().starts_with("End"));
    assert!(remedy(format!("export {}", text(&lost_volume["path"]))).is_some(), "{comparison:#}");
    assert!(shown.contains(&format!("volume {}\n", text(&lost_volume["path"]))));
    assert!(shown.contains("acme/main.") && remedy("project acme/young".into()).is_some());
    assert!(remedy(format!("nodemap {}", text(&strange["nodemap"]))).is_some(), "{comparison:#}");
    assert!(failure(&site.restore(&["accept", "000000000000"]).await).contains("digest"));
    assert_eq!(walls(&site.hardware(&orphan).await), walls(&strange));

    let (said, backed_up_at) = (site.accept(&comparison).await, &comparison["lost"]["since"]);
    assert!(said.contains(&format!("Lost, from {}", &text(backed_up_at)[..19])), "{said}");
    assert!(said.contains("The usage") && said.contains("The revocations"), "{said}");

    assert_eq!(holdings(&operator, &kept, &data).await, before);
    assert_eq!(
        time(&acme.admin.await_node(&ended, "RELEASED").await["billed_until"]),
        time(backed_up_at)
    );
    cluster.await_state("RELEASED").await;
    acme.admin.get("/api/tenants/acme/projects/young").await.expect(200);
    for node in [&late, &later] {
        let adopted = acme.admin.await_node(node, "ACTIVE").await;
        for field in ["machine_id", "project_id", "addresses", "labels", "active_at", "order_id"] {
            assert_eq!(adopted[field], node[field], "{field}");
        }
        assert!(adopted["version"].as_u64() > node["version"].as_u64());
        let agent = format!("/api/baremetal-manager/{}/agent", text(&node["node_id"]));
        acme.admin.until(&agent, |agent| agent["connected"] == true).await;
        assert_eq!(walls(&site.hardware(node).await), walls(&site.hardware(&kept).await));
    }
    for node in [&orphan, &other_orphan] {
        operator.await_machine(node, "QUARANTINED").await;
        let machine = site.hardware(node).await;
        assert_eq!((&machine["powered"], &machine["disk_dirty"]), (&json!(true), &json!(true)));
        assert_eq!(walls(&machine), json!([[], [], null]));
    }
    let quota = format!("/api/metering/quota/{}", acme.id);
    let used = |quota: &Value| {
        json!(["nodes", "gpus", "clusters", "storage_gb"].map(|it| &quota["resources"][it]["used"]))
    };
    acme.admin.until(&quota, |quota| used(quota) == json!([3, 24, 0, 10])).await;
    acme.admin.until("/api/tenants/acme/isolation", |report| report["verdict"] == "INTACT").await;
    assert_eq!(operator.items(POOLS).await, pools, "newco's values are reserved");
    let budgets = operator.items("/api/metering/budgets/acme").await;
    assert_eq!(budgets[0]["depletion"]["action"], "BLOCK");
    let kids = |set: &Value| -> BTreeSet<_> {
        set["keys"].as_array().unwrap().iter().map(|key| key["kid"].to_string()).collect()
    };
    assert!(kids(&operator.get(KEYS).await.expect(200)).is_disjoint(&kids(&signing_keys)));
    assert!(is_audited(&operator, "newco").await);
    eventually("an export", export).await;
    success(&audit(&site, "verify").await);

    // Only a machine that was released, and erased, goes to the next tenant.
    let next = site.onboard("next", json!({})).await;
    next.order(json!({})).await.refused(409, "NO_CAPACITY", "h100-8");
    let released = acme.release(&later).await;
    operator.await_machine(&later, "AVAILABLE").await;
    assert_eq!(next.active_node(json!({})).await["machine_id"], later["machine_id"]);
    let held = (time(&released["billed_until"]) - time(&later["active_at"])).as_seconds_f64();
    let is_billed = |project: &Value| {
        let hours: f64 = text(&project["node_hours"]).parse().unwrap();
        project["project_id"] == "young" && (hours * 3600.0 - held).abs() < 0.01
    };
    let usage = "/api/metering/usage?tenant_id=acme&from=2020-01-01&to=2100-01-01";
    operator.until(usage, |it| it["projects"].as_array().unwrap().iter().any(is_billed)).await;
    let nodes = operator.items("/api/baremetal-manager/nodes?state=ACTIVE").await;
    let held: BTreeSet<_> = nodes.iter().map(|node| text(&node["machine_id"])).collect();
    assert_eq!((nodes.len(), held.len()), (3, 3));

    // An operator's word alone erases nothing that MAAS still shows in use.
    let machine = format!("{MACHINES}/{}", text(&orphan["machine_id"]));
    operator.post(&format!("{machine}/restore"), &json!({})).await.expect(202);
    operator.until(&machine, |it| text(&it["reason"]).contains("no longer ours in MAAS")).await;
    assert_eq!(site.hardware(&orphan).await["disk_dirty"], true);
    eventually("burn-ins", || async { (operator.available("cpu-32").await == 4).then_some(()) })
        .await;

    work_under_way_is_not_erased(&site, &acme).await;
    assert_eq!(operator.items("/api/baremetal-manager/nodes?state=ACTIVE").await.len(), 3 + 2);
    an_interrupted_accept_is_finished(&site).await;
}

/// As if it had died with one hold left to lift.
async fn an_interrupted_accept_is_finished(site: &Site) {
    let client = mongodb::Client::with_uri_str(site.database_url("storage-plugin")).await.unwrap();
    let holds = client.default_database().unwrap().collection(store::hold::NAME);
    let gap = Gap { since: chrono::Utc::now(), until: chrono::Utc::now() };
    holds.insert_one(Hold { gap, stage: Stage::Accepted }).await.unwrap();

    assert!(failure(&site.restore(&["compare"]).await).contains("repeat `gpuaas restore accept`"));
    success(&site.restore(&["accept", "000000000000"]).await);
    assert_eq!(holds.estimated_document_count().await.unwrap(), 0);
    assert!(failure(&site.restore(&["compare"]).await).contains("no restore is under way"));
}

/// A backup catches a cluster before its first node, and the cluster is then built and used.
async fn work_under_way_is_not_erased(site: &Site, tenant: &Tenant) {
    site.break_device("ufm", "down").await;
    let small = json!({"cluster_name": "half", "flavor": "cpu-32", "worker_count": 1});
    let cluster = tenant.new_cluster(site, small).await;
    let backup = site.take_backup().await;
    site.break_device("ufm", "none").await;
    let built = cluster.await_state("ACTIVE").await;

    success(&site.restore(&["load", &backup, "--overwrite"]).await);
    let since = site.comparison().await["lost"]["since"].take();
    // As after a recovery by the stores' own tools. It cannot shorten the span.
    success(&site.restore(&["hold", "--since", &chrono::Utc::now().timestamp().to_string()]).await);
    let comparison = site.comparison().await;
    assert_eq!(comparison["lost"]["since"], since);
    site.accept(&comparison).await;

    assert!(text(&cluster.await_state("FAILED").await["reason"]).contains("its nodes run on"));
    for node in built["nodes"].as_array().unwrap() {
        let plain = tenant.admin.await_node(node, "ACTIVE").await;
        assert_eq!((&plain["cluster_id"], &plain["active_at"]), (&json!(""), &node["active_at"]));
        assert_eq!(site.hardware(node).await["disk_dirty"], true);
    }
    let quota = tenant.quota().await;
    assert_eq!((&quota["nodes"]["used"], &quota["clusters"]["used"]), (&json!(4), &json!(0)));
}

async fn volume(tenant: &Tenant, name: &str) -> Value {
    let body = json!({"tenant_id": tenant.id, "project_id": "main", "name": name, "quota_gb": 10});
    let ordered = tenant.admin.post(VOLUMES, &body).await.expect(202);
    tenant.admin.await_state(&format!("{VOLUMES}/{}", text(&ordered["volume_id"])), "ACTIVE").await
}

/// Something from each store, as the API shows it.
async fn holdings(operator: &Api, node: &Value, volume: &Value) -> Vec<Value> {
    let paths = [
        "/api/tenants/acme".to_owned(),
        "/api/tenants/acme/projects/main".to_owned(),
        "/api/tenants/acme/projects/other".to_owned(),
        format!("/api/network-manager/networks/{}", text(&node["network_id"])),
        "/api/metering/rate-cards".to_owned(),
        "/api/baremetal-manager/images".to_owned(),
        format!("/api/baremetal-manager/{}/status", text(&node["node_id"])),
        format!("{MACHINES}/{}/history", text(&node["machine_id"])),
        format!("{VOLUMES}/{}", text(&volume["volume_id"])),
    ];
    let read = async |path: &String| {
        let mut shown = operator.get(path).await.expect(200);
        shown.as_object_mut().unwrap().retain(|key, _| !["version", "usage"].contains(&&**key));
        shown
    };
    join_all(paths.iter().map(read)).await
}

fn walls(machine: &Value) -> Value {
    json!([machine["vlans"], machine["pkeys"], machine["nodemap"]])
}

fn time(value: &Value) -> chrono::DateTime<chrono::Utc> {
    text(value).parse().unwrap()
}

async fn is_audited(operator: &Api, tenant: &str) -> bool {
    let records = operator.items("/api/audit/records?action=CreateTenant&page_size=1000").await;
    records.iter().any(|record| record.to_string().contains(tenant))
}

async fn audit(site: &Site, verb: &str) -> std::process::Output {
    gpuaas(&site.dir, &["audit", verb, "--config", "config/orbiter-auth.toml"], &[]).await
}

/// Under the running services. Each PostgreSQL role gets an empty database back.
async fn destroy_databases(site: &Site) {
    for service in WITH_DATABASES {
        let mut url: Url = site.database_url(service).parse().unwrap();
        if url.scheme() == "mongodb" {
            let client = mongodb::Client::with_uri_str(url.as_str()).await.unwrap();
            client.default_database().unwrap().drop().await.unwrap();
            continue;
        }
        let (name, owner) = (url.path()[1..].to_owned(), url.username().to_owned());
        url.set_path("postgres");
        url.set_username("postgres").unwrap();
        let mut admin = PgConnection::connect(url.as_str()).await.unwrap();
        for statement in [
            format!(r#"DROP DATABASE "{name}" WITH (FORCE)"#),
            format!(r#"CREATE DATABASE "{name}" OWNER "{owner}""#),
        ] {
            sqlx::query(AssertSqlSafe(statement)).execute(&mut admin).await.unwrap();
        }
    }
}
