use chrono::{DateTime, Utc};
use jsonwebtoken::jwk::{JwkSet, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use reqwest::{Certificate, Client, Identity};
use serde_json::{Value, json};
use simulator::PortalTls;

use crate::client::{Site, send};

async fn keys(site: &Site, realm: &str) -> JwkSet {
    let url = format!("http://{}/realms/{realm}/.well-known/openid-configuration", site.at.idp);
    let (_, discovery) = send(site.http.get(url)).await;
    let (_, keys) = send(site.http.get(discovery["jwks_uri"].as_str().unwrap())).await;
    serde_json::from_value(keys).unwrap()
}

#[tokio::test]
async fn a_token_verifies_under_its_own_realm_only_even_after_a_restart() {
    let site = Site::start().await;
    let request = json!({"realm": "acme", "claims": {"roles": ["Viewer"], "sub": null}});
    let (_, reply) = site.post("/token", request).await;
    let token = reply["access_token"].as_str().unwrap();
    let kid = jsonwebtoken::decode_header(token).unwrap().kid.unwrap();
    let mut validation = Validation::new(Algorithm::RS256);
    validation.set_audience(&["gpuaas"]);
    validation.set_issuer(&[format!("http://{}/realms/acme", site.at.idp)]);

    let site = site.restart_with(|_| {}).await;
    let own = keys(&site, "acme").await;
    assert_eq!(own.keys[0].common.public_key_use, Some(PublicKeyUse::Encryption));
    let key = DecodingKey::from_jwk(own.find(&kid).unwrap()).unwrap();
    let claims = jsonwebtoken::decode::<Value>(token, &key, &validation).unwrap().claims;
    assert_eq!((&claims["roles"], claims.get("sub")), (&json!(["Viewer"]), None));
    assert!(keys(&site, "other").await.find(&kid).is_none());
    assert_eq!(site.post("/token", json!({"realm": "../acme"})).await.0, 404);
}

#[tokio::test]
async fn a_rotated_key_signs_at_once_and_the_old_ones_stay_until_retired() {
    async fn signer(site: &Site) -> String {
        let (_, reply) = site.post("/token", json!({"realm": "acme"})).await;
        jsonwebtoken::decode_header(reply["access_token"].as_str().unwrap()).unwrap().kid.unwrap()
    }
    async fn published(site: &Site) -> Vec<String> {
        let signing = keys(site, "acme").await.keys.into_iter().skip(1);
        signing.map(|key| key.common.key_id.unwrap()).collect()
    }

    let site = Site::start().await;
    let first = signer(&site).await;
    let (_, rotated) = site.post("/realms/acme/keys", json!({})).await;

    let site = site.restart_with(|_| {}).await;
    let second = signer(&site).await;
    assert_eq!(rotated["kid"], second);
    assert_eq!(published(&site).await, [&*first, &*second]);

    let issuer = format!("http://{}/realms/acme", site.at.idp);
    let (_, descriptor) = send(site.http.get(format!("{issuer}/protocol/saml/descriptor"))).await;
    let descriptor = descriptor.as_str().unwrap();
    assert!(descriptor.contains(&format!(r#"entityID="{issuer}""#)));
    assert_eq!(descriptor.matches("<ds:X509Certificate>").count(), 2);

    site.post("/realms/acme/keys", json!({"retire_old": true})).await;
    let third = signer(&site).await;
    assert!(third != first && third != second);
    assert_eq!(published(&site).await, [third]);
    assert_eq!(site.post("/realms/_encryption/keys", json!({})).await.0, 404);
}

#[tokio::test]
async fn the_portal_demands_both_credentials_and_records_refusals() {
    let dir = tempfile::tempdir().unwrap();
    pki::init(dir.path(), &["127.0.0.1".into()]).unwrap();
    let path = |name| dir.path().join(name);
    let tls = PortalTls { cert: path("api.pem"), key: path("api.key"), ca: path("ca.pem") };
    let site = Site::start_with(|config| config.portal_tls = Some(tls)).await;

    let read = |name| std::fs::read(path(name)).unwrap();
    let builder = || {
        Client::builder()
            .no_proxy()
            .tls_certs_only([Certificate::from_pem(&read("ca.pem")).unwrap()])
    };
    let url = format!("https://{}/ccp/webhooks/alerts", site.at.portal);
    assert!(builder().build().unwrap().post(&url).send().await.is_err());

    let identity = Identity::from_pem(&[read("alert-relay.pem"), read("alert-relay.key")].concat());
    let client = builder().identity(identity.unwrap()).build().unwrap();
    let call = |token| client.post(&url).bearer_auth(token).header("Webhook-ID", "1").body("{ }");
    let started = Utc::now();
    assert_eq!(send(call("wrong")).await.0, 401);
    assert_eq!(send(call("sim-portal-token")).await.0, 200);
    site.fault("devices/portal", "down").await;
    assert_eq!(send(call("sim-portal-token")).await.0, 503);

    let inbox = site.get("/inbox").await;
    let calls = inbox["items"].as_array().unwrap();
    assert_eq!(
        calls.iter().map(|call| call["status"].clone()).collect::<Value>(),
        json!([401, 200, 503])
    );
    assert_eq!(
        (&calls[1]["body"], &calls[1]["headers"]["webhook-id"]),
        (&json!("{ }"), &json!("1"))
    );

    let last = &inbox["items"][2];
    assert!(last["received_at"].as_str().unwrap().parse::<DateTime<Utc>>().unwrap() >= started);
    assert_eq!(site.get("/inbox?offset=2").await["items"], json!([last]));
    assert_eq!(site.get("/inbox?offset=9").await["items"], json!([]));
}
