//! What a restore means for identities and the audit log.

use std::time::Duration;

use anyhow::Context;
use domain::Scope;
use reconcile::recovery::Difference;
use store::hold::Gap;

use crate::{
    Config,
    audit::Log,
    signing::{Purpose, SigningKeys},
    store::Store,
};

pub struct Recovery {
    store: Store,
    log: Log,
    /// How many audit records only the export has.
    exported_since: i64,
}

impl Recovery {
    pub async fn compare(config: &Config) -> anyhow::Result<Self> {
        config.validate()?;
        let store = Store::open(&config.database).await?;
        let log = Log::open(store.db(), config.audit.clone()).await?;
        let exported_since = log.behind_export().await.context("cannot read the audit export")?;
        Ok(Self { store, log, exported_since })
    }

    pub fn differences(&self) -> Vec<Difference> {
        let difference = |count| {
            let found = format!("Its export has later records: {count}.");
            Difference::new("the audit log", found, "Take them back into the database.")
        };
        Vec::from_iter(Some(self.exported_since).filter(|&count| count > 0).map(difference))
    }

    /// A token or a key that was revoked since would count again, so every one of ours ends.
    pub async fn accept(&self, gap: Gap) -> anyhow::Result<()> {
        self.store.tenants().resume(gap).await?;
        self.store.removals().resume(gap).await?;
        self.log.take_back_export().await.context("cannot take back the audit export")?;
        let mut db = self.store.within(&Scope::Platform).await?;
        for purpose in Purpose::ALL {
            SigningKeys::new(self.store.db()).rotate(db.tx(), purpose, Duration::ZERO).await?;
        }
        db.revoke_every_token().await?;
        Ok(db.commit().await?)
    }
}
