//! Brings machines and leases from a backup up to what MAAS shows.

mod accept;
mod fate;

use std::collections::{HashMap, HashSet};

use domain::{ClusterId, MachineId, NodeId, OrderId, Owner, Result};
use futures::{StreamExt, TryStreamExt, stream};
use proto::baremetal::v1::NodeState;
use reconcile::recovery::{Difference, Rehoming};
use store::{Database, Sealed, hold::Gap};

use self::fate::{Case, Evidence, Fate};
use crate::{
    Config,
    drivers::{
        Maas,
        maas::{Host, Status},
    },
    model::{Machine, MachinePhase, Node, Receipt},
    store::Store,
};

/// MAAS does not list whom a machine is allocated for, so each leased one costs a call of its own.
const CALLS_AT_ONCE: usize = 16;

pub struct Recovery {
    store: Store,
    gap: Gap,
    cases: Vec<Case>,
    nodes: HashMap<NodeId, Node>,
    /// In use in MAAS, and not in the inventory.
    unregistered: Vec<Host>,
}

/// A lease that takes quota.
pub struct Lease {
    /// The id under which metering holds it.
    pub share: NodeId,
    pub order_id: OrderId,
    pub owner: Owner,
    pub gpus: u32,
    pub vcpus: u32,
}

impl Recovery {
    pub async fn compare(config: &Config, gap: Gap) -> anyhow::Result<Self> {
        let maas = Maas::new(&config.maas)?;
        let store = Store::open(&config.database, !config.burn_in.needs_approval).await?;
        let nodes = store.unended_nodes().await?;
        let nodes: HashMap<_, _> = nodes.into_iter().map(|node| (node.id.clone(), node)).collect();
        let hosts = maas.hosts_with_receipts().await?.into_iter();
        let mut hosts: HashMap<_, _> = hosts.map(|it| (it.0.system_id.clone(), it)).collect();

        let machines = store.all_machines().await?.into_iter().filter(|it| !it.is_retired());
        let machines = Vec::from_iter(machines.map(|it| (hosts.remove(it.id.as_str()), it)));
        let judge = async |(host, machine): (_, Machine)| -> Result<Case> {
            let node = machine.node_id().filter(|_| machine.phase == MachinePhase::Leased);
            let node = node.and_then(|id| nodes.get(id)).filter(|node| node.ending.is_none());
            let fate = Fate::of(&machine, node, gather(&maas, &store, &machine, host).await?);
            let generation = machine.generation + gap.leap();
            Ok(Case { node: node.cloned(), machine, fate, generation })
        };
        let cases = stream::iter(machines).map(judge).buffered(CALLS_AT_ONCE).try_collect().await?;
        let is_in_use = |host: &Host| host.status == Status::Deployed;
        let unregistered = hosts.into_values().map(|(host, _)| host).filter(is_in_use).collect();
        Ok(Self { store, gap, cases, nodes, unregistered })
    }

    pub fn rehomings(&self) -> Vec<Rehoming> {
        self.cases.iter().filter_map(Case::rehoming).collect()
    }

    /// Where the nodes that seem undisturbed must be.
    pub fn residences(&self) -> Vec<Rehoming> {
        self.cases.iter().filter_map(Case::residence).collect()
    }

    /// Takes each machine from its node where the network does not bear that out.
    pub fn overrule(&mut self, objections: &HashMap<MachineId, &'static str>) {
        for case in &mut self.cases {
            if let Some(objection) = objections.get(&case.machine.id) {
                case.fate = Fate::Taken(objection);
            }
        }
    }

    /// The nodes on record whose machines have left them.
    pub fn lapsed(&self) -> Vec<&NodeId> {
        let adopted = self.cases.iter().filter_map(|case| match &case.fate {
            Fate::Adopted(receipt) => Some(&receipt.node_id),
            _ => None,
        });
        let adopted: HashSet<_> = adopted.collect();
        let left = self.cases.iter().filter(|case| !matches!(case.fate, Fate::Unchanged));
        let left = left.map(|case| &case.machine).filter(|it| it.phase == MachinePhase::Leased);
        left.filter_map(Machine::node_id).filter(|id| !adopted.contains(id)).collect()
    }

