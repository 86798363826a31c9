use domain::{Error, Result, quoted};
use proto::catalogue::{EVENT_TYPES, PREFIX};
use serde::{Deserialize, Serialize};

/// Which types of event someone wants: each a name, or the start of one and `*`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Types(Vec<String>);

impl Types {
    /// Refuses a pattern that matches no type, since a slip would otherwise be silence.
    pub fn parse(field: &str, patterns: &[String], default: &str) -> Result<Self> {
        let read = |text: &String| {
            let lower = text.trim().to_ascii_lowercase();
            let pattern = lower.strip_prefix(PREFIX).unwrap_or(&lower);
            if EVENT_TYPES.iter().any(|kind| matches(pattern, kind.name)) {
                return Ok(pattern.to_owned());
            }
            let known: Vec<_> = EVENT_TYPES.iter().map(|kind| kind.name).collect();
            let problem =
                format!("{} matches no type; the types are {}", quoted(text), known.join(", "));
            Err(Error::invalid(field, problem))
        };
        let mut patterns = patterns.iter().map(read).collect::<Result<Vec<_>>>()?;
        patterns.sort();
        patterns.dedup();
        Ok(Self(if patterns.is_empty() { vec![default.to_owned()] } else { patterns }))
    }

    pub fn include(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| matches(pattern, name))
    }

    pub fn patterns(&self) -> Vec<String> {
        self.0.clone()
    }

    /// `None` for every type.
    pub fn names(&self) -> Option<Vec<&'static str>> {
        let names = EVENT_TYPES.iter().map(|kind| kind.name).filter(|name| self.include(name));
        (!self.include("")).then(|| names.collect())
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}
