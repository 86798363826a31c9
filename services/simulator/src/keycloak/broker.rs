//! Plays a user's first login through the link: the portal's word becomes a user of the realm.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::wire::{Importer, Provider, ProviderKind, Realm, Settings};
use super::{claims, issuer, link};
use crate::http::Refusal;
use crate::world::Site;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    realm: String,
    subject: String,
    #[serde(default)]
    roles: Vec<String>,
    /// The portal's other claims, or SAML attributes.
    #[serde(default)]
    attributes: Map<String, Value>,
}

/// What the realm knows once the link's mappers have run.
#[derive(Default)]
pub struct User {
    pub roles: BTreeSet<String>,
    pub attributes: BTreeMap<String, Vec<String>>,
    /// These belong to the one login.
    pub notes: BTreeMap<String, String>,
}

/// An access token for the realm's first client, through its first link.
pub async fn log_in(site: &Site, login: Login) -> Result<String, Refusal> {
    let realm = site.read().keycloak.get(&login.realm)?.clone();
    let lacks = |what| Refusal::conflict(format!("realm {} has no enabled {what}", realm.realm));
    if !realm.enabled {
        return Err(Refusal::conflict(format!("realm {} is disabled", realm.realm)));
    }
    let provider = realm.identity_providers.iter().find(|it| it.enabled != Some(false));
    let provider = provider.ok_or_else(|| lacks("link"))?;
    let client = realm.clients.iter().find(|it| it.enabled != Some(false));
    let client = client.ok_or_else(|| lacks("client"))?;
    link::follow(site, &realm.realm, provider).await?;

    let mut asserted = login.attributes;
    asserted.insert("sub".into(), login.subject.into());
    asserted.insert("roles".into(), login.roles.into());
    let user = import(&realm, provider, &asserted)?;
    let key = site.keys.signer(&realm.key_name()).await?;
    key.sign(&claims::of(issuer(site, &realm.realm), &realm, client, user))
}

fn import(
    realm: &Realm,
    provider: &Provider,
    asserted: &Map<String, Value>,
) -> Result<User, Refusal> {
    let (source, wanted) = match provider.provider_id {
        ProviderKind::Oidc => ("claim", "claim.value"),
        ProviderKind::Saml => ("attribute.name", "attribute.value"),
    };
    let mut user = User::default();
    for mapper in realm.mappers_of(&provider.alias) {
        let config = &mapper.config;
        let values = texts(config.get(source).and_then(|name| asserted.get(name)));
        match (provider.provider_id, mapper.identity_provider_mapper) {
            (ProviderKind::Oidc, Importer::OidcRole) | (ProviderKind::Saml, Importer::SamlRole) => {
                let matches = values.iter().any(|value| config.get(wanted) == Some(value));
                let role = config.get("role").filter(|role| matches && realm.has_role(role));
                user.roles.extend(role.map(str::to_owned));
            }
            (ProviderKind::Oidc, Importer::OidcAttribute)
            | (ProviderKind::Saml, Importer::SamlAttribute) => {
                let name = config.get("user.attribute").filter(|_| !values.is_empty());
                user.attributes.extend(name.map(|name| (name.to_owned(), values)));
            }
            (ProviderKind::Oidc, Importer::OidcSessionNote) => {
                user.notes.extend(notes(config, asserted));
            }
            // A mapper of the other protocol finds nothing to read.
            _ => {}
        }
    }
    let profile = realm.profile()?;
    user.attributes.retain(|name, _| profile.declares(name));
    Ok(user)
}

fn texts(value: Option<&Value>) -> Vec<String> {
    match value {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::String(text)) => vec![text.clone()],
        Some(Value::Array(items)) => items.iter().flat_map(|item| texts(Some(item))).collect(),
        Some(other) => vec![other.to_string()],
    }
}

/// Only a string can become a note. Of the regular expressions, only `.*` is understood.
fn notes(config: &Settings, asserted: &Map<String, Value>) -> Vec<(String, String)> {
    #[derive(Deserialize)]
    struct Rule {
        key: String,
        value: String,
    }

    let rules: Option<Vec<Rule>> =
        config.get("claims").and_then(|it| serde_json::from_str(it).ok());
    let note = |Rule { key, value }| {
        let text = asserted.get(&key)?.as_str()?;
        let any = value == ".*" && config.is_on("are.claim.values.regex");
        (any || value == text).then(|| (key, text.to_owned()))
    };
    rules.into_iter().flatten().filter_map(note).collect()
}
