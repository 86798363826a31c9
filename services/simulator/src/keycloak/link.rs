//! Whether a link to the portal's provider would work. Its addresses are compared, never dialled.

use std::net::IpAddr;

use axum::http::{StatusCode, Uri};

use super::wire::{Provider, ProviderKind, Settings, SslRequired};
use crate::http::Refusal;
use crate::idp;
use crate::world::Site;

/// Keycloak refuses plain HTTP to a public host, unless the realm allows it.
pub fn check_urls(provider: &Provider, ssl: SslRequired) -> Result<(), Refusal> {
    let keys = provider.config.0.keys();
    let keys = keys.filter(|key| key.ends_with("Url") && !key.starts_with("use"));
    for (key, url) in keys.filter_map(|key| Some((key, provider.config.get(key)?))) {
        let refuse = |problem| Refusal::bad_request(format!("The url [{key}] {problem}"));
        let url: Uri = url.parse().map_err(|_| refuse("is malformed"))?;
        let may_be_plain = match ssl {
            SslRequired::All => false,
            SslRequired::External => url.host().is_some_and(is_private),
            SslRequired::None => true,
        };
        match url.scheme_str() {
            Some("https") => {}
            Some("http") if may_be_plain => {}
            Some("http") => return Err(refuse("requires secure connections")),
            _ => return Err(refuse("is malformed")),
        }
    }
    Ok(())
}

fn is_private(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_private(),
        Ok(IpAddr::V6(address)) => address.is_loopback(),
        Err(_) => host == "localhost",
    }
}

/// Fails unless the link leads to the portal's realm of this name, and checks its signatures.
pub async fn follow(site: &Site, realm: &str, provider: &Provider) -> Result<(), Refusal> {
    let (issuer, config) = (idp::issuer(site, realm), &provider.config);
    expect(config, "validateSignature", "true")?;
    match provider.provider_id {
        ProviderKind::Oidc => follow_oidc(&issuer, config),
        ProviderKind::Saml => {
            expect(config, "idpEntityId", &issuer)?;
            expect(config, "singleSignOnServiceUrl", &format!("{issuer}/protocol/saml"))?;
            if config.is_on("useMetadataDescriptorUrl") {
                let descriptor = format!("{issuer}/protocol/saml/descriptor");
                return expect(config, "metadataDescriptorUrl", &descriptor);
            }
            let key = idp::signer(site, realm).await?;
            let mut trusted = config.get("signingCertificate").unwrap_or_default().split(',');
            let trusts_key = trusted.any(|certificate| certificate == key.certificate);
            trusts_key.then_some(()).ok_or_else(|| broken("signingCertificate"))
        }
    }
}

fn follow_oidc(issuer: &str, config: &Settings) -> Result<(), Refusal> {
    expect(config, "issuer", issuer)?;
    expect(config, "useJwksUrl", "true")?;
    for (key, name) in [("authorizationUrl", "auth"), ("tokenUrl", "token"), ("jwksUrl", "certs")] {
        expect(config, key, &format!("{issuer}/protocol/openid-connect/{name}"))?;
    }
    let required = ["clientId", "clientSecret", "clientAuthMethod"];
    required.into_iter().try_for_each(|key| config.get(key).map(drop).ok_or_else(|| broken(key)))
}

fn expect(config: &Settings, key: &str, value: &str) -> Result<(), Refusal> {
    (config.get(key) == Some(value)).then_some(()).ok_or_else(|| broken(key))
}

fn broken(key: &str) -> Refusal {
    Refusal::new(StatusCode::BAD_GATEWAY, format!("the link's {key} does not suit the portal"))
}
