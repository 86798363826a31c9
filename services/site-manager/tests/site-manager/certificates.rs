use std::{sync::Arc, time::Duration};

use domain::{
    Authority, Code, Error, Identity, NodeId, Passport, Permission, Result, Role, Service, time,
};
use mesh::{Peer, UserCall};
use pki::{Credentials, Key, Leaf, Profile, Root, SigningRequest, files::Pair};
use proto::{
    events::v1::{DeliverRequest, Event, event_service_server::EventService},
    site::v1::{
        self as api, CertificateState, authority_service_server::AuthorityService,
        certificate_service_server::CertificateService,
    },
};
use secrecy::ExposeSecret;
use serde_json::json;
use site_manager::{Ca, Config, api::CaApi};
use store::Sealer;
use tempfile::TempDir;
use tonic::Request;

const HOUR: Duration = Duration::from_hours(1);

struct Fixture {
    api: CaApi,
    dir: TempDir,
}

impl Fixture {
    async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        pki::init(dir.path(), &["localhost".into()]).unwrap();
        let (url, key) = (devstack::testing::postgres().await, Sealer::generate_key().unwrap());
        let config: Config = serde_json::from_value(json!({
            "mesh": {"pki_dir": dir.path()},
            "database": {"url": url, "sealing_key": key.expose_secret()},
            "lifetimes": {"service": "1h", "node": "5h", "server": "7h"},
        }))
        .unwrap();
        let db = site_manager::store::connect(&config.database).await.unwrap();
        let ca = Arc::new(Ca::open(&config, db).await.unwrap());
        Self { api: CaApi { ca, shutdown: Default::default() }, dir }
    }

    fn credentials(&self, name: &str) -> Credentials {
        let (chain, key) = Pair::named(self.dir.path(), name).read().unwrap();
        Credentials::from_pem(&chain, &key).unwrap()
    }

    async fn renew(&self, shown: Option<Leaf>, signing_request: &str) -> Result<Leaf> {
        let request = api::RenewCertificateRequest { signing_request: signing_request.into() };
        Ok(leaf(self.api.renew_certificate(from(shown, request)).await?))
    }

    async fn enrol(&self, node_id: &str, signing_request: &str) -> Result<Leaf> {
        let (node_id, signing_request) = (node_id.into(), signing_request.into());
        let manager = Some(self.credentials("baremetal-manager").leaf());
        let request = from(manager, api::IssueNodeCertificateRequest { node_id, signing_request });
        Ok(leaf(self.api.issue_node_certificate(request).await?))
    }

    async fn renew_server(&self, chain: String, key_of: &Credentials) -> Result<Leaf> {
        let signing_request = key_of.signing_request().unwrap();
        let request = Request::new(api::RenewServerCertificateRequest { signing_request, chain });
        Ok(leaf(self.api.renew_server_certificate(request).await?))
    }

    async fn list(&self, request: api::ListCertificatesRequest) -> Vec<api::IssuedCertificate> {
        let mut items =
            self.api.list_certificates(admin(request)).await.unwrap().into_inner().items;
        items.sort_by_key(|item| item.recorded_at.map(|at| (at.seconds, at.nanos)));
        items
    }

    async fn states(&self) -> Vec<CertificateState> {
        self.list(Default::default()).await.iter().map(|item| item.state()).collect()
    }

    async fn revoke(&self, leaf: &Leaf) {
        let request = api::RevokeCertificateRequest {
            certificate_id: leaf.fingerprint.into(),
            reason: "lost".into(),
        };
        self.api.revoke_certificate(admin(request)).await.unwrap();
    }

    async fn authority(&self) -> api::Authority {
        self.api.get_authority(admin(api::GetAuthorityRequest {})).await.unwrap().into_inner()
    }

    async fn rotate_issuer(&self, chain: String) -> Result<api::Authority> {
        Ok(self.api.rotate_issuer(admin(api::RotateIssuerRequest { chain })).await?.into_inner())
    }

    async fn rotate_root(&self) -> Result<api::Authority> {
        Ok(self.api.rotate_root(admin(api::RotateRootRequest {})).await?.into_inner())
    }

    async fn retire(&self, root: &api::Root, force: bool) -> Result<api::Authority> {
        let request = api::RetireRootRequest { root_id: root.root_id.clone(), force };
        Ok(self.api.retire_root(admin(request)).await?.into_inner())
    }
}

