//! What one version of an app is made of. `manifest.schema.json` describes each field.

use std::{collections::BTreeMap, sync::LazyLock};

use agent::apps::Renderer;
use domain::{AppVersion, Error, Result, quoted};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Object, document, rules, schema::Schema};

pub const SCHEMA: &str = include_str!("manifest.schema.json");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub version: AppVersion,
    #[serde(default)]
    description: String,
    #[serde(default)]
    pub parameters: Object,
    #[serde(default)]
    pub artifacts: BTreeMap<String, String>,
    #[serde(default)]
    pub resources: Resources,
    #[serde(default)]
    pub storage: BTreeMap<String, Described>,
    #[serde(default)]
    pub secrets: BTreeMap<String, SecretSlot>,
    #[serde(default)]
    pub endpoints: BTreeMap<String, Endpoint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution: Option<Execution>,
    #[serde(default)]
    pub member_roles: BTreeMap<String, Role>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub gpus: Gpus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpus {
    pub min: u32,
    pub max: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Described {
    description: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SecretSlot {
    description: String,
    pub required: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Role {
    description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub service: String,
    pub port: u16,
    #[serde(default = "private")]
    pub exposure_modes: Vec<Exposure>,
    #[serde(default)]
    pub proxy: Proxy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exposure {
    Private,
    PlatformProxy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Proxy {
    pub base_url_mode: BaseUrlMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BaseUrlMode {
    #[default]
    Root,
    PlatformPath,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Execution {
    pub renderer: Renderer,
    pub services: BTreeMap<String, Service>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    pub artifact: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entrypoint: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub gpus: bool,
    pub mounts: BTreeMap<String, String>,
    pub depends_on: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_memory_mb: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_mb: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<u32>,
}

fn private() -> Vec<Exposure> {
    vec![Exposure::Private]
}

impl Manifest {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        static COMPILED: LazyLock<Result<Schema>> = LazyLock::new(|| {
            Schema::compile("", serde_json::from_str(SCHEMA).map_err(Error::internal)?)
        });

        let tree = document::read(bytes)?;
        rules::refuse_the_forbidden(&tree)?;
        COMPILED.as_ref().map_err(Error::clone)?.check("", &tree)?;
        let manifest =
            Self::deserialize(&tree).map_err(|error| Error::invalid("manifest", error))?;
        rules::check(&manifest).map(|()| manifest)
    }

    pub fn services(&self) -> impl Iterator<Item = (&String, &Service)> {
        self.execution.iter().flat_map(|execution| &execution.services)
    }

    /// The schema of each parameter.
    pub fn properties(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.parameters.get("properties").and_then(Value::as_object).into_iter().flatten()
    }

    pub fn has_parameter(&self, name: &str) -> bool {
        self.properties().any(|(known, _)| known == name)
    }

    pub(super) fn parameter_schema(&self) -> Result<Schema> {
        Schema::compile("parameters", self.parameters.clone().into())
    }

    pub fn with_defaults(&self, given: &Object) -> Object {
        let defaults = self
            .properties()
            .filter_map(|(name, it)| Some((name.clone(), it.get("default")?.clone())));
        defaults.chain(given.clone()).collect()
    }

    pub fn check_parameters(&self, given: &Object) -> Result<()> {
        for (name, value) in given {
            let field = format!("parameters.{}", agent::one_line(name, 80));
            rules::refuse_credentials(&field, name)?;
            if !self.has_parameter(name) {
                return Err(unknown(&field, name, self.properties().map(|(name, _)| name)));
            }
            if value.as_str().is_some_and(|text| text.contains('\0')) {
                return Err(Error::invalid(&field, "must not contain a NUL character"));
            }
        }
        self.parameter_schema()?.check("parameters", &self.with_defaults(given).into())
    }

    pub fn gpu_count(&self, asked: Option<u32>) -> Result<u32> {
        let Gpus { min, max, default } = self.resources.gpus;
        let count = asked.or(default).unwrap_or(min);
        if (min..=max).contains(&count) {
            return Ok(count);
        }
        Err(Error::invalid(
            "gpus",
            format!("version {} takes from {min} to {max}, and not {count}", self.version),
        ))
    }
}

/// For a name that the manifest does not declare.
pub fn unknown<'a>(field: &str, name: &str, known: impl IntoIterator<Item = &'a String>) -> Error {
    let known = Vec::from_iter(known.into_iter().map(String::as_str)).join(", ");
    let known = agent::one_line(&known, 1000);
    Error::invalid(field, format!("{} is not in the manifest, which has [{known}]", quoted(name)))
}

pub fn find<'a, T>(field: &str, name: &str, among: &'a BTreeMap<String, T>) -> Result<&'a T> {
    among.get(name).ok_or_else(|| unknown(field, name, among.keys()))
}
