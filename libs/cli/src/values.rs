//! The kinds of value that flags and files share.

use std::{fmt::Debug, time::Duration};

use anyhow::{Context, Result};
use chrono::{SecondsFormat, Utc};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use heck::ToKebabCase;
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::Value;

use crate::resource::some_of;

/// Reads `KEY=VALUE`.
pub fn pair(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Turns a span such as `2h` into the time that long ago. The API reads every other form.
pub fn time(text: &str) -> Result<String> {
    let Some(span) = humantime::parse_duration(text).ok().filter(|span| !span.is_zero()) else {
        return Ok(text.to_owned());
    };
    let then = Utc::now().checked_sub_signed(chrono::Duration::from_std(span)?);
    Ok(then.context("that is too long ago")?.to_rfc3339_opts(SecondsFormat::Secs, true))
}

pub fn span(text: &str) -> Result<Duration> {
    humantime::parse_duration(text).ok().context("expected a span such as 90s, 15m or 2h")
}

pub fn seconds(text: &str) -> Result<u32> {
    span(text)?.as_secs().try_into().ok().context("that is too long")
}

/// JSON, or else text.
pub fn typed(text: &str) -> Value {
    text.parse().unwrap_or_else(|_| text.into())
}

/// As in the API, a GB is 2³⁰ bytes and a TB is 1,024 of them.
pub fn gigabytes(text: &str) -> Result<u64> {
    let (count, unit) =
        text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit.trim().to_lowercase().as_str() {
        "" | "g" | "gb" | "gi" | "gib" => Some(1),
        "t" | "tb" | "ti" | "tib" => Some(1 << 10),
        "p" | "pb" | "pi" | "pib" => Some(1 << 20),
        _ => None,
    };
    let size = unit.and_then(|unit: u64| unit.checked_mul(count.parse().ok()?));
    size.context("expected a whole number of GB or TB, such as 500GB")
}

/// One of the contract's enums. People write its values in any case, and with hyphens.
pub trait Choice: TryFrom<i32> + Into<i32> + Debug + Clone + Send + Sync + 'static {
    /// Zero is left out, since it means that nothing was chosen.
    fn all() -> impl Iterator<Item = (String, Self)> {
        let values = (1..).map_while(|number| Self::try_from(number).ok());
        values.map(|value| (format!("{value:?}").to_kebab_case(), value))
    }

    fn named(word: &str) -> Option<Self> {
        let word = word.to_lowercase().replace('_', "-");
        Self::all().find(|(name, _)| *name == word).map(|(_, value)| value)
    }
}

impl<E: TryFrom<i32> + Into<i32> + Debug + Clone + Send + Sync + 'static> Choice for E {}

/// Reads a flag's value into its number, as a request holds it.
pub fn word<E: Choice>() -> impl TypedValueParser<Value = i32> {
    // clap keeps its possible values for as long as the process runs.
    PossibleValuesParser::new(E::all().map(|(word, _)| &*word.leak()))
        .map(|word| E::named(&word).map_or(0, Into::into))
}

/// Reads a file's value.
pub fn choice<'de, E: Choice, D: Deserializer<'de>>(input: D) -> Result<E, D::Error> {
    let word = String::deserialize(input)?;
    E::named(&word).ok_or_else(|| {
        let words = Vec::from_iter(E::all().map(|(word, _)| word));
        let words = some_of(&Vec::from_iter(words.iter().map(String::as_str)));
        D::Error::custom(format!("{word:?} is not {words}"))
    })
}
