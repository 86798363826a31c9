//! Whatever is ordered, released, granted or broken, no machine ever has a path that its tenant
//! and project were not given. The simulator looks after every single change to a device.

use std::collections::{BTreeSet, HashMap};

use fastrand::Rng;
use futures::future::join_all;
use serde_json::{Value, json};

use super::{VPCS, items, network, volume};
use crate::harness::{Stack, Tenant, eventually, text};

/// Few, so that each machine passes from tenant to tenant.
const MACHINES: u32 = 8;
const ACTS: usize = 40;
const PROJECTS: [&str; 2] = ["main", "other"];
const SETTINGS: &str = "
simulator.delays.slow = '300ms'
network-manager.patrol_every = '2s'
storage-plugin.storage.patrol_every = '2s'
";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_machine_ever_has_a_path_to_another_tenant() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (stack, mut rng) = (Stack::start(MACHINES, SETTINGS).await, Rng::with_seed(seed));
    stack.sim_post("/paths/watch", json!({})).await;
    let customers = ["ac-me", "ac_me", "AC-ME"].map(|id| Customer::arrive(&stack, id, rng.fork()));
    let customers = join_all(join_all(customers).await.into_iter().map(Customer::play)).await;

    let mut rights = Rights::default();
    for customer in &customers {
        let has_settled =
            |node: &Value| ["ACTIVE", "RELEASED", "FAILED"].contains(&text(&node["state"]));
        let nodes = eventually("the nodes to settle", || async {
            Some(customer.tenant.nodes().await).filter(|nodes| nodes.iter().all(has_settled))
        });
        rights.nodes.extend(nodes.await.into_iter().map(|node| (node["node_id"].clone(), node)));
        rights.directories.extend(customer.rights.clone());
        customer.tenant.await_intact().await;
    }
    let seen = stack.sim("/paths/seen").await["items"].take();
    assert_eq!(rights.breaches(&seen), Vec::<&Value>::new(), "with SEED={seed}");

    // The watch saw every kind of path, and machines that changed hands.
    let ways: BTreeSet<_> = items(&seen).iter().map(|path| text(&path["via"])).collect();
    assert_eq!(ways, ["ethernet", "infiniband", "lustre", "nfs"].into());
    let tenancies: BTreeSet<_> = items(&seen)
        .iter()
        .map(|it| (text(&it["from_machine"]), text(&rights.nodes[&it["from_lease"]]["tenant_id"])))
        .collect();
    println!(
        "{} paths of {} nodes, in {} tenancies",
        items(&seen).len(),
        rights.nodes.len(),
        tenancies.len()
    );
    assert!(tenancies.len() > MACHINES as usize, "{tenancies:?}");

    // It also sees a breach that the patrol ends within moments.
    let [victim, intruder] = [0, 1].map(|nth| &customers[nth].anchor);
    stack
        .plant_guid(
            intruder,
            &customers[0].tenant.admin.get(&network(victim, "")).await.expect(200),
        )
        .await;
    assert!(!rights.breaches(&stack.sim("/paths/seen").await["items"]).is_empty());
}

/// A tenant, a project, a directory, and `rw` or `ro`.
type Right = [String; 4];

#[derive(Default)]
struct Rights {
    nodes: HashMap<Value, Value>,
    /// All that was ever asked for.
    directories: BTreeSet<Right>,
}

impl Rights {
    fn breaches<'a>(&self, paths: &'a Value) -> Vec<&'a Value> {
        items(paths).iter().filter(|path| self.allow(path) != Some(true)).collect()
    }

    fn allow(&self, path: &Value) -> Option<bool> {
        let from = self.nodes.get(&path["from_lease"])?;
        let [tenant, project] = ["tenant_id", "project_id"].map(|id| text(&from[id]));
        Some(match text(&path["via"]) {
            "lustre" => path["directory"] == format!("/lustre/{tenant}"),
            "nfs" => {
                let right = [tenant, project, text(&path["directory"]), text(&path["access"])];
                self.directories.contains(&right.map(String::from))
            }
            "infiniband" => self.nodes.get(&path["to_lease"])?["tenant_id"] == tenant,
            _ => self.nodes.get(&path["to_lease"])?["network_id"] == from["network_id"],
        })
    }
}

struct Customer<'a> {
    stack: &'a Stack,
    tenant: Tenant,
    rng: Rng,
    /// A node that stays, and so is there to be reached.
    anchor: Value,
    nodes: Vec<Value>,
    networks: [Value; 2],
    /// Of the project `main`. The first is lent to `other` for reading, and the second never.
    volumes: [Value; 2],
    rights: BTreeSet<Right>,
}

