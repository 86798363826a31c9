//! Every service's settings, in one folder.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use backup::{Database, Hold, Stage, Target};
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

    /// `None` if no restore is under way. It fails while a load is unfinished.
    pub async fn hold(&self) -> anyhow::Result<Option<Hold>> {
        let mut holds = Vec::new();
        for mut database in self.databases().await? {
            holds.push(database.hold().await?);
        }
        let at = |stage| holds.iter().flatten().copied().find(|hold| hold.stage == stage);
        ensure!(
            at(Stage::Loading).is_none(),
            "a load has not finished; run `gpuaas restore load` again"
        );
        // A hold that reached only some is none: the others' services still run.
        Ok(at(Stage::Accepted)
            .or(holds[0].filter(|first| holds.iter().all(|it| *it == Some(*first)))))
    }

    /// In two rounds, so that a crash in either leaves only this to repeat.
    pub async fn lift_hold(&self, gap: Gap) -> anyhow::Result<()> {
        let mut databases = self.databases().await?;
        for database in &mut databases {
            if database.hold().await?.is_some() {
                database.set_hold(Hold { gap, stage: Stage::Accepted }).await?;
            }
        }
        for database in &mut databases {
            database.lift_hold().await?;
        }
        Ok(())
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
