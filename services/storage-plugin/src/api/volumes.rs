use std::time::Duration;

use domain::{Error, Owner, ProjectId, Result, Scope, VolumeId, page::Page, parse, parse_optional};
use mesh::{Reply, UserCall};
use proto::storage::v1::{self as api, volume_service_server::VolumeService};
use reconcile::Record;
use store::{Database, Transaction, idempotency, mongo::Tx};
use tonic::{Request, Response};

use super::{Api, directories, orders};
use crate::{
    drivers::metering::Order,
    model::{Access, Volume},
    view,
};
use proto::common::v1::OverdueList;
use reconcile::Overdue;

const MAX_PER_PROJECT: u64 = 100;

#[tonic::async_trait]
impl VolumeService for Api {
    async fn create_volume(
        &self,
        request: Request<api::CreateVolumeRequest>,
    ) -> Reply<api::Volume> {
        let ((call, request), context) = (UserCall::split(request)?, &*self.context);
        let owner = &call.grant.project(&request.tenant_id, &request.project_id)?;
        let volume = &Volume::new(owner.clone(), parse("name", &request.name)?);
        let size = &orders::size(context, request.quota_gb, &request.tier)?;
        directories::require_gateway(context)?;
        let directory =
            &directories::established(context, &call.grant.scope, &owner.tenant_id).await?;

        let (store, scope) = (&context.store, &call.grant.scope);
        let accept = |mut tx, order_id| async move {
            let directory = directories::undeleted(store, &mut tx, directory).await?;
            // Writing to it also makes the project's creations take turns.
            store.directories.update(&mut tx, &directory, |it| it.uses_gateway = true).await?;
            if store.count_volumes(&mut tx, owner).await? >= MAX_PER_PROJECT {
                return Err(Error::conflict(format!(
                    "a project has at most {MAX_PER_PROJECT} volumes"
                ))
                .into());
            }
            let mut volume = volume.clone();
            volume.allowance.reorder(size.clone(), order_id);
            let taken =
                format!("project {} already has a volume named {}", owner.project_id, volume.name);
            match store.volumes.insert(&mut tx, volume).await {
                Err(store::Error::Duplicate) => Err(Error::conflict(taken).into()),
                stored => Ok((tx, view::volume(&stored?, scope))),
            }
        };
        Ok(orders::admit(context, call.repeat_key.as_ref(), order(volume, size.gb), None, accept)
            .await?)
    }

    async fn list_overdue_storage_work(
        &self,
        _: Request<api::ListOverdueStorageWorkRequest>,
    ) -> Reply<OverdueList> {
        let mut overdue = Overdue::default();
        overdue.add(&self.context.store.directories).await?;
        overdue.add(&self.context.store.mappings).await?;
        overdue.add(&self.context.store.volumes).await?;
        Ok(Response::new(overdue.finish()))
    }

    async fn list_volumes(
        &self,
        request: Request<api::ListVolumesRequest>,
    ) -> Reply<api::ListVolumesResponse> {
        let (call, request) = UserCall::split(request)?;
        let scope = call.grant.within(&request.tenant_id, &request.project_id)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found = self.context.store.list_volumes(&scope, &page).await?;
        let (found, next_page_token) = page.finish(found, |volume| volume.id().to_owned());
        let items = self.with_usage(&found, &call.grant.scope).await?;
        Ok(Response::new(api::ListVolumesResponse { items, next_page_token }))
    }

    async fn get_volume(&self, request: Request<api::GetVolumeRequest>) -> Reply<api::Volume> {
        let (call, request) = UserCall::split(request)?;
        let found = self.visible(&call, &request.volume_id).await?;
        Ok(Response::new(
            self.with_usage(&[found], &call.grant.scope).await?.pop().unwrap_or_default(),
        ))
    }

