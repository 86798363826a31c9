//! What a site's certificate says, whatever the site asks for.

use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, SanType,
};
use serde_json::json;

use super::{
    Cloud,
    certificates::{Claims, assert_verifies},
    client::{Applicant, Holder, done, route},
};

pub async fn without_a_request_the_site_gets_a_key(Cloud { first, .. }: Cloud) {
    let invitation = first.invite(json!({})).await;
    let reply = first.redeem(&invitation, None).await.expect(200);
    assert_verifies(&reply);
    assert_eq!(reply["cacertificate"], first.anyone.get("/v1/pki/ca/pem").await.text);

    let holder = Holder::of(&reply);
    assert_eq!(holder.claims(), Claims::of_a_site(&invitation.uuid));
    assert!(holder.key.starts_with("-----BEGIN PRIVATE KEY-----\n"));
    assert_eq!(KeyPair::from_pem(&holder.key).unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
    done(&first.call(&holder, "register", &invitation.uuid).await);
}

pub async fn every_usual_kind_of_key_is_certified(Cloud { first, .. }: Cloud) {
    for algorithm in [
        &rcgen::PKCS_ECDSA_P256_SHA256,
        &rcgen::PKCS_ECDSA_P384_SHA384,
        &rcgen::PKCS_ED25519,
        &rcgen::PKCS_RSA_SHA256,
        &rcgen::PKCS_RSA_SHA512,
    ] {
        let key = KeyPair::generate_for(algorithm).unwrap();
        let applicant = Applicant::asking(&CertificateParams::default(), &key);
        let invitation = first.invite(json!({})).await;
        let reply = first.redeem(&invitation, Some(&applicant.csr)).await.expect(200);
        assert_verifies(&reply);

        let holder = applicant.holding(&reply);
        assert_eq!(holder.claims(), Claims::of_a_site(&invitation.uuid), "{algorithm:?}");
        done(&first.call(&holder, "register", &invitation.uuid).await);
    }
}

pub async fn a_greedy_request_gets_only_its_key_certified(Cloud { first, .. }: Cloud) {
    let (victim, _) = first.member().await;
    let mut wishes = CertificateParams::new(["edge.gpuaas.internal".to_owned()]).unwrap();
    for id in [&format!("site/{victim}"), "service/edge", "portal"] {
        let uri = format!("spiffe://gpuaas/{id}").try_into().unwrap();
        wishes.subject_alt_names.push(SanType::URI(uri));
    }
    wishes.distinguished_name.push(DnType::CommonName, "edge");
    wishes.distinguished_name.push(DnType::OrganizationName, "system:masters");
    wishes.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    wishes.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    wishes.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::CodeSigning];
    wishes.custom_extensions = vec![CustomExtension::from_oid_content(&[2, 999, 1], vec![5, 0])];
    let greedy = Applicant::asking(&wishes, &KeyPair::generate().unwrap());

    let invitation = first.invite(json!({})).await;
    let holder = greedy.holding(&first.redeem(&invitation, Some(&greedy.csr)).await.expect(200));
    let (renew, again) = (route("renew", &invitation.uuid), json!({"csr": greedy.csr}));
    let renewed = greedy.holding(&first.showing(&holder).post(&renew, &again).await.expect(200));
    for holder in [holder, renewed] {
        assert_eq!(holder.claims(), Claims::of_a_site(&invitation.uuid));
        first.call(&holder, "register", &victim).await.refused(403, "FORBIDDEN", "not this site's");
    }
}
