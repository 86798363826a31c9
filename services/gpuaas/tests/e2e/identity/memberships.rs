use serde_json::json;

use super::{NODES, await_status};
use crate::harness::{Site, Tenant, eventually, text};

#[tokio::test]
async fn a_membership_overrides_the_token_even_once_it_is_removed() {
    let site = Site::shared().await;
    let tenant = site.onboard("override", json!({"nodes": 0})).await;
    let ann =
        site.person(&tenant, "ann", "Cell Administrator", json!({"project_id": "main"})).await;
    // An order that passes authorization meets the quota of zero.
    let await_order = async |status| {
        let order = async || ann.post(Tenant::ALLOCATE, &tenant.body(json!({}))).await.status;
        eventually("the order's answer", || async { (order().await == status).then_some(()) })
            .await;
    };
    await_order(422).await;

    let body = json!({"subject": "ann", "project_id": "main", "roles": ["cell viewer"]});
    let membership = tenant.admin.post(&tenant.path("/memberships"), &body).await.expect(201);
    assert_eq!(membership["roles"], json!(["Cell Viewer"]));
    let path = tenant.path(&format!("/memberships/{}", text(&membership["membership_id"])));
    await_order(403).await;
    ann.get(NODES).await.expect(200);

    tenant.admin.patch(&path, &json!({"roles": ["Cell VM Admin"]})).await.expect(200);
    await_order(422).await;
    tenant.admin.post(&tenant.path("/memberships"), &body).await.refused(
        409,
        "CONFLICT",
        "other roles",
    );

    assert_eq!(tenant.admin.delete(&path).await.expect(200)["state"], "REMOVED");
    await_status(&ann, NODES, 403).await;
    tenant.admin.delete(&format!("{path}?forget=true")).await.expect(200);
    await_order(422).await;
    tenant.admin.get(&path).await.expect(404);
}

#[tokio::test]
async fn a_membership_of_an_organization_follows_its_projects() {
    let site = Site::shared().await;
    let tenant = site.onboard("faculty", json!({})).await;
    let (admin, projects) = (&tenant.admin, tenant.path("/projects"));
    admin.post(&tenant.path("/organizations"), &json!({"org_id": "science"})).await.expect(201);
    for project_id in ["bio", "chem"] {
        admin
            .post(&projects, &json!({"project_id": project_id, "org_id": "science"}))
            .await
            .expect(201);
    }
    let (bio, main) = (
        tenant.active_node(json!({"project_id": "bio"})).await,
        tenant.active_node(json!({})).await,
    );
    let body = json!({"subject": "dean", "org_id": "science", "roles": ["Cell Administrator"]});
    admin.post(&tenant.path("/memberships"), &body).await.expect(201);

    let dean = site.person(&tenant, "dean", "none", json!({})).await;
    assert_eq!(dean.items(NODES).await, std::slice::from_ref(&bio));
    assert_eq!(dean.items(&projects).await.len(), 2);
    dean.release(&main, json!({})).await.expect(404);
    dean.get(&tenant.path("/organizations/default")).await.expect(403);
    eventually("the usage of both projects", || async {
        let usage = dean.get("/api/metering/usage?tenant_id=faculty&to=2100-01-01").await;
        assert!(!usage.text.contains("\"main\""), "{usage:?}");
        usage.text.contains("\"bio\"").then_some(())
    })
    .await;

    admin.patch(&format!("{projects}/bio"), &json!({"org_id": "default"})).await.expect(200);
    await_status(&dean, &format!("/api/baremetal-manager/{}/status", text(&bio["node_id"])), 404)
        .await;
    for node in [bio, main] {
        tenant.release(&node).await;
    }
}

#[tokio::test]
async fn nobody_gives_a_role_beyond_their_own_reach() {
    let site = Site::shared().await;
    let tenant = site.onboard("ladder", json!({})).await;
    let memberships = tenant.path("/memberships");
    let lead =
        site.person(&tenant, "lead", "Cell Administrator", json!({"project_id": "main"})).await;
    let owner = site.person(&tenant, "owner", "Tenant Super Administrator", json!({})).await;
    for (caller, place, role, status) in [
        (&lead, json!({}), "Tenant Administrator", 403),
        (&lead, json!({"org_id": "default"}), "Cell Viewer", 403),
        (&lead, json!({"project_id": "other"}), "Cell Viewer", 403),
        (&lead, json!({"project_id": "main"}), "Tenant Administrator", 400),
        (&lead, json!({"project_id": "main"}), "Cell Viewer", 201),
        (&tenant.admin, json!({}), "Platform Super Admin", 400),
        (&tenant.admin, json!({}), "Tenant Super Administrator", 403),
        (&owner, json!({}), "Tenant Super Administrator", 201),
    ] {
        let mut body = place;
        (body["subject"], body["roles"]) = (json!("climber"), json!([role]));
        assert_eq!(caller.post(&memberships, &body).await.status, status, "{body}");
    }
    let crown = tenant.admin.items(&memberships).await.pop().unwrap();
    let crown = format!("{memberships}/{}", text(&crown["membership_id"]));
    tenant.admin.delete(&crown).await.refused(403, "FORBIDDEN", "owners.manage");
    lead.delete(&crown).await.expect(404);
    assert_eq!(lead.items(&memberships).await.len(), 1);
}

#[tokio::test]
async fn only_an_owner_restricts_an_owner_and_only_the_platform_undoes_the_platform() {
    let site = Site::shared().await;
    let (tenant, operator) = (site.onboard("coup", json!({})).await, site.operator().await);
    let (admin, memberships, nothing) = (&tenant.admin, tenant.path("/memberships"), json!({}));
    let owner = site.person(&tenant, "owner", "Tenant Super Administrator", json!({})).await;
    owner.get(NODES).await.expect(200);
    let principal = tenant.principal("owner").await;

    let demotion = json!({"subject": "owner", "roles": ["Tenant Administrator"]});
    admin.post(&memberships, &demotion).await.refused(403, "FORBIDDEN", "owners.manage");
    for action in ["disable", "logout"] {
        admin.post(&format!("{principal}/{action}"), &nothing).await.refused(
            403,
            "FORBIDDEN",
            "owners.manage",
        );
    }

    let demotion = operator.post(&memberships, &demotion).await.expect(201);
    let demotion = format!("{memberships}/{}", text(&demotion["membership_id"]));
    let unchanged = json!({"roles": ["Tenant Administrator"]});
    eventually("the demotion", || async {
        (owner.patch(&demotion, &unchanged).await.status == 403).then_some(())
    })
    .await;
    owner.delete(&format!("{demotion}?forget=true")).await.expect(403);

    let suspect = admin.post("/api/principals", &json!({"subject": "suspect"})).await.expect(201);
    let suspect = format!("/api/principals/{}", text(&suspect["principal_id"]));
    operator.post(&format!("{suspect}/disable"), &nothing).await.expect(200);
    admin.post(&format!("{suspect}/disable"), &nothing).await.expect(200);
    admin.post(&format!("{suspect}/enable"), &nothing).await.refused(403, "FORBIDDEN", "platform");
    operator.post(&format!("{suspect}/enable"), &nothing).await.expect(200);
}
