use domain::{DirectoryId, Service, TenantId};
use reconcile::Resource;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use super::{LustreProject, NodemapName};

/// One attempt to give a tenant its directory. After a failure, the next attempt has a new id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    pub directory_id: DirectoryId,
    pub tenant_id: TenantId,
    /// `None` is unlimited.
    pub quota_gb: Option<u64>,
    pub phase: DirectoryPhase,
    /// Without one, nothing of this directory was ever written to Lustre.
    pub layout: Option<Layout>,
    pub removal: Option<Removal>,
    pub files: Files,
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
    /// On the client host.
    pub path: String,
    /// The same directory, from the root of the file system.
    pub fileset: String,
    pub nodemap: NodemapName,
    pub project: LustreProject,
}

/// Why a directory is torn down.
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
            quota_gb,
            phase: DirectoryPhase::Surveying,
            layout: None,
            removal: None,
            files: Files::Keep,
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
        self.layout.as_ref().filter(|_| self.phase == DirectoryPhase::Active)
    }

    pub fn is_without_storage(&self) -> bool {
        self.phase == DirectoryPhase::Active && self.layout.is_none()
    }

    /// Tears down only what is still being set up: an active directory holds its tenant's data.
    pub fn fail(&mut self, reason: String) {
        if !self.is_settled() && self.removal.is_none() {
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
        if !self.live || self.layout.is_none() {
            self.end();
        } else if !begun {
            self.phase = DirectoryPhase::Draining;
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
    const PHASES: &'static [&'static str] = DirectoryPhase::VARIANTS;

    type Id = DirectoryId;

    fn id(&self) -> &DirectoryId {
        &self.directory_id
    }

    fn phase(&self) -> &'static str {
        self.phase.into()
    }
}
