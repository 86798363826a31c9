//! JSON Schema, with errors that name the field.

use std::fmt::Write;

use boon::{
    CompileError, Compiler, ErrorKind, InstanceToken, SchemaIndex, Schemas, SchemeUrlLoader,
    ValidationError,
};
use domain::{Error, Result};
use serde_json::Value;

use super::document;

const LOCATION: &str = "urn:gpuaas:schema";

pub struct Schema(Schemas, SchemaIndex);

impl Schema {
    /// `field` is where the schema itself was given.
    pub fn compile(field: &str, schema: Value) -> Result<Self> {
        let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
        // The default one would read our files.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        compiler
            .add_resource(LOCATION, schema)
            .map_err(|error| Error::internal(error.to_string()))?;
        match compiler.compile(LOCATION, &mut schemas) {
            Ok(index) => Ok(Self(schemas, index)),
            Err(CompileError::ValidationError { src, .. }) => {
                Err(refusal(field, &Value::Null, &src))
            }
            Err(other) => Err(Error::invalid(
                field,
                format!("is no JSON Schema: {}", agent::one_line(&other.to_string(), 300)),
            )),
        }
    }

    pub fn check(&self, field: &str, value: &Value) -> Result<()> {
        self.0.validate(value, self.1).map_err(|error| refusal(field, value, &error))
    }
}

/// Of the first cause. It repeats no text of the value.
fn refusal(field: &str, value: &Value, mut error: &ValidationError<'_, '_>) -> Error {
    while let Some(cause) =
        error.causes.first().filter(|_| !matches!(error.kind, ErrorKind::PropertyName { .. }))
    {
        error = cause;
    }
    let mut path = field.to_owned();
    for token in &error.instance_location.tokens {
        let _ = match token {
            InstanceToken::Prop(name) => write!(path, ".{name}"),
            InstanceToken::Item(index) => write!(path, "[{index}]"),
        };
    }
    let (inner, problem) = match &error.kind {
        ErrorKind::Required { want } => (want.first().copied(), "is required".into()),
        ErrorKind::AdditionalProperties { got } => {
            (got.first().map(AsRef::as_ref), "unknown field".into())
        }
        ErrorKind::PropertyName { prop } => {
            let pattern =
                last_cause(error).map(|it| format!(": {}", describe(&it.kind))).unwrap_or_default();
            // The library does not say where the name is.
            let found = document::fields(field, value).into_iter().find(|(_, key, _)| key == prop);
            path = found.map_or_else(|| prop.clone(), |(path, ..)| path);
            (None, format!("is no valid name{pattern}"))
        }
        other => (None, describe(other)),
    };
    path.extend(inner.into_iter().flat_map(|name| [".", name]));
    Error::invalid(
        &agent::one_line(path.trim_start_matches('.'), 200),
        agent::one_line(&problem, 300),
    )
}

fn last_cause<'e, 's, 'v>(
    error: &'e ValidationError<'s, 'v>,
) -> Option<&'e ValidationError<'s, 'v>> {
    std::iter::successors(error.causes.first(), |it| it.causes.first()).last()
}

fn describe(kind: &ErrorKind<'_, '_>) -> String {
    match kind {
        ErrorKind::Pattern { want, .. } => format!("must match {want}"),
        ErrorKind::Format { want, .. } => format!("must be a valid {want}"),
        ErrorKind::Type { got, want } => {
            let want = Vec::from_iter(want.iter().map(|it| it.to_string())).join(" or ");
            format!("must be of type {want}, and is of type {got}")
        }
        other => other.to_string(),
    }
}
