//! A site with real resources for the matrix to aim at.

mod apps;

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use super::{
    callers::{self, Role},
    cases,
    peers::Outsiders,
    things::{Fields, Kind, Things},
    wire::Wire,
};
use crate::{
    harness::{Api, Stack, Tenant, alerts::alert, cluster::CLUSTERS, eventually, text},
    sites::suite::client::{Listener, new_uuid},
};

/// One for each allowed order and release, and some to spare.
const MACHINES: u32 = 72;
/// Dead letters come soon, and no reading of usage passes for a change.
const SETTINGS: &str = "
alert-relay.portal = { first_backoff = '10ms', max_backoff = '20ms' }
alert-relay.delivery = { first_backoff = '10ms', max_backoff = '20ms', probe_every = '1h' }
storage-plugin.storage.measure_every = '1h'
prometheus = true
";

pub struct World {
    pub stack: Stack,
    pub wire: Wire,
    pub sites: Listener,
    pub outsiders: Outsiders,
    pub operator_token: String,
    pub operator: Api,
    pub victim: Things,
    /// Another project of the victim's tenant, in another organization.
    pub neighbour: Things,
    /// Another tenant. Its project has the same id as the victim's.
    pub rival: Things,
}

/// A name that nothing has yet.
pub fn fresh() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("fresh-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

impl World {
    pub async fn build() -> Self {
        let stack = Stack::start(MACHINES, SETTINGS).await;
        stack.break_device("portal", "down").await;
        let claims = json!({"sub": "operator", "roles": ["Platform Super Admin"]});
        let operator_token = stack.token("platform", claims).await;
        let mut world = Self {
            wire: Wire::default(),
            sites: Listener::of(&stack, "site-manager").await,
            outsiders: Outsiders::default(),
            operator: stack.portal().bearing(&operator_token),
            operator_token,
            stack,
            victim: Things::default(),
            neighbour: Things::default(),
            rival: Things::default(),
        };

        let (target, other) = tokio::join!(
            world.onboard("the-victim", "north-racks"),
            world.onboard("the-rival", "south-racks")
        );
        (world.victim, world.neighbour, world.rival) = tokio::join!(
            world.furnish(&target, "research", "main-project"),
            world.furnish(&target, "teaching", "next-project"),
            world.furnish(&other, "marketing", "main-project"),
        );
        world.roll_out().await;
        world.link().await;
        world.outsiders = Outsiders::of(&world).await;
        world
    }

    /// A token from the realm of `home`'s tenant.
    pub async fn token(&self, home: &Things, mut claims: Value) -> String {
        claims["domain_id"] = home[Kind::Tenant].into();
        self.stack.token(&home[Kind::Tenant], claims).await
    }

    /// The victim's things, with one of them replaced by a new one.
    pub async fn spare(&self, kind: Kind) -> Things {
        let mut things = self.victim.clone();
        self.add(&mut things, kind).await;
        things
    }

    pub async fn await_rest(&self, at: &Things) {
        let read = async |part| {
            self.operator
                .get(&format!("/api/baremetal-manager/{}/{part}", &at[Kind::Node]))
                .await
                .expect(200)
        };
        eventually("the node to rest", || async {
            let node = read("status").await;
            let is_reachable =
                node["powered_off"] == true || read("agent").await["connected"] == true;
            (node["operation"] == "NONE" && is_reachable).then_some(())
        })
        .await;
    }

    /// By the victim's project, whose administrator may otherwise not change the network.
    async fn link(&self) {
        let token = callers::token(self, &self.victim, "linker", Role::CellAdmin).await;
        let mut vpc = cases::vpc();
        vpc["tenant_id"] = self.victim[Kind::Tenant].into();
        self.stack
            .portal()
            .bearing(&token)
            .post("/api/network-manager/vpc", &vpc)
            .await
            .expect(202);
        let path = format!("/api/network-manager/networks/{}", &self.victim[Kind::Network]);
        self.operator.until(&path, |network| network["firewall"]["state"] == "ACTIVE").await;
    }

    async fn roll_out(&mut self) {
        self.await_rest(&self.victim).await;
        let path = self.operator.start_rollout(&self.stack.publish("2", b"a release")).await;
        let rollout = self.operator.await_rollout(&path).await;
        for things in [&mut self.victim, &mut self.neighbour, &mut self.rival] {
            things.learn(Kind::Rollout, &rollout);
        }
    }

    /// A tenant with all that its projects share, and a provider with a site.
    async fn onboard(&self, id: &str, provider: &str) -> Things {
        let mut things = Things::default();
        let tenant = self.stack.onboard(id, json!({})).await.record;
        things.learn(Kind::Tenant, &tenant);
        things.set(Kind::Network, text(&tenant["default_network_id"]));
        let directory = self.operator.get(&format!("/api/storage/tenant/{id}")).await;
        things.learn(Kind::Directory, &directory.expect(200));
        let reservation = format!("/api/baremetal-manager/reservations/{id}/cpu-32");
        self.operator.put(&reservation, &json!({"count": 1})).await.expect(200);
        let top_ups = format!("/api/metering/ledger/{id}/top-ups");
        let paid =
            self.operator.post(&top_ups, &json!({"amount": "1", "reference": "first"})).await;
        for kind in [Kind::Entry, Kind::AmendedEntry] {
            things.set(kind, text(&paid.expect(201)["entry_id"]));
        }
        things.set(Kind::Provider, provider);
        things.learn(Kind::Root, &self.operator.get("/api/pki").await.expect(200)["roots"][0]);
        for kind in [Kind::Person, Kind::Operator, Kind::Appointment, Kind::Site, Kind::Certificate]
        {
            self.add(&mut things, kind).await;
        }
        things
    }

    async fn furnish(&self, tenant: &Things, org_id: &str, project_id: &str) -> Things {
        let mut things = tenant.clone();
        things.set(Kind::Org, org_id);
        things.set(Kind::Project, project_id);
        self.create(&things, "organizations", json!({"org_id": org_id})).await;
        self.create(&things, "projects", json!({"project_id": project_id, "org_id": org_id})).await;
        let membership = json!({
            "principal_id": things[Kind::Person], "project_id": project_id, "roles": ["Cell Viewer"],
        });
        things.learn(Kind::Membership, &self.create(&things, "memberships", membership).await);
        self.add(&mut things, Kind::Key).await;
        self.add(&mut things, Kind::Volume).await;
        self.build_cluster(&mut things).await;

        self.add(&mut things, Kind::Subscription).await;
        let node = self.operator.await_node(&self.order(&things).await, "ACTIVE").await;
        for kind in [Kind::Order, Kind::Node, Kind::Machine] {
            things.learn(kind, &node);
        }
        self.run_an_app(&mut things).await;
        for kind in [Kind::DeadLetter, Kind::OwnLetter, Kind::Alert] {
            self.add(&mut things, kind).await;
        }
        let tenant_id = &things[Kind::Tenant];
        for path in [
            "/api/metering/export/csv?tenant_id=",
            "/api/audit/records?tenant_id=",
            "/api/metrics/gpu/",
            "/api/metering/measured?tenant_id=",
        ] {
            let path = format!("{path}{tenant_id}");
            eventually(&format!("the node to show in {path}"), || async {
                self.operator.get(&path).await.text.contains(&things[Kind::Node]).then_some(())
            })
            .await;
        }
        things
    }

    async fn build_cluster(&self, things: &mut Things) {
        let cluster = self.found(things, "", json!({"flavor": "h100-8", "worker_count": 1})).await;
        things.learn(Kind::Cluster, &cluster);
        things.learn(Kind::Member, &cluster["members"][0]);
        let path = format!("{CLUSTERS}/{}", &things[Kind::Cluster]);
        let is_ready = |addon: &Value| addon["state"] == "READY";
        self.operator
            .until(&path, |it| {
                it["state"] == "ACTIVE" && it["addons"].as_array().unwrap().iter().all(is_ready)
            })
            .await;
        let snapshots = self
            .operator
            .until(&format!("{path}/snapshots"), |it| it["items"][0].is_object())
            .await;
        things.learn(Kind::Snapshot, &snapshots["items"][0]);
    }

    /// Its agent has yet to come.
    pub async fn adopt_cluster(&self, at: &Things) -> Value {
        self.found(at, "/register", cases::kubeconfig()).await
    }

    async fn found(&self, at: &Things, route: &str, mut body: Value) -> Value {
        body["cluster_name"] = fresh().into();
        body.as_object_mut().unwrap().extend(at.fields(&[Kind::Tenant, Kind::Project]));
        self.operator.post(&format!("{CLUSTERS}{route}"), &body).await.expect(202)
    }

    async fn add(&self, things: &mut Things, kind: Kind) {
        let person = async |tenant_id: &str| {
            let body = json!({"tenant_id": tenant_id, "subject": fresh()});
            self.operator.post("/api/principals", &body).await.expect(201)
        };
        let resource = match kind {
            Kind::Tenant => self.stack.onboard(&fresh(), json!({})).await.record,
            Kind::Org => self.create(things, "organizations", json!({"org_id": fresh()})).await,
            Kind::Project => self.create(things, "projects", json!({"project_id": fresh()})).await,
            Kind::Person => person(&things[Kind::Tenant]).await,
            Kind::Operator => person("").await,
            Kind::Membership => {
                self.admit(things, &fresh(), Some(Kind::Project), "Cell Viewer").await
            }
            Kind::Appointment => self.admit(things, &fresh(), None, "Tenant Viewer").await,
            Kind::Account => self.add_account(things, &["GET /api/baremetal-manager/nodes"]).await,
            Kind::Key => {
                Box::pin(self.add(things, Kind::Account)).await;
                self.add_key(things, "API_KEY").await
            }
            Kind::Volume => {
                let mut body = json!({"name": fresh(), "quota_gb": 1});
                body.as_object_mut().unwrap().extend(things.fields(&[Kind::Tenant, Kind::Project]));
                let volume = self.operator.post("/api/storage/volumes", &body).await.expect(202);
                let path = format!("/api/storage/volumes/{}", text(&volume["volume_id"]));
                self.operator.await_state(&path, "ACTIVE").await
            }
            Kind::App | Kind::Artifact | Kind::Secret | Kind::Instance | Kind::Operation => {
                self.app_resource(things, kind).await
            }
            Kind::Node => self.order(things).await,
            Kind::Cluster => self.adopt_cluster(things).await,
            Kind::DeadLetter => self.dead_letter(things, "").await,
            Kind::OwnLetter => self.dead_letter(things, &things[Kind::Subscription]).await,
            Kind::Subscription => {
                let mut body = Fields::from_iter(things.fields(&[Kind::Tenant, Kind::Project]));
                body.insert("event_types".into(), json!(["node.active"]));
                self.stack.subscribe(&self.operator, (503, "walls"), body.into()).await
            }
            Kind::Alert => {
                let node = Fields::from_iter(things.fields(&[Kind::Machine, Kind::Node]));
                self.stack
                    .intake()
                    .await
                    .send(&[alert("Walls", &node.into(), Value::Null)])
                    .await
                    .unwrap();
                let own = format!("/api/alerts?name=Walls&node_id={}", &things[Kind::Node]);
                self.operator.until(&own, |it| it["items"][0].is_object()).await["items"][0].take()
            }
            Kind::Site => {
                let body = json!({"site_id": new_uuid(), "provider": things[Kind::Provider]});
                self.operator.post("/api/sites", &body).await.expect(201)
            }
            Kind::Certificate => json!({"certificate_id": self.sites.member().await.1.id()}),
            Kind::Network
            | Kind::Directory
            | Kind::Order
            | Kind::Machine
            | Kind::Member
            | Kind::Snapshot
            | Kind::Rollout
            | Kind::Entry
            | Kind::AmendedEntry
            | Kind::Provider
            | Kind::Root => {
                panic!("a {kind:?} comes only with something else")
            }
        };
        things.learn(kind, &resource);
    }

    /// Gives a membership of `place`, or else of the whole tenant.
    pub async fn admit(
        &self,
        at: &Things,
        subject: &str,
        place: Option<Kind>,
        role: &str,
    ) -> Value {
        let mut body = json!({"subject": subject, "roles": [role]});
        body.as_object_mut().unwrap().extend(at.fields(place.as_slice()));
        self.create(at, "memberships", body).await
    }

    pub async fn add_account(&self, at: &Things, routes: &[&str]) -> Value {
        let body = json!({"name": fresh(), "roles": ["Cell Administrator"], "routes": routes});
        self.create(at, &format!("projects/{}/service-accounts", &at[Kind::Project]), body).await
    }

    pub async fn add_key(&self, at: &Things, kind: &str) -> Value {
        let (project, account) = (&at[Kind::Project], &at[Kind::Account]);
        let keys = format!("projects/{project}/service-accounts/{account}/keys");
        self.create(at, &keys, json!({"kind": kind})).await
    }

    async fn create(&self, at: &Things, collection: &str, body: Value) -> Value {
        let path = format!("/api/tenants/{}/{collection}", &at[Kind::Tenant]);
        self.operator.post(&path, &body).await.expect(201)
    }

    async fn order(&self, at: &Things) -> Value {
        let mut body = json!({"flavor": "h100-8", "os_image": "ubuntu-24.04"});
        body.as_object_mut().unwrap().extend(at.fields(&[Kind::Tenant, Kind::Project]));
        self.operator.post(Tenant::ALLOCATE, &body).await.expect(202)
    }

    /// Waits for the news of the node to die, which it does again after each replay.
    async fn dead_letter(&self, at: &Things, subscription_id: &str) -> Value {
        eventually("a dead letter", || async {
            let letters = self.operator.items("/api/alerts/dead-letters?page_size=1000").await;
            letters.into_iter().find(|letter| {
                letter["resource_id"] == at[Kind::Node]
                    && letter["subscription_id"] == subscription_id
            })
        })
        .await
    }
}
