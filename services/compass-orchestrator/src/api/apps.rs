//! What the handlers of the app platform share.

mod artifacts;
mod catalog;
mod ingress;
mod instances;
mod launch;
mod members;
mod secrets;

use domain::{AppId, Error, InstanceId, NodeId, Result, Scope, TenantId, parse};
use futures::future::try_join_all;
use mesh::{RepeatKey, UserCall};
use prost::Message;
use proto::apps::v1 as api;
use reconcile::{Record, Records, Resource};
use store::{Mongo, idempotency, mongo::Tx};
use tonic::Response;

use super::Api;
use crate::{
    model::apps::{App, Instance},
    store::Apps,
};

/// Of each kind, in one project or one app.
const MOST: u64 = 1000;

impl Api {
    fn apps(&self) -> &Apps {
        &self.store().apps
    }

    fn ingress_url(&self) -> Option<&str> {
        self.site.config.apps.ingress_url.as_deref()
    }

    async fn open_app(&self, scope: &Scope, app_id: &str) -> Result<Record<App>> {
        let id: AppId = parse("app_id", app_id)?;
        self.apps().app(scope, &id).await?.ok_or_else(|| Error::not_found("app", id))
    }

    async fn own_app(&self, scope: &Scope, app_id: &str) -> Result<App> {
        let app = self.open_app(scope, app_id).await?.resource;
        if app.is_owned_within(scope) {
            Ok(app)
        } else {
            Err(Error::forbidden("only the app's owner may change it"))
        }
    }

    /// The scope may be only attached to it.
    async fn visible_instance(&self, scope: &Scope, instance_id: &str) -> Result<Record<Instance>> {
        let id: InstanceId = parse("instance_id", instance_id)?;
        self.apps().instance(scope, &id).await?.ok_or_else(|| Error::not_found("instance", id))
    }

    async fn own_instance(&self, scope: &Scope, instance_id: &str) -> Result<Instance> {
        let instance = self.visible_instance(scope, instance_id).await?.resource;
        if scope.covers(&instance.owner) {
            return Ok(instance);
        }
        Err(Error::forbidden(
            "an attached project may only read the instance, and use its endpoints",
        ))
    }

    /// Stores a change with its answer.
    async fn change<R: Resource, M: Message + Default>(
        &self,
        (records, id): (&Records<R, Mongo>, &R::Id),
        key: Option<&RepeatKey>,
        change: impl Fn(&mut R) -> Result<()>,
        answer: impl Fn(&Record<R>) -> M,
    ) -> Result<Response<M>> {
        let (change, answer) = (&change, &answer);
        let work = |mut tx| async move {
            let (record, ()) = edit(records, &mut tx, id, change).await?;
            Ok((tx, answer(&record)))
        };
        Ok(idempotency::once(&self.store().db, key, work).await?)
    }

    async fn change_instance(
        &self,
        call: &UserCall,
        instance: &Instance,
        change: impl Fn(&mut Instance) -> Result<()>,
    ) -> Result<Response<api::Instance>> {
        let change = |instance: &mut Instance| change(instance).map(|()| instance.settle());
        let view = |record: &Record<Instance>| {
            Instance::view(record, &call.grant.scope, self.ingress_url())
        };
        self.change((&self.apps().instances, &instance.id), call.repeat_key.as_ref(), change, view)
            .await
    }

    /// For changes that no user asks for.
    async fn change_each(
        &self,
        instances: &[Record<Instance>],
        change: impl Fn(&mut Instance),
    ) -> Result<()> {
        let change = |instance: &mut Instance| {
            change(instance);
            instance.settle();
            Ok(())
        };
        let records = &self.apps().instances;
        let changes = instances
            .iter()
            .map(|it| self.change((records, &it.resource.id), None, change, |_| ()));
        try_join_all(Vec::from_iter(changes)).await.map(drop)
    }

    pub(super) async fn lose_nodes(&self, nodes: &[(TenantId, NodeId)]) -> Result<()> {
        if nodes.is_empty() {
            return Ok(());
        }
        let instances = self.apps().instances_on(nodes).await?;
        self.change_each(&instances, |instance| nodes.iter().for_each(|(_, id)| instance.lose(id)))
            .await
    }
}

/// What changes nothing is not written.
async fn edit<R: Resource, T>(
    records: &Records<R, Mongo>,
    tx: &mut Tx,
    id: &R::Id,
    change: impl FnOnce(&mut R) -> Result<T>,
) -> store::Result<(Record<R>, T)> {
    let record =
        records.get_in(tx, id).await?.ok_or_else(|| Error::conflict("it has just been deleted"))?;
    let mut changed = record.resource.clone();
    let outcome = change(&mut changed)?;
    if changed == record.resource {
        return Ok((record, outcome));
    }
    Ok((records.update(tx, &record, |it| *it = changed).await?, outcome))
}

/// Words a unique index's refusal.
fn taken(detail: String) -> impl FnOnce(store::Error) -> store::Error {
    |error| {
        if matches!(error, store::Error::Duplicate) {
            Error::conflict(detail).into()
        } else {
            error
        }
    }
}

fn check_room(count: u64, what: &str) -> Result<()> {
    if count < MOST {
        Ok(())
    } else {
        Err(Error::conflict(format!("there can be at most {MOST} {what}")))
    }
}
