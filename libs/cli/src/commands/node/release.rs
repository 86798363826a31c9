//! `gpuaas node release`.

use anyhow::{Context, Result, bail};
use proto::baremetal::v1::{Node, ReleaseNodeRequest};

use super::{has_labels, released};
use crate::{
    failure::Exit,
    output::{self, counted},
    progress::Wait,
    resource::Resource,
    session::{Risk, Session},
    values::{pair, seconds},
};

#[derive(clap::Args)]
#[command(after_help = examples![
    "node release train 5f1c09ab",
    "node release -l team=speech --drain 10m --yes",
])]
pub struct Release {
    /// By name, by id, or by the start or end of an id
    #[arg(value_name = "NODE", required_unless_present = "labels", conflicts_with = "labels")]
    nodes: Vec<String>,
    /// All of the tenant's that have this label. Repeat it to narrow them down
    #[arg(long = "label", short, value_name = "KEY=VALUE", value_parser = pair)]
    labels: Vec<(String, String)>,
    /// Give their workloads this long to stop. Billing runs until they have
    #[arg(long, value_name = "SPAN", value_parser = seconds)]
    drain: Option<u32>,
    #[command(flatten)]
    wait: Wait,
}

impl Release {
    pub async fn run(self, session: &Session) -> Result<()> {
        let mut nodes = self.meant(session).await?;
        let what = match &nodes[..] {
            [] => bail!(Exit::NotFound.because("no node has those labels")),
            [one] => format!("{}, and erase its disks", one.title()),
            many => format!("{}, and erase their disks", counted(many.len(), "node")),
        };
        // Otherwise the nodes before it would be gone by the time that the API says so.
        if let Some(kept) = nodes.iter().find(|node| node.protected && !node.has_ended()) {
            let protected = Exit::Conflict.because(format!("{} is protected", kept.title()));
            bail!(protected.next(format!("run `gpuaas node protect --off {}`", kept.node_id)));
        }
        if nodes.len() > 1 {
            nodes.iter().for_each(|node| output::note(node.title()));
        }
        session.confirm(Risk::Loss, &format!("Release {what}?"))?;
        for node in &mut nodes {
            let node_id = node.node_id.clone();
            let request = ReleaseNodeRequest { node_id, drain: None, drain_seconds: self.drain };
            let sent = session.send(&request).await;
            *node = sent.with_context(|| format!("cannot release {}", node.title()))?;
        }
        self.wait.on_all(session, nodes, released).await
    }

    async fn meant(&self, session: &Session) -> Result<Vec<Node>> {
        let mut nodes = Vec::<Node>::new();
        for text in &self.nodes {
            let node = Node::find(session, text).await?;
            if nodes.iter().all(|it| it.node_id != node.node_id) {
                nodes.push(node);
            }
        }
        if !self.labels.is_empty() {
            // An operator sees every tenant's nodes, and a label is no reason to release them all.
            let tenant_id = session.tenant().await?;
            nodes = Node::list(session).await?;
            nodes.retain(|it| it.tenant_id == tenant_id && it.cluster_id.is_empty());
            nodes.retain(|it| !it.has_ended() && has_labels(it, &self.labels));
        }
        Ok(nodes)
    }
}
