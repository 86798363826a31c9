use std::{fs, os::unix::fs::PermissionsExt};

use domain::{Identity, Service};
use pki::{Credentials, Error};

use crate::fixture::Ca;

#[test]
fn every_service_gets_its_own_certificate_and_a_private_key() {
    let ca = Ca::new();
    for &service in Service::ALL {
        let leaf = ca.credentials(service.name()).leaf().unwrap();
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
    let request = pki::Key::generate().unwrap().signing_request().unwrap();
    let prime256v1 = [0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07];
    assert!(pki::requested_key(&request).unwrap().windows(8).any(|oid| oid == prime256v1));
}
