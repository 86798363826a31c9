//! Puts a backup in place of the databases. All that can be checked is checked first.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use domain::time;
use sqlx::migrate::Migrator;
use store::{
    Sealer,
    hold::{Gap, NOTICE},
    postgres::shared_migrations,
};
use tokio::time::{Instant, sleep};

use crate::{
    Archive, BackupId, Database, Hold, Manifest, Stage,
    database::Link,
    manifest::{Dump, Stored},
    mongo, postgres,
};

/// Far longer than a service takes to notice a hold and to finish what it was doing.
const PATIENCE: Duration = Duration::from_mins(1);

pub struct Target {
    pub database: Database,
    /// The keys that the service is configured with.
    pub sealer: Sealer,
}

pub struct Load<'a> {
    pub archive: &'a Archive,
    pub id: BackupId,
    pub may_overwrite: bool,
    /// The fingerprints of sealing keys that are known to be lost.
    pub lost_keys: &'a [String],
}

impl Load<'_> {
    /// Leaves every database on hold.
    pub async fn run(&self, mut targets: Vec<Target>) -> anyhow::Result<Manifest> {
        let Self { archive, id, .. } = *self;
        let checked = async {
            let manifest = archive.verify(id).await?;
            for target in &mut targets {
                self.check(target, &manifest).await?;
            }
            anyhow::Ok(manifest)
        };
        let manifest = checked.await.context("nothing was changed")?;

        let mut databases = Vec::from_iter(targets.into_iter().map(|target| target.database));
        let gap = Gap { since: id.0, until: time::now() };
        hold(&mut databases, Hold { gap, stage: Stage::Loading }).await?;
        for Database { service, link } in &mut databases {
            let dump = dump_of(&manifest, *service)?;
            self.fill(link, dump).await.with_context(|| {
                format!("cannot load the database of {service}; every service waits until a load succeeds")
            })?;
        }
        for database in &mut databases {
            database.set_hold(Hold { gap, stage: Stage::Loaded }).await?;
        }
        Ok(manifest)
    }

    async fn check(&self, target: &mut Target, manifest: &Manifest) -> anyhow::Result<()> {
        let Target { database, sealer } = target;
        let (service, Manifest { id, release, .. }) = (database.service, manifest);
        let dump = dump_of(manifest, service)?;
        let is_understood = match (&database.link, &dump.schema) {
            (Link::Postgres(_, ours), Stored::Postgres { shared, own, .. }) => {
                ours.version_exists(*own) && shared_migrations().version_exists(*shared)
            }
            (Link::Mongo(_, ours), Stored::Mongo { floor }) => ours.version >= *floor,
            _ => false,
        };
        ensure!(
            is_understood,
            "backup {id} is too new for this release: it was taken by {release}"
        );
        for key in dump.sealing_keys.iter().filter(|key| !self.lost_keys.contains(key)) {
            ensure!(
                sealer.has_key(key),
                "wrong key: the secrets of {service} need the sealing key with the fingerprint \
                 {key}, and its `database.sealing_key` has {}",
                sealer.fingerprint()
            );
        }
        let is_half_loaded = database.hold().await?.is_some_and(|it| it.stage == Stage::Loading);
        ensure!(
            self.may_overwrite || is_half_loaded || !database.has_data().await?,
            "the database of {service} is not empty; add --overwrite to replace all that is in it"
        );
        Ok(())
    }

    async fn fill(&self, link: &mut Link, dump: &Dump) -> anyhow::Result<()> {
        let from = (self.archive, self.id);
        match (link, &dump.schema) {
            (Link::Postgres(db, ours), Stored::Postgres { shared, own, sequences }) => {
                let migrations: [(&Migrator, _); 2] =
                    [(&shared_migrations(), *shared), (ours, *own)];
                postgres::load(db, migrations, (&dump.tables, sequences), from).await
            }
            (Link::Mongo(db, _), Stored::Mongo { .. }) => mongo::load(db, dump, from).await,
            _ => bail!("the dump is of another kind of store"),
        }
    }
}

/// Returns once every service has let go of its database.
pub async fn hold(databases: &mut [Database], hold: Hold) -> anyhow::Result<()> {
    for database in databases.iter_mut() {
        database.set_hold(hold).await?;
    }
    // A replica that has just started may be between two connections.
    sleep(NOTICE).await;
    let give_up_at = Instant::now() + PATIENCE;
    for database in databases {
        while database.is_in_use().await? {
            ensure!(
                Instant::now() < give_up_at,
                "a replica of {} is still connected to its database; stop it, and try again",
                database.service
            );
            sleep(Duration::from_millis(200)).await;
        }
    }
    Ok(())
}

fn dump_of(manifest: &Manifest, service: domain::Service) -> anyhow::Result<&Dump> {
    let dump = manifest.dumps.iter().find(|dump| dump.service == service);
    dump.with_context(|| format!("backup {} has no database of {service}", manifest.id))
}
