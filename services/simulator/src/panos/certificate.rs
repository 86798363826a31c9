//! The certificate of the management interface, under a CA that signs nothing else.

use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

use crate::files;
use crate::tls::Tls;

const CA: &str = "panos/ca.pem";
/// The certificate and its key.
const SERVER: &str = "panos/server.pem";

/// The PEM file of the CA that the firewall's clients must trust. `dir` is the simulator's
/// directory. The first call makes the CA, so a client can be configured before the start.
pub fn panos_ca(dir: &Path) -> anyhow::Result<PathBuf> {
    let path = dir.join(CA);
    // The CA is written last, so its presence shows that both files are there.
    files::read_or_create(&path, || {
        let mut ca = CertificateParams::default();
        ca.distinguished_name.push(DnType::CommonName, "Simulated firewall CA");
        ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

        let mut server = CertificateParams::new(["127.0.0.1", "localhost"].map(String::from))?;
        server.distinguished_name.push(DnType::CommonName, "Simulated firewall");
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let pem = server.signed_by(&key, &ca)?.pem() + &key.serialize_pem();
        files::replace(&dir.join(SERVER), pem.as_bytes())?;
        Ok(ca.pem())
    })?;
    Ok(path)
}

pub fn tls(dir: &Path) -> anyhow::Result<Tls> {
    panos_ca(dir)?;
    Tls::for_anyone(&dir.join(SERVER))
}
