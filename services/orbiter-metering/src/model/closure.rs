//! The end of a tenant's or a project's orders.

use domain::{Error, Owner};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closing {
    DryRun,
    IfEmpty,
    Always,
}

impl Closing {
    /// Whether to close while that many nodes, volumes and clusters hold quota.
    pub fn applies_with(self, holders: i64) -> bool {
        match self {
            Self::DryRun => false,
            Self::IfEmpty => holders == 0,
            Self::Always => true,
        }
    }
}

/// How a tenant or project stands after a request to close it.
pub struct Closure {
    pub closed: bool,
    pub nodes: i64,
    pub volumes: i64,
    pub clusters: i64,
}

/// Which part of an owner is closed.
pub enum Closed {
    Tenant,
    Project,
}

impl Closed {
    pub fn refusal(self, Owner { tenant_id, project_id }: &Owner) -> Error {
        Error::conflict(match self {
            Self::Tenant => format!("tenant {tenant_id} is closed to new orders"),
            Self::Project => format!("project {project_id} is closed to new orders"),
        })
    }
}
