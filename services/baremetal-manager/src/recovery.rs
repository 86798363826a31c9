//! Brings machines and leases from a backup up to what MAAS shows.

mod accept;
mod fate;

use std::collections::{HashMap, HashSet};

use domain::{MachineId, NodeId, Result};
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
    pub order_id: domain::OrderId,
    pub owner: domain::Owner,
    pub gpus: u32,
    pub vcpus: u32,
}

impl Recovery {
    pub async fn compare(config: &Config, gap: Gap) -> anyhow::Result<Self> {
        let maas = Maas::new(&config.maas)?;
        let store = Store::open(&config.database, !config.burn_in.needs_approval).await?;
        let nodes = store.unended_nodes().await?;
        let nodes: HashMap<_, _> = nodes.into_iter().map(|node| (node.id.clone(), node)).collect();
        let (hosts, receipts) = (maas.hosts().await?, maas.receipts().await?);
        let mut hosts: HashMap<_, _> =
            hosts.into_iter().map(|host| (host.system_id.clone(), host)).collect();

        let machines = store.all_machines().await?.into_iter();
        let machines = machines.map(|machine| (hosts.remove(machine.id.as_str()), machine));
        let machines: Vec<_> = machines.filter(|(_, machine)| !machine.is_retired()).collect();
        let judge = async |(host, machine): (Option<Host>, Machine)| -> Result<Case> {
            let sealed = receipts.get(machine.id.as_str());
            let fate = Fate::of(&machine, gather(&maas, &store, &machine, &host, sealed).await?);
            Ok(Case { generation: machine.generation + gap.leap(), machine, fate })
        };
        let cases = stream::iter(machines).map(judge).buffered(CALLS_AT_ONCE).try_collect().await?;
        let is_in_use = |host: &Host| host.status == Status::Deployed;
        let unregistered = hosts.into_values().filter(is_in_use).collect();
        Ok(Self { store, gap, cases, nodes, unregistered })
    }

    pub fn rehomings(&self) -> Vec<Rehoming> {
        self.cases.iter().filter_map(Case::rehoming).collect()
    }

    /// Gives up the adoption of each machine that there is an objection to.
    pub fn overrule(&mut self, objections: &HashMap<MachineId, &'static str>) {
        for case in &mut self.cases {
            if let Some(objection) = objections.get(&case.machine.id) {
                case.overrule(objection);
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
        let vacant = self.cases.iter().filter(|case| matches!(case.fate, Fate::Vacant)).count();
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
        store.nodes.leap(self.gap).await?;
        store.machines.leap(self.gap).await?;
        let changed = self.cases.iter().filter(|case| !matches!(case.fate, Fate::Unchanged));
        for cases in Vec::from_iter(changed).chunks(accept::CASES_PER_COMMIT) {
            store::retry(|| accept::write(store, self.gap, cases, &lapsed)).await?;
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

async fn gather<'a>(
    maas: &Maas,
    store: &Store,
    machine: &Machine,
    host: &'a Option<Host>,
    sealed: Option<&Sealed>,
) -> Result<Evidence<'a>> {
    let is_owned = host.as_ref().is_some_and(|host| host.status != Status::Ready);
    let names = async |lease: &NodeId| -> Result<bool> {
        Ok(is_owned && maas.held(&machine.id, lease).await?.is_some())
    };
    let has_recorded_lease = match &machine.lease {
        Some(lease) => names(lease).await?,
        None => false,
    };
    let is_deployed = host.as_ref().is_some_and(|host| host.status == Status::Deployed);
    let receipt = sealed.filter(|_| is_deployed);
    let receipt = receipt.and_then(|it| Receipt::open(store.db.sealer(), &machine.id, it));
    let is_recorded =
        |it: &Receipt| has_recorded_lease && machine.lease.as_ref() == Some(&it.node_id);
    let receipt = match receipt {
        Some(receipt) if is_recorded(&receipt) || names(&receipt.node_id).await? => {
            let node = store.nodes.get(&receipt.node_id).await?;
            Some((receipt, node.map(|record| record.resource)))
        }
        _ => None,
    };
    Ok(Evidence { host: host.as_ref(), has_recorded_lease, receipt })
}
