//! What a manifest must keep to beyond its schema.

use std::collections::BTreeSet;

use agent::apps::{Renderer, VISIBLE_DEVICES};
use domain::{Error, Result};
use serde_json::Value;

use super::{
    artifact, document,
    manifest::{Execution, Gpus, Manifest, Service, find, unknown},
    schema::Schema,
    template::{self, Piece},
};

const RAW_COMPOSE: &str =
    "raw Compose is not accepted; describe the services under execution.services, and we render it";
const HOST_PATH: &str = "a host path is not allowed; name a storage of the manifest, and give its path in the container";
const PRIVILEGED: &str =
    "a container gets no privileges, no device but its GPUs, and no namespace of the host";
const CREDENTIALS: &str =
    "registry credentials are not accepted; log the node's container engine in to the registry";
/// Each can take megabytes once it is compiled.
const MOST_PATTERNS: usize = 32;

/// The schema refuses these too, but could not say what to do instead.
pub fn refuse_the_forbidden(tree: &Value) -> Result<()> {
    for (path, key, value) in document::fields("", tree) {
        let problem = match (&Vec::from_iter(path.split('.'))[..], key) {
            (["parameters", .., "properties", _], name) => {
                refuse_credentials(&path, name)?;
                continue;
            }
            _ if value.as_str().is_some_and(|text| text.contains('\0')) => {
                "must not contain a NUL character"
            }
            (
                ["parameters", ..],
                "$ref" | "$dynamicRef" | "$recursiveRef" | "patternProperties",
            ) => "is not supported here",
            (
                [_] | ["execution", _],
                "compose" | "compose_file" | "compose_yaml" | "docker_compose",
            )
            | (["services"], _) => RAW_COMPOSE,
            (["execution", "services", _, _], "image" | "build" | "extends") => {
                "name an entry of `artifacts` under `artifact` instead"
            }
            (
                ["execution", "services", _, _],
                "volumes" | "volumes_from" | "binds" | "env_file",
            )
            | (
                ["storage", _, _] | ["execution", "services", _, _],
                "host_path" | "hostPath" | "source",
            ) => HOST_PATH,
            (["storage", _] | ["execution", "services", _, "mounts", ..], name)
                if name.contains('/') =>
            {
                HOST_PATH
            }
            (
                ["execution", "services", _, _],
                "privileged" | "cap_add" | "devices" | "security_opt",
            )
            | (["execution", "services", _, _], "network_mode" | "pid" | "ipc" | "userns_mode") => {
                PRIVILEGED
            }
            ([_] | ["execution", _] | ["execution", "services", _, _], name)
                if is_credential(name) =>
            {
                CREDENTIALS
            }
            _ => continue,
        };
        return Err(Error::invalid(&agent::one_line(&path, 200), problem));
    }
    Ok(())
}

pub fn refuse_credentials(field: &str, name: &str) -> Result<()> {
    if is_credential(name) {
        Err(Error::invalid(&agent::one_line(field, 200), CREDENTIALS))
    } else {
        Ok(())
    }
}

fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '-', '.'], "");
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let is_login = has(&["password", "credential", "authconfig"])
        || ["token", "auth", "secret", "username"].iter().any(|word| name.ends_with(word));
    has(&["pullsecret", "dockerconfig"]) || has(&["registry", "docker"]) && is_login
}

pub fn check(manifest: &Manifest) -> Result<()> {
    let parameters = manifest.parameters.clone().into();
    if document::fields("", &parameters).iter().filter(|(_, key, _)| *key == "pattern").count()
        > MOST_PATTERNS
    {
        return Err(Error::invalid(
            "parameters",
            format!("has more than {MOST_PATTERNS} patterns"),
        ));
    }
    manifest.parameter_schema()?;
    for (name, schema) in manifest.properties() {
        if let Some(default) = schema.get("default") {
            let field = format!("parameters.properties.{name}");
            Schema::compile(&field, schema.clone())?.check(&format!("{field}.default"), default)?;
        }
    }
    for (name, image) in &manifest.artifacts {
        artifact::check_image(&format!("artifacts.{name}"), image)?;
    }
    let Gpus { min, max, default } = manifest.resources.gpus;
    if !(min..=max).contains(&default.unwrap_or(min)) {
        return Err(Error::invalid("resources.gpus", "min, default and max must be in this order"));
    }
    if max > 0 && !manifest.services().any(|(_, service)| service.gpus) {
        return Err(Error::invalid("resources.gpus", "no service has `gpus: true`"));
    }
    for (name, endpoint) in &manifest.endpoints {
        if !manifest.services().any(|(service, _)| *service == endpoint.service) {
            let services = manifest.services().map(|(name, _)| name);
            return Err(unknown(&format!("endpoints.{name}.service"), &endpoint.service, services));
        }
    }
    match &manifest.execution {
        None if manifest.member_roles.is_empty() => {
            Err(Error::invalid("execution", "is required, unless there are member_roles"))
        }
        None => Ok(()),
        Some(execution) => check_execution(manifest, execution),
    }
}

