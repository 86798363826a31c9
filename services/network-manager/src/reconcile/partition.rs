//! A network's phases on UFM.
//!
//! A partition carries no mark of its maker. So we store that its key was unused before the first
//! write, and touch it only with that on record.

use domain::{Error, NetworkId, Result};
use reconcile::Claim;

use crate::{
    drivers::ufm::{Members, Ufm},
    model::Partition,
    store::Store,
};

pub async fn check(ufm: &Ufm, store: &Store, id: &NetworkId, partition: Partition) -> Result<()> {
    let pkey = partition.pkey;
    ufm.require_safe().await?;
    if !store.partition_is_shared(id, pkey).await? && ufm.members(pkey).await?.is_some() {
        return Err(Error::conflict(format!("PKey {pkey} is already in use on UFM")));
    }
    Ok(())
}

/// Without storage ports there is nothing to put in it, and the first machine brings it about.
pub async fn create(ufm: &Ufm, claim: &Claim, partition: Partition) -> Result<()> {
    ufm.admit(claim, partition.pkey, &Members::new()).await.map(drop)
}

/// The partition goes with the last of the tenant's networks.
pub async fn remove(
    ufm: &Ufm,
    claim: &Claim,
    store: &Store,
    id: &NetworkId,
    Partition { pkey, ours }: Partition,
) -> Result<()> {
    if ours && !store.partition_is_shared(id, pkey).await? {
        ufm.delete(claim, pkey).await?;
    }
    Ok(())
}
