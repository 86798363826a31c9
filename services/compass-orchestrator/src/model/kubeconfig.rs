//! Reading a kubeconfig that nobody vouches for, and writing one. An error never quotes it.

use base64::{Engine, engine::general_purpose::STANDARD};
use domain::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

const FIELD: &str = "kubeconfig_secret";
const LONGEST: usize = 256 << 10;
/// Whoever uses the kubeconfig would run a program, or hand over one of their own files.
const PLUGINS: [&str; 2] = ["exec", "auth-provider"];
const FILES: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];

/// How a user reaches the API server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub url: String,
    /// The kubeconfig's other settings for it that we pass on.
    settings: serde_json::Map<String, Value>,
}

impl Server {
    /// Also gives the file's text, since it may come in base64.
    pub fn of_kubeconfig(given: &str) -> Result<(Self, String)> {
        if given.len() > LONGEST {
            return Err(Error::invalid(FIELD, "is larger than 256 KiB"));
        }
        let text =
            decode(given).and_then(|bytes| text_of(&bytes)).unwrap_or_else(|| given.to_owned());
        let text = text.trim_start_matches('\u{feff}');
        let file: Value = serde_saphyr::from_str(text).map_err(|error| {
            let place = error.location().map(|at| format!("; see line {}", at.line()));
            Error::invalid(FIELD, format!("is neither YAML nor JSON{}", place.unwrap_or_default()))
        })?;
        check_self_contained(&file)?;

        let entries = |list: &str| file[list].as_array().map(Vec::as_slice).unwrap_or_default();
        let named = |list, name: &Value| match entries(list) {
            [only] => Some(only),
            several => several.iter().find(|it| it["name"] == *name),
        };
        let context = named("contexts", &file["current-context"]).unwrap_or(&Value::Null);
        let cluster = named("clusters", &context["context"]["cluster"]).map(|it| &it["cluster"]);
        let cluster = cluster.ok_or_else(|| {
            Error::invalid(FIELD, "is no kubeconfig, or its current-context names no cluster")
        })?;
        let url = cluster["server"].as_str().and_then(|url| Url::parse(url).ok());
        let url = url.filter(|url| {
            url.scheme() == "https" && !url.authority().contains('@') && url.query().is_none()
        });
        let url = url.filter(|url| url.as_str().len() <= 512);
        let url = url.ok_or_else(|| {
            Error::invalid(
                FIELD,
                "its server must be an https:// URL without credentials or a query",
            )
        })?;

        let passed = ["certificate-authority-data", "tls-server-name", "insecure-skip-tls-verify"];
        let setting = |key: &str| {
            Some((
                key.to_owned(),
                cluster.get(key).filter(|it| it.is_string() || it.is_boolean())?.clone(),
            ))
        };
        let server = Self {
            url: url.as_str().trim_end_matches('/').into(),
            settings: passed.into_iter().filter_map(setting).collect(),
        };
        Ok((server, text.to_owned()))
    }

    /// What a joining node pins: the digest of the CA's public key, and not of its certificate.
    pub fn ca_hash(&self) -> Option<String> {
        let pem =
            String::from_utf8(decode(self.settings.get("certificate-authority-data")?.as_str()?)?)
                .ok()?;
        Some(format!("sha256:{}", pki::Leaf::from_pem(&pem).ok()?.key))
    }

    /// In YAML, with each value written as JSON.
    pub fn kubeconfig(&self, name: &str, token: &str) -> String {
        let [name, url, token] = [name, &self.url, token].map(|text| json!(text));
        let settings: String =
            self.settings.iter().map(|(key, value)| format!("    {key}: {value}\n")).collect();
        format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: {name}\n\
             clusters:\n- name: {name}\n  cluster:\n    server: {url}\n{settings}\
             users:\n- name: {name}\n  user:\n    token: {token}\n\
             contexts:\n- name: {name}\n  context:\n    cluster: {name}\n    user: {name}\n"
        )
    }
}

/// Every entry counts, since the whole file is kept. Keys match in any case, as some readers do.
fn check_self_contained(value: &Value) -> Result<()> {
    let Value::Object(fields) = value else {
        return value.as_array().into_iter().flatten().try_for_each(check_self_contained);
    };
    for (key, value) in fields.iter().filter(|(_, value)| !value.is_null() && *value != "") {
        let among =
            |keys: &[&'static str]| keys.iter().copied().find(|it| it.eq_ignore_ascii_case(key));
        if let Some(key) = among(&PLUGINS) {
            return Err(Error::invalid(
                FIELD,
                format!("has an `{key}` plugin; give a token or an embedded client certificate"),
            ));
        }
        if let Some(key) = among(&FILES) {
            let remedy = "embed its content, as `kubectl config view --flatten` does";
            return Err(Error::invalid(FIELD, format!("`{key}` refers to a file; {remedy}")));
        }
        check_self_contained(value)?;
    }
    Ok(())
}

fn decode(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text.split_ascii_whitespace().collect::<String>()).ok()
}

/// PowerShell saves `kubectl config view > file` in UTF-16.
fn text_of(bytes: &[u8]) -> Option<String> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    (!is_damaged).then(|| text.into_owned())
}
