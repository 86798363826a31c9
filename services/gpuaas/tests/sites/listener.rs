//! What the listener serves to anyone, and adds to every reply.

use reqwest::Method;
use serde_json::json;

use super::{Cloud, client::new_uuid};
use crate::harness::{Answer, Api};

const CONSOLE: &str = "https://console.example.com";

pub async fn health_version_and_roots_need_no_credentials(Cloud { stack, first, .. }: Cloud) {
    let get = |path| first.anyone.get(path);
    assert_eq!(get("/health").await.expect(200), json!({"status": "healthy"}));
    assert_eq!(get("/healthz").await.text, "ok\n");
    assert_eq!(get("/version").await.expect(200)["version"], env!("CARGO_PKG_VERSION"));
    for path in ["/v1/pki/ca/pem", "/v1/pki/bundle"] {
        assert_eq!(get(path).await.text, first.roots);
    }

    let by_name = format!("https://{}", first.address.replace("127.0.0.1", "localhost"));
    first.anyone.at(&by_name.into()).get("/health").await.expect(200);
    let own = stack.operator().await.items("/api/pki/certificates?kind=SITE_SERVER").await;
    let end: domain::time::Time = own[0]["not_after"].as_str().unwrap().parse().unwrap();
    assert_eq!((end - domain::time::now()).num_days(), 364, "a year, less a moment");
}

pub async fn requests_are_counted_by_method_path_and_status(Cloud { second, .. }: Cloud) {
    // No other case makes this request.
    let labels = r#"{method="DELETE",path="/v1/site/roll/{uuid}",status="405"}"#;
    let (uuid, mut size) = (new_uuid(), 0);
    for _ in 0..3 {
        let path = format!("/v1/site/roll/{uuid}");
        size += second.anyone.send(Method::DELETE, &path, "12345").await.text.len();
    }
    second.anyone.get(&format!("/{uuid}")).await.expect(404);

    let metrics = second.anyone.get("/metrics").await.text.clone();
    for (name, value) in [
        ("requests_total", 3),
        ("request_duration_seconds_count", 3),
        ("request_size_bytes_sum", 15),
        ("response_size_bytes_sum", size),
    ] {
        let line = format!("cloud_site_manager_{name}{labels} {value}");
        assert!(metrics.lines().any(|it| it == line), "{line} is not in\n{metrics}");
    }
    for name in ["certificate", "issued_certificate", "authority"] {
        let name = format!("gpuaas_{name}_expiry_timestamp_seconds{{");
        assert!(metrics.contains(&name), "{name} is not in\n{metrics}");
    }
    assert!(!metrics.contains(&uuid), "a caller made up a label");
    assert!(!metrics.contains("gpuaas_rpc_seconds"), "the mesh's own metrics are public");
}

pub async fn every_reply_has_the_security_headers(Cloud { first, .. }: Cloud) {
    let invitation = first.invite(json!({})).await;
    let caller = first.anyone.with("x-correlation-id", "from-the-site");
    for answer in [
        caller.post("/v1/sitecreds", &invitation.body(None)).await,
        caller.get("/healthz").await,
        caller.get("/v1/site").await,
        caller.get("/nowhere").await,
        preflight(&caller, CONSOLE).await,
    ] {
        for (name, value) in [
            ("strict-transport-security", "max-age=31536000; includeSubDomains"),
            ("content-security-policy", "default-src 'none'; frame-ancestors 'none'"),
            ("x-content-type-options", "nosniff"),
            ("x-frame-options", "DENY"),
            ("referrer-policy", "no-referrer"),
            ("cache-control", "no-store"),
            ("x-correlation-id", "from-the-site"),
        ] {
            assert_eq!(answer.header(name), Some(value), "{name} in {:?}", answer.headers);
        }
    }
}

pub async fn only_the_configured_origins_may_call(Cloud { first, second, .. }: Cloud) {
    const ALLOWED: &str = "access-control-allow-origin";
    let asked = preflight(&first.anyone, CONSOLE).await;
    assert_eq!((asked.status, asked.header(ALLOWED)), (200, Some(CONSOLE)));
    assert!(asked.header("access-control-allow-methods").unwrap().contains("DELETE"));
    assert!(asked.header("access-control-allow-headers").unwrap().contains("authorization"));
    assert_eq!(asked.header("access-control-allow-credentials"), None);
    // A page must be able to read a refusal too.
    for (caller, status) in [(&first.admin, 200), (&first.anyone, 401)] {
        let answer = caller.with("origin", CONSOLE).get("/v1/site").await;
        assert_eq!((answer.status, answer.header(ALLOWED)), (status, Some(CONSOLE)));
    }

    for (replica, origin) in [
        (&first, "https://console.example.com.example.net"),
        (&first, "http://console.example.com"),
        (&first, "null"),
        (&second, CONSOLE),
    ] {
        assert_eq!(preflight(&replica.anyone, origin).await.header(ALLOWED), None, "{origin}");
    }
}

async fn preflight(caller: &Api, origin: &str) -> Answer {
    let page = caller.with("origin", origin).with("access-control-request-method", "DELETE");
    page.send(Method::OPTIONS, "/v1/site", "").await
}
