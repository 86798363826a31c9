//! What a restore means for identities and the audit log.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use domain::{Owner, Scope};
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
    /// Those that were made since, and hold a node.
    projects: Vec<Owner>,
}

impl Recovery {
    /// `holders` have a node that is about to be adopted.
    pub async fn compare(config: &Config, holders: &[&Owner]) -> anyhow::Result<Self> {
        config.validate()?;
        let store = Store::open(&config.database).await?;
        let log = Log::open(store.db(), config.audit.clone()).await?;
        let exported_since = log.behind_export().await.context("cannot read the audit export")?;
        let mut projects = Vec::new();
        for &holder in holders {
            let Owner { tenant_id, project_id } = holder;
            let mut db = store.within(&Scope::Tenant(tenant_id.clone())).await?;
            let is_new = db.find_project(tenant_id, project_id).await?.is_none();
            if is_new && db.tenant(tenant_id).await?.is_some() && !projects.contains(holder) {
                projects.push(holder.clone());
            }
        }
        Ok(Self { store, log, exported_since, projects })
    }

    pub fn differences(&self) -> Vec<Difference> {
        let difference = |count| {
            let found = format!("Its export has later records: {count}.");
            Difference::new("the audit log", found, "Take them back into the database.")
        };
        let log = Some(self.exported_since).filter(|&count| count > 0).map(difference);
        let projects = self.projects.iter().map(|Owner { tenant_id, project_id }| {
            let (found, remedy) =
                ("It has a node, and no record.", "Make it again, without its members or limits.");
            Difference::new(format!("project {tenant_id}/{project_id}"), found, remedy)
        });
        projects.chain(log).collect()
    }

    pub async fn remake_projects(&self) -> anyhow::Result<()> {
        for Owner { tenant_id, project_id } in &self.projects {
            let mut db = self.store.within(&Scope::Tenant(tenant_id.clone())).await?;
            let named = BTreeMap::from([(project_id.clone(), project_id.to_string())]);
            db.insert_projects(&named, None).await?;
            db.commit().await?;
        }
        Ok(())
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
