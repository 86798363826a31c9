use std::time::Duration;

use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::client::{Site, send, until};

fn url(site: &Site, path: &str) -> String {
    format!("http://{}/auth{path}", site.at.idp)
}

fn login(site: &Site, realm: &str) -> RequestBuilder {
    site.http.post(url(site, &format!("/realms/{realm}/protocol/openid-connect/token")))
}

/// A caller of the admin API, with one token.
struct Admin<'a>(&'a Site, String);

impl<'a> Admin<'a> {
    async fn of(site: &'a Site) -> Self {
        let request = login(site, "master").basic_auth("gpuaas-admin", Some("sim-keycloak-secret"));
        let (_, issued) = send(request.form(&[("grant_type", "client_credentials")])).await;
        Self(site, issued["access_token"].as_str().unwrap().to_owned())
    }

    /// Imports a realm, and logs in again to get rights in it.
    async fn of_new(site: &'a Site, realm: Value) -> Self {
        assert_eq!(Self::of(site).await.post("", realm).await, 201);
        Self::of(site).await
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = url(self.0, &format!("/admin/realms{path}"));
        self.0.http.request(method, url).bearer_auth(&self.1)
    }

    async fn get(&self, path: &str) -> (u16, Value) {
        send(self.request(Method::GET, path)).await
    }

    async fn post(&self, path: &str, body: Value) -> u16 {
        send(self.request(Method::POST, path).json(&body)).await.0
    }

    async fn delete(&self, path: &str) -> u16 {
        send(self.request(Method::DELETE, path)).await.0
    }

    /// What the Location adds to `path`.
    async fn create(&self, path: &str, body: &Value) -> String {
        let response = self.request(Method::POST, path).json(body).send().await.unwrap();
        assert_eq!((response.status().as_u16(), response.content_length()), (201, Some(0)));
        let location = response.headers()["location"].to_str().unwrap();
        location.strip_prefix(&url(self.0, &format!("/admin/realms{path}/"))).unwrap().to_owned()
    }
}

fn acme() -> Value {
    json!({"realm": "acme", "enabled": true, "attributes": {"gpuaas.tenant_id": "t1"}})
}

fn link(site: &Site, portal_realm: &str) -> Value {
    let issuer = format!("http://{}/realms/{portal_realm}", site.at.idp);
    let at = |name| format!("{issuer}/protocol/openid-connect/{name}");
    json!({"alias": "up", "providerId": "oidc", "config": {
        "issuer": issuer, "authorizationUrl": at("auth"), "tokenUrl": at("token"),
        "jwksUrl": at("certs"), "useJwksUrl": "true", "validateSignature": "true",
        "clientId": "us", "clientSecret": "hush", "clientAuthMethod": "client_secret_post",
    }})
}

async fn certs(site: &Site) -> (u16, Value) {
    send(site.http.get(url(site, "/realms/acme/protocol/openid-connect/certs"))).await
}

async fn brokered_claims(site: &Site) -> Value {
    let login = json!({
        "realm": "acme", "subject": "ann", "roles": ["Viewer"], "attributes": {"org_id": "o1"},
    });
    let (_, reply) = site.post("/keycloak/token", login).await;
    let token = reply["access_token"].as_str().unwrap();
    let keys: JwkSet = serde_json::from_value(certs(site).await.1).unwrap();
    let key = keys.find(&jsonwebtoken::decode_header(token).unwrap().kid.unwrap()).unwrap();
    let mut validation = Validation::new(Algorithm::RS256);
    validation.validate_aud = false;
    validation.set_issuer(&[url(site, "/realms/acme")]);
    jsonwebtoken::decode(token, &DecodingKey::from_jwk(key).unwrap(), &validation).unwrap().claims
}

#[tokio::test]
async fn only_the_master_realms_client_logs_in_and_its_token_lapses() {
    let site = Site::start().await;
    let admin = Admin::of_new(&site, acme()).await;
    for (realm, grant, secret, status) in [
        ("master", "client_credentials", "sim-keycloak-secret", 200),
        ("master", "client_credentials", "wrong", 401),
        ("master", "password", "sim-keycloak-secret", 400),
        ("acme", "client_credentials", "sim-keycloak-secret", 401),
        ("nowhere", "client_credentials", "sim-keycloak-secret", 404),
    ] {
        let form =
            [("grant_type", grant), ("client_id", "gpuaas-admin"), ("client_secret", secret)];
        assert_eq!(send(login(&site, realm).form(&form)).await.0, status, "{realm} {grant}");
    }

    assert_eq!(admin.get("/acme").await.0, 200);
    site.fault("devices/keycloak", "expire_login").await;
    assert_eq!(admin.get("/acme").await.0, 401);

    let site = site.restart_with(|it| it.delays.keycloak_token = Duration::from_millis(20)).await;
    let admin = Admin::of(&site).await;
    until("the token to lapse", async || admin.get("/acme").await.0 == 401).await;
}

