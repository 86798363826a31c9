//! An ordinary week of a fleet, for its operator and its tenants.

mod actions;
mod drift;
mod inventory;
mod orders;
mod real_agent;
mod repair;
mod rollouts;
mod sheets;
mod terminals;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Api, Site, eventually, text};

const FLEET: &str = "/api/baremetal-manager";
const MACHINES: &str = "/api/baremetal-manager/machines";
pub const KEYS: [&str; 2] = [
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB first",
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgIC second",
];

/// A route of a node's.
fn of(node: &Value, rest: &str) -> String {
    format!("{FLEET}/{}/{rest}", text(&node["node_id"]))
}

/// A route of the machine that a node or a machine names. `rest` starts with its slash.
fn machine(of: &Value, rest: &str) -> String {
    format!("{MACHINES}/{}{rest}", text(&of["machine_id"]))
}

fn because(reason: &str) -> Value {
    json!({"reason": reason})
}

fn column<'a>(items: &'a [Value], field: &str) -> Vec<&'a str> {
    items.iter().map(|item| text(&item[field])).collect()
}

impl Api {
    async fn await_agent(&self, node: &Value) -> Value {
        self.until(&of(node, "agent"), |agent| agent["connected"] == true).await
    }

    async fn history(&self, of: &Value) -> Vec<Value> {
        self.items(&machine(of, "/history")).await
    }

    async fn survey(&self) -> Value {
        self.post(&format!("{FLEET}/survey"), &json!({})).await.expect(202);
        self.until(&format!("{FLEET}/survey"), |survey| survey["running"] == false).await
    }

    async fn await_audit(&self, action: &str, count: usize) -> Vec<Value> {
        let path = format!("/api/audit/records?action={action}");
        let mut found =
            self.until(&path, |it| it["items"].as_array().unwrap().len() >= count).await;
        found["items"].as_array_mut().unwrap().iter_mut().map(|it| it["entry"].take()).collect()
    }
}

impl Site {
    /// Racks more machines, and gives the cabling of those that nobody has registered.
    async fn deliver(&self, gpu_machines: u32) -> Vec<Value> {
        let before = self.sim("/cabling").await["items"].take();
        let mut settings = self.settings("simulator");
        settings["machines"] = gpu_machines.into();
        std::fs::write(self.dir.join("config/simulator.toml"), toml::to_string(&settings).unwrap())
            .unwrap();
        self.kill("simulator", Signal::TERM).await;
        let all = eventually("the simulator", || async {
            self.inner.sim.list::<Value>("/cabling").await.ok()
        });
        all.await.into_iter().filter(|it| !before.as_array().unwrap().contains(it)).collect()
    }

    async fn admin_token(&self, tenant_id: &str, subject: &str) -> String {
        let claims =
            json!({"sub": subject, "domain_id": tenant_id, "roles": ["Tenant Administrator"]});
        self.token(tenant_id, claims).await
    }

    /// Puts a release of the agent in place, and gives the request that rolls it out.
    pub fn publish(&self, version: &str, program: &[u8]) -> Value {
        std::fs::write(self.dir.join(format!("releases/gpuaas-agent-{version}")), program).unwrap();
        let sha256 = hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, program));
        json!({"version": version, "sha256": sha256})
    }
}