    async fn resize_volume(
        &self,
        request: Request<api::ResizeVolumeRequest>,
    ) -> Reply<api::Volume> {
        let ((call, request), context) = (UserCall::split(request)?, &*self.context);
        let size = &orders::size(context, request.quota_gb, &request.tier)?;
        let volume = &self.owned(&call, &request.volume_id).await?;
        if volume.removal.is_some() || volume.allowance.is_ordered_as(size) {
            return self.change(&call, &volume.volume_id, |it| it.require_undeleted()).await;
        }
        let scope = &call.grant.scope;
        let accept = |mut tx, order_id| async move {
            let resize = |volume: &mut Volume| {
                volume.require_undeleted()?;
                volume.allowance.reorder(size.clone(), order_id);
                volume.adjust();
                Ok(())
            };
            let resized = self.change_in(&mut tx, &volume.volume_id, resize).await?;
            Ok((tx, self.show(&resized, scope)))
        };
        let present = volume.plot.as_ref().map(|plot| (plot, &volume.allowance));
        Ok(orders::admit(
            context,
            call.repeat_key.as_ref(),
            order(volume, size.gb),
            present,
            accept,
        )
        .await?)
    }

    async fn delete_volume(
        &self,
        request: Request<api::DeleteVolumeRequest>,
    ) -> Reply<api::Volume> {
        let (call, request) = UserCall::split(request)?;
        let id = self.owned(&call, &request.volume_id).await?.volume_id;
        let grace = if request.purge { Duration::ZERO } else { self.context.policy.grace };
        let delete = |volume: &mut Volume| {
            volume.delete(grace);
            Ok(())
        };
        self.change(&call, &id, delete).await
    }

    async fn restore_volume(
        &self,
        request: Request<api::RestoreVolumeRequest>,
    ) -> Reply<api::Volume> {
        let (call, request) = UserCall::split(request)?;
        let id = self.owned(&call, &request.volume_id).await?.volume_id;
        self.change(&call, &id, Volume::restore).await
    }

    async fn create_grant(&self, request: Request<api::CreateGrantRequest>) -> Reply<api::Grant> {
        let (call, request) = UserCall::split(request)?;
        let grantee: &ProjectId = &parse("grantee_project_id", &request.grantee_project_id)?;
        let access = match request.access() {
            api::Access::ReadOnly => Access::ReadOnly,
            api::Access::ReadWrite => Access::ReadWrite,
            api::Access::Unspecified => {
                return Err(Error::invalid("access", "must be READ_ONLY or READ_WRITE").into());
            }
        };
        let id = &self.owned(&call, &request.volume_id).await?.volume_id;
        let work = |mut tx| async move {
            let volume =
                self.change_in(&mut tx, id, |volume| volume.grant(grantee, access)).await?.resource;
            let grant = volume.grants.iter().find(|grant| grant.project_id == *grantee);
            Ok((tx, grant.map(|grant| view::grant(&volume, grant)).unwrap_or_default()))
        };
        Ok(idempotency::once(&self.context.store.db, call.repeat_key.as_ref(), work).await?)
    }

    async fn list_grants(
        &self,
        request: Request<api::ListGrantsRequest>,
    ) -> Reply<api::ListGrantsResponse> {
        let (call, request) = UserCall::split(request)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let mut grants =
            view::volume(&self.visible(&call, &request.volume_id).await?, &call.grant.scope).grants;
        grants.retain(|grant| grant.grantee_project_id > page.after);
        grants.sort_by(|one, other| one.grantee_project_id.cmp(&other.grantee_project_id));
        let (items, next_page_token) =
            page.finish(grants, |grant| grant.grantee_project_id.clone());
        Ok(Response::new(api::ListGrantsResponse { items, next_page_token }))
    }

    async fn revoke_grant(&self, request: Request<api::RevokeGrantRequest>) -> Reply<api::Volume> {
        let (call, request) = UserCall::split(request)?;
        let grantee = parse("grantee_project_id", &request.grantee_project_id)?;
        let id = self.owned(&call, &request.volume_id).await?.volume_id;
        let revoke = |volume: &mut Volume| {
            volume.revoke(&grantee);
            Ok(())
        };
        self.change(&call, &id, revoke).await
    }

