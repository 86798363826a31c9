//! `gpuaas node`.

mod order;
mod release;
mod shell;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use proto::baremetal::v1::*;

pub use self::order::Setup;
use crate::{
    failure::{Exit, Failure},
    output::{self, Column, Format, inert},
    progress::{Outcome, Wait, within},
    resource::{AT_ONCE, Resource, get_each, some_of},
    saved,
    session::{Risk, Session},
    values::{pair, word},
};

/// The label that holds a node's name.
pub const NAME: &str = "name";

#[derive(clap::Subcommand)]
#[command(after_help = examples![
    "node order h100-8 --name train --ssh-key ~/.ssh/id_ed25519.pub",
    "node list -l team=speech -o csv",
    "node shell train",
    "node release train",
])]
pub enum Verb {
    /// List nodes
    List {
        /// Include those that are released, or have failed
        #[arg(long, short)]
        all: bool,
        /// Only those in this state
        #[arg(long, ignore_case = true, value_parser = word::<NodeState>())]
        state: Option<i32>,
        /// Only those with this label. Repeat it for more
        #[arg(long = "label", short, value_name = "KEY=VALUE", value_parser = pair)]
        labels: Vec<(String, String)>,
    },
    /// Show a node, with the phases that it has been through
    Show { node: String },
    /// List the kinds of machine, and how many are free
    Flavors,
    /// List the operating systems
    Images,
    /// Show the price of nodes, order them, and wait until they are ACTIVE
    Order(order::Order),
    /// Wait until a node is ACTIVE
    Wait {
        node: String,
        #[command(flatten)]
        wait: Wait,
    },
    /// Open a terminal on a node, and exit as its shell does
    #[command(after_help = examples!["node shell train", "node shell train < setup.sh"])]
    Shell { node: String },
    /// Print the logs of a node's installation and boot
    Logs { node: String },
    /// Switch a node off and on, without a shutdown
    Reboot(Operate),
    /// Switch a node off, without a shutdown. It is still billed
    PowerOff(Operate),
    /// Switch a node on
    PowerOn(Operate),
    /// Install the operating system afresh
    Reinstall {
        #[command(flatten)]
        operate: Operate,
        /// NAME or NAME@VERSION [default: as it was]
        #[arg(long)]
        image: Option<String>,
        /// Holds cloud-init data [default: as it was]
        #[arg(long, value_name = "FILE")]
        user_data: Option<PathBuf>,
    },
    /// Keep a node from being released or reinstalled
    Protect {
        node: String,
        /// End the protection
        #[arg(long)]
        off: bool,
    },
    /// Give up a bad node, and get another
    Report {
        node: String,
        /// What is wrong, for the operator
        #[arg(long)]
        reason: String,
        /// Ask for no other node
        #[arg(long)]
        no_replace: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// Give nodes back. Their disks are erased
    Release(release::Release),
}

#[derive(clap::Args)]
pub struct Operate {
    node: String,
    #[command(flatten)]
    wait: Wait,
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let find = async |text: String| Node::find(session, &text).await;
        match self {
            Self::List { all, state, labels } => {
                let mut nodes = Node::list(session).await?;
                nodes.retain(|node| state.map_or(all || !node.has_ended(), |it| it == node.state));
                nodes.retain(|node| has_labels(node, &labels));
                session.print_all(&nodes)
            }
            Self::Show { node } => session.show(&find(node).await?),
            Self::Flavors => session.print_pages(FLAVORS, ListFlavorsRequest::default()).await,
            Self::Images => session.format.list(IMAGES, &output::rows(&images(session).await?)?),
            Self::Order(order) => order.run(session).await,
            Self::Wait { node, wait } => {
                let late = || Exit::TimedOut.because("gave up waiting for the API");
                let node =
                    within(wait.patience.first_look(), find(node)).await.ok_or_else(late)??;
                wait.on(session, node, active).await
            }
            Self::Shell { node } => shell::run(session, find(node).await?).await,
            Self::Logs { node } => logs(session, find(node).await?.node_id).await,
            Self::Reboot(it) => {
                it.run(session, Some("Reboot"), |node_id| RebootNodeRequest { node_id }).await
            }
            Self::PowerOff(it) => {
                it.run(session, Some("Switch off"), |node_id| PowerOffNodeRequest { node_id }).await
            }
            Self::PowerOn(it) => {
                it.run(session, None, |node_id| PowerOnNodeRequest { node_id }).await
            }
            Self::Reinstall { operate, image, user_data } => {
                let user_data = user_data.map(|it| saved::given(&it, saved::lines)).transpose()?;
                let (os_image, ssh_keys) = (image.unwrap_or_default(), Vec::new());
                let request =
                    |node_id| ReinstallNodeRequest { node_id, os_image, ssh_keys, user_data };
                operate.run(session, Some("Wipe the system disk of"), request).await
            }
            Self::Protect { node, off } => {
                let (node_id, protected) = (find(node).await?.node_id, Some(!off));
                session.change::<Node>(&ProtectNodeRequest { node_id, protected }).await
            }
            Self::Report { node, reason, no_replace, wait } => {
                let node = find(node).await?;
                session.confirm(Risk::Loss, &format!("Give up {} and its disks?", node.title()))?;
                let (node_id, replace) = (node.node_id, Some(!no_replace));
                match session.send(&ReportNodeRequest { node_id, reason, replace }).await? {
                    ReportNodeResponse { replacement: Some(new), .. } => {
                        wait.on(session, new, active).await
                    }
                    ReportNodeResponse { node, .. } => {
                        output::note("No other node takes its place.");
                        wait.on(session, node.unwrap_or_default(), released).await
                    }
                }
            }
            Self::Release(release) => release.run(session).await,
        }
    }
}

