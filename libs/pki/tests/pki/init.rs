use std::{fs, os::unix::fs::PermissionsExt};

use domain::{Identity, Service};
use pki::{Credentials, Error, Roots, SigningRequest, files::Pair};

use crate::fixture::Ca;

#[test]
fn every_service_gets_its_own_certificate_and_a_private_key() {
    let ca = Ca::new();
    for &service in Service::ALL {
        let leaf = ca.credentials(service.name()).leaf();
        assert_eq!(leaf.identity, Some(Identity::Service(service)));
    }
    for name in Service::ALL.iter().map(|s| s.name()).chain(["ca", "issuer", "api", "portal"]) {
        let key = fs::metadata(ca.dir.path().join(format!("{name}.key"))).unwrap();
        assert_eq!(key.permissions().mode() & 0o777, 0o600, "{name}");
    }
    assert!(Credentials::from_pem(&ca.read("edge.pem"), &ca.read("portal.key")).is_err());
}

#[test]
fn an_existing_authority_is_never_replaced() {
    let ca = Ca::new();
    let key = ca.read("issuer.key");
    assert!(matches!(pki::init(ca.dir.path(), &[]), Err(Error::AlreadyInitialized(_))));
    assert_eq!(ca.read("issuer.key"), key);
}

#[test]
fn new_keys_are_on_p256() {
    let key = rcgen::KeyPair::from_pem(&pki::Key::generate().unwrap().to_pem()).unwrap();
    assert_eq!(key.algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
}

#[test]
fn a_pair_that_a_crash_left_half_written_reads_whole() {
    let ca = Ca::new();
    let pair = Pair::named(ca.dir.path(), "edge");
    let new = (ca.read("portal.pem"), ca.read("portal.key"));
    // A directory in the certificate's place stops the write after the key.
    fs::remove_file(&pair.certificate).unwrap();
    fs::create_dir(&pair.certificate).unwrap();
    pair.write(&new.0, &new.1).unwrap_err();
    assert_eq!(pair.read().unwrap(), new);

    fs::remove_dir(&pair.certificate).unwrap();
    pair.write(&new.0, &new.1).unwrap();
    assert_eq!((ca.read("edge.pem"), ca.read("edge.key")), new);
    assert!(!ca.dir.path().join("edge.key.next").exists());
}

#[test]
fn files_as_editors_save_them_read_like_clean_ones() {
    let ca = Ca::new();
    let saved = |text: String| format!("\u{feff}  {}", text.replace('\n', " \r\n  "));
    let credentials = Credentials::from_pem(&saved(ca.read("api.pem")), &saved(ca.read("api.key")));
    assert_eq!(credentials.unwrap().chain(), ca.read("api.pem"));
    assert_eq!(Roots::from_pem(&saved(ca.read("ca.pem"))).unwrap().to_pem(), ca.read("ca.pem"));
    let request = SigningRequest::from_pem(&saved(ca.key("api").signing_request().unwrap()));
    assert_eq!(request.unwrap().key(), ca.key("api").fingerprint());
}

#[test]
fn an_rsa_key_survives_pkcs1() {
    let key = Ca::new().key("api");
    let older = key.to_pkcs1_pem().unwrap();
    assert!(older.starts_with("-----BEGIN RSA PRIVATE KEY-----"));
    let read = pki::Key::from_pem(&older).unwrap();
    assert_eq!(pki::Key::from_pem(&read.to_pem()).unwrap().fingerprint(), key.fingerprint());
    assert!(pki::Key::generate().unwrap().to_pkcs1_pem().is_err());
}
