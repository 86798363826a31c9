use std::time::Duration;

use aws_lc_rs::hmac;
use axum::{http::StatusCode, response::IntoResponse};
use base64::{Engine, engine::general_purpose::STANDARD};
use domain::{Identity, Service, time};
use proto::events::v1::Event;
use serde_json::json;

use crate::{portal::Call, support::*};

fn assert_signed(call: &Call) {
    let signed = format!("{}.{}.{}", call.event_id(), call.header("webhook-timestamp"), call.body);
    let tag = STANDARD.decode(call.header("webhook-signature").strip_prefix("v1,").unwrap());
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, KEY), signed.as_bytes(), &tag.unwrap())
        .unwrap();
}

fn timestamp(call: &Call) -> i64 {
    call.header("webhook-timestamp").parse().unwrap()
}

#[tokio::test]
async fn the_portal_gets_a_signed_cloud_event() {
    let site = Site::new().await;
    let (relay, _running) = site.start().await;
    let (active, _) = life("acme");
    deliver(&relay, &[&active]).await;

    let call = site.portal.take(1).await.remove(0);
    assert_eq!(call.path, "/ccp/webhooks/baremetal/state-change");
    assert_eq!(call.peer, Some(Identity::Service(Service::AlertRelay)));
    assert_eq!(call.header("authorization"), "Bearer opensesame");
    assert_eq!(call.header("content-type"), "application/cloudevents+json");
    assert_eq!(call.header("x-correlation-id"), "order-17");
    assert!((time::now().timestamp() - timestamp(&call)).abs() < 60);
    assert_signed(&call);

    let body = call.json();
    assert_eq!(body["data"]["state"], "ACTIVE");
    assert_eq!(body["data"]["node_id"], active.resource_id);
    let sent_at = body["time"].as_str().unwrap().parse().unwrap();
    assert_eq!(Some(proto::time::encode(sent_at)), active.time);
    let expected = json!({
        "specversion": "1.0",
        "id": active.event_id,
        "source": format!("/gpuaas/baremetal-manager/{}", active.resource_id),
        "type": "io.gpuaas.node.active",
        "subject": active.resource_id,
        "time": body["time"],
        "tenantid": "acme",
        "projectid": "vision",
        "correlationid": "order-17",
        "sequence": "00000000000000000005",
        "traceparent": TRACEPARENT,
        "datacontenttype": "application/json",
        "data": body["data"],
    });
    assert_eq!(body, expected);
}

#[tokio::test]
async fn repeated_unwanted_and_odd_events_are_taken_and_not_sent() {
    let site = Site::new().await;
    let (relay, _running) = site.start().await;
    let (active, released) = life("acme");
    let variant = || Event { event_id: life("acme").0.event_id, ..active.clone() };
    let releasing = Event { r#type: "node.releasing".into(), ..variant() };
    let nul = Event { resource_id: "a\0b".into(), ..variant() };
    let no_tenant = Event { tenant_id: "not a tenant".into(), ..variant() };

    let batch = [&Event::default(), &nul, &active, &no_tenant, &active, &releasing];
    tokio::join!(deliver(&relay, &batch), deliver(&relay, &batch));
    site.portal.expect(&[&active]).await;
    deliver(&relay, &[&active, &released]).await;
    site.portal.expect(&[&released]).await;
}

#[tokio::test]
async fn an_event_with_unreadable_data_is_sent_without_it() {
    let site = Site::new().await;
    let (relay, _running) = site.start().await;
    let (mut active, _) = life("acme");
    active.data.as_mut().unwrap().value = vec![0xff];
    deliver(&relay, &[&active]).await;

    let body = site.portal.take(1).await[0].json();
    assert_eq!((&body["subject"], body.get("data")), (&json!(active.resource_id), None));
}

#[tokio::test]
async fn a_retry_waits_as_asked_keeps_its_turn_and_is_signed_afresh() {
    let site = Site::new().await;
    let (relay, _running) = site.start().await;
    let mut refusal = Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response());
    site.portal.answer_with(move |_| Some(refusal.take().unwrap_or_default()));
    let (active, released) = life("acme");

    deliver(&relay, &[&active]).await;
    let first = site.portal.take(1).await.remove(0);
    // This wakes the lane, which must not shorten the pause.
    deliver(&relay, &[&released]).await;
    let later = site.portal.take(2).await;

    assert!(later[0].at - first.at >= Duration::from_millis(999));
    assert!(timestamp(&later[0]) > timestamp(&first));
    assert_eq!(later[0].body, first.body);
    assert_signed(&later[0]);
    assert_eq!(later[1].event_id(), released.event_id);
}

#[tokio::test]
async fn a_hanging_call_holds_up_only_its_own_resource() {
    let site = Site::new().await;
    let (relay, _running) = site.start().await;
    let (stuck, behind) = life("acme");
    let (active, released) = life("acme");
    let stuck_id = stuck.event_id.clone();
    site.portal.answer_with(move |call| (call.event_id() != stuck_id).then(Default::default));

    deliver(&relay, &[&stuck, &behind]).await;
    site.portal.expect(&[&stuck]).await;
    deliver(&relay, &[&active, &released]).await;
    site.portal.expect(&[&active, &released]).await;
}

#[tokio::test]
async fn replicas_send_what_another_stored_once_and_in_order() {
    let site = Site::new().await;
    let lives: Vec<_> = (0..25).map(|_| life("acme")).collect();
    let reversed: Vec<_> = lives.iter().flat_map(|(active, released)| [released, active]).collect();
    deliver(&site.connect().await.unwrap(), &reversed).await;

    let _replicas = tokio::join!(site.start(), site.start());
    let calls = site.portal.take(50).await;
    for (active, released) in &lives {
        let own = calls.iter().filter(|call| call.json()["subject"] == active.resource_id);
        let own: Vec<_> = own.map(Call::event_id).collect();
        assert_eq!(own, [&active.event_id, &released.event_id]);
    }
}

#[tokio::test]
async fn a_redirect_is_a_failure_and_is_not_followed() {
    let site = Site::new().await;
    let (relay, _running) = site.start().await;
    let redirect = (StatusCode::TEMPORARY_REDIRECT, [("location", "/elsewhere")]);
    site.portal.answer_with(move |_| Some(redirect.into_response()));
    deliver(&relay, &[&life("acme").0]).await;

    assert!(dead(&relay, 1).await[0].last_error.contains("307"));
    assert!(site.portal.take(6).await.iter().all(|call| call.path.starts_with("/ccp/")));
}
