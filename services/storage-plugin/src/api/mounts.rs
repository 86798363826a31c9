//! What a project's nodes are entitled to.

use domain::{Owner, Result, Scope, parse};
use proto::storage::v1::{self as api, Protocol};

use crate::{Context, model::Access, view};

pub(super) async fn list(
    context: &Context,
    request: api::ListMountsRequest,
) -> Result<Vec<api::Mount>> {
    let owner = Owner {
        tenant_id: parse("tenant_id", &request.tenant_id)?,
        project_id: parse("project_id", &request.project_id)?,
    };
    let (scope, mut mounts) = (Scope::Project(owner.clone()), Vec::new());
    let mount = |mount_point: &str, protocol: Protocol, source, access: Access| api::Mount {
        mount_point: mount_point.to_owned(),
        protocol: protocol.into(),
        source,
        access: api::Access::from(access).into(),
        volume_id: String::new(),
    };
    let Some(directory) = context.store.directory_of(&scope, &owner.tenant_id).await? else {
        return Ok(mounts);
    };
    let (directory, at) = (directory.resource, view::DIRECTORY_MOUNT_POINT);
    let source = directory
        .open_layout()
        .and(context.lustre.as_ref())
        .and_then(|it| it.settings().source.clone());
    mounts.extend(source.map(|source| mount(at, Protocol::Lustre, source, Access::ReadWrite)));

    let Some(gateways) = context.gateways.as_ref().filter(|_| directory.uses_gateway) else {
        return Ok(mounts);
    };
    let source = directory.exported_plot().map(|plot| gateways.source(plot));
    mounts.extend(source.map(|source| mount(at, Protocol::Nfs, source, Access::ReadWrite)));
    for record in context.store.live_volumes(&scope).await? {
        let volume = &record.resource;
        if let (Some(plot), Some(access), true) =
            (volume.exported_plot(), volume.access_of(&owner.project_id), volume.established)
        {
            let mount =
                mount(&view::mount_point(volume), Protocol::Nfs, gateways.source(plot), access);
            mounts.push(api::Mount { volume_id: volume.volume_id.to_string(), ..mount });
        }
    }
    Ok(mounts)
}
