//! A commit that the synchronous standby has confirmed.
//!
//! If its wait for the standby is cancelled, PostgreSQL reports success, with a warning that the
//! standby may lack the transaction. sqlx passes warnings only to `tracing`, so we listen there.

use std::{cell::Cell, sync::LazyLock};

use tracing::{Dispatch, Event, Level, Subscriber, instrument::WithSubscriber};
use tracing_subscriber::{
    filter::Targets,
    layer::{Context, Layer, SubscriberExt},
};

use crate::{Error, Result};

tokio::task_local! {
    static WARNED: Cell<bool>;
}

static LISTENER: LazyLock<Dispatch> = LazyLock::new(|| {
    let warnings = Targets::new().with_target("sqlx::postgres::notice", Level::WARN);
    tracing_subscriber::registry().with(Listener).with(warnings).into()
});

struct Listener;

impl<S: Subscriber> Layer<S> for Listener {
    fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
        let _ = WARNED.try_with(|warned| warned.set(true));
    }
}

pub(super) async fn confirmed(tx: sqlx::Transaction<'static, sqlx::Postgres>) -> Result<()> {
    let commit = async {
        tx.commit().with_subscriber(LISTENER.clone()).await?;
        if WARNED.with(Cell::get) {
            return Err(Error::Unavailable("the standby did not confirm a commit".into()));
        }
        Ok(())
    };
    WARNED.scope(Cell::new(false), commit).await
}
