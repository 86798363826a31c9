use domain::{DirectoryId, Error, Grant, Result, Scope, TenantId, parse};
use proto::{
    common::v1::{IsolationLayer, SetupState},
    storage::v1 as api,
};
use reconcile::{Record, Resource};
use store::{Database, Transaction};

use super::storable;
use crate::{
    model::{Directory, DirectoryPhase, Files, Removal},
    reconcile::Context,
    store::Store,
};

pub(super) async fn get(
    store: &Store,
    grant: &Grant,
    request: api::GetDirectoryRequest,
) -> Result<api::Directory> {
    let tenant_id = &grant.tenant(&request.tenant_id)?.tenant_id;
    let found = store.directory_of(&grant.scope, tenant_id).await?;
    found.map(view).ok_or_else(|| Error::not_found("the directory of tenant", tenant_id))
}

pub(super) async fn ensure(
    store: &Store,
    request: api::EnsureDirectoryRequest,
) -> Result<api::Directory> {
    let tenant_id: TenantId = parse("tenant_id", &request.tenant_id)?;
    let id: DirectoryId = parse("directory_id", &request.directory_id)?;
    let quota_gb = request.quota_gb.map(|gb| storable("quota_gb", gb)).transpose()?;

    store::retry(|| async {
        if let Some(Record { resource: known, .. }) = store.directories.get(&id).await? {
            check_owner(&known, &tenant_id)?;
            if known.removal.is_none() && known.quota_gb != quota_gb {
                return Err(Error::conflict(format!("directory {id} has a different quota")).into());
            }
            return Ok(());
        }
        let latest = store.directory_of(&Scope::Tenant(tenant_id.clone()), &tenant_id).await?;
        if latest.is_some_and(|other| other.resource.is_live() && *other.resource.id() != id) {
            let detail = format!("tenant {tenant_id} already has a directory");
            return Err(Error::conflict(detail).into());
        }
        let directory = Directory::new(id.clone(), tenant_id.clone(), quota_gb);
        let mut tx = store.db.begin().await?;
        store.directories.insert(&mut tx, directory).await.map_err(store::Error::lost_race)?;
        tx.commit().await
    })
    .await?;
    settled(store, &id).await
}

pub(super) async fn remove(
    store: &Store,
    request: api::RemoveDirectoryRequest,
) -> Result<api::Directory> {
    let tenant_id: TenantId = parse("tenant_id", &request.tenant_id)?;
    let id: DirectoryId = parse("directory_id", &request.directory_id)?;
    let files = if request.destroy_files { Files::Destroy } else { Files::Keep };

    store::retry(|| async {
        let mut tx = store.db.begin().await?;
        if let Some(known) = store.directories.get_in(&mut tx, &id).await? {
            check_owner(&known.resource, &tenant_id)?;
            let mut wanted = known.resource.clone();
            wanted.remove(files);
            if wanted != known.resource {
                store.directories.update(&mut tx, &known, |directory| *directory = wanted).await?;
            }
        } else {
            let tombstone = Directory::tombstone(id.clone(), tenant_id.clone());
            store.directories.insert(&mut tx, tombstone).await.map_err(store::Error::lost_race)?;
        }
        tx.commit().await
    })
    .await?;
    settled(store, &id).await
}

/// The one handler that talks to a device, since its caller needs the answer to accept a request.
pub(super) async fn count_files(context: &Context, request: api::CountFilesRequest) -> Result<u64> {
    let tenant_id: TenantId = parse("tenant_id", &request.tenant_id)?;
    let found = context.store.directory_of(&Scope::Tenant(tenant_id.clone()), &tenant_id).await?;
    let layout = found.as_ref().and_then(|directory| directory.resource.open_layout());
    let Some((lustre, layout)) = context.lustre.as_ref().zip(layout) else { return Ok(0) };
    // The directory itself counts towards its project too.
    Ok(lustre.quota(layout.project).await?.used_files.saturating_sub(1))
}

fn check_owner(directory: &Directory, tenant_id: &TenantId) -> Result<()> {
    if directory.tenant_id == *tenant_id {
        return Ok(());
    }
    Err(Error::not_found("directory", &directory.directory_id))
}

async fn settled(store: &Store, id: &DirectoryId) -> Result<api::Directory> {
    let record = store.directories.wait_for(id, Directory::is_settled).await?;
    record.map(view).ok_or_else(|| Error::not_found("directory", id))
}

fn view(
    Record { resource: directory, progress, version, .. }: Record<Directory>,
) -> api::Directory {
    let state = match (directory.phase, &directory.removal) {
        (DirectoryPhase::Active, _) => SetupState::Active,
        (DirectoryPhase::Failed, _) => SetupState::Failed,
        (DirectoryPhase::Deleted, _) => SetupState::Deleted,
        (_, Some(Removal::Requested)) => SetupState::Deleting,
        // FAILED promises that Lustre is clean, so a failure is pending until it is.
        (_, Some(Removal::Failed(_)) | None) => SetupState::Pending,
    };
    let reason = match &directory.removal {
        Some(Removal::Failed(reason)) => reason.clone(),
        _ => progress.waiting_for.clone().unwrap_or_default(),
    };
    let layout = directory.layout.as_ref().filter(|_| directory.is_live());
    let isolation = directory.open_layout().map(|_| IsolationLayer::Nodemap.into());
    api::Directory {
        directory_id: directory.directory_id.to_string(),
        tenant_id: directory.tenant_id.to_string(),
        state: state.into(),
        phase: directory.phase().to_owned(),
        reason,
        path: layout.map(|layout| layout.path.clone()).unwrap_or_default(),
        nodemap: layout.map(|layout| layout.nodemap.to_string()).unwrap_or_default(),
        quota_gb: directory.quota_gb,
        isolation: isolation.into_iter().collect(),
        progress: Some((&progress).into()),
        version,
    }
}
