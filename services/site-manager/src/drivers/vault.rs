//! Vault's PKI secrets engine.

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use domain::{Error, Result};
use pki::{Certificate, Leaf, Profile, SigningRequest};
use reqwest::{Method, RequestBuilder, StatusCode, header::HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use url::Url;

use super::{
    Issuer, conformity,
    link::{Link, Settings},
};

/// The `[vault]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VaultConfig {
    pub url: Url,
    pub token: Option<SecretString>,
    /// In place of `token`. It is read for every call, since an agent rotates it.
    pub token_file: Option<PathBuf>,
    /// In place of the system's roots.
    pub ca_file: Option<PathBuf>,
    pub namespace: Option<String>,
    #[serde(default = "default_mount")]
    pub mount: String,
    /// Signs for clients. Usages belong to a role, so servers need another.
    #[serde(default = "default_role")]
    pub role: String,
    #[serde(default = "default_server_role")]
    pub server_role: String,
    #[serde(default = "super::timeout", with = "humantime_serde")]
    pub timeout: Duration,
}

fn default_mount() -> String {
    "pki".into()
}

fn default_role() -> String {
    "site".into()
}

fn default_server_role() -> String {
    "site-server".into()
}

pub struct Vault {
    link: Link,
    config: VaultConfig,
}

#[derive(Deserialize)]
struct Envelope<T> {
    data: T,
}

#[derive(Deserialize)]
struct Issuers {
    key_info: BTreeMap<String, IssuerInfo>,
}

#[derive(Deserialize)]
struct IssuerInfo {
    is_default: bool,
}

#[derive(Deserialize)]
struct Chain {
    certificate: String,
    ca_chain: Vec<String>,
}

impl Vault {
    pub fn new(config: &VaultConfig) -> anyhow::Result<Self> {
        let mut config = config.clone();
        config.mount = config.mount.trim_matches('/').to_owned();
        ensure!(
            config.token.is_some() != config.token_file.is_some(),
            "bad setting `vault.token`: exactly one of it and `vault.token_file` is needed"
        );
        if let Some(token) = &config.token {
            header(token).context("bad setting `vault.token`")?;
        }
        let namespace = config.namespace.as_deref().map(|it| it.trim_matches('/'));
        for (key, path) in [
            ("mount", Some(&*config.mount)),
            ("role", Some(&config.role)),
            ("server_role", Some(&config.server_role)),
            ("namespace", namespace),
        ] {
            ensure!(path.is_none_or(is_path), "bad setting `vault.{key}`: it is no name in Vault");
        }
        let VaultConfig { url, ca_file, timeout, .. } = config.clone();
        let link = Link::new(Settings { issuer: "Vault", url, ca_file, pair: None, timeout })?;
        Ok(Self { link, config })
    }

    /// Needs no token.
    async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, "show its issuers", |request| request).await
    }

    async fn write<T: DeserializeOwned>(&self, path: &str, action: &str, body: Value) -> Result<T> {
        let token = self.token().await;
        let token =
            token.map_err(|it| Error::unavailable("we have no Vault token").caused_by(it))?;
        let finish = |request: RequestBuilder| request.header("x-vault-token", token).json(&body);
        self.call(Method::POST, path, action, finish).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        action: &str,
        finish: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<T> {
        let finish = |request: RequestBuilder| match &self.config.namespace {
            Some(namespace) => finish(request).header("x-vault-namespace", namespace),
            None => finish(request),
        };
        let path = format!("/v1/{}/{path}", self.config.mount);
        let reply = self.link.send(method, &path, finish).await?;
        // Only a 400 is about the request. An expired token is a 403, and must not lose a revocation.
        let is_final = reply.status == StatusCode::BAD_REQUEST;
        match reply.accepted(action) {
            Ok(reply) => Ok(reply.json::<Envelope<T>>()?.data),
            Err(error) if is_final || error.is_transient() => Err(error),
            Err(error) => Err(Error::unavailable("Vault is not ready for us").caused_by(error)),
        }
    }

    async fn token(&self) -> anyhow::Result<HeaderValue> {
        let Some(path) = &self.config.token_file else {
            return header(self.config.token.as_ref().context("none is configured")?);
        };
        let token = tokio::fs::read_to_string(path).await;
        header(&token.with_context(|| format!("cannot read {}", path.display()))?.into())
    }

    /// Nobody has seen the certificate, but Vault would go on listing it as good.
    async fn withdraw(&self, certificate: &str) {
        if let Ok(leaf) = Leaf::from_pem(certificate)
            && let Err(error) = self.revoke(&leaf.serial).await
        {
            let error = domain::chain(&error);
            tracing::warn!(serial = leaf.serial, error, "cannot revoke a refused certificate");
        }
    }
}

