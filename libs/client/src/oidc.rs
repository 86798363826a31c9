//! Logging a person in at an OpenID Connect provider, from a browser or from a terminal.
//!
//! The access token is the API's to verify. Nothing here trusts what is in it.

mod code;
mod device;

use std::time::Duration;

use reqwest::{Certificate, redirect::Policy};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use url::Url;

pub use self::{code::Attempt, device::DeviceLogin};
use crate::builder::is_loopback;

const TIMEOUT: Duration = Duration::from_secs(15);
const SCOPE: &str = "openid";

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `code` is OAuth's, such as `invalid_grant`.
    #[error("the identity provider refused: {}", description.as_ref().unwrap_or(code))]
    Refused { code: String, description: Option<String> },
    #[error("the identity provider answered {0}")]
    Status(u16),
    #[error("cannot reach the identity provider")]
    Transport(#[from] reqwest::Error),
    #[error("{0:?} is neither an https URL nor one on loopback")]
    Address(String),
    #[error("the identity provider {0}")]
    Unfit(&'static str),
    #[error("the system has no random numbers")]
    Random,
}

/// How a provider knows us.
#[derive(Clone, Debug)]
pub struct Registration {
    pub client_id: String,
    /// `None` for a public client.
    pub client_secret: Option<SecretString>,
    /// The authorities to trust in place of the system's.
    pub ca_pem: Option<String>,
}

/// One issuer, with the endpoints that it publishes.
#[derive(Clone, Debug)]
pub struct Provider {
    http: reqwest::Client,
    registration: Registration,
    metadata: Metadata,
}

#[derive(Clone, Debug, Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: Url,
    token_endpoint: Url,
    device_authorization_endpoint: Option<Url>,
    revocation_endpoint: Option<Url>,
    end_session_endpoint: Option<Url>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Tokens {
    pub access_token: SecretString,
    pub refresh_token: Option<SecretString>,
    /// Seconds for which the access token lasts.
    pub expires_in: Option<u64>,
    id_token: Option<SecretString>,
}

impl Provider {
    pub async fn discover(issuer: &str, registration: Registration) -> Result<Self> {
        let issuer = issuer.trim_end_matches('/');
        let url = Url::parse(&format!("{issuer}/.well-known/openid-configuration")).ok();
        let url = url.filter(is_private).ok_or_else(|| Error::Address(issuer.to_owned()))?;

        let mut http = reqwest::Client::builder().timeout(TIMEOUT).redirect(Policy::none());
        if is_loopback(&url) {
            http = http.no_proxy();
        }
        if let Some(pem) = &registration.ca_pem {
            http = http.tls_certs_only(Certificate::from_pem_bundle(pem.as_bytes())?);
        } else if url.scheme() == "http" {
            // Loading the system's roots fails where there are none.
            http = http.tls_certs_only([]);
        }
        let http = http.build()?;
        let metadata: Metadata = read(http.get(url).send().await?).await?;
        if metadata.issuer.trim_end_matches('/') != issuer {
            return Err(Error::Unfit("calls itself by another issuer"));
        }
        if !metadata.endpoints().all(is_private) {
            return Err(Error::Unfit("publishes an endpoint without TLS"));
        }
        Ok(Self { http, registration, metadata })
    }

    /// The answer may lack a refresh token, and the old one then stays good.
    pub async fn refresh(&self, token: &SecretString) -> Result<Tokens> {
        let form = [("grant_type", "refresh_token"), ("refresh_token", token.expose_secret())];
        read(self.post(&self.metadata.token_endpoint, &form).await?).await
    }

    /// Ends a refresh token, if the provider has a way to.
    pub async fn revoke(&self, token: &SecretString) -> Result<()> {
        let Some(endpoint) = &self.metadata.revocation_endpoint else { return Ok(()) };
        let form = [("token", token.expose_secret()), ("token_type_hint", "refresh_token")];
        accepted(self.post(endpoint, &form).await?).await.map(drop)
    }

    /// Where a browser goes to end its login at the provider, and from there to `then`.
    pub fn logout_url(&self, then: &Url) -> Option<Url> {
        let mut url = self.metadata.end_session_endpoint.clone()?;
        url.query_pairs_mut()
            .append_pair("client_id", &self.registration.client_id)
            .append_pair("post_logout_redirect_uri", then.as_str());
        Some(url)
    }

    async fn post(&self, endpoint: &Url, form: &[(&str, &str)]) -> Result<reqwest::Response> {
        let Registration { client_id, client_secret, .. } = &self.registration;
        let mut form = form.to_vec();
        form.push(("client_id", client_id));
        form.extend(client_secret.as_ref().map(|it| ("client_secret", it.expose_secret())));
        Ok(self.http.post(endpoint.clone()).form(&form).send().await?)
    }
}

impl Metadata {
    fn endpoints(&self) -> impl Iterator<Item = &Url> {
        let optional = [
            &self.device_authorization_endpoint,
            &self.revocation_endpoint,
            &self.end_session_endpoint,
        ];
        let required = [&self.authorization_endpoint, &self.token_endpoint];
        required.into_iter().chain(optional.into_iter().flatten())
    }
}

/// Whether what is sent there is hidden from the network.
pub fn is_private(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_loopback(url)
}

async fn accepted(response: reqwest::Response) -> Result<reqwest::Response> {
    #[derive(Deserialize)]
    struct Refusal {
        error: String,
        error_description: Option<String>,
    }

    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    Err(match response.json::<Refusal>().await {
        Ok(Refusal { error: code, error_description: description })
            if matches!(status.as_u16(), 400 | 401) =>
        {
            Error::Refused { code, description }
        }
        _ => Error::Status(status.as_u16()),
    })
}

async fn read<T: DeserializeOwned>(response: reqwest::Response) -> Result<T> {
    let body = accepted(response).await?.bytes().await?;
    // The parser's own message could quote a token.
    serde_json::from_slice(&body).map_err(|_| Error::Unfit("sent an answer that is not OIDC's"))
}
