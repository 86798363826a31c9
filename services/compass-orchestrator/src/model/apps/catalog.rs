//! An app, who may launch it, and its versions.

use std::collections::BTreeSet;

use domain::{AppId, Error, Owner, ProjectId, Result, Scope, Service, TenantId, time::Time};
use proto::apps::v1 as api;
use reconcile::{Record, Resource};
use serde::{Deserialize, Serialize};

use super::{Manifest, as_text, shown};

const MOST_ENTITLEMENTS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct App {
    pub id: AppId,
    /// `None` for the platform's own.
    pub owner: Option<Owner>,
    pub name: String,
    pub description: String,
    pub entitlements: BTreeSet<Entitlement>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entitlement {
    pub tenant_id: TenantId,
    /// `None` for the whole tenant.
    pub project_id: Option<ProjectId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    /// Sorts by age.
    #[serde(rename = "_id")]
    pub id: String,
    pub app_id: AppId,
    pub version: domain::AppVersion,
    #[serde(with = "as_text")]
    pub manifest: Manifest,
    pub created_at: Time,
}

/// What has no owner is the platform's.
pub(super) fn owns(scope: &Scope, owner: Option<&Owner>) -> bool {
    owner.map_or(*scope == Scope::Platform, |owner| scope.covers(owner))
}

impl Entitlement {
    fn touches(&self, scope: &Scope) -> bool {
        scope.reaches_tenant(&self.tenant_id)
            && self.project_id.as_ref().is_none_or(|it| scope.reaches_project(it))
    }
}

impl App {
    pub fn is_owned_within(&self, scope: &Scope) -> bool {
        owns(scope, self.owner.as_ref())
    }

    pub fn is_open_to(&self, scope: &Scope) -> bool {
        self.is_owned_within(scope) || self.entitlements.iter().any(|it| it.touches(scope))
    }

    pub fn entitle(&mut self, entitlement: Entitlement) -> Result<()> {
        self.entitlements.insert(entitlement);
        if self.entitlements.len() > MOST_ENTITLEMENTS {
            return Err(Error::conflict(format!(
                "an app has at most {MOST_ENTITLEMENTS} entitlements"
            )));
        }
        Ok(())
    }

    pub fn view(record: &Record<Self>, scope: &Scope) -> api::App {
        let app = &record.resource;
        let owner = app.owner.as_ref().filter(|owner| scope.covers(owner));
        let entitlements =
            app.entitlements.iter().filter(|it| it.touches(scope)).map(|it| api::Entitlement {
                tenant_id: it.tenant_id.to_string(),
                project_id: it.project_id.clone().map(String::from).unwrap_or_default(),
            });
        api::App {
            app_id: app.id.to_string(),
            name: app.name.clone(),
            description: app.description.clone(),
            tenant_id: owner.map(|it| it.tenant_id.to_string()).unwrap_or_default(),
            project_id: owner.map(|it| it.project_id.to_string()).unwrap_or_default(),
            entitlements: entitlements.collect(),
            created_at: Some(proto::time::encode(record.progress.created_at)),
        }
    }
}

impl Version {
    pub fn view(&self) -> api::AppVersion {
        api::AppVersion {
            app_id: self.app_id.to_string(),
            version: self.version.to_string(),
            manifest: shown(&self.manifest),
            created_at: Some(proto::time::encode(self.created_at)),
        }
    }
}

impl Resource for App {
    const KIND: &'static str = "apps";
    const SERVICE: Service = Service::CompassOrchestrator;
    type Id = AppId;

    fn id(&self) -> &Self::Id {
        &self.id
    }

    fn phase(&self) -> &'static str {
        "LISTED"
    }

    fn due_in(&self) -> Option<std::time::Duration> {
        None
    }
}
