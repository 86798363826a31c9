//! Volumes, their grants, and the size of tenants' directories.

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde::Deserialize;
use serde_json::json;

use super::{
    Workload,
    tenants::{Tenant, User},
};
use crate::{
    api::{Answer, Page},
    audit::ids::{ProjectId, VolumeId},
    torture::portal::Request,
};

pub const VOLUMES: &str = "/api/storage/volumes";

#[derive(Deserialize)]
pub struct Volume {
    pub volume_id: VolumeId,
    pub project_id: ProjectId,
}

impl Workload {
    pub(super) async fn use_storage(&self, rng: &mut Rng) -> Result<()> {
        let (tenant, gb) = (self.any_tenant(rng)?, rng.u64(..16));
        let (token, volumes) = (&tenant.admin.token, self.volumes(&tenant.admin).await?);
        let Some(Volume { volume_id, project_id }) =
            rng.choice(&volumes).filter(|_| rng.u8(..5) > 0)
        else {
            return self.keep_volume(&tenant, tenant.anyone(rng), gb).await;
        };
        let (path, grantee) = (
            format!("{VOLUMES}/{volume_id}"),
            if project_id.0 == "main" { "other" } else { "main" },
        );
        let access = if rng.bool() { "READ_ONLY" } else { "READ_WRITE" };
        let request = match rng.u8(..8) {
            0 => token.post(
                "/api/storage/tenant",
                &json!({"tenant_id": tenant.id, "quota_gb": gb, "nfs": rng.bool()}),
            ),
            1 => token.post(format!("{path}/resize"), &json!({"quota_gb": gb})),
            2 | 3 => token.post(
                format!("{path}/grants"),
                &json!({"grantee_project_id": grantee, "access": access}),
            ),
            4 => token.delete(format!("{path}/grants/{grantee}")),
            5 => token.post(format!("{path}/restore"), &json!({})),
            _ => {
                self.portal.journal.lock().doomed_volumes.insert(volume_id.clone());
                token.delete(format!("{path}?purge={}", rng.bool()))
            }
        };
        self.try_storage(&request.with("idempotency-key", tenant.next_key())).await.map(drop)
    }

    pub(super) async fn volumes(&self, user: &User) -> Result<Vec<Volume>> {
        Ok(self.portal.insist(&user.token.get(VOLUMES)).await.answer.json::<Page<Volume>>()?.items)
    }

    /// For a tenant that stays.
    pub(super) async fn keep_volume(&self, tenant: &Tenant, user: &User, gb: u64) -> Result<()> {
        let made = self.order_volume(tenant, user, gb).await?;
        self.portal.journal.lock().volumes.extend(made);
        Ok(())
    }

    /// Asks twice at once.
    pub(super) async fn order_volume(
        &self,
        tenant: &Tenant,
        user: &User,
        gb: u64,
    ) -> Result<Vec<VolumeId>> {
        let name = tenant.next_key();
        let body = json!({"tenant_id": tenant.id, "project_id": user.project(), "name": name, "quota_gb": gb});
        let request = user.token.post(VOLUMES, &body).with("idempotency-key", name);
        let answers = tokio::try_join!(self.try_storage(&request), self.try_storage(&request))?;
        let accepted = <[_; 2]>::from(answers).into_iter().flatten();
        accepted.map(|answer| Ok(answer.json::<Volume>()?.volume_id)).collect()
    }

    /// `None` if the quota, or another client's deletion, stood in the way.
    async fn try_storage(&self, request: &Request<'_>) -> Result<Option<Answer>> {
        let answer = self.portal.insist(request).await.answer;
        ensure!(
            answer.is_success() || [409, 422].contains(&answer.status),
            "{request}: {}",
            answer.text
        );
        Ok(answer.is_success().then_some(answer))
    }
}
