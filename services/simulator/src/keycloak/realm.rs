//! The realms, and the rules for adding to one. An import follows the same rules, part by part.

use std::mem::take;
use std::time::Instant;

use serde_json::{Value, json};
use uuid::Uuid;

use super::link;
use super::wire::{Client, Component, Profile, Provider, ProviderMapper, Realm, Role};
use crate::http::{Refusal, parse_json};
use crate::idp::is_realm_name;
use crate::journal::{Journaled, Rows, Table};

pub const MASTER: &str = "master";
const PROFILE_PROVIDER: &str = "declarative-user-profile";
const PROFILE_KEY: &str = "kc.user.profile.config";
const DEFAULT_TOKEN_SECONDS: u32 = 300;

pub struct Realms(Table<String, Realm>);

impl Default for Realms {
    fn default() -> Self {
        let master =
            Realm { id: MASTER.into(), realm: MASTER.into(), enabled: true, ..Realm::default() };
        Self(Table::from_iter([(MASTER.to_owned(), master)]))
    }
}

impl Journaled for Realms {
    type Changes = Rows<String, Realm>;

    fn take_changes(&mut self) -> Self::Changes {
        self.0.take_changes()
    }

    fn replay(&mut self, changes: Self::Changes) {
        self.0.replay(changes);
    }
}

impl Realms {
    pub fn get(&self, name: &str) -> Result<&Realm, Refusal> {
        self.0.get(name).ok_or_else(no_realm)
    }

    pub fn get_mut(&mut self, name: &str) -> Result<&mut Realm, Refusal> {
        self.0.get_mut(name).ok_or_else(no_realm)
    }

    /// All but `master`.
    pub fn created(&self) -> impl Iterator<Item = &Realm> {
        self.0.values().filter(|realm| realm.realm != MASTER)
    }

    /// One bad part refuses the whole realm.
    pub fn import(&mut self, mut realm: Realm) -> Result<(), Refusal> {
        if !is_realm_name(&realm.realm) {
            return Err(Refusal::bad_request("Invalid realm name"));
        }
        if self.0.contains_key(&realm.realm) {
            return Err(Refusal::conflict("Conflict detected. See logs for details"));
        }
        realm.id = new_id();
        realm.created = Some(Instant::now());
        for role in take(&mut realm.roles.realm) {
            realm.add_role(role)?;
        }
        for client in take(&mut realm.clients) {
            realm.add_client(client)?;
        }
        for provider in take(&mut realm.identity_providers) {
            realm.add_provider(provider)?;
        }
        for mapper in take(&mut realm.identity_provider_mappers) {
            realm.add_provider_mapper(mapper)?;
        }
        if realm.scope_mappings.iter().any(|mapping| realm.client(&mapping.client).is_none()) {
            return Err(Refusal::bad_request("Unknown client specification in scope mappings"));
        }
        check_profile(&realm.profile()?)?;
        self.0.insert(realm.realm.clone(), realm);
        Ok(())
    }

    pub fn remove(&mut self, name: &str) -> Result<(), Refusal> {
        if name == MASTER {
            return Err(Refusal::bad_request("Can't remove master realm"));
        }
        self.0.remove(name).map(drop).ok_or_else(no_realm)
    }
}

/// Each `add_` returns what the new part's Location ends with.
impl Realm {
    pub fn add_role(&mut self, role: Role) -> Result<String, Refusal> {
        check_new("Role with name", &role.name, self.has_role(&role.name))?;
        let name = role.name.clone();
        self.roles.realm.push(Role { id: new_id(), ..role });
        Ok(name)
    }

    pub fn add_client(&mut self, mut client: Client) -> Result<String, Refusal> {
        check_new("Client", &client.client_id, self.client(&client.client_id).is_some())?;
        for mut mapper in take(&mut client.protocol_mappers) {
            let taken = client.protocol_mappers.iter().any(|other| other.name == mapper.name);
            check_new("Protocol mapper", &mapper.name, taken)?;
            mapper.id = new_id();
            client.protocol_mappers.push(mapper);
        }
        let id = new_id();
        self.clients.push(Client { id: id.clone(), ..client });
        Ok(id)
    }

