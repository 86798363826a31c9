//! A Vault that is set up wrongly, or down.

use rcgen::{CertificateParams, DnType, KeyPair, SanType};
use serde_json::json;

use super::start;
use crate::{
    harness::{Site, eventually},
    suite::{
        certificates::{Claims, inventory},
        client::{Applicant, done},
    },
};

#[tokio::test]
async fn a_wrong_role_arms_no_site_and_spends_no_otp() {
    let (vault, stack, sites) = start("").await;
    let invitation = sites.invite(json!({})).await;
    let mut wishes = CertificateParams::default();
    wishes.distinguished_name.push(DnType::CommonName, "other.client.temporal.local");
    wishes.subject_alt_names.push(SanType::URI("spiffe://gpuaas/site/other".try_into().unwrap()));
    let greedy = Applicant::asking(&wishes, &KeyPair::generate().unwrap());

    let right = vault.admin.get("/v1/pki/roles/site").await.expect(200)["data"].take();
    // The last column is whether Vault signs, so that there is something to take back.
    for (setting, value, logged, signs) in [
        ("use_csr_common_name", json!(true), "another common name", true),
        ("use_csr_sans", json!(true), "exactly its identity", true),
        ("server_flag", json!(true), "not for clients only", true),
        ("allowed_uri_sans", json!([]), "URI Subject Alternative Names", false),
        ("key_type", json!("ed25519"), "role requires keys of type", false),
    ] {
        let mut wrong = right.clone();
        wrong[setting] = value;
        vault.write("pki/roles/site", wrong).await;
        let revoked_before = vault.revoked().await.len();

        let answer = sites.redeem(&invitation, Some(&greedy.csr)).await;
        answer.refused(503, "UNAVAILABLE", "Error getting creds, check logs");
        await_logged(&stack, logged).await;
        assert_eq!(vault.revoked().await.len(), revoked_before + usize::from(signs), "{setting}");
        assert_eq!(sites.state(&invitation.uuid).await, "AwaitHandshake");
    }
    assert!(inventory(&stack, &invitation.uuid, "VALID").await.is_empty());

    vault.follow_the_docs().await;
    let holder = greedy.holding(&sites.redeem(&invitation, Some(&greedy.csr)).await.expect(200));
    assert_eq!(holder.claims(), Claims::of_a_site(&invitation.uuid));
}

#[tokio::test]
async fn an_outage_spends_no_otp_and_loses_no_revocation() {
    let (mut vault, stack, sites) = start("").await;
    let ((uuid, holder), (leaver, left)) = (sites.member().await, sites.member().await);
    let invitation = sites.invite(json!({})).await;
    vault.revoke_token().await;
    sites.redeem(&invitation, None).await.refused(503, "UNAVAILABLE", "Error getting creds");
    sites.delete(&leaver).await;
    await_logged(&stack, "refused to revoke a certificate").await;

    vault.daemon.kill().await;
    sites.redeem(&invitation, None).await.refused(503, "UNAVAILABLE", "Error getting CA");
    sites.call(&holder, "renew", &uuid).await.expect(503);
    done(&sites.call(&holder, "register", &uuid).await);
    sites.call(&holder, "heartbeat", &uuid).await.expect(200);
    assert!(!sites.admits(&left).await);

    vault.resume().await;
    sites.redeem(&invitation, None).await.refused(503, "UNAVAILABLE", "Error getting CA");

    vault.unseal().await;
    vault.new_token().await;
    vault.await_revoked(&left).await;
    let joined = eventually("the breaker to close", || async {
        Some(sites.redeem(&invitation, None).await).filter(|answer| answer.status != 503)
    });
    joined.await.expect(200);
}

async fn await_logged(stack: &Site, words: &str) {
    let is_logged = || async { stack.log("site-manager").contains(words).then_some(()) };
    eventually(&format!("the log to say {words:?}"), is_logged).await;
}
