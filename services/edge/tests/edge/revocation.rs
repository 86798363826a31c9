//! How long the edge keeps a passport, and what it does when one goes stale.

use devstack::testing::eventually;
use futures::future::join_all;
use proto::baremetal::v1::{GetNodeRequest, Node};
use reqwest::Response;

use crate::{backend::begin_epoch, stack::stack};

/// The serial number of the passport that the call was made with.
async fn call(token: &str, node_id: &str) -> Result<u64, client::Error> {
    let request = GetNodeRequest { node_id: node_id.into() };
    let node: Node = stack().await.client(token).call(&request).await?;
    Ok(node.labels["x-passport"].trim_start_matches('/').parse().unwrap())
}

async fn download(token: &str) -> Response {
    let request =
        stack().await.request("GET /api/metering/export/csv?tenant_id=acme&period=endless");
    request.bearer_auth(token).send().await.unwrap().error_for_status().unwrap()
}

#[tokio::test]
async fn a_burst_with_a_new_token_shares_one_passport() {
    let serials = join_all((0..32).map(|_| async { call("slow", "n").await.unwrap() })).await;
    assert_eq!(serials, [serials[0]; 32]);
}

#[tokio::test]
async fn a_burst_with_a_refused_token_is_refused_whole() {
    begin_epoch("dismissed-slow");
    for answer in join_all((0..32).map(|_| call("dismissed-slow", "n"))).await {
        assert_eq!(answer.unwrap_err().code(), Some(domain::Code::Unauthenticated));
    }
}

#[tokio::test]
async fn a_new_epoch_evicts_a_cached_passport() {
    call("dismissed", "n").await.unwrap();
    begin_epoch("dismissed");
    let refusal = eventually("a refusal", || async { call("dismissed", "n").await.err() }).await;
    assert_eq!(refusal.code(), Some(domain::Code::Unauthenticated));
}

#[tokio::test]
async fn a_caller_does_not_notice_that_a_service_found_its_passport_stale() {
    let cached = call("overtaken", "n").await.unwrap();
    assert!(call("overtaken", &format!("after-{cached}")).await.unwrap() > cached);
}

#[tokio::test]
async fn a_download_ends_with_its_callers_access_and_no_sooner() {
    let mut bystander = download("bystander").await;
    let cached = call("bystander", "n").await.unwrap();
    begin_epoch("bystander");

    for token in ["dismissed-reader", "demoted"] {
        let download = download(token).await;
        begin_epoch(token);
        let whole = tokio::time::timeout(std::time::Duration::from_mins(1), download.bytes());
        assert!(whole.await.expect("it goes on").is_err(), "{token}");
    }

    assert!(call("bystander", "n").await.unwrap() > cached);
    // Three seconds' worth, which takes it well past the renewal.
    let mut rows = 0;
    while rows < 300 {
        rows += bystander.chunk().await.unwrap().unwrap().len() / "row\n".len();
    }
}
