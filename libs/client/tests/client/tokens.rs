use std::{
    convert::Infallible,
    future::ready,
    sync::atomic::{AtomicU32, Ordering},
};

use domain::Code;
use proto::baremetal::v1::AllocateRequest;

use crate::api::{Answer, Api};

const EXPIRED: Answer = Answer::Problem(Code::Unauthenticated);

#[tokio::test]
async fn a_refused_token_is_replaced_and_the_request_sent_once_more() {
    let (api, order) = (Api::start().await, AllocateRequest::default());
    let serial = AtomicU32::new(1);
    let client = api.client.with_tokens_from(move || {
        ready(Ok::<_, Infallible>(serial.fetch_add(1, Ordering::Relaxed).to_string()))
    });

    api.script(&[EXPIRED]);
    client.request(&order).bytes().await.unwrap();
    assert_eq!(api.headers("authorization"), ["Bearer 1", "Bearer 2"]);

    api.script(&[EXPIRED; 3]);
    let error = client.request(&order).bytes().await.unwrap_err();
    assert_eq!(error.code(), Some(Code::Unauthenticated));
    assert_eq!(api.headers("authorization"), ["Bearer 2", "Bearer 3"]);
}
