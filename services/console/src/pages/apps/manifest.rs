//! What a launch form needs of a manifest, and its parameters as fields and back.

use std::collections::BTreeMap;

use maud::Markup;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    fields::Fields,
    trouble::{Result, Trouble},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub description: String,
    pub resources: Resources,
    pub storage: BTreeMap<String, Slot>,
    pub secrets: BTreeMap<String, Slot>,
    pub execution: Option<Value>,
    /// A JSON Schema.
    parameters: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub gpus: Gpus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Gpus {
    pub min: u32,
    pub max: u32,
    pub default: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Slot {
    pub description: String,
    pub required: bool,
}

pub struct Parameter<'a> {
    name: &'a str,
    schema: &'a Value,
    is_required: bool,
}

/// The control that suits a schema.
enum Control {
    Choice(Vec<Value>),
    Text,
    Integer,
    /// Anything else is typed as JSON.
    Json,
}

impl Manifest {
    /// The required ones come first.
    pub fn parameters(&self) -> Vec<Parameter<'_>> {
        let required = self.parameters["required"].as_array();
        let properties = self.parameters["properties"].as_object().into_iter().flatten();
        let mut all = Vec::from_iter(properties.map(|(name, schema)| Parameter {
            name,
            schema,
            is_required: required.is_some_and(|names| names.iter().any(|it| it == name)),
        }));
        all.sort_by_key(|it| !it.is_required);
        all
    }

    /// What was left empty is left out, and so gets its default. The API checks the rest.
    pub fn values(&self, sent: &Fields) -> Result<Map<String, Value>> {
        let given = self.parameters().into_iter().filter(|it| !sent.get(&it.key()).is_empty());
        given.map(|it| Ok((it.name.to_owned(), it.value(sent)?))).collect()
    }
}

impl Parameter<'_> {
    /// No parameter can take the name of one of the form's own fields.
    fn key(&self) -> String {
        format!("parameter.{}", self.name)
    }

    fn label(&self) -> &str {
        self.schema["title"].as_str().unwrap_or(self.name)
    }

    fn control(&self) -> Control {
        match (self.schema["enum"].as_array(), self.schema["type"].as_str()) {
            (Some(values), _) => Control::Choice(values.clone()),
            (_, Some("boolean")) => Control::Choice(vec![true.into(), false.into()]),
            (_, Some("string")) => Control::Text,
            (_, Some("integer")) => Control::Integer,
            _ => Control::Json,
        }
    }

    pub fn field(&self, sent: &Fields) -> Markup {
        let (key, control, schema) = (self.key(), self.control(), self.schema);
        let default = match (&schema["default"], &control) {
            (Value::Null, _) => String::new(),
            (Value::String(text), Control::Text) => text.clone(),
            (other, _) => other.to_string(),
        };
        let hint = schema["description"].as_str().unwrap_or_default();
        let field = sent
            .field(&key, self.label())
            .hint(hint)
            .default(&default)
            .required_if(self.is_required);
        match control {
            Control::Choice(values) => {
                let options = values.iter().map(|value| (value.to_string(), option_label(value)));
                if default.is_empty() {
                    field.select_or("Not set", options)
                } else {
                    field.select(options)
                }
            }
            Control::Text => field.text(),
            Control::Integer => {
                field.number(schema["minimum"].as_i64(), schema["maximum"].as_i64())
            }
            Control::Json if schema["type"] == "number" => field.text(),
            Control::Json => field.hint(format!("{hint} Write it as JSON.").trim()).lines(),
        }
    }

    fn value(&self, sent: &Fields) -> Result<Value> {
        let text = sent.get(&self.key());
        match self.control() {
            Control::Text => Ok(text.into()),
            _ => text.parse().map_err(|error| {
                Trouble::Input(format!("{}: this is not JSON: {error}", self.label()))
            }),
        }
    }
}

fn option_label(value: &Value) -> String {
    match value {
        Value::Bool(true) => "Yes".into(),
        Value::Bool(false) => "No".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
