use alert_relay::Relay;
use axum::http::StatusCode;
use domain::{Code, DeliveryId, Error, Result};
use mesh::{RepeatKey, UserCall};
use proto::relay::v1::{dead_letter_service_server::DeadLetterService, *};

use crate::support::*;

async fn replay_one(relay: &Relay, delivery_id: &str) -> Result<u32> {
    let request = operator().join(ReplayDeadLetterRequest { delivery_id: delivery_id.into() });
    let reply = relay.replay_dead_letter(request).await.map_err(Error::from)?;
    Ok(reply.into_inner().replayed)
}

async fn replay_all(relay: &Relay, call: UserCall, tenant_id: &str) -> u32 {
    let request =
        call.join(ReplayDeadLettersRequest { tenant_id: tenant_id.into(), ..Default::default() });
    relay.replay_dead_letters(request).await.unwrap().into_inner().replayed
}

#[tokio::test]
async fn a_resources_letters_die_together_and_are_replayed_in_order() {
    let site = Site::new().await;
    let (relay, _running) = site.start().await;
    let (active, released) = life("acme");
    site.portal.always(StatusCode::SERVICE_UNAVAILABLE);
    deliver(&relay, &[&active, &released]).await;

    let letters = dead(&relay, 2).await;
    site.portal.expect(&[&active; 6]).await;
    let (first, second) = (&letters[0], &letters[1]);
    assert_eq!((&first.event_id, &first.resource_id), (&active.event_id, &active.resource_id));
    assert_eq!((&*first.r#type, &*first.tenant_id, first.attempts), ("node.active", "acme", 6));
    assert_eq!(first.last_error, "the endpoint answered 503 Service Unavailable");
    assert_eq!((&*second.r#type, second.attempts), ("node.released", 0));

    site.portal.always(StatusCode::NO_CONTENT);
    assert_eq!(replay_one(&relay, &second.delivery_id).await.unwrap(), 2);
    site.portal.expect(&[&active, &released]).await;
    dead(&relay, 0).await;
    assert_eq!(replay_one(&relay, &second.delivery_id).await.unwrap(), 0);
}

#[tokio::test]
async fn a_new_event_takes_its_dead_elders_along() {
    let site = Site::new().await;
    let (relay, _running) = site.start().await;
    let (active, released) = life("acme");
    site.portal.always(StatusCode::BAD_GATEWAY);
    deliver(&relay, &[&active]).await;
    dead(&relay, 1).await;
    site.portal.take(6).await;

    site.portal.always(StatusCode::OK);
    deliver(&relay, &[&released]).await;
    site.portal.expect(&[&active, &released]).await;
    dead(&relay, 0).await;
}

#[tokio::test]
async fn a_replay_that_fails_returns_to_the_queue_and_its_key_is_honoured() {
    let site = Site::new().await;
    let (relay, _running) = site.start().await;
    site.portal.always(StatusCode::BAD_REQUEST);
    deliver(&relay, &[&life("acme").0]).await;
    dead(&relay, 1).await;

    let key = RepeatKey { id: "key".into(), fingerprint: "body".into(), implied: false };
    let keyed = UserCall { repeat_key: Some(key), ..operator() };
    for _ in 0..2 {
        assert_eq!(replay_all(&relay, keyed.clone(), "").await, 1);
        assert_eq!(dead(&relay, 1).await[0].attempts, 12);
    }
}

#[tokio::test]
async fn letters_are_paged_and_chosen_by_tenant() {
    let site = Site::new().await;
    let (relay, _running) = site.start().await;
    let (acme, globex) = (life("acme").0, life("globex").0);
    site.portal.always(StatusCode::INTERNAL_SERVER_ERROR);
    deliver(&relay, &[&acme, &globex]).await;
    let letters = dead(&relay, 2).await;
    site.portal.take(12).await;

    let page =
        |page_token| ListDeadLettersRequest { page_size: 1, page_token, ..Default::default() };
    let first = list(&relay, page(String::new())).await;
    let second = list(&relay, page(first.next_page_token)).await;
    assert_eq!([first.items, second.items].concat(), letters);
    let of_acme = ListDeadLettersRequest { tenant_id: "acme".into(), ..Default::default() };
    assert_eq!(list(&relay, of_acme).await.items, letters[..1]);

    site.portal.always(StatusCode::OK);
    assert_eq!(replay_all(&relay, operator(), "acme").await, 1);
    site.portal.expect(&[&acme]).await;
    assert_eq!(dead(&relay, 1).await, letters[1..]);
    assert_eq!(replay_all(&relay, operator(), "").await, 1);
    site.portal.expect(&[&globex]).await;
}

#[tokio::test]
async fn what_is_owed_to_a_removed_endpoint_becomes_visible() {
    let mut site = Site::new().await;
    deliver(&site.connect().await.unwrap(), &[&life("acme").0]).await;
    site.config.portal = None;

    let (relay, _running) = site.start().await;
    assert!(dead(&relay, 1).await[0].last_error.ends_with("is no longer configured"));
}

#[tokio::test]
async fn an_unknown_letter_cannot_be_replayed() {
    let relay = Site::new().await.connect().await.unwrap();
    let unknown = replay_one(&relay, DeliveryId::generate().as_str()).await;
    assert_eq!(unknown.unwrap_err().code, Code::NotFound);
    assert_eq!(replay_one(&relay, "a b").await.unwrap_err().code, Code::InvalidArgument);
}

#[tokio::test]
async fn letters_are_replayed_by_themselves_once_the_endpoint_is_back() {
    let mut site = Site::new().await;
    site.config.delivery.probe_every = std::time::Duration::from_millis(50);
    let (relay, _running) = site.start().await;
    let (poison, (active, released), (other, _)) = (life("acme").0, life("acme"), life("acme"));
    site.portal.always(StatusCode::SERVICE_UNAVAILABLE);
    deliver(&relay, &[&poison]).await;
    dead(&relay, 1).await;
    deliver(&relay, &[&active, &released, &other]).await;
    dead(&relay, 4).await;

    let (taken, refused) =
        (std::sync::Arc::new(parking_lot::Mutex::new(Vec::new())), poison.event_id.clone());
    let taking = taken.clone();
    site.portal.answer_with(move |call| {
        let is_taken = call.event_id() != refused;
        taking.lock().extend(is_taken.then(|| call.event_id().to_owned()));
        Some(axum::response::IntoResponse::into_response(if is_taken {
            StatusCode::OK
        } else {
            StatusCode::BAD_REQUEST
        }))
    });
    devstack::testing::eventually("the replay", || async {
        (taken.lock().len() == 3).then_some(())
    })
    .await;
    taken.lock().retain(|id| *id != other.event_id);
    assert_eq!(*taken.lock(), [active.event_id, released.event_id]);
    assert_eq!(dead(&relay, 1).await[0].event_id, poison.event_id);
}