#[tokio::test]
async fn a_token_has_no_rights_in_a_realm_made_after_it() {
    let site = Site::start().await;
    let old = Admin::of(&site).await;
    assert_eq!(old.create("", &acme()).await, "acme");

    assert_eq!(old.get("/acme").await, (200, json!({"realm": "acme"})));
    assert_eq!(old.get("/acme/roles").await.0, 403);
    assert_eq!(old.post("/acme/roles", json!({"name": "Viewer"})).await, 403);
    assert_eq!(old.post("/acme/partial-export", json!({})).await, 403);
    assert_eq!(old.delete("/acme").await, 403);
    assert_eq!(Admin::of(&site).await.get("/acme").await.1["attributes"], acme()["attributes"]);
}

#[tokio::test]
async fn creations_answer_with_a_location_and_duplicates_conflict() {
    let site = Site::start().await;
    let admin = Admin::of_new(&site, acme()).await;
    let (role, client) = (json!({"name": "Cell Viewer"}), json!({"clientId": "app"}));
    let instances = "/acme/identity-provider/instances";

    assert_eq!(admin.create("/acme/roles", &role).await, "Cell%20Viewer");
    assert_eq!(admin.create(instances, &link(&site, "acme")).await, "up");
    let id = admin.create("/acme/clients", &client).await;
    assert_eq!(admin.get("/acme/clients?clientId=app").await.1[0]["id"], id);
    assert_eq!(admin.get("/acme/clients?clientId=ap").await.1, json!([]));
    assert_eq!(admin.get(instances).await.1[0]["config"]["clientSecret"], "**********");

    for (path, body) in [
        ("", acme()),
        ("", json!({"realm": "master"})),
        ("/acme/roles", role),
        ("/acme/clients", client),
        (instances, link(&site, "acme")),
    ] {
        assert_eq!(admin.post(path, body).await, 409, "{path}");
    }
}

#[tokio::test]
async fn one_bad_part_refuses_a_whole_import() {
    let site = Site::start().await;
    let admin = Admin::of(&site).await;
    let plain =
        json!({"alias": "up", "providerId": "oidc", "config": {"tokenUrl": "http://idp.example/"}});
    for (field, value, status) in [
        ("realm", json!("../acme"), 400),
        ("accessTokenLifetime", json!(300), 400),
        ("clients", json!([{"clientId": "app", "public": true}]), 400),
        ("roles", json!({"realm": [{"name": "a"}, {"name": "a"}]}), 409),
        ("scopeMappings", json!([{"client": "nobody", "roles": []}]), 400),
        ("identityProviders", json!([plain]), 400),
    ] {
        let mut realm = acme();
        realm[field] = value;
        assert_eq!(admin.post("", realm).await, status, "{field}");
    }
    assert_eq!(send(admin.request(Method::POST, "").body(acme().to_string())).await.0, 415);
    site.fault("devices/keycloak", "reject").await;
    assert_eq!(admin.post("", acme()).await, 400);
    assert_eq!(site.get("/keycloak/realms").await["items"], json!([]));
}

