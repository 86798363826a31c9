//! The app platform: the catalog, secrets, and instances with their members. No I/O.

mod artifact;
mod catalog;
mod deployment;
mod document;
mod instance;
mod manifest;
mod members;
mod operation;
mod rules;
mod schema;
mod secret;
mod template;
mod view;

use domain::{Error, Result};
use proto::common::v1::Json;
use serde_json::{Map, Value};

pub use self::{
    artifact::{Artifact, Repository, digest},
    catalog::{App, Entitlement, Version},
    deployment::{Bindings, Deployment},
    instance::{Host, Instance, Phase, Placement},
    manifest::{Manifest, SCHEMA},
    members::{Key, public_key},
    operation::{Action, Operation},
    secret::{Secret, SecretKind},
};

pub type Object = Map<String, Value>;

const LARGEST_OBJECT: usize = 16 << 10;

/// A request's free-form field.
pub fn object(field: &str, json: Option<Json>) -> Result<Object> {
    let Some(Json { text }) = json else { return Ok(Object::new()) };
    if text.len() > LARGEST_OBJECT {
        return Err(Error::invalid(field, "is larger than 16 KiB"));
    }
    serde_json::from_str(&text).map_err(|_| Error::invalid(field, "must be a JSON object"))
}

fn shown(value: &impl serde::Serialize) -> Option<Json> {
    serde_json::to_string(value).ok().map(|text| Json { text })
}

/// A person's words, for another person.
pub fn remark(field: &str, text: &str) -> Result<String> {
    let line = agent::one_line(text, usize::MAX);
    if line.chars().count() <= 1000 {
        Ok(line)
    } else {
        Err(Error::invalid(field, "is longer than 1,000 characters"))
    }
}

/// Stores a value as JSON text, since MongoDB gives a meaning to keys with a `$` or a dot.
mod as_text {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    pub fn serialize<S: Serializer>(value: &impl Serialize, out: S) -> Result<S::Ok, S::Error> {
        serde_json::to_string(value).map_err(ser::Error::custom)?.serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: de::DeserializeOwned>(
        input: D,
    ) -> Result<T, D::Error> {
        serde_json::from_str(&String::deserialize(input)?).map_err(de::Error::custom)
    }
}