    async fn remove_volumes(
        &self,
        request: Request<api::RemoveVolumesRequest>,
    ) -> Reply<api::RemoveVolumesResponse> {
        let (request, store) = (request.into_inner(), &self.context.store);
        let tenant_id = parse("tenant_id", &request.tenant_id)?;
        let scope = match parse_optional("project_id", &request.project_id)? {
            Some(project_id) => Scope::Project(Owner { tenant_id, project_id }),
            None => Scope::Tenant(tenant_id),
        };
        let mut remaining = 0;
        for Record { resource: known, .. } in store.live_volumes(&scope).await? {
            let remove = |volume: &mut Volume| {
                match &scope {
                    Scope::Project(owner) if *owner != volume.owner => {
                        volume.revoke(&owner.project_id)
                    }
                    _ => volume.delete(Duration::ZERO),
                }
                Ok(())
            };
            let attempt = || async {
                let mut tx = store.db.begin().await?;
                self.change_in(&mut tx, &known.volume_id, remove).await?;
                tx.commit().await
            };
            store::retry(attempt).await?;
            remaining += u32::from(scope.covers(&known.owner));
        }
        Ok(Response::new(api::RemoveVolumesResponse { remaining }))
    }
}

impl Api {
    async fn visible(&self, call: &UserCall, volume_id: &str) -> Result<Record<Volume>> {
        let id = parse("volume_id", volume_id)?;
        let found = self.context.store.volume(&call.grant.scope, &id).await?;
        found.ok_or_else(|| Error::not_found("volume", id))
    }

    async fn owned(&self, call: &UserCall, volume_id: &str) -> Result<Volume> {
        let volume = self.visible(call, volume_id).await?.resource;
        let is_owner = call.grant.scope.covers(&volume.owner);
        is_owner
            .then_some(volume)
            .ok_or_else(|| Error::forbidden("only the project that owns a volume may change it"))
    }

    async fn change(
        &self,
        call: &UserCall,
        id: &VolumeId,
        change: impl Fn(&mut Volume) -> Result<()>,
    ) -> Reply<api::Volume> {
        let change = &change;
        let work = |mut tx| async move {
            let changed = self.change_in(&mut tx, id, change).await?;
            Ok((tx, self.show(&changed, &call.grant.scope)))
        };
        Ok(idempotency::once(&self.context.store.db, call.repeat_key.as_ref(), work).await?)
    }

    /// What changes nothing is not written.
    async fn change_in(
        &self,
        tx: &mut Tx,
        id: &VolumeId,
        change: impl FnOnce(&mut Volume) -> Result<()>,
    ) -> store::Result<Record<Volume>> {
        let volumes = &self.context.store.volumes;
        let record = volumes.get_in(tx, id).await?.ok_or_else(|| Error::not_found("volume", id))?;
        let mut changed = record.resource.clone();
        change(&mut changed)?;
        if changed == record.resource {
            Ok(record)
        } else {
            volumes.update(tx, &record, |it| *it = changed).await
        }
    }

    fn show(&self, record: &Record<Volume>, scope: &Scope) -> api::Volume {
        let nfs_source = directories::nfs_source(&self.context, record.resource.exported_plot());
        api::Volume { nfs_source, ..view::volume(record, scope) }
    }

    async fn with_usage(
        &self,
        records: &[Record<Volume>],
        scope: &Scope,
    ) -> Result<Vec<api::Volume>> {
        let ids: Vec<_> =
            records.iter().filter(|it| it.resource.is_live()).map(Record::id).collect();
        let mut readings = self.context.store.readings(&ids).await?;
        let show = |it: &Record<Volume>| api::Volume {
            usage: readings.remove(it.id()).map(Into::into),
            ..self.show(it, scope)
        };
        Ok(records.iter().map(show).collect())
    }
}

fn order(Volume { owner, volume_id, .. }: &Volume, gb: u64) -> Order<'_> {
    Order { tenant_id: &owner.tenant_id, volume: Some((&owner.project_id, volume_id)), gb }
}
