//! The conventions, as a caller meets them over TLS.

use bytes::Bytes;
use client::{Quota, Reply};
use domain::Code;
use proto::{baremetal::v1::*, metering::v1::ExportCsvRequest};
use reqwest::{RequestBuilder, header::HeaderMap, tls};
use serde_json::Value;

use crate::stack::{REQUESTS_PER_PRINCIPAL, stack};

const ALLOCATE: &str = "POST /api/baremetal-manager/allocate";
const RELEASE: &str = "POST /api/baremetal-manager/n1/release";

fn order() -> AllocateRequest {
    AllocateRequest {
        flavor: "h100-8".into(),
        os_image: "ubuntu".into(),
        tenant_id: "acme".into(),
        project_id: "lab".into(),
        ..Default::default()
    }
}

/// Checks the form of a refusal, and that its detail holds `words`.
async fn refused(request: RequestBuilder, status: u16, code: &str, words: &str) -> HeaderMap {
    let response = request.send().await.unwrap();
    let headers = response.headers().clone();
    assert_eq!(response.status(), status);
    assert_eq!(headers["content-type"], "application/problem+json");
    assert_eq!(headers["cache-control"], "no-store");
    assert!(headers.contains_key("strict-transport-security"));
    let problem: Value = response.json().await.unwrap();
    assert_eq!((&problem["status"], &problem["code"]), (&status.into(), &code.into()));
    assert_eq!(problem["correlation_id"], headers["x-correlation-id"].to_str().unwrap());
    assert!(problem["detail"].as_str().unwrap().contains(words), "{problem}");
    headers
}

