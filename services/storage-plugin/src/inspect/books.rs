//! The records that a device is compared with.

use std::collections::{BTreeSet, HashMap, HashSet};

use domain::{Result, Scope};
use reconcile::{Record, Resource};

use crate::{
    model::{Directory, Exports, Mapping, Ticket, Volume},
    store::Store,
};

/// The records of one tenant, or of all.
pub struct Books {
    scope: Scope,
    pub directories: Vec<Record<Directory>>,
    pub volumes: Vec<Record<Volume>>,
    pub mappings: Vec<Record<Mapping>>,
    /// How far the gateways had been written before they were read.
    pub served: Ticket,
    /// Mappings as they were before the device was read, if they have changed since.
    pub moved: Vec<Mapping>,
    /// Every record that has changed since then.
    changed: HashSet<(&'static str, String)>,
}

impl Books {
    /// Mappings come last, so that an export of a volume that is seen here lacks no later release.
    pub async fn read(store: &Store, scope: &Scope) -> Result<Self> {
        Ok(Self {
            scope: scope.clone(),
            served: store.gateway_queue().await?.served.ticket,
            directories: store.live_directories(scope).await?,
            volumes: store.live_volumes(scope).await?,
            mappings: store.mappings_in_use(scope).await?,
            moved: Vec::new(),
            changed: HashSet::new(),
        })
    }

    /// For after a device was read: what has changed meanwhile is not at rest.
    pub async fn reread(&self, store: &Store) -> Result<Self> {
        let mut now = Self { served: self.served, ..Self::read(store, &self.scope).await? };
        now.changed.extend(differing(&now.directories, &self.directories).map(key));
        now.changed.extend(differing(&now.volumes, &self.volumes).map(key));
        now.changed.extend(differing(&now.mappings, &self.mappings).map(key));
        now.moved =
            differing(&self.mappings, &now.mappings).map(|it| it.resource.clone()).collect();
        Ok(now)
    }

    pub fn has_changed<R: Resource>(&self, record: &Record<R>) -> bool {
        self.changed.contains(&key(record))
    }

    pub fn has_nodemaps(&self) -> bool {
        self.directories.iter().any(|it| it.resource.open_layout().is_some())
    }

    pub fn has_exports(&self) -> bool {
        self.directories.iter().any(|it| it.resource.uses_gateway)
    }

    /// Of every directory and volume, exported or not.
    pub fn paths(&self) -> BTreeSet<&String> {
        let directories =
            resources(&self.directories).filter_map(|it| Some(&it.layout.as_ref()?.plot));
        let volumes = resources(&self.volumes).filter_map(|it| it.plot.as_ref());
        directories.chain(volumes).map(|plot| &plot.path).collect()
    }

    pub fn exports(&self) -> Exports {
        Exports::wanted(
            resources(&self.directories),
            resources(&self.volumes),
            resources(&self.mappings),
        )
    }
}

fn resources<R>(records: &[Record<R>]) -> impl Iterator<Item = &R> {
    records.iter().map(|record| &record.resource)
}

fn key<R: Resource>(record: &Record<R>) -> (&'static str, String) {
    (R::KIND, record.id().to_owned())
}

/// Those of `these` that `those` lack, or have in another version.
fn differing<'a, R: Resource>(
    these: &'a [Record<R>],
    those: &'a [Record<R>],
) -> impl Iterator<Item = &'a Record<R>> {
    let versions: HashMap<_, _> = those.iter().map(|it| (it.id(), it.version)).collect();
    these.iter().filter(move |it| versions.get(it.id()) != Some(&it.version))
}
