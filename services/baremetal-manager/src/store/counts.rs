//! The fleet in numbers.

use std::collections::BTreeMap;

use domain::{FlavorName, TenantId};
use mongodb::bson::{Document, doc};
use proto::baremetal::v1::{Counts, FlavorCounts, MachineState, NodeState};
use serde::Deserialize;
use store::Result;

use super::{Store, Tally, aggregate, nodes::nodes_in};
use crate::model::Condition;

#[derive(Deserialize)]
struct Machines {
    flavor: FlavorName,
    holder: Option<TenantId>,
    condition: Condition,
    proven: bool,
}

#[derive(Deserialize)]
struct Nodes {
    flavor: FlavorName,
    tenant_id: TenantId,
}

#[derive(Default)]
struct Table(BTreeMap<FlavorName, FlavorCounts>);

impl Store {
    /// With a count for every state of each flavor, since a series must not vanish when it falls to 0.
    pub async fn count_by_state(&self) -> Result<BTreeMap<(FlavorName, MachineState), u32>> {
        let mut counts = BTreeMap::new();
        for Tally { key: Machines { flavor, condition, .. }, count } in
            self.tally_machines().await?
        {
            for other in Condition::all() {
                counts.entry((flavor.clone(), other.state())).or_insert(0);
            }
            *counts.entry((flavor, condition.state())).or_default() += count;
        }
        Ok(counts)
    }

    async fn tally_machines(&self) -> Result<Vec<Tally<Machines>>> {
        let key = doc! {
            "flavor": "$resource.flavor",
            "holder": "$resource.holder",
            "proven": "$resource.proven",
            "condition": {
                "phase": "$resource.phase",
                "is_faulty": { "$ne": ["$resource.fault", null] },
                "is_new": "$resource.is_new",
            },
        };
        aggregate(self.machines.collection(), None, [alike(key)]).await
    }

    pub async fn count_fleet(&self) -> Result<Vec<FlavorCounts>> {
        let nodes = [
            doc! { "$match": nodes_in(NodeState::Active) },
            alike(
                doc! { "flavor": "$resource.flavor.name", "tenant_id": "$resource.owner.tenant_id" },
            ),
        ];
        let (machines, nodes, reservations) = tokio::try_join!(
            self.tally_machines(),
            aggregate::<Tally<Nodes>, _>(self.nodes.collection(), None, nodes),
            self.reservations_in_force(None, Document::new()),
        )?;

        let mut table = Table::default();
        for Tally { key, count } in machines {
            table.add_machines(key, count);
        }
        for Tally { key: Nodes { flavor, tenant_id }, count } in nodes {
            table.add(&flavor, Some(&tenant_id), |counts| counts.active += count);
        }
        for it in reservations {
            table.add(&it.flavor, Some(&it.tenant_id), |counts| counts.reserved += it.count);
        }
        Ok(table.0.into_values().collect())
    }
}

impl Table {
    fn add_machines(
        &mut self,
        Machines { flavor, holder, condition, proven }: Machines,
        count: u32,
    ) {
        use MachineState::*;
        let state = condition.state();
        if state == Retired {
            return;
        }
        let tenant_id = holder.as_ref().filter(|_| state == Leased);
        self.add(&flavor, tenant_id, |counts| counts.delivered += count);
        if matches!(state, Quarantined | Maintenance | Testing) || (state == Cleaning && !proven) {
            self.add(&flavor, holder.as_ref(), |counts| counts.in_repair += count);
        } else if state != Onboarding && !condition.is_faulty {
            self.add(&flavor, tenant_id, |counts| counts.healthy += count);
        }
    }

    /// To the flavor's total, and to the tenant's if there is one.
    fn add(
        &mut self,
        flavor: &FlavorName,
        tenant_id: Option<&TenantId>,
        add: impl Fn(&mut Counts),
    ) {
        let empty = || FlavorCounts { flavor: flavor.to_string(), ..FlavorCounts::default() };
        let row = self.0.entry(flavor.clone()).or_insert_with(empty);
        add(row.total.get_or_insert_default());
        if let Some(tenant_id) = tenant_id {
            add(row.tenants.entry(tenant_id.to_string()).or_default());
        }
    }
}

fn alike(key: Document) -> Document {
    doc! { "$group": { "_id": key, "count": { "$sum": 1 } } }
}