    pub fn differences(&self) -> Vec<Difference> {
        let lapsed = self.lapsed().into_iter().filter_map(|id| self.nodes.get(id)).map(|node| {
            let (owner, machine_id) = (fate::name(&node.owner), &node.hold.machine_id);
            let remedy = match node.state() {
                NodeState::Active | NodeState::Releasing => "End it, and bill it up to the backup.",
                _ => "Fail it, at no cost.",
            };
            let found = format!("This node of {owner} no longer has machine {machine_id}.");
            Difference::new(format!("node {}", node.id), found, remedy)
        });
        let unregistered = self.unregistered.iter().map(|host| {
            Difference::new(
                format!("machine {}", host.system_id),
                "It is deployed in MAAS, and not in the inventory.",
                "Leave it running. Before you register it, take it out of its UFM partition.",
            )
        });
        let is_vacant = |case: &&Case| matches!(case.fate, Fate::Vacant | Fate::Erasing);
        let vacant = self.cases.iter().filter(is_vacant).count();
        let vacant = (vacant > 0).then(|| {
            Difference::new(
                format!("vacant machines: {vacant}"),
                "Any of them may have been used, or found faulty, since.",
                "Erase and burn in each before it is offered.",
            )
        });
        let machines = self.cases.iter().filter_map(Case::difference);
        machines.chain(lapsed).chain(unregistered).chain(vacant).collect()
    }

    pub async fn accept(&self) -> anyhow::Result<()> {
        let (store, lapsed) = (&self.store, self.lapsed());
        store.nodes.resume(self.gap).await?;
        store.machines.resume(self.gap).await?;
        store.rollouts.resume(self.gap).await?;
        let changed = self.cases.iter().filter(|case| !matches!(case.fate, Fate::Unchanged));
        for cases in Vec::from_iter(changed).chunks(accept::CASES_PER_COMMIT) {
            store::retry(|| accept::write(store, self.gap, cases, &lapsed)).await?;
        }
        Ok(())
    }

    /// Makes the nodes of these clusters plain ones, which no orchestrator releases.
    pub async fn disband(&self, clusters: &[&ClusterId]) -> anyhow::Result<()> {
        let is_member =
            |it: &&Node| it.cluster_id.as_ref().is_some_and(|id| clusters.contains(&id));
        for node in self.nodes.values().filter(is_member) {
            if let Some(record) = self.store.nodes.get(&node.id).await? {
                self.store.nodes.save(record.change(|node| node.cluster_id = None)).await?;
            }
        }
        Ok(())
    }

    /// As they are on record now.
    pub async fn leases(&self) -> anyhow::Result<Vec<Lease>> {
        let lease = |Node { share, order_id, owner, flavor, .. }| {
            Some(Lease {
                share: share?,
                order_id,
                owner,
                gpus: flavor.gpu_count,
                vcpus: flavor.vcpus,
            })
        };
        Ok(self.store.unended_nodes().await?.into_iter().filter_map(lease).collect())
    }

    /// Every node that metering will still hear of.
    pub async fn unended(&self) -> anyhow::Result<Vec<NodeId>> {
        Ok(self.store.unended_nodes().await?.into_iter().map(|node| node.id).collect())
    }
}

async fn gather(
    maas: &Maas,
    store: &Store,
    machine: &Machine,
    host: Option<(Host, Option<Sealed>)>,
) -> Result<Evidence> {
    let (status, sealed) = host.map(|(host, sealed)| (host.status, sealed)).unzip();
    let is_owned = status.is_some_and(|status| status != Status::Ready);
    let names = async |lease: &NodeId| -> Result<bool> {
        Ok(is_owned && maas.held(&machine.id, lease).await?.is_some())
    };
    let has_recorded_lease = match &machine.lease {
        Some(lease) => names(lease).await?,
        None => false,
    };
    let receipt = sealed.flatten().filter(|_| status == Some(Status::Deployed));
    let receipt = receipt.and_then(|it| Receipt::open(store.db.sealer(), &machine.id, &it));
    let is_recorded =
        |it: &Receipt| has_recorded_lease && machine.lease.as_ref() == Some(&it.node_id);
    let receipt = match receipt {
        Some(receipt) if is_recorded(&receipt) || names(&receipt.node_id).await? => {
            let node = store.nodes.get(&receipt.node_id).await?;
            Some((receipt, node.map(|record| record.resource)))
        }
        _ => None,
    };
    Ok(Evidence { status, has_recorded_lease, receipt })
}
