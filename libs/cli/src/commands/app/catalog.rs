//! The apps that can be launched, and `gpuaas app publish`.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use proto::{HttpBody, apps::v1::*};
use serde::Deserialize;

use crate::{
    output::{self, Column},
    resource::Resource,
    session::Session,
    yaml::Document,
};

pub const VERSIONS: &[Column] = &[
    Column::text("VERSION", "version"),
    Column::age("AGE", "created_at"),
    Column::text("DESCRIPTION", "manifest.description"),
];

#[derive(clap::Args)]
pub struct Publish {
    /// The app, which is added to the catalog if the project has none of that name
    name: String,
    /// The manifest, in YAML or JSON. `-` is standard input
    #[arg(long, short)]
    file: PathBuf,
}

/// The rest of a manifest is the API's to read.
#[derive(Deserialize)]
struct Manifest {
    #[serde(default)]
    description: String,
    #[serde(default)]
    artifacts: BTreeMap<String, String>,
}

impl Publish {
    pub async fn run(self, session: &Session) -> Result<()> {
        let document = Document::read(&self.file)?;
        let Manifest { description, artifacts } = document.parse()?;
        let (name, (tenant_id, project_id)) = (self.name, session.owner().await?);
        let is_meant = |it: &App| {
            (&it.name, &it.tenant_id, &it.project_id) == (&name, &tenant_id, &project_id)
        };
        let App { app_id, .. } = match App::list(session).await?.into_iter().find(is_meant) {
            Some(app) => app,
            None => {
                session.send(&CreateAppRequest { name, description, tenant_id, project_id }).await?
            }
        };

        let known = ListArtifactsRequest { app_id: app_id.clone(), ..Default::default() };
        let known = session.api.all(known).await?;
        for (repository, digest) in artifacts.values().filter_map(|image| image.split_once('@')) {
            if !known.iter().any(|it| it.repository == repository && it.digest == digest) {
                let (app_id, repository, digest) =
                    (app_id.clone(), repository.into(), digest.into());
                let request = CreateArtifactRequest { app_id, repository, digest };
                session.send::<Artifact>(&request).await?;
            }
        }
        let manifest = Some(HttpBody { data: document.text.into(), ..Default::default() });
        let version: AppVersion =
            session.send(&CreateAppVersionRequest { app_id, manifest }).await?;
        session.format.row(VERSIONS, output::json(&version)?)
    }
}

/// Oldest first.
pub async fn versions(session: &Session, app: &App) -> Result<Vec<AppVersion>> {
    let request = ListAppVersionsRequest { app_id: app.app_id.clone(), ..Default::default() };
    Ok(session.api.all(request).await?)
}

impl Resource for App {
    const NOUN: &str = "app";
    const LIST: &str = "app catalog";
    const COLUMNS: &[Column<'static>] = &[
        Column::id("ID", "app_id"),
        Column::text("NAME", "name"),
        Column::text("TENANT", "tenant_id"),
        Column::text("PROJECT", "project_id"),
        Column::text("DESCRIPTION", "description"),
    ];

    fn id(&self) -> &str {
        &self.app_id
    }

    fn name(&self) -> &str {
        &self.name
    }

    async fn list(session: &Session) -> Result<Vec<Self>> {
        let (tenant_id, project_id) = session.scope().await?;
        Ok(session.api.all(ListAppsRequest { tenant_id, project_id, ..Default::default() }).await?)
    }

    async fn get(session: &Session, app_id: String) -> Result<Self> {
        Ok(session.api.call(&GetAppRequest { app_id }).await?)
    }
}
