use domain::{DirectoryId, Error, Grant, OrderId, Result, Scope, TenantId, parse};
use mesh::UserCall;
use proto::storage::v1 as api;
use reconcile::{Record, Resource};
use store::{Database, Transaction, idempotency, mongo::Tx};
use tonic::Response;

use super::{orders, storable};
use crate::{
    Context,
    drivers::metering::Order,
    model::{Directory, Files, Plot},
    store::Store,
    view,
};

pub(super) async fn get(
    context: &Context,
    grant: &Grant,
    request: api::GetDirectoryRequest,
) -> Result<api::Directory> {
    let tenant_id = &grant.tenant(&request.tenant_id)?.tenant_id;
    let found = context.store.directory_of(&grant.scope, tenant_id).await?;
    let found = found.ok_or_else(|| Error::not_found("the directory of tenant", tenant_id))?;
    let reading = context.store.readings(&[found.id()]).await?.into_values().next();
    let usage = reading.filter(|_| found.resource.is_live()).map(Into::into);
    Ok(api::Directory { usage, ..show(context, &found) })
}

pub(super) async fn order(
    context: &Context,
    call: &UserCall,
    request: api::OrderDirectoryRequest,
) -> Result<Response<api::Directory>> {
    let api::OrderDirectoryRequest { tenant_id, quota_gb, tier, nfs } = request;
    let ref scope @ Scope::Tenant(ref tenant_id) = call.grant.in_tenant(&tenant_id)? else {
        return Err(Error::forbidden(
            "the directory is the whole tenant's, and a project's role cannot change it",
        ));
    };
    let changes_only_nfs = nfs.is_some() && quota_gb.is_none() && tier.is_empty();
    let size = (!changes_only_nfs).then(|| orders::size(context, quota_gb, &tier)).transpose()?;
    if context.lustre.is_none() {
        return Err(Error::conflict("this site has no Lustre"));
    } else if nfs == Some(true) {
        require_gateway(context)?;
    }
    let (store, known) = (&context.store, &established(context, scope, tenant_id).await?);
    let size = &size.filter(|size| !known.allowance.is_ordered_as(size));
    let accept = |mut tx, order_id: Option<OrderId>| async move {
        let mut record = undeleted(store, &mut tx, known).await?;
        let mut wanted = record.resource.clone();
        if let Some((size, order_id)) = size.clone().zip(order_id) {
            wanted.allowance.reorder(size, order_id);
        }
        wanted.nfs = nfs.unwrap_or(wanted.nfs);
        wanted.uses_gateway |= wanted.nfs;
        if wanted != record.resource || wanted.layout.is_none() {
            wanted.provide();
            record = store.directories.update(&mut tx, &record, |it| *it = wanted).await?;
        }
        Ok((tx, show(context, &record)))
    };
    let key = call.repeat_key.as_ref();
    let Some(size) = size else {
        return Ok(idempotency::once(&store.db, key, |tx| accept(tx, None)).await?);
    };
    let order = Order { tenant_id, volume: None, gb: size.gb };
    let present = known.layout.as_ref().map(|layout| (&layout.plot, &known.allowance));
    orders::admit(context, key, order, present, |tx, order_id| accept(tx, Some(order_id))).await
}

/// The directory of a tenant that may order storage.
pub(super) async fn established(
    context: &Context,
    scope: &Scope,
    tenant_id: &TenantId,
) -> Result<Directory> {
    let found = context.store.directory_of(scope, tenant_id).await?.map(|record| record.resource);
    found.filter(|directory| directory.established).ok_or_else(|| not_active(tenant_id))
}

/// Refuses once the directory is being removed.
pub(super) async fn undeleted(
    store: &Store,
    tx: &mut Tx,
    known: &Directory,
) -> store::Result<Record<Directory>> {
    let found = store.directories.get_in(tx, &known.directory_id).await?;
    Ok(found
        .filter(|it| it.resource.removal.is_none())
        .ok_or_else(|| not_active(&known.tenant_id))?)
}

fn not_active(tenant_id: &TenantId) -> Error {
    Error::conflict(format!("tenant {tenant_id} is not active"))
}

pub(super) fn require_gateway(context: &Context) -> Result<()> {
    context
        .gateways
        .as_ref()
        .map(drop)
        .ok_or_else(|| Error::conflict("this site has no NFS gateway"))
}

pub(super) fn nfs_source(context: &Context, exported: Option<&Plot>) -> String {
    context
        .gateways
        .as_ref()
        .zip(exported)
        .map(|(gateways, plot)| gateways.source(plot))
        .unwrap_or_default()
}

fn show(context: &Context, record: &Record<Directory>) -> api::Directory {
    api::Directory {
        nfs_source: nfs_source(context, record.resource.exported_plot()),
        ..view::directory(record)
    }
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
            return Ok(check_owner(&known, &tenant_id)?);
        }
        let latest = store.directory_of(&Scope::Tenant(tenant_id.clone()), &tenant_id).await?;
        if latest.is_some_and(|other| other.resource.is_live() && *other.resource.id() != id) {
            let detail = format!("tenant {tenant_id} already has a directory");
            return Err(Error::conflict(detail).into());
        }
        let mut directory = Directory::new(id.clone(), tenant_id.clone(), quota_gb);
        directory.pkey.clone_from(&request.pkey);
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

/// Talks to a device, since its caller needs the answer to accept a request.
pub(super) async fn count_files(context: &Context, request: api::CountFilesRequest) -> Result<u64> {
    let tenant_id: TenantId = parse("tenant_id", &request.tenant_id)?;
    let found = context.store.directory_of(&Scope::Tenant(tenant_id.clone()), &tenant_id).await?;
    let layout = found.as_ref().and_then(|directory| directory.resource.open_layout());
    let Some((lustre, layout)) = context.lustre.as_ref().zip(layout) else { return Ok(0) };
    Ok(lustre.quota(layout.plot.project).await?.files_within())
}

fn check_owner(directory: &Directory, tenant_id: &TenantId) -> Result<()> {
    if directory.tenant_id == *tenant_id {
        return Ok(());
    }
    Err(Error::not_found("directory", &directory.directory_id))
}

async fn settled(store: &Store, id: &DirectoryId) -> Result<api::Directory> {
    let record = store.directories.wait_for(id, Directory::is_settled).await?;
    record.as_ref().map(view::directory).ok_or_else(|| Error::not_found("directory", id))
}
