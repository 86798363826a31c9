//! The little of cloud-init that a simulated machine needs: files to write, and SSH keys.
//!
//! Only `#cloud-config` parts written as JSON are understood. Other parts are passed over.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CloudConfig {
    pub ssh_authorized_keys: Vec<String>,
    write_files: Vec<File>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    path: String,
    encoding: String,
    content: String,
}

impl CloudConfig {
    /// Merges the parts of a MIME document, in order.
    pub fn parse(user_data: &str) -> Self {
        let mut merged = Self::default();
        for part in cloud_config_parts(&user_data.replace("\r\n", "\n")) {
            let json = part.strip_prefix("#cloud-config\n");
            if let Some(config) = json.and_then(|json| serde_json::from_str::<Self>(json).ok()) {
                merged.ssh_authorized_keys.extend(config.ssh_authorized_keys);
                merged.write_files.extend(config.write_files);
            }
        }
        merged
    }

    /// Every file that is written, as text, by path.
    pub fn files(&self) -> BTreeMap<&str, String> {
        let text = |path| Some((path, String::from_utf8_lossy(&self.file(path)?).into_owned()));
        self.write_files.iter().filter_map(|file| text(file.path.as_str())).collect()
    }

    /// What was last written to `path`.
    pub fn file(&self, path: &str) -> Option<Vec<u8>> {
        let file = self.write_files.iter().rfind(|file| file.path == path)?;
        match file.encoding.as_str() {
            "b64" | "base64" => decode(&file.content),
            _ => Some(file.content.clone().into_bytes()),
        }
    }
}

fn cloud_config_parts(document: &str) -> Vec<String> {
    let Some((entity, boundary)) = Entity::parse(document).and_then(|entity| {
        let boundary = entity.boundary()?;
        Some((entity, boundary))
    }) else {
        return vec![document.to_owned()];
    };
    format!("\n{}", entity.body)
        .split(&format!("\n--{boundary}"))
        .skip(1)
        .filter_map(|part| Entity::parse(part.strip_prefix('\n')?))
        .filter(|part| part.header("content-type").starts_with("text/cloud-config"))
        .filter_map(|part| part.text())
        .collect()
}

/// MIME headers and the body that follows them.
struct Entity<'a> {
    headers: String,
    body: &'a str,
}

impl<'a> Entity<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (headers, body) = text.split_once("\n\n")?;
        Some(Self { headers: headers.replace("\n ", " ").replace("\n\t", " "), body })
    }

    fn header(&self, wanted: &str) -> &str {
        let mut headers = self.headers.lines().filter_map(|line| line.split_once(':'));
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map_or("", |(_, v)| v.trim())
    }

    fn boundary(&self) -> Option<String> {
        let parameters = self.header("content-type").strip_prefix("multipart/")?;
        let boundary = parameters.split(';').find_map(|p| p.trim().strip_prefix("boundary="))?;
        Some(boundary.trim_matches('"').to_owned())
    }

    fn text(&self) -> Option<String> {
        if self.header("content-transfer-encoding").eq_ignore_ascii_case("base64") {
            String::from_utf8(decode(self.body)?).ok()
        } else {
            Some(self.body.to_owned())
        }
    }
}

/// Decodes base64 that may be wrapped over several lines.
pub fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.split_ascii_whitespace().collect::<String>()).ok()
}
