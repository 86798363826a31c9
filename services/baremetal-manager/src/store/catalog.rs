use domain::{Error, FlavorName, ImageName, page::Page};
use mongodb::{
    Collection,
    bson::{Document, doc},
};
use store::{Database, Mongo, Result, Transaction};

use super::{Store, name, paged};
use crate::model::{Flavor, ImageVersions, MachinePhase};

const FLAVORS: &str = "flavors";
const IMAGES: &str = "images";

pub(super) async fn prepare(db: &Mongo) -> Result<()> {
    for catalog in [FLAVORS, IMAGES] {
        db.unique(catalog, doc! { "name": 1 }, Document::new()).await?;
    }
    Ok(())
}

impl Store {
    pub async fn flavor(&self, name: &FlavorName) -> Result<Option<Flavor>> {
        Ok(self.flavors().find_one(doc! { "name": name.as_str() }).await?)
    }

    pub async fn list_flavors(&self, page: &Page) -> Result<Vec<Flavor>> {
        paged(self.flavors(), Document::new(), "name", page).await
    }

    /// Machines that have passed as one kind of hardware would be blamed for not being another.
    pub async fn put_flavor(&self, flavor: &Flavor) -> Result<()> {
        let (mut tx, flavors, name) = (self.db.begin().await?, self.flavors(), &flavor.name);
        let replace =
            flavors.find_one_and_replace(doc! { "name": name.as_str() }, flavor).upsert(true);
        let old =
            replace.session(tx.session()).await.map_err(|it| store::Error::from(it).lost_race())?;
        if old.is_some_and(|old| {
            (&old.gpu_model, old.gpu_count) != (&flavor.gpu_model, flavor.gpu_count)
        }) {
            let proven = doc! {
                "resource.flavor": name.as_str(),
                "resource.proven": true,
                "resource.phase": { "$ne": super::name(MachinePhase::Retired) },
            };
            let count =
                self.machines.collection().count_documents(proven).session(tx.session()).await?;
            if count > 0 {
                return Err(Error::conflict(format!(
                    "{count} machines have the GPUs of {name}; make a new flavor"
                ))
                .into());
            }
        }
        tx.commit().await
    }

    pub async fn delete_flavor(&self, flavor: &FlavorName) -> Result<()> {
        let mut tx = self.db.begin().await?;
        let named = doc! { "name": flavor.as_str() };
        if self.flavors().delete_one(named).session(tx.session()).await?.deleted_count == 0 {
            return Err(Error::not_found("flavor", flavor).into());
        }
        let retired = name(MachinePhase::Retired);
        let in_use =
            doc! { "resource.flavor": flavor.as_str(), "resource.phase": { "$ne": retired } };
        let count =
            self.machines.collection().count_documents(in_use).session(tx.session()).await?;
        if count > 0 {
            return Err(Error::conflict(format!("{count} machines are of flavor {flavor}")).into());
        }
        self.reservations()
            .delete_many(doc! { "flavor": flavor.as_str() })
            .session(tx.session())
            .await?;
        tx.commit().await
    }

    pub async fn image(&self, name: &ImageName) -> Result<Option<ImageVersions>> {
        Ok(self.images().find_one(doc! { "name": name.as_str() }).await?)
    }

    pub async fn list_images(&self, page: &Page) -> Result<Vec<ImageVersions>> {
        paged(self.images(), doc! { "versions": { "$ne": [] } }, "name", page).await
    }

    /// An image that was never put has no versions.
    pub async fn change_image(
        &self,
        name: &ImageName,
        change: impl Fn(&mut ImageVersions) -> domain::Result<()>,
    ) -> Result<ImageVersions> {
        let (mut tx, images) = (self.db.begin().await?, self.images());
        let named = doc! { "name": name.as_str() };
        let stored = images.find_one(named.clone()).session(tx.session()).await?;
        let mut image = stored.unwrap_or_else(|| ImageVersions::new(name.clone()));
        change(&mut image)?;
        let written = images.replace_one(named, &image).upsert(true).session(tx.session()).await;
        written.map_err(|error| store::Error::from(error).lost_race())?;
        tx.commit().await?;
        Ok(image)
    }

    pub(super) fn flavors(&self) -> Collection<Flavor> {
        self.db.collection(FLAVORS)
    }

    fn images(&self) -> Collection<ImageVersions> {
        self.db.collection(IMAGES)
    }
}