#[tonic::async_trait]
impl Issuer for Vault {
    /// Those of all the mount's issuers, so that sites can still renew after a rotation.
    async fn roots(&self) -> Result<String> {
        let Issuers { key_info } = self.read("issuers?list=true").await?;
        let mut issuers: Vec<_> = key_info.into_iter().filter(|(id, _)| is_path(id)).collect();
        issuers.sort_by_key(|(_, info)| !info.is_default);

        let mut roots = Vec::new();
        for (id, _) in issuers {
            let chain: Chain = self.read(&format!("issuer/{id}/json")).await?;
            for certificate in chain.certificates()? {
                if certificate.is_root() && !roots.contains(&certificate) {
                    roots.push(certificate);
                }
            }
        }
        if roots.is_empty() {
            let mount = &self.config.mount;
            return Err(Error::conflict(format!(
                "Vault's mount {mount} has no root certificate; import it, without its key"
            )));
        }
        Ok(roots.iter().map(Certificate::to_pem).collect())
    }

    async fn sign(
        &self,
        request: &SigningRequest,
        profile: &Profile,
        lifetime: Duration,
    ) -> Result<String> {
        let role = match profile {
            Profile::Server(_) => &self.config.server_role,
            Profile::Member(_) | Profile::NamedClient(..) => &self.config.role,
        };
        let (addresses, names): (Vec<_>, Vec<_>) =
            profile.hosts().into_iter().partition(|host| host.parse::<IpAddr>().is_ok());
        let body = json!({
            "csr": request.to_pem(),
            "common_name": profile.common_name(),
            "exclude_cn_from_sans": true,
            "alt_names": names.join(","),
            "ip_sans": addresses,
            "uri_sans": Vec::from_iter(profile.identity().map(ToString::to_string)),
            "ttl": format!("{}s", lifetime.as_secs()),
        });
        let signed: Chain = self.write(&format!("sign/{role}"), "sign", body).await?;

        // A role takes its names from the request unless it was told not to.
        if let Err(fault) = conformity::check(&signed.certificate, profile, lifetime) {
            self.withdraw(&signed.certificate).await;
            let detail = format!("Vault's role {role} signed something else than we asked for");
            return Err(Error::conflict(detail).caused_by(fault));
        }
        let mut chain = signed.certificates()?.into_iter();
        let leaf = chain.next();
        Ok(leaf.into_iter().chain(chain.filter(|it| !it.is_root())).map(|it| it.to_pem()).collect())
    }

    async fn revoke(&self, serial: &str) -> Result<()> {
        let body = json!({"serial_number": in_pairs(serial)});
        self.write::<Value>("revoke", "revoke a certificate", body).await.map(drop)
    }
}

impl Chain {
    fn certificates(&self) -> Result<Vec<Certificate>> {
        Certificate::all_in(&format!("{}\n{}", self.certificate, self.ca_chain.join("\n")))
            .map_err(|it| Error::unavailable("Vault's answer was not understood").caused_by(it))
    }
}

fn header(token: &SecretString) -> anyhow::Result<HeaderValue> {
    let token = token.expose_secret().trim();
    ensure!(!token.is_empty(), "the token is empty");
    let mut header = HeaderValue::try_from(token).context("the token is not one line of text")?;
    header.set_sensitive(true);
    Ok(header)
}

/// Whether it can be part of a URL's path as it is.
fn is_path(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    text.split('/').all(|part| !matches!(part, "" | "." | "..") && part.bytes().all(is_plain))
}

/// `a1b` as `0a:1b`.
fn in_pairs(serial: &str) -> String {
    let pairs = serial.as_bytes().rchunks(2).rev();
    let pairs: Vec<_> =
        pairs.map(|pair| format!("{:0>2}", String::from_utf8_lossy(pair))).collect();
    pairs.join(":")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_serial_gets_back_its_leading_zero() {
        assert_eq!(super::in_pairs("a1b"), "0a:1b");
        assert_eq!(super::in_pairs("7f00c3"), "7f:00:c3");
    }
}
