//! Two replicas of every service.

use std::{cell::Cell, collections::BTreeSet, time::Duration};

use domain::Service;
use futures::future::join_all;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Api, Stack, Tenant, eventually, text};

/// Tries one edge, and the other once if that fails, as a portal behind a load balancer would.
struct Portal {
    edges: [Api; 2],
    requests: Cell<usize>,
}

impl Portal {
    async fn send(&self, method: Method, path: &str, body: Value, status: u16) -> Value {
        let number = self.requests.replace(self.requests.get() + 1);
        let attempt = async |turn: usize| {
            let edge = self.edges[turn % 2].with("idempotency-key", &number.to_string());
            let body = if body.is_null() { String::new() } else { body.to_string() };
            edge.try_send(method.clone(), path, body).await
        };
        match attempt(number).await {
            Ok(answer) if answer.status < 500 => answer.expect(status),
            first => match attempt(number + 1).await {
                Ok(answer) if answer.status == status => answer.expect(status),
                second => panic!("{method} {path} failed twice:\n{first:?}\n{second:?}"),
            },
        }
    }

    async fn get(&self, path: &str) -> Value {
        self.send(Method::GET, path, Value::Null, 200).await
    }

    /// Takes one node from its order to its end.
    async fn lease(&self, tenant: &Tenant) {
        let order = self.send(Method::POST, Tenant::ALLOCATE, tenant.body(json!({})), 202).await;
        let node = format!("/api/baremetal-manager/{}", text(&order["node_id"]));
        let await_state = async |state: &str| {
            eventually(&format!("{node} to be {state}"), || async {
                (self.get(&format!("{node}/status")).await["state"] == state).then_some(())
            })
            .await;
        };
        await_state("ACTIVE").await;
        self.send(Method::POST, &format!("{node}/release"), json!({"drain": true}), 202).await;
        await_state("RELEASED").await;
    }
}

fn replicas_of(service: Service) -> [String; 2] {
    [service.to_string(), format!("{service}-2")]
}

#[tokio::test]
async fn a_rolling_restart_of_every_service_fails_no_request_that_is_retried_once() {
    let stack = Stack::start_replicated(2, 12, "").await;
    let tenant = stack.onboard("rolling", json!({})).await;
    let edges = [0, 1].map(|index| tenant.admin.at(&stack.manifest["edges"][index]));
    let portal = Portal { edges, requests: Cell::new(0) };
    let (done, leases) = (Cell::new(false), Cell::new(0));

    let lease_on = async || {
        while !done.get() {
            portal.lease(&tenant).await;
            leases.update(|count| count + 1);
        }
    };
    let read_on = async {
        while !done.get() {
            portal.get("/api/tenants/rolling").await;
            portal.get("/api/metering/quota/rolling").await;
            portal.get("/api/baremetal-manager/nodes?tenant_id=rolling&page_size=1").await;
        }
    };
    let roll = async {
        for &service in Service::ALL {
            let before = leases.get();
            for replica in replicas_of(service) {
                stack.restart(&replica, Signal::TERM).await;
            }
            eventually("a lease to end", || async { (leases.get() > before).then_some(()) }).await;
        }
        done.set(true);
    };
    tokio::join!(join_all([lease_on(), lease_on(), lease_on()]), read_on, roll);

    let nodes = tenant.nodes().await;
    assert_eq!(nodes.len(), leases.get(), "a retried order was taken twice");
    tenant.assert_holds_nothing().await;
    for node in &nodes {
        stack.await_webhooks(text(&node["node_id"]), 2).await;
    }
}

/// Each replica chooses from what its last batch left, of which the other has taken some since.
#[tokio::test]
async fn a_stream_of_orders_over_both_replicas_takes_every_machine_once() {
    let stack = Stack::start_replicated(2, 30, "").await;
    let tenant = stack.onboard("stream", json!({})).await;
    let client = async |_| {
        let mut machines = Vec::new();
        for _ in 0..5 {
            let order = tenant.order(json!({})).await.expect(202);
            machines.push(text(&order["nodes"][0]["machine_id"]).to_owned());
        }
        machines
    };
    assert_eq!(BTreeSet::from_iter(join_all((0..6).map(client)).await.concat()).len(), 30);
    tenant.order(json!({})).await.refused(409, "NO_CAPACITY", "h100-8");
}

#[tokio::test]
async fn calls_spread_over_replicas_and_avoid_one_that_dies_or_freezes() {
    let stack = Stack::start_replicated(2, 1, "").await;
    let tenant = stack.onboard("spread", json!({})).await;
    let node = tenant.active_node(json!({})).await;
    let status = format!("/api/baremetal-manager/{}/status", text(&node["node_id"]));
    let await_only_answers = async || {
        eventually("calls to avoid the replica", || async {
            let reads = join_all((0..4).map(|_| tenant.admin.get(&status)));
            let reads = tokio::time::timeout(Duration::from_secs(2), reads).await.ok()?;
            reads.iter().all(|read| read.status == 200).then_some(())
        })
        .await;
    };
    // A new process counts from zero.
    let await_reads_on = async |replica: &str| {
        eventually("a replica to get reads", || async {
            tenant.admin.get(&status).await;
            stack.admin(replica, "/metrics").await?.contains("NodeService/GetNode").then_some(())
        })
        .await;
    };
    let [first, second] = replicas_of(Service::BaremetalManager);
    await_reads_on(&second).await;

    let outage = stack.take_down(&first);
    await_only_answers().await;
    outage.end().await;
    await_reads_on(&first).await;

    stack.signal(&second, Signal::STOP);
    await_only_answers().await;
    stack.signal(&second, Signal::CONT);
}
