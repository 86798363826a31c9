//! Keycloak's representations, as far as they are modelled. Like Keycloak, they refuse an unknown
//! field, and take any key in a `config`.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Realm {
    pub id: String,
    pub realm: String,
    pub enabled: bool,
    pub attributes: BTreeMap<String, String>,
    pub ssl_required: SslRequired,
    pub access_token_lifespan: Option<u32>,
    pub revoke_refresh_token: bool,
    pub refresh_token_max_reuse: u32,
    pub registration_allowed: bool,
    pub reset_password_allowed: bool,
    pub required_actions: Option<Vec<Value>>,
    pub roles: Roles,
    pub clients: Vec<Client>,
    pub scope_mappings: Vec<ScopeMapping>,
    pub identity_providers: Vec<Provider>,
    pub identity_provider_mappers: Vec<ProviderMapper>,
    pub components: Components,
    /// Unknown after a restart, which no admin token survives.
    #[serde(skip)]
    pub created: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SslRequired {
    All,
    #[default]
    External,
    None,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Roles {
    pub realm: Vec<Role>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Role {
    pub id: String,
    pub name: String,
    pub description: Option<String>,
}

/// The realm roles that a client without full scope may put in a token.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ScopeMapping {
    pub client: String,
    pub roles: Vec<String>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Client {
    pub id: String,
    pub client_id: String,
    pub protocol: Option<Protocol>,
    pub enabled: Option<bool>,
    pub public_client: bool,
    pub standard_flow_enabled: Option<bool>,
    pub direct_access_grants_enabled: bool,
    pub service_accounts_enabled: bool,
    pub redirect_uris: Vec<String>,
    pub attributes: Settings,
    pub full_scope_allowed: Option<bool>,
    /// Left out, the client gets the built-in ones.
    pub default_client_scopes: Option<Vec<String>>,
    pub protocol_mappers: Vec<ProtocolMapper>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Protocol {
    #[serde(rename = "openid-connect")]
    OpenIdConnect,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ProtocolMapper {
    #[serde(default)]
    pub id: String,
    pub name: String,
    pub protocol: Protocol,
    pub protocol_mapper: ClaimSource,
    #[serde(default)]
    pub config: Settings,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum ClaimSource {
    #[serde(rename = "oidc-audience-mapper")]
    Audience,
    #[serde(rename = "oidc-sub-mapper")]
    Subject,
    #[serde(rename = "oidc-acr-mapper")]
    Acr,
    #[serde(rename = "oidc-amr-mapper")]
    Amr,
    #[serde(rename = "oidc-hardcoded-claim-mapper")]
    Hardcoded,
    #[serde(rename = "oidc-usermodel-realm-role-mapper")]
    RealmRoles,
    #[serde(rename = "oidc-usermodel-attribute-mapper")]
    UserAttribute,
    #[serde(rename = "oidc-usersessionmodel-note-mapper")]
    SessionNote,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Provider {
    pub alias: String,
    pub provider_id: ProviderKind,
    pub enabled: Option<bool>,
    #[serde(default)]
    pub config: Settings,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ProviderKind {
    Oidc,
    Saml,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ProviderMapper {
    #[serde(default)]
    pub id: String,
    pub name: String,
    pub identity_provider_alias: String,
    pub identity_provider_mapper: Importer,
    #[serde(default)]
    pub config: Settings,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Importer {
    #[serde(rename = "oidc-role-idp-mapper")]
    OidcRole,
    #[serde(rename = "oidc-user-attribute-idp-mapper")]
    OidcAttribute,
    #[serde(rename = "oidc-user-session-note-idp-mapper")]
    OidcSessionNote,
    #[serde(rename = "saml-role-idp-mapper")]
    SamlRole,
    #[serde(rename = "saml-user-attribute-idp-mapper")]
    SamlAttribute,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Components {
    #[serde(rename = "org.keycloak.userprofile.UserProfileProvider")]
    pub user_profile: Vec<Component>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Component {
    pub provider_id: String,
    #[serde(default)]
    pub config: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub attributes: Vec<Attribute>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Attribute {
    pub name: String,
    #[serde(default)]
    pub permissions: Permissions,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Permissions {
    pub view: Vec<Party>,
    pub edit: Vec<Party>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Party {
    Admin,
    User,
}

impl Default for Profile {
    fn default() -> Self {
        let both = || vec![Party::Admin, Party::User];
        let attributes = ["username", "email", "firstName", "lastName"].map(|name| Attribute {
            name: name.to_owned(),
            permissions: Permissions { view: both(), edit: both() },
        });
        Self { attributes: attributes.into() }
    }
}

impl Profile {
    pub fn declares(&self, name: &str) -> bool {
        self.attributes.iter().any(|attribute| attribute.name == name)
    }
}

/// Text by key. A misspelt key is stored, and has no effect.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Settings(pub BTreeMap<String, String>);

impl Settings {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key) == Some("true")
    }
}
