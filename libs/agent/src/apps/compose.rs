//! A workload as a Compose project. It is built as a tree, so no value can change its structure.

use std::collections::BTreeMap;

use domain::InstanceId;
use serde_json::{Map, Value, json};

use super::{Container, NO_NEW_PRIVILEGES, Storage, Workload, labels, part_name, project_name};

/// In JSON, which is YAML too.
pub fn render(id: &InstanceId, generation: u64, workload: &Workload) -> String {
    let services = workload
        .containers
        .iter()
        .map(|(name, it)| (name.clone(), service(id, generation, name, it)));
    let volumes =
        workload.containers.values().flat_map(|it| it.storage.values()).filter_map(|it| match it {
            Storage::Local(name) => Some((name.clone(), json!({"name": part_name(id, name)}))),
            Storage::Shared { .. } => None,
        });
    let project = json!({"name": project_name(id), "services": Map::from_iter(services), "volumes": Map::from_iter(volumes)});
    format!("{project:#}\n").chars().map(literal).collect()
}

fn service(id: &InstanceId, generation: u64, name: &str, container: &Container) -> Value {
    let secrets = container.secret_env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let volume = |(target, storage): (&String, &Storage)| match storage {
        Storage::Local(name) => json!({"type": "volume", "source": name, "target": target}),
        Storage::Shared { mount_point, read_only } => {
            json!({"type": "bind", "source": mount_point, "target": target, "read_only": read_only})
        }
    };
    let megabytes = |count: Option<u32>| count.map(|it| format!("{it}m"));
    let mut service = json!({
        "container_name": part_name(id, name),
        "image": container.image,
        "entrypoint": container.entrypoint.as_ref().map(|program| [program]),
        "command": Some(&container.args).filter(|args| !args.is_empty()),
        "environment": BTreeMap::from_iter(container.plain_env().chain(secrets)),
        "labels": BTreeMap::from(labels(id, generation, name)),
        "devices": Vec::from_iter(container.devices()),
        "ports": Vec::from_iter(container.published()),
        "volumes": Vec::from_iter(container.storage.iter().map(volume)),
        "depends_on": container.depends_on,
        "shm_size": megabytes(container.shared_memory_mb),
        "mem_limit": megabytes(container.memory_mb),
        "cpus": container.cpus,
        "restart": container.restart_policy(),
        "security_opt": [NO_NEW_PRIVILEGES],
    });
    if let Some(fields) = service.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    service
}

/// These occur only within strings. Compose would expand the first, and YAML refuses the others or
/// reads them as line breaks.
fn literal(character: char) -> String {
    match character {
        '$' => "$$".into(),
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(character))
        }
        other => other.into(),
    }
}
