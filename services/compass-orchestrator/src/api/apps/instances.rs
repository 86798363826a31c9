use agent::apps::AppTask;
use domain::{Error, Result, Scope, page::Page, parse, parse_optional};
use mesh::{Reply, UserCall};
use proto::apps::v1::{self as api, instance_service_server::InstanceService};
use store::{Database, Transaction};
use tonic::{Request, Response};

use super::Api;
use crate::{drivers::Heard, model::apps::Instance};

const MOST_LINES: u32 = 2000;

#[tonic::async_trait]
impl InstanceService for Api {
    async fn launch_instance(
        &self,
        request: Request<api::LaunchInstanceRequest>,
    ) -> Reply<api::Instance> {
        let (call, request) = UserCall::split(request)?;
        Ok(self.launch(&call, request).await?)
    }

    async fn list_instances(
        &self,
        request: Request<api::ListInstancesRequest>,
    ) -> Reply<api::ListInstancesResponse> {
        let (call, request) = UserCall::split(request)?;
        let scope = call.grant.within(&request.tenant_id, &request.project_id)?;
        let page = Page::parse(request.page_size, &request.page_token)?.at_most(250);
        let found = self
            .apps()
            .list_instances(
                &scope,
                parse_optional("app_id", &request.app_id)?.as_ref(),
                request.state(),
                &page,
            )
            .await?;
        let (found, next_page_token) = page.finish(found, |it| it.id().to_owned());
        let items = found.iter().map(|it| api::Instance {
            members: Vec::new(),
            bootstrap_keys: Vec::new(),
            ..Instance::view(it, &call.grant.scope, self.ingress_url())
        });
        Ok(Response::new(api::ListInstancesResponse { items: items.collect(), next_page_token }))
    }

    async fn get_instance(
        &self,
        request: Request<api::GetInstanceRequest>,
    ) -> Reply<api::Instance> {
        let (call, request) = UserCall::split(request)?;
        let record = self.visible_instance(&call.grant.scope, &request.instance_id).await?;
        Ok(Response::new(Instance::view(&record, &call.grant.scope, self.ingress_url())))
    }

    async fn stop_instance(
        &self,
        request: Request<api::StopInstanceRequest>,
    ) -> Reply<api::Instance> {
        let (call, request) = UserCall::split(request)?;
        let instance = self.own_instance(&call.grant.scope, &request.instance_id).await?;
        Ok(self.change_instance(&call, &instance, Instance::stop).await?)
    }

    async fn start_instance(
        &self,
        request: Request<api::StartInstanceRequest>,
    ) -> Reply<api::Instance> {
        let (call, request) = UserCall::split(request)?;
        Ok(self.run_anew(&call, &request.instance_id, Instance::start).await?)
    }

    async fn restart_instance(
        &self,
        request: Request<api::RestartInstanceRequest>,
    ) -> Reply<api::Instance> {
        let (call, request) = UserCall::split(request)?;
        Ok(self.run_anew(&call, &request.instance_id, Instance::restart).await?)
    }

    async fn upgrade_instance(
        &self,
        request: Request<api::UpgradeInstanceRequest>,
    ) -> Reply<api::Instance> {
        let (call, request) = UserCall::split(request)?;
        Ok(self.upgrade(&call, request).await?)
    }

