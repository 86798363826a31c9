//! The routes and filters that the console and the command line lean on.

use serde_json::{Value, json};

use crate::harness::{Site, Tenant, eventually, text};

#[tokio::test]
async fn a_caller_learns_its_roles_and_what_they_grant() {
    let site = Site::shared().await;
    let tenant = site.onboard("who-am-i", json!({})).await;
    let claims = json!({"sub": "ann", "domain_id": tenant.id, "project_id": "main", "roles": ["Tenant Billing Admin", "Cell VM Admin"]});
    let me = site.caller(&tenant.id, claims).await.get("/api/me").await.expect(200);
    assert_eq!(
        (&me["name"], &me["tenant_id"], &me["roles"]),
        (&json!("ann"), &json!("who-am-i"), &json!(["Tenant Billing Admin"]))
    );
    let holds = |place: &Value, permission: &str| {
        place["permissions"].as_array().unwrap().contains(&permission.into())
    };
    assert!(holds(&me, "billing.read") && !holds(&me, "nodes.order"));
    assert!(me["projects"][0]["project_id"] == "main" && holds(&me["projects"][0], "nodes.order"));

    let provider = site
        .caller("platform", json!({"sub": "pat", "roles": ["Provider Admin"], "provider": "north"}))
        .await;
    assert_eq!(
        provider.get("/api/me").await.expect(200)["permissions"],
        json!(["self.read", "sites.read", "sites.manage"])
    );
}

#[tokio::test]
async fn lists_turn_round_and_narrow_to_what_lives_or_to_one_request() {
    let site = Site::shared().await;
    let tenant = site.onboard("lists-both-ways", json!({})).await;
    let traced = tenant.admin.with("x-correlation-id", "lists-both-ways-1");
    let first = traced.post(Tenant::ALLOCATE, &tenant.body(json!({}))).await.expect(202);
    tenant.admin.await_node(&first, "ACTIVE").await;
    let second = tenant.active_node(json!({})).await;
    tenant.release(&first).await;

    let ids = |items: &[Value], key: &str| Vec::from_iter(items.iter().map(|it| it[key].clone()));
    assert_eq!(
        ids(&tenant.admin.items("/api/baremetal-manager/nodes?live=true").await, "node_id"),
        [second["node_id"].clone()]
    );
    for list in ["/api/baremetal-manager/nodes?", "/api/audit/records?action=Allocate&"] {
        let oldest_first = eventually("both", || async {
            Some(tenant.admin.items(list).await).filter(|it| it.len() == 2)
        })
        .await;
        let page =
            tenant.admin.get(&format!("{list}newest_first=true&page_size=1")).await.expect(200);
        let rest = tenant
            .admin
            .items(&format!(
                "{list}newest_first=true&page_token={}",
                text(&page["next_page_token"])
            ))
            .await;
        assert_eq!(
            (&page["items"][0], &rest[..]),
            (&oldest_first[1], &oldest_first[..1]),
            "{list}"
        );
    }

    let has_both = |feed: &Value| feed.to_string().matches("io.gpuaas.node.active").count() == 2;
    tenant.admin.until("/api/events", has_both).await;
    let caused =
        tenant.admin.items("/api/events?type=node.active&correlation_id=lists-both-ways-1").await;
    assert_eq!(ids(&caused, "subject"), [first["node_id"].clone()]);
    tenant.release(&second).await;
}
