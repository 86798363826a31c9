//! Reads the certificates that come back, and makes those of other holders.

use std::time::Duration;

use pki::{Authority, Profile, Roots};
use rcgen::{KeyPair, PublicKeyData};
use serde_json::Value;
use x509_parser::{extensions::GeneralName, pem::parse_x509_pem};

use super::client::{Applicant, Holder};
use crate::harness::{Site, text};

pub const DAY: Duration = Duration::from_hours(24);

/// All that a leaf claims.
#[derive(Debug, PartialEq, Eq)]
pub struct Claims {
    pub subject: String,
    /// Its alternative names, sorted.
    pub names: Vec<String>,
    pub usages: Vec<&'static str>,
    /// From now, to the nearest hour.
    pub lasts: Duration,
}

impl Claims {
    pub fn of_a_site(uuid: &str) -> Self {
        let names = vec![format!("spiffe://gpuaas/site/{uuid}")];
        Self { subject: "CN=client".into(), names, usages: vec!["client"], lasts: DAY * 90 }
    }
}

impl Holder {
    /// Also asserts that the certificate is for the key.
    pub fn claims(&self) -> Claims {
        let (_, pem) = parse_x509_pem(self.chain.as_bytes()).unwrap();
        let leaf = pem.parse_x509().unwrap();
        let key = KeyPair::from_pem(&self.key).unwrap().subject_public_key_info();
        assert_eq!(leaf.public_key().raw, key, "the certificate is for another key");

        let name = |name: &GeneralName<'_>| match name {
            GeneralName::DNSName(name) | GeneralName::URI(name) => name.to_string(),
            other => other.to_string(),
        };
        let names = leaf.subject_alternative_name().unwrap().unwrap().value;
        let mut names: Vec<_> = names.general_names.iter().map(name).collect();
        names.sort();
        let extended = leaf.extended_key_usage().unwrap().unwrap().value;
        let usages = [
            ("authority", leaf.is_ca() || leaf.key_usage().unwrap().unwrap().value.key_cert_sign()),
            ("client", extended.client_auth),
            ("server", extended.server_auth),
            ("other", extended.any || extended.code_signing || !extended.other.is_empty()),
        ];
        let left = leaf.validity().time_to_expiration().unwrap().unsigned_abs();
        Claims {
            subject: leaf.subject().to_string(),
            names,
            usages: usages.into_iter().filter_map(|(usage, has)| has.then_some(usage)).collect(),
            lasts: Duration::from_hours((left.as_secs() + 1800) / 3600),
        }
    }

    /// Its `certificate_id` in the inventory.
    pub fn id(&self) -> String {
        let (_, pem) = parse_x509_pem(self.chain.as_bytes()).unwrap();
        hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &pem.contents))
    }

    /// `pki/NAME.*`.
    pub fn stored(stack: &Site, name: &str) -> Self {
        let read = |extension| stack.inner.read(format!("pki/{name}.{extension}")).unwrap();
        Self { chain: read("pem"), key: read("key") }
    }

    /// Signed by the stack's intermediate, without site-manager's knowing.
    pub fn minted(stack: &Site, spiffe_path: &str) -> Self {
        Self::minted_for(DAY, stack, spiffe_path)
    }

    pub fn minted_for(lifetime: Duration, stack: &Site, spiffe_path: &str) -> Self {
        let identity = domain::Identity::from_uri(&format!("spiffe://gpuaas/{spiffe_path}"));
        let (issuer, Applicant { key, csr }) = (Self::stored(stack, "issuer"), Applicant::new());
        let issuer = Authority::from_pem(&issuer.chain, &issuer.key).unwrap();
        Self {
            chain: issuer.issue(&csr, &Profile::Member(identity.unwrap()), lifetime).unwrap(),
            key,
        }
    }
}

/// Asserts that a reply's certificate leads to the roots that came with it.
pub fn assert_verifies(reply: &Value) {
    let roots = Roots::from_pem(text(&reply["cacertificate"])).unwrap();
    roots.vouch_for(text(&reply["certificate"])).unwrap();
}

/// The ids of the certificates that the inventory has for a site, in one state, sorted.
pub async fn inventory(stack: &Site, uuid: &str, state: &str) -> Vec<String> {
    let path = format!("/api/pki/certificates?holder=spiffe://gpuaas/site/{uuid}&state={state}");
    let listed = stack.operator().await.items(&path).await;
    listed.iter().map(|it| text(&it["certificate_id"]).to_owned()).collect()
}