fn from<M>(shown: Option<Leaf>, message: M) -> Request<M> {
    let mut request = Request::new(message);
    request.extensions_mut().insert(Peer::new(mesh::config::loopback(0), shown));
    request
}

fn admin<M>(message: M) -> Request<M> {
    let authority = Authority { roles: [Role::PlatformSuperAdmin].into(), ..Authority::default() };
    let grant = Passport::unsigned(authority, None).grant(Permission::PkiManage).unwrap();
    UserCall { grant, repeat_key: None }.join(message)
}

fn leaf(reply: tonic::Response<api::Certificate>) -> Leaf {
    Leaf::from_pem(&reply.into_inner().chain).unwrap()
}

fn new_request() -> String {
    Key::generate().unwrap().signing_request().unwrap()
}

fn minutes_left(leaf: &Leaf) -> i64 {
    (leaf.not_after - time::now()).num_minutes() + 1
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, code: Code, cause: &str) {
    let error: Error = outcome.unwrap_err();
    assert!(error.code == code && error.detail.contains(cause), "{error:?}");
}

#[tokio::test]
async fn a_service_renews_as_itself_and_a_revocation_follows_it_to_a_new_key() {
    let ca = Fixture::start().await;
    let first = ca.credentials("edge").leaf();
    let second_key = new_request();
    let second = ca.renew(Some(first.clone()), &second_key).await.unwrap();
    assert_eq!((&second.identity, minutes_left(&second)), (&first.identity, 60));
    let other = ca.renew(Some(ca.credentials("alert-relay").leaf()), &new_request()).await.unwrap();

    ca.revoke(&first).await;
    use CertificateState::{Revoked, Valid};
    assert_eq!(ca.states().await, [Revoked, Revoked, Valid, Valid]);
    assert_refused(ca.renew(Some(second), &new_request()).await, Code::Forbidden, "revoked");
    let (again, edge) =
        (SigningRequest::from_pem(&second_key).unwrap(), Identity::Service(Service::Edge));
    let again = ca.api.ca.issue_by_hand(&again, &Profile::Member(edge)).await;
    assert_refused(again, Code::Forbidden, "revoked");

    // As OpenSSL prints it.
    let serial = format!("0{}", other.serial.to_uppercase());
    let found = ca.list(api::ListCertificatesRequest { serial, ..Default::default() }).await;
    let relay = Identity::Service(Service::AlertRelay).to_string();
    assert_eq!(found.iter().map(|it| &it.holder).collect::<Vec<_>>(), [&relay]);
    let expires_before = (time::now() + HOUR * 2).to_rfc3339();
    assert_eq!(
        ca.list(api::ListCertificatesRequest { expires_before, ..Default::default() }).await,
        found
    );
}

#[tokio::test]
async fn a_node_gets_one_certificate_however_often_it_asks_until_its_lease_ends() {
    let (ca, node_id, request) = (Fixture::start().await, NodeId::generate(), new_request());
    let leaf = ca.enrol(node_id.as_str(), &request).await.unwrap();
    assert_eq!(
        (&leaf.identity, minutes_left(&leaf)),
        (&Some(Identity::Node(node_id.clone())), 300)
    );
    assert_eq!(ca.enrol(node_id.as_str(), &request).await.unwrap(), leaf);

    for (kind, state) in
        [("node.active", CertificateState::Valid), ("node.released", CertificateState::LeaseEnded)]
    {
        let event = Event {
            r#type: kind.into(),
            source: "baremetal-manager".into(),
            resource_id: node_id.to_string(),
            ..Event::default()
        };
        ca.api.deliver(Request::new(DeliverRequest { events: vec![event] })).await.unwrap();
        assert_eq!(ca.states().await, [state]);
    }
    assert_refused(ca.enrol(node_id.as_str(), &request).await, Code::Forbidden, "revoked");
}

