//! Rate limits, counted in fixed windows.
//!
//! A request is judged from this replica's memory and never waits for Redis. A background task
//! adds our counts to Redis and brings back the totals of all replicas. Together they can thus
//! overshoot a limit by what they admit between two exchanges, and without Redis each counts alone.

mod sharing;

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::sharing::purge;
use crate::RateLimit;

#[derive(Debug)]
pub struct Limiter {
    limits: RateLimit,
    window: Mutex<Window>,
    counted: Notify,
}

/// Why a request was refused.
#[derive(Debug)]
pub struct Limited {
    pub detail: String,
    /// Until the next window, rounded up to whole seconds.
    pub retry_after: Duration,
}

#[derive(Debug, Default)]
struct Window {
    /// How many windows have passed since the epoch, which all replicas agree on.
    number: u64,
    /// By owner, written as the start of its key in Redis.
    counts: HashMap<String, Count>,
}

#[derive(Debug, Default)]
struct Count {
    /// The requests of every replica, as far as we know.
    total: u64,
    /// Our requests that Redis has not been told of.
    unshared: u64,
}

impl Limiter {
    pub fn new(limits: RateLimit) -> anyhow::Result<Self> {
        anyhow::ensure!(
            !limits.window.is_zero() && limits.window.subsec_nanos() == 0,
            "bad setting `rate_limit.window`: must be a whole number of seconds, at least 1s"
        );
        Ok(Self { limits, window: Mutex::default(), counted: Notify::new() })
    }

    /// Counts a request, unless it is refused: one principal's retries then cost its tenant nothing.
    pub fn admit(&self, principal: &str, tenant_id: Option<&str>) -> Result<(), Limited> {
        let RateLimit { per_principal, per_tenant, window: length } = self.limits;
        let tenant = tenant_id.map(|id| format!("tenant:{id}"));
        let caller = format!("{}:principal:{principal}", tenant.as_deref().unwrap_or("platform"));
        let owners = [
            Some((caller, "caller", per_principal.get())),
            tenant.map(|tenant| (tenant, "tenant", per_tenant.get())),
        ];

        let mut window = self.window.lock();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let (number, elapsed) = (now / length.as_secs(), now % length.as_secs());
        if window.number != number {
            *window = Window { number, counts: HashMap::new() };
        }
        for (owner, who, limit) in owners.iter().flatten() {
            if window.counts.get(owner).is_some_and(|count| count.total >= *limit) {
                let per = humantime::format_duration(length);
                return Err(Limited {
                    detail: format!(
                        "the {who} has reached its limit of {limit} requests per {per}"
                    ),
                    retry_after: length - Duration::from_secs(elapsed),
                });
            }
        }
        for (owner, ..) in owners.into_iter().flatten() {
            let count = window.counts.entry(owner).or_default();
            count.total += 1;
            count.unshared += 1;
        }
        drop(window);
        self.counted.notify_one();
        Ok(())
    }
}
