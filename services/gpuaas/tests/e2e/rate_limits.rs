//! Two edges that share their counts through Redis, whatever becomes of that.

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{Api, BINARY, Stack, eventually, text};

const PER_PRINCIPAL: usize = 100;
const PER_TENANT: usize = 150;
const FLAVORS: &str = "/api/baremetal-manager/flavors";

/// The window outlasts the test, so each step has a principal of its own.
struct Principal<'a> {
    stack: &'a Stack,
    /// The start of its key in Redis.
    owner: String,
    edges: [Api; 2],
}

impl<'a> Principal<'a> {
    async fn new(stack: &'a Stack, realm: &str, mut claims: Value, name: &str) -> Self {
        claims["sub"] = name.into();
        let api = stack.caller(realm, claims).await;
        let edges = [0, 1].map(|index| api.at(&stack.manifest["edges"][index]));
        // Each is recorded by a caller of its own, whose requests count against no limit under test.
        let clerk = json!({"sub": format!("clerk-of-{name}"), "roles": ["Platform Super Admin"]});
        let tenant_id = if realm == "platform" { "" } else { realm };
        let person = json!({"tenant_id": tenant_id, "subject": name});
        let principal =
            stack.caller("platform", clerk).await.post("/api/principals", &person).await;
        let home = if realm == "platform" { realm.to_owned() } else { format!("tenant:{realm}") };
        let owner = format!("{home}:principal:{}", text(&principal.expect(201)["principal_id"]));
        Self { stack, owner, edges }
    }

    async fn operator(stack: &'a Stack, name: &str) -> Self {
        Self::new(stack, "platform", json!({"roles": ["Platform Super Admin"]}), name).await
    }

    async fn member(stack: &'a Stack, name: &str) -> Self {
        let claims = json!({"domain_id": "acme", "roles": ["Tenant Administrator"]});
        Self::new(stack, "acme", claims, name).await
    }

    async fn spend(&self, edge: usize, requests: usize) {
        for _ in 0..requests {
            self.edges[edge].get(FLAVORS).await.expect(200);
        }
    }

    /// How many requests an edge admits before it refuses one for the limit of `whom`.
    async fn exhaust(&self, edge: usize, whom: &str) -> usize {
        for admitted in 0..=PER_PRINCIPAL {
            let answer = self.edges[edge].get(FLAVORS).await;
            if answer.status != 200 {
                answer.refused(429, "RATE_LIMITED", whom);
                return admitted;
            }
        }
        panic!("an edge admitted more than the limit");
    }

    async fn await_count_in_redis(&self, count: usize) {
        eventually("Redis to have the count", || async {
            let keys = redis::cmd("KEYS").arg(format!("{}:*", self.owner)).clone();
            let key = ask::<Vec<String>>(self.stack, &keys).await.pop()?;
            (ask::<usize>(self.stack, redis::cmd("GET").arg(key)).await == count).then_some(())
        })
        .await;
    }

    /// An edge learns the total when it reports a request of its own.
    async fn assert_has_one_limit(&self) {
        assert_eq!(self.exhaust(0, "the caller").await, PER_PRINCIPAL);
        self.await_count_in_redis(PER_PRINCIPAL).await;
        self.spend(1, 1).await;
        self.await_count_in_redis(PER_PRINCIPAL + 1).await;
        assert!(self.exhaust(1, "the caller").await < PER_PRINCIPAL / 2);
    }

    async fn assert_has_a_limit_at_each_edge(&self) {
        for edge in [0, 1] {
            assert_eq!(self.exhaust(edge, "the caller").await, PER_PRINCIPAL);
        }
    }
}

async fn ask<T: redis::FromRedisValue>(stack: &Stack, command: &redis::Cmd) -> T {
    let client = redis::Client::open(text(&stack.settings("edge")["redis"]["url"])).unwrap();
    let patient = redis::AsyncConnectionConfig::new().set_response_timeout(None);
    let connection = client.get_multiplexed_async_connection_with_config(&patient).await;
    command.query_async(&mut connection.unwrap()).await.unwrap()
}

async fn await_sharing(stack: &Stack, shared: bool) {
    let gauge = format!("gpuaas_rate_limits_shared {}", u8::from(shared));
    for edge in ["edge", "edge-2"] {
        eventually(&gauge, || async { stack.metrics(edge).await.contains(&gauge).then_some(()) })
            .await;
    }
}

#[tokio::test]
async fn edges_share_limits_through_redis_and_count_alone_without_it() {
    let limits = format!(
        "edge.rate_limit = {{ per_principal = {PER_PRINCIPAL}, per_tenant = {PER_TENANT}, \
         window = '10years' }}"
    );
    let stack = &Stack::start_replicated(2, 1, &limits).await;
    let acme = json!({"tenant_id": "acme", "name": "Acme"});
    Principal::operator(stack, "founder").await.edges[0]
        .post("/api/tenants", &acme)
        .await
        .expect(202);

    Principal::member(stack, "first-member").await.assert_has_one_limit().await;
    let second = Principal::member(stack, "second-member").await;
    assert!(second.exhaust(1, "the tenant").await < PER_TENANT - PER_PRINCIPAL);

    let keys =
        async |pattern: &str| ask::<Vec<String>>(stack, redis::cmd("KEYS").arg(pattern)).await;
    let (all, tenants) = (keys("*").await.len(), keys("tenant:acme:*").await.len());
    assert_eq!(
        all,
        tenants + keys("platform:*").await.len(),
        "a key does not start with its owner"
    );
    let purge = async |tenant_id: &str| {
        let mut command = Command::new(BINARY);
        command
            .args(["purge-cache", tenant_id, "--config"])
            .arg(stack.dir.join("config/edge.toml"));
        String::from_utf8(command.output().await.unwrap().stdout).unwrap()
    };
    assert!(purge("ac").await.starts_with("Deleted 0 keys"));
    eventually("the tenant's keys to go", || async {
        purge("acme").await;
        keys("tenant:*").await.is_empty().then_some(())
    })
    .await;
    assert!(tenants > 0 && keys("platform:*").await.len() >= all - tenants);

    let flushed = Principal::operator(stack, "flushed").await;
    flushed.spend(0, PER_PRINCIPAL / 2).await;
    flushed.await_count_in_redis(PER_PRINCIPAL / 2).await;
    ask::<()>(stack, &redis::cmd("FLUSHALL")).await;
    flushed.spend(0, 1).await;
    flushed.await_count_in_redis(1).await;
    assert_eq!(flushed.exhaust(0, "the caller").await, PER_PRINCIPAL / 2 - 1);

    stack.signal("redis", Signal::STOP);
    Principal::operator(stack, "frozen").await.assert_has_a_limit_at_each_edge().await;
    await_sharing(stack, false).await;
    stack.signal("redis", Signal::CONT);
    await_sharing(stack, true).await;

    let outage = stack.take_down("redis");
    Principal::operator(stack, "stopped").await.assert_has_a_limit_at_each_edge().await;
    await_sharing(stack, false).await;
    outage.end().await;
    await_sharing(stack, true).await;
    Principal::operator(stack, "recovered").await.assert_has_one_limit().await;
}
