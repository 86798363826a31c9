//! Reads what each InfiniBand port has sent, and reports it as its holder's usage.
//!
//! What a port receives is not counted, since within a tenant that is the same bytes again.

use std::{collections::HashMap, time::Duration};

use domain::{Owner, Result, Scope};
use tokio_util::sync::CancellationToken;

use crate::{config::UfmConfig, drivers::counters::Counters, model::Seat, store::Store};

pub struct Meter {
    counters: Counters,
    every: Duration,
}

impl Meter {
    /// `None` on a site without telemetry.
    pub fn new(ufm: &UfmConfig) -> anyhow::Result<Option<Self>> {
        let Some(telemetry) = &ufm.telemetry else { return Ok(None) };
        Ok(Some(Self { counters: Counters::new(ufm, telemetry)?, every: telemetry.every }))
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    pub async fn run(&self, store: &Store, shutdown: CancellationToken) {
        let turns = store.schedule.repeat("traffic", self.every, || self.count(store));
        shutdown.run_until_cancelled(turns).await;
    }

    async fn count(&self, store: &Store) -> Result<()> {
        let samples = self.counters.read().await?;

        // Read after the samples: whoever holds a port now held it then, or came later.
        let mut held = HashMap::<_, Vec<_>>::new();
        for machine in store.seated_machines(&Scope::Platform).await? {
            // One that has not joined may never become ACTIVE, and must then cost nothing.
            let seat = machine.joining().cloned();
            if let Some(Seat { tenant_id, project_id: Some(project_id), since, .. }) = seat {
                let ports = machine.cabling.guids.into_iter().map(|guid| (guid, since));
                held.entry(Owner { tenant_id, project_id }).or_default().extend(ports);
            }
        }
        for (owner, ports) in &held {
            store.count_traffic(owner, ports, &samples).await?;
        }
        Ok(store.forget_traffic_but(held.keys()).await?)
    }
}
