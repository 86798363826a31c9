use serde_json::json;
use tokio::process::Command;

use super::{assert_oauth_error, audited, await_status, oauth};
use crate::harness::{BINARY, Stack, text};

#[tokio::test]
async fn an_emergency_account_works_only_while_the_provider_is_down_and_leaves_a_full_trail() {
    let made = Command::new(BINARY).args(["emergency-account", "on-call"]).output().await.unwrap();
    let [settings, told] = [made.stdout, made.stderr].map(|it| String::from_utf8(it).unwrap());
    let secret = told.split_once("client_secret=").unwrap().1.trim();
    assert!(!settings.contains(secret));
    let stack = Stack::start(1, &settings.replace("[[identity", "[[orbiter-auth.identity")).await;
    let operator = stack.operator().await;
    stack.onboard("acme", json!({})).await;
    let log_in = async |realm, secret, reason| {
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", "emergency:on-call"),
            ("client_secret", secret),
            ("reason", reason),
        ];
        oauth(&stack.portal(), realm, "token", &form).await
    };

    let needless = log_in("platform", secret, "curious").await;
    assert_oauth_error(&needless, 401, "invalid_client");
    assert!(text(&audited(&operator, &needless).await["reason"]).contains("is answering"));

    stack.break_device("keycloak", "down").await;
    assert_oauth_error(&log_in("platform", "gpe_guess", "outage").await, 401, "invalid_client");
    assert_oauth_error(&log_in("acme", secret, "outage").await, 401, "invalid_client");
    assert_oauth_error(&log_in("platform", secret, "").await, 400, "invalid_request");
    for realm in ["acme", "nobody"] {
        assert_oauth_error(&log_in(realm, "gpe_guess", "").await, 400, "invalid_request");
    }
    let granted = log_in("platform", secret, "outage+42").await;
    let on_call = stack.holder_of(&granted.expect(200));
    let read = on_call.get("/api/tenants/acme").await;
    read.expect(200);

    let (login, read) = (audited(&operator, &granted).await, audited(&operator, &read).await);
    assert_eq!([&login["action"], &login["details"]["reason"]], ["EmergencyLogin", "outage 42"]);
    assert_eq!(
        [&read["kind"], &read["actor_name"], &read["tenant_id"]],
        ["READ", "on-call", "acme"]
    );
    assert_eq!([&login["emergency"], &read["emergency"]], [true, true]);

    let disable = format!("/api/principals/{}/disable", text(&login["actor_id"]));
    operator.post(&disable, &json!({})).await.expect(200);
    await_status(&on_call, "/api/tenants", 401).await;
}
