//! A network carries no mark of who made it, so one that exists is used, and never changed.

use proto::{common::v1::SetupState, network::v1::CreateVpcRequest};

use super::{Action, Planner};
use crate::{apply::file::Network, failure::Failure};

impl Planner<'_> {
    pub(super) fn networks(&mut self) -> Result<(), Failure> {
        for Network { name, cidr, egress_nat } in &self.file.wanted.networks {
            let (vpc_id, addresses) = (name.value.as_str(), cidr.value.to_string());
            let Some(held) = self.held.networks.iter().find(|it| it.vpc_id == vpc_id) else {
                // For the project alone. Otherwise it could take the whole tenant's default network.
                let request = CreateVpcRequest {
                    tenant_id: self.held.tenant_id.clone(),
                    project_id: self.held.project_id.clone(),
                    vpc_id: vpc_id.to_owned(),
                    cidr: addresses.clone(),
                    egress_nat: *egress_nat,
                };
                self.step(name, vpc_id, Action::CreateNetwork(request), addresses);
                continue;
            };
            if held.state() == SetupState::Deleting {
                return Err(self.file.mistake(name, "it is being deleted").next("try again later"));
            }
            if held.cidr != addresses {
                return Err(self.file.mistake(cidr, format!("{vpc_id} exists with {}", held.cidr)));
            }
            if held.firewall.as_ref().is_some_and(|it| it.egress_nat != *egress_nat) {
                let mistake = self.file.mistake(name, "it exists with another egress_nat");
                let command = format!("gpuaas network firewall {vpc_id} --egress-nat {egress_nat}");
                return Err(mistake.next(format!("run `{command}`")));
            }
            self.plan.underway.networks.push(held.clone());
        }
        Ok(())
    }
}
