//! Checks on the free text of requests.

use domain::{Error, Result};

const MAX_CHARS: usize = 200;

pub(crate) fn name(field: &str, text: &str) -> Result<String> {
    if text.trim().is_empty() || text.chars().count() > MAX_CHARS || text.contains(char::is_control)
    {
        let allowed = format!("must be 1 to {MAX_CHARS} printable characters, not all blank");
        return Err(Error::invalid(field, allowed));
    }
    Ok(text.to_owned())
}

pub(crate) fn optional(field: &str, text: &str) -> Result<String> {
    if text.is_empty() { Ok(String::new()) } else { name(field, text) }
}

pub(crate) fn or<'a>(given: &'a str, default: &'a str) -> &'a str {
    if given.is_empty() { default } else { given }
}
