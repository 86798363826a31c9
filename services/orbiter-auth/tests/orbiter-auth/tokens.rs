use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use domain::{Authority, Role, time};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::{
    fixture::Site,
    provider::{FIRST, SECOND},
};

fn encode(part: &Value) -> String {
    URL_SAFE_NO_PAD.encode(part.to_string())
}

#[tokio::test]
async fn a_tenants_token_speaks_for_its_tenant_with_the_roles_we_know() {
    let site = Site::start().await;
    let roles = ["offline_access", "Cell Viewer", "Platform Super Admin", "Cell Viewer"];
    let token = site.token(json!({"roles": roles, "project_id": "research", "aud": "gpuaas"}));
    let caller = site.verifier.verify(&token).await.unwrap();
    assert_eq!(caller.principal, "acme-realm/asha");
    let expected = Authority {
        roles: vec![Role::CellViewer],
        tenant_id: "acme".parse().ok(),
        project_id: "research".parse().ok(),
    };
    assert_eq!(caller.authority, expected);
}

#[tokio::test]
async fn only_the_platforms_role_counts_in_the_platforms_realm() {
    let site = Site::start().await;
    let roles = ["Tenant Administrator", "Platform Super Admin"];
    let token =
        site.platform_token(json!({"roles": roles, "domain_id": "acme", "project_id": "p"}));
    let expected =
        Authority { roles: vec![Role::PlatformSuperAdmin], tenant_id: None, project_id: None };
    assert_eq!(site.verifier.verify(&token).await.unwrap().authority, expected);
}

#[tokio::test]
async fn optional_claims_may_be_absent_or_empty() {
    let site = Site::start().await;
    let token = site.token(json!({"roles": null, "realm_name": null, "project_id": ""}));
    let expected = Authority { roles: vec![], tenant_id: "acme".parse().ok(), project_id: None };
    assert_eq!(site.verifier.verify(&token).await.unwrap().authority, expected);
}

#[tokio::test]
async fn each_bad_claim_is_refused_by_name() {
    let site = Site::start().await;
    let now = time::now().timestamp();
    for (changes, cause) in [
        (json!({"exp": now - 6}), "expired"),
        (json!({"exp": null}), "exp claim"),
        (json!({"exp": "tomorrow"}), "exp claim"),
        (json!({"nbf": now + 300}), "not valid yet"),
        (json!({"aud": "account"}), "wrong audience"),
        (json!({"aud": []}), "wrong audience"),
        (json!({"aud": null}), "aud claim"),
        (json!({"iss": null}), "iss claim"),
        (json!({"sub": null}), "sub claim"),
        (json!({"sub": ""}), "sub claim"),
        (json!({"sub": "line\nbreak"}), "sub claim"),
        (json!({"sub": "x".repeat(256)}), "sub claim"),
        (json!({"typ": "ID"}), "must be Bearer"),
        (json!({"typ": "Refresh"}), "must be Bearer"),
        (json!({"typ": null}), "must be Bearer"),
        (json!({"domain_id": "globex"}), "domain_id other than"),
        (json!({"domain_id": "ACME"}), "domain_id other than"),
        (json!({"domain_id": null}), "domain_id claim"),
        (json!({"realm_name": "platform"}), "realm_name other than"),
        (json!({"project_id": "../up"}), "project_id claim"),
        (json!({"roles": "Tenant Administrator"}), "roles claim"),
    ] {
        site.assert_refused(&site.token(changes), cause).await;
    }
}

#[tokio::test]
async fn an_untrusted_issuer_is_never_fetched() {
    let site = Site::start().await;
    let base = &site.provider.base_url;
    for issuer in [
        format!("{base}/realms/stranger"),
        format!("{base}/realms/master"),
        format!("{base}/realms/Platform"),
        format!("{base}/realms/acme"),
        format!("{base}/realms/acme-realm/"),
        format!("{base}/realms/stranger/../acme-realm"),
        format!("{base}/other/realms/acme-realm"),
        String::new(),
    ] {
        site.assert_refused(&site.token(json!({"iss": issuer})), "untrusted issuer").await;
    }
    assert_eq!(site.provider.fetches(), [""; 0]);
}

#[tokio::test]
async fn a_forged_token_is_refused() {
    let site = Site::start().await;
    let claims = site.claims(json!({}));

    let genuine = FIRST.sign(&claims);
    let promoted = site.claims(json!({"roles": ["Tenant Super Administrator"]}));
    let tampered = genuine.replace(genuine.split('.').nth(1).unwrap(), &encode(&promoted));
    let unsigned = format!("{}.{}.", encode(&json!({"alg": "none"})), encode(&claims));
    let mut header = Header::new(Algorithm::HS256);
    header.kid = Some("first".into());
    let public_key = EncodingKey::from_secret(FIRST.jwk().to_string().as_bytes()).unwrap();

    for (token, cause) in [
        (tampered, "bad signature"),
        (SECOND.sign_as(Algorithm::RS256, Some("first"), &claims), "bad signature"),
        (SECOND.sign(&claims), "unknown key"),
        (FIRST.sign_as(Algorithm::RS256, None, &claims), "unknown key"),
        (FIRST.sign_as(Algorithm::RS512, Some("first"), &claims), "RS256"),
        (jsonwebtoken::encode(&header, &claims, &public_key).unwrap(), "RS256"),
        (unsigned, "RS256"),
        ("a.b.c".into(), "well-formed"),
        (String::new(), "well-formed"),
    ] {
        site.assert_refused(&token, cause).await;
    }
}
