//! Limits, and what is taken of them.

use std::{
    collections::BTreeMap,
    iter,
    ops::{Index, IndexMut},
};

use domain::{Error, NodeId, OrderId, Owner, ProjectId, QuotaBreach, Result, TenantId, VolumeId};
use proto::{events::v1::Severity, metering::v1::QuotaLevel};
use strum::VariantArray;

use super::{
    alert::{Condition, alert},
    record,
};

/// From what percentage of a limit each level holds, with the name of its alert.
const LEVELS: [(i64, QuotaLevel, &str, Severity); 2] = [
    (80, QuotaLevel::Warning, "QuotaWarning", Severity::Warning),
    (90, QuotaLevel::Critical, "QuotaCritical", Severity::Critical),
];

/// What quota covers, by its name in the API and in the tables.
#[derive(
    Clone, Copy, Debug, strum::Display, strum::EnumString, strum::IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Resource {
    Gpus,
    Nodes,
    Vcpus,
    Clusters,
    StorageGb,
}

impl Resource {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied()
    }
}

/// One value for each resource, in their order.
#[derive(Clone, Copy, Debug, Default)]
pub struct PerResource<T>(pub [T; Resource::VARIANTS.len()]);

/// `None` means unlimited.
pub type Limits = PerResource<Option<i64>>;
pub type Amounts = PerResource<i64>;

impl<T> Index<Resource> for PerResource<T> {
    type Output = T;

    fn index(&self, resource: Resource) -> &T {
        &self.0[resource as usize]
    }
}

impl<T> IndexMut<Resource> for PerResource<T> {
    fn index_mut(&mut self, resource: Resource) -> &mut T {
        &mut self.0[resource as usize]
    }
}

impl Limits {
    pub fn validated(self) -> Result<Self> {
        match Resource::all().find(|&resource| self[resource].is_some_and(i64::is_negative)) {
            Some(resource) => Err(Error::invalid(resource.into(), "must be 0 or more")),
            None => Ok(self),
        }
    }
}

/// Sets some limits, lifts others, and leaves the rest.
#[derive(Clone, Copy, Default)]
pub struct Change(PerResource<Option<Option<i64>>>);

impl Change {
    pub fn new(set: Limits, unlimited: &[String]) -> Result<Self> {
        let mut change = PerResource(set.validated()?.0.map(|limit| limit.map(Some)));
        for name in unlimited {
            let allowed = "must name gpus, nodes, vcpus, clusters or storage_gb";
            let resource = name.parse().map_err(|_| Error::invalid("unlimited", allowed))?;
            if change[resource].replace(None).flatten().is_some() {
                return Err(Error::invalid(
                    "unlimited",
                    format!("{resource} is also given a limit"),
                ));
            }
        }
        Ok(Self(change))
    }

    pub fn touches(self, resource: Resource) -> bool {
        self.0[resource].is_some()
    }

    pub fn apply(self, mut limits: Limits) -> Limits {
        Resource::all().for_each(|it| limits[it] = self.0[it].unwrap_or(limits[it]));
        limits
    }
}

/// What an order asks for: a share for each of its nodes.
#[derive(Debug)]
pub struct Reservation {
    pub order_id: OrderId,
    pub owner: Owner,
    /// A kind of node, and those that are of it.
    pub groups: Vec<(record::Resource, Vec<NodeId>)>,
}

impl Reservation {
    pub fn amounts(&self) -> Amounts {
        let mut amounts = Amounts::default();
        for (node, ids) in &self.groups {
            let count = i64::try_from(ids.len()).unwrap_or(i64::MAX);
            for (resource, each) in
                [(Resource::Gpus, node.gpus), (Resource::Nodes, 1), (Resource::Vcpus, node.vcpus)]
            {
                amounts[resource] = amounts[resource].saturating_add(count.saturating_mul(each));
            }
        }
        amounts
    }
}

/// The size that a directory or a volume is to have.
#[derive(Debug)]
pub struct StorageOrder {
    pub order_id: OrderId,
    pub tenant_id: TenantId,
    /// `None` for the tenant's directory.
    pub volume: Option<(ProjectId, VolumeId)>,
    pub gb: i64,
}

/// Where a tenant or a project stands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    pub limits: Limits,
    pub used: Amounts,
}

impl Allowance {
    pub fn level(&self, resource: Resource) -> QuotaLevel {
        let reached = LEVELS.iter().rfind(|(percent, ..)| self.reaches(resource, *percent));
        reached.map_or(QuotaLevel::Ok, |(_, level, ..)| *level)
    }

