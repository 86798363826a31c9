//! What the runs do through the API. Between them, they reach every step.

mod apps;
mod clusters;
mod fleet;
mod walls;

use std::sync::Arc;

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    ground::{Ground, HOST, MACHINES},
    plot::Plot,
    saboteur::SABOTAGED,
};

const ALLOCATE: &str = "/api/baremetal-manager/allocate";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scenario {
    Onboarding,
    /// An onboarding that is torn down, because this step fails once it has acted.
    FailedOnboarding(&'static str),
    /// An order finds no machine.
    RefusedOrder,
    /// A machine is registered, leased, drained and cleaned.
    Lease,
    /// The same, after a first machine has failed to deploy.
    Substitution,
    /// A project is deleted together with its node.
    ProjectDeletion,
    /// So is a tenant.
    TenantDeletion,
    /// A machine is tested, approved, cordoned, maintained and retired.
    Upkeep,
    /// A node is rebooted and reinstalled.
    Operations,
    /// A release works on one node and fails on the next.
    Rollout,
    /// A VPC is linked and unlinked.
    Vpc,
    /// A directory is sized, an order is refused, and a volume is made, lent and destroyed.
    Storage,
    /// A volume is torn down, because its creation fails once it has acted.
    FailedVolume,
    /// A cluster is registered, and deleted before its agent has come.
    Adoption,
    /// An instance is launched, stopped and decommissioned.
    App,
    /// A Slurm cluster is built, upgraded, scaled down and deleted.
    Cluster,
}

impl Scenario {
    /// The cheapest first.
    pub const ALL: [Self; 18] = [
        Self::RefusedOrder,
        Self::Adoption,
        Self::Onboarding,
        Self::FailedOnboarding("network-manager/ufm/CREATING_PARTITION"),
        Self::FailedOnboarding("storage-plugin/directories/CREATING_NODEMAP"),
        Self::FailedOnboarding("orbiter-auth/tenants/OPENING_ACCOUNT"),
        Self::Vpc,
        Self::Storage,
        Self::FailedVolume,
        Self::Lease,
        Self::Substitution,
        Self::ProjectDeletion,
        Self::TenantDeletion,
        Self::Upkeep,
        Self::Operations,
        Self::Rollout,
        Self::App,
        Self::Cluster,
    ];
    pub const USUAL: [Self; 2] = [Self::Onboarding, Self::Lease];

    pub fn failing_step(self) -> Option<&'static str> {
        match self {
            Self::FailedOnboarding(step) => Some(step),
            Self::FailedVolume => Some("storage-plugin/volumes/CREATING"),
            _ => None,
        }
    }
}

/// Ends when the run has settled, or waits where an operator can see why.
pub async fn play(ground: &Ground, plot: &Arc<Plot>) {
    let Some(scenario) = plot.scenario else { return };
    let tenant = match scenario {
        Scenario::TenantDeletion
        | Scenario::Rollout
        | Scenario::Vpc
        | Scenario::Storage
        | Scenario::FailedVolume => &plot.name,
        _ => HOST,
    };
    let run = Run { ground, plot, name: &plot.name, tenant };
    let _: Course<()> = match scenario {
        Scenario::Onboarding => run.onboard("ACTIVE").await,
        Scenario::FailedOnboarding(_) => run.onboard("FAILED").await,
        Scenario::RefusedOrder => run.order_in_vain().await,
        Scenario::Lease => run.lease(&[]).await,
        Scenario::Substitution => run.lease(&["deploy"]).await,
        Scenario::ProjectDeletion => run.delete_project().await,
        Scenario::TenantDeletion => run.delete_tenant().await,
        Scenario::Upkeep => run.keep_up().await,
        Scenario::Operations => run.operate().await,
        Scenario::Rollout => run.roll_out().await,
        Scenario::Vpc => run.link_and_unlink().await,
        Scenario::Adoption => run.adopt_cluster().await,
        Scenario::App => run.run_app().await,
        Scenario::Cluster => run.run_cluster().await,
        Scenario::Storage => run.use_storage().await,
        Scenario::FailedVolume => run.make_volume("FAILED").await.map(drop),
    };
}

