use std::time::Duration;

use chrono::{SecondsFormat, TimeDelta};
use domain::{
    Error, KeyId, PrincipalId, Reach, Result, Scope,
    page::Page,
    parse,
    time::{self, Time},
};
use mesh::{Reply, UserCall};
use proto::{
    Rpc,
    auth::v1::{service_account_service_server::ServiceAccountService, *},
};
use tonic::{Request, Response};

use super::listed;
use crate::{
    model::{self, Secret, SecretKind, allowlist, parse_roles, text},
    store::{Store, Walled},
};

const DEFAULT_KEY_LIFETIME: Duration = Duration::from_hours(90 * 24);
const MAX_GRACE_SECONDS: u32 = 7 * 24 * 3600;

pub(crate) struct AccountApi {
    pub(crate) store: Store,
    pub(crate) contract: Vec<Rpc>,
    pub(crate) max_key_lifetime: Duration,
}

/// The project in a request's path, as a scope, and the account in it.
macro_rules! target {
    ($call:expr, $request:expr) => {{
        let project = $call.grant.project(&$request.tenant_id, &$request.project_id)?;
        (Scope::Project(project), &parse::<PrincipalId>("account_id", &$request.account_id)?)
    }};
}

#[tonic::async_trait]
impl ServiceAccountService for AccountApi {
    async fn create_service_account(
        &self,
        request: Request<CreateServiceAccountRequest>,
    ) -> Reply<ServiceAccount> {
        let (UserCall { grant, repeat_key }, request) = UserCall::split(request)?;
        let project = grant.project(&request.tenant_id, &request.project_id)?;
        let (project_id, name) = (&project.project_id, &text::name("name", &request.name)?);
        let roles = &parse_roles(&request.roles, Reach::Project)?;
        let routes = &allowlist(&self.contract, &request.routes, roles)?;
        let create = |mut db: Walled| async move {
            db.create_account(project_id, name, roles, routes).await.map(|it| (db, it.into()))
        };
        Ok(self.store.change(&Scope::Project(project.clone()), repeat_key.as_ref(), create).await?)
    }

