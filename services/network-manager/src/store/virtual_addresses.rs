//! The addresses that clusters put their API servers behind. No device hears of them.

use domain::{ClusterId, NetworkId};
use ipnet::Ipv4Net;
use store::{Database, Result, Transaction};

use super::{Store, pools};
use crate::model::{Layout, Purpose};

impl Store {
    pub async fn hold_virtual_address(
        &self,
        holder: (&NetworkId, &ClusterId),
        layout: Layout,
    ) -> Result<Ipv4Net> {
        let prefix = layout.gateway(Purpose::LoadBalancer).prefix_len();
        store::retry(|| async {
            let mut tx = self.db.begin().await?;
            let address = pools::hold_virtual_address(&self.db, &mut tx, holder, layout).await?;
            tx.commit().await.map(|()| Ipv4Net::new_assert(address, prefix))
        })
        .await
    }

    pub async fn free_virtual_address(
        &self,
        network_id: &NetworkId,
        cluster_id: &ClusterId,
    ) -> Result<()> {
        pools::free_virtual_address(&self.db, network_id, cluster_id).await
    }
}
