//! Adds and corrects machines, all or none, from a request or a cabling sheet.

use std::collections::{BTreeSet, HashMap, HashSet};

use domain::{Error, MachineId, Port, Result, page::Page, parse, parse_optional};
use mesh::{Reply, UserCall};
use proto::baremetal::v1::{self as api, NewMachine};
use reconcile::{Change, Record};
use store::{Database, idempotency, mongo::Tx};
use tonic::Response;

use super::{Api, wish};
use crate::{
    model::{Cabling, Details, Entry, Happening, Machine, Topology},
    sheet::{Known, Merged, Place, Sheet},
};

const MAX_IN_REQUEST: usize = 1000;

/// What a registration comes to.
#[derive(Default)]
struct Plan {
    new: Vec<Record<Machine>>,
    corrections: Vec<Change<Machine>>,
    recabled: Vec<MachineId>,
    history: Vec<Entry>,
    difference: api::ImportMachinesResponse,
}

impl Api {
    pub(super) async fn register(
        &self,
        call: &UserCall,
        machines: &[NewMachine],
    ) -> Reply<api::RegisterMachinesResponse> {
        let (store, wanted) = (self.store(), &self.validate(machines).await?);
        let register = |mut tx| async move {
            let plan = self.plan(&mut tx, call, wanted, &HashMap::new()).await?;
            self.carry_out(&mut tx, wanted, &plan).await?;
            let stored = store
                .machines
                .get_all_in(&mut tx, &Vec::from_iter(wanted.iter().map(|it| &it.id)))
                .await?;
            let machines = wanted
                .iter()
                .filter_map(|it| stored.get(it.id.as_str()))
                .map(Machine::view)
                .collect();
            Ok((tx, api::RegisterMachinesResponse { machines }))
        };
        Ok(idempotency::once(&store.db, call.repeat_key.as_ref(), register).await?)
    }

    pub(super) async fn import(
        &self,
        call: &UserCall,
        file: &[u8],
        dry_run: bool,
    ) -> Reply<api::ImportMachinesResponse> {
        let (store, sheet, page) = (self.store(), &Sheet::read(file)?, Page::parse(1000, "")?);
        let (flavors, registered, sightings) = tokio::try_join!(
            store.list_flavors(&page),
            store.all_machines(),
            store.all_discovered()
        )?;
        let flavors: Vec<_> = flavors.into_iter().map(|flavor| flavor.name).collect();
        let Merged { machines, retired, places } =
            &sheet.merge(&Known::new(&flavors, &registered, &sightings))?;
        let reply = |plan: Plan| api::ImportMachinesResponse {
            dry_run,
            ignored_columns: sheet.ignored.clone(),
            retired: retired.iter().map(MachineId::to_string).collect(),
            ..plan.difference
        };
        if dry_run {
            let plan = self.plan(&mut store.db.begin().await?, call, machines, places).await?;
            return Ok(Response::new(reply(plan)));
        }
        let import = |mut tx| async move {
            let plan = self.plan(&mut tx, call, machines, places).await?;
            self.carry_out(&mut tx, machines, &plan).await?;
            Ok((tx, reply(plan)))
        };
        Ok(idempotency::once(&store.db, call.repeat_key.as_ref(), import).await?)
    }

    async fn validate(&self, machines: &[NewMachine]) -> Result<Vec<Details>> {
        if machines.len() > MAX_IN_REQUEST {
            return Err(Error::invalid(
                "machines",
                format!("at most {MAX_IN_REQUEST} fit one request"),
            ));
        }
        let (mut flavors, mut ids, mut valid) = (HashSet::new(), HashSet::new(), Vec::new());
        for (index, new) in machines.iter().enumerate() {
            let field = |name: &str| format!("machines[{index}].{name}");
            if flavors.insert(&new.flavor) {
                wish::flavor(self.store(), &field("flavor"), &new.flavor).await?;
            }
            if !ids.insert(&new.machine_id) {
                return Err(Error::invalid(&field("machine_id"), "appears twice"));
            }
            valid.push(details(new, field)?);
        }
        Ok(valid)
    }

    async fn plan(
        &self,
        tx: &mut Tx,
        call: &UserCall,
        wanted: &[Details],
        places: &HashMap<String, Place>,
    ) -> store::Result<Plan> {
        let (store, mut plan) = (self.store(), Plan::default());
        let registered = store.machines_overlapping(tx, wanted).await?;
        check_exclusive(wanted, &registered, places)?;
        let registered: HashMap<_, _> =
            registered.iter().map(|record| (&record.resource.id, record)).collect();
        for details in wanted {
            let news = plan.add(
                details,
                registered.get(&details.id).copied(),
                store.approves_new_machines,
            )?;
            plan.history.extend(news.map(|entry| entry.by(&call.grant.principal)));
        }
        Ok(plan)
    }

