//! Keeps the warm pool at its size, one VRF at a time, so that tenants' work goes in between.

use domain::{Code, Error, Result};
use reconcile::Claim;

use super::vrf;
use crate::{
    drivers::ndfc::Ndfc,
    store::{SpareState, Stock, Store},
};

/// Says whether there is more to do.
pub async fn tend(ndfc: &Ndfc, claim: &Claim, store: &Store, stock: &Stock) -> Result<bool> {
    let (spares, size) = (store.spares().await?, usize::from(stock.pools.warm_vrfs));
    // They are sorted by state, so any that needs work is at the end.
    match spares.last() {
        Some(spare) if spare.state == SpareState::Removing => {
            vrf::remove(ndfc, claim, &spare.plan).await?;
            claim.fence(async { Ok(store.free_spare(&spare.id).await?) }).await?;
        }
        Some(spare) if spares.len() > size => store.move_spare(spare, SpareState::Removing).await?,
        Some(spare) if spare.state == SpareState::Creating => {
            let created = vrf::create(ndfc, claim, &spare.plan).await;
            match &created {
                Ok(()) => store.move_spare(spare, SpareState::Ready).await?,
                Err(error) if error.is_transient() => {}
                Err(_) => store.move_spare(spare, SpareState::Removing).await?,
            }
            created?;
        }
        _ if spares.len() < size => match store.add_spare(stock).await.map_err(Error::from) {
            Err(error) if error.code == Code::NoCapacity => return Ok(false),
            added => added?,
        },
        _ => return Ok(false),
    }
    Ok(true)
}
