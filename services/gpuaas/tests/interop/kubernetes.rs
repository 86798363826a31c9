//! Sites as custom resources, on a real kube-apiserver.

pub mod cluster;
mod faults;
mod objects;

use tokio::sync::OnceCell;

use self::cluster::Cluster;
use crate::{
    harness::{Shared, Site, Stack},
    suite,
};

suite::site_suite!(shared);

async fn shared() -> Site {
    static STACK: Shared = Shared::new();
    let start = async {
        let settings = shared_cluster().await.settings("csm").await;
        Stack::start_replicated(2, 1, &format!("{}{settings}", suite::OVERRIDES)).await
    };
    STACK.site(start).await
}

async fn shared_cluster() -> &'static Cluster {
    static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    let starting = CLUSTER.get_or_init(|| async {
        let cluster = Cluster::start().await;
        cluster.install().await;
        cluster
    });
    starting.await
}
