use std::collections::BTreeSet;

use domain::{AppId, Error, EventId, Grant, Result, Scope, page::Page, parse, time};
use mesh::{Reply, UserCall};
use proto::{
    HttpBody,
    apps::v1::{self as api, app_catalog_service_server::AppCatalogService},
};
use reconcile::Record;
use store::{Database, Transaction, idempotency};
use tonic::{Request, Response};

use super::{Api, check_room, taken};
use crate::{
    api::clusters::check_active,
    model::{
        apps::{App, Entitlement, Manifest, SCHEMA, Version, remark},
        names,
    },
};

#[tonic::async_trait]
impl AppCatalogService for Api {
    async fn create_app(&self, request: Request<api::CreateAppRequest>) -> Reply<api::App> {
        let (call, request) = UserCall::split(request)?;
        let (scope, catalog) = (&call.grant.scope, &self.apps().catalog);
        let owner = match (scope, request.tenant_id.is_empty() && request.project_id.is_empty()) {
            (Scope::Platform, true) => None,
            (_, true) => {
                return Err(Error::invalid("project_id", "is required, with tenant_id").into());
            }
            (_, false) => Some(call.grant.project(&request.tenant_id, &request.project_id)?),
        };
        if let Some(owner) = &owner {
            check_active(&call.grant, owner)?;
            check_room(self.apps().count(catalog, owner).await?, "apps in a project")?;
        }
        let (name, description) =
            (names::name("name", &request.name, 63)?, remark("description", &request.description)?);
        let app =
            &App { id: AppId::generate(), owner, name, description, entitlements: BTreeSet::new() };
        let create = |mut tx| async move {
            let namesake = taken(format!("name: its owner has an app named {} already", app.name));
            let record = catalog.insert(&mut tx, app.clone()).await.map_err(namesake)?;
            Ok((tx, App::view(&record, scope)))
        };
        Ok(idempotency::once(&self.store().db, call.repeat_key.as_ref(), create).await?)
    }

    async fn list_apps(
        &self,
        request: Request<api::ListAppsRequest>,
    ) -> Reply<api::ListAppsResponse> {
        let (call, request) = UserCall::split(request)?;
        let scope = call.grant.within(&request.tenant_id, &request.project_id)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let (found, next_page_token) =
            page.finish(self.apps().list_apps(&scope, &page).await?, |it| it.id().to_owned());
        let items = found.iter().map(|it| App::view(it, &scope)).collect();
        Ok(Response::new(api::ListAppsResponse { items, next_page_token }))
    }

    async fn get_app(&self, request: Request<api::GetAppRequest>) -> Reply<api::App> {
        let (call, request) = UserCall::split(request)?;
        Ok(Response::new(App::view(
            &self.open_app(&call.grant.scope, &request.app_id).await?,
            &call.grant.scope,
        )))
    }

    async fn delete_app(
        &self,
        request: Request<api::DeleteAppRequest>,
    ) -> Reply<api::DeleteAppResponse> {
        let (call, request) = UserCall::split(request)?;
        let app = self.own_app(&call.grant.scope, &request.app_id).await?;
        let delete = || async {
            let mut tx = self.store().db.begin().await?;
            self.apps().delete_apps(&mut tx, &[app.id.as_str()]).await?;
            tx.commit().await
        };
        store::retry(delete).await?;
        Ok(Response::new(api::DeleteAppResponse {}))
    }

    async fn get_manifest_schema(
        &self,
        _: Request<api::GetManifestSchemaRequest>,
    ) -> Reply<HttpBody> {
        Ok(Response::new(HttpBody {
            content_type: "application/schema+json".into(),
            data: SCHEMA.into(),
        }))
    }

