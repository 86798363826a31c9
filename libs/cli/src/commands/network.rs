//! `gpuaas network`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use domain::VpcId;
use ipnet::Ipv4Net;
use proto::{common::v1::SetupState, network::v1::*};
use serde::Deserialize;

use crate::{
    output::{self, Column},
    progress::{Outcome, Wait},
    resource::Resource,
    session::{Risk, Session},
    values::choice,
    yaml,
};

#[derive(clap::Subcommand)]
#[command(after_help = examples![
    "network create research --cidr 10.20.0.0/16 --egress-nat",
    "network firewall research --rules rules.yaml",
])]
pub enum Verb {
    /// List networks
    List,
    /// Show a network, with its firewall rules
    Show { network: String },
    /// Link a VPC. A tenant's first takes its default network, unless it is --private
    Create {
        /// The portal's id of the VPC, which later commands may call the network
        vpc: VpcId,
        /// The VPC's addresses
        #[arg(long)]
        cidr: Ipv4Net,
        /// Let the nodes reach the internet
        #[arg(long)]
        egress_nat: bool,
        /// Make a new network, which no other project sees
        #[arg(long)]
        private: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// Change a network's firewall rules, or its way to the internet
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Firewall {
        network: String,
        /// Holds the list of rules that replaces the present ones, in YAML or JSON
        #[arg(long, value_name = "FILE", group = "change")]
        rules: Option<PathBuf>,
        /// Whether the nodes reach the internet
        #[arg(long, value_name = "BOOL", group = "change")]
        egress_nat: Option<bool>,
        #[command(flatten)]
        wait: Wait,
    },
    /// Delete a network that no node uses. The default network only loses its VPC
    Delete {
        network: String,
        #[command(flatten)]
        wait: Wait,
    },
    /// Show how full the site's pools of VLANs, VNIs, PKeys and addresses are
    Pools,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    #[serde(deserialize_with = "choice")]
    action: RuleAction,
    #[serde(deserialize_with = "choice")]
    direction: RuleDirection,
    #[serde(default, deserialize_with = "choice")]
    protocol: RuleProtocol,
    #[serde(default)]
    ports: String,
    #[serde(default)]
    remote: String,
    #[serde(default)]
    description: String,
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List => session.list::<Network>(false).await,
            Self::Show { network } => session.show(&Network::find(session, &network).await?),
            Self::Create { vpc, cidr, egress_nat, private, wait } => {
                let (tenant_id, project_id) = match private {
                    true => session.owner().await?,
                    false => (session.tenant().await?, String::new()),
                };
                let (vpc_id, cidr) = (vpc.into(), cidr.to_string());
                let request = CreateVpcRequest { tenant_id, vpc_id, cidr, egress_nat, project_id };
                wait.on(session, session.send(&request).await?, ready).await
            }
            Self::Firewall { network, rules, egress_nat, wait } => {
                let rules = rules.as_deref().map(read_rules).transpose()?;
                let Network { network_id, firewall, .. } = Network::find(session, &network).await?;
                let rules = rules.unwrap_or(firewall.unwrap_or_default().rules);
                let request = SetFirewallRequest { network_id, rules, egress_nat };
                wait.on(session, session.send(&request).await?, ready).await
            }
            Self::Delete { network, wait } => {
                let network = Network::find(session, &network).await?;
                session.confirm(Risk::Loss, &format!("Delete {}?", network.title()))?;
                let request = DeleteNetworkRequest { network_id: network.network_id };
                wait.on(session, session.send(&request).await?, deleted).await
            }
            Self::Pools => {
                let pools: ListPoolsResponse = session.api.call(&ListPoolsRequest {}).await?;
                session.format.report(&output::json(&pools)?, POOLS, &output::rows(&pools.items)?)
            }
        }
    }
}

fn read_rules(path: &Path) -> Result<Vec<FirewallRule>> {
    let rule = |Rule { action, direction, protocol, ports, remote, description }| {
        let (action, direction, protocol) = (action.into(), direction.into(), protocol.into());
        FirewallRule { action, direction, protocol, ports, remote, description }
    };
    Ok(yaml::Document::read(path)?.parse::<Vec<Rule>>()?.into_iter().map(rule).collect())
}

pub fn ready(network: &Network) -> Outcome {
    match (Outcome::of_setup(network.state(), &network.reason), &network.firewall) {
        (Outcome::Reached, Some(firewall)) => Outcome::of_setup(firewall.state(), &firewall.reason),
        (outcome, _) => outcome,
    }
}

fn deleted(network: &Network) -> Outcome {
    let is_unlinked = network.state() == SetupState::Active && network.vpc_id.is_empty();
    Outcome::once(network.has_ended() || is_unlinked)
}

const POOLS: &[Column] = &[
    Column::text("POOL", "name"),
    Column::number("SIZE", "size"),
    Column::number("USED", "used"),
    Column::number("FREE", "free"),
];

impl Resource for Network {
    const NOUN: &str = "network";
    const LIST: &str = "network list";
    const COLUMNS: &[Column<'static>] = &[
        Column::id("ID", "network_id"),
        Column::text("VPC", "vpc_id"),
        Column::text("TENANT", "tenant_id"),
        Column::text("PROJECT", "project_id"),
        Column::word("STATE", "state"),
        Column::text("DEFAULT", "is_default"),
        Column::text("NODES' SUBNET", "worker_cidr"),
        Column::text("VPC'S SUBNET", "cidr"),
        Column::text("REASON", "reason"),
    ];

    fn id(&self) -> &str {
        &self.network_id
    }

    fn home(&self) -> (&str, &str) {
        (&self.tenant_id, &self.project_id)
    }

    fn name(&self) -> &str {
        if self.vpc_id.is_empty() && self.is_default { "default" } else { &self.vpc_id }
    }

    fn has_ended(&self) -> bool {
        matches!(self.state(), SetupState::Deleted | SetupState::Failed)
    }

    async fn list(session: &Session) -> Result<Vec<Self>> {
        let (tenant_id, _) = session.filter();
        Ok(session.api.all(ListNetworksRequest { tenant_id, ..Default::default() }).await?)
    }

    async fn get(session: &Session, network_id: String) -> Result<Self> {
        Ok(session.api.call(&GetNetworkRequest { network_id }).await?)
    }
}
