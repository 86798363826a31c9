//! A manifest with all that a launch has chosen, and the containers that come of it.

use std::collections::BTreeMap;

use agent::apps::{Container, Storage, Workload};
use domain::{Error, InstanceId, Result, SecretId, VolumeId, parse};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Manifest, Object, Placement, as_text,
    manifest::{Service, find},
    template::{self, Piece},
};

/// Well within what a task can carry, and what Linux allows an argument list.
const LARGEST_TEXT: usize = 96 << 10;
const LARGEST_WORKLOAD: usize = 512 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    /// A copy, so that the instance outlasts its app.
    #[serde(with = "as_text")]
    pub manifest: Manifest,
    /// Without the defaults, which the next version may change.
    #[serde(with = "as_text")]
    pub parameters: Object,
    pub secrets: BTreeMap<String, SecretId>,
    pub volumes: BTreeMap<String, VolumeId>,
}

/// What a deployment's secrets and volumes stand for at this moment, by the manifest's names.
#[derive(Default)]
pub struct Bindings {
    pub secrets: BTreeMap<String, String>,
    pub storage: BTreeMap<String, Storage>,
}

type Ids = BTreeMap<String, String>;

impl Deployment {
    /// Keeps as much of `earlier` as this manifest has a place for.
    pub fn new(
        manifest: Manifest,
        earlier: Option<&Self>,
        parameters: Object,
        secrets: &Ids,
        volumes: &Ids,
    ) -> Result<Self> {
        let blank = Self {
            manifest,
            parameters: Object::new(),
            secrets: BTreeMap::new(),
            volumes: BTreeMap::new(),
        };
        let mut new =
            Self { manifest: blank.manifest.clone(), ..earlier.cloned().unwrap_or(blank) };
        let manifest = &new.manifest;
        new.parameters.retain(|name, _| manifest.has_parameter(name));
        new.secrets.retain(|name, _| manifest.secrets.contains_key(name));
        new.volumes.retain(|name, _| manifest.storage.contains_key(name));

        new.parameters.extend(parameters);
        new.parameters.retain(|_, value| !value.is_null());
        manifest.check_parameters(&new.parameters)?;
        for (name, id) in secrets {
            find("secrets", name, &manifest.secrets)?;
            let no_id = |_| {
                Error::invalid(
                    &format!("secrets.{name}"),
                    "must be the id of a runtime secret, and not its value",
                )
            };
            match domain::parse_optional("", id).map_err(no_id)? {
                Some(id) => new.secrets.insert(name.clone(), id),
                None => new.secrets.remove(name),
            };
        }
        if let Some((name, _)) = manifest
            .secrets
            .iter()
            .find(|(name, it)| it.required && !new.secrets.contains_key(*name))
        {
            return Err(Error::invalid(
                &format!("secrets.{name}"),
                "is required: give the id of a runtime secret",
            ));
        }
        for (name, id) in volumes {
            find("volumes", name, &manifest.storage)?;
            let field = format!("volumes.{name}");
            if id.contains('/') {
                return Err(Error::invalid(
                    &field,
                    "a host path is not allowed; give the id of a volume",
                ));
            }
            let id: VolumeId = parse(&field, id)?;
            if earlier.is_some_and(|it| {
                it.manifest.storage.contains_key(name) && it.volumes.get(name) != Some(&id)
            }) {
                return Err(Error::invalid(
                    &field,
                    "cannot change, since its files would stay behind",
                ));
            }
            new.volumes.insert(name.clone(), id);
        }
        Ok(new)
    }

