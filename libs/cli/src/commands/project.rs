//! `gpuaas project`.

use anyhow::Result;
use domain::{OrgId, ProjectId};
use proto::auth::v1::*;

use crate::{
    output::Column,
    progress::{Outcome, Wait},
    resource::Resource,
    session::{Risk, Session},
};

#[derive(clap::Subcommand)]
#[command(after_help = examples!["project create speech -t acme", "project delete lab --cascade"])]
pub enum Verb {
    /// List a tenant's projects
    List,
    /// Show a project
    Show {
        #[arg(value_name = "PROJECT")]
        which: String,
    },
    /// Add a project
    Create {
        id: ProjectId,
        /// For people [default: the id]
        #[arg(long)]
        name: Option<String>,
        /// The organization that it lies in
        #[arg(long, value_name = "ID")]
        org: Option<OrgId>,
    },
    /// Change a project's name. Its id stays
    Rename {
        #[arg(value_name = "PROJECT")]
        which: String,
        name: String,
    },
    /// Delete a project, with its memberships and service accounts
    Delete {
        #[arg(value_name = "PROJECT")]
        which: String,
        /// Also release its nodes, and destroy its volumes
        #[arg(long)]
        cascade: bool,
        #[command(flatten)]
        wait: Wait,
    },
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let tenant_id = session.tenant().await?;
        match self {
            Self::List => session.list::<Project>(true).await,
            Self::Show { which } => session.show(&Project::find(session, &which).await?),
            Self::Create { id, name, org } => {
                let (name, org_id) = (name.unwrap_or_default(), org.map(String::from));
                let (project_id, org_id) = (id.into(), org_id.unwrap_or_default());
                let request = CreateProjectRequest { tenant_id, project_id, name, org_id };
                session.change::<Project>(&request).await
            }
            Self::Rename { which, name } => {
                let (project_id, name) =
                    (Project::find(session, &which).await?.project_id, Some(name));
                let request = UpdateProjectRequest { tenant_id, project_id, name, org_id: None };
                session.change::<Project>(&request).await
            }
            Self::Delete { which, cascade, wait } => {
                let project = Project::find(session, &which).await?;
                let with = if cascade { ", with all its nodes and volumes" } else { "" };
                let question = format!("Delete {} of {tenant_id}{with}?", project.title());
                session.confirm(Risk::Loss, &question)?;
                let request =
                    DeleteProjectRequest { tenant_id, project_id: project.project_id, cascade };
                wait.on(session, session.send(&request).await?, deleted).await
            }
        }
    }
}

fn deleted(project: &Project) -> Outcome {
    match project.state() {
        ProjectState::Deleting => Outcome::Pending,
        ProjectState::Deleted => Outcome::Reached,
        _ => Outcome::missed("it was not deleted", &project.reason),
    }
}

impl Resource for Project {
    const NOUN: &str = "project";
    const LIST: &str = "project list";
    const COLUMNS: &[Column<'static>] = &[
        Column::text("ID", "project_id"),
        Column::text("NAME", "name"),
        Column::text("ORGANIZATION", "org_id"),
        Column::word("STATE", "state"),
        Column::age("AGE", "created_at"),
    ];

    fn id(&self) -> &str {
        &self.project_id
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn has_ended(&self) -> bool {
        self.state() == ProjectState::Deleted
    }

    async fn list(session: &Session) -> Result<Vec<Self>> {
        let tenant_id = session.tenant().await?;
        Ok(session.api.all(ListProjectsRequest { tenant_id, ..Default::default() }).await?)
    }

    async fn get(session: &Session, project_id: String) -> Result<Self> {
        let tenant_id = session.tenant().await?;
        Ok(session.api.call(&GetProjectRequest { tenant_id, project_id }).await?)
    }
}
