//! The `[identity]` section: whose tokens we trust, and what we ask of them.

use std::{collections::HashSet, path::PathBuf, time::Duration};

use anyhow::{bail, ensure};
use domain::{Permission, ProviderName, RealmName, Role};
use serde::Deserialize;
use url::Url;

use super::{DAY, check_duration, check_url};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    /// The portal's provider, with the next four. See [`Provider`].
    pub base_url: String,
    pub ca_file: Option<PathBuf>,
    #[serde(default = "audience")]
    pub audience: String,
    #[serde(default)]
    pub logout_audiences: Vec<String>,
    #[serde(default)]
    pub second_factor: SecondFactor,

    #[serde(default = "platform_realm")]
    pub platform_realm: RealmName,
    /// How long a key that a provider has withdrawn may still be accepted.
    #[serde(default = "key_refresh", with = "humantime_serde")]
    pub key_refresh: Duration,
    /// Those beside the portal's.
    #[serde(default)]
    pub providers: Vec<Provider>,
    #[serde(default)]
    pub require_mfa: Vec<MfaRule>,
    #[serde(default)]
    pub emergency: Emergency,
}

/// Its URLs are kept as written, since issuers are compared exactly.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    /// Part of each of its people's identity, so it must never change.
    pub name: ProviderName,
    /// Another provider whose subjects this one passes on, as a broker does.
    pub people_of: Option<ProviderName>,
    /// For a provider with an issuer `{base_url}/realms/{realm}` for each tenant.
    pub base_url: Option<String>,
    /// For a provider with one issuer, which speaks for `realm`.
    pub issuer: Option<String>,
    pub realm: Option<RealmName>,
    /// Authorities to trust for its certificate, in place of the system's.
    pub ca_file: Option<PathBuf>,
    #[serde(default = "audience")]
    pub audience: String,
    /// The clients, beside `audience`, whose back-channel logouts count.
    #[serde(default)]
    pub logout_audiences: Vec<String>,
    #[serde(default)]
    pub second_factor: SecondFactor,
}

/// How a provider's tokens show a login with a second factor.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SecondFactor {
    pub acr: Vec<String>,
    pub amr: Vec<String>,
    /// How long after the login it still counts.
    #[serde(with = "humantime_serde")]
    pub max_age: Duration,
}

impl Default for SecondFactor {
    fn default() -> Self {
        Self {
            acr: ["2", "mfa"].map(String::from).into(),
            amr: ["mfa", "otp", "hwk", "sms"].map(String::from).into(),
            max_age: Duration::from_hours(12),
        }
    }
}

/// Asks for a second factor wherever all three lists match. An empty one matches everything.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MfaRule {
    pub realms: Vec<RealmName>,
    pub roles: Vec<Role>,
    pub actions: Vec<Action>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Action {
    Sensitive,
    One(Permission),
}

