//! A root CA. It signs only intermediates and its own successor, so its key can stay offline.

use std::{path::Path, time::Duration};

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyUsagePurpose};

use crate::{
    Certificate, DEV_MARK, Error, Fingerprint, Key, Result, SigningRequest,
    authority::{self, Signer},
    files,
};

const BUNDLE: &str = "ca.pem";
const KEY: &str = "ca.key";
const BRIDGE: &str = "bridge.pem";
const ROLE: &str = "root";

pub struct Root {
    signer: Signer,
    /// This root's name and key, signed by its predecessor. It travels in every chain, so that
    /// whoever still knows only the predecessor accepts them.
    bridge: Option<Certificate>,
}

impl Root {
    pub fn generate(lifetime: Duration) -> Result<Self> {
        Self::generate_as(ROLE, lifetime)
    }

    /// One that production mode refuses, as it does every successor.
    pub(crate) fn generate_for_dev(lifetime: Duration) -> Result<Self> {
        Self::generate_as(&dev_role(), lifetime)
    }

    fn generate_as(role: &str, lifetime: Duration) -> Result<Self> {
        let key = Key::generate()?;
        let own = params(role, key.fingerprint(), lifetime).self_signed(&key.0)?;
        Self::from_pem(&own.pem(), &key.to_pem())
    }

    /// Picks the key's root, and its bridge if there is one, from any number of certificates.
    pub fn from_pem(certificates: &str, key: &str) -> Result<Self> {
        let key = Key::from_pem(key)?;
        let own = Certificate::all_in(certificates)?.into_iter();
        let (roots, bridges): (Vec<_>, Vec<_>) =
            own.filter(|it| it.facts.key == key.fingerprint()).partition(Certificate::is_root);
        let root = roots.into_iter().next().ok_or(Error::WrongKey)?;
        let bridge = bridges.into_iter().find(|bridge| !bridge.facts.has_expired());
        Ok(Self { signer: Signer::new(root, key)?, bridge })
    }

    /// From a directory that [`Self::save`] has written.
    pub fn load(dir: &Path) -> Result<Self> {
        let bridge = files::read_if_present(&dir.join(BRIDGE))?.unwrap_or_default();
        let certificates = files::read(&dir.join(BUNDLE))? + "\n" + &bridge;
        Self::from_pem(&certificates, &files::read(&dir.join(KEY))?)
    }

    /// Puts this root first in the directory's bundle. An earlier root's key is kept beside it.
    pub fn save(&self, dir: &Path) -> Result<()> {
        let earlier = files::read_if_present(&dir.join(BUNDLE))?;
        let bundle = self.certificate().to_pem() + earlier.as_deref().unwrap_or_default();
        let write_bundle = || files::write_public(&dir.join(BUNDLE), &bundle);
        // Whenever this is cut short, the bundle is missing or holds the root of the key.
        if let (Some(_), Some(key)) = (&earlier, files::read_if_present(&dir.join(KEY))?) {
            let name = format!("ca-{}.key", short(Key::from_pem(&key)?.fingerprint()));
            files::write_private(&dir.join(name), &key)?;
            write_bundle()?;
        }
        if let Some(bridge) = &self.bridge {
            files::write_public(&dir.join(BRIDGE), &bridge.to_pem())?;
        }
        files::write_private(&dir.join(KEY), &self.key_pem())?;
        write_bundle()
    }

    /// A new root, bridged from this one unless this one has expired.
    pub fn successor(&self, lifetime: Duration) -> Result<Self> {
        let role = if self.certificate().is_for_dev() { &dev_role() } else { ROLE };
        let next = Self::generate_as(role, lifetime)?;
        if self.certificate().facts.has_expired() {
            return Ok(next);
        }
        let params = params(role, next.certificate().facts.key, lifetime);
        let bridge = Certificate::from_pem(&self.signer.sign(params, next.signer.key())?)?;
        Ok(Self { bridge: Some(bridge), ..next })
    }

    /// Makes an intermediate. Returns its whole chain: itself, the bridge if any, and this root.
    pub fn sign_issuer(&self, request: &SigningRequest, lifetime: Duration) -> Result<String> {
        let mut params = params("issuer", request.key(), lifetime);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let above = self.bridge.iter().chain([self.certificate()]).map(Certificate::to_pem);
        Ok(self.signer.sign(params, &request.public_key)? + &above.collect::<String>())
    }

    pub fn certificate(&self) -> &Certificate {
        &self.signer.certificate
    }

    pub fn key_pem(&self) -> String {
        self.signer.key().serialize_pem()
    }
}

/// Each authority has a name of its own, so that a chain shows which one it is under.
fn params(role: &str, key: Fingerprint, lifetime: Duration) -> CertificateParams {
    let mut params = authority::params(&format!("gpuaas {role} {}", short(key)), lifetime);
    // A limit on depth would also count the bridge.
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn dev_role() -> String {
    format!("{DEV_MARK} {ROLE}")
}

fn short(key: Fingerprint) -> String {
    hex::encode(&key.0[..6])
}