    pub fn add_provider(&mut self, mut provider: Provider) -> Result<String, Refusal> {
        let alias = provider.alias.clone();
        check_new("Identity Provider", &alias, self.provider(&alias).is_ok())?;
        link::check_urls(&provider, self.ssl_required)?;
        // Keycloak never shows the secret again, and the simulator has no use for it.
        if provider.config.get("clientSecret").is_some() {
            provider.config.0.insert("clientSecret".into(), "**********".into());
        }
        self.identity_providers.push(provider);
        Ok(alias)
    }

    pub fn add_provider_mapper(&mut self, mapper: ProviderMapper) -> Result<String, Refusal> {
        let alias = &self.provider(&mapper.identity_provider_alias)?.alias;
        // Unlike the other duplicates, this one is a 400.
        if self.mappers_of(alias).any(|other| other.name == mapper.name) {
            return Err(Refusal::bad_request("The mapper's name must be unique for its provider"));
        }
        let id = new_id();
        self.identity_provider_mappers.push(ProviderMapper { id: id.clone(), ..mapper });
        Ok(id)
    }

    pub fn profile(&self) -> Result<Profile, Refusal> {
        let mut components = self.components.user_profile.iter();
        let component = components.find(|component| component.provider_id == PROFILE_PROVIDER);
        match component.and_then(|component| component.config.get(PROFILE_KEY)?.first()) {
            Some(text) => parse_json(text.as_bytes()),
            None => Ok(Profile::default()),
        }
    }

    pub fn set_profile(&mut self, profile: &Profile) -> Result<(), Refusal> {
        check_profile(profile)?;
        let config = [(PROFILE_KEY.to_owned(), vec![json!(profile).to_string()])].into();
        self.components.user_profile =
            vec![Component { provider_id: PROFILE_PROVIDER.to_owned(), config }];
        Ok(())
    }

    pub fn has_role(&self, name: &str) -> bool {
        self.roles.realm.iter().any(|role| role.name == name)
    }

    pub fn client(&self, client_id: &str) -> Option<&Client> {
        self.clients.iter().find(|client| client.client_id == client_id)
    }

    pub fn provider(&self, alias: &str) -> Result<&Provider, Refusal> {
        let provider = self.identity_providers.iter().find(|provider| provider.alias == alias);
        provider.ok_or_else(|| Refusal::not_found("Identity provider not found"))
    }

    pub fn mappers_of(&self, alias: &str) -> impl Iterator<Item = &ProviderMapper> {
        let mappers = self.identity_provider_mappers.iter();
        mappers.filter(move |mapper| mapper.identity_provider_alias == alias)
    }

    pub fn token_seconds(&self) -> u32 {
        self.access_token_lifespan.unwrap_or(DEFAULT_TOKEN_SECONDS)
    }

    /// By id, so that a realm made again has a new key. No realm of the portal has such a name.
    pub fn key_name(&self) -> String {
        format!("_{}", self.id)
    }

    /// The realm without its parts, as a plain read shows it.
    pub fn settings(&self) -> Value {
        json!({
            "id": self.id,
            "realm": self.realm,
            "enabled": self.enabled,
            "attributes": self.attributes,
            "sslRequired": self.ssl_required,
            "accessTokenLifespan": self.token_seconds(),
            "revokeRefreshToken": self.revoke_refresh_token,
            "refreshTokenMaxReuse": self.refresh_token_max_reuse,
            "registrationAllowed": self.registration_allowed,
            "resetPasswordAllowed": self.reset_password_allowed,
        })
    }
}

fn check_new(kind: &str, name: &str, taken: bool) -> Result<(), Refusal> {
    match (name, taken) {
        ("", _) => Err(Refusal::bad_request("The name must not be empty")),
        (_, true) => Err(Refusal::conflict(format!("{kind} {name} already exists"))),
        (_, false) => Ok(()),
    }
}

fn check_profile(profile: &Profile) -> Result<(), Refusal> {
    match ["username", "email"].into_iter().find(|name| !profile.declares(name)) {
        Some(name) => {
            Err(Refusal::bad_request(format!("The attribute '{name}' can not be removed")))
        }
        None => Ok(()),
    }
}

fn new_id() -> String {
    Uuid::new_v4().to_string()
}

fn no_realm() -> Refusal {
    Refusal::not_found("Realm not found.")
}
