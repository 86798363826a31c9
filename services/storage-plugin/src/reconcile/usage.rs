//! Reads what each directory and volume holds, and reports it as its owner's usage.

use domain::{Result, Scope, time};
use futures::{StreamExt, TryStreamExt, stream};

use super::patrol::flag;
use crate::{
    Context,
    drivers::lustre::output::Limits,
    model::{Allowance, Directory, DirectoryPhase, Plot, Reading, Volume, VolumePhase},
    store::Metered,
};

/// Leaves half of the client's channels to orders.
const AT_ONCE: usize = 4;

pub async fn measure(context: &Context) -> Result<()> {
    let store = &context.store;
    let directories = stream::iter(store.live_directories(&Scope::Platform).await?).map(Ok);
    directories
        .try_for_each_concurrent(AT_ONCE, |record| async move {
            let Directory { tenant_id, allowance, phase, .. } = &record.resource;
            let Some(layout) = record.resource.open_layout() else { return Ok(()) };
            let metered = Metered { id: record.id(), tenant_id, project_id: None };
            if read(context, &metered, &layout.plot, allowance).await?
                && *phase == DirectoryPhase::Active
            {
                flag(&store.directories, &record, Directory::adjust).await?;
            }
            Ok::<_, domain::Error>(())
        })
        .await?;
    let volumes = stream::iter(store.live_volumes(&Scope::Platform).await?).map(Ok);
    volumes
        .try_for_each_concurrent(AT_ONCE, |record| async move {
            let Volume { owner, allowance, phase, .. } = &record.resource;
            let Some(plot) = record.resource.plot_in_use() else { return Ok(()) };
            let metered = Metered {
                id: record.id(),
                tenant_id: &owner.tenant_id,
                project_id: Some(&owner.project_id),
            };
            if read(context, &metered, plot, allowance).await? && *phase == VolumePhase::Active {
                flag(&store.volumes, &record, Volume::adjust).await?;
            }
            Ok(())
        })
        .await
}

/// Says whether someone has changed its limits.
async fn read(
    context: &Context,
    metered: &Metered<'_>,
    plot: &Plot,
    allowance: &Allowance,
) -> Result<bool> {
    match context.lustre()?.quota(plot.project).await {
        Ok(quota) => {
            let reading =
                Reading { at: time::now(), kib: quota.used_kib, files: quota.files_within() };
            context.store.count_usage(metered, reading, context.policy.measure_every).await?;
            Ok(quota.limits != Limits::of(allowance.gb))
        }
        Err(error) => {
            tracing::warn!(metered.id, error = domain::chain(&error), "cannot read usage");
            Ok(context.store.interrupt_usage(metered).await.map(|()| false)?)
        }
    }
}
