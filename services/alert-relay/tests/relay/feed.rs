use alert_relay::Relay;
use domain::Result;
use futures::{FutureExt, future::join_all};
use mesh::UserCall;
use proto::relay::v1::{feed_service_server::FeedService, *};

use crate::support::*;

async fn read(
    relay: &Relay,
    call: UserCall,
    after: &str,
    page_size: u32,
) -> Result<ListEventsResponse> {
    answer(
        relay
            .list_events(call.join(ListEventsRequest {
                after: after.into(),
                page_size,
                ..Default::default()
            }))
            .await,
    )
}

#[tokio::test]
async fn a_reader_misses_nothing_while_replicas_write() {
    let site = Site::new().await;
    let relays = [site.connect().await.unwrap(), site.connect().await.unwrap()];
    // Small batches overtake large ones, unless they take turns.
    let batches = Vec::from_iter(
        (0..40).map(|nth| Vec::from_iter((0..[1, 30][nth % 2]).map(|_| life("acme").0))),
    );
    let writing = join_all(batches.iter().enumerate().map(async |(nth, batch)| {
        deliver(&relays[nth / 2 % 2], &Vec::from_iter(batch)).await;
    }));
    let (mut cursor, mut followed) = (String::new(), Vec::new());
    let mut follow = async || {
        let page = read(&relays[0], admin("acme"), &cursor, 50).await.unwrap();
        cursor = page.cursor;
        followed.extend(page.items.iter().map(|event| event.id.clone()));
        !page.items.is_empty()
    };
    let is_written = std::cell::Cell::new(false);
    tokio::join!(writing.map(|_| is_written.set(true)), async {
        while !is_written.get() {
            follow().await;
        }
        while follow().await {}
    });

    let whole = read(&relays[1], operator(), "start", 1000).await.unwrap().items;
    assert_eq!(
        (followed.len(), followed),
        (620, Vec::from_iter(whole.into_iter().map(|event| event.id)))
    );
}

#[tokio::test]
async fn someone_elses_event_is_neither_shown_nor_a_cursor() {
    let relay = Site::new().await.connect().await.unwrap();
    let (own, foreign) = (life("acme").0, life("globex").0);
    deliver(&relay, &[&own, &foreign]).await;

    let page = read(&relay, member("vision"), "", 0).await.unwrap();
    assert_eq!((page.items.len(), &page.cursor), (1, &own.event_id));
    assert_eq!(read(&relay, member("speech"), "", 0).await.unwrap().cursor, "start");
    let refusal =
        async |cursor: &str| read(&relay, admin("acme"), cursor, 0).await.unwrap_err().detail;
    assert_eq!(refusal(&foreign.event_id).await, refusal("unknown").await);
}
