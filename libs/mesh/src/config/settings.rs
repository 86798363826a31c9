//! Gathers the settings from their sources, and words the errors so that no value shows.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, anyhow, bail};
use config::{Value, ValueKind};
use serde::de::DeserializeOwned;

/// `key = { from_file = "/path" }` stands for that file's trimmed text.
const FROM_FILE: &str = "from_file";

/// The settings as they were given, before they have a type.
pub struct Settings {
    tree: Value,
    /// The file behind each key that was read from one.
    files: BTreeMap<String, String>,
}

impl Settings {
    /// `flags` win over the other sources. Each is a key, such as `mesh.log`, and its value.
    pub fn read(file: Option<&Path>, flags: &[(&str, String)]) -> anyhow::Result<Self> {
        Self::resolve(merge(file, flags)?)
    }

    /// One section alone, so that the files which the others name need not exist.
    pub fn read_only(section: &str, file: Option<&Path>) -> anyhow::Result<Self> {
        let mut tree = merge(file, &[])?;
        if let ValueKind::Table(sections) = &mut tree.kind {
            sections.retain(|name, _| name == section);
        }
        Self::resolve(tree)
    }

    fn resolve(mut tree: Value) -> anyhow::Result<Self> {
        let mut files = BTreeMap::new();
        read_files("", &mut tree, &mut files)?;
        Ok(Self { tree, files })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        serde_path_to_error::deserialize(self.tree.clone()).map_err(|error| {
            let (key, problem) = (error.path().to_string(), error.inner().to_string());
            match self.files.get(&key) {
                Some(path) => {
                    let expected = problem.rsplit_once(", expected ");
                    let hint = expected.map(|(_, it)| format!(": expected {it}"));
                    let hint = hint.unwrap_or_default();
                    anyhow!("bad setting `{key}`: the text of {path} does not fit{hint}")
                }
                None if key == "." => anyhow!("bad settings: {}", without_value(problem)),
                None => anyhow!("bad setting `{key}`: {}", without_value(problem)),
            }
        })
    }

    /// `None` if the key is not given.
    pub fn switch(&self, key: &str) -> anyhow::Result<Option<bool>> {
        let given = key.split('.').try_fold(&self.tree, |value, name| match &value.kind {
            ValueKind::Table(table) => table.get(name),
            _ => None,
        });
        let given = given.map(|value| value.clone().into_bool()).transpose();
        given.map_err(|_| anyhow!("bad setting `{key}`: expected true or false"))
    }

    /// Every value that is text, by its key, such as `database.old_sealing_keys[0]`.
    pub fn texts(&self) -> BTreeMap<String, &str> {
        let (mut texts, mut pending) = (BTreeMap::new(), vec![(String::new(), &self.tree)]);
        while let Some((key, value)) = pending.pop() {
            match &value.kind {
                ValueKind::String(text) => drop(texts.insert(key, text.as_str())),
                ValueKind::Table(table) => {
                    pending.extend(table.iter().map(|(name, it)| (below(&key, name), it)));
                }
                ValueKind::Array(items) => {
                    pending.extend((0..).zip(items).map(|(n, it)| (format!("{key}[{n}]"), it)));
                }
                _ => {}
            }
        }
        texts
    }
}

fn merge(file: Option<&Path>, flags: &[(&str, String)]) -> anyhow::Result<Value> {
    let mut sources = config::Config::builder();
    for (key, value) in flags {
        sources = sources.set_override(key, value.as_str())?;
    }
    if let Some(path) = file {
        let text = fs::read_to_string(path)
            .with_context(|| format!("cannot read the settings in {}", path.display()))?;
        let text = text.trim_start_matches('\u{feff}');
        check_syntax(text).with_context(|| format!("{} is not valid TOML", path.display()))?;
        sources = sources.add_source(config::File::from_str(text, config::FileFormat::Toml));
    }
    let variables = config::Environment::with_prefix("GPUAAS").separator("__");
    Ok(sources.add_source(variables).build()?.cache)
}

fn read_files(
    key: &str,
    value: &mut Value,
    files: &mut BTreeMap<String, String>,
) -> anyhow::Result<()> {
    match &mut value.kind {
        ValueKind::Table(table) if table.contains_key(FROM_FILE) && !key.is_empty() => {
            let (Some(Value { kind: ValueKind::String(path), .. }), true) =
                (table.remove(FROM_FILE), table.is_empty())
            else {
                bail!("bad setting `{key}`: expected {{ {FROM_FILE} = \"PATH\" }} and no more");
            };
            let text = fs::read_to_string(&path)
                .with_context(|| format!("bad setting `{key}`: cannot read {path}"))?;
            value.kind = domain::text::trim(&text).into();
            files.insert(key.to_owned(), path);
        }
        ValueKind::Table(table) => {
            for (name, value) in table {
                read_files(&below(key, name), value, files)?;
            }
        }
        ValueKind::Array(items) => {
            for (index, value) in items.iter_mut().enumerate() {
                read_files(&format!("{key}[{index}]"), value, files)?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn below(key: &str, name: &str) -> String {
    if key.is_empty() { name.to_owned() } else { format!("{key}.{name}") }
}

/// Deserializers quote the text that they refuse, which may be a key or a URL with a password.
fn without_value(mut problem: String) -> String {
    // What is quoted here is the key.
    if problem.starts_with("missing") {
        return problem;
    }
    if let (Some(open), Some(close)) = (problem.find('"'), problem.rfind('"')) {
        problem.replace_range(open..=close, "(not shown)");
    }
    problem
}

/// The parser's own message quotes the line, which may hold a password.
fn check_syntax(text: &str) -> anyhow::Result<()> {
    let Err(error) = text.parse::<toml::Table>() else { return Ok(()) };
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    Err(anyhow!("line {}: {}", before.matches('\n').count() + 1, error.message()))
}
