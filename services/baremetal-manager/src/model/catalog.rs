use domain::{
    Error, FlavorName, ImageName, Result, Scope,
    time::{self, Time},
};
use proto::{agent::v1::Gpu, baremetal::v1 as api};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flavor {
    pub name: FlavorName,
    pub gpu_model: String,
    pub gpu_count: u32,
    pub vcpus: u32,
    pub memory_gb: u32,
}

impl Flavor {
    /// How the GPUs that an agent reports differ from this flavor's, if they do.
    pub fn mismatch(&self, gpus: &[Gpu]) -> Option<String> {
        let model = self.gpu_model.to_lowercase();
        let found = gpus.iter().filter(|gpu| gpu.model.to_lowercase().contains(&model)).count();
        (found != self.gpu_count as usize).then(|| {
            let Self { name, gpu_model, gpu_count, .. } = self;
            format!("the machine reports {found} {gpu_model} GPUs, and {name} has {gpu_count}")
        })
    }

    pub fn view(&self, available: u32) -> api::Flavor {
        api::Flavor {
            name: self.name.to_string(),
            gpu_model: self.gpu_model.clone(),
            gpu_count: self.gpu_count,
            vcpus: self.vcpus,
            memory_gb: self.memory_gb,
            available,
        }
    }
}

/// One version, as a node has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub name: ImageName,
    pub version: u32,
    pub maas_image: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageVersions {
    pub name: ImageName,
    /// Those on offer.
    versions: Vec<Version>,
    default: Option<u32>,
    /// The highest number so far, which may have been withdrawn.
    latest: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Version {
    number: u32,
    maas_image: String,
    created_at: Time,
    /// Until it has been the default. A broken image costs machines, so only the platform gets it.
    is_preview: bool,
}

impl ImageVersions {
    pub fn new(name: ImageName) -> Self {
        Self { name, versions: Vec::new(), default: None, latest: 0 }
    }

    /// Offering an earlier version again is the way to roll back.
    pub fn offer(&mut self, maas_image: &str, as_default: bool) {
        let known = self.versions.iter().find(|it| it.maas_image == maas_image).map(|it| it.number);
        let number = known.unwrap_or_else(|| {
            self.latest += 1;
            let (number, maas_image) = (self.latest, maas_image.to_owned());
            self.versions.push(Version {
                number,
                maas_image,
                created_at: time::now(),
                is_preview: true,
            });
            number
        });
        self.default = as_default.then_some(number).or(self.default);
        self.versions.iter_mut().for_each(|it| it.is_preview &= Some(it.number) != self.default);
    }

    #[must_use]
    pub fn open_to(mut self, caller: &Scope) -> Self {
        self.versions.retain(|version| !version.is_preview || matches!(caller, Scope::Platform));
        self
    }

    /// `None` withdraws them all.
    pub fn withdraw(&mut self, number: Option<u32>) -> Result<()> {
        let Some(number) = number else {
            (self.versions, self.default) = (Vec::new(), None);
            return Ok(());
        };
        if self.default == Some(number) {
            return Err(Error::conflict(format!(
                "version {number} is the default; change that first"
            )));
        }
        self.get(Some(number)).ok_or_else(|| Error::not_found("version", number))?;
        self.versions.retain(|version| version.number != number);
        Ok(())
    }

    /// `None` asks for the default.
    pub fn get(&self, number: Option<u32>) -> Option<Image> {
        let version = number.or(self.default)?;
        let maas_image = self.versions.iter().find(|it| it.number == version)?.maas_image.clone();
        Some(Image { name: self.name.clone(), version, maas_image })
    }

    /// Each way to name it in an order.
    pub fn choices(&self) -> impl Iterator<Item = String> {
        let pinned = self.versions.iter().map(|it| format!("{}@{}", self.name, it.number));
        self.default.map(|_| self.name.to_string()).into_iter().chain(pinned)
    }

    pub fn view(&self) -> api::Image {
        let view = |version: &Version| api::ImageVersion {
            version: version.number,
            maas_image: version.maas_image.clone(),
            created_at: Some(proto::time::encode(version.created_at)),
        };
        api::Image {
            name: self.name.to_string(),
            maas_image: self.get(None).map(|image| image.maas_image).unwrap_or_default(),
            default_version: self.default.unwrap_or(0),
            versions: self.versions.iter().map(view).collect(),
        }
    }
}
