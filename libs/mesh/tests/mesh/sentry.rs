use std::sync::Arc;

use axum::Router;
use devstack::testing::eventually;
use mesh::standalone::Standalone;
use parking_lot::Mutex;
use tokio::net::TcpListener;

/// The console starts its telemetry this way, and the services' is the same.
#[tokio::test]
async fn panics_and_errors_are_reported_and_warnings_are_not() {
    let received = Arc::new(Mutex::new(String::new()));
    let inbox = Arc::clone(&received);
    let sentry = Router::new().fallback(async move |body: String| inbox.lock().push_str(&body));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let dsn = format!("http://key@{}/7", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, sentry).into_future());

    let config =
        mesh::Config { sentry_dsn: Some(dsn.into()), log: "off".into(), ..Default::default() };
    let _server = Standalone::start("console", &config).unwrap();
    tracing::warn!("a passing trouble");
    tracing::error!("a lasting trouble");
    tokio::task::spawn_blocking(|| panic!("a broken promise")).await.unwrap_err();

    for report in ["a lasting trouble", "a broken promise", r#""server_name":"console""#] {
        eventually(report, || async { received.lock().contains(report).then_some(()) }).await;
    }
    assert!(!received.lock().contains(r#""a passing trouble""#));
}
