//! A person's login, and the providers that vouch for it.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, ensure};
use axum::http::{HeaderMap, Method};
use client::oidc::{self, Provider, Registration, Tokens, is_private};
use domain::time::{self, Time};
use mesh::{outside::Http, retry::Policy};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Console, config,
    cookies::Kept,
    trouble::{Result, Trouble},
};

/// Anyone can name a realm, so the cache must not grow with what they name.
const MAX_REALMS: usize = 1000;
/// For a provider that does not say.
const USUAL_TOKEN_SECONDS: u64 = 300;
const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Providers {
    base_url: String,
    registration: Registration,
    pub platform_realm: String,
    lifetime: Duration,
    /// In production mode, shows whether the provider is the simulator.
    screened: Option<Http>,
    known: Mutex<HashMap<String, Provider>>,
}

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub realm: String,
    pub access_token: String,
    pub refresh_token: Option<String>,
    /// Every form sends it back, which another site's form cannot.
    pub csrf: String,
    refresh_at: Time,
    token_ends_at: Time,
    ends_at: Time,
}

impl Kept for Session {
    const NAME: &'static str = "session";
}

impl Providers {
    pub fn new(config: &config::Login) -> anyhow::Result<Self> {
        let config::Login { base_url, client_id, client_secret, ca_file, platform_realm, lifetime } =
            config.clone();
        ensure!(
            is_private(&base_url),
            "bad setting `login.base_url`: it must be https, or on loopback"
        );
        ensure!(
            lifetime <= Duration::from_hours(24 * 30),
            "bad setting `login.lifetime`: at most 30 days"
        );
        let screened = mesh::production::is_on().then(|| {
            Http::new("login", &base_url, ca_file.as_deref(), TIMEOUT, Policy::UNAVAILABLE)
        });
        let ca_pem = ca_file.map(|path| pki::files::read(&path)).transpose();
        let ca_pem = ca_pem.context("bad setting `login.ca_file`")?;
        Ok(Self {
            base_url: base_url.as_str().trim_end_matches('/').to_owned(),
            registration: Registration { client_id, client_secret, ca_pem },
            platform_realm,
            lifetime,
            screened: screened.transpose()?,
            known: Mutex::default(),
        })
    }

    pub fn issuer(&self, realm: &str) -> String {
        format!("{}/realms/{realm}", self.base_url)
    }

    pub async fn of(&self, realm: &str) -> oidc::Result<Provider> {
        if let Some(provider) = self.known.lock().get(realm) {
            return Ok(provider.clone());
        }
        if let Some(http) = &self.screened {
            let unfit = |_| oidc::Error::Unfit("is not answering, or is the simulator");
            http.send(http.request(Method::HEAD, "/")).await.map_err(unfit)?;
        }
        let provider = Provider::discover(&self.issuer(realm), self.registration.clone()).await?;
        let mut known = self.known.lock();
        if known.len() >= MAX_REALMS {
            known.clear();
        }
        known.insert(realm.to_owned(), provider.clone());
        Ok(provider)
    }
}

impl Session {
    pub fn begin(console: &Console, realm: String, tokens: Tokens) -> Self {
        let now = time::now();
        let mut session = Self {
            realm,
            access_token: String::new(),
            refresh_token: None,
            csrf: Uuid::new_v4().simple().to_string(),
            refresh_at: now,
            token_ends_at: now,
            ends_at: now + console.providers.lifetime,
        };
        session.take(tokens);
        session
    }

    /// The request's session, with a token that is still good. A new token goes into `reply`.
    pub async fn resume(
        console: &Console,
        request: &HeaderMap,
        reply: &mut HeaderMap,
    ) -> Result<Self> {
        let mut session: Self = console.jar.get(request).ok_or(Trouble::LoggedOut)?;
        let Some(token) =
            session.refresh_token.clone().filter(|_| session.refresh_at <= time::now())
        else {
            return Ok(session);
        };
        let refreshed =
            async { console.providers.of(&session.realm).await?.refresh(&token.into()).await };
        match refreshed.await {
            Ok(tokens) => {
                session.take(tokens);
                session.save(console, reply)?;
            }
            // Where a refresh token works once, another tab may just have used it.
            Err(_) if time::now() < session.token_ends_at => {}
            Err(oidc::Error::Refused { .. }) => return Err(Trouble::LoggedOut),
            Err(error) => return Err(error.into()),
        }
        Ok(session)
    }

    pub fn save(&self, console: &Console, reply: &mut HeaderMap) -> Result<()> {
        let left = (self.ends_at - time::now()).to_std().unwrap_or_default();
        Ok(console.jar.put(reply, self, left)?)
    }

    fn take(&mut self, tokens: Tokens) {
        let life = tokens.expires_in.unwrap_or(USUAL_TOKEN_SECONDS).min(u32::MAX.into());
        let (now, life) = (time::now(), Duration::from_secs(life));
        (self.refresh_at, self.token_ends_at) = (now + life / 2, now + life);
        self.access_token = tokens.access_token.expose_secret().to_owned();
        if let Some(token) = tokens.refresh_token {
            self.refresh_token = Some(token.expose_secret().to_owned());
        }
    }
}