    async fn list_service_accounts(
        &self,
        request: Request<ListServiceAccountsRequest>,
    ) -> Reply<ListServiceAccountsResponse> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let scope = Scope::Project(grant.project(&request.tenant_id, &request.project_id)?);
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found = self.store.within(&scope).await?.accounts(&page).await?;
        let (items, next_page_token) = listed(&page, found, |it| &it.account_id);
        Ok(Response::new(ListServiceAccountsResponse { items, next_page_token }))
    }

    async fn get_service_account(
        &self,
        request: Request<GetServiceAccountRequest>,
    ) -> Reply<ServiceAccount> {
        let (call, request) = UserCall::split(request)?;
        let (scope, id) = target!(call, request);
        Ok(Response::new(self.store.within(&scope).await?.account(id).await?.into()))
    }

    async fn update_service_account(
        &self,
        request: Request<UpdateServiceAccountRequest>,
    ) -> Reply<ServiceAccount> {
        let (call, request) = UserCall::split(request)?;
        let ((scope, id), request) = (target!(call, request), &request);
        let update = |mut db: Walled| async move {
            let account = self.updated(db.account(id).await?, request)?;
            db.update_account(&account).await.map(|()| (db, account.into()))
        };
        Ok(self.store.change(&scope, None, update).await?)
    }

    async fn delete_service_account(
        &self,
        request: Request<DeleteServiceAccountRequest>,
    ) -> Reply<ServiceAccount> {
        let (call, request) = UserCall::split(request)?;
        let (scope, id) = target!(call, request);
        let delete = |mut db: Walled| async move {
            let account = db.account(id).await?;
            db.delete_account(&account).await.map(|()| (db, account.into()))
        };
        Ok(self.store.change(&scope, None, delete).await?)
    }

    async fn create_key(&self, request: Request<CreateKeyRequest>) -> Reply<NewKey> {
        let (call, request) = UserCall::split(request)?;
        let ((scope, id), request) = (target!(call, request), &request);
        let kind = match request.kind() {
            KeyKind::Unspecified | KeyKind::ClientSecret => model::KeyKind::ClientSecret,
            KeyKind::ApiKey => model::KeyKind::ApiKey,
        };
        let create = |mut db: Walled| async move {
            let (account, secret) = (db.account(id).await?, Secret::generate(SecretKind::Key)?);
            let key = db.create_key(&account, kind, secret.digest(), self.expiry(request)?).await?;
            Ok((db, key.with_secret(secret)))
        };
        Ok(self.store.change(&scope, call.repeat_key.as_ref(), create).await?)
    }

    async fn list_keys(&self, request: Request<ListKeysRequest>) -> Reply<ListKeysResponse> {
        let (call, request) = UserCall::split(request)?;
        let (scope, id) = target!(call, request);
        let page = Page::parse(request.page_size, &request.page_token)?;
        let mut db = self.store.within(&scope).await?;
        let account = db.account(id).await?;
        let (items, next_page_token) =
            listed(&page, db.keys(&account, &page).await?, |it| &it.key_id);
        Ok(Response::new(ListKeysResponse { items, next_page_token }))
    }

    async fn rotate_key(&self, request: Request<RotateKeyRequest>) -> Reply<NewKey> {
        let (call, request) = UserCall::split(request)?;
        let (scope, id) = target!(call, request);
        let key_id: &KeyId = &parse("key_id", &request.key_id)?;
        if request.grace_seconds > MAX_GRACE_SECONDS {
            let allowed = format!("must be at most {MAX_GRACE_SECONDS}, which is 7 days");
            return Err(Error::invalid("grace_seconds", allowed).into());
        }
        let grace = TimeDelta::seconds(request.grace_seconds.into());
        let rotate = |mut db: Walled| async move {
            let (account, secret) = (db.account(id).await?, Secret::generate(SecretKind::Key)?);
            let now = time::now();
            let old = db.end_key(&account, key_id, now + grace).await?;
            if old.expires_at < now {
                return Err(
                    Error::conflict(format!("key {key_id} has ended; make a new one")).into()
                );
            }
            let lifetime = Duration::from_secs(old.lifetime_seconds.cast_unsigned());
            let expires_at = now + lifetime.min(self.max_key_lifetime);
            let key = db.create_key(&account, old.kind, secret.digest(), expires_at).await?;
            Ok((db, key.with_secret(secret)))
        };
        Ok(self.store.change(&scope, call.repeat_key.as_ref(), rotate).await?)
    }

    async fn revoke_key(&self, request: Request<RevokeKeyRequest>) -> Reply<Key> {
        let (call, request) = UserCall::split(request)?;
        let (scope, id) = target!(call, request);
        let key_id: &KeyId = &parse("key_id", &request.key_id)?;
        let revoke = |mut db: Walled| async move {
            let account = db.account(id).await?;
            db.end_key(&account, key_id, time::now()).await.map(|it| (db, it.into()))
        };
        Ok(self.store.change(&scope, None, revoke).await?)
    }
}

impl AccountApi {
    fn updated(
        &self,
        mut account: model::ServiceAccount,
        request: &UpdateServiceAccountRequest,
    ) -> Result<model::ServiceAccount> {
        account.name = text::name("name", text::or(&request.name, &account.name))?;
        if !request.roles.is_empty() {
            account.roles = parse_roles(&request.roles, Reach::Project)?;
        }
        if !request.routes.is_empty() {
            account.routes = allowlist(&self.contract, &request.routes, &account.roles)?;
        }
        Ok(account)
    }

    fn expiry(&self, request: &CreateKeyRequest) -> Result<Time> {
        let now = time::now();
        let latest = now + self.max_key_lifetime;
        let Some(wanted) = request.expires_at else {
            return Ok(latest.min(now + DEFAULT_KEY_LIFETIME));
        };
        proto::time::decode(wanted).filter(|&at| now < at && at <= latest).ok_or_else(|| {
            let latest = latest.to_rfc3339_opts(SecondsFormat::Secs, true);
            Error::invalid(
                "expires_at",
                format!("must lie in the future, and no later than {latest}"),
            )
        })
    }
}
