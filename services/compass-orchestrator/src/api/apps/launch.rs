//! Launches and upgrades, which take GPUs and ports. Of two that race for one, the index lets one
//! through, and the other starts over.

use domain::{Code, Error, Owner, Permission, Result, Scope, parse_optional};
use mesh::UserCall;
use proto::apps::v1 as api;
use store::idempotency;
use tonic::Response;

use super::{Api, check_room, edit};
use crate::{
    api::clusters::check_active,
    model::{
        apps::{Deployment, Instance, Manifest, object},
        names,
    },
};

impl Api {
    pub(super) async fn launch(
        &self,
        call: &UserCall,
        request: api::LaunchInstanceRequest,
    ) -> Result<Response<api::Instance>> {
        let (grant, apps, key) = (&call.grant, self.apps(), call.repeat_key.as_ref());
        let owner = grant.project(&request.tenant_id, &request.project_id)?;
        if request.tenant_wide {
            grant.require(Permission::AppsShare, &owner)?;
        }
        // A repeat gets its first answer even if the request would no longer be valid.
        if let Some(first) = self.replay(key).await? {
            return Ok(first.into_response());
        }
        check_active(grant, &owner)?;
        let name = names::name("name", &request.name, 63)?;
        let manifest = self.offered(&owner, &request.app_id, &request.app_version).await?;
        let count = manifest.gpu_count(request.gpus)?;
        let (host, node) = match (&manifest.execution, request.node_id.is_empty()) {
            (Some(_), false) => {
                Some(self.site.app_nodes.active(&owner, &request.node_id).await?).unzip()
            }
            (None, true) => (None, None),
            (Some(_), true) => {
                return Err(Error::invalid("node_id", "is required, since the app has containers"));
            }
            (None, false) => {
                return Err(Error::invalid(
                    "node_id",
                    "must be left out, since the app has no container",
                ));
            }
        };
        let node = node.unwrap_or_default();
        if !node.cluster_id.is_empty() {
            return Err(Error::conflict(format!(
                "node_id: its GPUs belong to cluster {}",
                node.cluster_id
            )));
        }
        let parameters = object("parameters", request.parameters)?;
        let deployment =
            Deployment::new(manifest, None, parameters, &request.secrets, &request.volumes)?;
        let mut planned =
            Instance::new(owner, name, domain::parse("app_id", &request.app_id)?, deployment, host);
        let caller = grant.is_machine.then(|| grant.principal.clone());
        planned.controller = parse_optional("controller_id", &request.controller_id)?.or(caller);
        planned.attached = request.tenant_wide.then(Default::default);
        self.site.workload(&planned).await?;
        check_room(apps.count(&apps.instances, &planned.owner).await?, "instances in a project")?;

        let (planned, installed) = (&planned, node.gpu_count);
        let create = |mut tx| async move {
            let (mut instance, neighbours) = (planned.clone(), apps.neighbours(planned).await?);
            if apps.has_namesake(planned).await? {
                return Err(Error::conflict(format!(
                    "name: the project has an instance named {} already",
                    planned.name
                ))
                .into());
            }
            if let Some(placement) = &mut instance.placement {
                placement.take_gpus(count, installed, &neighbours)?;
                placement.take_ports(&planned.deployment, self.ports(), &neighbours)?;
            }
            instance.settle();
            let record =
                apps.instances.insert(&mut tx, instance).await.map_err(store::Error::lost_race)?;
            Ok((tx, Instance::view(&record, &grant.scope, self.ingress_url())))
        };
        Ok(idempotency::once(&self.store().db, key, create).await?)
    }

    pub(super) async fn upgrade(
        &self,
        call: &UserCall,
        request: api::UpgradeInstanceRequest,
    ) -> Result<Response<api::Instance>> {
        let (scope, apps, key) = (&call.grant.scope, self.apps(), call.repeat_key.as_ref());
        let present = &self.own_instance(scope, &request.instance_id).await?;
        if let Some(first) = self.replay(key).await? {
            return Ok(first.into_response());
        }
        present.check_live()?;
        let own = &present.deployment.manifest;
        // Staying on its version needs no entitlement, just as a restart needs none.
        let manifest = if ["", own.version.as_str()].contains(&&*request.app_version) {
            self.check_artifacts(&present.app_id, own, Some(&present.owner))
                .await
                .map(|()| own.clone())?
        } else {
            self.offered(&present.owner, present.app_id.as_str(), &request.app_version).await?
        };
        let (earlier, parameters) =
            (Some(&present.deployment), object("parameters", request.parameters)?);
        let deployment =
            &Deployment::new(manifest, earlier, parameters, &request.secrets, &request.volumes)?;
        let mut planned = present.clone();
        planned.upgrade(deployment.clone())?;
        self.site.workload(&planned).await?;

        let work = |mut tx| async move {
            let neighbours = apps.neighbours(present).await?;
            let upgrade = |instance: &mut Instance| {
                if ![&present.deployment, deployment].contains(&&instance.deployment) {
                    return Err(Error::new(
                        Code::InProgress,
                        "another upgrade came first; ask again",
                    ));
                }
                instance.upgrade(deployment.clone())?;
                if let Some(placement) = &mut instance.placement {
                    placement.take_ports(deployment, self.ports(), &neighbours)?;
                }
                instance.settle();
                Ok(())
            };
            let (record, ()) = edit(&apps.instances, &mut tx, &present.id, upgrade)
                .await
                .map_err(store::Error::lost_race)?;
            Ok((tx, Instance::view(&record, scope, self.ingress_url())))
        };
        Ok(idempotency::once(&self.store().db, key, work).await?)
    }

    /// The manifest of a version that this project may run.
    async fn offered(&self, owner: &Owner, app_id: &str, version: &str) -> Result<Manifest> {
        let id = domain::parse("app_id", app_id)?;
        let app = self.apps().app(&Scope::Project(owner.clone()), &id).await?;
        let app = app.ok_or_else(|| {
            Error::new(Code::NotFound, format!("app_id: the project's catalog has no app {id}"))
        })?;
        let manifest = self.version(&app.resource, "app_version", version).await?.manifest;
        self.check_artifacts(&id, &manifest, Some(owner)).await.map(|()| manifest)
    }

    fn ports(&self) -> std::ops::RangeInclusive<u16> {
        let (first, last) = self.site.config.apps.ports;
        first..=last
    }
}
