//! What reaches the audit log.

use rustix::process::Signal;
use serde_json::json;

use super::{NODES, audited};
use crate::harness::{Site, Stack, Tenant, eventually, text};

#[tokio::test]
async fn changes_denials_and_secrets_are_recorded_in_the_actors_own_tenant() {
    let site = Site::shared().await;
    let (tenant, snoop) =
        tokio::join!(site.onboard("ledger", json!({})), site.onboard("ledger-snoop", json!({})));
    let ann = site.person(&tenant, "ann", "Tenant Administrator", json!({})).await;

    let order =
        ann.post(Tenant::ALLOCATE, &tenant.body(json!({"count": 1, "labels": {"a": "b"}}))).await;
    let node = order.expect(202);
    let entry = audited(&ann, &order).await;
    let fields = ["kind", "action", "service", "actor_name", "result", "source_address"]
        .map(|it| text(&entry[it]));
    assert_eq!(fields, ["CHANGE", "Allocate", "baremetal-manager", "ann", "OK", "127.0.0.1"]);
    assert_eq!(
        [&entry["target"]["node_id"], &entry["target"]["project_id"]],
        [&node["node_id"], &json!("main")]
    );
    assert_eq!(entry["details"], json!({"count": "1", "flavor": "h100-8"}));

    let theft = snoop.admin.release(&node, json!({})).await;
    let entry = audited(&snoop.admin, &theft).await;
    assert_eq!(
        [&entry["kind"], &entry["result"], &entry["tenant_id"]],
        ["DENIAL", "NOT_FOUND", "ledger-snoop"]
    );
    let peek = ann.get("/api/baremetal-manager/machines").await;
    assert!(text(&audited(&ann, &peek).await["reason"]).contains("fleet.read"));
    let stranger = site.portal().get(NODES).await;
    assert_eq!(audited(&site.operator().await, &stranger).await["action"], "ListNodes");

    let key = ann.post(&format!("{}/keys", tenant.service_account("ci").await), &json!({})).await;
    let entry = audited(&ann, &key).await;
    assert_eq!(
        [&entry["kind"], &entry["target"]["key_id"]],
        [&json!("SECRET"), &key.expect(201)["key_id"]]
    );

    let quota =
        site.operator().await.post("/api/metering/quota/ledger", &json!({"gpus": 64})).await;
    let entry = audited(&ann, &quota).await;
    assert_eq!(
        [&entry["details"]["gpus"], &entry["actor_name"], &entry["source_address"]],
        ["64", "", ""]
    );
    let own = ann.get("/api/audit/records?page_size=1000").await;
    assert!(!own.text.contains("snoop"), "{own:?}");
    tenant.release(&node).await;
}

#[tokio::test]
async fn an_erased_person_is_disabled_and_nameless_in_the_log() {
    let site = Site::shared().await;
    let (tenant, operator) = (site.onboard("oblivion", json!({})).await, site.operator().await);
    let eve = site.person(&tenant, "eve@example.com", "Tenant Administrator", json!({})).await;
    let change = eve.post(&tenant.path("/projects"), &json!({"project_id": "hers"})).await;
    assert_eq!(audited(&operator, &change).await["actor_name"], "eve@example.com");

    let principal = tenant.principal("eve@example.com").await;
    let erased = operator.post(&format!("{principal}/erase"), &json!({})).await.expect(200);
    assert_eq!([&erased["subject"], &erased["disabled"]], [&json!(""), &json!(true)]);
    let by_name =
        tenant.admin.post("/api/principals", &json!({"subject": "eve@example.com"})).await;
    by_name.refused(409, "CONFLICT", "erased");
    tenant.admin.post(&format!("{principal}/enable"), &json!({})).await.expect(403);
    let refusal = super::await_status(&eve, NODES, 401).await;
    audited(&operator, &refusal).await;
    assert_eq!(audited(&operator, &change).await["actor_id"], erased["principal_id"]);
    for path in ["/api/audit/records?tenant_id=oblivion", "/api/principals?tenant_id=oblivion"] {
        assert!(!operator.get(path).await.text.contains("eve@"), "{path}");
    }
}

#[tokio::test]
async fn a_change_is_recorded_though_the_log_is_down_and_its_service_then_dies() {
    let stack = Stack::start(1, "orbiter-auth.audit.pending_timeout = '2s'").await;
    let tenant = stack.onboard("acme", json!({})).await;
    // Gets the passport that the order will use.
    tenant.order(json!({"count": 0})).await.expect(400);

    let outage = stack.take_down("orbiter-auth");
    let order = tenant.order(json!({})).await;
    let node = order.expect(202);
    stack.restart("baremetal-manager", Signal::KILL).await;
    outage.end().await;

    let operator = stack.operator().await;
    eventually("the log to answer", || async {
        (operator.get("/api/audit/records").await.status == 200).then_some(())
    })
    .await;
    let entry = audited(&operator, &order).await;
    assert_eq!([&entry["action"], &entry["target"]["tenant_id"]], ["Allocate", "acme"]);
    assert!(
        entry["result"] == "UNKNOWN" || entry["target"]["node_id"] == node["node_id"],
        "{entry}"
    );
}

#[tokio::test]
async fn someone_who_was_only_ever_refused_can_be_erased_too() {
    let site = Site::shared().await;
    let (tenant, operator) = (site.onboard("turnstile", json!({})).await, site.operator().await);
    tenant
        .admin
        .patch(&tenant.path("/projects/main"), &json!({"org_id": "default"}))
        .await
        .expect(200);
    let claims = json!({"org_id": "elsewhere", "project_id": "main"});
    let refusal = site.person(&tenant, "rex", "Cell Viewer", claims).await.get(NODES).await;
    refusal.refused(403, "FORBIDDEN", "elsewhere");

    let entry = audited(&operator, &refusal).await;
    let erase = format!("/api/principals/{}/erase", text(&entry["actor_id"]));
    operator.post(&erase, &json!({})).await.expect(200);
    assert_eq!(
        [&entry["actor_name"], &audited(&operator, &refusal).await["actor_name"]],
        ["rex", ""]
    );
}