impl TryFrom<String> for Action {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let unknown = |_| format!("`{name}` is neither a permission nor `sensitive`");
        if name == "sensitive" {
            Ok(Self::Sensitive)
        } else {
            name.parse().map(Self::One).map_err(unknown)
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Emergency {
    pub accounts: Vec<EmergencyAccount>,
    /// Whether the portal's provider must be failing to publish the platform realm's keys.
    pub only_when_down: bool,
}

impl Default for Emergency {
    fn default() -> Self {
        Self { accounts: Vec::new(), only_when_down: true }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmergencyAccount {
    pub name: String,
    /// In hexadecimal.
    pub secret_sha256: String,
}

impl Identity {
    /// Each with the key of its settings. The portal's comes first.
    pub(crate) fn all_providers(&self) -> impl Iterator<Item = (String, Provider)> {
        let portal = Provider {
            name: Self::portal(),
            base_url: Some(self.base_url.clone()),
            people_of: None,
            issuer: None,
            realm: None,
            ca_file: self.ca_file.clone(),
            audience: self.audience.clone(),
            logout_audiences: self.logout_audiences.clone(),
            second_factor: self.second_factor.clone(),
        };
        let others = self.providers.iter().cloned().enumerate();
        let others = others.map(|(index, it)| (format!("identity.providers[{index}]"), it));
        std::iter::once(("identity".to_owned(), portal)).chain(others)
    }

    /// The name of the portal's provider.
    #[expect(clippy::expect_used, reason = "the literal is a valid name")]
    pub(crate) fn portal() -> ProviderName {
        "portal".parse().expect("a name")
    }

    pub(super) fn validate(
        &self,
        own_base_url: &str,
        keycloak: Option<&Url>,
    ) -> anyhow::Result<()> {
        let mut names = HashSet::new();
        let mut urls = HashSet::from([own_base_url.trim_end_matches('/').to_owned()]);
        for (section, provider) in self.all_providers() {
            let (key, url) = provider.validate(&section)?;
            let url = url.trim_end_matches('/').to_owned();
            let is_ours = keycloak.is_some_and(|it| it.as_str().trim_end_matches('/') == url);
            ensure!(
                !is_ours || *provider.people() == Self::portal(),
                "bad setting `{section}.people_of`: must be \"portal\" for our own Keycloak, or \
                 someone who is disabled could log in through it"
            );
            ensure!(
                provider.people_of.as_ref().is_none_or(|other| names.contains(other)),
                "bad setting `{section}.people_of`: must name an earlier provider"
            );
            ensure!(
                urls.insert(url),
                "bad setting `{key}`: another provider, or `tokens`, has this URL"
            );
            ensure!(names.insert(provider.name), "bad setting `{section}.name`: it is taken");
        }
        let mut names = HashSet::new();
        for (index, EmergencyAccount { name, secret_sha256 }) in
            self.emergency.accounts.iter().enumerate()
        {
            let key = format!("identity.emergency.accounts[{index}]");
            if let Err(problem) = name.parse::<ProviderName>() {
                bail!("bad setting `{key}.name`: {problem}");
            }
            ensure!(names.insert(name), "bad setting `{key}.name`: it is taken");
            ensure!(
                hex::decode(secret_sha256).is_ok_and(|digest| digest.len() == 32),
                "bad setting `{key}.secret_sha256`: expected 64 hexadecimal digits, as \
                 `gpuaas emergency-account` prints them"
            );
        }
        Ok(())
    }
}

impl Provider {
    /// The name under which its people are principals.
    pub(crate) fn people(&self) -> &ProviderName {
        self.people_of.as_ref().unwrap_or(&self.name)
    }

    /// Returns the key of its URL, and that URL.
    fn validate(&self, section: &str) -> anyhow::Result<(String, &str)> {
        let (key, url) = match (&self.base_url, &self.issuer, &self.realm) {
            (Some(url), None, None) => (format!("{section}.base_url"), url),
            (None, Some(url), Some(_)) => (format!("{section}.issuer"), url),
            _ => bail!("bad setting `{section}`: give either `base_url`, or `issuer` and `realm`"),
        };
        check_url(&key, url)?;
        let audience = &self.audience;
        ensure!(!audience.is_empty(), "bad setting `{section}.audience`: must not be empty");
        // Keycloak puts it in nearly every token, whatever client that was meant for.
        ensure!(audience != "account", "bad setting `{section}.audience`: must not be \"account\"");
        ensure!(
            !self.second_factor.acr.iter().any(|level| level == "0" || level == "1"),
            "bad setting `{section}.second_factor.acr`: levels 0 and 1 prove no second factor"
        );
        let (max_age_key, max_age) =
            (format!("{section}.second_factor.max_age"), self.second_factor.max_age);
        check_duration(&max_age_key, max_age, Duration::from_secs(1)..=365 * DAY)?;
        Ok((key, url))
    }
}

#[expect(clippy::expect_used, reason = "the literal is a valid name")]
fn platform_realm() -> RealmName {
    "platform".parse().expect("a realm name")
}

fn audience() -> String {
    "gpuaas".to_owned()
}

fn key_refresh() -> Duration {
    Duration::from_mins(5)
}
