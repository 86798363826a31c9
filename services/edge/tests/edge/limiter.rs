use std::{sync::Arc, time::Duration};

use devstack::testing::{self, eventually};
use edge::{Limiter, RateLimit};

/// Long enough that no test sees a window end.
const DECADE: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

fn limiter(per_principal: u64, per_tenant: u64, window: Duration) -> Arc<Limiter> {
    let (per_principal, per_tenant) = (per_principal.try_into(), per_tenant.try_into());
    let limits = RateLimit {
        per_principal: per_principal.unwrap(),
        per_tenant: per_tenant.unwrap(),
        window,
    };
    Arc::new(Limiter::new(limits).unwrap())
}

fn share(limiter: &Arc<Limiter>, url: &str) {
    let (limiter, redis) = (Arc::clone(limiter), redis::Client::open(url).unwrap());
    tokio::spawn(async move { limiter.share(redis).await });
}

fn admitted(limiter: &Limiter, attempts: usize, principal: &str, tenant: &str) -> usize {
    (0..attempts).filter(|_| limiter.admit(principal, Some(tenant)).is_ok()).count()
}

#[test]
fn principals_share_their_tenants_limit_and_refusals_cost_nothing() {
    let limiter = limiter(3, 5, DECADE);
    assert_eq!(admitted(&limiter, 10, "ann", "acme"), 3);
    assert_eq!(admitted(&limiter, 10, "bob", "acme"), 2);
    assert_eq!(admitted(&limiter, 10, "eve", "other"), 3);
    assert!(limiter.admit("bob", Some("acme")).unwrap_err().detail.contains("the tenant"));
}

#[tokio::test]
async fn the_next_window_admits_again() {
    let limiter = limiter(1, 1, Duration::from_secs(1));
    let limited = std::iter::repeat_with(|| limiter.admit("ann", None)).find_map(Result::err);
    assert_eq!(limited.unwrap().retry_after, Duration::from_secs(1));
    eventually("a new window", || async { limiter.admit("ann", None).ok() }).await;
}

#[tokio::test]
async fn replicas_pool_their_counts_under_keys_that_start_with_the_owner() {
    let url = testing::redis().await;
    let redis =
        redis::Client::open(&*url).unwrap().get_multiplexed_async_connection().await.unwrap();
    let (first, second) = (limiter(10_000, 10_000, DECADE), limiter(10_000, 10_000, DECADE));
    share(&first, &url);
    share(&second, &url);

    assert_eq!(admitted(&first, 10_000, "ann", "acme"), 10_000);
    // Alone, the second would admit far more than this can ask before its deadline.
    eventually("the other replica refuses", || async { second.admit("bob", Some("acme")).err() })
        .await;

    let keys: Vec<String> =
        redis::cmd("KEYS").arg("*").query_async(&mut redis.clone()).await.unwrap();
    assert_eq!(keys.len(), 3);
    for key in keys {
        assert!(key.starts_with("tenant:acme:"), "{key}");
        let lifetime: i64 =
            redis::cmd("TTL").arg(key).query_async(&mut redis.clone()).await.unwrap();
        assert!(lifetime > 0);
    }
}

#[tokio::test]
async fn a_redis_that_never_answers_leaves_the_replica_counting() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let limiter = limiter(3, 5, DECADE);
    share(&limiter, &format!("redis://{}", silent.local_addr().unwrap()));
    let _connection = silent.accept().await.unwrap();
    assert_eq!(admitted(&limiter, 10, "ann", "acme"), 3);
}
