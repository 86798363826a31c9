//! Pools the replicas' counts in Redis.

use std::{convert::Infallible, mem, time::Duration};

use anyhow::Context;
use domain::TenantId;
use mesh::retry::Policy;
use redis::{AsyncConnectionConfig, Client, RedisResult, aio::MultiplexedConnection};
use tokio::time::sleep;

use super::Limiter;
use crate::Redis;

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

/// Deletes all that Redis holds of one tenant, and says how many keys that were. Each key starts
/// with its owner, and no id holds a colon or a wildcard.
pub async fn purge(redis: &Redis, tenant_id: &TenantId) -> anyhow::Result<usize> {
    let client = redis.client()?.context("the setting `redis.url` is missing")?;
    let mut connection =
        client.get_multiplexed_async_connection().await.context("cannot reach Redis")?;
    let (mut cursor, mut deleted) = (0_u64, 0);
    loop {
        let mut scan = redis::cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(format!("tenant:{tenant_id}:*")).arg("COUNT").arg(1000);
        let (next, keys): (u64, Vec<String>) = scan.query_async(&mut connection).await?;
        if !keys.is_empty() {
            deleted += redis::cmd("UNLINK").arg(keys).query_async::<usize>(&mut connection).await?;
        }
        if next == 0 {
            return Ok(deleted);
        }
        cursor = next;
    }
}
