//! `/v1/pki/cloud-cert` and `/v1/pki/ca/pem`: who may ask, and what they can never get.

use std::{fs, time::Duration};

use domain::Service;
use pki::{Credentials, Roots};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, SanType};
use serde_json::{Value, json};
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{
    compatibility::{assert_rsa_2048_in_pkcs1, invite},
    compatible, listening, shared,
    suite::{
        audit::recorded,
        certificates::{Claims, DAY},
        client::{Applicant, Holder, Listener, new_uuid},
    },
};
use crate::harness::{Answer, Api, Site, Stack, eventually, text};

const ROUTE: &str = "/v1/pki/cloud-cert";
const NOT_A_CALLER: &str = "not among `compatibility.callers`";

async fn configured(stack: &Site, listener: &Listener) -> Api {
    listener.showing(&Holder::issued_by_hand(stack, "workflows").await)
}

async fn ask(caller: &Api) -> Answer {
    caller.post(ROUTE, &json!({"name": "client", "app": "worker"})).await
}

async fn obtain(caller: &Api, body: Value) -> Holder {
    Holder::of(&caller.post(ROUTE, &body).await.expect(200))
}

fn named(name: &str, usage: &'static str, lasts: Duration) -> Claims {
    Claims { subject: format!("CN={name}"), names: vec![name.into()], usages: vec![usage], lasts }
}

#[tokio::test]
async fn a_caller_gets_the_name_usage_and_lifetime_that_the_rules_allow() {
    let (stack, listener) = compatible().await;
    let caller = configured(&stack, &listener).await;
    let roots = listener.anyone.get("/v1/pki/ca/pem").await;
    assert_eq!(roots.header("content-type"), Some("application/x-pem-file"));
    let roots = Roots::from_pem(&roots.text).unwrap();

    // A site of another site manager, for which we are the credentials manager.
    let uuid = new_uuid();
    let theirs = format!("{uuid}.client.temporal.local");
    for (app, name, ttl, expected) in [
        (&*uuid, "client", 48, named(&theirs, "client", DAY * 2)),
        ("", "client", 0, named("client.temporal.local", "client", DAY * 90)),
        ("Flow", "CLIENT", u32::MAX, named("flow.client.temporal.local", "client", DAY * 90)),
        ("cloud", "server", 24, named("cloud.server.temporal.local", "server", DAY)),
        ("", "ui.temporal.local", 0, named("ui.temporal.local", "server", DAY * 365)),
        ("", "sites.example.com", u32::MAX, named("sites.example.com", "server", DAY * 365)),
        ("", "bank.example.com", 24, named("bank.example.com.temporal.local", "server", DAY)),
        ("", "localhost", 24, named("localhost.temporal.local", "server", DAY)),
        ("", "edge", 24, named("edge.temporal.local", "server", DAY)),
    ] {
        let holder = obtain(&caller, json!({"name": name, "app": app, "ttl": ttl})).await;
        assert_eq!(holder.claims(), expected);
        assert_rsa_2048_in_pkcs1(&holder);
        roots.vouch_for(&holder.chain).unwrap();
    }
}

#[tokio::test]
async fn names_that_are_taken_or_malformed_are_refused() {
    let (stack, listener) = compatible().await;
    let (caller, site) = (configured(&stack, &listener).await, invite(&listener).await.uuid);
    for (app, name) in [
        ("", "edge.gpuaas.internal"),
        ("Orbiter-Auth", "GPUAAS.internal"),
        ("trusted", "client"),
        (&site, "client"),
        (&site.to_uppercase(), "Client"),
        (&site, "client.temporal.local"),
    ] {
        let answer = caller.post(ROUTE, &json!({"name": name, "app": app})).await;
        answer.refused(403, "FORBIDDEN", "name");
    }
    for (body, field) in [
        (json!({}), "name"),
        (json!({"name": "spiffe://gpuaas/portal"}), "name"),
        (json!({"name": "client", "app": "spiffe://gpuaas/node/n1"}), "name"),
        (json!({"name": "server", "app": "*"}), "name"),
        (json!({"name": "a,edge.gpuaas.internal"}), "name"),
        (json!({"name": "edge.gpuaas.internal\0"}), "name"),
        (json!({"name": "edge.gpuaas.internal."}), "name"),
        (json!({"name": "n".repeat(64)}), "name"),
        (json!({"name": "server", "ttl": -1}), "ttl"),
        (json!({"name": "server", "ttl": 1.5}), "ttl"),
    ] {
        caller.post(ROUTE, &body).await.refused(400, "INVALID_ARGUMENT", field);
    }
}