    fn reaches(&self, resource: Resource, percent: i64) -> bool {
        let used = i128::from(self.used[resource]);
        let reaches = |limit| used * 100 >= i128::from(limit) * i128::from(percent);
        // Whoever may have none, and has none, is in no trouble.
        used > 0 && self.limits[resource].is_some_and(reaches)
    }

    /// A resource that is already over its limit blocks only the orders that want more of it.
    fn breach(&self, resource: Resource, set_aside: i64, requested: i64) -> Option<QuotaBreach> {
        let (limit, used) = (self.limits[resource]?, self.used[resource].saturating_add(set_aside));
        let resource = resource.to_string();
        (requested > 0 && requested > limit - used).then_some(QuotaBreach {
            resource,
            limit,
            used,
            requested,
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Quota {
    pub tenant: Allowance,
    /// The projects that were given a part of it.
    pub projects: BTreeMap<ProjectId, Allowance>,
}

impl Quota {
    /// A project's part is its limit, and is kept for it. The other projects share the rest.
    pub fn admit(&self, project_id: Option<&ProjectId>, amounts: Amounts) -> Result<()> {
        let project = project_id.and_then(|id| self.projects.get_key_value(id));
        for resource in Resource::all() {
            let own = project.filter(|(_, it)| it.limits[resource].is_some());
            if let Some((id, own)) = own
                && let Some(breach) = own.breach(resource, 0, amounts[resource])
            {
                return Err(refusal(breach, &format!(", in project {id}")));
            }
            let kept = if own.is_some() { 0 } else { self.unused_parts(resource) };
            if let Some(breach) = self.tenant.breach(resource, kept, amounts[resource]) {
                let note = format!("; {kept} of those in use are kept for other projects");
                return Err(refusal(breach, if kept > 0 { &note } else { "" }));
            }
        }
        Ok(())
    }

    fn unused_parts(&self, resource: Resource) -> i64 {
        let unused = |it: &Allowance| Some((it.limits[resource]? - it.used[resource]).max(0));
        self.projects.values().filter_map(unused).fold(0, i64::saturating_add)
    }

    /// Refuses to raise a project's part beyond what the others' leave of the tenant's limit.
    pub fn check_part(&self, project_id: &ProjectId, limits: Limits) -> Result<()> {
        let before = self.projects.get(project_id).map(|it| it.limits).unwrap_or_default();
        for resource in Resource::all() {
            let others = self.projects.iter().filter(|(id, _)| *id != project_id);
            let given =
                others.filter_map(|(_, it)| it.limits[resource]).fold(0, i64::saturating_add);
            if let (Some(part), Some(total)) = (limits[resource], self.tenant.limits[resource])
                && part > before[resource].unwrap_or(0).max(total - given)
            {
                return Err(Error::conflict(format!(
                    "{resource}: {part} do not fit into the tenant's quota of {total}, of which \
                     other projects have {given}"
                )));
            }
        }
        Ok(())
    }

    pub fn has_limits(&self) -> bool {
        !self.projects.is_empty() || self.tenant.limits.0.iter().any(Option::is_some)
    }

    /// Each level that the tenant or a project has reached.
    pub fn conditions(&self) -> Vec<Condition> {
        let projects = self.projects.iter().map(|(id, allowance)| (Some(id), allowance));
        let mut conditions = Vec::new();
        for (project_id, allowance) in iter::once((None, &self.tenant)).chain(projects) {
            let whose = project_id.map_or("the tenant".into(), |id| format!("project {id}"));
            for resource in Resource::all() {
                let (used, limit) =
                    (allowance.used[resource], allowance.limits[resource].unwrap_or(0));
                let reached =
                    LEVELS.iter().filter(|(percent, ..)| allowance.reaches(resource, *percent));
                conditions.extend(reached.map(|&(percent, _, name, severity)| {
                    let summary = format!("{whose} has reached {percent}% of its {resource} quota");
                    let numbers = [("threshold", percent), ("limit", limit), ("used", used)];
                    let details = numbers.map(|(key, number)| (key, number.to_string()));
                    let details = details.into_iter().chain([("resource", resource.to_string())]);
                    let alert = alert(name, severity, project_id, summary, details);
                    Condition { key: format!("{whose}/{resource}/{percent}"), alert }
                }));
            }
        }
        conditions
    }
}

fn refusal(breach: QuotaBreach, note: &str) -> Error {
    let mut error = Error::quota_exceeded(breach);
    error.detail.push_str(note);
    error
}