#[tokio::test]
async fn only_the_portals_certificate_opens_its_listener() {
    let stack = stack().await;
    let health = |certificate, base: &str| {
        stack.http(certificate).build().unwrap().get(format!("{base}/health"))
    };
    refused(health(None, &stack.portal_url), 401, "UNAUTHENTICATED", "none was shown").await;
    let service = health(Some("alert-relay"), &stack.portal_url);
    refused(service, 401, "UNAUTHENTICATED", "not the portal's").await;
    assert_eq!(health(Some("portal"), &stack.portal_url).send().await.unwrap().status(), 200);
    assert_eq!(health(None, &stack.token_only_url).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn tls_1_2_is_served() {
    let stack = stack().await;
    let http = stack.http(Some("portal")).tls_version_max(tls::Version::TLS_1_2).build().unwrap();
    let reply = http.get(format!("{}/openapi.json", stack.portal_url)).send().await.unwrap();
    assert_eq!(reply.json::<Value>().await.unwrap(), edge::openapi().unwrap());
}

#[tokio::test]
async fn a_bad_token_outranks_a_bad_body() {
    let stack = stack().await;
    let request = || stack.request(ALLOCATE).body("{");
    let headers = refused(request(), 401, "UNAUTHENTICATED", "missing").await;
    assert!(headers.contains_key("www-authenticate"));
    refused(request().bearer_auth("expired"), 401, "UNAUTHENTICATED", "expired").await;
    refused(request().bearer_auth("syntax"), 400, "INVALID_ARGUMENT", "not valid JSON").await;
}

#[tokio::test]
async fn unknown_routes_and_methods_are_problems() {
    let stack = stack().await;
    refused(stack.request("GET /api/nothing"), 404, "NOT_FOUND", "/api/nothing").await;
    let request = stack.request("DELETE /api/tenants");
    assert_eq!(refused(request, 405, "INVALID_ARGUMENT", "GET").await["allow"], "GET, POST");
}

#[tokio::test]
async fn an_oversized_body_gets_its_answer_in_both_http_versions() {
    let stack = stack().await;
    let url = format!("{}/api/baremetal-manager/n1/release", stack.portal_url);
    for builder in [stack.http(Some("portal")).http1_only(), stack.http(Some("portal"))] {
        let http = builder.build().unwrap();
        let post = |body: reqwest::Body| http.post(&url).bearer_auth("large").body(body);
        let spaces = |size: usize| Bytes::from(vec![b' '; size]);
        assert_eq!(post(spaces(1 << 20).into()).send().await.unwrap().status(), 202);
        refused(post(spaces(20 << 20).into()), 413, "TOO_LARGE", "1 MiB").await;

        let frame = hyper::body::Frame::data(spaces((1 << 20) + 1));
        let frames = futures::stream::iter([Ok::<_, std::io::Error>(frame)]);
        let undeclared = reqwest::Body::wrap(http_body_util::StreamBody::new(frames));
        refused(post(undeclared), 413, "TOO_LARGE", "1 MiB").await;
    }
}

#[tokio::test]
async fn an_order_carries_its_context_and_learns_of_a_replay() {
    let (portal, order) = (stack().await.client("orders"), order());
    let request = portal.request(&order).idempotency_key("\"k1\"").correlation_id("mine");
    let reply: Reply<AllocateResponse> = request.send().await.unwrap();
    assert_eq!((reply.status, reply.replayed, &*reply.correlation_id), (202, true, "mine"));

    let seen = &reply.body.nodes[0].labels;
    assert!(seen["x-passport"].starts_with("acme/lab/"));
    assert_eq!(seen["idempotency-key"], "k1");
    assert_eq!(seen["x-request-path"], "/api/baremetal-manager/allocate");
    assert_eq!(seen["x-correlation-id"], "mine");
    assert!(seen.contains_key("x-correlation-is-own") && seen.contains_key("grpc-timeout"));
}

#[tokio::test]
async fn the_callers_own_headers_stay_at_the_edge() {
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    let request = (stack().await.request(RELEASE).bearer_auth("headers"))
        .header("x-passport", "mine")
        .header("x-correlation-is-own", "true")
        .header("x-correlation-id", "x".repeat(129))
        .header("traceparent", format!("00-{trace}-00f067aa0ba902b7-01"));
    let node: Value = request.send().await.unwrap().json().await.unwrap();
    let seen = node["labels"].as_object().unwrap();
    assert_ne!(seen["x-passport"], "mine");
    assert!(!seen.contains_key("authorization") && !seen.contains_key("x-correlation-is-own"));
    assert!(seen["traceparent"].as_str().unwrap().contains(trace));
}

#[tokio::test]
async fn an_unusable_idempotency_key_is_refused() {
    for key in ["\"\"".to_owned(), "k".repeat(256)] {
        let request = stack().await.request(RELEASE).bearer_auth("keys");
        refused(request.header("idempotency-key", key), 400, "INVALID_ARGUMENT", "1 to 255").await;
    }
}

#[tokio::test]
async fn a_passport_is_reused_only_as_allowed() {
    let passport = async |token, project: &str| {
        let order = AllocateRequest { project_id: project.into(), ..order() };
        let reply: AllocateResponse = stack().await.client(token).call(&order).await.unwrap();
        reply.nodes[0].labels["x-passport"].clone()
    };
    let first = passport("steady", "lab").await;
    assert_eq!(passport("steady", "lab").await, first);
    assert_ne!(passport("steady", "other").await, first);
    assert_ne!(passport("someone-else", "lab").await, first);
    assert_ne!(passport("changing", "lab").await, passport("changing", "lab").await);
}

#[tokio::test]
async fn a_quota_refusal_keeps_its_numbers() {
    let order = AllocateRequest { count: Some(5), ..order() };
    let error = stack().await.client("quota").call::<AllocateResponse>(&order).await.unwrap_err();
    assert_eq!(error.code(), Some(Code::QuotaExceeded));
    let quota = Quota { resource: "nodes".into(), limit: 2, used: 1, requested: 5 };
    assert_eq!(error.problem().unwrap().quota, Some(quota));
}

#[tokio::test]
async fn faults_behind_the_edge_reveal_nothing() {
    let stack = stack().await;
    let broken = stack.request("GET /api/metering/usage?tenant_id=acme").bearer_auth("faults");
    refused(broken, 500, "INTERNAL", "an internal error occurred").await;
    let down = stack.request("GET /api/storage/tenant/acme").bearer_auth("faults");
    assert_eq!(refused(down, 503, "UNAVAILABLE", "try again").await["retry-after"], "1");
}

#[tokio::test]
async fn path_parameters_and_large_replies_arrive_whole() {
    let portal = stack().await.client("reader");
    let node: Node = portal.call(&GetNodeRequest { node_id: "a/b?c".into() }).await.unwrap();
    assert_eq!((&*node.node_id, node.state()), ("a/b?c", NodeState::Active));
    let page: ListNodesResponse = portal.call(&ListNodesRequest::default()).await.unwrap();
    assert_eq!(page.items[0].reason.len(), 5 << 20);
}

#[tokio::test]
async fn a_file_arrives_whole_or_fails() {
    let portal = stack().await.client("files");
    let export = |period: &str| ExportCsvRequest {
        tenant_id: "acme".into(),
        period: period.into(),
        ..Default::default()
    };
    let csv = portal.request(&export("2026-03")).bytes().await.unwrap();
    assert_eq!((&*csv.content_type, &csv.body[..]), ("text/csv", &b"period\n2026-03"[..]));
    assert!(portal.request(&export("broken")).bytes().await.is_err());
}

#[tokio::test]
async fn the_rate_limit_holds_while_redis_is_down() {
    let portal = stack().await.client("busy");
    let request = GetNodeRequest { node_id: "n1".into() };
    for _ in 0..REQUESTS_PER_PRINCIPAL {
        portal.call::<Node>(&request).await.unwrap();
    }
    let error = portal.call::<Node>(&request).await.unwrap_err();
    assert_eq!(error.code(), Some(Code::RateLimited));
    assert!(error.problem().unwrap().retry_after.is_some());
}

#[tokio::test]
async fn the_client_sends_nothing_that_it_could_not_read() {
    let error = stack().await.client("types").call::<Node>(&order()).await.unwrap_err();
    assert!(error.to_string().contains("gets AllocateResponse, not Node"), "{error}");
}

#[tokio::test]
async fn a_body_that_stalls_is_given_up_on() {
    let never = futures::stream::pending::<std::io::Result<hyper::body::Frame<Bytes>>>();
    let body = reqwest::Body::wrap(http_body_util::StreamBody::new(never));
    let request = stack().await.request(RELEASE).bearer_auth("slow").body(body);
    refused(request, 408, "INVALID_ARGUMENT", "within 10s").await;
}
