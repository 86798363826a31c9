//! VPCs, their firewalls, and the reports on tenants' walls.

use anyhow::Result;
use fastrand::Rng;
use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    Workload,
    nodes::Wish,
    tenants::{POLL, Tenant},
};
use crate::{
    api::Page,
    audit::{ids::NetworkId, journal::Key},
};

const NETWORKS: &str = "/api/network-manager/networks";
/// Long enough for the patrol to repair what a woken zombie wrote.
const LOOKS: usize = 50;

#[derive(Deserialize)]
struct Network {
    network_id: NetworkId,
    state: String,
}

impl Workload {
    pub(super) async fn use_vpc(&self, rng: &mut Rng) -> Result<()> {
        let tenant = self.any_tenant(rng)?;
        let token = &tenant.admin.token;
        let mut networks =
            self.portal.insist(&token.get(NETWORKS)).await.answer.json::<Page<Network>>()?.items;
        networks.retain(|network| network.state == "ACTIVE");
        let Some(Network { network_id, .. }) = rng.choice(networks).filter(|_| rng.u8(..4) > 0)
        else {
            return self.link(&tenant, rng.u8(..3)).await;
        };
        let request = match rng.u8(..5) {
            0 => {
                let wish = Wish {
                    network: Some(network_id),
                    contested: true,
                    ..Wish::one(Key::Idempotency)
                };
                return self.place(&tenant, &tenant.admin, wish).await.map(drop);
            }
            1 => token.get(format!("/api/tenants/{}/isolation", tenant.id)),
            2 => token.delete(format!("{NETWORKS}/{network_id}")),
            _ => {
                let rule = json!({"action": "DENY", "direction": "OUTBOUND", "protocol": "TCP", "ports": rng.u16(1..).to_string()});
                let body = json!({"egress_nat": rng.bool(), "rules": vec![rule; rng.usize(..3)]});
                token.put(format!("{NETWORKS}/{network_id}/firewall"), &body)
            }
        };
        self.try_to(&request).await.map(drop)
    }

    /// Asks twice at once. Every tenant's `nth` VPC has the same id and addresses.
    pub(super) async fn link(&self, tenant: &Tenant, nth: u8) -> Result<()> {
        let vpc = json!({"tenant_id": tenant.id, "vpc_id": format!("vpc-{nth}"), "cidr": format!("172.20.{nth}.0/24")});
        let request = tenant.admin.token.post("/api/network-manager/vpc", &vpc);
        tokio::try_join!(self.try_to(&request), self.try_to(&request)).map(drop)
    }

    /// For a site that has healed.
    pub async fn read_reports(&self) -> Result<()> {
        let tenants = self.tenants.lock().clone();
        try_join_all(tenants.iter().map(|it| self.await_intact(it))).await.map(drop)
    }

    async fn await_intact(&self, tenant: &Tenant) -> Result<()> {
        let request = tenant.admin.token.get(format!("/api/tenants/{}/isolation", tenant.id));
        let mut report = Value::Null;
        for _ in 0..LOOKS {
            report = self.portal.insist(&request).await.answer.json()?;
            if report["verdict"] == "INTACT" {
                return Ok(());
            }
            sleep(POLL).await;
        }
        self.portal.journal.lock().bad_reports.push((tenant.id.clone(), report.to_string()));
        Ok(())
    }
}
