//! A function for each phase.
//!
//! Directories and mappings meet in one rule: no range may be added to a nodemap that is being
//! taken apart, since one without its fileset shows the whole file system. A mapping stores its place
//! and then looks at the directory; a teardown stores its phase and then looks for places. Whichever
//! comes second sees the other.

mod admission;
mod directory;
mod duties;
mod mapping;
mod patrol;
mod usage;
mod volume;

use std::{convert::Infallible, sync::Arc};

use domain::{Result, TenantId};
use reconcile::run;
use tokio_util::sync::CancellationToken;

use self::{
    admission::Admissions, directory::Directories, duties::Duties, mapping::Mappings,
    volume::Volumes,
};
use crate::{
    Context,
    drivers::lustre::Lustre,
    model::{Allowance, LustreProject, Plot, Served, Ticket},
};

/// For a step that writes to no other record.
type Step = reconcile::Step<Infallible>;

const UNUSED_PROJECT: &str = "looking for an unused project id";

/// Runs all background work until `shutdown`.
pub async fn run_all(
    context: Arc<Context>,
    config: reconcile::Config,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let (store, shared, stop) = (&context.store, || Arc::clone(&context), || shutdown.clone());
    let measuring =
        store.schedule.repeat("usage", context.policy.measure_every, || usage::measure(&context));
    tokio::try_join!(
        run(config, store.directories.clone(), Directories(shared()), stop()),
        run(config, store.mappings.clone(), Mappings(shared()), stop()),
        run(config, store.volumes.clone(), Volumes(shared()), stop()),
        run(config, store.admissions.clone(), Admissions(shared()), stop()),
        run(config, store.duties.clone(), Duties::new(shared()), stop()),
        async { Ok(shutdown.run_until_cancelled(measuring).await) },
    )?;
    Ok(())
}

impl Context {
    /// `None` if the one that was drawn is someone else's.
    async fn draw_project(&self, lustre: &Lustre) -> Result<Option<LustreProject>> {
        let project = self.store.draw_project(lustre.first_project()).await?;
        Ok((!lustre.is_project_used(project).await?).then_some(project))
    }

    async fn return_quota(&self, tenant_id: &TenantId, allowance: &mut Allowance) -> Result<()> {
        for order in allowance.superseded.drain(..) {
            self.quotas.give_back(&order, tenant_id).await?;
        }
        Ok(())
    }

    /// Says what to wait for, until the gateways were written since the record that holds `ticket`
    /// was committed, and show no `flaw`.
    async fn await_gateway(
        &self,
        ticket: &mut Option<Ticket>,
        flaw: impl FnOnce(&Served) -> Option<&'static str>,
    ) -> Result<Option<String>> {
        if let Some(ticket) = *ticket {
            let queue = self.store.gateway_queue().await?;
            if queue.served.ticket < ticket {
                return Ok(Some(queue.trouble.unwrap_or_else(|| WRITING.to_owned())));
            }
            let Some(flaw) = flaw(&queue.served) else { return Ok(None) };
            // Nothing else would have the writer look again.
            self.store.draw_ticket().await?;
            return Ok(Some(flaw.to_owned()));
        }
        *ticket = Some(self.store.draw_ticket().await?);
        Ok(Some(WRITING.to_owned()))
    }

    async fn await_export(
        &self,
        ticket: &mut Option<Ticket>,
        plot: &Plot,
    ) -> Result<Option<String>> {
        let flaw = "the NFS gateway's exports of it are not as we wrote them";
        self.await_gateway(ticket, |served| served.flawed.contains(&plot.path).then_some(flaw))
            .await
    }
}

const WRITING: &str = "the NFS gateway's exports are being written";
