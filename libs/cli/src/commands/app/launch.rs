//! `gpuaas app launch` and `gpuaas app upgrade`.

use std::collections::BTreeMap;

use anyhow::Result;
use proto::{apps::v1::*, baremetal::v1::Node, common::v1::Json, storage::v1::Volume};
use serde_json::Value;

use super::{Change, catalog, running};
use crate::{
    failure::Exit,
    progress::Wait,
    resource::Resource,
    session::Session,
    values::{pair, typed},
};

#[derive(clap::Args)]
#[command(after_help = examples![
    "app launch jupyterlab --node train --volume work=data",
    "app launch vllm --version 1.0.0 --node train --gpus 8 --set model=Qwen/Qwen3-8B",
])]
pub struct Launch {
    /// From `gpuaas app catalog`
    app: String,
    /// What later commands may call the instance [default: the app's name]
    #[arg(long)]
    name: Option<String>,
    /// The ACTIVE node that it runs on, if the app has containers
    #[arg(long)]
    node: Option<String>,
    /// How many of that node's GPUs it gets [default: the manifest's]
    #[arg(long, value_name = "COUNT")]
    gpus: Option<u32>,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    wait: Wait,
}

#[derive(clap::Args)]
pub struct Upgrade {
    #[command(flatten)]
    change: Change,
    #[command(flatten)]
    inputs: Inputs,
}

#[derive(clap::Args)]
struct Inputs {
    /// Of the app [default: the latest at a launch, and otherwise the present one]
    #[arg(long = "version", value_name = "VERSION")]
    app_version: Option<String>,
    /// A parameter. Its value is JSON, or else text. Repeat it for more
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = pair)]
    parameters: Vec<(String, String)>,
    /// The id of a stored secret, for one that the manifest names. Repeat it for more
    #[arg(long = "secret", value_name = "NAME=ID", value_parser = pair)]
    secrets: Vec<(String, String)>,
    /// A volume, for a storage that the manifest names. Repeat it for more
    #[arg(long = "volume", value_name = "NAME=VOLUME", value_parser = pair)]
    volumes: Vec<(String, String)>,
}

impl Launch {
    pub async fn run(self, session: &Session) -> Result<()> {
        let app = App::find(session, &self.app).await?;
        let (node_id, (tenant_id, project_id)) = match &self.node {
            Some(node) => {
                let node = Node::find(session, node).await?;
                (node.node_id, (node.tenant_id, node.project_id))
            }
            None => (String::new(), session.owner().await?),
        };
        let app_version = match self.inputs.app_version.clone() {
            Some(version) => version,
            None => {
                let none = || Exit::NotFound.because(format!("{} has no version", app.title()));
                catalog::versions(session, &app).await?.pop().ok_or_else(none)?.version
            }
        };
        let request = LaunchInstanceRequest {
            tenant_id,
            project_id,
            name: self.name.unwrap_or(app.name),
            app_id: app.app_id,
            app_version,
            node_id,
            gpus: self.gpus,
            parameters: self.inputs.parameters(),
            volumes: self.inputs.volumes(session).await?,
            secrets: self.inputs.secrets.into_iter().collect(),
            ..Default::default()
        };
        self.wait.on(session, session.send(&request).await?, running).await
    }
}

impl Upgrade {
    pub async fn run(self, session: &Session) -> Result<()> {
        let (parameters, volumes) = (self.inputs.parameters(), self.inputs.volumes(session).await?);
        let request = |instance_id| UpgradeInstanceRequest {
            instance_id,
            app_version: self.inputs.app_version.unwrap_or_default(),
            parameters,
            secrets: self.inputs.secrets.into_iter().collect(),
            volumes,
        };
        self.change.run(session, Some("Upgrade"), running, request).await
    }
}

impl Inputs {
    fn parameters(&self) -> Option<Json> {
        let parameters = self.parameters.iter().map(|(name, value)| (name.clone(), typed(value)));
        (!self.parameters.is_empty())
            .then(|| Json { text: Value::from_iter(parameters).to_string() })
    }

    async fn volumes(&self, session: &Session) -> Result<BTreeMap<String, String>> {
        let mut volumes = BTreeMap::new();
        for (name, volume) in &self.volumes {
            volumes.insert(name.clone(), Volume::find(session, volume).await?.volume_id);
        }
        Ok(volumes)
    }
}
