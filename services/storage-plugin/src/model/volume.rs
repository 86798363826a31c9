use std::time::Duration;

use domain::{
    Error, Owner, ProjectId, Result, Scope, Service, TenantId, VolumeId, VolumeName,
    time::{self, Time},
};
use reconcile::{Announcement, Record, Resource};
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use super::{Access, Allowance, Plot, Removal, Ticket};
use crate::view;

const MAX_GRANTS: usize = 64;

/// One project's storage. It lies outside every nodemap's fileset, so only its export leads to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub volume_id: VolumeId,
    pub owner: Owner,
    pub name: VolumeName,
    pub allowance: Allowance,
    pub phase: VolumePhase,
    /// Without one, nothing of this volume was ever written to Lustre.
    pub plot: Option<Plot>,
    pub grants: Vec<Grant>,
    /// What the present phase waits for the gateway to serve.
    pub ticket: Option<Ticket>,
    pub removal: Option<Removal>,
    pub destroy_at: Option<Time>,
    /// Whether it has been ACTIVE.
    pub established: bool,
    /// Until it has failed or been destroyed. A unique index gives its name to no other.
    live: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub project_id: ProjectId,
    pub access: Access,
    pub granted_at: Time,
    /// The gateway was read back with it.
    pub in_force: bool,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum VolumePhase {
    /// Chooses the plot, writing nothing to Lustre.
    Surveying,
    Creating,
    /// Brings the quota and the exports up to date.
    Adjusting,
    Active,
    /// Takes it out of the exports.
    Withdrawing,
    /// Waits out the grace period.
    Withdrawn,
    Destroying,
    Failed,
    Deleted,
}

impl Volume {
    pub fn new(owner: Owner, name: VolumeName) -> Self {
        Self {
            volume_id: VolumeId::generate(),
            owner,
            name,
            allowance: Allowance::default(),
            phase: VolumePhase::Surveying,
            plot: None,
            grants: Vec::new(),
            ticket: None,
            removal: None,
            destroy_at: None,
            established: false,
            live: true,
        }
    }

    pub fn is_live(&self) -> bool {
        self.live
    }

    /// Where nodes may be writing, or what they wrote is kept.
    pub fn plot_in_use(&self) -> Option<&Plot> {
        use VolumePhase::*;
        self.plot
            .as_ref()
            .filter(|_| matches!(self.phase, Adjusting | Active | Withdrawing | Withdrawn))
    }

    pub fn exported_plot(&self) -> Option<&Plot> {
        self.plot_in_use().filter(|_| self.removal.is_none())
    }

    /// For a project of its own tenant.
    pub fn access_of(&self, project_id: &ProjectId) -> Option<Access> {
        let granted =
            || self.grants.iter().find(|it| it.project_id == *project_id).map(|it| it.access);
        (self.owner.project_id == *project_id).then_some(Access::ReadWrite).or_else(granted)
    }

    /// The projects that may use it.
    pub fn audience(&self) -> Vec<String> {
        let grantees =
            self.grants.iter().filter(|_| self.removal.is_none()).map(|it| &it.project_id);
        grantees.chain([&self.owner.project_id]).map(ProjectId::to_string).collect()
    }

