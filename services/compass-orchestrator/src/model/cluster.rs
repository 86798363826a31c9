use std::{collections::BTreeMap, net::Ipv4Addr, time::Duration};

use agent::cluster::{Front, Version};
use domain::{
    ClusterId, Error, NetworkId, OrderId, Owner, Permission, Result, Service, TenantId,
    time::{self, Time},
};
use proto::orchestrator::v1::{ClusterKind, ClusterState};
use reconcile::{Announcement, Record, Resource};
use serde::{Deserialize, Serialize};
use store::Sealed;
use strum::{IntoStaticStr, VariantNames};

use super::{Addon, AddonName, Census, Flavor, Member, Roster, Server, Subnets, events};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub id: ClusterId,
    pub owner: Owner,
    pub name: String,
    pub kind: Kind,
    pub make: Make,
    pub labels: BTreeMap<String, String>,
    /// A node with a fatal fault is drained and replaced unasked.
    pub auto_replace: bool,
    pub phase: Phase,
    /// Until it is accepted nobody sees it, and a refused one is deleted.
    pub hidden: bool,
    /// Its name is taken.
    pub live: bool,
    /// Of the request that made it, whose answer is not stored if its handler died.
    pub repeat_key: Option<String>,
    pub roster: Roster,
    /// While there is one, nothing else changes the roster.
    pub proposal: Option<Proposal>,
    pub last_accepted: Option<OrderId>,
    /// The names and addresses of nodes that are gone, and may still be members of etcd.
    pub stale_seats: Vec<(String, Ipv4Addr)>,
    pub addons: Vec<Addon>,
    /// Tells one attempt at a chart from the next.
    pub turn: u32,
    pub front: Option<Front>,
    pub server: Option<Server>,
    pub admin_kubeconfig: Option<Sealed>,
    pub agent: Option<Enrollment>,
    pub census: Census,
    pub upgrade: Option<Upgrade>,
    pub operation_error: Option<String>,
    pub ending: Option<Ending>,
    /// How long a deletion waits for pods and jobs.
    pub drain_time: Duration,
    /// Since when that drain has had no answer.
    pub unanswered_since: Option<Time>,
    /// The portal has been told of it, and not yet of its end.
    pub registered: bool,
    pub active_at: Option<Time>,
    pub billed_until: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Kubernetes,
    Slurm,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Make {
    Built(Box<Blueprint>),
    Adopted {
        /// How many nodes it should have. 0 once it has had them, since its owner may shrink it.
        awaited_nodes: u32,
        gpu_type: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blueprint {
    pub network_id: NetworkId,
    pub os_image: String,
    pub ssh_keys: Vec<String>,
    pub subnets: Subnets,
    pub control_plane_flavor: Flavor,
    pub control_plane_count: usize,
    /// The control plane's.
    pub version: Version,
    /// The shared file system that Slurm keeps its state on.
    pub state_mount: Option<String>,
    pub database_password: Option<Sealed>,
}

/// A roster that holds once baremetal-manager has leased its new nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub order_id: OrderId,
    pub roster: Roster,
    /// From then on its handler counts as dead, and the loop asks what became of the order.
    pub until: Time,
}

/// How the cluster agent proves itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enrollment {
    pub token: Sealed,
    /// The one key that the token was used for.
    pub key: Option<pki::Fingerprint>,
    /// Counts its manifests.
    pub revision: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upgrade {
    pub to: Version,
    pub max_unavailable: usize,
    pub drain_time: Duration,
    pub force: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Deleted,
    Unpaid,
    Failed(String),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Phase {
    Admitting,
    AwaitingAgent,
    AwaitingNodes,
    Initializing,
    Networking,
    Joining,
    Equipping,
    Verifying,
    Running,
    Changing,
    Upgrading,
    Draining,
    Accounting,
    Resetting,
    Deregistering,
    Releasing,
    Ended,
}

impl Kind {
    pub fn permission(self) -> Permission {
        match self {
            Self::Kubernetes => Permission::KubernetesManage,
            Self::Slurm => Permission::SlurmManage,
        }
    }

    pub fn view(self) -> ClusterKind {
        match self {
            Self::Kubernetes => ClusterKind::Kubernetes,
            Self::Slurm => ClusterKind::Slurm,
        }
    }
}

impl Proposal {
    const TIME: Duration = Duration::from_secs(20);

    pub fn new(roster: Roster) -> Self {
        Self { order_id: OrderId::generate(), roster, until: time::now() + Self::TIME }
    }
}

impl Cluster {
    pub fn new(
        id: ClusterId,
        (owner, name): (Owner, String),
        kind: Kind,
        make: Make,
        roster: Roster,
    ) -> Self {
        Self {
            id,
            owner,
            name,
            kind,
            make,
            labels: BTreeMap::new(),
            auto_replace: false,
            phase: Phase::Admitting,
            hidden: true,
            live: true,
            repeat_key: None,
            roster: Roster::default(),
            proposal: Some(Proposal::new(roster)),
            last_accepted: None,
            stale_seats: Vec::new(),
            addons: Vec::new(),
            turn: 0,
            front: None,
            server: None,
            admin_kubeconfig: None,
            agent: None,
            census: Census::default(),
            upgrade: None,
            operation_error: None,
            ending: None,
            drain_time: Duration::ZERO,
            unanswered_since: None,
            registered: false,
            active_at: None,
            billed_until: None,
        }
    }

    pub fn state(&self) -> ClusterState {
        use Phase::*;
        match (&self.ending, self.phase) {
            (Some(Ending::Failed(_)), Ended) => ClusterState::Failed,
            // FAILED promises that its quota is back.
            (Some(Ending::Failed(_)), _) => ClusterState::Provisioning,
            (Some(_), Ended) => ClusterState::Released,
            (Some(_), _) => ClusterState::Releasing,
            (None, Admitting | AwaitingAgent) => ClusterState::Pending,
            (None, Running) if self.census.trouble.is_some() => ClusterState::Degraded,
            (None, Running) => ClusterState::Active,
            (None, Changing | Upgrading) => ClusterState::Scaling,
            (None, _) => ClusterState::Provisioning,
        }
    }

    pub fn blueprint(&self) -> Result<&Blueprint> {
        match &self.make {
            Make::Built(blueprint) => Ok(blueprint),
            Make::Adopted { .. } => Err(self.is("adopted, so its nodes are not ours to change")),
        }
    }

    pub fn is_adopted(&self) -> bool {
        matches!(self.make, Make::Adopted { .. })
    }

    /// The members that the proposal adds, for which its order is.
    pub fn recruits(&self) -> Vec<&Member> {
        let proposed = self.proposal.iter().flat_map(|proposal| &proposal.roster.members);
        proposed.filter(|member| self.roster.member(&member.node_id).is_none()).collect()
    }

    /// Puts the proposal in force.
    pub fn accept(&mut self) {
        let Some(Proposal { order_id, roster, .. }) = self.proposal.take() else { return };
        let (changes, adds_a_pool) =
            (roster != self.roster, roster.pools.len() > self.roster.pools.len());
        (self.roster, self.last_accepted) = (roster, Some(order_id));
        if adds_a_pool {
            self.reinstall(AddonName::Slurm);
        }
        match self.phase {
            Phase::Admitting if self.is_adopted() => {
                (self.phase, self.hidden) = (Phase::AwaitingAgent, false)
            }
            Phase::Admitting => (self.phase, self.hidden) = (Phase::AwaitingNodes, false),
            Phase::Running | Phase::Changing if changes => {
                (self.phase, self.operation_error) = (Phase::Changing, None)
            }
            _ => {}
        }
    }

    /// Drops a proposal whose order was refused, and with its first the whole cluster.
    pub fn reject(&mut self) {
        self.proposal = None;
        if self.hidden {
            self.end(Ending::Failed("it was not admitted".into()), Duration::ZERO);
        }
    }

    pub fn reinstall(&mut self, name: AddonName) {
        for addon in self.addons.iter_mut().filter(|addon| addon.name == name) {
            (addon.installed, addon.tried_since, self.turn) = (false, None, self.turn + 1);
        }
    }

    pub fn has_installed(&self, name: AddonName) -> bool {
        self.addons.iter().any(|addon| addon.name == name && addon.installed)
    }

    /// Starts the one teardown. A repeat can only shorten the drain.
    pub fn end(&mut self, ending: Ending, drain_time: Duration) {
        if self.ending.is_some() {
            if self.phase == Phase::Draining {
                self.drain_time = self.drain_time.min(drain_time);
            }
            return;
        }
        (self.ending, self.live, self.upgrade) = (Some(ending), false, None);
        // Another replica's clock may be ahead of ours.
        (self.billed_until, self.drain_time) =
            (self.active_at.map(|at| at.max(time::now())), drain_time);
        self.phase = if self.roster.members.iter().any(Member::has_joined) {
            Phase::Draining
        } else {
            Phase::Deregistering
        };
    }

    /// The cluster agent's credentials end with it, and so does access through us.
    pub fn check_live(&self) -> Result<()> {
        if self.live { Ok(()) } else { Err(self.is("deleted, or has failed")) }
    }

    pub fn is(&self, what: &str) -> Error {
        Error::conflict(format!("cluster {} is {what}", self.id))
    }
}

impl Resource for Cluster {
    const KIND: &'static str = "clusters";
    const SERVICE: Service = Service::CompassOrchestrator;
    const PHASES: &'static [&'static str] = Phase::VARIANTS;
    const CONSUMERS: &'static [Service] = &[Service::AlertRelay];

    type Id = ClusterId;

    fn id(&self) -> &ClusterId {
        &self.id
    }

    fn phase(&self) -> &'static str {
        self.phase.into()
    }

    fn share(&self) -> Option<&TenantId> {
        Some(&self.owner.tenant_id)
    }

    fn due_in(&self) -> Option<Duration> {
        let until = self.proposal.as_ref().filter(|_| self.live).map(|proposal| proposal.until);
        Some(until.and_then(|it| (it - time::now()).to_std().ok()).unwrap_or_default())
    }

    fn announce(
        before: Option<&Self>,
        after: &Record<Self>,
    ) -> impl IntoIterator<Item = Announcement> {
        before.map(|before| events::of_change(before, &after.resource)).unwrap_or_default()
    }
}
