use std::net::Ipv4Addr;

use domain::{DirectoryId, Error, MachineId, Owner, Result, Service, TenantId};
use reconcile::Resource;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use super::{IbAddress, NodemapName, Ticket};

/// Whose nodemap and exports a machine belongs in. It outlives each lease, to remember the generation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mapping {
    pub machine_id: MachineId,
    pub wish: Wish,
    pub phase: MappingPhase,
    /// Stored before the range is added, and kept until its removal is read back. So a step that
    /// a new wish overtakes leaves nothing unrecorded.
    pub place: Option<Place>,
    /// What it was to the gateway before, until the exports were read back without that.
    pub former: Vec<Guest>,
    /// Once the gateway has served this, the exports follow the present wish.
    pub ticket: Option<Ticket>,
    /// The patrol found its range missing. It stays MAPPED, so that the drift shows until it is gone.
    pub mending: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wish {
    pub generation: u64,
    /// `None` for a machine without InfiniBand.
    pub address: Option<IbAddress>,
    /// `None` to be in no tenant's nodemap.
    pub tenant_id: Option<TenantId>,
    pub guest: Option<Guest>,
}

/// A node, as the NFS gateway knows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guest {
    pub owner: Owner,
    /// In its tenant's worker subnet.
    pub address: Ipv4Addr,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum MappingPhase {
    /// Takes the machine out of its last place and its last exports.
    Leaving,
    /// Chooses its next place, if it is to have one.
    Placing,
    Joining,
    Mapped,
    Unmapped,
}

/// A range that may be on Lustre.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub directory_id: DirectoryId,
    pub nodemap: NodemapName,
    pub address: IbAddress,
}

impl Mapping {
    pub fn new(machine_id: MachineId, wish: Wish) -> Self {
        let phase = MappingPhase::Placing;
        Self {
            machine_id,
            wish,
            phase,
            place: None,
            former: Vec::new(),
            ticket: None,
            mending: false,
        }
    }

    /// One whose wish the devices already follow. The patrol mends whatever they lack.
    pub fn found(machine_id: MachineId, wish: Wish, place: Option<Place>) -> Self {
        let phase = if place.is_some() { MappingPhase::Mapped } else { MappingPhase::Unmapped };
        Self { phase, place, ..Self::new(machine_id, wish) }
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.phase, MappingPhase::Mapped | MappingPhase::Unmapped)
    }

    /// Refuses a wish that the stored one has overtaken. A generation is mapped once, and then
    /// unmapped for good.
    pub fn admit(&self, wish: &Wish) -> Result<()> {
        let (present, generation) = (&self.wish, wish.generation);
        let problem = if generation < present.generation {
            format!("is older than {}", present.generation)
        } else if generation > present.generation || wish.tenant_id.is_none() || wish == present {
            return Ok(());
        } else if present.tenant_id.is_none() {
            "was already unmapped".to_owned()
        } else {
            "is already mapped differently".to_owned()
        };
        let machine_id = &self.machine_id;
        Err(Error::conflict(format!("generation {generation} of machine {machine_id} {problem}")))
    }

    pub fn pursue(&mut self, wish: Wish) {
        let last = std::mem::replace(&mut self.wish, wish).guest;
        self.former.extend(last);
        // A ticket that was drawn for an earlier wish says nothing about this one.
        (self.ticket, self.mending) = (None, false);
        let has_left = self.place.is_none() && self.former.is_empty();
        self.phase = if has_left { MappingPhase::Placing } else { MappingPhase::Leaving };
    }
}

impl Resource for Mapping {
    const KIND: &'static str = "mappings";
    const SERVICE: Service = Service::StoragePlugin;
    const PHASES: &'static [&'static str] = MappingPhase::VARIANTS;

    type Id = MachineId;

    fn id(&self) -> &MachineId {
        &self.machine_id
    }

    fn phase(&self) -> &'static str {
        self.phase.into()
    }

    fn share(&self) -> Option<&TenantId> {
        self.wish.tenant_id.as_ref()
    }
}