#[tokio::test]
async fn the_apis_certificate_is_renewed_for_its_own_names_and_key_only() {
    let (ca, foreign) = (Fixture::start().await, Fixture::start().await);
    let [api, edge, theirs] =
        [ca.credentials("api"), ca.credentials("edge"), foreign.credentials("api")];
    let renewed = ca.renew_server(api.chain(), &api).await.unwrap();
    assert_eq!((&renewed.hosts, minutes_left(&renewed)), (&vec!["localhost".into()], 420));
    for (chain, key_of, cause) in [
        (&api, &edge, "another key"),
        (&edge, &edge, "not the API's"),
        (&theirs, &theirs, "another CA"),
    ] {
        assert_refused(ca.renew_server(chain.chain(), key_of).await, Code::InvalidArgument, cause);
    }
}

#[tokio::test]
async fn a_refusal_names_its_cause_and_records_nothing() {
    let (ca, node_id, good) = (Fixture::start().await, NodeId::generate(), new_request());
    let shown = |name| Some(ca.credentials(name).leaf());
    for (outcome, code, cause) in [
        (ca.renew(shown("edge"), "").await, Code::InvalidArgument, "signing_request"),
        (ca.enrol(node_id.as_str(), &good[..99]).await, Code::InvalidArgument, "signing_request"),
        (ca.enrol("../service/edge", &good).await, Code::InvalidArgument, "node_id"),
        (ca.renew(shown("portal"), &good).await, Code::Forbidden, "may not"),
        (ca.renew(None, &good).await, Code::Unauthenticated, "certificate"),
    ] {
        assert_refused(outcome, code, cause);
    }
    assert_eq!(ca.states().await, []);
}

#[tokio::test]
async fn an_identity_is_adopted_only_from_our_own_roots() {
    let (ca, foreign) = (Fixture::start().await, Fixture::start().await);
    let adopt = async |of: Credentials| -> Result<_> {
        let request = admin(api::AdoptCertificateRequest { certificate: of.chain() });
        Ok(ca.api.adopt_certificate(request).await?.into_inner().kind())
    };
    assert_refused(
        adopt(foreign.credentials("portal")).await,
        Code::InvalidArgument,
        "none of our roots",
    );
    assert_refused(adopt(ca.credentials("issuer")).await, Code::InvalidArgument, "authority");
    assert_eq!(adopt(ca.credentials("portal")).await.unwrap(), api::CertificateKind::Portal);
    assert_eq!(adopt(foreign.credentials("api")).await.unwrap(), api::CertificateKind::Other);
}

#[tokio::test]
async fn a_root_is_retired_only_once_its_holders_have_moved_on_or_by_force() {
    let ca = Fixture::start().await;
    let [edge, relay] = ["edge", "alert-relay"].map(|name| Some(ca.credentials(name).leaf()));
    for holder in [&edge, &relay] {
        ca.renew(holder.clone(), &new_request()).await.unwrap();
    }
    let rotated = ca.rotate_root().await.unwrap();
    let [new, old] = &rotated.roots[..] else { panic!("{rotated:?}") };
    assert_refused(ca.retire(new, true).await, Code::Conflict, "present root");
    assert_refused(ca.retire(old, false).await, Code::Conflict, "2 holders");

    ca.renew(edge, &new_request()).await.unwrap();
    let left = ca
        .list(api::ListCertificatesRequest { root_id: old.root_id.clone(), ..Default::default() })
        .await;
    assert_eq!(
        left.iter().map(|it| &*it.holder).collect::<Vec<_>>(),
        ["spiffe://gpuaas/service/alert-relay"]
    );
    assert_refused(ca.retire(old, false).await, Code::Conflict, "2 holders");
    devstack::testing::eventually("the changeover", || async {
        ca.retire(old, false).await.unwrap_err().to_string().contains("1 holders").then_some(())
    })
    .await;
    assert_refused(ca.retire(old, true).await, Code::Conflict, "must renew or be revoked");
    ca.revoke(&relay.unwrap()).await;
    assert_eq!(ca.retire(old, false).await.unwrap().roots.len(), 1);

    // The new root's key is in the database, so the old one's file no longer matters.
    std::fs::remove_file(ca.dir.path().join("ca.key")).unwrap();
    assert_ne!(ca.rotate_issuer(String::new()).await.unwrap().issuer, rotated.issuer);
}

