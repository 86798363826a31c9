//! A tenant's realm, as Keycloak imports it.

use domain::{RealmName, Role, TenantId};
use serde_json::{Value, json};

use super::{Config, client::Client, link::Link};

/// The realm attribute that names its tenant.
pub const OWNER_MARK: &str = "gpuaas.tenant_id";

/// Every role but the platform's.
pub const ROLES: [Role; 8] = [
    Role::TenantSuperAdministrator,
    Role::TenantAdministrator,
    Role::TenantBillingAdmin,
    Role::TenantViewer,
    Role::CellAdministrator,
    Role::CellVmAdmin,
    Role::CellContainerAdmin,
    Role::CellViewer,
];

/// The portal's claims that pass into our tokens, each with the user attribute that carries it.
/// With the portal's `sub`, a user is one principal whichever provider signed the token.
pub const CARRIED: [(&str, &str); 3] =
    [("sub", "portal_subject"), ("org_id", "org_id"), ("project_id", "project_id")];

const ACCESS_TOKEN_SECONDS: u32 = 300;

pub struct Blueprint {
    client: Client,
    link: Link,
}

impl Blueprint {
    pub fn new(config: &Config, portal_base_url: &str, audience: &str) -> anyhow::Result<Self> {
        Ok(Self {
            client: Client::new(audience, &config.redirect_uris),
            link: Link::new(&config.link, portal_base_url)?,
        })
    }

    /// Holds the link's secret, so it must not be logged.
    pub fn realm(&self, realm: &RealmName, tenant_id: &TenantId) -> Value {
        let roles = ROLES.map(|role| role.to_string());
        json!({
            "realm": realm,
            "enabled": true,
            "attributes": {OWNER_MARK: tenant_id},
            "sslRequired": "external",
            "accessTokenLifespan": ACCESS_TOKEN_SECONDS,
            "revokeRefreshToken": true,
            "refreshTokenMaxReuse": 0,
            // The portal is the only way in. A password set here would outlive the account there.
            "registrationAllowed": false,
            "resetPasswordAllowed": false,
            "requiredActions": [],
            "roles": {"realm": roles.each_ref().map(|name| json!({"name": name}))},
            "clients": [self.client.representation(realm, tenant_id, self.link.protocol())],
            "scopeMappings": [{"client": Client::ID, "roles": roles}],
            "identityProviders": [self.link.provider(realm)],
            "identityProviderMappers": self.link.mappers(),
            "components": {"org.keycloak.userprofile.UserProfileProvider": [{
                "providerId": "declarative-user-profile",
                "config": {"kc.user.profile.config": [user_profile().to_string()]},
            }]},
        })
    }
}

/// Keycloak drops an attribute that is not declared, and a user who could edit these would choose
/// their own project.
fn user_profile() -> Value {
    let attribute =
        |name, who: &[&str]| json!({"name": name, "permissions": {"view": who, "edit": who}});
    let built_in = ["username", "email"].map(|name| attribute(name, &["admin", "user"]));
    let carried = CARRIED.map(|(_, name)| attribute(name, &["admin"]));
    json!({"attributes": built_in.into_iter().chain(carried).collect::<Value>()})
}