impl Operate {
    /// `harm` begins the question, for an operation that interrupts what runs on the node.
    async fn run<M: prost::Name>(
        self,
        session: &Session,
        harm: Option<&str>,
        request: impl FnOnce(String) -> M,
    ) -> Result<()> {
        let node = Node::find(session, &self.node).await?;
        if let Some(harm) = harm {
            session.confirm(Risk::Loss, &format!("{harm} {}?", node.title()))?;
        }
        self.wait.on(session, session.send(&request(node.node_id)).await?, operated).await
    }
}

async fn logs(session: &Session, node_id: String) -> Result<()> {
    let log: BootLog = session.api.call(&GetBootLogRequest { node_id }).await?;
    if matches!(session.format, Format::Json | Format::Yaml) {
        return session.format.document(&output::json(&log)?);
    }
    log.problems.iter().for_each(output::note);
    let lines = log.installation.lines().chain(log.boot.lines());
    output::print(&inert(&String::from_iter(lines.flat_map(|line| [line, "\n"]))))
}

pub async fn images(session: &Session) -> client::Result<Vec<Image>> {
    let request = ListImagesRequest { page_size: 1_000, ..Default::default() };
    Ok(session.api.call::<ListImagesResponse>(&request).await?.items)
}

pub fn only_image(images: &[Image]) -> Result<String, Failure> {
    let offered = images.iter().filter(|image| image.default_version > 0);
    match Vec::from_iter(offered.map(|image| image.name.as_str()))[..] {
        [only] => Ok(only.to_owned()),
        [] => Err(Exit::Exhausted.because("the site offers no image")),
        ref several => Err(Exit::BadInput.because(format!("name the image: {}", some_of(several)))),
    }
}

fn has_labels(node: &Node, labels: &[(String, String)]) -> bool {
    labels.iter().all(|(key, value)| node.labels.get(key) == Some(value))
}

pub fn active(node: &Node) -> Outcome {
    match node.state() {
        NodeState::Pending | NodeState::Provisioning => Outcome::Pending,
        NodeState::Active => Outcome::Reached,
        NodeState::Failed => Outcome::missed("it failed", &node.reason),
        _ => Outcome::missed("it was released", &node.reason),
    }
}

pub fn released(node: &Node) -> Outcome {
    Outcome::once(node.has_ended())
}

fn operated(node: &Node) -> Outcome {
    match (active(node), node.operation()) {
        (Outcome::Reached, NodeOperation::None) => Outcome::unless(&node.operation_error),
        (Outcome::Reached, _) => Outcome::Pending,
        (other, _) => other,
    }
}

const FLAVORS: &[Column] = &[
    Column::text("NAME", "name"),
    Column::text("GPU", "gpu_model"),
    Column::number("GPUS", "gpu_count"),
    Column::number("VCPUS", "vcpus"),
    Column::number("MEMORY GB", "memory_gb"),
    Column::number("FREE", "available"),
];

const IMAGES: &[Column] = &[
    Column::text("NAME", "name"),
    Column::number("VERSION", "default_version"),
    Column::text("IN MAAS", "maas_image"),
];

impl Resource for Node {
    const NOUN: &str = "node";
    const LIST: &str = "node list";
    const COLUMNS: &[Column<'static>] = &[
        Column::id("ID", "node_id"),
        Column::text("NAME", "labels.name"),
        Column::text("TENANT", "tenant_id"),
        Column::text("PROJECT", "project_id"),
        Column::text("FLAVOR", "flavor"),
        Column::word("STATE", "state"),
        Column::text("ADDRESS", "addresses"),
        Column::id("CLUSTER", "cluster_id"),
        Column::age("AGE", "created_at"),
        Column::text("REASON", "reason"),
    ];

    fn id(&self) -> &str {
        &self.node_id
    }

    fn home(&self) -> (&str, &str) {
        (&self.tenant_id, &self.project_id)
    }

    fn name(&self) -> &str {
        self.labels.get(NAME).map_or("", String::as_str)
    }

    fn has_ended(&self) -> bool {
        matches!(self.state(), NodeState::Released | NodeState::Failed)
    }

    async fn list(session: &Session) -> Result<Vec<Self>> {
        let (tenant_id, project_id) = session.scope().await?;
        Ok(session
            .api
            .all(ListNodesRequest { tenant_id, project_id, ..Default::default() })
            .await?)
    }

    async fn get(session: &Session, node_id: String) -> Result<Self> {
        Ok(session.api.call(&GetNodeRequest { node_id }).await?)
    }

    /// A large order is read in one call, rather than in a thousand.
    async fn refresh(session: &Session, stale: &[&Self]) -> Result<Vec<Self>> {
        let is_one_order = stale.windows(2).all(|pair| pair[0].order_id == pair[1].order_id);
        let Some(first) = stale.first().filter(|_| is_one_order && stale.len() > AT_ONCE) else {
            return get_each(session, stale).await;
        };
        let (tenant_id, order_id) = (first.tenant_id.clone(), first.order_id.clone());
        let order = session.api.all(ListNodesRequest { tenant_id, order_id, ..Default::default() });
        let mut order =
            BTreeMap::from_iter(order.await?.into_iter().map(|it| (it.node_id.clone(), it)));
        Ok(stale
            .iter()
            .map(|&it| order.remove(&it.node_id).unwrap_or_else(|| it.clone()))
            .collect())
    }
}
