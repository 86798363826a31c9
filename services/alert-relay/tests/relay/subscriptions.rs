use aws_lc_rs::hmac;
use axum::http::StatusCode;
use base64::{Engine, engine::general_purpose::STANDARD};
use domain::{Code, Identity};
use pki::files;
use proto::{
    events::v1::{Audience, Severity},
    relay::v1::{
        dead_letter_service_server::DeadLetterService,
        subscription_service_server::SubscriptionService, *,
    },
};
use serde_json::json;

use crate::{
    portal::{Call, Portal},
    support::*,
};

fn is_signed_with(secret: &str, call: &Call) -> bool {
    let key =
        hmac::Key::new(hmac::HMAC_SHA256, &STANDARD.decode(&secret["whsec_".len()..]).unwrap());
    let signed = format!("{}.{}.{}", call.event_id(), call.header("webhook-timestamp"), call.body);
    let expected = format!("v1,{}", STANDARD.encode(hmac::sign(&key, signed.as_bytes())));
    call.header("webhook-signature").split(' ').any(|signature| signature == expected)
}

#[tokio::test]
async fn each_subscriber_gets_what_it_asked_for_and_may_see() {
    let site = Site::new().await;
    let ((relay, _running), listener) = (site.start().await, site.subscriber().await);
    let of = |name: &str| hook(&format!("{}/{name}", listener.url));
    for (call, request) in [
        (operator(), of("all")),
        (
            operator(),
            SubscribeRequest {
                audience: Audience::Operators.into(),
                event_types: vec![],
                ..of("operators")
            },
        ),
        (admin("acme"), of("acme")),
        (
            admin("acme"),
            SubscribeRequest {
                min_severity: Severity::Critical.into(),
                event_types: vec![],
                ..of("pager")
            },
        ),
        (admin("globex"), of("globex")),
        (
            member("vision"),
            SubscribeRequest { event_types: vec!["IO.gpuaas.Node.Active".into()], ..of("vision") },
        ),
        (member("speech"), of("speech")),
    ] {
        subscribe(&relay, call, request).await.unwrap();
    }
    deliver(&relay, &[&life("acme").0]).await;
    let alert = |name: &str, severity: &str| json!({"labels": {"alertname": name, "audience": name, "severity": severity, "job": "gpuaas", "tenant_id": "acme"}});
    let alerts = [
        ("dashboard", "critical"),
        ("operators", "critical"),
        ("tenant", "warning"),
        ("both", "critical"),
    ];
    raise(&relay, alerts.map(|(name, severity)| alert(name, severity)).into()).await;

    let line = |call: &Call| {
        format!("{} {}", &call.path[1..], call.json()["data"]["name"].as_str().unwrap_or("node"))
    };
    let mut heard = Vec::from_iter(listener.take(11).await.iter().map(line));
    heard.sort();
    let expected = "acme both, acme node, acme tenant, all both, all node, all operators, all tenant, \
                    operators both, operators operators, pager both, vision node";
    assert_eq!(heard.join(", "), expected);
    let mut at_portal = Vec::from_iter(site.portal.take(3).await.iter().map(line));
    at_portal.sort();
    assert_eq!(at_portal[..2], ["ccp/webhooks/alerts both", "ccp/webhooks/alerts tenant"]);
}

#[tokio::test]
async fn a_webhook_sees_the_subscribers_own_credentials_and_both_secrets_during_a_rotation() {
    let (site, foreign) = (Site::new().await, authority());
    let ((relay, _running), listener) = (site.start().await, Portal::start(foreign.path()).await);
    // As a Windows editor saves them.
    let read = |name| {
        format!(
            "\u{feff}{}",
            files::read(&foreign.path().join(name)).unwrap().replace('\n', "\r\n")
        )
    };
    let request = SubscribeRequest {
        bearer_token: "sesame\n".into(),
        client_certificate: read("portal.pem"),
        client_key: read("portal.key"),
        ca_certificate: read("ca.pem"),
        ..hook(&format!("{}/hook?key=hunter2", listener.url))
    };
    let mismatched = SubscribeRequest { client_key: read("edge.key"), ..request.clone() };
    assert!(
        subscribe(&relay, admin("acme"), mismatched)
            .await
            .unwrap_err()
            .detail
            .starts_with("client_certificate: ")
    );
    let first = subscribe(&relay, admin("acme"), request).await.unwrap();
    let listed = answer(relay.list_subscriptions(admin("acme").join(Default::default())).await)
        .unwrap()
        .items;
    assert_eq!((listed.len(), &listed[0].url_origin), (1, &listener.url));

    let rotate = async |overlap_seconds| {
        let request = RotateSubscriptionSecretRequest {
            subscription_id: first.subscription_id.clone(),
            overlap_seconds,
        };
        let secret = answer(relay.rotate_subscription_secret(admin("acme").join(request)).await)
            .unwrap()
            .secret;
        deliver(&relay, &[&life("acme").0]).await;
        (secret, listener.take(1).await.remove(0))
    };
    let (second, call) = rotate(None).await;
    assert_eq!(
        (call.header("authorization"), &call.peer),
        ("Bearer sesame", &Some(Identity::Portal))
    );
    assert!(is_signed_with(&first.secret, &call) && is_signed_with(&second, &call));
    let (third, call) = rotate(Some(0)).await;
    assert_eq!(
        [&first.secret, &second, &third].map(|secret| is_signed_with(secret, &call)),
        [false, false, true]
    );
}

