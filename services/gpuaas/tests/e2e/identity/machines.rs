//! Service accounts and their keys.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{FLAVORS, NODES, assert_oauth_error, await_status, oauth};
use crate::harness::{Answer, Site, Tenant, text};

async fn log_in(site: &Site, realm: &str, key: &Value) -> Answer {
    let form = [
        ("grant_type", "client_credentials"),
        ("client_id", text(&key["account_id"])),
        ("client_secret", text(&key["secret"])),
        ("scope", "ignored"),
    ];
    oauth(&site.portal(), realm, "token", &form).await
}

#[tokio::test]
async fn a_client_secret_buys_short_tokens_for_the_allowed_routes_of_one_project() {
    let site = Site::shared().await;
    let (tenant, _) =
        tokio::join!(site.onboard("robots", json!({})), site.onboard("robots-2", json!({})));
    let account = tenant.service_account("ci").await;
    let key = tenant.key(&account, json!({})).await;
    let listed = tenant.admin.get(&format!("{account}/keys")).await;
    assert!(
        listed.text.contains(text(&key["key_id"])) && !listed.text.contains(text(&key["secret"]))
    );

    let tokens = log_in(&site, "robots", &key).await.expect(200);
    assert_eq!((&tokens["expires_in"], &tokens["refresh_token"]), (&json!(600), &Value::Null));
    let machine = site.holder_of(&tokens);
    machine.get(NODES).await.expect(200);
    machine.get(&format!("{NODES}?tenant_id=robots&project_id=other")).await.expect(403);
    machine.post(Tenant::ALLOCATE, &tenant.body(json!({}))).await.refused(
        403,
        "FORBIDDEN",
        "allowlist",
    );

    let pair = STANDARD.encode(format!("{}:{}", text(&key["account_id"]), text(&key["secret"])));
    let basic = site.portal().with("authorization", &format!("Basic {pair}"));
    oauth(&basic, "robots", "token", &[("grant_type", "client_credentials")]).await.expect(200);

    let mut misnamed = key.clone();
    misnamed["account_id"] = key["key_id"].clone();
    assert_oauth_error(&log_in(&site, "robots", &misnamed).await, 401, "invalid_client");
    for realm in ["robots-2", "platform", "nobody"] {
        assert_oauth_error(&log_in(&site, realm, &key).await, 401, "invalid_client");
    }
    site.portal().bearing(text(&key["secret"])).get(NODES).await.expect(401);

    tenant.admin.patch(&account, &json!({"routes": [format!("get {FLAVORS}")]})).await.expect(200);
    await_status(&machine, NODES, 403).await;
    tenant.admin.delete(&format!("{account}/keys/{}", text(&key["key_id"]))).await.expect(200);
    await_status(&machine, FLAVORS, 401).await;
    assert_oauth_error(&log_in(&site, "robots", &key).await, 401, "invalid_client");
}

#[tokio::test]
async fn an_api_key_rotates_and_expires() {
    let site = Site::shared().await;
    let tenant = site.onboard("keyring", json!({})).await;
    let account = tenant.service_account("cron").await;
    let bearer = |key: &Value| site.portal().bearing(text(&key["secret"]));
    let rotate = async |key: &Value, body: Value| {
        let path = format!("{account}/keys/{}/rotate", text(&key["key_id"]));
        tenant.admin.post(&path, &body).await.expect(201)
    };

    let first = tenant.key(&account, json!({"kind": "api_key"})).await;
    bearer(&first).get(NODES).await.expect(200);
    assert_oauth_error(&log_in(&site, "keyring", &first).await, 401, "invalid_client");
    let second = rotate(&first, json!({"grace_seconds": 3600})).await;
    let third = rotate(&second, json!({})).await;
    for (key, status) in [(&second, 401), (&first, 200), (&third, 200)] {
        bearer(key).get(NODES).await.expect(status);
    }

    let spent = format!("{account}/keys/{}/rotate", text(&second["key_id"]));
    tenant.admin.post(&spent, &json!({})).await.refused(409, "CONFLICT", "has ended");

    let soon = domain::time::now() + std::time::Duration::from_secs(3);
    let brief = tenant.key(&account, json!({"kind": "API_KEY", "expires_at": soon})).await;
    await_status(&bearer(&brief), NODES, 401).await;
    assert!(domain::time::now() >= soon);

    tenant.admin.delete(&account).await.expect(200);
    await_status(&bearer(&third), NODES, 401).await;
}

#[tokio::test]
async fn a_bad_account_or_key_is_refused_by_field() {
    let site = Site::shared().await;
    let tenant = site.onboard("fussy", json!({})).await;
    let (account, accounts) =
        (tenant.service_account("one").await, tenant.path("/projects/main/service-accounts"));
    for (name, role, route, status, cause) in [
        ("one", "Cell Viewer", "GET /api/tenants", 409, "already has"),
        ("two", "Tenant Viewer", "GET /api/tenants", 400, "Cell Viewer"),
        ("two", "Cell Viewer", "GET /api/*", 400, "not a route"),
        ("two", "Cell Viewer", "POST /api/baremetal-manager/allocate", 400, "nodes.order"),
        (
            "two",
            "Cell Administrator",
            "POST /api/tenants/{tenant_id}/memberships",
            400,
            "only for people",
        ),
    ] {
        let body = json!({"name": name, "roles": [role], "routes": [route]});
        let problem = tenant.admin.post(&accounts, &body).await.expect(status);
        assert!(text(&problem["detail"]).contains(cause), "{problem}");
    }
    for expires_at in ["2020-01-01T00:00:00Z", "2100-01-01T00:00:00Z"] {
        let answer =
            tenant.admin.post(&format!("{account}/keys"), &json!({"expires_at": expires_at})).await;
        answer.refused(400, "INVALID_ARGUMENT", "expires_at");
    }
}
