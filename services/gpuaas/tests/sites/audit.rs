//! What reaches the audit log.

use serde_json::{Value, json};

use super::{
    Cloud,
    client::{Holder, new_uuid, route},
};
use crate::harness::{Answer, Site, eventually, text};

/// The entry of a request, after asserting its kind, action and result.
pub async fn recorded(stack: &Site, answer: &Answer, expected: [&str; 3]) -> Value {
    let operator = stack.operator().await;
    let correlation_id = answer.header("x-correlation-id").unwrap();
    let path = format!("/api/audit/records?correlation_id={correlation_id}");
    let entry = eventually(&format!("a record of {expected:?}"), || async {
        let entries = operator.items(&path).await.into_iter().map(|mut it| it["entry"].take());
        // A person's first call is a login too.
        entries.into_iter().find(|entry| entry["kind"] != "LOGIN")
    })
    .await;
    assert_eq!(["kind", "action", "result"].map(|it| text(&entry[it])), expected, "{entry}");
    assert_eq!([&entry["service"], &entry["source_address"]], ["site-manager", "127.0.0.1"]);
    entry
}

pub async fn administration_and_its_refusals_are_recorded(Cloud { stack, first, .. }: Cloud) {
    let admin_of = async |provider| {
        let claims = json!({"sub": provider, "roles": ["Provider Admin"], "provider": provider});
        first.anyone.bearing(&stack.token("platform", claims).await)
    };
    let (own, rival, uuid) = (admin_of("ledger").await, admin_of("pryer").await, new_uuid());
    let (path, roll) = (format!("/v1/site/{uuid}"), route("roll", &uuid));
    let body = json!({"siteuuid": uuid, "name": "pune-1"});

    for (answer, actor, expected) in [
        (own.post("/v1/site", &body).await, "ledger", ["SECRET", "CreateSite", "OK"]),
        (own.get(&path).await, "ledger", ["SECRET", "GetSite", "OK"]),
        (own.post(&roll, &json!({})).await, "ledger", ["SECRET", "RollSite", "OK"]),
        (rival.delete(&path).await, "pryer", ["DENIAL", "DeleteSite", "NOT_FOUND"]),
        (own.delete(&path).await, "ledger", ["CHANGE", "DeleteSite", "OK"]),
    ] {
        let entry = recorded(&stack, &answer, expected).await;
        assert_eq!([&entry["actor_name"], &entry["target"]["site_id"]], [actor, &uuid]);
    }
    let stranger = first.anyone.delete(&path).await;
    recorded(&stack, &stranger, ["DENIAL", "ManageSites", "UNAUTHENTICATED"]).await;
}

pub async fn what_a_site_does_and_its_refusals_are_recorded(Cloud { stack, first, .. }: Cloud) {
    let (invitation, (other_uuid, other)) = (first.invite(json!({})).await, first.member().await);
    let uuid = &invitation.uuid;
    let guess = first.redeem(&invitation.guessed(), None).await;
    let handshake = first.redeem(&invitation, None).await;
    let holder = Holder::of(&handshake.expect(200));
    let [own, theirs] = [uuid, &other_uuid].map(|uuid| format!("spiffe://gpuaas/site/{uuid}"));
    let call = |holder, verb| first.call(holder, verb, uuid);

    for (answer, peer, expected) in [
        (guess, "", ["DENIAL", "RedeemOtp", "UNAUTHENTICATED"]),
        (handshake, "", ["SECRET", "RedeemOtp", "OK"]),
        (first.redeem(&invitation, None).await, "", ["DENIAL", "RedeemOtp", "CONFLICT"]),
        (call(&other, "register").await, &theirs, ["DENIAL", "RegisterSite", "FORBIDDEN"]),
        (call(&holder, "register").await, &own, ["CHANGE", "RegisterSite", "OK"]),
        (call(&other, "renew").await, &theirs, ["DENIAL", "RenewSiteCertificate", "FORBIDDEN"]),
        (call(&holder, "renew").await, &own, ["CHANGE", "RenewSiteCertificate", "OK"]),
    ] {
        let entry = recorded(&stack, &answer, expected).await;
        assert_eq!([&entry["peer"], &entry["target"]["site_id"]], [peer, uuid]);
    }
}
