//! Placeholders such as `{{ parameters.model }}`. They are filled in one pass, within one text.

use domain::quoted;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    Text(&'a str),
    Parameter(&'a str),
    Secret(&'a str),
    /// Of this endpoint.
    BasePath(&'a str),
    InstanceId,
    GpuCount,
}

const KNOWN: &str = "parameters.NAME, secrets.NAME, endpoints.NAME.base_path, instance.id, instance.gpus, and \"{{\" for the braces themselves";

/// An error is the problem, for whoever knows the field.
pub fn parse(mut text: &str) -> Result<Vec<Piece<'_>>, String> {
    let mut pieces = Vec::new();
    while let Some((before, rest)) = text.split_once("{{") {
        let (name, after) = rest.split_once("}}").ok_or("has a {{ that is not closed")?;
        let placeholder = match Vec::from_iter(name.trim().split('.'))[..] {
            [r#""{{""#] => Piece::Text("{{"),
            ["parameters", name] => Piece::Parameter(name),
            ["secrets", name] => Piece::Secret(name),
            ["endpoints", name, "base_path"] => Piece::BasePath(name),
            ["instance", "id"] => Piece::InstanceId,
            ["instance", "gpus"] => Piece::GpuCount,
            _ => {
                return Err(format!(
                    "{} is no placeholder; there are {KNOWN}",
                    quoted(name.trim())
                ));
            }
        };
        pieces.extend([Piece::Text(before), placeholder]);
        text = after;
    }
    pieces.push(Piece::Text(text));
    Ok(pieces)
}
