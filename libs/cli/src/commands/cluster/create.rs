//! `gpuaas cluster create`.

use anyhow::Result;
use proto::orchestrator::v1::{ClusterKind, CreateClusterRequest};

use super::running;
use crate::{
    commands::node::Setup,
    price::{Basket, Quote},
    progress::Wait,
    session::Session,
    values::word,
};

#[derive(clap::Args)]
#[command(after_help = examples![
    "cluster create train --flavor h100-8 --workers 4 --dry-run",
    "cluster create batch --kind slurm --flavor h100-8 --workers 32 --control-planes 3",
])]
pub struct Create {
    /// Lower-case letters, digits and '-'
    name: String,
    /// What runs on it [default: kubernetes]
    #[arg(long, ignore_case = true, value_parser = word::<ClusterKind>())]
    kind: Option<i32>,
    /// Of the workers, from `gpuaas node flavors`
    #[arg(long)]
    flavor: String,
    /// How many workers
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    workers: u32,
    /// 1, 3 or 5
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    control_planes: u32,
    /// [default: that of the workers]
    #[arg(long, value_name = "FLAVOR")]
    control_plane_flavor: Option<String>,
    /// Such as 1.34 [default: the newest on offer]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,
    /// Such as lustre-csi. Repeat it for more
    #[arg(long = "addon", value_name = "NAME")]
    addons: Vec<String>,
    #[command(flatten)]
    setup: Setup,
    #[command(flatten)]
    quote: Quote,
    #[command(flatten)]
    wait: Wait,
}

impl Create {
    pub async fn run(self, session: &Session) -> Result<()> {
        let ssh_keys = self.setup.ssh_keys()?;
        let (tenant_id, project_id) = session.owner().await?;
        let request = CreateClusterRequest {
            cluster_name: self.name,
            tenant_id,
            project_id,
            kind: self.kind.unwrap_or_default(),
            flavor: self.flavor,
            worker_count: Some(self.workers.into()),
            control_plane_count: Some(self.control_planes.into()),
            control_plane_flavor: self.control_plane_flavor.unwrap_or_default(),
            kubernetes_version: self.kubernetes_version.unwrap_or_default(),
            addons: self.addons,
            network_id: self.setup.network_id(session).await?,
            os_image: self.setup.image(),
            ssh_keys,
            labels: self.setup.labels(),
            ..Default::default()
        };
        let mut basket = Basket::default();
        if !self.quote.accepted(session, &request.tenant_id, basket.cluster(&request)).await? {
            return Ok(());
        }
        self.wait.on(session, session.send(&request).await?, running).await
    }
}
