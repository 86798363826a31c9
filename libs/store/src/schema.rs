//! Which releases may run on a database.
//!
//! A schema has a *version*, which only grows, and a *floor*: the oldest version whose code still
//! works on it. A release runs on any schema whose floor it has reached, however new.

use anyhow::ensure;
use sqlx::migrate::Migrator;

/// What one release knows of one service's database.
#[derive(Clone, Copy, Debug)]
pub enum Schema {
    Postgres(&'static Migrator),
    Mongo(Version),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub struct Version {
    pub version: i64,
    pub floor: i64,
}

impl Schema {
    pub fn version(self) -> Version {
        match self {
            Self::Postgres(migrations) => {
                Version::after(migrations.iter().map(|it| (it.version, &*it.description)))
            }
            Self::Mongo(version) => version,
        }
    }

    /// Checks the `[database]` section, short of connecting.
    pub async fn check(self, config: &crate::Config) -> anyhow::Result<()> {
        crate::Sealer::new(config)?;
        match self {
            Self::Postgres(_) => crate::postgres::hosts(config).map(drop),
            Self::Mongo(_) => crate::mongo::options(config).await.map(drop),
        }
    }
}

impl Version {
    /// From the number and the description of each migration. One whose file is named like
    /// `0012_drop_nicknames_floor_11.sql` sets the floor, which so commits together with it.
    pub fn after<'a>(migrations: impl IntoIterator<Item = (i64, &'a str)>) -> Self {
        migrations.into_iter().fold(Self { version: 0, floor: 0 }, |before, (version, name)| {
            let floor = name.rsplit_once("floor ").and_then(|(_, floor)| floor.parse().ok());
            Self {
                version: before.version.max(version),
                floor: before.floor.max(floor.unwrap_or(0)),
            }
        })
    }

    /// Fails unless the code of this version may run on `stored`.
    pub fn admit(self, stored: Self) -> anyhow::Result<()> {
        ensure!(
            self.version >= stored.floor,
            "the database is too new for this release: its schema is at version {} and needs a \
             release that knows version {} at least, but this one knows only up to {}",
            stored.version,
            stored.floor,
            self.version
        );
        Ok(())
    }
}
