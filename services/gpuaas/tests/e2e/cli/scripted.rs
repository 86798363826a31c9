//! What a real stack cannot be made to say at a chosen moment.

use std::sync::Arc;

use parking_lot::Mutex;
use pki::{Credentials, Roots, tls::ClientCertificate};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;

use super::{User, assert_holds};

const ID: &str = "0199c5a2-7d3e-7b41-9a55-2f6f1c0e8d17";
/// Takes the request, and drops the connection.
const LOST: (u16, Value) = (0, Value::Null);

/// An API that gives these answers in turn, and the last one from then on. Keeps each request's head.
async fn play(answers: Vec<(u16, Value)>) -> (User, Arc<Mutex<Vec<String>>>) {
    let (user, heads) = (User::new(), Arc::<Mutex<Vec<String>>>::default());
    pki::init(user.home.path(), &["127.0.0.1".to_owned()]).unwrap();
    let read = |name| pki::files::read(&user.path(name)).unwrap();
    let credentials = Credentials::from_pem(&read("api.pem"), &read("api.key")).unwrap();
    let roots = Roots::from_pem(&read("ca.pem")).unwrap();
    let tls = pki::tls::server_config(&credentials, &roots, ClientCertificate::Optional).unwrap();
    let (tls, listener) = (TlsAcceptor::from(tls), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let api = format!("https://{}", listener.local_addr().unwrap());

    let seen = Arc::clone(&heads);
    tokio::spawn(async move {
        for (status, body) in answers.iter().chain(answers.last().into_iter().cycle()) {
            let (tcp, _) = listener.accept().await.unwrap();
            let (mut stream, mut head) =
                (BufReader::new(tls.accept(tcp).await.unwrap()), String::new());
            while stream.read_line(&mut head).await.unwrap() > "\r\n".len() {}
            let length = header(&head, "content-length").map_or(0, |it| it.parse().unwrap());
            stream.read_exact(&mut vec![0; length]).await.unwrap();
            seen.lock().push(head);
            if *status != LOST.0 {
                let body = body.as_str().map_or_else(|| body.to_string(), str::to_owned);
                let reply = format!("HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}");
                stream.write_all(reply.as_bytes()).await.unwrap();
                stream.shutdown().await.unwrap();
            }
        }
    });
    (user.with("GPUAAS_API", &api).with("GPUAAS_TOKEN", "token"), heads)
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

fn forbidden() -> (u16, Value) {
    (403, json!({"status": 403, "code": "FORBIDDEN", "detail": "no", "correlation_id": "c"}))
}

fn node(state: &str, phase: &str, reason: &str) -> (u16, Value) {
    (200, json!({"node_id": ID, "state": state, "phase": phase, "reason": reason}))
}

#[tokio::test]
async fn a_change_whose_reply_is_lost_is_repeated_under_the_same_key() {
    let away = (503, Value::Null);
    let (user, heads) =
        play(vec![node("ACTIVE", "", ""), LOST, away, node("RELEASED", "", "")]).await;
    user.sees(&format!("node release {ID} --yes --ca ca.pem"), &["RELEASED"]).await;

    let heads = heads.lock();
    let all = |name| Vec::from_iter(heads.iter().filter_map(|head| header(head, name)));
    let (keys, correlations) = (all("idempotency-key"), all("x-correlation-id"));
    assert_eq!((keys.clone(), correlations.clone()), (vec![keys[0]; 3], vec![correlations[0]; 4]));
}

#[tokio::test]
async fn a_wait_shows_its_reason_sits_out_an_outage_and_ends_with_the_cause() {
    let waiting = node("PROVISIONING", "JOINING", "the fabric is busy\u{1b}[2J");
    let mut answers = vec![waiting.clone(), waiting.clone()];
    answers.extend(vec![(503, Value::Null); 5]);
    answers.push(node("FAILED", "ENDED", "a port is dead\u{9b}2J"));
    let (user, _) = play(answers).await;
    let ran = user.fails(&format!("node wait {ID} --ca ca.pem"), 1, "failed: a port is dead").await;
    assert_holds(&ran.err, &["still waiting", "gpuaas trace", "correlation id:"]);
    assert_eq!(
        ran.err.matches("JOINING, waiting: the fabric is busy\\u001b[2J").count(),
        1,
        "{}",
        ran.err
    );
    assert!(!(ran.out + &ran.err).contains(['\u{1b}', '\u{9b}']));

    let (user, _) = play(vec![waiting]).await;
    let wait = format!("node wait {ID} --ca ca.pem --timeout 10ms -o id");
    assert_eq!(user.fails(&wait, 8, "the work goes on").await.out.trim(), ID);
}

#[tokio::test]
async fn a_large_order_is_read_in_one_call_and_counted_by_phase() {
    let nodes = |active: usize| {
        Vec::from_iter((0..12).map(|number| {
            let (state, phase) = if number < active { ("ACTIVE", "") } else { ("PENDING", "STAGING") };
            json!({"node_id": format!("n{number}"), "order_id": "o", "state": state, "phase": phase})
        }))
    };
    let [some, all] = [2, 12].map(|active| (200, json!({"items": nodes(active)})));
    let (user, heads) = play(vec![forbidden(), (202, json!({"nodes": nodes(0)})), some, all]).await;
    let ran =
        user.run("node order h100-8 -n 12 -t acme -p lab --image any --ca ca.pem -o id").await;
    assert_holds(&ran.err, &["12 nodes: 2 ACTIVE, 10 STAGING", "12 nodes: 12 ACTIVE"]);
    assert_eq!((ran.code, ran.out.lines().count(), heads.lock().len()), (Some(0), 12, 4));
}

#[tokio::test]
async fn a_watch_goes_on_after_its_last_whole_event_when_the_stream_ends() {
    let event = |id: &str| format!("id: {id}\ndata: {}\n\n", json!({"id": id}));
    let streams = [format!(":\n\n{}id: b\ndata: {{", event("a")), event("b")];
    let (user, heads) =
        play(Vec::from_iter(streams.map(|it| (200, it.into())).into_iter().chain([forbidden()])))
            .await;
    assert_eq!(user.fails("event watch -o id --ca ca.pem", 4, "FORBIDDEN").await.out, "a\nb\n");
    assert_holds(&heads.lock()[1], &["?after=a "]);
}
