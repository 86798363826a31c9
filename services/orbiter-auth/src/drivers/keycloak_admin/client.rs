//! The client that users log in to, whose mappers write our claims.

use domain::{RealmName, TenantId};
use serde_json::{Value, json};
use url::Url;

use super::{Protocol, blueprint::CARRIED};

pub struct Client {
    audience: String,
    redirect_uris: Vec<Url>,
}

impl Client {
    pub const ID: &str = "gpuaas";

    pub fn new(audience: &str, redirect_uris: &[Url]) -> Self {
        Self { audience: audience.to_owned(), redirect_uris: redirect_uris.to_vec() }
    }

    pub fn representation(&self, realm: &RealmName, tenant_id: &TenantId, link: Protocol) -> Value {
        json!({
            "clientId": Self::ID,
            "protocol": "openid-connect",
            "enabled": true,
            "publicClient": true,
            "standardFlowEnabled": true,
            "directAccessGrantsEnabled": false,
            "redirectUris": self.redirect_uris,
            "attributes": {"pkce.code.challenge.method": "S256"},
            // A token then holds only the roles in the realm's scope mapping, and only our claims.
            "fullScopeAllowed": false,
            "defaultClientScopes": [],
            "protocolMappers": self.mappers(realm, tenant_id, link),
        })
    }

    fn mappers(&self, realm: &RealmName, tenant_id: &TenantId, link: Protocol) -> Vec<Value> {
        let fixed = |claim, value: &str| {
            mapper(claim, "oidc-hardcoded-claim-mapper", &[("claim.value", value), STRING])
        };
        let noted = |claim, note, json_type| {
            let settings = [("user.session.note", note), json_type];
            mapper(claim, "oidc-usersessionmodel-note-mapper", &settings)
        };
        let mut mappers = vec![
            mapper("aud", "oidc-audience-mapper", &[("included.custom.audience", &self.audience)]),
            mapper("roles", "oidc-usermodel-realm-role-mapper", &[("multivalued", "true"), STRING]),
            fixed("realm_name", realm.as_str()),
            // Not taken from the portal, so that no login here can name another tenant.
            fixed("domain_id", tenant_id.as_str()),
            noted("auth_time", "AUTH_TIME", LONG),
            // Never a user attribute: one login's second factor would count for all the others.
            match link {
                Protocol::Oidc => noted("acr", "acr", STRING),
                Protocol::Saml => mapper("acr", "oidc-acr-mapper", &[]),
            },
            mapper("amr", "oidc-amr-mapper", &[]),
        ];
        mappers.extend(CARRIED.map(|(claim, name)| {
            mapper(claim, "oidc-usermodel-attribute-mapper", &[("user.attribute", name), STRING])
        }));
        mappers
    }
}

const STRING: (&str, &str) = ("jsonType.label", "String");
const LONG: (&str, &str) = ("jsonType.label", "long");

fn mapper(claim: &str, kind: &str, settings: &[(&str, &str)]) -> Value {
    let common = [
        ("claim.name", claim),
        ("access.token.claim", "true"),
        // An ID token is for the client, and must not name the API as its audience.
        ("id.token.claim", if claim == "aud" { "false" } else { "true" }),
    ];
    let config: Value = common.iter().chain(settings).copied().collect();
    json!({"name": claim, "protocol": "openid-connect", "protocolMapper": kind, "config": config})
}