fn check_execution(
    manifest: &Manifest,
    Execution { renderer, services }: &Execution,
) -> Result<()> {
    if *renderer == Renderer::Container && services.len() > 1 {
        return Err(Error::invalid("execution.renderer", "several services need `compose`"));
    }
    for (name, service) in services {
        let field = format!("execution.services.{name}");
        check_service(manifest, &field, service)?;
        service
            .depends_on
            .iter()
            .try_for_each(|it| find(&format!("{field}.depends_on"), it, services).map(drop))?;
    }
    let mut started = BTreeSet::new();
    for _ in services {
        let can_start = |it: &Service| it.depends_on.iter().all(|it| started.contains(it));
        let next =
            Vec::from_iter(services.iter().filter(|(_, it)| can_start(it)).map(|(name, _)| name));
        started.extend(next);
    }
    match services.keys().find(|name| !started.contains(name)) {
        Some(name) => Err(Error::invalid(
            &format!("execution.services.{name}.depends_on"),
            "leads in a circle",
        )),
        None => Ok(()),
    }
}

fn check_service(manifest: &Manifest, field: &str, service: &Service) -> Result<()> {
    find(&format!("{field}.artifact"), &service.artifact, &manifest.artifacts)?;
    let mut targets = BTreeSet::new();
    for (name, target) in &service.mounts {
        let field = format!("{field}.mounts.{name}");
        find(&field, name, &manifest.storage)?;
        let is_plain = |part: &str| {
            !["", ".", ".."].contains(&part)
                && part.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
        };
        if target.contains(':') {
            return Err(Error::invalid(&field, HOST_PATH));
        }
        if !target.strip_prefix('/').is_some_and(|it| it.split('/').all(is_plain))
            || !targets.insert(target)
        {
            return Err(Error::invalid(
                &field,
                "must be an absolute path of its own, of letters, digits, '.', '_' and '-'",
            ));
        }
    }
    for (index, text) in service.args.iter().enumerate() {
        check_text(manifest, &format!("{field}.args[{index}]"), text, false)?;
    }
    for (name, text) in &service.env {
        let field = format!("{field}.env.{name}");
        if name == VISIBLE_DEVICES {
            return Err(Error::invalid(&field, "is ours to set; use `gpus: true`"));
        }
        check_text(manifest, &field, text, true)?;
    }
    Ok(())
}

fn check_text(manifest: &Manifest, field: &str, text: &str, takes_secrets: bool) -> Result<()> {
    if text.contains('\0') {
        return Err(Error::invalid(field, "must not contain a NUL character"));
    }
    for piece in template::parse(text).map_err(|problem| Error::invalid(field, problem))? {
        match piece {
            Piece::Parameter(name) => check_always_set(manifest, field, name)?,
            Piece::Secret(name) if takes_secrets => _ = find(field, name, &manifest.secrets)?,
            Piece::Secret(_) => {
                return Err(Error::invalid(
                    field,
                    "an argument is public on the node; put the secret in env",
                ));
            }
            Piece::BasePath(name) => _ = find(field, name, &manifest.endpoints)?,
            Piece::Text(_) | Piece::InstanceId | Piece::GpuCount => {}
        }
    }
    Ok(())
}

/// So that leaving a parameter out changes no more than giving it does.
fn check_always_set(manifest: &Manifest, field: &str, name: &str) -> Result<()> {
    let Some((_, schema)) = manifest.properties().find(|(known, _)| *known == name) else {
        return Err(unknown(field, name, manifest.properties().map(|(name, _)| name)));
    };
    let required = manifest.parameters.get("required").and_then(Value::as_array);
    if schema.get("default").is_some()
        || required.is_some_and(|all| all.iter().any(|it| it == name))
    {
        return Ok(());
    }
    Err(Error::invalid(field, format!("the parameter {name} must be required, or have a default")))
}
