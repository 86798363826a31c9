//! Takes one backup of a site at work.

use anyhow::{Context, ensure};
use domain::{Service, time};
use futures::{FutureExt, future::try_join_all};
use store::schema::Schema;

use crate::{
    Archive, BackupId, Config, Database, Manifest, database::Link, files, mongo, postgres,
};

/// The snapshots are moments apart. In this order a caller's is older than its callee's, and an
/// event's producer's older than its consumer's, which is how a crash leaves them too.
const ORDER: [Service; 8] = [
    Service::OrbiterAuth,
    Service::CompassOrchestrator,
    Service::BaremetalManager,
    Service::StoragePlugin,
    Service::NetworkManager,
    Service::OrbiterMetering,
    Service::SiteManager,
    Service::AlertRelay,
];

pub async fn take(
    config: &Config,
    archive: &Archive,
    schema_of: impl Fn(Service) -> Option<Schema>,
) -> anyhow::Result<Manifest> {
    ensure!(!config.pki_dirs.is_empty(), "bad setting `pki_dirs`: name the folder with the CA");
    let mut databases = Vec::new();
    for service in ORDER {
        let missing = || format!("bad setting `databases.{service}`: it is missing");
        let (url, schema) =
            config.databases.get(&service).zip(schema_of(service)).with_context(missing)?;
        let mut database = Database::open(service, schema, url).await?;
        ensure!(database.hold().await?.is_none(), "a restore holds the database of {service}");
        databases.push(database);
    }

    let id = BackupId(time::now()).to_string().parse()?;
    let (files, mut dumps) = (files::dump(&config.pki_dirs, archive, id).await?, Vec::new());
    for Database { service, link } in &mut databases {
        let (service, to) = (*service, (archive, id));
        let failed = move || format!("cannot dump the database of {service}");
        let dump = match link {
            Link::Postgres(db, own) => {
                postgres::begin_snapshot(db).await.with_context(failed)?;
                postgres::dump(db, (service, *own), to).boxed_local()
            }
            Link::Mongo(db, _) => {
                let (session, version) = mongo::begin_snapshot(db).await.with_context(failed)?;
                mongo::dump(db, (service, session, version), to).boxed_local()
            }
        };
        dumps.push(dump.map(move |dump| dump.with_context(failed)));
    }
    let (dumps, release) = (try_join_all(dumps).await?, env!("CARGO_PKG_VERSION").to_owned());
    let manifest = Manifest { id, release, dumps, files };
    archive.finish(&manifest).await?;
    Ok(manifest)
}