#[tokio::test]
async fn what_it_issues_passes_for_nobody() {
    let (stack, listener) = compatible().await;
    let (caller, invitation) = (configured(&stack, &listener).await, invite(&listener).await);
    listener.join(&invitation).await;
    let token = stack.token("platform", json!({"roles": ["Platform Super Admin"]})).await;
    let roots = Roots::from_pem(&listener.roots).unwrap();

    for app in ["portal", "edge", "workflows"] {
        let holder = obtain(&caller, json!({"name": "client", "app": app})).await;
        let at_the_edge = stack.api(stack.https().identity(holder.identity())).bearing(&token);
        at_the_edge.get("/api/tenants").await.refused(401, "UNAUTHENTICATED", "not the portal's");

        let credentials = Credentials::from_pem(&holder.chain, &holder.key).unwrap();
        for &service in Service::ALL {
            let address = stack.settings(service.name())["mesh"]["listen"].take();
            let channel = pki::tls::channel(text(&address), service, &roots, Some(&credentials));
            let mut health = HealthClient::new(channel.unwrap());
            let refusal = health.check(HealthCheckRequest::default()).await.unwrap_err();
            assert_eq!(refusal.code(), Code::Unauthenticated, "{app} at {service}");
        }

        let answer = listener.call(&holder, "register", &invitation.uuid).await;
        answer.refused(403, "FORBIDDEN", "not this site's");
        let (shown, renewal) = (listener.showing(&holder), json!({"csr": Applicant::new().csr}));
        shown.post("/v1/pki/renew", &renewal).await.refused(403, "FORBIDDEN", "only the portal");
        ask(&shown).await.refused(403, "FORBIDDEN", NOT_A_CALLER);
    }
}

#[tokio::test]
async fn only_configured_callers_are_served_until_they_are_revoked() {
    let (stack, listener) = compatible().await;
    for without in [&listener.anyone, &listener.admin] {
        ask(without).await.refused(401, "UNAUTHENTICATED", "client certificate");
    }
    for stranger in [
        listener.join(&invite(&listener).await).await,
        Holder::stored(&stack, "portal"),
        Holder::issued_by_hand(&stack, "workflows-2").await,
        // The right name under the right root, but not in the inventory.
        Holder::minted(&stack, "client/workflows"),
    ] {
        let answer = ask(&listener.showing(&stranger)).await;
        answer.refused(403, "FORBIDDEN", NOT_A_CALLER);
        recorded(&stack, &answer, ["DENIAL", "IssueCloudCertificate", "FORBIDDEN"]).await;
    }

    let caller = Holder::issued_by_hand(&stack, "workflows").await;
    let answer = ask(&listener.showing(&caller)).await;
    let entry = recorded(&stack, &answer, ["SECRET", "IssueCloudCertificate", "OK"]).await;
    let expected = ["spiffe://gpuaas/client/workflows", "worker.client.temporal.local"];
    assert_eq!([&entry["peer"], &entry["target"]["name"]], expected);

    for holder in [Holder::of(&answer.expect(200)), caller] {
        assert!(listener.admits(&holder).await);
        let revoke = format!("/api/pki/certificates/{}/revoke", holder.id());
        stack.operator().await.post(&revoke, &json!({})).await.expect(200);
        let is_refused = || async { (!listener.admits(&holder).await).then_some(()) };
        eventually("the revocation", is_refused).await;
    }
}

#[tokio::test]
async fn by_default_nobody_may_ask() {
    let (stack, listener) = listening(shared().await).await;
    ask(&configured(&stack, &listener).await).await.refused(403, "FORBIDDEN", NOT_A_CALLER);
}

/// Also shows that the route needs no compatibility mode.
#[tokio::test]
async fn an_outside_ca_vouches_for_dns_names_and_never_for_identities() {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let outside = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let certify = |name: &str, id: Option<&str>| {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        let uri = id.map(|id| format!("spiffe://gpuaas/{id}").try_into().unwrap());
        params.subject_alt_names.extend(uri.map(SanType::URI));
        let key = KeyPair::generate().unwrap();
        Holder { chain: params.signed_by(&key, &outside).unwrap().pem(), key: key.serialize_pem() }
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, outside.pem()).unwrap();
    let overrides = format!(
        "[site-manager.compatibility]
         base_domain = 'flows.example'
         callers = ['Cloud.example.com', 'spiffe://gpuaas/client/workflows']
         callers_ca_file = '{}'",
        file.path().display()
    );
    let stack = Stack::start(1, &overrides).await;
    let listener = Listener::of(&stack, "site-manager").await;

    let caller = listener.showing(&certify("cloud.example.com", None));
    let issued = Holder::of(&ask(&caller).await.expect(200));
    assert_eq!(issued.claims(), named("worker.client.flows.example", "client", DAY * 90));
    assert_eq!(listener.anyone.get("/v1/pki/ca/pem").await.text, listener.roots);

    let (uuid, _) = listener.member().await;
    let site = format!("site/{uuid}");
    for id in [None, Some("client/workflows"), Some("portal"), Some(&site)] {
        let pretender = certify("other.example.com", id);
        let (shown, renewal) = (listener.showing(&pretender), json!({"csr": Applicant::new().csr}));
        ask(&shown).await.refused(403, "FORBIDDEN", NOT_A_CALLER);
        shown.post("/v1/pki/renew", &renewal).await.refused(403, "FORBIDDEN", "inventory");
        let answer = listener.call(&pretender, "renew", &uuid).await;
        answer.refused(403, "FORBIDDEN", "not this site's");
    }
}
