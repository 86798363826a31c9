//! A network's link to one of the portal's VPCs, through the firewall.

use domain::{Error, ProjectId, Result, Scope, VpcId};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::{Device, Rule, Standing};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub vpc: Vpc,
    /// The projects of whoever made it, if their role reached no further.
    pub makers: Vec<ProjectId>,
    /// `None` on a site without a firewall, where a link is only a record.
    pub policy: Option<Policy>,
    pub ending: bool,
    /// It has been in force, whatever is pending now.
    pub established: bool,
    ndfc: Standing,
    panos: Standing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vpc {
    pub id: VpcId,
    pub cidr: Ipv4Net,
    /// The one project that may see and use its network.
    pub project_id: Option<ProjectId>,
}

/// What the tenant has chosen of its firewall.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub egress_nat: bool,
    pub rules: Vec<Rule>,
}

impl Link {
    pub const DEVICES: [Device; 2] = [Device::Ndfc, Device::Panos];

    pub fn new(vpc: Vpc, maker: &Scope, policy: Option<Policy>) -> Self {
        let makers = match &vpc.project_id {
            Some(own) => vec![own.clone()],
            None => maker.project_ids().into_iter().flatten().flat_map(str::parse).collect(),
        };
        let (established, standing) = (policy.is_none(), Standing::pending_if(policy.is_some()));
        let (ndfc, panos) = (standing.clone(), standing);
        Self { vpc, makers, policy, ending: false, established, ndfc, panos }
    }

    /// All of a tenant's projects see a network, but only its maker's may change it.
    pub fn require_control(&self, scope: &Scope) -> Result<()> {
        let made = |id: &&str| self.makers.iter().any(|maker| maker.as_str() == *id);
        if scope.project_ids().is_none_or(|own| own.iter().any(made)) {
            return Ok(());
        }
        Err(Error::forbidden(format!("VPC {} was not linked by the caller's project", self.vpc.id)))
    }

    pub fn set_policy(&mut self, policy: Policy) {
        if self.policy.is_none() {
            self.ndfc = Standing::FRESH;
        }
        if self.policy.as_ref() != Some(&policy) {
            (self.policy, self.panos) = (Some(policy), Standing::FRESH);
        }
    }

    /// `None` if there is nothing to take off a device.
    pub(super) fn ended(mut self) -> Option<Self> {
        if !self.ending {
            (self.ending, self.ndfc, self.panos) = (true, Standing::FRESH, Standing::FRESH);
        }
        self.policy.is_some().then_some(self)
    }

    /// What the devices should enforce. `None` is nothing at all.
    pub fn wanted(&self) -> Option<&Policy> {
        self.policy.as_ref().filter(|_| !self.ending)
    }

    pub(super) fn wants_the_same(&self, other: &Self) -> bool {
        (&self.vpc, self.wanted()) == (&other.vpc, other.wanted())
    }

    pub(super) fn note(&mut self, device: Device, finding: Result<(), String>) {
        match device {
            Device::Ndfc => self.ndfc.note(finding),
            Device::Panos => self.panos.note(finding),
            Device::Ufm => {}
        }
        self.established |= self.is_settled();
    }

    pub fn standing(&self, device: Device) -> &Standing {
        match device {
            Device::Ndfc => &self.ndfc,
            Device::Panos => &self.panos,
            Device::Ufm => &Standing::Verified,
        }
    }

    pub fn awaited(&self) -> impl Iterator<Item = Device> {
        Self::DEVICES.into_iter().filter(|&device| *self.standing(device) != Standing::Verified)
    }

    pub fn waiting_for(&self) -> Option<&str> {
        let setback = self.awaited().find_map(|device| self.standing(device).setback());
        setback.map(|it| it.reason.as_str()).or(self.awaited().next().map(Device::describe))
    }

    pub fn is_settled(&self) -> bool {
        self.awaited().next().is_none()
    }

    pub(super) fn is_gone(&self) -> bool {
        self.ending && self.is_settled()
    }
}
