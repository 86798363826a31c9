//! What callers see while one dependency is down. `docs/availability.md` has the same table.

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use mongodb::bson::{Document, doc};
use serde_json::{Value, json};

use crate::harness::{Api, Stack, Tenant, eventually, text};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ask {
    Status,
    /// With a token that the edge has not seen yet.
    StatusAsStranger,
    Order,
    Quota,
    TenantState,
    DeadLetters,
    Clusters,
}
use Ask::*;

const ASKS: [Ask; 7] = [Status, StatusAsStranger, Order, Quota, TenantState, DeadLetters, Clusters];

/// What is answered with a 503 while each is down. All the rest must work.
const REFUSED: [(&str, &[Ask]); 10] = [
    ("compass-orchestrator", &[Clusters]),
    ("site-manager", &[]),
    ("storage-plugin", &[]),
    ("network-manager", &[Order]),
    ("orbiter-metering", &[Order, Quota]),
    ("alert-relay", &[DeadLetters]),
    ("baremetal-manager", &[Status, StatusAsStranger, Order]),
    ("orbiter-auth", &[StatusAsStranger, TenantState]),
    ("mongodb", &[Status, StatusAsStranger, Order, Clusters]),
    ("postgres", &[StatusAsStranger, Order, Quota, TenantState, DeadLetters]),
];

fn unique() -> String {
    domain::EventId::generate().to_string()
}

struct Caller<'a> {
    stack: &'a Stack,
    tenant: &'a Tenant,
    node: &'a Value,
}

impl Caller<'_> {
    /// The edge keeps a passport for most of a minute from a token's first use.
    async fn newcomer(&self) -> Api {
        let claims = json!({"roles": ["Platform Super Admin"], "jti": unique()});
        self.stack.caller("platform", claims).await
    }

    async fn refused(&self, api: &Api) -> Vec<Ask> {
        let refusals = ASKS.map(async |ask| self.is_refused(api, ask).await.then_some(ask));
        join_all(refusals).await.into_iter().flatten().collect()
    }

    async fn is_refused(&self, api: &Api, ask: Ask) -> bool {
        let status = format!("/api/baremetal-manager/{}/status", text(&self.node["node_id"]));
        let answer = match ask {
            Status => api.get(&status).await,
            StatusAsStranger => {
                let claims = json!({"domain_id": "acme", "roles": ["Tenant Administrator"], "jti": unique()});
                self.stack.caller("acme", claims).await.get(&status).await
            }
            Order => api.post(Tenant::ALLOCATE, &self.tenant.body(json!({}))).await,
            Quota => api.get("/api/metering/quota/acme").await,
            TenantState => api.get("/api/tenants/acme").await,
            Clusters => api.get("/api/orbiter/clusters").await,
            DeadLetters => api.get("/api/alerts/dead-letters").await,
        };
        if answer.status >= 300 {
            answer.refused(503, "UNAVAILABLE", "");
            assert!(answer.header("retry-after").is_some());
        }
        answer.status == 503
    }
}

#[tokio::test]
async fn an_outage_refuses_only_what_needs_the_dependency_and_heals_by_itself() {
    let stack = Stack::start(48, "").await;
    let tenant = stack.onboard("acme", json!({})).await;
    let node = tenant.active_node(json!({})).await;
    let caller = Caller { stack: &stack, tenant: &tenant, node: &node };
    let await_recovery = async |api: &Api| {
        for ask in ASKS {
            eventually("a call to work", || async {
                (!caller.is_refused(api, ask).await).then_some(())
            })
            .await;
        }
        for node in tenant.nodes().await {
            tenant.admin.await_node(&node, "ACTIVE").await;
        }
    };

    for (dependency, refused) in REFUSED {
        let api = caller.newcomer().await;
        assert_eq!(caller.refused(&api).await, []);
        let outage = stack.take_down(dependency);
        assert_eq!(caller.refused(&api).await, refused, "without {dependency}");
        outage.end().await;
        await_recovery(&api).await;
    }

    let devices = ["maas", "ndfc", "ufm", "lustre", "keycloak", "portal"];
    join_all(devices.map(|device| stack.break_device(device, "down"))).await;
    let api = caller.newcomer().await;
    assert_eq!(caller.refused(&api).await, [], "without any device");
    join_all(devices.map(|device| stack.break_device(device, "none"))).await;
    await_recovery(&api).await;

    let nodes = tenant.nodes().await;
    for node in &nodes {
        stack.await_webhooks(text(&node["node_id"]), 1).await;
    }
    eventually("refused orders to return their quota", || async {
        (tenant.quota().await["nodes"]["used"] == nodes.len()).then_some(())
    })
    .await;
}

#[tokio::test]
async fn orders_that_pile_up_are_shed_and_leave_no_quota_behind() {
    let stack = Stack::start(1, "").await;
    let tenant = stack.onboard("acme", json!({})).await;

    // While it is frozen, no admission ends.
    let frozen = stack.inner.pause("orbiter-metering").await.unwrap();
    let order = || tenant.order(json!({"count": 2}));
    let mut orders: FuturesUnordered<_> = (0..257).map(|_| order()).collect();
    let first = orders.next().await.unwrap();
    drop(frozen);
    first.refused(503, "UNAVAILABLE", "too many orders at once");
    assert!(first.header("retry-after").is_some());

    while let Some(answer) = orders.next().await {
        assert!([409, 503].contains(&answer.status), "{answer:?}");
    }
    eventually("the quota to return", || async {
        (tenant.quota().await["nodes"]["used"] == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn orders_that_wait_for_another_replica_keep_their_places() {
    let stack = Stack::start(1, "").await;
    let tenant = stack.onboard("acme", json!({})).await;

    // What a replica does while it chooses machines.
    let settings = stack.settings("baremetal-manager");
    let mongo = mongodb::Client::with_uri_str(text(&settings["database"]["url"])).await.unwrap();
    let flavors = mongo.default_database().unwrap().collection::<Document>("flavors");
    let mut rival = mongo.start_session().await.unwrap();
    rival.start_transaction().await.unwrap();
    let turn = flavors.update_one(doc! {"name": "h100-8"}, doc! {"$inc": {"turns": 1_i64}});
    assert_eq!(turn.session(&mut rival).await.unwrap().modified_count, 1);

    let mut orders = Vec::new();
    for waiting in 1..=24 {
        let (api, body) = (tenant.admin.clone(), tenant.body(json!({})));
        orders.push(tokio::spawn(async move { api.post(Tenant::ALLOCATE, &body).await.status }));
        // On a slow computer, the first order stops waiting before the last is placed.
        let has_given_up = || orders[0].is_finished();
        eventually("the order to reserve its quota", || async {
            (has_given_up() || tenant.quota().await["nodes"]["used"] == waiting).then_some(())
        })
        .await;
        if has_given_up() {
            break;
        }
    }
    rival.abort_transaction().await.unwrap();

    let statuses: Vec<_> = join_all(orders).await.into_iter().map(Result::unwrap).collect();
    let served = statuses.strip_prefix(&[503]).unwrap_or(&statuses);
    assert_eq!(served[0], 202, "the only machine went to a later order: {statuses:?}");
    assert!(!served[1..].contains(&202), "{statuses:?}");
}
