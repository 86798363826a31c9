//! Finds out what the site must keep secret.

use std::{collections::BTreeSet, fs};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::devices::Devices;
use crate::site::Site;

const SECRET_SETTINGS: [&str; 6] =
    ["sealing_key", "api_key", "password", "token", "webhook_secret", "client_secret"];

/// Each with a name.
pub type Secrets = BTreeSet<(String, String)>;

/// What the settings, the key files and the deployed machines hold.
pub async fn collect(site: &Site, devices: &Devices) -> Result<Secrets> {
    let mut secrets = Secrets::new();
    for child in site.manifest.pids.keys() {
        if let Ok(settings) = site.settings(child) {
            from_settings(&settings, &mut secrets);
        }
    }
    for entry in fs::read_dir(site.dir.join("pki"))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "key") {
            // The first line of base64 is mostly a header that all keys of a kind share.
            let line = site.read(&path)?.lines().nth(2).map(str::to_owned);
            secrets.extend(line.map(|line| (format!("the key {}", path.display()), line)));
        }
    }
    for (id, _) in devices.machines.iter().filter(|(_, machine)| machine.disk_dirty) {
        let machine: Value = site.sim.get(&format!("/machines/{id}")).await?;
        let token = machine["user_data"].as_str().and_then(enrolment_token);
        secrets.extend(token.map(|token| (format!("the enrolment token on {id}"), token)));
    }
    Ok(secrets)
}

fn from_settings(table: &Value, secrets: &mut Secrets) {
    for (key, value) in table.as_object().into_iter().flatten() {
        match value.as_str() {
            Some(secret) if SECRET_SETTINGS.contains(&key.as_str()) => {
                // Of a MAAS key, only the last part is secret.
                let secret = secret.rsplit(':').next().unwrap_or(secret);
                secrets.insert((format!("the setting {key}"), secret.to_owned()));
            }
            _ => from_settings(value, secrets),
        }
    }
}

/// It lies in a JSON file, in base64, in a cloud-config that is one line of JSON.
fn enrolment_token(user_data: &str) -> Option<String> {
    let config: Value = user_data.lines().rev().find_map(|line| line.parse().ok())?;
    config["write_files"].as_array()?.iter().find_map(|file| {
        let content = STANDARD.decode(file["content"].as_str()?).ok()?;
        Some(serde_json::from_slice::<Value>(&content).ok()?["token"].as_str()?.to_owned())
    })
}