struct Run<'a> {
    ground: &'a Ground,
    plot: &'a Arc<Plot>,
    name: &'a str,
    /// Where its project lies.
    tenant: &'a str,
}

/// A lasting failure has taken the run off its course, to somewhere that it may stay.
struct Derailed;

type Course<T> = Result<T, Derailed>;

impl Run<'_> {
    async fn onboard(&self, expected: &str) -> Course<()> {
        self.ground.post("/api/tenants", json!({"tenant_id": self.name, "name": self.name})).await;
        self.expect(&format!("/api/tenants/{}", self.name), expected, &["ACTIVE", "FAILED"]).await
    }

    async fn order_in_vain(&self) -> Course<()> {
        self.prepare().await;
        let answer = self.ground.ask(Method::POST, ALLOCATE, self.order()).await;
        assert_eq!(answer.code().as_deref(), Some("NO_CAPACITY"), "{}", self.plot);
        Ok(())
    }

    /// The machines with `faults` come first in line.
    async fn lease(&self, faults: &[&str]) -> Course<()> {
        self.prepare().await;
        let mut machines = Vec::new();
        for fault in faults.iter().chain(&["none"]) {
            machines.push(self.register(fault).await?);
        }
        let node = self.use_node().await;
        // However the node fared, its machines must come to rest.
        let (sound, faulty) = machines.split_last().unwrap();
        let at_rest = ["AVAILABLE", "QUARANTINED"];
        if node.is_ok() || !self.is_still_leased(sound).await {
            self.expect(sound, "AVAILABLE", &at_rest).await?;
        }
        let node_id = node?;
        for machine in faulty {
            self.expect(machine, "QUARANTINED", &at_rest).await?;
        }
        // Under siege, nothing may be sent at all.
        let is_besieged = self.ground.saboteur.is_besieging();
        let is_dead = |letters: &Value| is_besieged || letters.to_string().contains(&node_id);
        self.ground.watch(self.plot, "/api/alerts/dead-letters?page_size=1000", is_dead).await;
        Ok(())
    }

    /// A node that cannot let go of its machine has said so itself.
    async fn is_still_leased(&self, machine: &str) -> bool {
        self.ground.watch(self.plot, machine, |_| true).await["state"] == "LEASED"
    }

    async fn delete_project(&self) -> Course<()> {
        self.delete(&format!("/api/tenants/{}/projects/{}", self.tenant, self.name)).await
    }

    async fn delete_tenant(&self) -> Course<()> {
        self.onboard("ACTIVE").await?;
        self.delete(&format!("/api/tenants/{}", self.tenant)).await
    }

    /// Gives the owner at `path` a node first.
    async fn delete(&self, path: &str) -> Course<()> {
        self.prepare().await;
        self.register("none").await?;
        self.start_node().await?;
        let cascade = format!("{path}?cascade=true");
        self.ground.ask(Method::DELETE, &cascade, Value::Null).await.json::<Value>().unwrap();
        self.expect(path, "DELETED", &["ACTIVE"]).await
    }

    async fn use_node(&self) -> Course<String> {
        let id = self.start_node().await?;
        let node = format!("/api/baremetal-manager/{id}");
        self.ground.post(&format!("{node}/release"), json!({"drain": true})).await;
        self.expect(&format!("{node}/status"), "RELEASED", &[]).await?;
        Ok(id)
    }

    async fn start_node(&self) -> Course<String> {
        let order = self.ground.ask(Method::POST, ALLOCATE, self.order()).await;
        if !order.is_success() {
            return self.derail(&order.text);
        }
        let id = order.json::<Value>().unwrap()["node_id"].as_str().unwrap().to_owned();
        self.ground.saboteur.assign(&id, self.plot);
        self.expect(&format!("/api/baremetal-manager/{id}/status"), "ACTIVE", &["FAILED"]).await?;
        Ok(id)
    }

    /// A flavor of its own keeps the run's machines from the other runs.
    async fn prepare(&self) {
        let project = json!({"project_id": self.name, "name": self.name});
        self.ground.post(&format!("/api/tenants/{}/projects", self.tenant), project).await;
        let flavor = json!({"gpu_model": "H100", "gpu_count": 8, "vcpus": 224, "memory_gb": 2048});
        let path = format!("/api/baremetal-manager/flavors/{}", self.name);
        self.ground.ask(Method::PUT, &path, flavor).await.json::<Value>().unwrap();
    }

    /// Gives the machine's path. Its burn-in is spared, so that its teardown is first harmed with a
    /// tenant on it.
    async fn register(&self, fault: &str) -> Course<String> {
        let (ground, spare) = (self.ground, self.ground.take_spare());
        let id = spare["machine_id"].as_str().unwrap();
        ground.saboteur.spare(id, !ground.saboteur.is_besieging());
        let path = self.enter(&spare).await;
        ground.post(&format!("{path}/approve"), json!({})).await;
        self.expect(&path, "AVAILABLE", &["QUARANTINED"]).await?;
        ground.saboteur.spare(id, false);
        ground.site.sim.break_machine(id, fault).await.unwrap();
        Ok(path)
    }

    async fn enter(&self, spare: &Value) -> String {
        let (mut machine, id) = (spare.clone(), spare["machine_id"].as_str().unwrap());
        machine["flavor"] = self.name.into();
        self.ground.saboteur.assign(id, self.plot);
        self.ground.post(MACHINES, json!({"machines": [machine]})).await;
        format!("{MACHINES}/{id}")
    }

    fn order(&self) -> Value {
        json!({
            "flavor": self.name, "os_image": "ubuntu-24.04",
            "tenant_id": self.tenant, "project_id": self.name,
        })
    }

    /// Waits for a resource to be in the `expected` state or one of the `others`, or to show that it
    /// is held up by the sabotage in a phase that has no other way out.
    async fn expect(&self, path: &str, expected: &str, others: &[&str]) -> Course<()> {
        // A writer that fails as a whole leaves no word in the records, which just name its fabric.
        let cause = if self.ground.saboteur.is_besieging() { "fabric" } else { SABOTAGED };
        let is_at_rest = |resource: &Value| {
            let state = resource["state"].as_str().unwrap();
            state == expected || others.contains(&state) || is_held_up(resource, cause)
        };
        let resource = self.ground.watch(self.plot, path, is_at_rest).await;
        if ["FAILED", "QUARANTINED"].contains(&resource["state"].as_str().unwrap()) {
            assert_ne!(resource["reason"], "", "{} gives no reason: {resource:#}", self.plot);
        }
        if resource["state"] == expected { Ok(()) } else { self.derail(&resource.to_string()) }
    }

    fn derail<T>(&self, found: &str) -> Course<T> {
        let is_excused = self.ground.saboteur.may_derail(self.plot);
        assert!(is_excused, "{} went wrong: {found}", self.plot);
        Err(Derailed)
    }
}

/// Only teardown, and a change to what may hold data, never give up. Any other phase must be left, if only at its deadline.
fn is_held_up(resource: &Value, cause: &str) -> bool {
    const ENDLESS: [&str; 18] = [
        "STOPPING",
        "DECOMMISSIONING",
        "CHANGING",
        "UPGRADING",
        "DEREGISTERING",
        "RELEASING",
        "ADJUSTING",
        "WITHDRAWING",
        "WITHDRAWN",
        "DESTROYING",
        "EVICTING",
        "RETURNING_QUOTA",
        "DISCARDING_ACCOUNT",
        "CLOSING_ACCOUNT",
        "RELEASING_NODES",
        "REMOVING_DIRECTORY",
        "REMOVING_NETWORK",
        "REMOVING_REALM",
    ];
    let (is_endless, obstacle) = match resource["phase"].as_str() {
        Some(phase) => (ENDLESS.contains(&phase), &resource["progress"]["waiting_for"]),
        // A project shows no phase.
        None => (resource["state"] == "DELETING", &resource["reason"]),
    };
    is_endless && obstacle.as_str().unwrap().contains(cause)
}