    async fn carry_out(&self, tx: &mut Tx, wanted: &[Details], plan: &Plan) -> store::Result<()> {
        let store = self.store();
        // So that none of the flavors is deleted meanwhile.
        for flavor in BTreeSet::from_iter(wanted.iter().map(|details| &details.flavor)) {
            store.take_turn_at(tx, flavor).await?;
        }
        store.unplug(tx, &plan.recabled).await?;
        store.machines.update_all(tx, &plan.corrections).await.map_err(store::Error::lost_race)?;
        store.machines.insert_all(tx, &plan.new).await.map_err(store::Error::lost_race)?;
        store.forget_discovered_in(tx, &plan.difference.added).await?;
        store.note(tx, &plan.history).await
    }
}

impl Plan {
    /// Returns what the machine's history should say, if anything changes.
    fn add(
        &mut self,
        details: &Details,
        old: Option<&Record<Machine>>,
        approved: bool,
    ) -> Result<Option<Entry>> {
        let id = &details.id;
        if let Some(record) = old {
            let mut machine = record.resource.clone();
            if machine.details() == *details {
                self.difference.unchanged += 1;
                return Ok(None);
            }
            machine.correct(details.clone(), approved)?;
            self.recabled.extend((machine.cabling != record.resource.cabling).then(|| id.clone()));
            self.corrections.push(record.change(|stored| *stored = machine));
        } else {
            self.new.push(Record::new(Machine::new(details.clone(), approved)));
        }
        let Some(old) = old.filter(|old| !old.resource.is_retired()) else {
            self.difference.added.push(id.to_string());
            return Ok(Some(Entry::new(id, Happening::Registered, details.flavor.as_str())));
        };
        let mut changes = Vec::new();
        for ((field, before), (_, after)) in
            old.resource.details().fields().into_iter().zip(details.fields())
        {
            if before != after {
                changes.push(format!("{field} went from {before:?} to {after:?}"));
                self.difference.changed.push(api::MachineDifference {
                    machine_id: id.to_string(),
                    field: field.into(),
                    before,
                    after,
                });
            }
        }
        Ok(Some(Entry::new(id, Happening::Corrected, changes.join("; "))))
    }
}

fn details(new: &NewMachine, field: impl Fn(&str) -> String) -> Result<Details> {
    let ports = new.ports.iter().map(|it| Port::parse(&field("ports"), &it.switch, &it.port));
    let guids = new.ib_guids.iter().map(|guid| parse(&field("ib_guids"), guid));
    let cabling = Cabling {
        ports: ports.collect::<Result<_>>()?,
        ib_guids: guids.collect::<Result<_>>()?,
        ib_address: parse_optional(&field("ib_address"), &new.ib_address)?,
    };
    let api::Topology { rack, ib_switch, nvlink_domain } = new.topology.clone().unwrap_or_default();
    let label = |name, text| Topology::parse_label(&field(&format!("topology.{name}")), text);
    Ok(Details {
        id: parse(&field("machine_id"), &new.machine_id)?,
        flavor: parse(&field("flavor"), &new.flavor)?,
        cabling: cabling.checked(&field("ports"))?,
        topology: Topology {
            rack: label("rack", &rack)?,
            ib_switch: label("ib_switch", &ib_switch)?,
            nvlink_domain: label("nvlink_domain", &nvlink_domain)?,
        },
        mac_address: parse_optional(&field("mac_address"), &new.mac_address)?,
        bmc: (!new.bmc.is_empty())
            .then(|| Details::parse_bmc(&field("bmc"), &new.bmc))
            .transpose()?,
    })
}

/// Nothing may be cabled to two machines.
fn check_exclusive(
    wanted: &[Details],
    registered: &[Record<Machine>],
    places: &HashMap<String, Place>,
) -> Result<()> {
    let named: HashSet<_> = wanted.iter().map(|details| &details.id).collect();
    let others = registered
        .iter()
        .map(|it| (&it.resource.id, &it.resource.cabling))
        .filter(|(id, _)| !named.contains(id));
    let mut holders = HashMap::new();
    for (id, cabling) in others.chain(wanted.iter().map(|it| (&it.id, &it.cabling))) {
        for part in cabling.parts() {
            if let Some(other) = holders.insert(part.clone(), id) {
                let place = places.get(&part).map(|place| format!("{place}: ")).unwrap_or_default();
                return Err(Error::conflict(format!(
                    "{place}{part} is given to both {other} and {id}"
                )));
            }
        }
    }
    Ok(())
}
