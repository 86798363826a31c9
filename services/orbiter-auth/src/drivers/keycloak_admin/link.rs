//! A realm's link to its namesake at the portal, and the mappers that read the portal's word.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use domain::RealmName;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{
    LinkConfig, Protocol,
    blueprint::{CARRIED, ROLES},
};

const ALIAS: &str = "portal";

pub struct Link {
    /// The portal's issuer is this, followed by the realm.
    issuer_prefix: String,
    trust: Trust,
}

enum Trust {
    Oidc { client_id: String, client_secret: SecretString },
    Saml { entity_id: Option<String>, certificates: Option<String> },
}

impl Link {
    pub fn new(config: &LinkConfig, portal_base_url: &str) -> anyhow::Result<Self> {
        Ok(Self {
            issuer_prefix: format!("{}/realms/", portal_base_url.trim_end_matches('/')),
            trust: Trust::new(config.clone())?,
        })
    }

    pub fn protocol(&self) -> Protocol {
        match self.trust {
            Trust::Oidc { .. } => Protocol::Oidc,
            Trust::Saml { .. } => Protocol::Saml,
        }
    }

    pub fn provider(&self, realm: &RealmName) -> Value {
        let issuer = format!("{}{realm}", self.issuer_prefix);
        let (kind, config) = match &self.trust {
            Trust::Oidc { client_id, client_secret } => {
                ("oidc", oidc(&issuer, client_id, client_secret))
            }
            Trust::Saml { entity_id, certificates } => {
                ("saml", saml(&issuer, entity_id.as_deref(), certificates.as_deref()))
            }
        };
        json!({"alias": ALIAS, "providerId": kind, "enabled": true, "config": config})
    }

    pub fn mappers(&self) -> Vec<Value> {
        let (protocol, source, value) = match self.protocol() {
            Protocol::Oidc => ("oidc", "claim", "claim.value"),
            Protocol::Saml => ("saml", "attribute.name", "attribute.value"),
        };
        let roles = ROLES.map(|role| role.to_string()).map(|role| {
            let config = json!({source: "roles", value: role, "role": role});
            mapper(&role, &format!("{protocol}-role-idp-mapper"), config)
        });
        let attributes = CARRIED.map(|(claim, attribute)| {
            let config = json!({source: claim, "user.attribute": attribute});
            mapper(claim, &format!("{protocol}-user-attribute-idp-mapper"), config)
        });
        // Keycloak has no such mapper for SAML.
        let acr = (self.protocol() == Protocol::Oidc).then(|| {
            let claims = json!([{"key": "acr", "value": ".*"}]).to_string();
            let config = json!({"claims": claims, "are.claim.values.regex": "true"});
            mapper("acr", "oidc-user-session-note-idp-mapper", config)
        });
        roles.into_iter().chain(attributes).chain(acr).collect()
    }
}

impl Trust {
    fn new(config: LinkConfig) -> anyhow::Result<Self> {
        let bad = |key| format!("bad setting `keycloak.link.{key}`");
        let required = |key| format!("{}: an OIDC link needs one", bad(key));
        let LinkConfig { protocol, client_id, client_secret, signing_certificate_file } = config;
        let client_id = client_id.filter(|id| !id.is_empty());
        let client_secret = client_secret.filter(|secret| !secret.expose_secret().is_empty());
        match protocol {
            Protocol::Oidc if signing_certificate_file.is_some() => {
                bail!("{}: only a SAML link has one", bad("signing_certificate_file"))
            }
            Protocol::Oidc => Ok(Self::Oidc {
                client_id: client_id.with_context(|| required("client_id"))?,
                client_secret: client_secret.with_context(|| required("client_secret"))?,
            }),
            Protocol::Saml if client_secret.is_some() => {
                bail!("{}: only an OIDC link has one", bad("client_secret"))
            }
            Protocol::Saml => Ok(Self::Saml {
                entity_id: client_id,
                certificates: (signing_certificate_file.as_deref().map(read_certificates))
                    .transpose()
                    .with_context(|| bad("signing_certificate_file"))?,
            }),
        }
    }
}

fn oidc(issuer: &str, client_id: &str, client_secret: &SecretString) -> Value {
    let endpoint = |name| format!("{issuer}/protocol/openid-connect/{name}");
    json!({
        "issuer": issuer,
        "authorizationUrl": endpoint("auth"),
        "tokenUrl": endpoint("token"),
        "userInfoUrl": endpoint("userinfo"),
        "logoutUrl": endpoint("logout"),
        "jwksUrl": endpoint("certs"),
        "useJwksUrl": "true",
        "validateSignature": "true",
        "pkceEnabled": "true",
        "pkceMethod": "S256",
        "clientAuthMethod": "client_secret_post",
        "clientId": client_id,
        "clientSecret": client_secret.expose_secret(),
        "syncMode": "FORCE",
    })
}

fn saml(issuer: &str, entity_id: Option<&str>, certificates: Option<&str>) -> Value {
    let endpoint = format!("{issuer}/protocol/saml");
    let mut config = json!({
        "idpEntityId": issuer,
        "singleSignOnServiceUrl": endpoint,
        "singleLogoutServiceUrl": endpoint,
        "nameIDPolicyFormat": "urn:oasis:names:tc:SAML:2.0:nameid-format:persistent",
        "principalType": "SUBJECT",
        "postBindingAuthnRequest": "true",
        "postBindingResponse": "true",
        "validateSignature": "true",
        "wantAssertionsSigned": "true",
        "syncMode": "FORCE",
    });
    if let Some(entity_id) = entity_id {
        config["entityId"] = entity_id.into();
    }
    if let Some(certificates) = certificates {
        config["signingCertificate"] = certificates.into();
    } else {
        config["useMetadataDescriptorUrl"] = "true".into();
        config["metadataDescriptorUrl"] = format!("{endpoint}/descriptor").into();
    }
    config
}

/// It runs at every login, so that what the portal has withdrawn is withdrawn here too.
fn mapper(name: &str, kind: &str, mut config: Value) -> Value {
    config["syncMode"] = "FORCE".into();
    json!({
        "name": name,
        "identityProviderAlias": ALIAS,
        "identityProviderMapper": kind,
        "config": config,
    })
}

/// Keycloak wants bare Base64, separated by commas. A key in the same file stays behind.
fn read_certificates(path: &Path) -> anyhow::Result<String> {
    let pem =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let certificates: Vec<String> = (pem.split("-----BEGIN CERTIFICATE-----").skip(1))
        .filter_map(|rest| rest.split_once("-----END CERTIFICATE-----"))
        .map(|(base64, _)| base64.split_whitespace().collect())
        .collect();
    ensure!(!certificates.is_empty(), "{} holds no certificate", path.display());
    Ok(certificates.join(","))
}
