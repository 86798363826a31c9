//! A site with real resources for the matrix to aim at.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use super::{
    things::{Kind, Things},
    wire::Wire,
};
use crate::harness::{Api, Stack, Tenant, eventually, text};

/// One for each allowed order and release, and some to spare.
const MACHINES: u32 = 36;
const QUICK_DEAD_LETTERS: &str =
    "alert-relay.portal = { first_backoff = '10ms', max_backoff = '20ms' }";

pub struct World {
    pub stack: Stack,
    pub wire: Wire,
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
        let stack = Stack::start(MACHINES, QUICK_DEAD_LETTERS).await;
        stack.break_device("portal", "down").await;
        let claims = json!({"sub": "operator", "roles": ["Platform Super Admin"]});
        let operator_token = stack.token("platform", claims).await;
        let mut world = Self {
            wire: Wire::default(),
            operator: stack.portal().bearing(&operator_token),
            operator_token,
            stack,
            victim: Things::default(),
            neighbour: Things::default(),
            rival: Things::default(),
        };

        let (target, other) = tokio::join!(world.onboard("the-victim"), world.onboard("the-rival"));
        (world.victim, world.neighbour, world.rival) = tokio::join!(
            world.furnish(&target, "research", "main-project"),
            world.furnish(&target, "teaching", "next-project"),
            world.furnish(&other, "marketing", "main-project"),
        );
        // The neighbour's letter is awaited too, or it could arrive between two snapshots.
        world.victim = world.spare(Kind::DeadLetter).await;
        world.dead_letter(&world.neighbour).await;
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

    /// A tenant, with all that its projects share.
    async fn onboard(&self, id: &str) -> Things {
        let mut things = Things::default();
        let tenant = self.stack.onboard(id, json!({})).await.record;
        things.learn(Kind::Tenant, &tenant);
        things.set(Kind::Network, text(&tenant["default_network_id"]));
        let directory = self.operator.get(&format!("/api/storage/tenant/{id}")).await;
        things.learn(Kind::Directory, &directory.expect(200));
        for kind in [Kind::Person, Kind::Operator, Kind::Appointment] {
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

        let node = self.operator.await_node(&self.order(&things).await, "ACTIVE").await;
        for kind in [Kind::Order, Kind::Node, Kind::Machine] {
            things.learn(kind, &node);
        }
        let tenant_id = &things[Kind::Tenant];
        for path in ["/api/metering/export/csv", "/api/audit/records"] {
            let path = format!("{path}?tenant_id={tenant_id}");
            eventually(&format!("the node to show in {path}"), || async {
                self.operator.get(&path).await.text.contains(&things[Kind::Node]).then_some(())
            })
            .await;
        }
        things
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
            Kind::Node => self.order(things).await,
            Kind::DeadLetter => self.dead_letter(things).await,
            Kind::Network | Kind::Directory | Kind::Order | Kind::Machine => {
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
    async fn dead_letter(&self, at: &Things) -> Value {
        eventually("a dead letter", || async {
            let letters = self.operator.items("/api/alerts/dead-letters").await;
            letters.into_iter().find(|letter| letter["resource_id"] == at[Kind::Node])
        })
        .await
    }
}
