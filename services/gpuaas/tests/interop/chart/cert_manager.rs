//! Stands in for cert-manager with a CA issuer: it signs what a `Certificate` asks for, and no more.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256, SanType,
};
use serde_json::{Value, json};

use super::items;
use crate::harness::text;

pub struct Issuer(CertifiedIssuer<'static, KeyPair>);

impl Issuer {
    pub fn new() -> Self {
        let root = params(&json!({"commonName": "a root of the site's own", "isCA": true}));
        Self(CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap())
    }

    /// The contents of the Secret for a `Certificate` with this `spec`.
    pub fn sign(&self, spec: &Value) -> Value {
        assert_eq!(spec["privateKey"]["encoding"], "PKCS8");
        let key = KeyPair::generate_for(match text(&spec["privateKey"]["algorithm"]) {
            "RSA" => &PKCS_RSA_SHA256,
            _ => &PKCS_ECDSA_P256_SHA256,
        });
        let key = key.unwrap();
        let certificate = params(spec).signed_by(&key, &self.0).unwrap();
        json!({"tls.crt": certificate.pem(), "tls.key": key.serialize_pem(), "ca.crt": self.0.pem()})
    }
}

fn params(spec: &Value) -> CertificateParams {
    let texts = |field: &str| items(&spec[field]).iter().map(|it| text(it).to_owned());
    let mut params = CertificateParams::new(Vec::from_iter(texts("dnsNames"))).unwrap();
    params.distinguished_name.push(DnType::CommonName, text(&spec["commonName"]));
    params.subject_alt_names.extend(texts("uris").map(|it| SanType::URI(it.try_into().unwrap())));
    if spec["isCA"] == true {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    }
    for usage in texts("usages") {
        match usage.as_str() {
            "digital signature" => params.key_usages.push(KeyUsagePurpose::DigitalSignature),
            "cert sign" => params.key_usages.push(KeyUsagePurpose::KeyCertSign),
            "crl sign" => params.key_usages.push(KeyUsagePurpose::CrlSign),
            "server auth" => params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth),
            "client auth" => params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth),
            other => panic!("{other} is no usage"),
        }
    }
    // So that none is due, from its start in 1975.
    params.not_after = rcgen::date_time_ymd(2200, 1, 1);
    params
}
