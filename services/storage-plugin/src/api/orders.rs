//! Admits an order for a size: all of it, or nothing.

use domain::{
    Code, Error, OrderId, QuotaBreach, Result, Scope, TierName, page::Page, parse_optional,
};
use mesh::RepeatKey;
use prost::Message;
use proto::storage::v1 as api;
use store::{
    idempotency::{self, Replay},
    mongo::Tx,
};
use tonic::Response;

use crate::{
    Context,
    drivers::metering::Order,
    model::{Admission, AdmissionPhase, Allowance, Plot, Size},
    store::Store,
};

pub(super) fn tiers(
    context: &Context,
    request: &api::ListTiersRequest,
) -> Result<api::ListTiersResponse> {
    let page = Page::parse(request.page_size, &request.page_token)?;
    let later = context.policy.tiers.iter().filter(|(name, _)| name.as_str() > page.after.as_str());
    let tiers = later.map(|(name, &quota_gb)| api::Tier { name: name.to_string(), quota_gb });
    let (items, next_page_token) = page.finish(tiers.collect(), |tier| tier.name.clone());
    Ok(api::ListTiersResponse { items, next_page_token })
}

pub(super) fn size(context: &Context, quota_gb: Option<u64>, tier: &str) -> Result<Size> {
    let tiers = &context.policy.tiers;
    match (quota_gb, parse_optional::<TierName>("tier", tier)?) {
        (Some(gb @ ..=Size::MAX_GB), None) => Ok(Size { gb, tier: None }),
        (Some(_), None) => {
            Err(Error::invalid("quota_gb", format!("must be at most {}", Size::MAX_GB)))
        }
        (None, Some(tier)) => match tiers.get(&tier) {
            Some(&gb) => Ok(Size { gb, tier: Some(tier) }),
            None => {
                let names: Vec<_> = tiers.keys().map(TierName::as_str).collect();
                Err(Error::invalid("tier", format!("must be one of: {}", names.join(", "))))
            }
        },
        (None, None) => Err(Error::invalid("quota_gb", "is required, unless a tier is given")),
        (Some(_), Some(_)) => Err(Error::invalid("tier", "cannot be given together with quota_gb")),
    }
}

/// Reserves the quota, and then runs `accept`, whose record must take the order's id.
///
/// `present` is what is to be resized, which must not hold more than the new size.
pub(super) async fn admit<M, F>(
    context: &Context,
    key: Option<&RepeatKey>,
    order: Order<'_>,
    present: Option<(&Plot, &Allowance)>,
    accept: impl Fn(Tx, OrderId) -> F,
) -> Result<Response<M>>
where
    M: Message + Default,
    F: Future<Output = store::Result<(Tx, M)>>,
{
    let store = &context.store;
    if let Some(key) = key
        && let Some(replay) = Replay::find(&store.db, key).await?
    {
        return Ok(replay.into_response());
    }
    if let Some((plot, _)) =
        present.filter(|(_, allowance)| allowance.gb.is_none_or(|gb| order.gb < gb))
    {
        require_room_in(context, plot, order.gb).await?;
    }
    let admission = Admission::new(order.tenant_id.clone(), key.map(|key| key.id.clone()));
    match store::retry(|| store.admissions.create(admission.clone())).await {
        Err(store::Error::Duplicate) => {
            return Err(Error::new(Code::InProgress, "the same request is under way"));
        }
        stored => stored?,
    }
    let (id, accept) = (&admission.order_id, &accept);
    let commit = |mut tx| async move {
        if !store.delete_admission(&mut tx, id, AdmissionPhase::Admitting).await? {
            return Err(Error::unavailable("the order took too long; try again").into());
        }
        accept(tx, id.clone()).await
    };
    let outcome = async {
        context.quotas.reserve(id, order).await?;
        let grows = present.is_none_or(|(_, allowance)| allowance.gb < Some(order.gb));
        if order.volume.is_some() && grows {
            require_room_beside_directory(context, order).await?;
        }
        Ok(idempotency::once(&store.db, key, commit).await?)
    }
    .await;
    // If this fails, the admission's deadline does it.
    if let Err(error) = abandon(store, id).await {
        tracing::warn!(error = domain::chain(&error), "cannot cancel an order");
    }
    outcome
}

/// Does nothing to an order that was accepted.
async fn abandon(store: &Store, id: &OrderId) -> store::Result<()> {
    let Some(admission) = store.admissions.get(id).await? else { return Ok(()) };
    store.admissions.save(admission.change(Admission::abandon)).await?;
    // So that a caller who tries again finds the quota free.
    store.admissions.wait_for(id, |admission| admission.quota_returned).await.map(drop)
}

async fn require_room_in(context: &Context, plot: &Plot, gb: u64) -> Result<()> {
    let quota = context.lustre()?.quota(plot.project).await?;
    if quota.fits_in(gb) {
        return Ok(());
    }
    let (used, files) = (whole_gb(quota.used_kib), quota.files_within());
    Err(Error::conflict(format!(
        "a quota of {gb} GB is below current use: it holds {files} files and folders, which need {used} GB"
    )))
}

/// A directory that was never sized holds no quota, but its files do count against the limit.
async fn require_room_beside_directory(context: &Context, order: Order<'_>) -> Result<()> {
    let found = context.store.directory_of(&Scope::Platform, order.tenant_id).await?;
    let never_sized =
        found.as_ref().map(|it| &it.resource).filter(|it| it.allowance.order.is_none());
    let Some(layout) = never_sized.and_then(|directory| directory.open_layout()) else {
        return Ok(());
    };
    let left = context.quotas.left_by_volumes(order.tenant_id).await?;
    let Some((limit, left)) = left.limit_gb.zip(left.gb) else { return Ok(()) };
    let quota = context.lustre()?.quota(layout.plot.project).await?;
    if quota.fits_in(left) {
        return Ok(());
    }
    let used = limit.saturating_sub(left + order.gb) + whole_gb(quota.used_kib);
    let [limit, used, requested] = [limit, used, order.gb].map(u64::cast_signed);
    Err(Error::quota_exceeded(QuotaBreach {
        resource: "storage_gb".into(),
        limit,
        used,
        requested,
    }))
}

fn whole_gb(kib: u64) -> u64 {
    kib.div_ceil(1 << 20).max(1)
}
