//! One round: compares Lustre and the gateways with the records, and repairs what is ours.
//!
//! Taking a stray away is safe at any time. Putting something back is left to the record that it
//! belongs to, since that may be removing it this very moment.

use domain::{Result, Scope};
use reconcile::{Claim, Record, Records, Resource};
use store::Mongo;

use crate::{
    Context,
    inspect::{Books, Comparison, Repairs},
};

/// Says whether anything has drifted. A device that cannot be read holds up no other.
pub async fn walk(context: &Context, claim: &Claim) -> bool {
    let (nodemaps, exports) = tokio::join!(nodemaps(context, claim), exports(context, claim));
    let failed = |error| {
        tracing::warn!(error = domain::chain(&error), "cannot patrol a device");
        false
    };
    nodemaps.unwrap_or_else(failed) | exports.unwrap_or_else(failed)
}

async fn nodemaps(context: &Context, claim: &Claim) -> Result<bool> {
    let Some(lustre) = &context.lustre else { return Ok(false) };
    let (earlier, mut found) =
        (Books::read(&context.store, &Scope::Platform).await?, Comparison::default());
    if earlier.has_nodemaps() {
        let overview = lustre.overview().await?;
        found.add_nodemaps(lustre, &overview, &earlier.reread(&context.store).await?);
    }
    conclude(context, claim, "lustre", found).await
}

async fn exports(context: &Context, claim: &Claim) -> Result<bool> {
    let Some(gateways) = &context.gateways else { return Ok(false) };
    let earlier = Books::read(&context.store, &Scope::Platform).await?;
    let (shown, mut found) = (gateways.read().await?, Comparison::default());
    found.add_exports(&shown, &earlier.reread(&context.store).await?);
    conclude(context, claim, "nfs", found).await
}

async fn conclude(context: &Context, claim: &Claim, beat: &str, found: Comparison) -> Result<bool> {
    let (store, findings) = (&context.store, found.findings());
    store.drifts.record(beat, &findings).await?;
    let Repairs { stray_ranges, directories, mappings, exports } = found.repairs;
    for (nodemap, range) in &stray_ranges {
        context.lustre()?.evict(claim, nodemap, range).await?;
    }
    for directory in directories.iter().filter(|it| !it.resource.mending) {
        flag(&store.directories, directory, |it| it.mending = true).await?;
    }
    for mapping in mappings.iter().filter(|it| !it.resource.mending) {
        flag(&store.mappings, mapping, |it| it.mending = true).await?;
    }
    if exports {
        store.draw_ticket().await?;
    }
    Ok(!findings.is_empty())
}

/// Leaves alone a record that has changed since it was read: the next round sees to it.
pub async fn flag<R: Resource>(
    records: &Records<R, Mongo>,
    read: &Record<R>,
    change: impl FnOnce(&mut R),
) -> Result<()> {
    match records.save(read.change(change)).await {
        Ok(()) | Err(store::Error::Contended) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
