use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use domain::{Code, Error, Result};
use mesh::{
    context::Origin,
    retry::{Breaker, Policy},
};

const PATIENT: Policy =
    Policy { failures_to_open: 3, first_backoff: Duration::from_secs(60), ..Policy::UNAVAILABLE };
const QUICK: Policy = Policy { retries: 2, first_backoff: Duration::from_millis(20), ..PATIENT };

/// Whether the breaker let a call with this result through.
async fn admits(breaker: &Breaker, result: Result<()>) -> bool {
    let called = Cell::new(false);
    let call = async {
        called.set(true);
        result
    };
    let _ = breaker.attempt(call).await;
    called.get()
}

fn away() -> Result<()> {
    Err(Error::unavailable("away"))
}

#[test]
fn backoff_doubles_up_to_its_limit_less_a_fifth_at_most() {
    for (failures, seconds) in [(1, 1), (2, 2), (3, 4), (6, 32), (7, 60), (u32::MAX, 60)] {
        let (pause, full) = (Policy::UNAVAILABLE.backoff(failures), Duration::from_secs(seconds));
        assert!((full * 4 / 5..=full).contains(&pause), "{failures}: {pause:?}");
    }
}

#[tokio::test]
async fn only_transient_failures_in_a_row_open_a_breaker() {
    let breaker = Breaker::new("the device", PATIENT);
    for result in [away(), away(), Err(Error::conflict("no")), away(), away(), away()] {
        assert!(admits(&breaker, result).await);
    }
    let error = breaker.attempt(async { Result::<()>::Ok(()) }).await.unwrap_err();
    assert_eq!((error.code, &*error.detail), (Code::Unavailable, "the device is not answering"));
    let until_the_probe = PATIENT.first_backoff / 2..PATIENT.first_backoff * 6 / 5;
    assert!(until_the_probe.contains(&error.retry_after.unwrap()));
}

#[tokio::test]
async fn failures_outside_the_window_do_not_count() {
    let breaker = Breaker::new("the device", Policy { window: Duration::ZERO, ..PATIENT });
    for _ in 0..10 {
        assert!(admits(&breaker, away()).await);
    }
}

#[tokio::test]
async fn a_probe_closes_an_open_breaker() {
    let (breaker, began) = (Breaker::new("the device", QUICK), Instant::now());
    for _ in 0..3 {
        assert!(admits(&breaker, away()).await);
    }
    while !admits(&breaker, Ok(())).await {
        assert!(began.elapsed() < Duration::from_secs(30));
        tokio::task::yield_now().await;
    }
    assert!(began.elapsed() >= QUICK.first_backoff);
    assert!(admits(&breaker, away()).await && admits(&breaker, away()).await);
}

#[tokio::test]
async fn a_breaker_closes_though_its_callers_always_make_two_calls_at_once() {
    let breaker = Breaker::new("the device", QUICK);
    for _ in 0..3 {
        assert!(admits(&breaker, away()).await);
    }
    let call = || {
        breaker.attempt(async {
            tokio::task::yield_now().await;
            Result::<()>::Ok(())
        })
    };
    // The second is refused, which cancels the first: the probe.
    let both = || async { tokio::try_join!(call(), call()) };
    Policy { retries: 5, ..QUICK }.retrying(both).await.unwrap();
}

#[tokio::test]
async fn retries_follow_the_first_attempt_but_not_a_refusal() {
    for (result, expected) in [(away(), 3), (Err(Error::conflict("no")), 1)] {
        let (breaker, attempts) = (Breaker::new("the device", QUICK), Cell::new(0));
        let call = || async {
            attempts.set(attempts.get() + 1);
            result.clone()
        };
        assert!(breaker.retrying(call).await.is_err());
        assert_eq!(attempts.get(), expected);
    }
}

/// When each attempt began, under a policy whose every attempt ends in `error`.
async fn attempts(policy: Policy, error: Error) -> Vec<Duration> {
    let (began, times) = (Instant::now(), RefCell::new(Vec::new()));
    let call = || async {
        times.borrow_mut().push(began.elapsed());
        Err::<(), _>(error.clone())
    };
    assert_eq!(policy.retrying(call).await.unwrap_err().code, error.code);
    times.into_inner()
}

#[tokio::test]
async fn a_server_that_is_away_gets_five_retries_and_one_that_failed_three() {
    let policy = Policy { first_backoff: Duration::from_millis(1), ..Policy::UNAVAILABLE };
    assert_eq!(attempts(policy, Error::unavailable("away")).await.len(), 6);
    assert_eq!(attempts(policy, Error::internal("broken")).await.len(), 4);
}

#[tokio::test]
async fn a_retry_is_never_sooner_than_asked() {
    let asked = QUICK.first_backoff * 10;
    let times = attempts(QUICK, Error::unavailable("busy").retry_after(asked)).await;
    assert_eq!(times.len(), 3);
    assert!(times[1] - times[0] >= asked && times[2] - times[1] >= asked, "{times:?}");

    let too_long = Error::unavailable("busy").retry_after(QUICK.max_backoff * 2);
    assert_eq!(attempts(QUICK, too_long).await.len(), 1);
}

#[tokio::test]
async fn no_retry_outlasts_its_request() {
    let deadline = tokio::time::Instant::now() + PATIENT.first_backoff / 2;
    let retried = attempts(PATIENT, Error::unavailable("away"));
    assert_eq!(Origin::current().run("test", Some(deadline), retried).await.len(), 1);
}

#[tokio::test]
async fn a_caller_who_meets_an_open_breaker_waits_for_the_probe() {
    let policy = Policy { retries: 1, first_backoff: Duration::from_millis(300), ..PATIENT };
    let breaker = Breaker::new("the device", policy);
    for _ in 0..3 {
        assert!(admits(&breaker, away()).await);
    }
    breaker.retrying(|| async { Result::<()>::Ok(()) }).await.unwrap();
}

#[tokio::test]
async fn being_rate_limited_opens_no_breaker() {
    let breaker = Breaker::new("the device", PATIENT);
    for _ in 0..10 {
        assert!(admits(&breaker, Err(Error::new(Code::RateLimited, "slow down"))).await);
    }
}
