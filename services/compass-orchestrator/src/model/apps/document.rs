//! From a manifest's bytes, which nobody vouches for, to a tree of bounded size.

use domain::{Code, Error, Result, quoted};
use serde_json::Value;

const FIELD: &str = "manifest";
const LARGEST: usize = 64 << 10;
const DEEPEST: usize = 24;
/// Each is copied into the path of all that lies below it.
const LONGEST_KEY: usize = 256;
const MOST_ALIASES: usize = 64;
/// What aliases may add up to, so that they cannot multiply one another.
const MOST_REPLAYED: usize = 4096;
const MOST_TEXT: usize = 64 * LARGEST;

pub fn read(bytes: &[u8]) -> Result<Value> {
    let too_large = || {
        Error::new(Code::TooLarge, "manifest: is larger than 64 KiB, with its aliases written out")
    };
    // A byte order mark may say UTF-16, as PowerShell writes it.
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if is_damaged {
        return Err(Error::invalid(
            FIELD,
            "is not text in UTF-8, or in UTF-16 with a byte order mark",
        ));
    }
    if text.len() > LARGEST {
        return Err(too_large());
    }
    let text = text.replace("\r\n", "\n");
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: DEEPEST, max_aliases: MOST_ALIASES, max_total_scalar_bytes: MOST_TEXT },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MOST_REPLAYED },
        strict_booleans: true,
        with_snippet: false,
    };
    let tree: Value = serde_saphyr::from_str_with_options(&text, options).map_err(|error| {
        let (said, limits) =
            (error.to_string(), format!("{DEEPEST} levels and {MOST_ALIASES} aliases"));
        Error::invalid(
            FIELD,
            format!("is not YAML or JSON within {limits}: {}", agent::one_line(&said, 300)),
        )
    })?;
    if let Some(key) = long_key(&tree) {
        let problem = format!("the key {} is longer than {LONGEST_KEY} bytes", quoted(key));
        return Err(Error::invalid(FIELD, problem));
    }
    match &tree {
        Value::Object(_) if tree.to_string().len() <= LARGEST => Ok(tree),
        Value::Object(_) => Err(too_large()),
        _ => Err(Error::invalid(FIELD, "must be the request's body: a map, in YAML or JSON")),
    }
}

fn long_key(tree: &Value) -> Option<&str> {
    match tree {
        Value::Object(entries) => entries.iter().find_map(|(key, value)| {
            if key.len() > LONGEST_KEY { Some(key.as_str()) } else { long_key(value) }
        }),
        Value::Array(items) => items.iter().find_map(long_key),
        _ => None,
    }
}

/// Each key of a tree with its value and its whole path, outermost first.
pub fn fields<'a>(path: &str, tree: &'a Value) -> Vec<(String, &'a str, &'a Value)> {
    let within = |(key, value): (&'a String, &'a Value)| {
        let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
        [(path.clone(), key.as_str(), value)].into_iter().chain(fields(&path, value))
    };
    match tree {
        Value::Object(entries) => entries.iter().flat_map(within).collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(at, it)| fields(&format!("{path}[{at}]"), it))
            .collect(),
        _ => Vec::new(),
    }
}
