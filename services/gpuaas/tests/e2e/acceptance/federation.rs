//! The portal's tokens and ours, roles, and the walls between tenants and projects.

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::{
    harness::{Site, Tenant, text},
    identity::audited,
};

const FLAVORS: &str = "/api/baremetal-manager/flavors";

/// Every refusal reads the same. Only the audit log has its cause.
async fn assert_refused(site: &Site, token: &str, cause: &str) {
    let answer = site.portal().bearing(token).get(FLAVORS).await;
    let problem = answer.refused(401, "UNAUTHENTICATED", "");
    let same =
        "the credentials were not accepted; the audit log says why under this correlation id";
    assert_eq!(problem["detail"], same);
    let entry = audited(&site.operator().await, &answer).await;
    assert_eq!((&entry["kind"], &entry["source_address"]), (&json!("LOGIN"), &json!("127.0.0.1")));
    assert!(text(&entry["reason"]).contains(cause), "{entry} does not say {cause}");
}

#[tokio::test]
async fn a_portal_token_is_exchanged_for_one_that_the_published_keys_verify() {
    let site = Site::shared().await;
    site.onboard("federated", json!({})).await;
    let claims = json!({"domain_id": "federated", "roles": ["Tenant Viewer"]});
    let tokens = site.exchange("federated", &site.token("federated", claims).await).await;
    let tokens = tokens.expect(200);
    let token = text(&tokens["access_token"]);
    site.portal().bearing(token).get(FLAVORS).await.expect(200);

    let decode = |part: &str| URL_SAFE_NO_PAD.decode(part).unwrap();
    let (signed, signature) = token.rsplit_once('.').unwrap();
    let header: Value = serde_json::from_slice(&decode(signed.split('.').next().unwrap())).unwrap();
    assert_eq!(header["alg"], "RS256");
    let set =
        site.portal().get("/realms/federated/protocol/openid-connect/certs").await.expect(200);
    let key =
        set["keys"].as_array().unwrap().iter().find(|key| key["kid"] == header["kid"]).unwrap();
    let key = RsaPublicKeyComponents { n: decode(text(&key["n"])), e: decode(text(&key["e"])) };
    key.verify(&RSA_PKCS1_2048_8192_SHA256, signed.as_bytes(), &decode(signature)).unwrap();
}

