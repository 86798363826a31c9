use devstack::testing::{self, eventually};
use tokio::net::TcpStream;

#[tokio::test]
async fn a_tests_prometheus_runs_its_configuration_and_stops_when_dropped() {
    let server = testing::prometheus("global: {external_labels: {site: here}}").await;
    let url = server.url().to_owned();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();

    let config = client.get(format!("{url}/api/v1/status/config")).send().await.unwrap();
    assert!(config.text().await.unwrap().contains("site: here"));
    // One zero byte is an empty write, compressed.
    let write = client.post(format!("{url}/api/v1/write")).body(vec![0]).send().await.unwrap();
    assert_eq!(write.status(), 204);

    drop(server);
    let address = url.strip_prefix("http://").unwrap();
    eventually("it to stop", || async { TcpStream::connect(address).await.err() }).await;
}

#[tokio::test]
#[should_panic(expected = "field scrape_everything not found")]
async fn a_bad_configuration_fails_with_prometheus_own_words() {
    let _ = testing::prometheus("scrape_everything: true").await;
}
