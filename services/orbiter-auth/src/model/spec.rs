//! What the portal asks for when it onboards a tenant.

use std::collections::BTreeMap;

use domain::{
    Error, ProjectId, RealmName, Result, TenantId,
    money::Currency,
    parse,
    time::{Tz, parse_zone},
};
use proto::{
    auth::v1::{CreateTenantRequest, NewProject, UpdateTenantRequest},
    common::v1::QuotaLimits,
};
use serde::{Deserialize, Serialize};

use super::text::{name, optional, or};

/// More can be added one by one afterwards.
const MAX_PROJECTS: usize = 1000;
const MAX_QUOTA: i64 = 1_000_000_000;
/// Keycloak's own realm, whose administrators control all the others.
const MASTER_REALM: &str = "master";

/// What the site's settings say about new tenants.
#[derive(Clone, Debug)]
pub struct Rules {
    pub platform_realm: RealmName,
    pub default_currency: Currency,
}

/// A valid request with its defaults filled in, so that two which mean the same are equal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub tenant_id: TenantId,
    /// As it was at first. [`Tenant`](super::Tenant) holds the present one.
    pub profile: Profile,
    pub realm_name: RealmName,
    pub timezone: Tz,
    pub currency: Currency,
    /// The first projects' names.
    pub projects: BTreeMap<ProjectId, String>,
    /// The first limits. orbiter-metering holds the present ones.
    pub quota: Quota,
}

/// What can be changed later. An id that the portal did not give is empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    pub party_id: String,
    pub billing_account_id: String,
    pub subscriber_id: String,
}

/// `None` is unlimited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub gpus: Option<i64>,
    pub nodes: Option<i64>,
    pub vcpus: Option<i64>,
    pub clusters: Option<i64>,
    pub storage_gb: Option<i64>,
}

impl Spec {
    pub fn parse(request: &CreateTenantRequest, rules: &Rules) -> Result<Self> {
        let spec = Self {
            tenant_id: parse("tenant_id", &request.tenant_id)?,
            profile: Profile {
                name: name("name", &request.name)?,
                party_id: optional("party_id", &request.party_id)?,
                billing_account_id: optional("billing_account_id", &request.billing_account_id)?,
                subscriber_id: optional("subscriber_id", &request.subscriber_id)?,
            },
            realm_name: parse("realm_name", or(&request.realm_name, &request.tenant_id))?,
            timezone: parse_zone("timezone", or(&request.timezone, "UTC"))?,
            currency: parse("currency", or(&request.currency, rules.default_currency.code()))?,
            projects: projects(&request.projects)?,
            quota: Quota::parse(request.quota.unwrap_or_default())?,
        };
        let realm = spec.realm_name.as_str();
        let reserved = [MASTER_REALM, rules.platform_realm.as_str()];
        if reserved.iter().any(|reserved| reserved.eq_ignore_ascii_case(realm)) {
            return Err(Error::conflict(format!("realm {realm} is reserved")));
        }
        Ok(spec)
    }

    /// The first field in which another request for the same tenant differs.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let Self { tenant_id: _, profile, realm_name, timezone, currency, projects, quota } = self;
        let Profile { name, party_id, billing_account_id, subscriber_id } = profile;
        let fields = [
            ("name", *name == other.profile.name),
            ("party_id", *party_id == other.profile.party_id),
            ("billing_account_id", *billing_account_id == other.profile.billing_account_id),
            ("subscriber_id", *subscriber_id == other.profile.subscriber_id),
            ("realm_name", *realm_name == other.realm_name),
            ("timezone", *timezone == other.timezone),
            ("currency", *currency == other.currency),
            ("projects", *projects == other.projects),
            ("quota", *quota == other.quota),
        ];
        fields.into_iter().find_map(|(field, same)| (!same).then_some(field))
    }
}

impl Profile {
    pub fn updated(&self, request: &UpdateTenantRequest) -> Result<Self> {
        let field = |field, given: &Option<String>, old: &str| {
            optional(field, given.as_deref().unwrap_or(old))
        };
        let UpdateTenantRequest { party_id, billing_account_id, subscriber_id, .. } = request;
        Ok(Self {
            name: name("name", request.name.as_ref().unwrap_or(&self.name))?,
            party_id: field("party_id", party_id, &self.party_id)?,
            billing_account_id: field(
                "billing_account_id",
                billing_account_id,
                &self.billing_account_id,
            )?,
            subscriber_id: field("subscriber_id", subscriber_id, &self.subscriber_id)?,
        })
    }
}

impl Quota {
    fn parse(limits: QuotaLimits) -> Result<Self> {
        let limit = |resource: &str, limit: Option<i64>| match limit {
            None | Some(0..=MAX_QUOTA) => Ok(limit),
            Some(_) => Err(Error::invalid(
                &format!("quota.{resource}"),
                format!("must be from 0 to {MAX_QUOTA}"),
            )),
        };
        Ok(Self {
            gpus: limit("gpus", limits.gpus)?,
            nodes: limit("nodes", limits.nodes)?,
            vcpus: limit("vcpus", limits.vcpus)?,
            clusters: limit("clusters", limits.clusters)?,
            storage_gb: limit("storage_gb", limits.storage_gb)?,
        })
    }
}

impl From<Quota> for QuotaLimits {
    fn from(Quota { gpus, nodes, vcpus, clusters, storage_gb }: Quota) -> Self {
        Self { gpus, nodes, vcpus, clusters, storage_gb }
    }
}

fn projects(requested: &[NewProject]) -> Result<BTreeMap<ProjectId, String>> {
    if requested.len() > MAX_PROJECTS {
        return Err(Error::invalid("projects", format!("must list at most {MAX_PROJECTS}")));
    }
    let mut projects = BTreeMap::new();
    for (index, project) in requested.iter().enumerate() {
        let id_field = format!("projects[{index}].project_id");
        let id: ProjectId = parse(&id_field, &project.project_id)?;
        let name = name(&format!("projects[{index}].name"), or(&project.name, id.as_str()))?;
        if projects.contains_key(&id) {
            return Err(Error::invalid(&id_field, format!("{id} is listed twice")));
        }
        projects.insert(id, name);
    }
    Ok(projects)
}
