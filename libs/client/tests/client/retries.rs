use std::time::{Duration, Instant};

use client::{Client, Error, Retries};
use domain::Code;
use mesh::retry::Policy;
use proto::{
    baremetal::v1::{AllocateRequest, ListFlavorsRequest},
    metering::v1::{ExportCsvRequest, GetQuotaRequest},
};

use crate::api::{Answer, Api};

const AWAY: Answer = Answer::Problem(Code::Unavailable);

/// The default counts, with short pauses.
fn quick(api: &Api) -> Client {
    let quick = |policy| Policy { first_backoff: Duration::from_millis(1), ..policy };
    let Retries { orders, quota, exports, other } = Retries::default();
    api.client.with_retries(Retries {
        orders: quick(orders),
        quota: quick(quota),
        exports: quick(exports),
        other: quick(other),
    })
}

async fn attempts(api: &Api, request: &impl prost::Name, answer: Answer) -> usize {
    api.script(&[answer; 10]);
    quick(api).request(request).idempotency_key("once").bytes().await.unwrap_err();
    api.requests()
}

#[tokio::test]
async fn each_kind_of_request_has_its_own_count_of_retries() {
    let api = Api::start().await;
    let quota = GetQuotaRequest { tenant_id: "acme".into() };
    assert_eq!(attempts(&api, &AllocateRequest::default(), AWAY).await, 1 + 3);
    assert_eq!(attempts(&api, &quota, AWAY).await, 1 + 2);
    assert_eq!(attempts(&api, &ExportCsvRequest::default(), AWAY).await, 1 + 3);
    assert_eq!(attempts(&api, &ListFlavorsRequest::default(), AWAY).await, 1 + 5);
}

#[tokio::test]
async fn each_status_has_its_own_count_of_retries() {
    use Code::*;
    let api = Api::start().await;
    let refusals = [InvalidArgument, Unauthenticated, Forbidden, NotFound, Conflict, QuotaExceeded];
    let transient = [(RateLimited, 5), (InProgress, 5), (Internal, 3)];
    for (code, retries) in refusals.map(|code| (code, 0)).into_iter().chain(transient) {
        let made = attempts(&api, &ListFlavorsRequest::default(), Answer::Problem(code)).await;
        assert_eq!(made, 1 + retries, "{code}");
    }
}

#[tokio::test]
async fn a_post_is_repeated_only_under_an_idempotency_key() {
    let (api, order) = (Api::start().await, AllocateRequest::default());
    let client = quick(&api);
    for answer in [Answer::Lost, AWAY] {
        api.script(&[answer]);
        client.request(&order).bytes().await.unwrap_err();
        assert_eq!(api.requests(), 1);

        api.script(&[answer]);
        client.request(&order).idempotency_key("a1").bytes().await.unwrap();
        assert_eq!(api.headers("idempotency-key"), ["a1", "a1"]);
    }
}

#[tokio::test]
async fn a_retry_waits_as_asked_unless_that_is_too_long() {
    let (api, flavors) = (Api::start().await, ListFlavorsRequest::default());
    api.script(&[Answer::Busy("1")]);
    let began = Instant::now();
    quick(&api).request(&flavors).bytes().await.unwrap();
    assert!(began.elapsed() >= Duration::from_secs(1));

    api.script(&[Answer::Busy("Fri, 01 Jan 2100 00:00:00 GMT")]);
    let error = quick(&api).request(&flavors).bytes().await.unwrap_err();
    assert!(matches!(error, Error::Status { status: 503, retry_after: Some(_) }), "{error:?}");
}

#[tokio::test]
async fn an_open_breaker_holds_back_its_own_kind_of_request() {
    let (api, order) = (Api::start().await, AllocateRequest::default());
    let client = api.client.with_retries(Retries::default());
    api.script(&[AWAY; 5]);
    for _ in 0..5 {
        assert!(client.request(&order).bytes().await.unwrap_err().problem().is_some());
    }
    assert!(matches!(client.clone().request(&order).bytes().await, Err(Error::Paused(_))));
    client.request(&ListFlavorsRequest::default()).bytes().await.unwrap();
    assert_eq!(api.requests(), 6);
}
