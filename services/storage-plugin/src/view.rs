//! Records, as the API and events show them.

use domain::Scope;
use proto::{
    common::v1::{IsolationLayer, SetupState},
    storage::v1 as api,
    time::encode,
};
use reconcile::{Record, Resource};

use crate::model::{Access, Directory, Grant, Reading, Removal, Volume};

pub const DIRECTORY_MOUNT_POINT: &str = "/mnt/gpuaas/tenant";

pub fn mount_point(Volume { owner, name, .. }: &Volume) -> String {
    format!("/mnt/gpuaas/volumes/{}/{name}", owner.project_id)
}

/// Without its usage and its NFS source, which the record does not know.
pub fn directory(record: &Record<Directory>) -> api::Directory {
    let Record { resource: directory, progress, version, .. } = record;
    let Directory { allowance, removal, .. } = directory;
    let layout = directory.layout.as_ref().filter(|_| directory.is_live());
    let nodemap = directory.open_layout().map(|_| IsolationLayer::Nodemap);
    let nfs = directory.exported_plot().map(|_| IsolationLayer::Nfs);
    api::Directory {
        directory_id: directory.directory_id.to_string(),
        tenant_id: directory.tenant_id.to_string(),
        state: state(directory.is_settled(), removal.as_ref()).into(),
        phase: directory.phase().to_owned(),
        reason: reason(record, removal.as_ref()),
        path: layout.map(|layout| layout.plot.path.clone()).unwrap_or_default(),
        nodemap: layout.map(|layout| layout.nodemap.to_string()).unwrap_or_default(),
        quota_gb: allowance.gb,
        isolation: nodemap.into_iter().chain(nfs).map(i32::from).collect(),
        progress: Some(progress.into()),
        version: *version,
        pkey: directory.pkey.clone(),
        ordered: allowance.order.is_some(),
        tier: allowance.tier.clone().map(String::from).unwrap_or_default(),
        nfs: directory.nfs,
        nfs_source: String::new(),
        usage: None,
    }
}

/// Likewise.
pub fn volume(record: &Record<Volume>, scope: &Scope) -> api::Volume {
    let Record { resource: volume, progress, version, .. } = record;
    let Volume { owner, allowance, removal, .. } = volume;
    let is_settled = !volume.is_live() || volume.phase == crate::model::VolumePhase::Active;
    api::Volume {
        volume_id: volume.volume_id.to_string(),
        tenant_id: owner.tenant_id.to_string(),
        project_id: owner.project_id.to_string(),
        name: volume.name.to_string(),
        state: state(is_settled, removal.as_ref()).into(),
        phase: volume.phase().to_owned(),
        reason: reason(record, removal.as_ref()),
        quota_gb: allowance.gb.unwrap_or_default(),
        tier: allowance.tier.clone().map(String::from).unwrap_or_default(),
        usage: None,
        path: volume.plot_in_use().map(|plot| plot.path.clone()).unwrap_or_default(),
        nfs_source: String::new(),
        mount_point: mount_point(volume),
        grants: volume.grants_within(scope).map(|it| grant(volume, it)).collect(),
        destroy_at: volume.destroy_at.map(encode),
        progress: Some(progress.into()),
        version: *version,
    }
}

pub fn grant(volume: &Volume, grant: &Grant) -> api::Grant {
    api::Grant {
        volume_id: volume.volume_id.to_string(),
        tenant_id: volume.owner.tenant_id.to_string(),
        grantee_project_id: grant.project_id.to_string(),
        access: api::Access::from(grant.access).into(),
        state: state(grant.in_force && volume.removal.is_none(), volume.removal.as_ref()).into(),
        granted_at: Some(encode(grant.granted_at)),
    }
}

fn state(is_settled: bool, removal: Option<&Removal>) -> SetupState {
    match (is_settled, removal) {
        (true, None) => SetupState::Active,
        (true, Some(Removal::Requested)) => SetupState::Deleted,
        (true, Some(Removal::Failed(_))) => SetupState::Failed,
        (false, Some(Removal::Requested)) => SetupState::Deleting,
        // FAILED promises that Lustre is clean, so a failure is pending until it is.
        (false, Some(Removal::Failed(_)) | None) => SetupState::Pending,
    }
}

fn reason<R>(record: &Record<R>, removal: Option<&Removal>) -> String {
    match removal {
        Some(Removal::Failed(reason)) => reason.clone(),
        _ => record.progress.waiting_for.clone().unwrap_or_default(),
    }
}

impl From<Access> for api::Access {
    fn from(access: Access) -> Self {
        match access {
            Access::ReadOnly => Self::ReadOnly,
            Access::ReadWrite => Self::ReadWrite,
        }
    }
}

impl From<Reading> for api::Occupancy {
    fn from(Reading { at, kib, files }: Reading) -> Self {
        Self { bytes: kib.saturating_mul(1 << 10), files, measured_at: Some(encode(at)) }
    }
}
