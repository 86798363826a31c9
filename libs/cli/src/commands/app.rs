//! `gpuaas app`.

mod catalog;
mod launch;

use anyhow::Result;
use proto::apps::v1::*;

use crate::{
    output::{self, Column, Format, inert},
    progress::{Goal, Outcome, Wait},
    resource::Resource,
    session::{Risk, Session},
};

#[derive(clap::Subcommand)]
#[command(after_help = examples![
    "app publish jupyterlab --file jupyterlab.yaml",
    "app launch jupyterlab --name notebook --node train --gpus 2",
    "app logs notebook",
])]
pub enum Verb {
    /// List the apps that you may launch
    Catalog,
    /// List an app's versions
    Versions { app: String },
    /// Add a version of a project's app, with the images that its manifest pins
    Publish(catalog::Publish),
    /// Run an app on a node
    Launch(launch::Launch),
    /// List the instances of apps
    List {
        /// Include those that are deleted
        #[arg(long, short)]
        all: bool,
    },
    /// Show an instance, with its endpoints
    Show { instance: String },
    /// Print the end of what an instance has printed
    Logs {
        instance: String,
        /// Which of its containers, if it has several
        #[arg(long)]
        service: Option<String>,
        /// How many lines
        #[arg(long, short = 'n', value_name = "COUNT", default_value_t = 200)]
        lines: u32,
    },
    /// Stop an instance's containers
    Stop(Change),
    /// Start a stopped instance
    Start(Change),
    /// Replace an instance's containers with new ones
    Restart(Change),
    /// Move an instance to another version, or to other parameters
    Upgrade(launch::Upgrade),
    /// Remove an instance, and what it has stored on its node
    Delete(Change),
}

#[derive(clap::Args)]
pub struct Change {
    instance: String,
    #[command(flatten)]
    wait: Wait,
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Catalog => session.list::<App>(true).await,
            Self::Versions { app } => {
                let versions = catalog::versions(session, &App::find(session, &app).await?).await?;
                session.format.list(catalog::VERSIONS, &output::rows(&versions)?)
            }
            Self::Publish(publish) => publish.run(session).await,
            Self::Launch(launch) => launch.run(session).await,
            Self::List { all } => session.list::<Instance>(all).await,
            Self::Show { instance } => session.show(&Instance::find(session, &instance).await?),
            Self::Logs { instance, service, lines } => {
                let instance_id = Instance::find(session, &instance).await?.instance_id;
                let service = service.unwrap_or_default();
                let request = GetInstanceLogsRequest { instance_id, service, lines };
                let logs: InstanceLogs = session.api.call(&request).await?;
                match session.format {
                    Format::Json | Format::Yaml => session.format.document(&output::json(&logs)?),
                    _ => output::print(&inert(&logs.text.replace("\r\n", "\n"))),
                }
            }
            Self::Stop(it) => {
                it.run(session, Some("Stop"), stopped, |instance_id| StopInstanceRequest {
                    instance_id,
                })
                .await
            }
            Self::Start(it) => {
                it.run(session, None, running, |instance_id| StartInstanceRequest { instance_id })
                    .await
            }
            Self::Restart(it) => {
                it.run(session, Some("Restart"), running, |instance_id| RestartInstanceRequest {
                    instance_id,
                })
                .await
            }
            Self::Upgrade(upgrade) => upgrade.run(session).await,
            Self::Delete(Change { instance, wait }) => {
                let instance = Instance::find(session, &instance).await?;
                let question = format!("Remove {}, and its storage on the node?", instance.title());
                session.confirm(Risk::Loss, &question)?;
                let request = DecommissionInstanceRequest { instance_id: instance.instance_id };
                let ended = |it: &Instance| Outcome::once(it.has_ended());
                wait.on(session, session.send(&request).await?, ended).await
            }
        }
    }
}

impl Change {
    /// It asks first if it has a `verb` for interrupting what runs.
    async fn run<M: prost::Name>(
        self,
        session: &Session,
        verb: Option<&str>,
        goal: Goal<Instance>,
        request: impl FnOnce(String) -> M,
    ) -> Result<()> {
        let instance = Instance::find(session, &self.instance).await?;
        if let Some(verb) = verb {
            session.confirm(
                Risk::Loss,
                &format!("{verb} {}? Only its storage lasts.", instance.title()),
            )?;
        }
        let request = request(instance.instance_id);
        self.wait.on(session, session.send(&request).await?, goal).await
    }
}

fn running(instance: &Instance) -> Outcome {
    match instance.state() {
        InstanceState::Starting => Outcome::Pending,
        InstanceState::Running => Outcome::Reached,
        _ => Outcome::missed("it does not run", &instance.reason),
    }
}

fn stopped(instance: &Instance) -> Outcome {
    Outcome::once(instance.state() != InstanceState::Stopping)
}

impl Resource for Instance {
    const NOUN: &str = "instance";
    const LIST: &str = "app list";
    const COLUMNS: &[Column<'static>] = &[
        Column::id("ID", "instance_id"),
        Column::text("NAME", "name"),
        Column::text("PROJECT", "project_id"),
        Column::text("VERSION", "app_version"),
        Column::word("STATE", "state"),
        Column::id("NODE", "node_id"),
        Column::age("AGE", "created_at"),
        Column::text("URL", "endpoints.0.url"),
        Column::text("REASON", "reason"),
    ];
    const OMITTED: &[&str] = &["version", "progress.history"];

    fn id(&self) -> &str {
        &self.instance_id
    }

    fn home(&self) -> (&str, &str) {
        (&self.tenant_id, &self.project_id)
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn has_ended(&self) -> bool {
        self.state() == InstanceState::Decommissioned
    }

    async fn list(session: &Session) -> Result<Vec<Self>> {
        let (tenant_id, project_id) = session.scope().await?;
        Ok(session
            .api
            .all(ListInstancesRequest { tenant_id, project_id, ..Default::default() })
            .await?)
    }

    async fn get(session: &Session, instance_id: String) -> Result<Self> {
        Ok(session.api.call(&GetInstanceRequest { instance_id }).await?)
    }
}
