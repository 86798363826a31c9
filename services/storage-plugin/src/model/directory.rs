use domain::{DirectoryId, Service, TenantId};
use reconcile::{Announcement, Record, Resource};
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use super::{Allowance, NodemapName, Plot, Ticket};
use crate::view;

/// One attempt to give a tenant its directory. After a failure, the next attempt has a new id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    pub directory_id: DirectoryId,
    pub tenant_id: TenantId,
    /// Until it is ordered, it follows what volumes leave of the tenant's quota.
    pub allowance: Allowance,
    /// That of the tenant's default network, as the API shows it.
    pub pkey: String,
    pub phase: DirectoryPhase,
    /// Without one, nothing of this directory was ever written to Lustre.
    pub layout: Option<Layout>,
    pub removal: Option<Removal>,
    pub files: Files,
    /// Whether the gateway serves it too.
    pub nfs: bool,
    /// Set for good with the tenant's first export. Other tenants' machines never wait for the gateway.
    pub uses_gateway: bool,
    /// What the present phase waits for the gateway to serve.
    pub ticket: Option<Ticket>,
    /// Whether it has been ACTIVE. From then on it is its tenant's, and no failure ends it.
    pub established: bool,
    /// The patrol found it altered. It stays ACTIVE, so that the drift shows until it is gone.
    pub mending: bool,
    /// Until it has failed or been deleted. A unique index allows each tenant one.
    live: bool,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum DirectoryPhase {
    /// Checks the site and chooses the layout, writing nothing to Lustre.
    Surveying,
    CreatingDirectory,
    CreatingNodemap,
    /// Brings the quota and the exports up to date.
    Adjusting,
    Active,
    /// Waits for the tenant's machines to be unmapped.
    Draining,
    RemovingNodemap,
    RemovingDirectory,
    Failed,
    Deleted,
}

/// A directory's identifiers on Lustre, all found unused before they were stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub plot: Plot,
    /// The same directory, from the root of the file system.
    pub fileset: String,
    pub nodemap: NodemapName,
}

/// Why a directory or a volume is torn down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Removal {
    Requested,
    Failed(String),
}

/// What a teardown does about the files that it finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Files {
    /// Waits until someone else has removed them.
    Keep,
    Destroy,
}

impl Directory {
    pub fn new(directory_id: DirectoryId, tenant_id: TenantId, quota_gb: Option<u64>) -> Self {
        Self {
            directory_id,
            tenant_id,
            allowance: Allowance { gb: quota_gb, ..Allowance::default() },
            pkey: String::new(),
            phase: DirectoryPhase::Surveying,
            layout: None,
            removal: None,
            files: Files::Keep,
            nfs: false,
            uses_gateway: false,
            ticket: None,
            established: false,
            mending: false,
            live: true,
        }
    }

    /// Stands in for a directory that was removed before it was asked for.
    pub fn tombstone(directory_id: DirectoryId, tenant_id: TenantId) -> Self {
        let mut directory = Self::new(directory_id, tenant_id, None);
        directory.removal = Some(Removal::Requested);
        directory.end();
        directory
    }

    pub fn is_live(&self) -> bool {
        self.live
    }

    pub fn is_settled(&self) -> bool {
        !self.live || self.phase == DirectoryPhase::Active
    }

    /// Where the tenant's machines may be mapped, if anywhere.
    pub fn open_layout(&self) -> Option<&Layout> {
        self.layout.as_ref().filter(|_| self.is_open())
    }

    fn is_open(&self) -> bool {
        matches!(self.phase, DirectoryPhase::Active | DirectoryPhase::Adjusting)
    }

    pub fn exported_plot(&self) -> Option<&Plot> {
        self.open_layout().filter(|_| self.nfs).map(|layout| &layout.plot)
    }

    /// Its tenant was onboarded before the site had Lustre.
    pub fn is_without_storage(&self) -> bool {
        self.established && self.removal.is_none() && self.open_layout().is_none()
    }

    pub fn enter(&mut self, phase: DirectoryPhase) {
        (self.phase, self.ticket) = (phase, None);
        self.established |= phase == DirectoryPhase::Active;
    }

    /// Has the devices follow a change. One that is being made or removed needs no telling.
    pub fn adjust(&mut self) {
        if self.is_open() {
            self.enter(DirectoryPhase::Adjusting);
        }
    }

    /// Like [`Self::adjust`], but also gives storage to a tenant that is without.
    pub fn provide(&mut self) {
        match self.layout {
            None if self.is_open() => self.enter(DirectoryPhase::Surveying),
            _ => self.adjust(),
        }
    }

    /// Tears down only a first set-up, since anything else may hold its tenant's data.
    pub fn fail(&mut self, reason: String) {
        if !self.established && !self.is_settled() && self.removal.is_none() {
            self.tear_down(Removal::Failed(reason));
        }
    }

    /// A repeat may doom the files, but cannot spare them: some may be gone already.
    pub fn remove(&mut self, files: Files) {
        self.tear_down(Removal::Requested);
        if files == Files::Destroy {
            self.files = files;
        }
    }

    /// Starts the teardown, or changes how one that has begun will end.
    fn tear_down(&mut self, removal: Removal) {
        let begun = self.removal.replace(removal).is_some();
        self.allowance.give_up();
        if !self.live || self.layout.is_none() && self.allowance.superseded.is_empty() {
            self.end();
        } else if !begun {
            self.enter(DirectoryPhase::Draining);
        }
    }

    /// Nothing of it is left on Lustre.
    pub fn end(&mut self) {
        self.live = false;
        self.phase = match self.removal {
            Some(Removal::Failed(_)) => DirectoryPhase::Failed,
            Some(Removal::Requested) | None => DirectoryPhase::Deleted,
        };
    }
}

impl Resource for Directory {
    const KIND: &'static str = "directories";
    const SERVICE: Service = Service::StoragePlugin;
    const CONSUMERS: &'static [Service] = &[Service::BaremetalManager];
    const PHASES: &'static [&'static str] = DirectoryPhase::VARIANTS;

    type Id = DirectoryId;

    fn id(&self) -> &DirectoryId {
        &self.directory_id
    }

    fn phase(&self) -> &'static str {
        self.phase.into()
    }

    /// Tells the tenant's nodes that they may have more or less to mount.
    fn announce(
        before: Option<&Self>,
        after: &Record<Self>,
    ) -> impl IntoIterator<Item = Announcement> {
        let Self { tenant_id, phase, uses_gateway, .. } = &after.resource;
        let has_settled = before?.phase != *phase && *phase == DirectoryPhase::Active;
        let news = || {
            Announcement::new("directory.changed", &view::directory(after)).about(tenant_id, None)
        };
        (has_settled && *uses_gateway).then(news)
    }
}
