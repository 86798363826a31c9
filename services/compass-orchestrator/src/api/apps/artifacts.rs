use domain::{AppId, ArtifactId, Error, Owner, Result, page::Page, parse};
use mesh::{Reply, UserCall};
use proto::apps::v1::{self as api, artifact_service_server::ArtifactService};
use store::idempotency;
use tonic::{Request, Response};

use super::{Api, check_room, edit, taken};
use crate::model::apps::{Artifact, Manifest, Repository, digest, remark};

#[tonic::async_trait]
impl ArtifactService for Api {
    async fn create_artifact(
        &self,
        request: Request<api::CreateArtifactRequest>,
    ) -> Reply<api::Artifact> {
        let (call, request) = UserCall::split(request)?;
        let app = self.own_app(&call.grant.scope, &request.app_id).await?;
        let mut artifact =
            Artifact::new(&app, Repository::parse("repository", &request.repository)?);
        if !request.digest.is_empty() {
            artifact.publish(digest("digest", &request.digest)?)?;
        }
        let (apps, artifact) = (self.apps(), &artifact);
        let create = |mut tx| async move {
            let record = match apps
                .artifact_of(&artifact.app_id, artifact.image.as_deref().unwrap_or_default())
                .await?
            {
                Some(same) => same.resource.check_usable("digest", None).map(|()| same.clone())?,
                None => {
                    check_room(
                        apps.count_artifacts(&artifact.app_id).await?,
                        "artifacts of an app",
                    )?;
                    apps.artifacts
                        .insert(&mut tx, artifact.clone())
                        .await
                        .map_err(store::Error::lost_race)?
                }
            };
            Ok((tx, Artifact::view(&record)))
        };
        Ok(idempotency::once(&self.store().db, call.repeat_key.as_ref(), create).await?)
    }

    async fn list_artifacts(
        &self,
        request: Request<api::ListArtifactsRequest>,
    ) -> Reply<api::ListArtifactsResponse> {
        let (call, request) = UserCall::split(request)?;
        let app = self.open_app(&call.grant.scope, &request.app_id).await?.resource;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let (found, next_page_token) = page
            .finish(self.apps().list_artifacts(&call.grant.scope, &app, &page).await?, |it| {
                it.id().to_owned()
            });
        Ok(Response::new(api::ListArtifactsResponse {
            items: found.iter().map(Artifact::view).collect(),
            next_page_token,
        }))
    }

    async fn publish_artifact(
        &self,
        request: Request<api::PublishArtifactRequest>,
    ) -> Reply<api::Artifact> {
        let (call, request) = UserCall::split(request)?;
        let publish = |it: &mut Artifact| it.publish(digest("digest", &request.digest)?);
        self.change_artifact(&call, &request.app_id, &request.artifact_id, publish).await
    }

    async fn promote_artifact(
        &self,
        request: Request<api::PromoteArtifactRequest>,
    ) -> Reply<api::Artifact> {
        let (call, request) = UserCall::split(request)?;
        self.change_artifact(&call, &request.app_id, &request.artifact_id, Artifact::promote).await
    }

    async fn withdraw_artifact(
        &self,
        request: Request<api::WithdrawArtifactRequest>,
    ) -> Reply<api::Artifact> {
        let (call, request) = UserCall::split(request)?;
        let withdraw = |it: &mut Artifact| {
            remark("reason", &request.reason).map(|reason| it.withdraw(&reason))
        };
        self.change_artifact(&call, &request.app_id, &request.artifact_id, withdraw).await
    }
}

impl Api {
    /// Each image must be one of the app's artifacts, and open to whoever is to run it.
    pub(super) async fn check_artifacts(
        &self,
        app_id: &AppId,
        manifest: &Manifest,
        runner: Option<&Owner>,
    ) -> Result<()> {
        for (name, image) in &manifest.artifacts {
            let (field, found) =
                (format!("artifacts.{name}"), self.apps().artifact_of(app_id, image).await?);
            let remedy = "is not an artifact of this app; publish its repository and digest first";
            found
                .ok_or_else(|| Error::invalid(&field, remedy))?
                .resource
                .check_usable(&field, runner)?;
        }
        Ok(())
    }

    async fn change_artifact(
        &self,
        call: &UserCall,
        app_id: &str,
        artifact_id: &str,
        change: impl Fn(&mut Artifact) -> Result<()>,
    ) -> Reply<api::Artifact> {
        let (scope, artifacts) = (&call.grant.scope, &self.apps().artifacts);
        let (id, change): (&ArtifactId, _) = (&parse("artifact_id", artifact_id)?, &change);
        // It outlasts its app, so that its owner can still withdraw it.
        let is_own = |it: &Artifact| it.app_id.as_str() == app_id && it.is_owned_within(scope);
        if !artifacts.get(id).await?.is_some_and(|it| is_own(&it.resource)) {
            self.own_app(scope, app_id).await?;
            return Err(Error::not_found("artifact", id).into());
        }
        let work = |mut tx| async move {
            let twin = taken("digest: another artifact of the app has this image".into());
            let (record, ()) = edit(artifacts, &mut tx, id, change).await.map_err(twin)?;
            Ok((tx, Artifact::view(&record)))
        };
        Ok(idempotency::once(&self.store().db, call.repeat_key.as_ref(), work).await?)
    }
}