    async fn get_instance_logs(
        &self,
        request: Request<api::GetInstanceLogsRequest>,
    ) -> Reply<api::InstanceLogs> {
        let (call, request) = UserCall::split(request)?;
        let instance = self.own_instance(&call.grant.scope, &request.instance_id).await?;
        instance.check_containers()?;
        let services =
            Vec::from_iter(instance.deployment.manifest.services().map(|(name, _)| name.as_str()));
        let service = match services[..] {
            [only] if request.service.is_empty() => only.to_owned(),
            _ if services.contains(&&*request.service) => request.service,
            _ => {
                return Err(Error::invalid(
                    "service",
                    format!("must be one of [{}]", services.join(", ")),
                )
                .into());
            }
        };
        let lines = match request.lines {
            0 => 200,
            lines @ ..=MOST_LINES => lines,
            _ => {
                return Err(Error::invalid("lines", format!("must be at most {MOST_LINES}")).into());
            }
        };
        let node_id =
            &instance.placement.as_ref().ok_or_else(|| instance.is("on no node"))?.host.node_id;
        let task =
            AppTask::Logs { instance_id: instance.id.clone(), service: service.clone(), lines };
        match self.site.app_nodes.run(&instance.owner, node_id, &task).await? {
            Heard::Output(text) => Ok(Response::new(api::InstanceLogs {
                instance_id: request.instance_id,
                service,
                text,
            })),
            Heard::Obstacle(obstacle) => {
                Err(Error::conflict(format!("there are no logs to read now: {obstacle}")).into())
            }
            Heard::LeaseOver => Err(instance.is("on a node whose lease has ended").into()),
        }
    }

    async fn decommission_instance(
        &self,
        request: Request<api::DecommissionInstanceRequest>,
    ) -> Reply<api::Instance> {
        let (call, request) = UserCall::split(request)?;
        let instance = self.own_instance(&call.grant.scope, &request.instance_id).await?;
        let end = |instance: &mut Instance| {
            instance.decommission("it was decommissioned");
            Ok(())
        };
        Ok(self.change_instance(&call, &instance, end).await?)
    }

    async fn attach_project(
        &self,
        request: Request<api::AttachProjectRequest>,
    ) -> Reply<api::Instance> {
        let (call, request) = UserCall::split(request)?;
        let project = call.grant.project(&request.tenant_id, &request.project_id)?;
        let instance = self.own_instance(&call.grant.scope, &request.instance_id).await?;
        Ok(self.change_instance(&call, &instance, |it| it.attach(&project)).await?)
    }

    async fn detach_project(
        &self,
        request: Request<api::DetachProjectRequest>,
    ) -> Reply<api::Instance> {
        let (call, request) = UserCall::split(request)?;
        let project = call.grant.project(&request.tenant_id, &request.project_id)?;
        let instance = self.own_instance(&call.grant.scope, &request.instance_id).await?;
        let detach = |instance: &mut Instance| {
            instance.detach(&project);
            Ok(())
        };
        Ok(self.change_instance(&call, &instance, detach).await?)
    }

    async fn remove_apps(
        &self,
        request: Request<api::RemoveAppsRequest>,
    ) -> Reply<api::RemoveAppsResponse> {
        let request = request.into_inner();
        let scope = Scope::named(parse("tenant_id", &request.tenant_id)?, &request.project_id)?;
        let live = self.apps().live_instances(&scope).await?;
        self.change_each(&live, |instance| instance.decommission("its project was deleted"))
            .await?;
        let purge = || async {
            let mut tx = self.store().db.begin().await?;
            self.apps().purge(&mut tx, &scope).await?;
            tx.commit().await
        };
        store::retry(purge).await?;
        Ok(Response::new(api::RemoveAppsResponse {
            remaining: live.len().try_into().unwrap_or(u32::MAX),
        }))
    }
}

impl Api {
    /// Refuses now what the loop would fail on, so that the running containers are not lost to it.
    async fn run_anew(
        &self,
        call: &UserCall,
        instance_id: &str,
        change: fn(&mut Instance) -> Result<()>,
    ) -> Result<Response<api::Instance>> {
        let instance = self.own_instance(&call.grant.scope, instance_id).await?;
        if let Some(first) = self.replay(call.repeat_key.as_ref()).await? {
            return Ok(first.into_response());
        }
        instance.check_containers()?;
        self.check_artifacts(
            &instance.app_id,
            &instance.deployment.manifest,
            Some(&instance.owner),
        )
        .await?;
        self.site.workload(&instance).await?;
        self.change_instance(call, &instance, change).await
    }
}
