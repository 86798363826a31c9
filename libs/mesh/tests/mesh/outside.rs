use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use axum::{
    Router,
    extract::Path,
    http::{HeaderMap, StatusCode, header::RETRY_AFTER},
    routing::get,
};
use devstack::testing::eventually;
use domain::{Code, Result};
use mesh::{
    outside::{Http, Reply, retry_after},
    retry::Policy,
};
use reqwest::Method;
use tokio::net::TcpListener;

const PATIENT: Policy = Policy { first_backoff: Duration::from_secs(60), ..Policy::UNAVAILABLE };

/// Answers with the status and the `Retry-After` that it is asked for.
struct Device {
    http: Http,
    requests: Arc<AtomicUsize>,
}

impl Device {
    async fn start(adjust: fn(Http) -> Http) -> Self {
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&requests);
        let answer = async move |Path(status): Path<u16>, mut headers: HeaderMap| {
            counter.fetch_add(1, Ordering::Relaxed);
            let pause = headers.remove(RETRY_AFTER).map(|pause| [(RETRY_AFTER, pause)]);
            (StatusCode::from_u16(status).unwrap(), pause, "ten bytes!")
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let router = Router::new().route("/{status}", get(answer));
        tokio::spawn(axum::serve(listener, router).into_future());
        let http = Http::new("Device", &url, None, Duration::from_secs(30), PATIENT).unwrap();
        Self { http: adjust(http), requests }
    }

    async fn answer(&self, status: u16, pause: Option<&str>) -> Result<Reply> {
        let request = self.http.request(Method::GET, &format!("/{status}"));
        let request = pause.into_iter().fold(request, |it, pause| it.header(RETRY_AFTER, pause));
        self.http.send(request).await?.accepted("answer")
    }

    fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }
}

#[test]
fn retry_after_is_seconds_or_any_form_of_date() {
    let read = |text: &str| {
        let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
        retry_after(&headers).map(|pause| pause.as_secs())
    };
    assert_eq!(read("120"), Some(120));
    assert_eq!(read(&"9".repeat(40)), Some(u32::MAX.into()));
    let soon = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(100));
    assert!((90..=100).contains(&read(&soon).unwrap()));
    for past in ["Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"] {
        assert_eq!(read(past), Some(0));
    }
    for nonsense in ["", "-1", "1.5", "soon"] {
        assert_eq!(read(nonsense), None, "{nonsense}");
    }
}

#[tokio::test]
async fn a_pause_is_kept_within_bounds_and_only_ever_lengthened_by_jitter() {
    let device = Device::start(|http| http).await;
    for (asked, seconds) in [("0", 1), ("20", 20), ("86400", 300)] {
        let error = device.answer(409, Some(asked)).await.err().unwrap();
        let least = Duration::from_secs(seconds);
        assert!(error.is_transient());
        assert!((least..=least * 6 / 5).contains(&error.retry_after.unwrap()), "{error:?}");
    }
    assert!(device.answer(202, Some("20")).await.is_ok());
}

#[tokio::test]
async fn five_server_errors_in_a_row_open_the_breaker_and_refusals_do_not() {
    for (status, requests) in [(500, 5), (503, 5), (429, 5), (400, 10), (401, 10), (409, 10)] {
        let device = Device::start(|http| http).await;
        for _ in 0..10 {
            let error = device.answer(status, None).await.err().unwrap();
            let expected =
                if [400, 409].contains(&status) { Code::Conflict } else { Code::Unavailable };
            assert_eq!(error.code, expected, "{status}");
        }
        assert_eq!(device.requests(), requests, "{status}");
    }
}

#[tokio::test]
async fn a_pause_holds_back_other_calls_only_where_it_is_about_the_whole_device() {
    let (apart, as_one): (fn(Http) -> Http, _) = (|http| http, Http::pausing_as_one);
    for (adjust, status, held) in [(apart, 503, false), (apart, 429, true), (as_one, 503, true)] {
        let (device, began) = (Device::start(adjust).await, Instant::now());
        assert!(device.answer(status, Some(if held { "1" } else { "300" })).await.is_err());
        eventually("a call to pass", || async { device.answer(200, None).await.ok() }).await;
        assert!(!held || began.elapsed() >= Duration::from_secs(1), "{status}");
        assert_eq!(device.requests(), 2);
    }
}

#[tokio::test]
async fn an_overlong_answer_is_not_read() {
    let fits = Device::start(|http| http.reading_at_most(10)).await;
    assert!(fits.answer(200, None).await.is_ok());
    let overlong = Device::start(|http| http.reading_at_most(9)).await;
    assert!(overlong.answer(200, None).await.err().unwrap().detail.contains("too large"));
}
