//! What each replica looks for by itself, on behalf of all its agents.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use crate::{
    reconcile::Site,
    store::{Store, TokenOrder},
};

/// How soon another replica's order is found.
const RECHECK: Duration = Duration::from_millis(500);

/// The open orders for tokens.
#[derive(Default)]
pub struct Mailbox {
    pub orders: watch::Sender<Vec<TokenOrder>>,
    pub posted: Notify,
}

impl Mailbox {
    pub async fn keep_current(self: Arc<Self>, store: Store) -> Infallible {
        loop {
            let _ = timeout(RECHECK, self.posted.notified()).await;
            if self.orders.receiver_count() > 0
                && let Ok(open) = store.open_token_orders().await
            {
                self.orders.send_if_modified(|known| std::mem::replace(known, open) != *known);
            }
        }
    }
}

pub async fn notice_silence(site: Arc<Site>) -> Infallible {
    let limit = site.config.agents.silence;
    loop {
        // While we or the database were away, no agent could be heard.
        sleep(limit).await;
        while site.store.notice_silence(limit).await.is_ok() {
            sleep(limit / 8).await;
        }
    }
}