#[tokio::test]
async fn only_a_valid_token_opens_the_api() {
    let site = Site::shared().await;
    site.onboard("door", json!({})).await;
    let claims = |extra: Value| {
        let mut claims = json!({"domain_id": "door", "roles": ["Tenant Viewer"]});
        claims.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        claims
    };
    let valid = site.token("door", claims(json!({}))).await;
    site.portal().bearing(&valid).get(FLAVORS).await.expect(200);
    site.portal().get(FLAVORS).await.refused(401, "UNAUTHENTICATED", "token");

    for (extra, cause) in [
        (json!({"exp": 1_600_000_000}), "expired"),
        (json!({"aud": "account"}), "audience"),
        (json!({"aud": null}), "aud claim"),
        (json!({"iss": null}), "iss claim"),
        (json!({"exp": null}), "exp claim"),
        (json!({"typ": "ID"}), "not an access token"),
        (json!({"typ": "Refresh"}), "not an access token"),
        (json!({"domain_id": "flow"}), "domain_id"),
    ] {
        assert_refused(&site, &site.token("door", claims(extra)).await, cause).await;
    }
    let stranger = site.token("nobodys-realm", claims(json!({}))).await;
    assert_refused(&site, &stranger, "untrusted issuer").await;
    let payload = valid.split('.').nth(1).unwrap();
    let unsigned = format!("{}.{payload}.", URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#));
    assert_refused(&site, &unsigned, "RS256").await;
    assert_refused(&site, "gpk_made_up", "no key").await;

    let mightier = site.token("door", claims(json!({"roles": ["Tenant Administrator"]}))).await;
    let tampered =
        [mightier.rsplit_once('.').unwrap().0, valid.rsplit_once('.').unwrap().1].join(".");
    assert_refused(&site, &tampered, "bad signature").await;

    let usurper = site.caller("door", claims(json!({"roles": ["Platform Super Admin"]}))).await;
    let tenant = json!({"tenant_id": "puppet", "name": "Puppet"});
    usurper.post("/api/tenants", &tenant).await.refused(403, "FORBIDDEN", "tenants.create");
}

#[tokio::test]
async fn another_tenants_things_are_forbidden_by_name_and_absent_by_id() {
    let site = Site::shared().await;
    let (victim, snoop) =
        (site.onboard("victim", json!({})).await, site.onboard("snoop", json!({})).await);
    let node = victim.active_node(json!({})).await;

    // The answer is the same whether the tenant exists or not.
    for id in ["victim", "no-such-tenant"] {
        for path in [
            format!("/api/tenants/{id}"),
            format!("/api/tenants/{id}/projects"),
            format!("/api/baremetal-manager/nodes?tenant_id={id}"),
            format!("/api/network-manager/networks?tenant_id={id}"),
            format!("/api/storage/tenant/{id}"),
            format!("/api/metering/quota/{id}"),
            format!("/api/metering/usage?tenant_id={id}"),
            format!("/api/metering/export/csv?tenant_id={id}&period=2026-01"),
        ] {
            snoop.admin.get(&path).await.refused(403, "FORBIDDEN", id);
        }
        snoop.order(json!({"tenant_id": id})).await.refused(403, "FORBIDDEN", id);
    }

    let (node_id, network_id) = (text(&node["node_id"]), text(&node["network_id"]));
    let status = format!("/api/baremetal-manager/{node_id}/status");
    snoop.admin.get(&status).await.refused(404, "NOT_FOUND", node_id);
    snoop.admin.release(&node, json!({})).await.refused(404, "NOT_FOUND", node_id);
    snoop.admin.get(&format!("/api/network-manager/networks/{network_id}")).await.expect(404);
    snoop.order(json!({"network_id": network_id})).await.refused(404, "NOT_FOUND", "network");
    assert_eq!(snoop.admin.items("/api/baremetal-manager/nodes").await.len(), 0);
    assert_eq!(json!(snoop.admin.items("/api/tenants").await), json!([snoop.record]));

    assert_eq!(victim.admin.get(&status).await.expect(200), node);
    snoop.assert_holds_nothing().await;
}

#[tokio::test]
async fn each_role_may_do_what_the_role_map_says() {
    let site = Site::shared().await;
    let tenant = site.onboard("roles", json!({"nodes": 0})).await;
    // An order that passes authorization meets the quota of zero.
    for (role, order, read_nodes, read_usage) in [
        ("Tenant Super Administrator", 422, 200, 200),
        ("Tenant Administrator", 422, 200, 200),
        ("Tenant Billing Admin", 403, 403, 200),
        ("Tenant Viewer", 403, 200, 200),
        ("Cell Administrator", 422, 200, 200),
        ("Cell VM Admin", 422, 200, 403),
        ("Cell Container Admin", 403, 200, 403),
        ("Cell Viewer", 403, 200, 200),
        ("Janitor", 403, 403, 403),
    ] {
        let claims = json!({"domain_id": "roles", "project_id": "main", "roles": [role]});
        let caller = site.caller("roles", claims).await;
        let statuses = [
            caller.post(Tenant::ALLOCATE, &tenant.body(json!({}))).await.status,
            caller.get("/api/baremetal-manager/nodes?tenant_id=roles").await.status,
            caller.get("/api/metering/usage?tenant_id=roles").await.status,
            caller.post("/api/metering/quota/roles", &json!({"nodes": 9})).await.status,
            caller.get("/api/baremetal-manager/machines").await.status,
        ];
        assert_eq!(statuses, [order, read_nodes, read_usage, 403, 403], "{role}");
    }
}

#[tokio::test]
async fn a_project_role_sees_only_its_project_which_is_created_on_first_use() {
    let site = Site::shared().await;
    let tenant = site.onboard("cells", json!({})).await;
    let theirs = tenant.active_node(json!({})).await;
    let claims =
        json!({"domain_id": "cells", "project_id": "fresh", "roles": ["Cell Administrator"]});
    let cell = site.caller("cells", claims).await;

    let order = cell.post(Tenant::ALLOCATE, &tenant.body(json!({"project_id": "fresh"}))).await;
    let ours = cell.await_node(&order.expect(202), "ACTIVE").await;
    assert_eq!(cell.items("/api/baremetal-manager/nodes?tenant_id=cells").await, [ours]);
    cell.post(Tenant::ALLOCATE, &tenant.body(json!({}))).await.refused(403, "FORBIDDEN", "main");
    cell.release(&theirs, json!({})).await.expect(404);

    let usage = cell.get("/api/metering/usage?tenant_id=cells").await;
    assert!(usage.status == 200 && !usage.text.contains("\"main\""), "{usage:?}");
    assert_eq!(tenant.nodes().await.len(), 2);
}
