use domain::{Owner, Service, TenantId};
use reconcile::Resource;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

/// What a project or a tenant says when an order overtook its deletion.
pub const SPARED: &str = "it was not deleted, because it had just ordered nodes or volumes";

/// The work of deleting one project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    id: String,
    pub project: Owner,
    /// Whether its nodes and volumes go with it.
    pub cascade: bool,
    pub phase: RemovalPhase,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum RemovalPhase {
    ClosingAccount,
    ReleasingNodes,
    /// The project is deleted, or else active again because an order came first.
    Ended,
}

impl Removal {
    pub fn new(project: Owner, cascade: bool) -> Self {
        let id = format!("{}/{}", project.tenant_id, project.project_id);
        Self { id, project, cascade, phase: RemovalPhase::ClosingAccount }
    }
}

impl Resource for Removal {
    const KIND: &'static str = "project_removals";
    const SERVICE: Service = Service::OrbiterAuth;
    const PHASES: &'static [&'static str] = RemovalPhase::VARIANTS;

    type Id = str;

    fn id(&self) -> &str {
        &self.id
    }

    fn phase(&self) -> &'static str {
        self.phase.into()
    }

    fn share(&self) -> Option<&TenantId> {
        Some(&self.project.tenant_id)
    }
}
