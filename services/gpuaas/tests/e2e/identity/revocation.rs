//! Each way to lose access, seen at both replicas of the edge while they hold a cached passport.

use serde_json::{Value, json};

use super::{NODES, assert_oauth_error, await_status, oauth};
use crate::harness::{Answer, Api, Stack, Tenant, eventually, text};

struct Scene {
    stack: Stack,
    tenant: Tenant,
}

impl Scene {
    /// A person at each edge, by the portal's token and by one that was exchanged for it.
    async fn log_in(&self, subject: &str, claims: Value) -> Vec<Api> {
        let token = self.stack.token_of(&self.tenant, subject, "Tenant Viewer", claims).await;
        let exchanged = self.stack.exchange("acme", &token).await.expect(200);
        let apis = [self.stack.portal().bearing(&token), self.stack.holder_of(&exchanged)];
        let edges = self.stack.manifest["edges"].as_array().unwrap();
        let all: Vec<_> =
            apis.iter().flat_map(|api| edges.iter().map(|edge| api.at(edge))).collect();
        assert_answers(&all, 200).await;
        all
    }

    async fn back_channel(&self, claims: Value) -> Answer {
        let mut all = json!({"typ": "Logout", "exp": null, "events": {"http://schemas.openid.net/event/backchannel-logout": {}}});
        all.as_object_mut().unwrap().extend(claims.as_object().unwrap().clone());
        let token = self.stack.token("acme", all).await;
        self.stack.portal().bearing(&token).get(NODES).await.expect(401);
        oauth(
            &self.stack.portal(),
            "acme",
            "logout/backchannel-logout",
            &[("logout_token", &token)],
        )
        .await
    }
}

async fn assert_answers(apis: &[Api], status: u16) {
    for api in apis {
        api.get(NODES).await.expect(status);
    }
}

/// A passport would outlive this wait, so only a revocation can end it.
async fn await_answers(apis: &[Api], status: u16) {
    for api in apis {
        let wait = std::time::Duration::from_secs(20);
        tokio::time::timeout(wait, await_status(api, NODES, status)).await.expect("a revocation");
    }
}

#[tokio::test]
async fn every_kind_of_revocation_reaches_every_replica() {
    let stack = Stack::start_replicated(2, 1, "").await;
    let scene = Scene { tenant: stack.onboard("acme", json!({})).await, stack };
    let (tenant, admin) = (&scene.tenant, &scene.tenant.admin);
    let bystander = scene.log_in("bystander", json!({})).await;

    let disabled = scene.log_in("dan", json!({})).await;
    let dan = tenant.principal("dan").await;
    admin.post(&format!("{dan}/disable"), &json!({})).await.expect(200);
    await_answers(&disabled, 401).await;
    admin.post(&format!("{dan}/enable"), &json!({})).await.expect(200);
    assert_answers(&disabled, 200).await;

    let long_ago = domain::time::now().timestamp() - 60;
    admin.post(&format!("{dan}/logout"), &json!({})).await.expect(200);
    await_answers(&disabled, 401).await;
    let fresh = async |claims| {
        scene.stack.person(tenant, "dan", "Tenant Viewer", claims).await.get(NODES).await.status
    };
    eventually("a new login", || async { (fresh(json!({})).await == 200).then_some(()) }).await;
    assert_eq!(
        fresh(json!({"auth_time": long_ago})).await,
        401,
        "a refreshed token of the old login"
    );
    assert_eq!(fresh(json!({"iat": null})).await, 401);

    let body = json!({"subject": "mel", "roles": ["Tenant Viewer"]});
    let membership = admin.post(&tenant.path("/memberships"), &body).await.expect(201);
    let member = scene.log_in("mel", json!({})).await;
    admin
        .delete(&tenant.path(&format!("/memberships/{}", text(&membership["membership_id"]))))
        .await
        .expect(200);
    await_answers(&member, 403).await;

    let laptop = scene.log_in("bea", json!({"sid": "laptop"})).await;
    let phone = scene.log_in("bea", json!({"sid": "phone"})).await;
    for flaw in [
        json!({"events": null}),
        json!({"nonce": "n"}),
        json!({"aud": "wiki"}),
        json!({"iat": 1}),
        json!({"sub": null}),
    ] {
        assert_oauth_error(&scene.back_channel(flaw).await, 400, "invalid_request");
    }
    scene.back_channel(json!({"sub": "bea", "sid": "laptop"})).await.expect(200);
    await_answers(&laptop, 401).await;
    assert_answers(&phone, 200).await;
    scene.back_channel(json!({"sub": "bea"})).await.expect(200);
    await_answers(&phone, 401).await;

    assert_answers(&bystander, 200).await;
}