impl<'a> Customer<'a> {
    async fn arrive(stack: &'a Stack, id: &str, rng: Rng) -> Self {
        let tenant = stack.onboard(id, json!({})).await;
        // Every tenant's VPCs have the same addresses.
        let networks = [
            tenant.linked_vpc("a", "172.20.0.0/16").await,
            tenant.linked_vpc("b", "172.21.0.0/16").await,
        ];
        let volumes =
            [tenant.active_volume("lent", 1).await, tenant.active_volume("kept", 1).await];
        let anchor = tenant.active_node(json!({})).await;
        let mut customer = Self {
            stack,
            tenant,
            rng,
            anchor,
            nodes: Vec::new(),
            networks,
            volumes,
            rights: BTreeSet::new(),
        };
        for volume in customer.volumes.clone() {
            customer.entitle("main", text(&volume["path"]), "rw");
        }
        customer
    }

    fn entitle(&mut self, project: &str, path: &str, access: &str) {
        self.rights.insert([&self.tenant.id, project, path, access].map(String::from));
    }

    async fn play(mut self) -> Self {
        for _ in 0..ACTS {
            match self.rng.u8(..12) {
                0..4 => self.order().await,
                4..7 => self.release().await,
                7..9 => self.share().await,
                9 => self.change_network().await,
                _ => self.break_something().await,
            }
        }
        self
    }

    /// Now and then it waits, so that nodes are released both on their way up and in use.
    async fn order(&mut self) {
        let network = &self.networks[self.rng.usize(..2)]["network_id"];
        let order = json!({"project_id": PROJECTS[self.rng.usize(..2)], "network_id": network});
        let (answer, waits) = (self.tenant.order(order).await, self.rng.u8(..4) > 0);
        if answer.code().as_deref() == Some("NO_CAPACITY") {
            return self.release().await;
        }
        let node = answer.expect(202);
        if waits {
            self.tenant.admin.await_node(&node, "ACTIVE").await;
        }
        self.nodes.push(node);
    }

    async fn release(&mut self) {
        if !self.nodes.is_empty() {
            self.tenant.release(&self.nodes.remove(0)).await;
        }
    }

    async fn share(&mut self) {
        let (admin, lent) = (self.tenant.admin.clone(), self.volumes[0].clone());
        let answer = match self.rng.u8(..5) {
            0 | 1 => {
                self.entitle("other", text(&lent["path"]), "ro");
                admin
                    .post(
                        &volume(&lent, "/grants"),
                        &json!({"grantee_project_id": "other", "access": "READ_ONLY"}),
                    )
                    .await
            }
            2 => admin.delete(&volume(&lent, "/grants/other")).await,
            3 => {
                admin.delete(&volume(&lent, "")).await.expect(202);
                admin.post(&volume(&lent, "/restore"), &json!({})).await
            }
            _ => {
                let path = format!("/lustre/{}", self.tenant.id);
                PROJECTS.iter().for_each(|project| self.entitle(project, &path, "rw"));
                admin
                    .post(
                        "/api/storage/tenant",
                        &json!({"tenant_id": self.tenant.id, "nfs": self.rng.bool()}),
                    )
                    .await
            }
        };
        answer.expect(202);
    }

    /// Opens the firewall as far as a tenant can, or passes a network's identifiers on.
    async fn change_network(&mut self) {
        let admin = &self.tenant.admin;
        if self.rng.bool() {
            let open =
                ["INBOUND", "OUTBOUND"].map(|it| json!({"action": "ALLOW", "direction": it}));
            let path = network(&self.networks[self.rng.usize(..2)], "/firewall");
            admin.put(&path, &json!({"egress_nat": true, "rules": open})).await.expect(202);
        } else {
            let vpc = json!({"tenant_id": self.tenant.id, "vpc_id": "passing", "cidr": "172.22.0.0/16", "egress_nat": true});
            let path =
                network(&admin.await_firewall(&admin.post(VPCS, &vpc).await.expect(202)).await, "");
            admin.delete(&path).await.expect(202);
            admin.await_state(&path, "DELETED").await;
        }
    }

    async fn break_something(&mut self) {
        let device = self.rng.choice(["maas", "ndfc", "ufm", "panos", "lustre"]).unwrap();
        let kind = self.rng.choice(["down", "slow", "lose_replies", "expire_login"]).unwrap();
        self.stack
            .sim_post(&format!("/devices/{device}/faults"), json!({"kind": kind, "seconds": 1}))
            .await;
    }
}