#[tokio::test]
async fn a_rotation_strands_nobody_and_roots_leave_oldest_first() {
    let ca = Fixture::start().await;
    ca.enrol(NodeId::generate().as_str(), &new_request()).await.unwrap();
    let first = ca.rotate_root().await.unwrap().roots.remove(1);
    assert_refused(ca.rotate_root().await, Code::Conflict, "before the next rotation");
    ca.retire(&first, true).await.unwrap();

    ca.rotate_root().await.unwrap();
    let [_, middle, oldest] = &ca.rotate_root().await.unwrap().roots[..] else { panic!() };
    assert_refused(ca.retire(middle, true).await, Code::Conflict, &oldest.root_id);
    ca.retire(oldest, false).await.unwrap();
    assert_eq!(ca.retire(middle, false).await.unwrap().roots.len(), 1);
}

#[tokio::test]
async fn a_stolen_intermediates_certificate_is_not_carried_over_to_the_new_root() {
    let ca = Fixture::start().await;
    ca.rotate_root().await.unwrap();
    for _ in 0..2 {
        let unknown = Some(ca.credentials("edge").leaf());
        assert_refused(ca.renew(unknown, &new_request()).await, Code::Forbidden, "inventory");
    }
}

#[tokio::test]
async fn an_offline_root_signs_the_next_intermediate_and_nothing_unfit_is_taken() {
    let ca = Fixture::start().await;
    let root = Root::load(ca.dir.path()).unwrap();
    std::fs::remove_file(ca.dir.path().join("ca.key")).unwrap();
    let before = ca.authority().await;
    assert!(!before.root_is_online);
    assert_refused(ca.rotate_issuer(String::new()).await, Code::Conflict, "offline");

    let [ours, other] = [&before.next_issuer_request, &new_request()]
        .map(|it| SigningRequest::from_pem(it).unwrap());
    let (chain, key) = Pair::named(ca.dir.path(), "issuer").read().unwrap();
    let plain_leaf = pki::Authority::from_pem(&chain, &key).unwrap().sign(
        &ours,
        &Profile::Member(Identity::Portal),
        HOUR,
    );
    for (chain, cause) in [
        ("not PEM".to_owned(), "no readable"),
        (root.sign_issuer(&other, HOUR).unwrap(), "does not belong"),
        (plain_leaf.unwrap(), "not that of an authority"),
        (Root::generate(HOUR).unwrap().sign_issuer(&ours, HOUR).unwrap(), "trusted root"),
    ] {
        assert_refused(ca.rotate_issuer(chain).await, Code::InvalidArgument, cause);
    }
    assert_eq!(ca.authority().await.issuer, before.issuer);

    let edge = ca.renew(Some(ca.credentials("edge").leaf()), &new_request()).await.unwrap();
    let next = root.successor(HOUR * 9).unwrap();
    let after = ca.rotate_issuer(next.sign_issuer(&ours, HOUR * 9).unwrap()).await.unwrap();
    assert_eq!(after.bundle, next.certificate().to_pem() + &before.bundle);
    let renewed = ca.renew(Some(edge), &new_request()).await.unwrap();
    assert_eq!(renewed.issuer, after.issuer.unwrap().name);
}

#[tokio::test]
async fn the_files_of_another_ca_are_refused_unless_they_come_beside_the_own_root() {
    let (fixture, other) = (Fixture::start().await, tempfile::tempdir().unwrap());
    pki::init(other.path(), &["localhost".into()]).unwrap();
    let [own, foreign] = [&fixture.dir, &other].map(|dir| dir.path().join("ca.pem"));
    let [ours, theirs] = [&own, &foreign].map(|file| std::fs::read_to_string(file).unwrap());

    std::fs::write(&own, &theirs).unwrap();
    let refusal = fixture.api.ca.check_files().unwrap_err().to_string();
    assert!(refusal.contains("another CA"), "{refusal}");
    std::fs::write(&own, theirs + &ours).unwrap();
    fixture.api.ca.check_files().unwrap();
}
