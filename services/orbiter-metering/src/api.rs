//! The gRPC handlers.

mod activity;
mod budgets;
mod estimate;
mod events;
mod ledger;
mod promql;
mod quota;
mod rates;
mod statements;
mod usage;
mod view;

use std::{convert::Infallible, sync::Arc};

use domain::Scope;
use store::{Postgres, postgres::Tx};

pub use self::{activity::ActivityApi, promql::PromqlApi};
use crate::{
    BillingConfig,
    accounting::sweep,
    model::ledger::Books,
    store::{MIGRATIONS, books},
};

/// Implements every gRPC service of orbiter-metering.
#[derive(Clone)]
pub struct Api {
    pub(crate) db: Postgres,
    billing: Arc<BillingConfig>,
}

impl Api {
    /// Waits for the database, and brings its schema up to date.
    pub async fn connect(config: &store::Config) -> anyhow::Result<Self> {
        Ok(Self { db: Postgres::connect(config, &MIGRATIONS).await?, billing: Arc::default() })
    }

    #[must_use]
    pub fn with_billing(self, billing: BillingConfig) -> Self {
        Self { billing: Arc::new(billing), ..self }
    }

    /// Reviews budgets, posts late usage and closes months, for ever.
    pub async fn sweep(self) -> Infallible {
        sweep::run(&self.db, &self.billing).await
    }

    /// A tenant's books, and a snapshot to read them in.
    async fn read_books(&self, scope: &Scope) -> store::Result<(Tx, Books)> {
        let mut tx = books::snapshot(&self.db).await?;
        let books = books::load(&mut *tx, scope).await?;
        Ok((tx, books))
    }
}
