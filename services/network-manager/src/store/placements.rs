//! Records where machines are wanted. The wishes that come together share one transaction.

use std::collections::{BTreeMap, HashMap, HashSet};

use domain::{Error, NetworkId, TenantId};
use reconcile::{Record, Records};
use store::{Batch, Database, Mongo, Result, Transaction, mongo::Tx};

use super::{machines::Edits, pools};
use crate::model::{Machine, Network, Plan, Seat, Wish};

pub struct Placements {
    pub networks: Records<Network, Mongo>,
    pub machines: Records<Machine, Mongo>,
}

pub enum Placed {
    Anew(Machine),
    /// The wish was on record already.
    Before(Machine),
}

/// The wishes that need an address in one network.
type Seatless<'a> = BTreeMap<&'a NetworkId, (&'a TenantId, &'a Plan, Vec<&'a Wish>)>;

impl Batch for Placements {
    type Item = Wish;
    type Answer = Placed;

    /// Refusals are rare, so one fails the batch and is found by halving it.
    async fn run(&self, wishes: &[Wish]) -> Result<Vec<Placed>> {
        let ids: Vec<_> = wishes.iter().map(|wish| &wish.machine_id).collect();
        if HashSet::<_>::from_iter(&ids).len() < ids.len() {
            return Err(store::Error::Contended);
        }
        let mut tx = self.machines.db().begin().await?;
        let stored = self.machines.get_all_in(&mut tx, &ids).await?;
        let known = |wish: &Wish| stored.get(wish.machine_id.as_str());

        let is_new = |wish: &&Wish| !known(wish).is_some_and(|it| it.resource.follows(wish));
        let new: Vec<_> = wishes.iter().filter(is_new).map(|wish| (wish, known(wish))).collect();
        for (wish, record) in &new {
            record.map_or(Ok(()), |record| record.resource.admit(wish))?;
        }
        let mut seats = self.seats_for(&mut tx, &new).await?;

        let (mut edits, mut answers) = (Edits::default(), Vec::new());
        for wish in wishes {
            let before = known(wish);
            let unplaced = || Machine::unplaced(wish.machine_id.clone());
            let mut machine = before.map_or_else(unplaced, |record| record.resource.clone());
            answers.push(if is_new(&wish) {
                machine.place(wish, seats.remove(wish.machine_id.as_str()));
                edits.put(before, machine.clone());
                Placed::Anew(machine)
            } else {
                Placed::Before(machine)
            });
        }
        edits.write(&self.machines, &mut tx).await?;
        tx.commit().await?;
        Ok(answers)
    }
}

impl Placements {
    /// By machine. A machine keeps its address until it is parked, and so through a reinstall.
    async fn seats_for<'a>(
        &self,
        tx: &mut Tx,
        wishes: &[(&'a Wish, Option<&Record<Machine>>)],
    ) -> Result<HashMap<&'a str, Seat>> {
        let named = wishes.iter().filter_map(|(wish, _)| Some(&wish.network.as_ref()?.1));
        let networks = self.networks.get_all_in(tx, &Vec::from_iter(named)).await?;

        let (mut seats, mut seatless) = (HashMap::new(), Seatless::new());
        for &(wish, record) in wishes {
            let Some((tenant_id, id)) = &wish.network else { continue };
            let network = networks.get(id.as_str()).map(|record| &record.resource);
            let network = network.filter(|network| network.tenant_id == *tenant_id);
            let plan = network.ok_or_else(|| Error::not_found("network", id))?.require_active()?;
            let same_holder = |it: &Seat| it.network_id == *id && it.project_id == wish.project_id;
            match record.and_then(|it| it.resource.seat.clone()).filter(same_holder) {
                Some(seat) => drop(seats.insert(wish.machine_id.as_str(), seat)),
                None => seatless.entry(id).or_insert((tenant_id, plan, Vec::new())).2.push(wish),
            }
        }
        for (id, (tenant_id, plan, wishes)) in seatless {
            let holders: Vec<_> = wishes.iter().map(|wish| wish.machine_id.as_str()).collect();
            let hosts =
                pools::draw_hosts(self.machines.db(), tx, id, plan.layout, &holders).await?;
            let seat = |(wish, host): (&&Wish, _)| {
                Seat::new((tenant_id.clone(), wish.project_id.clone()), (id.clone(), plan), host)
            };
            seats.extend(holders.into_iter().zip(wishes.iter().zip(hosts).map(seat)));
        }
        Ok(seats)
    }
}
