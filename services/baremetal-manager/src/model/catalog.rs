use domain::{FlavorName, ImageName};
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub name: ImageName,
    pub maas_image: String,
}

impl Image {
    pub fn view(&self) -> api::Image {
        api::Image { name: self.name.to_string(), maas_image: self.maas_image.clone() }
    }
}
