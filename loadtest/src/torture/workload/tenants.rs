//! Onboarding, and changes of quota.

use std::{
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Workload;
use crate::{
    audit::{
        ids::{ProjectId, TenantId},
        journal::{Limit, Scope},
        views::{self, TenantState},
    },
    torture::portal::Token,
};

/// Every tenant has these same two, as project ids are unique within a tenant only.
const PROJECTS: [&str; 2] = ["main", "other"];
/// Tight enough to be met often.
const LIMITS: RangeInclusive<usize> = 2..=12;
const STORAGE_GB: usize = 40;
pub const POLL: Duration = Duration::from_millis(300);

pub struct Tenant {
    pub id: TenantId,
    pub admin: User,
    /// The administrator of each project.
    pub members: [User; 2],
    keys: AtomicU32,
}

#[derive(Clone)]
pub struct User {
    pub token: Token,
    pub scope: Scope,
}

impl Tenant {
    /// Every tenant counts alike, so one's keys collide with another's.
    pub fn next_key(&self) -> String {
        format!("key-{}", self.keys.fetch_add(1, Ordering::Relaxed))
    }

    pub fn anyone(&self, rng: &mut Rng) -> &User {
        self.members.get(rng.usize(..=self.members.len())).unwrap_or(&self.admin)
    }
}

impl User {
    /// A project in which this user may order.
    pub fn project(&self) -> ProjectId {
        self.scope.project_id.clone().unwrap_or_else(|| ProjectId(PROJECTS[0].to_owned()))
    }
}

impl Workload {
    pub(super) async fn add_tenant(&self, rng: &mut Rng) -> Result<()> {
        let id = format!("tenant-{}", self.tenants.lock().len());
        let tenant = self.onboard(&id, rng.usize(LIMITS)).await?;
        self.tenants.lock().push(Arc::new(tenant));
        Ok(())
    }

    /// Asks twice, and waits until the tenant is ACTIVE.
    pub(super) async fn onboard(&self, name: &str, nodes: usize) -> Result<Tenant> {
        let id = TenantId(name.to_owned());
        let projects = PROJECTS.map(|id| json!({"project_id": id, "name": id}));
        let body = json!({"tenant_id": id, "name": id, "projects": projects, "quota": {"nodes": nodes, "storage_gb": STORAGE_GB}});
        let request = self.operator.post("/api/tenants", &body);
        for told in
            <[_; 2]>::from(tokio::join!(self.portal.insist(&request), self.portal.insist(&request)))
        {
            told.answer.json::<Value>()?;
            let mut journal = self.portal.journal.lock();
            journal.tenants.push(id.clone());
            journal.limits.push(Limit { tenant_id: id.clone(), nodes, span: told.span });
        }

        let status = self.operator.get(format!("/api/tenants/{id}"));
        loop {
            let answer = self.portal.insist(&status).await.answer;
            let state = answer.json::<views::Tenant>()?.state;
            if state != TenantState::Pending {
                ensure!(state == TenantState::Active, "onboarding ended as {}", answer.text);
                break;
            }
            sleep(POLL).await;
        }
        // The same subjects in every realm, which must not make them the same principals.
        let [main, other] = PROJECTS.map(|project| self.user(&id, Some(project), project));
        let (admin, main, other) = tokio::try_join!(self.user(&id, None, "admin"), main, other)?;
        Ok(Tenant { id, admin, members: [main, other], keys: AtomicU32::new(0) })
    }

    /// May go below what the tenant holds.
    pub(super) async fn change_quota(&self, rng: &mut Rng) -> Result<()> {
        let (tenant, nodes) = (self.any_tenant(rng)?, rng.usize(LIMITS));
        let path = format!("/api/metering/quota/{}", tenant.id);
        let request = self.operator.post(path, &json!({"nodes": nodes}));
        let told = self.portal.insist(&request.with("idempotency-key", tenant.next_key())).await;
        told.answer.json::<Value>()?;
        let limit = Limit { tenant_id: tenant.id.clone(), nodes, span: told.span };
        self.portal.journal.lock().limits.push(limit);
        Ok(())
    }

    /// The administrator of a project, or without one of the tenant.
    pub(super) async fn user(
        &self,
        tenant: &TenantId,
        project: Option<&str>,
        sub: &str,
    ) -> Result<User> {
        let role = if project.is_some() { "Cell Administrator" } else { "Tenant Administrator" };
        let claims =
            json!({"sub": sub, "domain_id": tenant, "project_id": project, "roles": [role]});
        let project_id = project.map(|id| ProjectId(id.to_owned()));
        let scope = Scope { tenant_id: tenant.clone(), project_id };
        Ok(User { token: self.portal.log_in(&tenant.0, claims).await?, scope })
    }
}
