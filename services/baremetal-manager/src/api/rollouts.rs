use agent::Release;
use domain::{AgentVersion, Code, Error, Result, RolloutId, page::Page, parse};
use futures::future::try_join_all;
use mesh::{Reply, UserCall};
use proto::baremetal::v1::{self as api, rollout_service_server::RolloutService};
use reconcile::Record;
use store::idempotency;
use tonic::{Request, Response};

use super::Api;
use crate::{
    model::{Rollout, RolloutPhase, Upgrade, UpgradeState},
    reconcile::MAX_WAVE,
};

const USUAL_WAVE: u32 = 50;

#[tonic::async_trait]
impl RolloutService for Api {
    async fn start_rollout(
        &self,
        request: Request<api::StartRolloutRequest>,
    ) -> Reply<api::Rollout> {
        let (call, request) = UserCall::split(request)?;
        let wave_size = request.wave_size.unwrap_or(USUAL_WAVE);
        if !(1..=MAX_WAVE).contains(&wave_size) {
            return Err(Error::invalid("wave_size", format!("must be from 1 to {MAX_WAVE}")).into());
        }
        let skipped = request.skip_tenant_ids.iter().map(|id| parse("skip_tenant_ids", id));
        let rollout = &Rollout {
            id: RolloutId::generate(),
            skipped_tenants: skipped.collect::<Result<_>>()?,
            release: self.release(&request.version, &request.sha256).await?,
            wave_size,
            tolerated_failures: request.tolerated_failures,
            phase: RolloutPhase::Listing,
            is_open: true,
            waves: 0,
            stop: None,
        };
        let rollouts = &self.store().rollouts;
        let start = |mut tx| async move {
            match rollouts.insert(&mut tx, rollout.clone()).await {
                Err(store::Error::Duplicate) => {
                    Err(Error::conflict("another rollout has not ended").into())
                }
                started => Ok((tx, Rollout::view(&started?, api::UpgradeCounts::default()))),
            }
        };
        Ok(idempotency::once(rollouts.db(), call.repeat_key.as_ref(), start).await?)
    }

    async fn get_rollout(&self, request: Request<api::GetRolloutRequest>) -> Reply<api::Rollout> {
        Ok(Response::new(self.counted(&self.rollout(&request.get_ref().rollout_id).await?).await?))
    }

    async fn list_rollouts(
        &self,
        request: Request<api::ListRolloutsRequest>,
    ) -> Reply<api::ListRolloutsResponse> {
        let request = request.into_inner();
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found = self.store().list_rollouts(&page).await?;
        let (rollouts, next_page_token) = page.finish(found, |rollout| rollout.id().to_owned());
        let items = try_join_all(rollouts.iter().map(|rollout| self.counted(rollout))).await?;
        Ok(Response::new(api::ListRolloutsResponse { items, next_page_token }))
    }

    async fn list_rollout_nodes(
        &self,
        request: Request<api::ListRolloutNodesRequest>,
    ) -> Reply<api::ListRolloutNodesResponse> {
        let request = request.into_inner();
        let page = Page::parse(request.page_size, &request.page_token)?;
        let id = self.rollout(&request.rollout_id).await?.resource.id;
        let found =
            self.store().list_upgrades(&id, UpgradeState::named(request.state()), &page).await?;
        let (upgrades, next_page_token) = page.finish(found, |upgrade| upgrade.node_id.to_string());
        let items = upgrades.iter().map(Upgrade::view).collect();
        Ok(Response::new(api::ListRolloutNodesResponse { items, next_page_token }))
    }

    async fn cancel_rollout(
        &self,
        request: Request<api::CancelRolloutRequest>,
    ) -> Reply<api::Rollout> {
        let (call, request) = UserCall::split(request)?;
        let (rollouts, id) = (&self.store().rollouts, &parse("rollout_id", &request.rollout_id)?);
        let cancel = |mut tx| async move {
            let record = rollouts.get_in(&mut tx, id).await?;
            let mut record = record.ok_or_else(|| Error::not_found("rollout", id))?;
            if record.resource.is_open {
                record =
                    rollouts.update(&mut tx, &record, |it| it.cancel(request.roll_back)).await?;
            } else if record.resource.stop.is_none() {
                return Err(Error::conflict(
                    "the rollout is complete; roll the earlier release out",
                )
                .into());
            }
            Ok((tx, self.counted(&record).await?))
        };
        Ok(idempotency::once(rollouts.db(), call.repeat_key.as_ref(), cancel).await?)
    }
}

impl Api {
    async fn release(&self, version: &str, sha256: &str) -> Result<Release> {
        let version: AgentVersion = parse("version", version)?;
        let found =
            self.site.releases.sha256(&version).await.map_err(|error| match error.code {
                Code::NotFound => {
                    Error::invalid("version", format!("{error} in `agents.releases_dir`"))
                }
                _ => error,
            })?;
        if !found.eq_ignore_ascii_case(sha256.trim()) {
            return Err(Error::invalid("sha256", format!("is not that of gpuaas-agent-{version}")));
        }
        Ok(Release { version: version.into(), sha256: found })
    }

    async fn rollout(&self, rollout_id: &str) -> Result<Record<Rollout>> {
        let id: RolloutId = parse("rollout_id", rollout_id)?;
        self.store().rollouts.get(&id).await?.ok_or_else(|| Error::not_found("rollout", id))
    }

    async fn counted(&self, rollout: &Record<Rollout>) -> Result<api::Rollout> {
        Ok(Rollout::view(rollout, self.store().count_upgrades(&rollout.resource.id).await?))
    }
}
