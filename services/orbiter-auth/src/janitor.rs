//! Rotates signing keys when they are due, and deletes what has expired.

use std::time::Duration;

use domain::{Scope, Service};
use proto::auth::v1::AuditKind;

use crate::{
    signing::{Purpose, SigningKeys},
    store::Store,
};

const ROUND: Duration = Duration::from_mins(1);
/// Longer than a retired key stays published.
const KEPT: Duration = Duration::from_hours(1);

pub async fn run(store: Store, rotation: Duration) -> anyhow::Result<()> {
    loop {
        tokio::time::sleep(ROUND.min(rotation)).await;
        if let Err(error) = round(&store, rotation).await {
            tracing::warn!(error = domain::chain(&error), "cannot rotate keys and tidy up");
        }
    }
}

async fn round(store: &Store, rotation: Duration) -> store::Result<()> {
    let keys = SigningKeys::new(store.db());
    let mut db = store.within(&Scope::Platform).await?;
    for purpose in Purpose::ALL {
        if keys.rotate(db.tx(), purpose, rotation).await? {
            let mut entry =
                mesh::audit::entry(Service::OrbiterAuth, AuditKind::Change, "RotateSigningKeys");
            entry.details.insert("purpose".to_owned(), purpose.to_string());
            db.audit(&entry).await?;
        }
    }
    SigningKeys::destroy_retired(db.tx(), KEPT).await?;
    db.tidy().await?;
    db.commit().await
}