    async fn create_app_version(
        &self,
        request: Request<api::CreateAppVersionRequest>,
    ) -> Reply<api::AppVersion> {
        let (call, request) = UserCall::split(request)?;
        let app = &self.own_app(&call.grant.scope, &request.app_id).await?;
        let bytes = request.manifest.unwrap_or_default().data;
        let manifest = tokio::task::spawn_blocking(move || Manifest::read(&bytes))
            .await
            .map_err(Error::internal)??;
        let (app_id, version) = (app.id.clone(), manifest.version.clone());
        let new = &Version {
            id: EventId::generate().into(),
            app_id,
            version,
            manifest,
            created_at: time::now(),
        };
        let create = |mut tx: store::mongo::Tx| async move {
            match self.apps().version(app, &new.version).await? {
                Some(same) if same.manifest == new.manifest => return Ok((tx, same.view())),
                Some(_) => {
                    let detail = format!(
                        "version: {} exists with another manifest, and never changes",
                        new.version
                    );
                    return Err(Error::conflict(detail).into());
                }
                None => self.check_artifacts(&app.id, &new.manifest, None).await?,
            }
            check_room(self.apps().count_versions(app).await?, "versions of an app")?;
            let inserted = self.apps().versions.insert_one(new).session(tx.session()).await;
            inserted.map_err(|error| store::Error::from(error).lost_race())?;
            Ok((tx, new.view()))
        };
        Ok(idempotency::once(&self.store().db, call.repeat_key.as_ref(), create).await?)
    }

    async fn list_app_versions(
        &self,
        request: Request<api::ListAppVersionsRequest>,
    ) -> Reply<api::ListAppVersionsResponse> {
        let (call, request) = UserCall::split(request)?;
        let app = self.open_app(&call.grant.scope, &request.app_id).await?.resource;
        // Each may be 64 KiB.
        let page = Page::parse(request.page_size, &request.page_token)?.at_most(100);
        let (found, next_page_token) =
            page.finish(self.apps().list_versions(&app, &page).await?, |it| it.id.clone());
        Ok(Response::new(api::ListAppVersionsResponse {
            items: found.iter().map(Version::view).collect(),
            next_page_token,
        }))
    }

    async fn get_app_version(
        &self,
        request: Request<api::GetAppVersionRequest>,
    ) -> Reply<api::AppVersion> {
        let (call, request) = UserCall::split(request)?;
        let app = self.open_app(&call.grant.scope, &request.app_id).await?.resource;
        Ok(Response::new(self.version(&app, "version", &request.version).await?.view()))
    }

    async fn put_entitlement(
        &self,
        request: Request<api::PutEntitlementRequest>,
    ) -> Reply<api::App> {
        let (call, request) = UserCall::split(request)?;
        let entitlement = entitlement(&call.grant, &request.tenant_id, &request.project_id)?;
        self.change_app(&call, &request.app_id, |app| app.entitle(entitlement.clone())).await
    }

    async fn delete_entitlement(
        &self,
        request: Request<api::DeleteEntitlementRequest>,
    ) -> Reply<api::App> {
        let (call, request) = UserCall::split(request)?;
        let entitlement = entitlement(&call.grant, &request.tenant_id, &request.project_id)?;
        let end = |app: &mut App| {
            app.entitlements.remove(&entitlement);
            Ok(())
        };
        self.change_app(&call, &request.app_id, end).await
    }
}

impl Api {
    pub(super) async fn version(&self, app: &App, field: &str, text: &str) -> Result<Version> {
        let version = parse(field, text)?;
        let found = self.apps().version(app, &version).await?;
        found.ok_or_else(|| Error::not_found(&format!("{field}: the app's version"), version))
    }

    async fn change_app(
        &self,
        call: &UserCall,
        app_id: &str,
        change: impl Fn(&mut App) -> Result<()>,
    ) -> Reply<api::App> {
        let app = self.own_app(&call.grant.scope, app_id).await?;
        let view = |record: &Record<App>| App::view(record, &call.grant.scope);
        Ok(self.change((&self.apps().catalog, &app.id), None, change, view).await?)
    }
}

/// Only within the caller's own scope, so a tenant cannot put an app in another's catalog.
fn entitlement(grant: &Grant, tenant_id: &str, project_id: &str) -> Result<Entitlement> {
    let project =
        (!project_id.is_empty()).then(|| grant.project(tenant_id, project_id)).transpose()?;
    Ok(Entitlement {
        tenant_id: grant.tenant(tenant_id)?.tenant_id.clone(),
        project_id: project.map(|it| it.project_id),
    })
}
