//! Every service's settings, in one folder.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use backup::{Database, Target};
use domain::Service;
use mesh::config::Settings;
use serde::de::DeserializeOwned;
use store::{Sealer, hold::Gap};

use crate::migrate;

pub struct Site(PathBuf);

impl Site {
    pub fn new(dir: PathBuf) -> Self {
        Self(dir)
    }

    pub fn backup(&self) -> anyhow::Result<backup::Config> {
        self.read("backup", Settings::parse)
    }

    /// `database` finds its `[database]` section.
    pub fn settings<T: DeserializeOwned>(
        &self,
        service: Service,
        database: impl FnOnce(&mut T) -> &mut store::Config,
    ) -> anyhow::Result<T> {
        let mut settings = self.read(service.name(), |settings| {
            // Records that are compared with a simulator would be given up as lost.
            if settings.switch("mesh.production")?.unwrap_or(!cfg!(feature = "dev")) {
                mesh::production::enter(settings)?;
            }
            settings.parse()
        })?;
        database(&mut settings).ignores_hold = true;
        Ok(settings)
    }

    pub async fn targets(&self) -> anyhow::Result<Vec<Target>> {
        let mut targets = Vec::new();
        for &service in Service::ALL {
            let Some(schema) = migrate::schema_of(service) else { continue };
            let (config, sealer) = self.read(service.name(), |settings| {
                let config = migrate::database(settings)?;
                Sealer::new(&config).map(|sealer| (config, sealer))
            })?;
            let database = Database::open(service, schema, &config.url).await?;
            targets.push(Target { database, sealer });
        }
        Ok(targets)
    }

    pub async fn databases(&self) -> anyhow::Result<Vec<Database>> {
        Ok(self.targets().await?.into_iter().map(|target| target.database).collect())
    }

    /// Of the hold that every database is under.
    pub async fn gap(&self) -> anyhow::Result<Gap> {
        let mut holds = Vec::new();
        for mut database in self.databases().await? {
            holds.push(database.hold().await?);
        }
        holds.dedup();
        ensure!(
            holds.iter().flatten().all(|hold| hold.is_whole),
            "a load has not finished; run `gpuaas restore load` again"
        );
        match holds[..] {
            [Some(hold)] => Ok(hold.gap),
            [None] => bail!("no restore is under way; begin with `gpuaas restore load` or `hold`"),
            _ => bail!("only some of the databases are on hold; run `gpuaas restore hold`"),
        }
    }

    fn read<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&Settings) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let path = self.0.join(format!("{name}.toml"));
        let read = Settings::read(Some(&path), &[]).and_then(|settings| parse(&settings));
        read.with_context(|| format!("in {}", path.display()))
    }
}
