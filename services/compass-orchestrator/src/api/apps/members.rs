use domain::{Error, OperationId, Result, page::Page, parse, parse_optional};
use mesh::{Reply, UserCall};
use proto::apps::v1::{self as api, MemberAction, app_member_service_server::AppMemberService};
use reconcile::Record;
use store::{idempotency, mongo::Tx};
use tonic::{Request, Response};

use super::{Api, edit};
use crate::model::{
    apps::{Action, Instance, Key, Operation, object, public_key, remark},
    names,
};

#[tonic::async_trait]
impl AppMemberService for Api {
    async fn create_operation(
        &self,
        request: Request<api::CreateOperationRequest>,
    ) -> Reply<api::MemberOperation> {
        let (call, request) = UserCall::split(request)?;
        let (apps, key) = (self.apps(), call.repeat_key.as_ref());
        let instance = &self.own_instance(&call.grant.scope, &request.instance_id).await?;
        if let Some(first) = self.replay(key).await? {
            return Ok(first.into_response());
        }
        let action = match request.action() {
            MemberAction::Add => Action::Add,
            MemberAction::Drain => Action::Drain,
            MemberAction::Restart => Action::Restart,
            MemberAction::Remove => Action::Remove,
            MemberAction::Unspecified => return Err(Error::invalid("action", "is required").into()),
        };
        let host = &match (action, request.role.is_empty() && request.node_id.is_empty()) {
            (Action::Add, _) => {
                Some(self.site.app_nodes.active(&instance.owner, &request.node_id).await?.0)
            }
            (_, true) => None,
            (_, false) => {
                return Err(Error::invalid("action", "only ADD takes a role and a node_id").into());
            }
        };
        let (name, role) = (&names::name("member", &request.member, 63)?, &request.role);
        let parameters = &object("parameters", request.parameters)?;
        let create = |mut tx| async move {
            let open = |instance: &mut Instance| {
                host.iter().try_for_each(|host| instance.add_member(name, role, host.clone()))?;
                instance.open_operation(name, action, parameters.clone())
            };
            let (_, operation) = edit(&apps.instances, &mut tx, &instance.id, open).await?;
            let record = apps.operations.insert(&mut tx, operation).await?;
            Ok((tx, Operation::view(&record)))
        };
        Ok(idempotency::once(&self.store().db, key, create).await?)
    }

    async fn list_operations(
        &self,
        request: Request<api::ListOperationsRequest>,
    ) -> Reply<api::ListOperationsResponse> {
        let (call, request) = UserCall::split(request)?;
        let instance = self.own_instance(&call.grant.scope, &request.instance_id).await?;
        let page = Page::parse(request.page_size, &request.page_token)?.at_most(250);
        let (found, next_page_token) = page
            .finish(self.apps().list_operations(&instance, &page).await?, |it| it.id().to_owned());
        Ok(Response::new(api::ListOperationsResponse {
            items: found.iter().map(Operation::view).collect(),
            next_page_token,
        }))
    }

    async fn get_operation(
        &self,
        request: Request<api::GetOperationRequest>,
    ) -> Reply<api::MemberOperation> {
        let (call, request) = UserCall::split(request)?;
        let instance = self.own_instance(&call.grant.scope, &request.instance_id).await?;
        Ok(Response::new(Operation::view(&self.operation(&instance, &request.operation_id).await?)))
    }

    async fn claim_operation(
        &self,
        request: Request<api::ClaimOperationRequest>,
    ) -> Reply<api::ClaimOperationResponse> {
        let (call, request) = UserCall::split(request)?;
        let instance = &self.controlled(&call, &request.instance_id).await?;
        instance.check_live()?;
        let seconds = match request.seconds {
            0 => 60,
            seconds @ ..=3600 => seconds,
            _ => return Err(Error::invalid("seconds", "must be at most 3600").into()),
        };
        let claim = |mut tx| async move {
            for open in self.apps().open_operations(&mut tx, &instance.id).await? {
                if open.resource.is_claimable() {
                    let claim = |it: &mut Operation| {
                        it.claim(seconds);
                        Ok(())
                    };
                    let record = self.advance(&mut tx, &open.resource.id, claim).await?;
                    if record.resource.end.is_none() {
                        return Ok((
                            tx,
                            api::ClaimOperationResponse {
                                operation: Some(Operation::view(&record)),
                            },
                        ));
                    }
                }
            }
            Ok((tx, api::ClaimOperationResponse { operation: None }))
        };
        Ok(idempotency::once(&self.store().db, call.repeat_key.as_ref(), claim).await?)
    }

