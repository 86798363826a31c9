//! Token exchange, refresh, and the keys that sign.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures::future::join_all;
use serde_json::{Value, json};

use super::{NODES, assert_oauth_error, await_status, oauth};
use crate::harness::{Site, Stack, eventually, text};

fn part(tokens: &Value, index: usize) -> Value {
    let encoded = text(&tokens["access_token"]).split('.').nth(index).unwrap();
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(encoded).unwrap()).unwrap()
}

#[tokio::test]
async fn an_exchanged_token_allows_what_the_portals_did_and_no_more() {
    let site = Site::shared().await;
    let tenant = site.onboard("swap", json!({})).await;
    let portals = site.token_of(&tenant, "ann", "Cell Viewer", json!({"project_id": "main"})).await;
    let tokens = site.exchange("swap", &portals).await.expect(200);
    assert_eq!(tokens["issued_token_type"], "urn:ietf:params:oauth:token-type:access_token");
    let claims = part(&tokens, 1);
    assert_eq!(claims["iss"], format!("{}/realms/swap", text(&site.manifest["api"])));
    assert_eq!(
        [&claims["sub"], &claims["domain_id"], &claims["roles"][0]],
        ["ann", "swap", "Cell Viewer"]
    );

    let ann = site.holder_of(&tokens);
    ann.get(NODES).await.expect(200);
    ann.get(&tenant.path("/projects/other")).await.expect(403);
    site.portal().bearing(text(&tokens["refresh_token"])).get(NODES).await.expect(401);

    for (realm, token) in
        [("platform", &*portals), ("swap", text(&tokens["access_token"])), ("swap", "a.b.c")]
    {
        assert_oauth_error(&site.exchange(realm, token).await, 400, "invalid_request");
    }
    assert_oauth_error(&site.refresh("platform", &tokens).await, 400, "invalid_grant");
    let password = oauth(&site.portal(), "swap", "token", &[("grant_type", "password")]).await;
    assert_oauth_error(&password, 400, "unsupported_grant_type");
    assert_oauth_error(&oauth(&site.portal(), "swap", "token", &[]).await, 400, "invalid_request");
}

#[tokio::test]
async fn reusing_a_refresh_token_ends_its_family_and_no_other() {
    let site = Site::shared().await;
    let tenant = site.onboard("family", json!({})).await;
    let portals = site.token_of(&tenant, "ann", "Tenant Viewer", json!({})).await;
    let cousin = site.exchange("family", &portals).await.expect(200);
    let first = site.exchange("family", &portals).await.expect(200);
    let second = site.refresh("family", &first).await.expect(200);
    site.holder_of(&second).get(NODES).await.expect(200);

    assert_oauth_error(&site.refresh("family", &first).await, 400, "invalid_grant");
    assert_oauth_error(&site.refresh("family", &second).await, 400, "invalid_grant");
    for tokens in [&first, &second] {
        await_status(&site.holder_of(tokens), NODES, 401).await;
    }
    site.holder_of(&cousin).get(NODES).await.expect(200);

    let race = join_all((0..8).map(|_| site.refresh("family", &cousin))).await;
    let (winners, losers): (Vec<_>, Vec<_>) = race.iter().partition(|answer| answer.status == 200);
    assert_eq!(winners.len(), 1);
    losers.iter().for_each(|answer| assert_oauth_error(answer, 400, "invalid_grant"));
    await_status(&site.holder_of(&winners[0].expect(200)), NODES, 401).await;
}

#[tokio::test]
async fn signing_keys_rotate_on_schedule_and_can_be_revoked_at_once() {
    let stack = Stack::start(1, "orbiter-auth.tokens.signing_key_rotation = '5s'").await;
    let tenant = stack.onboard("acme", json!({})).await;
    let portals = stack.token_of(&tenant, "ann", "Tenant Viewer", json!({})).await;
    let published = async |tokens: &Value| {
        let set =
            stack.portal().get("/realms/acme/protocol/openid-connect/certs").await.expect(200);
        set["keys"].as_array().unwrap().iter().any(|key| key["kid"] == part(tokens, 0)["kid"])
    };

    let old = stack.exchange("acme", &portals).await.expect(200);
    let new = eventually("a new key", || async {
        // Passports' keys rotate meanwhile too, and no call may notice.
        stack.person(&tenant, "bob", "Tenant Viewer", json!({})).await.get(NODES).await.expect(200);
        let tokens = stack.exchange("acme", &portals).await.expect(200);
        Some(tokens).filter(|new| part(new, 0)["kid"] != part(&old, 0)["kid"])
    })
    .await;
    for tokens in [&old, &new] {
        assert!(published(tokens).await);
        stack.holder_of(tokens).get(NODES).await.expect(200);
    }

    let operator = stack.operator().await;
    operator.post("/api/signing-keys/rotate", &json!({"revoke": true})).await.expect(200);
    assert!(!published(&new).await);
    await_status(&stack.holder_of(&new), NODES, 401).await;
    assert_oauth_error(&stack.refresh("acme", &new).await, 400, "invalid_grant");
    stack
        .holder_of(&stack.exchange("acme", &portals).await.expect(200))
        .get(NODES)
        .await
        .expect(200);

    stack.sim_post("/realms/acme/keys", json!({})).await;
    stack.person(&tenant, "cy", "Tenant Viewer", json!({})).await.get(NODES).await.expect(200);
}
