use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use domain::{Code, Role, time};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use proto::auth::v1::CreateTenantRequest;
use serde_json::{Value, json};

use crate::{
    fixture::{Site, onboard, request},
    provider::{FIRST, Provider, SECOND},
};

fn encode(part: &Value) -> String {
    URL_SAFE_NO_PAD.encode(part.to_string())
}

#[tokio::test]
async fn a_tenants_token_speaks_for_its_tenant_with_the_roles_we_know() {
    let site = Site::start().await;
    let roles = ["offline_access", "Cell Viewer", "Platform Super Admin", "Cell Viewer"];
    let token = site.token(json!({"roles": roles, "project_id": "research", "aud": "gpuaas"}));
    let person = site.verify(&token).await.unwrap();
    assert_eq!((&*person.subject, person.realm.tenant_id), ("asha", "acme".parse().ok()));
    assert_eq!(person.assertion.roles, [Role::CellViewer].into());
    assert_eq!(person.assertion.project_id, "research".parse().ok());
}

#[tokio::test]
async fn only_the_platforms_role_counts_in_the_platforms_realm() {
    let site = Site::start().await;
    let roles = ["Tenant Administrator", "Platform Super Admin"];
    let token =
        site.platform_token(json!({"roles": roles, "domain_id": "acme", "project_id": "p"}));
    let authority = site.passport(&token, "").await.unwrap().authority;
    assert_eq!((authority.tenant_id, authority.roles), (None, [Role::PlatformSuperAdmin].into()));
    assert!(authority.projects.is_empty());
}

#[tokio::test]
async fn optional_claims_may_be_absent_or_empty() {
    let site = Site::start().await;
    let token = site.token(json!({"roles": null, "realm_name": null, "project_id": ""}));
    let assertion = site.verify(&token).await.unwrap().assertion;
    assert_eq!((assertion.roles, assertion.project_id), ([].into(), None));
}

#[tokio::test]
async fn keycloaks_own_role_claims_count_too_but_not_another_clients() {
    let site = Site::start().await;
    let token = site.token(json!({
        "roles": null,
        "realm_access": {"roles": ["Tenant Viewer", "Platform Super Admin"]},
        "resource_access": {
            "gpuaas": {"roles": ["Cell VM Admin"]},
            "wiki": {"roles": ["Tenant Administrator"]},
        },
    }));
    let roles = site.verify(&token).await.unwrap().assertion.roles;
    assert_eq!(roles, [Role::TenantViewer, Role::CellVmAdmin].into());
}

#[tokio::test]
async fn the_standard_header_marks_an_access_token_unless_the_payload_says_otherwise() {
    let site = Site::start().await;
    site.verify(&FIRST.sign_typed("at+jwt", &site.claims(json!({"typ": null})))).await.unwrap();
    let id_token = FIRST.sign_typed("at+jwt", &site.claims(json!({"typ": "ID"})));
    site.assert_refused(&id_token, "must be Bearer").await;
}

#[tokio::test]
async fn each_further_provider_speaks_only_for_its_own_realms_and_people() {
    let (many, one) = (Provider::start().await, Provider::start().await);
    many.publish(vec![SECOND.jwk()]);
    let site = Site::with_identity(json!({"providers": [
        {"name": "many", "base_url": many.base_url},
        {"name": "one", "issuer": format!("{}/realms/any", one.base_url), "realm": "globex-realm"},
    ]}))
    .await;

    let acme = json!({"domain_id": "acme"});
    let theirs = SECOND.sign(&many.claims("acme-realm", acme.clone()));
    let (theirs, portals) =
        (site.passport(&theirs, "").await, site.passport(&site.token(json!({})), "").await);
    assert_ne!(theirs.unwrap().actor.id, portals.unwrap().actor.id, "both are called asha");
    site.assert_refused(&FIRST.sign(&many.claims("acme-realm", acme.clone())), "unknown key").await;
    let operator = many.claims("platform", json!({"roles": ["Platform Super Admin"]}));
    site.assert_refused(&SECOND.sign(&operator), "untrusted issuer").await;

    let globex = |domain_id| json!({"domain_id": domain_id, "realm_name": null});
    let person = site.verify(&FIRST.sign(&one.claims("any", globex("globex")))).await.unwrap();
    assert_eq!(person.realm.tenant_id, "globex".parse().ok());
    site.assert_refused(&FIRST.sign(&one.claims("any", globex("acme"))), "domain_id other").await;
    site.assert_refused(&FIRST.sign(&one.claims("acme-realm", acme)), "untrusted issuer").await;
    assert_eq!(
        (many.fetches().contains(&"platform".into()), one.fetches()),
        (false, vec!["any".into()])
    );
}

#[tokio::test]
async fn discovery_must_name_the_same_issuer_and_stay_on_its_host() {
    let site = Site::start().await;
    for realm in ["impostor", "roaming"] {
        let request = CreateTenantRequest { realm_name: realm.into(), ..request(realm) };
        onboard(&site.store, &request).await.unwrap();
        let token = FIRST.sign(&site.provider.claims(realm, json!({"domain_id": realm})));
        assert_eq!(site.verify(&token).await.unwrap_err().code, Code::Unavailable, "{realm}");
    }
    assert_eq!(site.provider.fetches(), [""; 0]);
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
        (json!({"iat": now + 300}), "not valid yet"),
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
        (json!({"org_id": "../up"}), "org_id claim"),
        (json!({"realm_access": {"roles": 7}}), "realm_access claim"),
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