    /// `None` for an app without containers.
    pub fn render(
        &self,
        id: &InstanceId,
        placement: Option<&Placement>,
        bindings: &Bindings,
    ) -> Result<Option<Workload>> {
        let Some((execution, placement)) = self.manifest.execution.as_ref().zip(placement) else {
            return Ok(None);
        };
        let parameters = self.manifest.with_defaults(&self.parameters);
        let mut rendering =
            Rendering { id, manifest: &self.manifest, parameters, placement, bindings, bytes: 0 };
        let containers = execution
            .services
            .iter()
            .map(|(name, it)| Ok((name.clone(), rendering.container(name, it)?)));
        Ok(Some(Workload {
            renderer: execution.renderer,
            containers: containers.collect::<Result<_>>()?,
        }))
    }
}

pub fn base_path(id: &InstanceId, endpoint: &str) -> String {
    format!("/apps/{id}/{endpoint}/")
}

struct Rendering<'a> {
    id: &'a InstanceId,
    manifest: &'a Manifest,
    parameters: Object,
    placement: &'a Placement,
    bindings: &'a Bindings,
    bytes: usize,
}

impl Rendering<'_> {
    fn container(&mut self, name: &str, service: &Service) -> Result<Container> {
        let Self { manifest, placement, bindings, .. } = *self;
        let endpoints = manifest.endpoints.iter().filter(|(_, endpoint)| endpoint.service == name);
        let storage = |name: &String| {
            bindings.storage.get(name).cloned().unwrap_or_else(|| Storage::Local(name.clone()))
        };
        let mut container = Container {
            image: find("artifacts", &service.artifact, &manifest.artifacts)?.clone(),
            entrypoint: service.entrypoint.clone(),
            gpus: if service.gpus { placement.gpus.clone() } else { Vec::new() },
            ports: endpoints
                .filter_map(|(name, it)| Some((*placement.ports.get(name)?, it.port)))
                .collect(),
            storage: service
                .mounts
                .iter()
                .map(|(name, target)| (target.clone(), storage(name)))
                .collect(),
            depends_on: service.depends_on.clone(),
            shared_memory_mb: service.shared_memory_mb,
            memory_mb: service.memory_mb,
            cpus: service.cpus,
            ..Container::default()
        };
        for text in &service.args {
            container.args.push(self.fill(&template::parse(text).map_err(Error::internal)?)?);
        }
        for (name, text) in &service.env {
            let pieces = template::parse(text).map_err(Error::internal)?;
            let secrets =
                Vec::from_iter(pieces.iter().filter_map(|it| {
                    if let Piece::Secret(name) = it { Some(*name) } else { None }
                }));
            // A variable is left out while its optional secret is.
            if !secrets.iter().all(|name| bindings.secrets.contains_key(*name)) {
                continue;
            }
            let value = self.fill(&pieces)?;
            match secrets.first() {
                None => container.env.insert(name.clone(), value),
                Some(_) if !value.contains(['\n', '\r']) => {
                    container.secret_env.insert(name.clone(), value)
                }
                Some(secret) => {
                    let problem = format!(
                        "the variable {name} would hold a line break; encode the value in base64"
                    );
                    return Err(Error::invalid(&format!("secrets.{secret}"), problem));
                }
            };
        }
        Ok(container)
    }

    fn fill(&mut self, pieces: &[Piece<'_>]) -> Result<String> {
        let mut text = String::new();
        for piece in pieces {
            text += &match *piece {
                Piece::Text(text) => text.to_owned(),
                Piece::Parameter(name) => match self.parameters.get(name) {
                    Some(Value::String(text)) => text.clone(),
                    other => other.map(Value::to_string).unwrap_or_default(),
                },
                Piece::Secret(name) => self.bindings.secrets.get(name).cloned().unwrap_or_default(),
                Piece::BasePath(name) => base_path(self.id, name),
                Piece::InstanceId => self.id.to_string(),
                Piece::GpuCount => self.placement.gpus.len().to_string(),
            };
            if text.len() > LARGEST_TEXT || self.bytes + text.len() > LARGEST_WORKLOAD {
                return Err(Error::invalid(
                    "parameters",
                    "make one argument or variable over 96 KiB, or all over 512 KiB",
                ));
            }
        }
        self.bytes += text.len();
        Ok(text)
    }
}
