//! A Vault that is set up as the docs say.

use pki::Leaf;
use rcgen::{CertificateParams, DnType, KeyPair, SanType};
use reqwest::tls::{TlsInfo, Version};
use serde_json::json;
use tokio::sync::OnceCell;

use super::{server::Vault, start};
use crate::{
    harness::{Site, Stack, eventually, text},
    suite::{
        self, Cloud,
        certificates::{Claims, assert_verifies},
        client::{Applicant, Holder, Invitation, Listener, done, new_uuid, route},
    },
};

/// Its listeners trust Vault's root alone.
async fn shared() -> (&'static Vault, Cloud) {
    static SHARED: OnceCell<(Vault, Stack)> = OnceCell::const_new();
    let starting = SHARED.get_or_init(|| async {
        let vault = Vault::start().await;
        let settings = format!("{}{}", suite::OVERRIDES, vault.settings());
        (vault, Stack::start_replicated(2, 1, &settings).await)
    });
    let (vault, stack) = starting.await;
    let stack = Site::await_ready(&stack.dir).await;
    let first = Listener::trusting(&stack, "site-manager", &vault.root).await;
    let second = Listener::trusting(&stack, "site-manager-2", &vault.root).await;
    (vault, Cloud { stack, first, second })
}

/// Runs those cases of the site suite in which the issuer has a part.
macro_rules! from_the_suite {
    ($($topic:ident::$case:ident)*) => {$(
        #[tokio::test]
        async fn $case() {
            suite::$topic::$case(shared().await.1).await;
        }
    )*};
}

from_the_suite! {
    requests::without_a_request_the_site_gets_a_key
    requests::every_usual_kind_of_key_is_certified
    requests::a_greedy_request_gets_only_its_key_certified
    membership::a_site_renews_with_a_new_key_or_one_of_ours
    repeats::a_lost_reply_is_repeated_until_the_site_registers
    races::of_fifty_keys_one_wins
}

#[tokio::test]
async fn what_else_vault_would_read_from_a_request_is_ignored() {
    let (_, Cloud { first, .. }) = shared().await;
    let mut wishes = CertificateParams::new(["192.0.2.1".to_owned()]).unwrap();
    let serial_number = DnType::CustomDnType(vec![2, 5, 4, 5]);
    wishes.distinguished_name.push(serial_number, "42");
    let principal_name = vec![1, 3, 6, 1, 4, 1, 311, 20, 2, 3];
    wishes.subject_alt_names.extend([
        SanType::OtherName((principal_name, "root@example.com".into())),
        SanType::Rfc822Name("root@example.com".try_into().unwrap()),
    ]);
    let greedy = Applicant::asking(&wishes, &KeyPair::generate().unwrap());

    let invitation = first.invite(json!({})).await;
    let holder = greedy.holding(&first.redeem(&invitation, Some(&greedy.csr)).await.expect(200));
    assert_eq!(holder.claims(), Claims::of_a_site(&invitation.uuid));
}

#[tokio::test]
async fn the_listener_and_the_published_roots_are_vaults() {
    let (vault, Cloud { stack, first, .. }) = shared().await;
    assert_eq!(first.anyone.get("/v1/pki/ca/pem").await.text, vault.root);
    let served = served(&first).await;
    assert_eq!((&*served.issuer, served.identity), ("CN=first issuer", None));
    assert_eq!(served.hosts, ["localhost", "127.0.0.1"]);
    assert_eq!((served.not_after - served.not_before).num_days(), 365);
    first.connect(|https| https.tls_version_max(Version::TLS_1_2)).get("/health").await.expect(200);

    // Vault's signature counts for nothing on the portal's listener.
    let (_, holder) = first.member().await;
    let site = stack.api(stack.https().identity(holder.identity()));
    site.try_send(reqwest::Method::GET, "/api/tenants", "").await.unwrap_err();
}

#[tokio::test]
async fn deleting_a_site_revokes_its_certificates_in_vault() {
    let (vault, Cloud { first, second, .. }) = shared().await;
    let ((uuid, holder), (_, bystander)) = (first.member().await, first.member().await);
    let renewed = Holder::of(&second.call(&holder, "renew", &uuid).await.expect(200));
    assert!(!vault.has_revoked(&holder).await);

    first.delete(&uuid).await;
    for holder in [holder, renewed] {
        vault.await_revoked(&holder).await;
        eventually("a refusal", || async { (!second.admits(&holder).await).then_some(()) }).await;
    }
    assert!(!vault.has_revoked(&bystander).await && second.admits(&bystander).await);
}

#[tokio::test]
async fn the_same_roles_serve_compatibility_mode() {
    let (_vault, _stack, sites) = start("[site-manager.compatibility]\nenabled = true").await;
    let uuid = new_uuid();
    let created = sites.admin.post("/v1/site", &json!({"siteuuid": uuid})).await.expect(200);
    let reply = sites.redeem(&Invitation::of(&created), None).await.expect(200);
    assert_verifies(&reply);

    let (holder, name) = (Holder::of(&reply), format!("{uuid}.client.temporal.local"));
    let leaf = Leaf::from_pem(&holder.chain).unwrap();
    assert_eq!((leaf.subject, leaf.hosts), (format!("CN={name}"), vec![name]));
    assert!(holder.key.starts_with("-----BEGIN RSA PRIVATE KEY-----\n"));
    done(&sites.call(&holder, "register", &uuid).await);
}

#[tokio::test]
async fn sites_and_the_listener_follow_vault_to_a_new_root() {
    let (vault, stack, sites) = start("").await;
    let (uuid, old) = sites.member().await;
    let new_root = vault.new_hierarchy("second").await;

    // The site learns of the new root while it can still verify the listener with the old one.
    let both = format!("{}{new_root}", vault.root);
    let site = sites.showing(&old);
    eventually("a heartbeat to bring the new root", || async {
        let reply = site.post(&route("heartbeat", &uuid), &json!({})).await.expect(200);
        (reply["cacertificate"] == both).then_some(())
    })
    .await;
    assert_eq!(served(&sites).await.issuer, "CN=first issuer");

    vault.issue_under("second").await;
    let sites = Listener::trusting(&stack, "site-manager", &both).await;
    let reply = sites.call(&old, "renew", &uuid).await.expect(200);
    assert_eq!(text(&reply["cacertificate"]), format!("{new_root}{}", vault.root));
    let renewed = Holder::of(&reply);
    assert_eq!(Leaf::from_pem(&renewed.chain).unwrap().issuer, "CN=second issuer");

    eventually("the listener to move", || async {
        (served(&sites).await.issuer == "CN=second issuer").then_some(())
    })
    .await;
    for holder in [old, renewed] {
        sites.call(&holder, "heartbeat", &uuid).await.expect(200);
    }
}

/// The certificate that the listener shows.
async fn served(sites: &Listener) -> Leaf {
    let roots = reqwest::Certificate::from_pem_bundle(sites.roots.as_bytes()).unwrap();
    let https = reqwest::Client::builder().no_proxy().tls_certs_only(roots).tls_info(true);
    let reply = https.build().unwrap().get(format!("https://{}/healthz", sites.address)).send();
    let reply = reply.await.unwrap();
    Leaf::from_der(reply.extensions().get::<TlsInfo>().unwrap().peer_certificate().unwrap())
        .unwrap()
}