    /// All of them for its owner, and for a grantee only its own.
    pub fn grants_within(&self, scope: &Scope) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(|grant| {
            let grantee = Owner { project_id: grant.project_id.clone(), ..self.owner.clone() };
            scope.covers(&self.owner) || self.removal.is_none() && scope.covers(&grantee)
        })
    }

    pub fn is_visible_within(&self, scope: &Scope) -> bool {
        scope.covers(&self.owner) || self.grants_within(scope).next().is_some()
    }

    pub fn enter(&mut self, phase: VolumePhase) {
        (self.phase, self.ticket) = (phase, None);
    }

    /// Has the devices follow a change. One that is being made or withdrawn follows by itself.
    pub fn adjust(&mut self) {
        if self.exported_plot().is_some() {
            self.enter(VolumePhase::Adjusting);
        }
    }

    pub fn require_undeleted(&self) -> Result<()> {
        let id = &self.volume_id;
        match self.removal {
            None => Ok(()),
            Some(Removal::Requested) => Err(Error::conflict(format!("volume {id} was deleted"))),
            Some(Removal::Failed(_)) => Err(Error::conflict(format!("volume {id} has failed"))),
        }
    }

    pub fn grant(&mut self, project_id: &ProjectId, access: Access) -> Result<()> {
        self.require_undeleted()?;
        if *project_id == self.owner.project_id {
            return Err(Error::invalid("grantee_project_id", "is the volume's own project"));
        }
        if self.access_of(project_id) == Some(access) {
            return Ok(());
        }
        self.revoke(project_id);
        if self.grants.len() >= MAX_GRANTS {
            return Err(Error::conflict(format!("a volume has at most {MAX_GRANTS} grants")));
        }
        let project_id = project_id.clone();
        self.grants.push(Grant { project_id, access, granted_at: time::now(), in_force: false });
        self.adjust();
        Ok(())
    }

    pub fn revoke(&mut self, project_id: &ProjectId) {
        if self.grants.extract_if(.., |grant| grant.project_id == *project_id).count() > 0 {
            self.adjust();
        }
    }

    /// A repeat may shorten the grace period, but never starts it again.
    pub fn delete(&mut self, grace: Duration) {
        if self.removal.is_none() {
            self.removal = Some(Removal::Requested);
            // Before that, no node can have written to it.
            let was_exported = self.plot_in_use().is_some();
            self.enter(if was_exported {
                VolumePhase::Withdrawing
            } else {
                VolumePhase::Destroying
            });
        }
        if self.plot_in_use().is_some() {
            self.destroy_at = self.destroy_at.into_iter().chain([time::now() + grace]).min();
        }
    }

    pub fn restore(&mut self) -> Result<()> {
        if self.removal.is_some() {
            if self.plot_in_use().is_none() || self.destroy_at.is_none_or(|at| at <= time::now()) {
                let detail = format!("volume {} can no longer be restored", self.volume_id);
                return Err(Error::conflict(detail));
            }
            (self.removal, self.destroy_at) = (None, None);
            self.adjust();
        }
        Ok(())
    }

    /// Tears down only what was never exported, since anything else may hold data.
    pub fn fail(&mut self, reason: String) {
        if matches!(self.phase, VolumePhase::Surveying | VolumePhase::Creating) {
            self.removal = Some(Removal::Failed(reason));
            self.enter(VolumePhase::Destroying);
        }
    }

    /// Nothing of it is left on Lustre, and its quota is back.
    pub fn end(&mut self) {
        (self.live, self.destroy_at, self.grants) = (false, None, Vec::new());
        let failed = matches!(self.removal, Some(Removal::Failed(_)));
        self.enter(if failed { VolumePhase::Failed } else { VolumePhase::Deleted });
    }

    /// The name of a change that its tenant, or its tenant's nodes, should hear of.
    fn news_since(&self, before: &Self) -> Option<&'static str> {
        use VolumePhase::*;
        match self.phase {
            // At once, so that nodes unmount before the gateway turns them away.
            _ if self.live && self.grants.len() < before.grants.len() => Some("grant.changed"),
            phase if phase == before.phase => None,
            Active if before.grants.iter().any(|grant| !grant.in_force) => Some("grant.changed"),
            Active => Some("volume.active"),
            Withdrawing => Some("volume.deleting"),
            Failed => Some("volume.failed"),
            Deleted => Some("volume.deleted"),
            Surveying | Creating | Adjusting | Withdrawn | Destroying => None,
        }
    }
}

impl Resource for Volume {
    const KIND: &'static str = "volumes";
    const SERVICE: Service = Service::StoragePlugin;
    const CONSUMERS: &'static [Service] = &[Service::BaremetalManager, Service::AlertRelay];
    const PHASES: &'static [&'static str] = VolumePhase::VARIANTS;

    type Id = VolumeId;

    fn id(&self) -> &VolumeId {
        &self.volume_id
    }

    fn phase(&self) -> &'static str {
        self.phase.into()
    }

    fn share(&self) -> Option<&TenantId> {
        Some(&self.owner.tenant_id)
    }

    fn announce(
        before: Option<&Self>,
        after: &Record<Self>,
    ) -> impl IntoIterator<Item = Announcement> {
        let (kind, owner) = (after.resource.news_since(before?)?, &after.resource.owner);
        let data = view::volume(after, &Scope::Platform);
        Some(Announcement::new(kind, &data).about(&owner.tenant_id, Some(&owner.project_id)))
    }
}
