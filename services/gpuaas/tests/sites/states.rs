//! The three states, and the only ways between them.

use serde_json::json;

use super::{
    Cloud,
    certificates::inventory,
    client::{Invitation, done, new_uuid},
};
use crate::harness::eventually;

pub async fn a_site_goes_from_creation_to_registration(Cloud { first, second, .. }: Cloud) {
    let uuid = new_uuid();
    let body =
        json!({"siteuuid": uuid, "name": "Pune 1", "provider": "Acme, Inc.", "fcorg": "west"});
    let created = first.admin.post("/v1/site", &body).await.expect(201);
    let expected = json!({
        "siteuuid": uuid, "name": "Pune 1", "provider": "Acme, Inc.", "fcorg": "west",
        "bootstrapstate": "AwaitHandshake", "controlplanestatus": "Unknown", "lastheartbeat": "",
        "otp": created["otp"], "otpexpiry": created["otpexpiry"],
    });
    assert_eq!(created, expected);
    second.admin.post("/v1/site", &json!({"siteuuid": uuid.to_uppercase()})).await.refused(
        400,
        "INVALID_ARGUMENT",
        "already exists",
    );
    assert_eq!(second.site(&uuid).await, expected);

    let invitation = Invitation::of(&created);
    let holder = second.join(&invitation).await;
    first.call(&holder, "heartbeat", &uuid).await.expect(200);
    first.call(&holder, "renew", &uuid).await.expect(200);
    assert_eq!(first.state(&uuid).await, "HandshakeComplete", "only registering leads on");

    done(&first.call(&holder, "register", &uuid).await);
    second.call(&holder, "register", &uuid).await.refused(409, "CONFLICT", "already registered");
    first.redeem(&invitation, None).await.refused(409, "CONFLICT", "OTP already used");
    assert_eq!(second.state(&uuid).await, "RegistrationComplete");
}

pub async fn a_roll_starts_over_from_any_state(Cloud { first, second, .. }: Cloud) {
    let mut invitation = first.invite(json!({"name": "rolling"})).await;
    let uuid = &invitation.uuid.clone();
    for state in ["AwaitHandshake", "HandshakeComplete", "RegistrationComplete"] {
        if state != "AwaitHandshake" {
            let holder = second.join(&invitation).await;
            if state == "RegistrationComplete" {
                done(&second.call(&holder, "register", uuid).await);
            }
        }
        let before = first.site(uuid).await;
        assert_eq!(before["bootstrapstate"], state);

        let old = std::mem::replace(&mut invitation, first.roll(uuid).await);
        let after = second.site(uuid).await;
        let shown = ["bootstrapstate", "otp", "name"].map(|field| &after[field]);
        assert_eq!(shown, ["AwaitHandshake", &invitation.otp, "rolling"]);
        assert_ne!(after["otpexpiry"], before["otpexpiry"]);
        second.redeem(&old, None).await.refused(401, "UNAUTHENTICATED", "Bad OTP");
    }
}

pub async fn a_rolled_site_keeps_its_certificate_until_it_joins_again(cloud: Cloud) {
    let Cloud { stack, first, second } = cloud;
    let (uuid, old) = first.member().await;
    let invitation = first.roll(&uuid).await;
    second.call(&old, "heartbeat", &uuid).await.expect(200);
    second.call(&old, "renew", &uuid).await.expect(200);
    second.call(&old, "register", &uuid).await.refused(409, "CONFLICT", "new OTP");
    assert_eq!(first.state(&uuid).await, "AwaitHandshake");

    let new = first.join(&invitation).await;
    assert_eq!(inventory(&stack, &uuid, "VALID").await, [new.id()]);
    assert_eq!(inventory(&stack, &uuid, "REVOKED").await.len(), 2, "the old one and its renewal");
    eventually("the old certificate to be refused", || async {
        (!second.admits(&old).await).then_some(())
    })
    .await;
    done(&second.call(&new, "register", &uuid).await);
}
