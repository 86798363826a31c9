//! Each service's comparison of its records with its devices, and the order in which they accept.

use anyhow::Context;
use domain::Service;
use orbiter_metering::recovery::{Holdings, NodeShare, StorageShare};
use reconcile::recovery::{Difference, Rehoming};
use store::hold::Gap;

use super::{report::Report, site::Site};

pub struct Comparison {
    gap: Gap,
    rehomings: Vec<Rehoming>,
    auth: orbiter_auth::recovery::Recovery,
    clusters: compass_orchestrator::recovery::Recovery,
    fleet: baremetal_manager::recovery::Recovery,
    network: network_manager::recovery::Recovery,
    storage: storage_plugin::recovery::Recovery,
    metering: orbiter_metering::recovery::Recovery,
}

impl Comparison {
    pub async fn make(site: &Site, gap: Gap) -> anyhow::Result<Self> {
        macro_rules! compare {
            ($krate:ident, $service:ident $(, $more:expr)?) => {{
                let service = Service::$service;
                let config = site.settings(service, |it: &mut $krate::Config| &mut it.database)?;
                let comparing = $krate::recovery::Recovery::compare(&config $(, $more)?).await;
                comparing.with_context(|| format!("cannot compare the records of {service}"))?
            }};
        }
        let mut fleet = compare!(baremetal_manager, BaremetalManager, gap);
        let network = compare!(network_manager, NetworkManager);
        fleet.overrule(&network.departures(&fleet.residences()));
        fleet.overrule(&network.objections(&fleet.rehomings()));
        let rehomings = fleet.rehomings();
        let holders =
            Vec::from_iter(rehomings.iter().filter_map(|it| Some(&it.home.as_ref()?.owner)));
        Ok(Self {
            gap,
            auth: compare!(orbiter_auth, OrbiterAuth, &holders),
            clusters: compare!(compass_orchestrator, CompassOrchestrator, &fleet.lapsed()),
            storage: compare!(storage_plugin, StoragePlugin),
            metering: compare!(orbiter_metering, OrbiterMetering),
            rehomings,
            fleet,
            network,
        })
    }

    pub fn report(&self) -> Report {
        let budget = |tenant_id| {
            Difference::new(
                format!("the budgets of {tenant_id}"),
                "One releases nodes when the money is gone, and a top-up or a raise may be lost.",
                "Have it only block orders. Set it again once you have repeated those.",
            )
        };
        let differences = [
            self.metering.releasing.iter().map(budget).collect(),
            self.fleet.differences(),
            self.clusters.differences(),
            self.network.differences(),
            self.storage.differences(),
            self.auth.differences(),
        ];
        Report::new(self.gap, differences.concat())
    }

    /// The fleet's records go after those that follow from them, so that a run after a crash finds
    /// the same machines to move.
    pub async fn accept(&self) -> anyhow::Result<()> {
        let Self { gap, rehomings, .. } = self;
        self.auth.remake_projects().await?;
        self.network.accept(rehomings, *gap).await?;
        self.storage.accept(rehomings, *gap).await?;
        self.fleet.disband(&self.clusters.unfinished()).await?;
        self.clusters.accept(*gap).await?;
        self.fleet.accept().await?;
        self.metering.accept(*gap, &self.holdings().await?).await?;
        self.auth.accept(*gap).await
    }

    async fn holdings(&self) -> anyhow::Result<Holdings> {
        use baremetal_manager::recovery::Lease;
        use storage_plugin::recovery::Allotment;

        let node = |Lease { share, order_id, owner, gpus, vcpus }| NodeShare {
            id: share,
            order_id,
            owner,
            gpus,
            vcpus,
        };
        let storage = |Allotment { order_id, tenant_id, volume, gb }| StorageShare {
            order_id,
            tenant_id,
            volume,
            gb,
        };
        Ok(Holdings {
            nodes: self.fleet.leases().await?.into_iter().map(node).collect(),
            clusters: self.clusters.unended(),
            storage: self.storage.allotments().into_iter().map(storage).collect(),
            unended_nodes: self.fleet.unended().await?,
        })
    }
}
