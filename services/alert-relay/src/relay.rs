//! What the handlers and the deliveries share.

use std::sync::Arc;

use domain::TenantId;
use mesh::Places;
use pki::{Credentials, Roots};
use reconcile::Records;
use store::Postgres;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    Config, DeliveryConfig, MIGRATIONS,
    drivers::{self, Couriers, Resolver},
    model::{Endpoint, PortalRoute},
};

/// For one tenant on one replica.
const MAX_STREAMS: usize = 64;

/// Implements every gRPC service of alert-relay, and its workflow.
#[derive(Clone)]
pub struct Relay {
    pub(crate) endpoints: Records<Endpoint, Postgres>,
    pub(crate) couriers: Arc<Couriers>,
    pub(crate) delivery: DeliveryConfig,
    /// How long the rule engine may say nothing.
    pub(crate) silence: std::time::Duration,
    /// Marked whenever this process adds to the feed or to a lane.
    pub(crate) news: watch::Sender<()>,
    pub(crate) streams: Places<Option<TenantId>>,
    pub(crate) stopping: CancellationToken,
}

impl Relay {
    /// Checks the settings, then waits for the database. `roots` and `own` are the mesh's.
    pub async fn connect(
        config: &Config,
        roots: &Roots,
        own: &Credentials,
    ) -> anyhow::Result<Self> {
        Self::connect_with(drivers::system_resolver(), config, roots, own).await
    }

    /// Like [`Self::connect`], with subscribers' host names looked up by `resolver`.
    pub async fn connect_with(
        resolver: Resolver,
        config: &Config,
        roots: &Roots,
        own: &Credentials,
    ) -> anyhow::Result<Self> {
        config.validate()?;
        let couriers = Arc::new(Couriers::new(config, resolver, roots, own)?);
        let db = Postgres::connect(&config.database, &MIGRATIONS).await?;
        let endpoints = Records::open(&db).await?;
        for route in PortalRoute::ALL {
            let endpoint = Endpoint::new(route.id().parse()?, None);
            match store::retry(|| endpoints.create(endpoint.clone())).await {
                Ok(()) | Err(store::Error::Duplicate) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Self {
            endpoints,
            couriers,
            delivery: config.delivery,
            silence: config.intake.clone().unwrap_or_default().silence,
            news: watch::Sender::new(()),
            streams: Places::new(MAX_STREAMS),
            stopping: CancellationToken::new(),
        })
    }

    /// Sends what is owed, and looks after the alerts, until `shutdown`.
    pub async fn run(
        self,
        config: reconcile::Config,
        shutdown: CancellationToken,
    ) -> anyhow::Result<()> {
        // With any bound, enough endpoints that hang would keep all others waiting.
        let config = reconcile::Config { workers: std::num::NonZeroUsize::MAX, ..config };
        let sending =
            reconcile::run(config, self.endpoints.clone(), self.clone(), shutdown.clone());
        let tending = async {
            shutdown.run_until_cancelled(self.tend_alerts()).await;
            self.stopping.cancel();
            Ok(())
        };
        tokio::try_join!(sending, tending).map(drop)
    }

    pub(crate) fn db(&self) -> &Postgres {
        self.endpoints.db()
    }
}
