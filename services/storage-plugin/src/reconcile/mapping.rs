use std::{convert::Infallible, sync::Arc, time::Duration};

use domain::{Error, Result, Scope};
use reconcile::{Outcome, Workflow};
use store::Mongo;

use super::Step;
use crate::{
    Context,
    drivers::lustre::Verdict,
    model::{Mapping, MappingPhase as Phase, Place, Served},
};

/// Moves machines into and out of nodemaps and exports.
///
/// A mapping never fails: it says what it waits for, and the lease that asked for it has the
/// deadline, and then asks for the unmapping.
pub struct Mappings(pub Arc<Context>);

impl Workflow for Mappings {
    type Resource = Mapping;
    type Database = Mongo;
    type Effect = Infallible;

    async fn step(&self, mapping: &mut Mapping, step: &mut Step) -> Result<Outcome> {
        match mapping.phase {
            Phase::Leaving => self.leave(mapping, step).await,
            Phase::Placing => self.place(mapping, step).await,
            Phase::Joining => self.join(mapping, step).await,
            Phase::Mapped if mapping.mending => self.join(mapping, step).await,
            Phase::Mapped | Phase::Unmapped => Ok(Outcome::Done),
        }
    }

    fn deadline(&self, _: &Mapping) -> Option<Duration> {
        None
    }

    fn fail(&self, _: &mut Mapping, _: String, _: &mut Step) {}
}

impl Mappings {
    async fn leave(&self, mapping: &mut Mapping, step: &Step) -> Result<Outcome> {
        if self.0.may_be_exported(&mapping.former).await? {
            let lingers = |served: &Served| {
                let is_listed = mapping
                    .former
                    .iter()
                    .any(|it| served.lingering.contains(&it.address.to_string()));
                is_listed.then_some("an export that is not ours lists the node's address; an operator must remove it")
            };
            if let Some(reason) = self.0.await_gateway(&mut mapping.ticket, lingers).await? {
                return Ok(step.poll(reason));
            }
            // Committed by itself, so that trouble with Lustre does not keep the address in use.
            mapping.former.clear();
            return Ok(Outcome::Advance);
        }
        mapping.former.clear();
        if let Some(Place { nodemap, address, .. }) = &mapping.place
            && let Verdict::NotYet(reason) =
                self.0.lustre()?.remove_range(&step.claim, nodemap, *address).await?
        {
            return Ok(step.poll(reason));
        }
        mapping.place = None;
        advance(mapping, Phase::Placing)
    }

    async fn place(&self, mapping: &mut Mapping, step: &Step) -> Result<Outcome> {
        // A node does not wait for its exports: its agent tries until they are there.
        if mapping.ticket.is_none() && self.0.may_be_exported(mapping.wish.guest.as_slice()).await?
        {
            mapping.ticket = Some(self.0.store.draw_ticket().await?);
        }
        let (Some(lustre), Some(address)) = (&self.0.lustre, mapping.wish.address) else {
            return advance(mapping, Phase::Unmapped);
        };
        // Lustre first: a place is stored before its range, so any range seen has its record by now.
        let found_in = lustre.nodemap_of(address).await?;
        if self.0.store.is_placed(address).await? {
            return Ok(step.poll("another machine is mapped under the same InfiniBand address"));
        }
        // A range that no record accounts for leaves a tenant's nodemap as any other does. The
        // site's own nodemaps are not ours to change.
        if let Some(nodemap) = found_in
            && let Some(directory_id) = self.0.store.directory_behind(&nodemap).await?
        {
            mapping.place = Some(Place { directory_id, nodemap, address });
            return advance(mapping, Phase::Leaving);
        }

        let Some(tenant_id) = &mapping.wish.tenant_id else {
            return advance(mapping, Phase::Unmapped);
        };
        let found = self.0.store.directory_of(&Scope::Tenant(tenant_id.clone()), tenant_id).await?;
        // Onboarded before the site had Lustre.
        if found.as_ref().is_some_and(|record| record.resource.is_without_storage()) {
            return advance(mapping, Phase::Unmapped);
        }
        mapping.place = found.and_then(|record| {
            let nodemap = record.resource.open_layout()?.nodemap.clone();
            Some(Place { directory_id: record.resource.directory_id, nodemap, address })
        });
        if mapping.place.is_none() {
            return Ok(step.poll("the tenant has no active directory on Lustre"));
        }
        advance(mapping, Phase::Joining)
    }

    async fn join(&self, mapping: &mut Mapping, step: &Step) -> Result<Outcome> {
        let lustre = self.0.lustre()?;
        let place = mapping.place.as_ref().ok_or_else(|| Error::internal("a join has no place"))?;
        let directory = self.0.store.directories.get_unhurried(&place.directory_id).await?;
        let Some(layout) = directory.as_ref().and_then(|record| record.resource.open_layout())
        else {
            return advance(mapping, Phase::Leaving);
        };
        if let Verdict::NotYet(reason) = lustre.check_site().await? {
            return Ok(step.poll(reason));
        }
        match lustre.add_range(&step.claim, layout, place.address).await? {
            Verdict::Holds => advance(mapping, Phase::Mapped),
            Verdict::NotYet(reason) => Ok(step.poll(reason)),
        }
    }
}

fn advance(mapping: &mut Mapping, phase: Phase) -> Result<Outcome> {
    (mapping.phase, mapping.mending) = (phase, false);
    Ok(Outcome::Advance)
}