    async fn heartbeat_operation(
        &self,
        request: Request<api::HeartbeatOperationRequest>,
    ) -> Reply<api::MemberOperation> {
        let (call, request) = UserCall::split(request)?;
        let prolong =
            |it: &mut Operation| it.prolong(request.attempt, &remark("message", &request.message)?);
        self.work_on(&call, &request.instance_id, &request.operation_id, prolong).await
    }

    async fn report_operation(
        &self,
        request: Request<api::ReportOperationRequest>,
    ) -> Reply<api::MemberOperation> {
        let (call, request) = UserCall::split(request)?;
        let report = |it: &mut Operation| {
            it.report(request.attempt, request.succeeded(), &remark("message", &request.message)?)
        };
        self.work_on(&call, &request.instance_id, &request.operation_id, report).await
    }

    async fn set_controller(
        &self,
        request: Request<api::SetControllerRequest>,
    ) -> Reply<api::InstanceController> {
        let (call, request) = UserCall::split(request)?;
        let instance = self.own_instance(&call.grant.scope, &request.instance_id).await?;
        let controller = parse_optional("controller_id", &request.controller_id)?;
        let set =
            |it: &mut Instance| it.check_live().map(|()| it.controller.clone_from(&controller));
        let api::Instance { instance_id, controller_id, .. } =
            self.change_instance(&call, &instance, set).await?.into_inner();
        Ok(Response::new(api::InstanceController { instance_id, controller_id }))
    }

    async fn put_bootstrap_key(
        &self,
        request: Request<api::PutBootstrapKeyRequest>,
    ) -> Reply<api::BootstrapKey> {
        let (call, request) = UserCall::split(request)?;
        let instance = self.own_instance(&call.grant.scope, &request.instance_id).await?;
        instance.check_controller(&call.grant)?;
        let (host, _) = self.site.app_nodes.active(&instance.owner, &request.node_id).await?;
        let key =
            Key { host, public_key: Some(public_key(&request.public_key)?), is_applied: false };
        self.change_instance(&call, &instance, |it| it.put_key(key.clone())).await?;
        Ok(Response::new(key.view()))
    }

    async fn delete_bootstrap_key(
        &self,
        request: Request<api::DeleteBootstrapKeyRequest>,
    ) -> Reply<api::BootstrapKey> {
        let (call, request) = UserCall::split(request)?;
        let mut instance = self.own_instance(&call.grant.scope, &request.instance_id).await?;
        instance.check_controller(&call.grant)?;
        let node_id = parse("node_id", &request.node_id)?;
        self.change_instance(&call, &instance, |it| it.key_on(&node_id).map(Key::withdraw)).await?;
        let key = instance.key_on(&node_id)?;
        key.withdraw();
        Ok(Response::new(key.view()))
    }
}

impl Api {
    async fn controlled(&self, call: &UserCall, instance_id: &str) -> Result<Instance> {
        if !call.grant.is_machine {
            return Err(Error::forbidden("only a service account works on operations"));
        }
        let instance = self.own_instance(&call.grant.scope, instance_id).await?;
        instance.check_controller(&call.grant).map(|()| instance)
    }

    async fn operation(
        &self,
        instance: &Instance,
        operation_id: &str,
    ) -> Result<Record<Operation>> {
        let id: OperationId = parse("operation_id", operation_id)?;
        let found = self
            .apps()
            .operations
            .get(&id)
            .await?
            .filter(|it| it.resource.instance_id == instance.id);
        found.ok_or_else(|| Error::not_found("operation", id))
    }

    async fn work_on(
        &self,
        call: &UserCall,
        instance_id: &str,
        operation_id: &str,
        change: impl Fn(&mut Operation) -> Result<()>,
    ) -> Reply<api::MemberOperation> {
        let instance = self.controlled(call, instance_id).await?;
        instance.check_live()?;
        let (id, change) = (&self.operation(&instance, operation_id).await?.resource.id, &change);
        let work = |mut tx| async move {
            let record = self.advance(&mut tx, id, change).await?;
            Ok((tx, Operation::view(&record)))
        };
        Ok(idempotency::once(&self.store().db, call.repeat_key.as_ref(), work).await?)
    }

    /// An operation's end commits together with what it means for its member.
    async fn advance(
        &self,
        tx: &mut Tx,
        id: &OperationId,
        change: impl FnOnce(&mut Operation) -> Result<()>,
    ) -> store::Result<Record<Operation>> {
        let (record, ()) = edit(&self.apps().operations, tx, id, change).await?;
        let operation = &record.resource;
        if operation.end.is_some() {
            let close = |instance: &mut Instance| {
                instance.close_operation(operation);
                Ok(())
            };
            edit(&self.apps().instances, tx, &operation.instance_id, close).await?;
        }
        Ok(record)
    }
}
