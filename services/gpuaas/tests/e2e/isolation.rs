//! A tenant's networks and storage, and the proof that their walls stand.

mod doctor;
mod networks;
mod paths;
mod plants;
mod report;
mod storage;

use serde_json::{Value, json};

use crate::harness::{Api, Site, Tenant, text};

/// So that a plant stays until it was seen.
pub const NO_PATROL: &str =
    "network-manager.patrol_every = '1h'\nstorage-plugin.storage.patrol_every = '1h'";
const VOLUMES: &str = "/api/storage/volumes";
const VPCS: &str = "/api/network-manager/vpc";

/// A route of a volume's. `rest` starts with its slash.
fn volume(volume: &Value, rest: &str) -> String {
    format!("{VOLUMES}/{}{rest}", text(&volume["volume_id"]))
}

fn network(network: &Value, rest: &str) -> String {
    format!("/api/network-manager/networks/{}{rest}", text(&network["network_id"]))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is not a list"))
}

impl Tenant {
    async fn order_volume(&self, name: &str, gb: u64) -> crate::harness::Answer {
        let body =
            json!({"tenant_id": self.id, "project_id": "main", "name": name, "quota_gb": gb});
        self.admin.post(VOLUMES, &body).await
    }

    /// In the project `main`.
    async fn active_volume(&self, name: &str, gb: u64) -> Value {
        self.admin
            .await_state(&volume(&self.order_volume(name, gb).await.expect(202), ""), "ACTIVE")
            .await
    }

    async fn linked_vpc(&self, vpc_id: &str, cidr: &str) -> Value {
        let body = json!({"tenant_id": self.id, "vpc_id": vpc_id, "cidr": cidr});
        self.admin.await_firewall(&self.admin.post(VPCS, &body).await.expect(202)).await
    }

    fn report_path(&self) -> String {
        format!("/api/tenants/{}/isolation", self.id)
    }

    async fn report(&self) -> Value {
        self.admin.get(&self.report_path()).await.expect(200)
    }

    async fn await_intact(&self) -> Value {
        self.admin.until(&self.report_path(), |report| report["verdict"] == "INTACT").await
    }
}

impl Api {
    async fn await_firewall(&self, of: &Value) -> Value {
        self.until(&network(of, ""), |it| {
            it["state"] == "ACTIVE" && it["firewall"]["state"] == "ACTIVE"
        })
        .await
    }
}

impl Site {
    async fn project_admin(&self, tenant: &Tenant, project: &str) -> Api {
        let claims = json!({"sub": project, "domain_id": tenant.id, "project_id": project, "roles": ["Cell Administrator"]});
        self.caller(&tenant.id, claims).await
    }

    /// `"rw"`, `"ro"` or null, from the devices' state alone.
    async fn access(&self, node: &Value, path: &str) -> Value {
        self.sim(&format!("/reach/directory?from={}&path={path}", text(&node["machine_id"]))).await
            ["access"]
            .take()
    }

    async fn reach(&self, from: &Value, to: &Value) -> Value {
        self.sim(&format!(
            "/reach?from={}&to={}",
            text(&from["machine_id"]),
            text(&to["machine_id"])
        ))
        .await
    }
}