#[tokio::test]
async fn a_realm_and_its_key_last_until_it_is_deleted() {
    let site = Site::start().await;
    let discovery = async |site: &Site| {
        send(site.http.get(url(site, "/realms/acme/.well-known/openid-configuration"))).await
    };
    assert_eq!((discovery(&site).await.0, certs(&site).await.0), (404, 404));
    Admin::of_new(&site, acme()).await.create("/acme/roles", &json!({"name": "Viewer"})).await;
    assert_eq!(discovery(&site).await.1["issuer"], url(&site, "/realms/acme"));
    assert!(!site.config.dir.join("realms").exists(), "a key was made before it was needed");
    let (truth, keys) = (site.get("/keycloak/realms").await, certs(&site).await);
    let item = &truth["items"][0];
    assert_eq!((&item["tenant_id"], &item["roles"]), (&json!("t1"), &json!(["Viewer"])));

    let site = site.restart_with(|_| {}).await;
    assert_eq!((site.get("/keycloak/realms").await, &certs(&site).await), (truth, &keys));
    let admin = Admin::of(&site).await;
    assert_eq!(admin.delete("/master").await, 400);
    assert_eq!((admin.delete("/acme").await, admin.delete("/acme").await), (204, 404));

    let site = site.restart_with(|_| {}).await;
    assert_eq!(certs(&site).await.0, 404);
    Admin::of_new(&site, acme()).await;
    assert_ne!(certs(&site).await, keys);
}

#[tokio::test]
async fn a_claim_needs_both_its_mappers_and_a_declared_attribute() {
    let site = Site::start().await;
    let mapper = |kind: &str, claim: &str, key: &str, value: &str| {
        json!({"name": claim, "protocol": "openid-connect", "protocolMapper": kind,
            "config": {"claim.name": claim, "access.token.claim": "true", key: value}})
    };
    let mut realm = acme();
    realm["roles"] = json!({"realm": [{"name": "Viewer"}]});
    realm["identityProviders"] = json!([link(&site, "acme")]);
    realm["scopeMappings"] = json!([{"client": "app", "roles": ["Viewer"]}]);
    realm["clients"] = json!([{"clientId": "app", "fullScopeAllowed": false, "protocolMappers": [
        mapper("oidc-usermodel-realm-role-mapper", "roles", "multivalued", "true"),
        mapper("oidc-usermodel-attribute-mapper", "org_id", "user.attribute", "org"),
    ]}]);
    let admin = Admin::of_new(&site, realm).await;
    let bare = brokered_claims(&site).await;
    assert_eq!((bare.get("roles"), bare.get("org_id")), (None, None));
    assert_eq!((&bare["aud"], &bare["acr"]), (&json!("account"), &json!("1")));
    assert_ne!(bare["sub"], "ann");

    for (kind, config) in [
        (
            "oidc-role-idp-mapper",
            json!({"claim": "roles", "claim.value": "Viewer", "role": "Viewer"}),
        ),
        ("oidc-user-attribute-idp-mapper", json!({"claim": "org_id", "user.attribute": "org"})),
    ] {
        let mapper = json!({
            "name": kind, "identityProviderAlias": "up", "identityProviderMapper": kind, "config": config,
        });
        admin.create("/acme/identity-provider/instances/up/mappers", &mapper).await;
    }
    let undeclared = brokered_claims(&site).await;
    assert_eq!((&undeclared["roles"], undeclared.get("org_id")), (&json!(["Viewer"]), None));

    let declare = async |names: &[&str]| {
        let attributes: Value = names.iter().map(|name| json!({"name": name})).collect();
        let request = admin.request(Method::PUT, "/acme/users/profile");
        send(request.json(&json!({"attributes": attributes}))).await.0
    };
    assert_eq!((declare(&["org"]).await, declare(&["username", "email", "org"]).await), (400, 200));
    assert_eq!(brokered_claims(&site).await["org_id"], "o1");
}

#[tokio::test]
async fn nobody_logs_in_without_a_link_to_the_portals_realm_of_the_same_name() {
    let site = Site::start().await;
    let log_in =
        async || site.post("/keycloak/token", json!({"realm": "acme", "subject": "ann"})).await.0;
    assert_eq!(log_in().await, 404);
    let admin = Admin::of_new(&site, acme()).await;
    admin.create("/acme/clients", &json!({"clientId": "app"})).await;
    assert_eq!(log_in().await, 409);
    admin.create("/acme/identity-provider/instances", &link(&site, "other")).await;
    assert_eq!(log_in().await, 502);
}

#[tokio::test]
async fn a_growing_token_ends_up_too_large() {
    let site = Site::start_with(|config| config.keycloak_tokens_grow = true).await;
    let first = Admin::of(&site).await;
    for number in 0..131 {
        first.create("", &json!({"realm": format!("r{number}")})).await;
    }
    assert_eq!(Admin::of(&site).await.post("", acme()).await, 201);
    assert_eq!(Admin::of(&site).await.get("/acme").await.0, 431);
}
