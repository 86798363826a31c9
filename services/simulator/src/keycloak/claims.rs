//! An access token's claims: the few that every token has, and what the client's mappers add.

use chrono::Utc;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::broker::User;
use super::wire::{ClaimSource, Client, ProtocolMapper, Realm, Settings};

/// What `acr` is after any fresh login, with a second factor or without.
const FRESH_LOGIN: &str = "1";

pub fn of(issuer: String, realm: &Realm, client: &Client, mut user: User) -> Map<String, Value> {
    let now = Utc::now().timestamp();
    user.notes.insert("AUTH_TIME".into(), now.to_string());
    limit_roles(realm, client, &mut user);

    let always = [
        ("iss", json!(issuer)),
        ("typ", json!("Bearer")),
        ("azp", json!(client.client_id)),
        ("jti", json!(Uuid::new_v4())),
        ("sid", json!(Uuid::new_v4())),
        ("iat", json!(now)),
        ("exp", json!(now + i64::from(realm.token_seconds()))),
    ];
    let built_in = [
        ("basic", "sub", local_subject()),
        ("basic", "auth_time", json!(now)),
        ("acr", "acr", json!(FRESH_LOGIN)),
        ("roles", "realm_access", json!({"roles": user.roles})),
        ("roles", "aud", json!("account")),
    ];
    let scopes = client.default_client_scopes.as_ref();
    let scoped = built_in.into_iter().filter_map(|(scope, name, value)| {
        scopes.is_none_or(|scopes| scopes.iter().any(|it| it == scope)).then_some((name, value))
    });
    let mappers = client.protocol_mappers.iter().filter(|it| it.config.is_on("access.token.claim"));
    let mapped = mappers.filter_map(|mapper| claim(mapper, &user));

    let mut claims = Map::new();
    for (name, value) in always.into_iter().chain(scoped).chain(mapped) {
        match (name, claims.get_mut(name)) {
            ("aud", Some(Value::Array(audiences))) => audiences.push(value),
            ("aud", Some(only)) => *only = json!([only.take(), value]),
            _ => drop(claims.insert(name.to_owned(), value)),
        }
    }
    claims
}

/// With full scope, a token also carries the roles that Keycloak gives everyone.
fn limit_roles(realm: &Realm, client: &Client, user: &mut User) {
    if client.full_scope_allowed == Some(false) {
        let mappings = realm.scope_mappings.iter().filter(|it| it.client == client.client_id);
        let allowed: Vec<_> = mappings.flat_map(|mapping| &mapping.roles).collect();
        user.roles.retain(|role| allowed.contains(&role));
    } else {
        let composite = format!("default-roles-{}", realm.realm.to_lowercase());
        user.roles.extend([composite, "offline_access".into(), "uma_authorization".into()]);
    }
}

fn claim<'a>(mapper: &'a ProtocolMapper, user: &User) -> Option<(&'a str, Value)> {
    let config = &mapper.config;
    let values = match mapper.protocol_mapper {
        ClaimSource::Audience => {
            return Some(("aud", config.get("included.custom.audience")?.into()));
        }
        ClaimSource::Subject => return Some(("sub", local_subject())),
        ClaimSource::Acr => return Some(("acr", FRESH_LOGIN.into())),
        // It lists this realm's own authenticators, and a brokered login passes none.
        ClaimSource::Amr => return Some(("amr", json!([]))),
        ClaimSource::Hardcoded => vec![config.get("claim.value")?.to_owned()],
        ClaimSource::RealmRoles => user.roles.iter().cloned().collect(),
        ClaimSource::UserAttribute => user.attributes.get(config.get("user.attribute")?)?.clone(),
        ClaimSource::SessionNote => vec![user.notes.get(config.get("user.session.note")?)?.clone()],
    };
    Some((config.get("claim.name")?, shape(config, values)?))
}

/// Without `multivalued`, all but the first value are lost.
fn shape(config: &Settings, values: Vec<String>) -> Option<Value> {
    let mut values = values.into_iter().filter_map(|text| match config.get("jsonType.label") {
        Some("long" | "int") => text.parse::<i64>().ok().map(Value::from),
        _ => Some(text.into()),
    });
    let first = values.next()?;
    Some(if config.is_on("multivalued") {
        [first].into_iter().chain(values).collect()
    } else {
        first
    })
}

/// A brokered user gets an id of the realm's own, which is not the portal's.
fn local_subject() -> Value {
    json!(Uuid::new_v4())
}
