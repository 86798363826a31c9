//! Requests that are sent again, because their reply was lost.

use serde_json::json;

use super::{
    Cloud,
    certificates::inventory,
    client::{Applicant, Invitation, done, new_uuid, route},
};
use crate::harness::{eventually, text};

pub async fn a_lost_reply_is_repeated_until_the_site_registers(cloud: Cloud) {
    let Cloud { stack, first, second } = cloud;
    let (invitation, applicant) = (first.invite(json!({})).await, Applicant::new());
    let (uuid, csr) = (&invitation.uuid, Some(&*applicant.csr));
    let lost = first.redeem(&invitation, csr).await.expect(200);
    for replica in [&first, &second] {
        assert_eq!(replica.redeem(&invitation, csr).await.expect(200), lost);
    }
    let holder = applicant.holding(&lost);
    assert_eq!(inventory(&stack, uuid, "VALID").await, [holder.id()]);
    second.redeem(&invitation.guessed(), csr).await.refused(409, "CONFLICT", "OTP already used");

    done(&first.call(&holder, "register", uuid).await);
    second.redeem(&invitation, csr).await.refused(409, "CONFLICT", "OTP already used");
}

pub async fn a_lost_reply_is_not_repeated_after_the_expiry(Cloud { second, .. }: Cloud) {
    let csr = Applicant::new().csr;
    let invitation = eventually("a handshake within the OTP's few seconds", || async {
        let invitation = second.invite(json!({})).await;
        second.redeem(&invitation, Some(&csr)).await.is_success().then_some(invitation)
    })
    .await;
    let refusal = eventually("the repeats to end", || async {
        Some(second.redeem(&invitation, Some(&csr)).await).filter(|it| !it.is_success())
    })
    .await;
    refusal.refused(409, "CONFLICT", "OTP already used");
    let expiry = second.site(&invitation.uuid).await["otpexpiry"].take();
    assert!(text(&expiry).parse::<domain::time::Time>().unwrap() <= domain::time::now());
}

pub async fn an_idempotency_key_repeats_the_first_answer(Cloud { stack, first, second }: Cloud) {
    let uuid = new_uuid();
    let claims = json!({"sub": "repeater", "roles": ["Platform Super Admin"]});
    let token = stack.token("platform", claims).await;
    let [here, there] =
        [&first, &second].map(|it| it.anyone.bearing(&token).with("idempotency-key", &uuid));

    let mut otps = Vec::new();
    for (path, body, status) in
        [("/v1/site", json!({"siteuuid": uuid}), 201), (&route("roll", &uuid), json!({}), 200)]
    {
        let (lost, repeat) = (here.post(path, &body).await, there.post(path, &body).await);
        assert_eq!(repeat.expect(status), lost.expect(status));
        let replayed = [&lost, &repeat].map(|answer| answer.header("idempotent-replayed"));
        assert_eq!(replayed, [None, Some("true")]);
        otps.push(Invitation::of(&repeat.expect(status)));
    }
    assert_ne!(otps[0].otp, otps[1].otp, "a key belongs to one path");
    first.join(&otps[1]).await;
    let late = there.post(&route("roll", &uuid), &json!({})).await.expect(200);
    assert!(!late.to_string().contains(&otps[1].otp), "a used OTP is shown: {late}");

    let other = json!({"siteuuid": new_uuid()});
    here.post("/v1/site", &other).await.refused(409, "IDEMPOTENCY_KEY_REUSED", "");
    let anothers = first.admin.with("idempotency-key", &uuid);
    anothers.post("/v1/site", &json!({"siteuuid": uuid})).await.expect(400);
}
