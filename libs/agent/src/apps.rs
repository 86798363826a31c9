//! The tasks that run apps in containers.
//!
//! The control plane says what it wants of an instance, and then asks how things stand. The agent
//! keeps the wish on disk, so that it holds after a reboot too.

mod compose;
mod engine;
mod keeper;

use std::collections::BTreeMap;
use std::fmt;

use domain::InstanceId;
use serde::{Deserialize, Serialize};

pub use self::compose::render as compose_project;
pub(crate) use self::keeper::Keeper;

#[derive(Clone, PartialEq, Eq, Deserialize, Serialize, strum::IntoStaticStr)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AppTask {
    /// Work towards this from now on, unless a later generation is known.
    Keep {
        instance_id: InstanceId,
        order: Order,
    },
    /// Fetch its [`Status`], as JSON.
    Inspect {
        instance_id: InstanceId,
    },
    Logs {
        instance_id: InstanceId,
        service: String,
        lines: u32,
    },
    /// Replace or remove the one line of the user's keys that bears this instance's mark.
    SetKey {
        instance_id: InstanceId,
        user: String,
        key: Option<String>,
    },
}

#[derive(Clone, PartialEq, Eq, Deserialize, Serialize)]
pub struct Order {
    /// Containers of another generation are replaced.
    pub generation: u64,
    pub wish: Wish,
}

#[derive(Clone, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Wish {
    Running(Workload),
    Stopped,
    /// Together with its storage on the node.
    Gone,
}

#[derive(Clone, PartialEq, Eq, Deserialize, Serialize)]
pub struct Workload {
    pub renderer: Renderer,
    /// By service.
    pub containers: BTreeMap<String, Container>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Renderer {
    Container,
    Compose,
}

/// It has no way to ask for privileges, a device other than a GPU, or a path of the host's own.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Container {
    pub image: String,
    pub entrypoint: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Each is one line, and is never put in an argument list.
    pub secret_env: BTreeMap<String, String>,
    pub gpus: Vec<u32>,
    /// The container's port for each of the node's loopback.
    pub ports: Vec<(u16, u16)>,
    /// By their paths in the container.
    pub storage: BTreeMap<String, Storage>,
    pub depends_on: Vec<String>,
    pub shared_memory_mb: Option<u32>,
    pub memory_mb: Option<u32>,
    pub cpus: Option<u32>,
}

#[derive(Clone, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    /// On the node's disk, under this name.
    Local(String),
    /// One of the agent's own mounts.
    Shared { mount_point: String, read_only: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Status {
    /// Zero if the agent knows nothing of the instance.
    pub generation: u64,
    pub condition: Condition,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    #[default]
    Working,
    AsWished,
    Failed(String),
}

/// One holds secrets.
impl fmt::Debug for AppTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.into())
    }
}

const INSTANCE_LABEL: &str = "io.gpuaas.instance";
const GENERATION_LABEL: &str = "io.gpuaas.generation";
const SERVICE_LABEL: &str = "io.gpuaas.service";
const NO_NEW_PRIVILEGES: &str = "no-new-privileges";
/// CUDA's images ask for every GPU through this variable.
pub const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";

/// Of the instance's Compose project. Its containers' and volumes' names begin with it.
fn project_name(id: &InstanceId) -> String {
    format!("gpuaas-{id}")
}

fn part_name(id: &InstanceId, part: &str) -> String {
    format!("{}-{part}", project_name(id))
}

fn labels(id: &InstanceId, generation: u64, service: &str) -> [(&'static str, String); 3] {
    [
        (INSTANCE_LABEL, id.to_string()),
        (GENERATION_LABEL, generation.to_string()),
        (SERVICE_LABEL, service.into()),
    ]
}

impl Container {
    /// As the Container Device Interface names them, which both engines read.
    fn devices(&self) -> impl Iterator<Item = String> {
        self.gpus.iter().map(|index| format!("nvidia.com/gpu={index}"))
    }

    /// After a power loss, Docker would restart a container before its volume is mounted again.
    fn restart_policy(&self) -> &'static str {
        let has_volume = self.storage.values().any(|it| matches!(it, Storage::Shared { .. }));
        if has_volume { "no" } else { "on-failure:3" }
    }

    fn published(&self) -> impl Iterator<Item = String> {
        self.ports.iter().map(|(node, own)| format!("127.0.0.1:{node}:{own}"))
    }

    fn plain_env(&self) -> impl Iterator<Item = (&str, &str)> {
        let own = self.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        own.chain([(VISIBLE_DEVICES, "void")])
    }
}
