//! `gpuaas node order`.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use proto::{
    baremetal::v1::{
        AllocateRequest, AllocateResponse, ListNodesRequest, PlacementGroup, PlacementStrategy,
    },
    network::v1::Network,
};

use super::{NAME, active, images, only_image};
use crate::{
    output::{self, Tone},
    price::{Basket, Quote},
    progress::Wait,
    resource::Resource,
    saved,
    session::Session,
    values::{pair, word},
};

#[derive(clap::Args)]
#[command(after_help = examples![
    "node order h100-8 --count 16 --dry-run",
    "node order h100-8 --name train --ssh-key ~/.ssh/id_ed25519.pub -l team=speech",
    "node order cpu-32 --user-data init.yaml --no-wait -o id",
])]
pub struct Order {
    /// From `gpuaas node flavors`
    flavor: String,
    /// How many. All are accepted, or none
    #[arg(long, short = 'n', default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1024))]
    count: u32,
    /// What later commands may call it. It is kept as the label `name`
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    setup: Setup,
    /// Holds cloud-init data: a #cloud-config document, or a script
    #[arg(long, value_name = "FILE")]
    user_data: Option<PathBuf>,
    /// How to place the nodes [default: pack]
    #[arg(long, ignore_case = true, value_parser = word::<PlacementStrategy>())]
    placement: Option<i32>,
    /// The groups to pack them into, or spread them over [default: ib-switch]
    #[arg(long, value_name = "GROUP", ignore_case = true)]
    #[arg(value_parser = word::<PlacementGroup>())]
    placement_by: Option<i32>,
    /// Refuse a release until `gpuaas node protect --off`
    #[arg(long)]
    protected: bool,
    /// Replace a node after a fatal fault, unasked. What is on its disks is then lost
    #[arg(long)]
    auto_replace: bool,
    /// Give the same key to a command that may run twice, and it orders once
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    quote: Quote,
    #[command(flatten)]
    wait: Wait,
}

// What nodes are given, alone or in a cluster.
#[derive(clap::Args)]
pub struct Setup {
    /// NAME or NAME@VERSION, from `gpuaas node images` [default: the only one]
    #[arg(long)]
    image: Option<String>,
    /// Holds public keys. Repeat it for more
    #[arg(long = "ssh-key", value_name = "FILE")]
    ssh_keys: Vec<PathBuf>,
    /// A network, by its id or its VPC's [default: the tenant's default network]
    #[arg(long)]
    network: Option<String>,
    /// For lists and for the bill. Repeat it for more
    #[arg(long = "label", short, value_name = "KEY=VALUE", value_parser = pair)]
    labels: Vec<(String, String)>,
}

impl Order {
    pub async fn run(self, session: &Session) -> Result<()> {
        let ssh_keys = self.setup.ssh_keys()?;
        let user_data = self.user_data.map(|it| saved::given(&it, saved::lines)).transpose()?;
        let (tenant_id, project_id) = session.owner().await?;
        if let Some(name) = &self.name {
            warn_if_taken(session, (&tenant_id, &project_id), name).await;
        }
        let mut labels = self.setup.labels();
        labels.extend(self.name.map(|name| (NAME.to_owned(), name)));
        let request = AllocateRequest {
            flavor: self.flavor,
            os_image: match self.setup.image.clone() {
                Some(image) => image,
                None => only_image(&images(session).await?)?,
            },
            tenant_id,
            project_id,
            network_id: self.setup.network_id(session).await?,
            count: Some(self.count.into()),
            ssh_keys,
            user_data: user_data.unwrap_or_default(),
            labels,
            placement: self.placement.unwrap_or_default(),
            placement_by: self.placement_by.unwrap_or_default(),
            protected: self.protected,
            auto_replace: self.auto_replace,
        };
        let mut basket = Basket::default();
        basket.nodes(&request.flavor, self.count);
        if !self.quote.accepted(session, &request.tenant_id, &basket).await? {
            return Ok(());
        }
        let order: AllocateResponse = match self.idempotency_key {
            Some(key) => session.send_once(&key, &request).await?.body,
            None => session.send(&request).await?,
        };
        self.wait.on_all(session, order.nodes, active).await
    }
}

/// A service account may order without being allowed to list.
async fn warn_if_taken(session: &Session, (tenant, project): (&str, &str), name: &str) {
    let (tenant_id, project_id) = (tenant.into(), project.into());
    let nodes = session.api.all(ListNodesRequest {
        tenant_id,
        project_id,
        live: true,
        ..Default::default()
    });
    if let Some(node) = nodes.await.iter().flatten().find(|node| node.name() == name) {
        output::tell(Tone::Busy, "Note:", format!("{} has that name too", node.title()));
    }
}

impl Setup {
    /// Empty if none was named.
    pub fn image(&self) -> String {
        self.image.clone().unwrap_or_default()
    }

    pub fn ssh_keys(&self) -> Result<Vec<String>> {
        let files = self.ssh_keys.iter().map(|path| saved::ssh_keys(path));
        Ok(files.collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        self.labels.iter().cloned().collect()
    }

    pub async fn network_id(&self, session: &Session) -> Result<String> {
        let Some(network) = &self.network else { return Ok(String::new()) };
        Ok(Network::find(session, network).await?.network_id)
    }
}