#[tokio::test]
async fn a_hanging_endpoint_delays_no_other_and_is_shown_no_certificate_of_ours() {
    let mut site = Site::new().await;
    site.config.reconcile.workers = 1.try_into().unwrap();
    let ((relay, _running), hanging) = (site.start().await, site.subscriber().await);
    hanging.answer_with(|_| None);
    subscribe(&relay, admin("acme"), hook(&hanging.url)).await.unwrap();
    let events = Vec::from_iter((0..300).map(|_| life("acme").0));
    deliver(&relay, &Vec::from_iter(&events)).await;

    assert_eq!(site.portal.take(300).await.len(), 300);
    assert!(hanging.take(8).await.iter().all(|call| call.peer.is_none()));
    let later = life("globex").0;
    deliver(&relay, &[&later]).await;
    site.portal.expect(&[&later]).await;
}

#[tokio::test]
async fn an_endpoint_that_is_gone_is_disabled_until_a_test_succeeds() {
    let site = Site::new().await;
    let ((relay, _running), listener) = (site.start().await, site.subscriber().await);
    let subscription_id =
        subscribe(&relay, admin("acme"), hook(&listener.url)).await.unwrap().subscription_id;
    let (owed, missed) = (life("acme").0, life("acme").0);
    listener.always(StatusCode::GONE);
    deliver(&relay, &[&owed]).await;
    let letter = dead(&relay, 1).await.remove(0);
    assert_eq!(
        (letter.attempts, &letter.subscription_id, &*letter.project_id),
        (1, &subscription_id, "vision")
    );
    for (call, count) in [(admin("acme"), 1), (admin("globex"), 0), (member("vision"), 0)] {
        assert_eq!(
            answer(relay.list_dead_letters(call.join(Default::default())).await)
                .unwrap()
                .items
                .len(),
            count
        );
    }
    deliver(&relay, &[&missed]).await;

    let test = async |call: mesh::UserCall| {
        answer(
            relay
                .test_subscription(
                    call.join(TestSubscriptionRequest { subscription_id: subscription_id.clone() }),
                )
                .await,
        )
    };
    assert_eq!(test(admin("globex")).await.unwrap_err().code, Code::NotFound);
    assert_eq!(test(admin("acme")).await.unwrap().error, "the endpoint answered 410 Gone");
    listener.take(2).await;
    listener.always(StatusCode::OK);
    let tested = test(admin("acme")).await.unwrap();
    assert_eq!(
        Vec::from_iter(listener.take(2).await.iter().map(Call::event_id)),
        [&tested.event_id, &owed.event_id]
    );
}

#[tokio::test]
async fn a_tenant_has_at_most_fifty() {
    let site = Site::new().await;
    let (relay, url) = (site.connect().await.unwrap(), &site.portal.url);
    let own_ca = SubscribeRequest { ca_certificate: roots(site.pki.path()).to_pem(), ..hook(url) };
    let made = futures::future::join_all(
        (0..52).map(|_| subscribe(&relay, admin("acme"), own_ca.clone())),
    )
    .await;
    let refusals = Vec::from_iter(made.into_iter().filter_map(|made| Some(made.err()?.code)));
    assert_eq!(refusals, [Code::Conflict; 2]);
    subscribe(&relay, admin("globex"), own_ca).await.unwrap();
}
