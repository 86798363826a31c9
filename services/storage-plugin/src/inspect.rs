//! Compares what Lustre and the gateways say with the records. Tenants' reports and the patrol
//! share it.
//!
//! Whatever is being changed is excused, and no text names anything of another tenant.

mod books;
mod exports;
mod inspector;
mod nodemaps;

use std::collections::{BTreeMap, BTreeSet};

use domain::TenantId;
use proto::common::v1::Inspection;
use reconcile::{Record, patrol::Finding};

pub use self::{books::Books, inspector::Inspector};
use crate::{
    drivers::lustre::output::Range,
    model::{Directory, Mapping, NodemapName},
};

#[derive(Default)]
pub struct Comparison {
    inspections: BTreeMap<TenantId, Inspection>,
    pub repairs: Repairs,
}

/// The drift that may lie in objects of ours.
#[derive(Default)]
pub struct Repairs {
    pub stray_ranges: Vec<(NodemapName, Range)>,
    pub directories: Vec<Record<Directory>>,
    pub mappings: Vec<Record<Mapping>>,
    pub exports: bool,
}

impl Comparison {
    pub fn findings(&self) -> BTreeSet<Finding> {
        self.inspections
            .iter()
            .flat_map(|(tenant_id, found)| Finding::all_in(Some(tenant_id), found))
            .collect()
    }

    fn of(&mut self, tenant_id: &TenantId) -> &mut Inspection {
        self.inspections.entry(tenant_id.clone()).or_default()
    }
}
