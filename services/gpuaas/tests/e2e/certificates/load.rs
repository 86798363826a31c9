use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::future::join_all;
use serde_json::{Value, json};

use super::{certificates, pids, read, replace_root};
use crate::harness::{Site, Stack, Tenant, eventually, text};

const ONE_MINUTE: &str = r#"
    [site-manager.lifetimes]
    service = "1m"
    node = "1m"
    server = "1m"
    client = "1m"
"#;

/// Between them, they reach every service.
const READS: [&str; 7] = [
    "/api/tenants/busy",
    "/api/baremetal-manager/nodes?tenant_id=busy",
    "/api/network-manager/networks?tenant_id=busy",
    "/api/storage/tenant/busy",
    "/api/metering/quota/busy",
    "/api/alerts/dead-letters",
    "/api/sites",
];

/// Like a portal that reloads its files every two seconds. Any failure panics.
async fn keep_reading(site: &Site, edge: &Value, count: &AtomicU32) {
    loop {
        let api = site.operator().await;
        let (api, sites) = (api.at(edge), api.at(&site.manifest["sites"]));
        let loaded = Instant::now();
        while loaded.elapsed() < Duration::from_secs(2) {
            let path = READS[count.fetch_add(1, Relaxed) as usize % READS.len()];
            api.get(path).await.expect(200);
            // Paced, so that the other tests get their share of two cores.
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        sites.get("/v1/site").await.expect(200);
    }
}

async fn keep_ordering(site: &Site, tenant: &Tenant, count: &AtomicU32) {
    loop {
        let operator = site.operator().await;
        let order = operator.post(Tenant::ALLOCATE, &tenant.body(json!({}))).await.expect(202);
        settle(site, &order, "ACTIVE").await;
        site.operator().await.release(&order, json!({})).await.expect(202);
        settle(site, &order, "RELEASED").await;
        site.await_webhooks(text(&order["node_id"]), 2).await;
        count.fetch_add(1, Relaxed);
    }
}

/// Unlike `await_node`, it lets no 503 pass.
async fn settle(site: &Site, node: &Value, state: &str) -> Value {
    let path = format!("/api/baremetal-manager/{}/status", text(&node["node_id"]));
    eventually(state, || async { Some(read(site, &path).await).filter(|it| it["state"] == state) })
        .await
}

fn time(value: &Value) -> domain::time::Time {
    text(value).parse().unwrap()
}

/// Until every holder that was there from the start has had this many certificates.
async fn await_generation(site: &Site, node: &str, generation: usize) {
    let has_come = || async {
        // Replicas that renew in the same few seconds are one renewal.
        let mut renewals = BTreeMap::<String, Vec<i64>>::new();
        for it in certificates(site, "")
            .await
            .iter()
            .filter(|it| it["kind"] != "NODE" || text(&it["holder"]).ends_with(node))
        {
            let expiry = time(&it["not_after"]).timestamp();
            renewals.entry(format!("{} {}", it["kind"], it["holder"])).or_default().push(expiry);
        }
        assert_eq!(renewals.len(), domain::Service::ALL.len() + 4, "{renewals:?}");
        let generations = |expiries: &mut Vec<i64>| {
            expiries.sort_unstable();
            expiries.chunk_by(|earlier, later| later - earlier < 20).count()
        };
        Ok(renewals.values_mut().all(|it| generations(it) >= generation).then_some(()))
    };
    loadtest::wait::until("renewals", Duration::from_mins(4), has_come).await.unwrap();
}

#[tokio::test]
async fn one_minute_certificates_and_a_new_root_fail_no_request() {
    let stack = Stack::start_replicated(2, 8, ONE_MINUTE).await;
    let (tenant, started_with) = (stack.onboard("busy", json!({})).await, pids(&stack));
    let held =
        stack.operator().await.post(Tenant::ALLOCATE, &tenant.body(json!({}))).await.expect(202);
    settle(&stack, &held, "ACTIVE").await;

    let [reads, leases] = [(); 2].map(|()| AtomicU32::new(0));
    let edges = stack.manifest["edges"].as_array().unwrap().iter().cycle().take(4);
    let load = async {
        tokio::join!(
            join_all(edges.map(|edge| keep_reading(&stack, edge, &reads))),
            keep_ordering(&stack, &tenant, &leases)
        )
    };
    let life = async {
        await_generation(&stack, text(&held["node_id"]), 4).await;
        replace_root(&stack).await;
        let before = leases.load(Relaxed);
        eventually("two more leases", || async {
            (leases.load(Relaxed) >= before + 2).then_some(())
        })
        .await;
    };
    tokio::select! {
        _ = load => unreachable!("the load never ends"),
        () = life => println!("{reads:?} reads and {leases:?} leases, none failed"),
    }

    // The node's agent has come through it all.
    let draining = stack.operator().await.release(&held, json!({"drain": true})).await.expect(202);
    let released = settle(&stack, &held, "RELEASED").await;
    let drained_in = time(&released["billed_until"]) - time(&draining["progress"]["since"]);
    assert!(drained_in.num_seconds() < 20, "the deadline ended the drain, not the agent");
    assert_eq!(pids(&stack), started_with);
}
