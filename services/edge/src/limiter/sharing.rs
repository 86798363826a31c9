//! Pools the replicas' counts in Redis.

use std::{convert::Infallible, mem, time::Duration};

use mesh::retry::Policy;
use redis::{AsyncConnectionConfig, Client, RedisResult, aio::MultiplexedConnection};
use tokio::time::sleep;

use super::Limiter;

/// The least time between two exchanges, which bounds the load on Redis.
const INTERVAL: Duration = Duration::from_millis(50);
const TIMEOUT: Duration = Duration::from_secs(2);

impl Limiter {
    /// Shares counts with the other replicas until dropped, and outlasts any failure of Redis.
    pub async fn share(&self, redis: Client) -> Infallible {
        let mut failures = 0;
        loop {
            let Err(error) = self.share_until_failure(&redis, &mut failures).await;
            metrics::gauge!("gpuaas_rate_limits_shared").set(0);
            failures += 1;
            if failures == 1 {
                tracing::warn!(%error, "Redis does not answer, so this replica counts alone");
            }
            sleep(Policy::REDIS.backoff(failures)).await;
        }
    }

    async fn share_until_failure(
        &self,
        redis: &Client,
        failures: &mut u32,
    ) -> RedisResult<Infallible> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        let mut connection = redis.get_multiplexed_async_connection_with_config(&config).await?;
        redis::cmd("PING").exec_async(&mut connection).await?;
        metrics::gauge!("gpuaas_rate_limits_shared").set(1);
        loop {
            self.counted.notified().await;
            self.exchange(&mut connection).await?;
            if mem::take(failures) > 0 {
                tracing::info!("rate limits are shared again");
            }
            sleep(INTERVAL).await;
        }
    }

    /// A failed exchange is not repeated: it may have been counted, and too few is the safer error.
    async fn exchange(&self, connection: &mut MultiplexedConnection) -> RedisResult<()> {
        let (number, unshared) = self.take_unshared();
        if unshared.is_empty() {
            return Ok(());
        }
        let lifetime = self.limits.window.as_secs().saturating_mul(2);
        let mut commands = redis::pipe();
        commands.atomic();
        for (owner, requests) in &unshared {
            let key = format!("{owner}:requests:{number}");
            commands.cmd("INCRBY").arg(&key).arg(requests);
            commands.cmd("EXPIRE").arg(&key).arg(lifetime).ignore();
        }
        let totals: Vec<u64> = commands.query_async(connection).await?;

        let mut window = self.window.lock();
        if window.number == number {
            for ((owner, _), total) in unshared.iter().zip(totals) {
                if let Some(count) = window.counts.get_mut(owner) {
                    // Never lower, or a Redis that restarted empty would lift the limit.
                    count.total = count.total.max(total + count.unshared);
                }
            }
        }
        Ok(())
    }

    fn take_unshared(&self) -> (u64, Vec<(String, u64)>) {
        let mut window = self.window.lock();
        let unshared = (window.counts.iter_mut())
            .filter(|(_, count)| count.unshared > 0)
            .map(|(owner, count)| (owner.clone(), mem::take(&mut count.unshared)))
            .collect();
        (window.number, unshared)
    }
}
