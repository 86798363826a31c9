use domain::{Identity, NodeId, Service};
use pki::{Authority, Credentials, Error, Key, Leaf, Profile};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, SanType,
};
use x509_parser::{extensions::GeneralName, pem::parse_x509_pem};

use crate::fixture::{Ca, HOUR, assert_refused, meet};

const EDGE: Identity = Identity::Service(Service::Edge);

#[test]
fn a_request_for_ca_rights_and_anothers_name_gets_neither() {
    let mut greedy = CertificateParams::new([Service::Edge.dns_name()]).unwrap();
    greedy.distinguished_name.push(DnType::CommonName, "edge");
    greedy.subject_alt_names.push(SanType::URI(EDGE.to_string().try_into().unwrap()));
    greedy.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    greedy.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    greedy.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let request = greedy.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();

    let node_id = NodeId::generate();
    let node = Identity::Node(node_id.clone());
    let chain =
        Ca::new().authority().issue(&request, &Profile::Member(node.clone()), HOUR).unwrap();

    let (_, pem) = parse_x509_pem(chain.as_bytes()).unwrap();
    let leaf = pem.parse_x509().unwrap();
    assert!(!leaf.is_ca() && !leaf.key_usage().unwrap().unwrap().value.key_cert_sign());
    assert!(!leaf.extended_key_usage().unwrap().unwrap().value.server_auth);
    assert_eq!(leaf.subject().to_string(), format!("CN={node_id}"));
    let names = &leaf.subject_alternative_name().unwrap().unwrap().value.general_names;
    assert_eq!(*names, [GeneralName::URI(&node.to_string())]);
}

#[tokio::test]
async fn a_certificate_signed_by_a_node_is_worthless() {
    let (ca, node_key, key) = (Ca::new(), Key::generate().unwrap(), Key::generate().unwrap());
    let node = ca.issue(&node_key, Identity::Node(NodeId::generate()));
    let rogue = Authority::from_pem(&node, &node_key.to_pem()).unwrap();
    let chain = rogue.issue(&key.signing_request().unwrap(), &Profile::Member(EDGE), HOUR).unwrap();

    let client = ca.client(Some(&Credentials::from_pem(&chain, &key.to_pem()).unwrap()));
    let outcome = meet(&client, "localhost", &ca.server(&ca.credentials("api"))).await;
    assert_refused(outcome, "InvalidCertificate");
}

#[test]
fn a_request_must_be_signed_by_its_own_key() {
    let (authority, key) = (Ca::new().authority(), Key::generate().unwrap());
    let good = key.signing_request().unwrap();
    // One character of the public key is changed, so the signature no longer holds.
    let mut altered = good.clone();
    let at = good.find('\n').unwrap() + 150;
    altered.replace_range(at..=at, if good[at..].starts_with('A') { "B" } else { "A" });

    for request in ["", "not PEM", &good[..good.len() / 2], &key.to_pem(), &altered] {
        let outcome = authority.issue(request, &Profile::Member(EDGE), HOUR);
        assert!(matches!(outcome, Err(Error::BadRequest(_))), "{outcome:?}");
    }
}

#[test]
fn a_certificate_is_due_with_three_tenths_of_its_life_left() {
    let (ca, key) = (Ca::new(), Key::generate().unwrap());
    let [first, second] = [(); 2].map(|()| Leaf::from_pem(&ca.issue(&key, EDGE)).unwrap());
    assert_eq!((first.not_after - first.renew_at()).num_minutes(), 18);
    assert!(first.not_before < domain::time::now());
    assert_ne!(first.serial, second.serial);
}

#[test]
fn no_certificate_outlasts_its_signer() {
    let (authority, key) = (Ca::new().authority(), Key::generate().unwrap());
    let chain =
        authority.issue(&key.signing_request().unwrap(), &Profile::Member(EDGE), HOUR * 1_000_000);
    assert_eq!(Leaf::from_pem(&chain.unwrap()).unwrap().not_after, authority.facts().not_after);
}
