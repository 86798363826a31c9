use domain::{Error, Result, Scope, SecretId, page::Page, parse};
use mesh::{Reply, UserCall};
use proto::apps::v1::{self as api, app_secret_service_server::AppSecretService};
use reconcile::Record;
use store::{Database, idempotency};
use tonic::{Request, Response};

use super::{Api, check_room, taken};
use crate::{
    api::clusters::check_active,
    model::{
        apps::{Secret, SecretKind},
        names,
    },
};

#[tonic::async_trait]
impl AppSecretService for Api {
    async fn create_secret(
        &self,
        request: Request<api::CreateSecretRequest>,
    ) -> Reply<api::AppSecret> {
        let (call, request) = UserCall::split(request)?;
        let (db, secrets) = (&self.store().db, &self.apps().secrets);
        let owner = call.grant.project(&request.tenant_id, &request.project_id)?;
        check_active(&call.grant, &owner)?;
        check_room(self.apps().count(secrets, &owner).await?, "secrets in a project")?;
        let kind = match request.kind() {
            api::SecretKind::Unspecified | api::SecretKind::Runtime => SecretKind::Runtime,
            api::SecretKind::SshKey => SecretKind::SshKey,
        };
        let secret = &Secret::new(
            owner,
            names::name("name", &request.name, 63)?,
            kind,
            &request.value,
            db.sealer(),
        )?;
        let create = |mut tx| async move {
            let namesake =
                taken(format!("name: the project has a secret named {} already", secret.name));
            let record = secrets.insert(&mut tx, secret.clone()).await.map_err(namesake)?;
            Ok((tx, Secret::view(&record)))
        };
        Ok(idempotency::once(db, call.repeat_key.as_ref(), create).await?)
    }

    async fn list_secrets(
        &self,
        request: Request<api::ListSecretsRequest>,
    ) -> Reply<api::ListSecretsResponse> {
        let (call, request) = UserCall::split(request)?;
        let scope = call.grant.within(&request.tenant_id, &request.project_id)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let (found, next_page_token) =
            page.finish(self.apps().list_secrets(&scope, &page).await?, |it| it.id().to_owned());
        Ok(Response::new(api::ListSecretsResponse {
            items: found.iter().map(Secret::view).collect(),
            next_page_token,
        }))
    }

    async fn get_secret(&self, request: Request<api::GetSecretRequest>) -> Reply<api::AppSecret> {
        let (call, request) = UserCall::split(request)?;
        Ok(Response::new(Secret::view(&self.secret(&call.grant.scope, &request.secret_id).await?)))
    }

    async fn rotate_secret(
        &self,
        request: Request<api::RotateSecretRequest>,
    ) -> Reply<api::AppSecret> {
        let (call, request) = UserCall::split(request)?;
        let id = self.secret(&call.grant.scope, &request.secret_id).await?.resource.id;
        let rotate = |it: &mut Secret| it.rotate(&request.value, self.store().db.sealer());
        Ok(self
            .change((&self.apps().secrets, &id), call.repeat_key.as_ref(), rotate, Secret::view)
            .await?)
    }

    async fn delete_secret(
        &self,
        request: Request<api::DeleteSecretRequest>,
    ) -> Reply<api::DeleteSecretResponse> {
        let (call, request) = UserCall::split(request)?;
        let secret = self.secret(&call.grant.scope, &request.secret_id).await?.resource;
        let instances = self.apps().live_instances(&Scope::Project(secret.owner.clone())).await?;
        if let Some(user) = instances
            .iter()
            .find(|it| it.resource.deployment.secrets.values().any(|id| *id == secret.id))
        {
            return Err(user.resource.is("using this secret").into());
        }
        self.apps().delete_secret(&secret).await?;
        Ok(Response::new(api::DeleteSecretResponse {}))
    }

    async fn deliver_secret(
        &self,
        request: Request<api::DeliverSecretRequest>,
    ) -> Reply<api::DeliveredSecret> {
        let (call, request) = UserCall::split(request)?;
        if !call.grant.is_machine {
            return Err(Error::forbidden(
                "a secret is delivered only to a service account of its project",
            )
            .into());
        }
        let (db, record) =
            (&self.store().db, self.secret(&call.grant.scope, &request.secret_id).await?);
        let reply = &Secret::delivered(&record, db.sealer())?;
        Ok(idempotency::once(db, call.repeat_key.as_ref(), |tx| async { Ok((tx, reply.clone())) })
            .await?)
    }
}

impl Api {
    async fn secret(&self, scope: &Scope, secret_id: &str) -> Result<Record<Secret>> {
        let id: SecretId = parse("secret_id", secret_id)?;
        self.apps().secret(scope, &id).await?.ok_or_else(|| Error::not_found("secret", id))
    }
}
