//! Writes one machine's fate, together with what that means for its leases.

use domain::{NodeId, parse, time::Time};
use reconcile::Record;
use store::{Database, Error, Result, Transaction, hold::Gap, mongo::Tx};

use super::fate::{Case, Fate};
use crate::{
    model::{Entry, Happening, Hold, Machine, MachinePhase, Order, OrderPhase, Receipt, Setup},
    store::Store,
};

/// Keeps a transaction short.
pub const CASES_PER_COMMIT: usize = 64;

pub async fn write(store: &Store, gap: Gap, cases: &[&Case], lapsed: &[&NodeId]) -> Result<()> {
    let mut tx = store.db.begin().await?;
    for Case { machine, fate, generation, .. } in cases {
        let record = store.machines.get_in(&mut tx, &machine.id).await?;
        let record = record.ok_or_else(|| Error::broken("a machine's record has vanished"))?;
        let mut machine = Machine { generation: *generation, ..record.resource.clone() };
        if let Some(node_id) = machine.lease.as_ref().filter(|id| lapsed.contains(id)) {
            lapse(store, &mut tx, node_id, gap.since).await?;
        }
        let entry = match fate {
            Fate::Unchanged => continue,
            Fate::Vacant | Fate::Erasing => {
                if matches!(fate, Fate::Erasing) {
                    machine.await_erase(unknown_lease()?);
                }
                machine.doubt();
                Entry::new(&machine.id, Happening::Suspected, "records were restored from a backup")
            }
            Fate::Taken(why) => {
                let fault = format!("records were restored from a backup, and {why}");
                machine.impound(unknown_lease()?, &fault);
                Entry::new(&machine.id, Happening::Quarantined, fault)
            }
            Fate::Adopted(receipt) => {
                let hold = Hold { generation: *generation, ..machine.next_hold() };
                adopt(store, &mut tx, gap, receipt, hold).await?;
                machine.adopt(receipt);
                Entry::new(&machine.id, Happening::Leased, receipt.owner.tenant_id.as_str())
                    .of(Some(&receipt.node_id))
            }
        };
        store.machines.update(&mut tx, &record, |stored| *stored = machine).await?;
        store.note(&mut tx, &[entry]).await?;
    }
    tx.commit().await
}

fn unknown_lease() -> domain::Result<NodeId> {
    parse("lease", &format!("unknown-{}", NodeId::generate()))
}

async fn lapse(store: &Store, tx: &mut Tx, node_id: &NodeId, at: Time) -> Result<()> {
    if let Some(record) = store.nodes.get_in(tx, node_id).await? {
        store.nodes.update(tx, &record, |node| node.lapse(at)).await?;
    }
    Ok(())
}

/// By way of a change, whose event tells metering and the portal.
async fn adopt(store: &Store, tx: &mut Tx, gap: Gap, receipt: &Receipt, hold: Hold) -> Result<()> {
    accept_order(store, tx, receipt).await?;
    let record = match store.nodes.get_in(tx, &receipt.node_id).await? {
        Some(known) => known,
        None => {
            let ordered = Record::new(receipt.ordered_node(hold.clone()));
            let ordered = Record { version: gap.leap(), ..ordered };
            store.nodes.insert_all(tx, std::slice::from_ref(&ordered)).await?;
            ordered
        }
    };
    // It has had a substitute since, so nothing else would take its first machine back.
    let first = &record.resource.hold.machine_id;
    if *first != hold.machine_id
        && let Some(first) = store.machines.get_in(tx, first).await?
        && first.resource.phase == MachinePhase::Leased
        && first.resource.lease.as_ref() == Some(&receipt.node_id)
    {
        store.machines.update(tx, &first, |machine| machine.take_back(None)).await?;
    }
    store.nodes.update(tx, &record, |node| receipt.activate(node, hold)).await.map(drop)
}

async fn accept_order(store: &Store, tx: &mut Tx, receipt: &Receipt) -> Result<()> {
    match store.orders.get_in(tx, &receipt.order_id).await? {
        Some(known) if known.resource.phase == OrderPhase::Accepted => Ok(()),
        Some(known) => {
            let accept = |order: &mut Order| order.decide(OrderPhase::Accepted);
            store.orders.update(tx, &known, accept).await.map(drop)
        }
        None => {
            let order = Order {
                id: receipt.order_id.clone(),
                owner: receipt.owner.clone(),
                phase: OrderPhase::Accepted,
                repeat_key: None,
                setup: Setup::default(),
                quota_returned: false,
            };
            store.orders.insert(tx, order).await.map(drop)
        }
    }
}
