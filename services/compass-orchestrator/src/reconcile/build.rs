//! A cluster's way up to ACTIVE.

use agent::cluster::{ClusterTask, Front};
use domain::{Error, Result, SnapshotId, time};
use ipnet::Ipv4Net;
use reconcile::Outcome;

use super::{
    cluster::{Effect, Round, Step, enter},
    joining::{ATTEMPTS, slurm_fault},
};
use crate::{
    drivers::{Ran, Stall},
    model::{Addon, AddonName, Chore, Cluster, Duty, Kind, Member, Phase, Stage},
    recipes::{self, Recipe},
};

impl Round<'_> {
    /// The first machine of the control plane founds the cluster. A node's event wakes this step.
    pub(super) async fn await_founder(&self, cluster: &mut Cluster) -> Result<Outcome> {
        if cluster.front.is_none() {
            let held =
                self.site.peers.hold_address(cluster, &cluster.blueprint()?.network_id).await?;
            let address: Ipv4Net = held.address.parse().map_err(Error::internal)?;
            let software = &self.site.config.software;
            let image = software.image(&software.kube_vip_image);
            cluster.front = Some(Front {
                address: address.addr(),
                prefix: address.prefix_len(),
                vlan: held.vlan,
                image,
            });
        }
        self.note_leases(cluster).await?;
        let mut candidates =
            cluster.roster.members.iter_mut().filter(|it| !it.is_worker() && !it.lease_over);
        if let Some(founder) = candidates.find(|member| member.address.is_some()) {
            founder.enter(Stage::Joining);
            return Ok(enter(cluster, Phase::Initializing));
        }
        if let Some(Member { name, reason, .. }) = cluster.roster.control_plane().next()
            && cluster.roster.control_plane().all(|member| member.lease_over)
        {
            return Ok(Outcome::Fail(format!("{name}: {reason}")));
        }
        Ok(Outcome::wait("a machine of the control plane", self.deadlines.step / 30))
    }

    pub(super) async fn initialize(&self, cluster: &mut Cluster) -> Result<Outcome> {
        self.note_leases(cluster).await?;
        let (plan, blueprint) = (&cluster.clone(), cluster.blueprint()?.clone());
        let Some(founder) = cluster.roster.members.iter_mut().find(|it| it.stage == Stage::Joining)
        else {
            return Ok(Outcome::Fail("the lease of the first control-plane node has ended".into()));
        };
        let (seat, front) = self.place_of(plan, founder)?;
        let [pod_subnet, service_subnet] =
            [blueprint.subnets.pods, blueprint.subnets.services].map(|it| it.to_string());
        let init = ClusterTask::Init {
            seat,
            front,
            cluster_name: plan.id.to_string(),
            pod_subnet,
            service_subnet,
        };
        match self.crew.on(founder, &init).await {
            Ok(_) => {}
            Err(Stall::Running) => {
                return Ok(Outcome::ask_again(format!("kubeadm init on {}", founder.name)));
            }
            Err(Stall::Failed(reason)) => {
                founder.failures += 1;
                founder.enter(Stage::Joining);
                let reason = format!("{}: {reason}", founder.name);
                return Ok(if founder.failures < ATTEMPTS {
                    Outcome::ask_again(reason)
                } else {
                    Outcome::Fail(reason)
                });
            }
            // Its agent attaches a moment after its lease turns ACTIVE.
            Err(away) => return Ok(Outcome::ask_again(format!("{}: {away}", founder.name))),
        }
        let kubeconfig = self.crew.on(founder, &ClusterTask::ReadAdminConfig).await?;
        (founder.version, founder.failures) = (Some(blueprint.version), 0);
        founder.enter(Stage::Settling);
        self.site.keep_admin_kubeconfig(cluster, &kubeconfig)?;
        Ok(enter(cluster, Phase::Networking))
    }

    /// No node is Ready without a CNI, and we cannot tell whether one is without the cluster agent.
    pub(super) async fn connect(&self, cluster: &mut Cluster, step: &Step) -> Result<Outcome> {
        if !cluster.has_installed(AddonName::Cilium) {
            return Ok(self.install_next(cluster, step).await.unwrap_or(Outcome::Advance));
        }
        if self.seen.heard {
            return Ok(enter(cluster, Phase::Joining));
        }
        self.crew.ask(&ClusterTask::Apply { objects: self.site.agent_manifest(cluster)? }).await?;
        Ok(Outcome::wait("the cluster agent's first report", self.deadlines.step / 30))
    }

    pub(super) async fn gather(&self, cluster: &mut Cluster, step: &Step) -> Result<Outcome> {
        let moving = self.move_members(cluster, step).await?;
        // A worker settles only once the add-ons have found its GPUs.
        let has_come =
            |it: &Member| it.is_at_rest() || it.is_worker() && it.stage == Stage::Settling;
        match moving {
            Some(outcome) if !cluster.roster.members.iter().all(has_come) => Ok(outcome),
            _ if cluster.roster.members.iter().any(|it| it.is_worker() && it.has_joined()) => {
                Ok(enter(cluster, Phase::Equipping))
            }
            _ => Ok(self.useless(cluster)),
        }
    }

    pub(super) async fn equip(&self, cluster: &mut Cluster, step: &Step) -> Result<Outcome> {
        if let Some(outcome) = self.install_next(cluster, step).await {
            return Ok(outcome);
        }
        // Their time to settle starts now.
        cluster
            .roster
            .members
            .iter_mut()
            .filter(|it| it.stage == Stage::Settling)
            .for_each(|it| it.enter(Stage::Settling));
        Ok(enter(cluster, Phase::Verifying))
    }

    pub(super) async fn verify(&self, cluster: &mut Cluster, step: &mut Step) -> Result<Outcome> {
        if let Some(outcome) = self.move_members(cluster, step).await? {
            return Ok(outcome);
        }
        let fit = Vec::from_iter(
            cluster.roster.members.iter().filter(|it| it.is_worker() && self.seen.is_fit(it)),
        );
        if fit.is_empty() {
            return Ok(self.useless(cluster));
        }
        if cluster.kind == Kind::Slurm {
            let nodes = Ok(self.crew.slurm_nodes().await?);
            let faults: Option<Vec<_>> =
                fit.iter().map(|member| slurm_fault(&nodes, member)).collect();
            if let Some(fault) = faults.iter().flatten().next() {
                return Ok(Outcome::Fail(format!("no worker takes jobs: {fault}")));
            }
        }
        Ok(self.open(cluster, step))
    }

    /// From here on it is registered, billed, and looked after.
    pub(super) fn open(&self, cluster: &mut Cluster, step: &mut Step) -> Outcome {
        (cluster.active_at, cluster.registered) = (Some(time::now()), true);
        if !cluster.is_adopted() {
            step.stage(Effect::Start(Chore::new(
                cluster,
                Duty::Snapshotting { next: SnapshotId::generate() },
            )));
        }
        if cluster.kind == Kind::Slurm {
            // Jobs can run a little before the last worker has come.
            let collected_until = step.since - self.deadlines.step;
            step.stage(Effect::Start(Chore::new(cluster, Duty::Collecting { collected_until })));
        }
        enter(cluster, Phase::Running)
    }

    fn useless(&self, cluster: &Cluster) -> Outcome {
        let trouble = self.seen.census(cluster).trouble.unwrap_or_default();
        Outcome::Fail(format!("no worker came up: {trouble}"))
    }

    /// `None` once every add-on is installed.
    pub(super) async fn install_next(&self, cluster: &mut Cluster, step: &Step) -> Option<Outcome> {
        let next = cluster.addons.iter().position(|addon| !addon.installed)?;
        let installed = self.install(cluster, cluster.addons.get(next)?).await;
        let addon = cluster.addons.get_mut(next)?;
        addon.tried_since.get_or_insert_with(time::now);
        Some(match installed {
            Ok(()) => {
                addon.installed = true;
                Outcome::Advance
            }
            Err(Stall::Running) => Outcome::ask_again(format!("Helm to install {}", addon.name)),
            Err(stall) => {
                cluster.turn += u32::from(matches!(stall, Stall::Failed(_)));
                step.poll(format!("cannot install {}: {stall}", addon.name))
            }
        })
    }

    async fn install(&self, cluster: &Cluster, addon: &Addon) -> Ran<()> {
        let password = self.site.password(cluster)?;
        let Recipe { objects, chart } =
            recipes::recipe(cluster, addon, &self.site.config.software, &password)?;
        if addon.name == AddonName::Slurm {
            self.crew.ask(&recipes::make_state_directories(cluster)?).await?;
        }
        self.crew.ask(&ClusterTask::Apply { objects }).await?;
        let id = format!("{}-{}", addon.name, cluster.turn);
        self.crew.lead(&id, &ClusterTask::InstallChart(chart)).await.map(drop)
    }
}
