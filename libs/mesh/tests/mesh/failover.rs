//! A device with several management addresses.

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU16, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Router,
    http::{StatusCode, Uri},
};
use domain::Result;
use futures::future::join_all;
use mesh::{
    outside::{Http, Reply},
    retry::Policy,
};
use reqwest::Method;
use tokio::net::{TcpListener, TcpSocket};
use url::Url;

/// Answers with its status, and with the path and body that it was sent.
struct Address {
    url: Url,
    status: Arc<AtomicU16>,
    requests: Arc<AtomicUsize>,
}

impl Address {
    async fn answering(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/base/", listener.local_addr().unwrap()).parse().unwrap();
        let (status, requests) = (Arc::new(AtomicU16::new(status)), Arc::<AtomicUsize>::default());
        let address = Self { url, status: status.clone(), requests: requests.clone() };
        let answer = async move |uri: Uri, body: String| {
            requests.fetch_add(1, Relaxed);
            (StatusCode::from_u16(status.load(Relaxed)).unwrap(), format!("{uri} {body}"))
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        address
    }

    fn requests(&self) -> usize {
        self.requests.load(Relaxed)
    }
}

fn device(first: &Url, standbys: &[&Url]) -> anyhow::Result<Http> {
    let http = Http::new("PAN-OS", first, None, Duration::from_secs(30), Policy::UNAVAILABLE)?;
    http.with_standbys(&Vec::from_iter(standbys.iter().copied().cloned()))
}

async fn call(http: &Http, method: Method) -> Result<Reply> {
    http.send(http.request(method, "/thing?a=1").body("change")).await
}

#[tokio::test]
async fn a_write_that_was_never_delivered_goes_to_the_standby() {
    // Ours, so that nothing else can be there, and not listening.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let dead = format!("http://{}", socket.local_addr().unwrap()).parse().unwrap();
    let (refusing, live) = (Address::answering(503).await, Address::answering(200).await);

    let http = device(&dead, &[&refusing.url, &live.url]).unwrap();
    for _ in 0..2 {
        assert_eq!(call(&http, Method::POST).await.unwrap().text(), "/base/thing?a=1 change");
    }
    assert_eq!((refusing.requests(), live.requests()), (1, 2));
}

#[tokio::test]
async fn a_write_that_may_have_been_carried_out_is_not_repeated_but_a_read_is() {
    for (method, repeated) in [(Method::POST, false), (Method::GET, true)] {
        let (first, second) = (Address::answering(504).await, Address::answering(200).await);
        let http = device(&first.url, &[&second.url]).unwrap();
        assert_eq!(call(&http, method.clone()).await.is_ok(), repeated);
        assert_eq!(second.requests(), usize::from(repeated));
        assert!(call(&http, method).await.is_ok());
        assert_eq!(first.requests(), 1);
    }
}

#[tokio::test]
async fn calls_that_fail_together_move_on_by_one_address_and_come_round_again() {
    let (first, second) = (Address::answering(503).await, Address::answering(200).await);
    let http = device(&first.url, &[&second.url]).unwrap();
    let replies = join_all((0..8).map(|_| call(&http, Method::GET))).await;
    assert!(replies.iter().all(Result::is_ok));

    second.status.store(503, Relaxed);
    assert!(call(&http, Method::GET).await.is_err_and(|error| error.is_transient()));
    first.status.store(200, Relaxed);
    assert!(call(&http, Method::GET).await.is_ok());
}

#[tokio::test]
async fn a_refusal_changes_the_address_only_if_the_driver_says_so() {
    let (first, second) = (Address::answering(400).await, Address::answering(200).await);
    let http = device(&first.url, &[&second.url]).unwrap();
    let refusals = [call(&http, Method::GET).await, call(&http, Method::GET).await];
    assert_eq!(second.requests(), 0);
    refusals.iter().flatten().for_each(|reply| http.fail_over(reply));
    assert_eq!(call(&http, Method::GET).await.unwrap().status, 200);
}

#[test]
fn a_bad_standby_is_named() {
    let first = "http://127.0.0.1:1".parse().unwrap();
    for bad in ["http://127.0.0.1:1/other", "https://127.0.0.1:2", "http://user:pw@127.0.0.1:2"] {
        let error = device(&first, &[&bad.parse().unwrap()]).err().unwrap();
        assert_eq!(error.to_string(), "bad setting `panos.standby_urls`");
    }
}
