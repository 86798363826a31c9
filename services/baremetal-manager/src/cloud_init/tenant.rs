//! Checks a tenant's cloud-init data. No error quotes it, since it may hold secrets.
//!
//! The tenant will have root, and can stop the agent later. This keeps it from doing so by mistake.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use domain::{Code, Error, Result};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

const FIELD: &str = "user_data";
const MAX_BYTES: usize = 64 * 1024;
/// These decide whether our part is merged in, and whether it is acted on.
const RESERVED_KEYS: [&str; 5] = [
    "merge_how",
    "merge_type",
    "cloud_init_modules",
    "cloud_config_modules",
    "cloud_final_modules",
];
const RESERVED_PATHS: [&str; 7] = [
    "/etc/gpuaas",
    "/var/lib/gpuaas",
    "/usr/local/bin/gpuaas-agent",
    "/etc/systemd/system/gpuaas-agent.service",
    "/etc/systemd/system/gpuaas-agent.service.d",
    "/etc/systemd/system/gpuaas-workloads.target",
    super::NETPLAN,
];

/// The keys that ours are merged with. Anything but a list would take the place of ours.
#[derive(Deserialize)]
struct Shared {
    write_files: Option<Vec<File>>,
    ssh_authorized_keys: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
struct File {
    path: PathBuf,
}

/// Returns the text as cloud-init needs it, or `None` if there is none.
pub fn check(text: &str) -> Result<Option<String>> {
    if text.len() > MAX_BYTES {
        let detail = format!("{FIELD}: at most {} KiB are allowed", MAX_BYTES / 1024);
        return Err(Error::new(Code::TooLarge, detail));
    }
    // As an editor on Windows saves it, cloud-init would not recognise the first line.
    let text = text.trim_start_matches('\u{feff}').trim_start().replace("\r\n", "\n");
    match text.lines().next().map(str::trim_end) {
        None => return Ok(None),
        Some("#cloud-config") => check_cloud_config(&text)?,
        Some(first) if first.starts_with("#!") => {}
        Some(_) => {
            return Err(Error::invalid(FIELD, "must start with \"#cloud-config\" or \"#!\""));
        }
    }
    Ok(Some(text))
}

fn check_cloud_config(text: &str) -> Result<()> {
    let keys: Option<BTreeMap<String, IgnoredAny>> =
        read(text, "is not a YAML mapping with unique keys")?;
    let Some(keys) = keys else { return Ok(()) };
    if let Some(key) = RESERVED_KEYS.iter().find(|&&key| keys.contains_key(key)) {
        return Err(Error::invalid(
            FIELD,
            format!("must not set `{key}`, which the node's agent needs"),
        ));
    }
    let lists =
        "needs lists for `ssh_authorized_keys` and `write_files`, and a `path` for each file";
    let Shared { write_files, ssh_authorized_keys } = read(text, lists)?;
    let read = [
        ("write_files", write_files.is_some()),
        ("ssh_authorized_keys", ssh_authorized_keys.is_some()),
    ];
    if let Some((key, _)) = read.iter().find(|(key, is_list)| keys.contains_key(*key) && !is_list) {
        return Err(Error::invalid(FIELD, format!("`{key}` must be a list, or be left out")));
    }
    let paths: Vec<_> = write_files.iter().flatten().map(|file| resolved(&file.path)).collect();
    match RESERVED_PATHS.iter().find(|ours| paths.iter().any(|path| path.starts_with(ours))) {
        Some(ours) => Err(Error::invalid(
            FIELD,
            format!("must not write to {ours}, which the node's agent needs"),
        )),
        None => Ok(()),
    }
}

fn read<T: DeserializeOwned>(text: &str, problem: &str) -> Result<T> {
    serde_saphyr::from_str(text).map_err(|error| match error.location() {
        Some(at) => Error::invalid(
            FIELD,
            format!("{problem}; see line {}, column {}", at.line(), at.column()),
        ),
        None => Error::invalid(FIELD, problem),
    })
}

fn resolved(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::ParentDir => drop(resolved.pop()),
            Component::Normal(name) => resolved.push(name),
            _ => {}
        }
    }
    resolved
}
