//! Where access tokens come from, and how they are renewed.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context as _, Error, Result};
use chrono::{DateTime, TimeDelta, Utc};
use client::{Client, Raw, oidc};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{Endpoint, contexts::Contexts, dev};
use crate::{failure::Exit, output, saved};

/// A token with less than this left is renewed before it is used.
pub const MARGIN: TimeDelta = TimeDelta::seconds(30);

pub enum Tokens {
    Fixed(SecretString),
    Dev(dev::Identity),
    Saved { context: String, handed_out: Mutex<Option<String>> },
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Login {
    pub method: Method,
    pub access_token: String,
    pub expires_at: Option<DateTime<Utc>>,
}

/// How a login gets its next token.
#[derive(Clone, Deserialize, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Method {
    Person { provider: Provider, refresh_token: Option<String> },
    ServiceAccount { realm: String, account_id: String, secret: String },
    Token,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Provider {
    pub issuer: String,
    pub client_id: String,
    pub ca: Option<PathBuf>,
}

impl Tokens {
    pub fn saved(context: String) -> Self {
        Self::Saved { context, handed_out: Mutex::default() }
    }

    pub fn authorize(self: &Arc<Self>, client: &Client) -> Client {
        if let Self::Fixed(token) = &**self {
            return client.with_token(token.expose_secret());
        }
        let tokens = Arc::clone(self);
        client.with_tokens_from(move || {
            let tokens = Arc::clone(&tokens);
            async move {
                tokens
                    .fetch(true)
                    .await
                    .map_err(Error::reallocate_into_boxed_dyn_error_without_backtrace)
            }
        })
    }

    /// One that lasts a while yet.
    pub async fn current(&self) -> Result<String> {
        self.fetch(false).await
    }

    /// A client asks again only when the API has refused what it got before.
    async fn fetch(&self, last_was_refused: bool) -> Result<String> {
        let (name, handed_out) = match self {
            Self::Fixed(token) => return Ok(token.expose_secret().to_owned()),
            Self::Dev(identity) => return identity.token().await,
            Self::Saved { context, handed_out } => (context, handed_out),
        };
        let mut handed_out = handed_out.lock().await;
        let is_good = |login: &Login| {
            let is_refused = last_was_refused && handed_out.as_ref() == Some(&login.access_token);
            !is_refused && login.expires_at.is_none_or(|end| Utc::now() + MARGIN < end)
        };
        // Reading needs no lock, and works where the file cannot be written.
        let login = match Contexts::read()?.take(name)?.login.filter(is_good) {
            Some(login) => login,
            None => renew(name, is_good).await?,
        };
        Ok(handed_out.insert(login.access_token).clone())
    }
}

async fn renew(name: &str, is_good: impl Fn(&Login) -> bool) -> Result<Login> {
    let ended = || {
        let ended = Exit::Denied.because(format!("the login of the context {name} has ended"));
        ended.next(format!("run `gpuaas login --context {name}`"))
    };
    let mut edit = Contexts::edit().await?;
    let context = edit.saved.get(name)?;
    let renewed = match context.login.clone().ok_or_else(ended)? {
        // Another command has renewed it meanwhile.
        login if is_good(&login) => return Ok(login),
        Login { method: Method::Person { provider, refresh_token: Some(token) }, .. } => {
            let mut tokens = provider.discover().await?.refresh(&token.as_str().into()).await?;
            tokens.refresh_token.get_or_insert_with(|| token.into());
            Login::of_person(provider, &tokens)
        }
        Login { method: Method::ServiceAccount { realm, account_id, secret }, .. } => {
            Login::of_account(&context.endpoint, realm, account_id, secret).await?
        }
        _ => return Err(ended().into()),
    };
    context.login = Some(renewed.clone());
    edit.commit()?;
    Ok(renewed)
}

impl Login {
    pub fn of_token(access_token: String) -> Self {
        Self { method: Method::Token, access_token, expires_at: None }
    }

    pub fn of_person(provider: Provider, tokens: &oidc::Tokens) -> Self {
        let refresh_token = tokens.refresh_token.as_ref().map(|it| it.expose_secret().to_owned());
        Self::granted(Method::Person { provider, refresh_token }, tokens)
    }

    pub async fn of_account(
        endpoint: &Endpoint,
        realm: String,
        account_id: String,
        secret: String,
    ) -> Result<Self> {
        let form = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .append_pair("client_id", &account_id)
            .append_pair("client_secret", &secret)
            .finish();
        let request = Raw {
            method: reqwest::Method::POST,
            path: format!("/realms/{realm}/protocol/openid-connect/token"),
            headers: vec![("content-type".into(), "application/x-www-form-urlencoded".into())],
            body: form.into(),
            ..Raw::default()
        };
        let reply = endpoint.client()?.raw(&request).await;
        let reply = reply.with_context(|| format!("cannot log in as {account_id}"))?;
        let tokens = serde_json::from_slice(&reply.body.all().await?).ok();
        let tokens = tokens.context("the API's answer holds no token")?;
        Ok(Self::granted(Method::ServiceAccount { realm, account_id, secret }, &tokens))
    }

    fn granted(method: Method, tokens: &oidc::Tokens) -> Self {
        let life = tokens.expires_in.and_then(|it| TimeDelta::try_seconds(it.try_into().ok()?));
        let expires_at = life.and_then(|life| Utc::now().checked_add_signed(life));
        Self { method, access_token: tokens.access_token.expose_secret().to_owned(), expires_at }
    }

    /// What is kept after a logout: where a person logs in again.
    pub fn without_secrets(&self) -> Option<Self> {
        let Method::Person { provider, .. } = &self.method else { return None };
        let method = Method::Person { provider: provider.clone(), refresh_token: None };
        Some(Self { method, access_token: String::new(), expires_at: Some(DateTime::UNIX_EPOCH) })
    }

    /// Tells the provider, as far as it can be reached.
    pub async fn end(self) {
        let Method::Person { provider, refresh_token: Some(token) } = self.method else { return };
        let revoke = async { anyhow::Ok(provider.discover().await?.revoke(&token.into()).await?) };
        if let Err(error) = revoke.await {
            output::note(format!("The identity provider was not told of the logout: {error}."));
        }
    }
}

impl Provider {
    pub async fn discover(&self) -> Result<oidc::Provider> {
        let ca_pem = self.ca.as_deref().map(saved::credential).transpose()?;
        let client_id = self.client_id.clone();
        let registration = oidc::Registration { client_id, client_secret: None, ca_pem };
        Ok(oidc::Provider::discover(&self.issuer, registration).await?)
    }
}
