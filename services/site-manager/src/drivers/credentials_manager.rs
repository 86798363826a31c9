//! NVIDIA's credentials manager. It makes each key itself, and cannot revoke.

use std::{path::PathBuf, time::Duration};

use anyhow::{bail, ensure};
use domain::{Error, Identity, Result};
use mesh::outside::Reply;
use pki::{Certificate, Leaf, Profile, SigningRequest, files::Pair};
use reqwest::Method;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::{
    Issuer, KeyKind,
    link::{Link, Settings},
};

/// The `[credentials_manager]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CredentialsManagerConfig {
    pub url: Url,
    /// In place of the system's roots.
    pub ca_file: Option<PathBuf>,
    /// With `key`, our client certificate.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    #[serde(default = "super::timeout", with = "humantime_serde")]
    pub timeout: Duration,
}

pub struct CredentialsManager(Link);

#[derive(Deserialize)]
struct Issued {
    certificate: String,
    key: SecretString,
}

impl CredentialsManager {
    pub fn new(config: &CredentialsManagerConfig) -> anyhow::Result<Self> {
        let CredentialsManagerConfig { url, ca_file, certificate, key, timeout } = config.clone();
        ensure!(
            url.scheme() == "https",
            "bad setting `credentials_manager.url`: must be https, since private keys travel over it"
        );
        let pair = match (certificate, key) {
            (Some(certificate), Some(key)) => Some(Pair { certificate, key }),
            (None, None) => None,
            _ => bail!(
                "bad setting `credentials_manager.certificate`: it and `credentials_manager.key` \
                 go together"
            ),
        };
        Link::new(Settings { issuer: "credentials_manager", url, ca_file, pair, timeout }).map(Self)
    }
}

#[tonic::async_trait]
impl Issuer for CredentialsManager {
    async fn roots(&self) -> Result<String> {
        let reply = self.0.send(Method::GET, "/v1/pki/ca/pem", |request| request).await?;
        let roots = Certificate::all_in(accepted(reply, "give its CA")?.text()).map_err(failure)?;
        Ok(roots.iter().map(Certificate::to_pem).collect())
    }

    async fn sign(&self, _: &SigningRequest, _: &Profile, _: Duration) -> Result<String> {
        Err(Error::invalid("csr", "the issuer makes keys itself; leave csr out"))
    }

    /// The kind of key is the manager's choice.
    async fn generate(
        &self,
        _: KeyKind,
        profile: &Profile,
        lifetime: Duration,
    ) -> Result<(String, SecretString)> {
        let (name, app) = name_and_app(profile)?;
        let body = json!({"name": name, "app": app, "ttl": (lifetime.as_secs() / 3600).max(1)});
        let reply = self.0.send(Method::POST, "/v1/pki/cloud-cert", |it| it.json(&body)).await?;
        let Issued { certificate, key } = accepted(reply, "issue a certificate")?.json()?;

        let named = Leaf::from_pem(&certificate).map_err(failure)?.hosts;
        if let Profile::Server(hosts) = profile
            && !hosts.iter().all(|host| named.iter().any(|it| it.eq_ignore_ascii_case(host)))
        {
            tracing::warn!(?hosts, ?named, "the issuer left names out of a server's certificate");
        }
        Ok((certificate, key))
    }
}

/// The manager builds a certificate's one name from these, as `APP.NAME.BASE`.
fn name_and_app(profile: &Profile) -> Result<(&str, &str)> {
    match (profile.identity(), profile) {
        (Some(Identity::Site(id)), _) => Ok(("client", id.as_str())),
        (None, Profile::NamedClient(_, host)) => {
            Ok(("client", host.split_once(".client").map_or("", |(app, _)| app)))
        }
        (None, Profile::Server(hosts)) if let Some(host) = hosts.first() => Ok((host, "")),
        _ => Err(Error::internal("the credentials manager certifies only sites and servers")),
    }
}

/// No refusal is final: it is about us, and start-up waits until an operator has put it right.
fn accepted(reply: Reply, action: &str) -> Result<Reply> {
    reply.accepted(action).map_err(failure)
}

fn failure(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::unavailable("the credentials manager failed").caused_by(cause)
}
