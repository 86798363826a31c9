//! What a query string or a form holds.

use std::{collections::BTreeMap, str::FromStr};

use chrono::NaiveDateTime;

use crate::{
    trouble::{Result, Trouble},
    ui::Word,
};

#[derive(Clone, Default)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    pub fn of(fields: &[(&str, &str)]) -> Self {
        Self(fields.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    /// As it was sent. Empty if it was not.
    pub fn raw(&self, name: &str) -> &str {
        self.0.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    /// Without the white space that pasting brings along.
    pub fn get(&self, name: &str) -> &str {
        self.raw(name).trim()
    }

    pub fn or<'a>(&'a self, name: &str, default: &'a str) -> &'a str {
        if self.has(name) { self.get(name) } else { default }
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| key == name)
    }

    pub fn text(&self, name: &str) -> String {
        self.get(name).to_owned()
    }

    pub fn all(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|(key, _)| key == name).map(|(_, value)| value.clone()).collect()
    }

    /// The lines of a text area that are not blank.
    pub fn lines(&self, name: &str) -> Vec<String> {
        self.get(name).lines().map(str::trim).filter(|it| !it.is_empty()).map(Into::into).collect()
    }

    /// A text area of `KEY=VALUE` lines.
    pub fn pairs(&self, name: &str) -> Result<BTreeMap<String, String>> {
        let pair = |line: String| match line.split_once('=') {
            Some((key, value)) => Ok((key.trim().to_owned(), value.trim().to_owned())),
            None => Err(Trouble::Input(format!("{name}: “{line}” is not KEY=VALUE"))),
        };
        self.lines(name).into_iter().map(pair).collect()
    }

    /// `None` if it was left empty.
    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let text = self.get(name);
        let bad = |_| Trouble::Input(format!("{name}: “{text}” is not a number that fits here"));
        (!text.is_empty()).then(|| text.parse().map_err(bad)).transpose()
    }

    /// A browser's date and time, which has no zone, as RFC 3339 in UTC. Anything else stays as it is.
    pub fn time(&self, name: &str) -> String {
        let text = self.get(name);
        let read = |format| NaiveDateTime::parse_from_str(text, format).ok();
        let time = read("%Y-%m-%dT%H:%M").or_else(|| read("%Y-%m-%dT%H:%M:%S"));
        time.map_or_else(|| text.to_owned(), |time| time.and_utc().to_rfc3339())
    }

    /// The number of an enum's value, which is 0 for none.
    pub fn choice<T: Word>(&self, name: &str) -> i32 {
        T::all()
            .find(|it| it.word().eq_ignore_ascii_case(self.get(name)))
            .unwrap_or_default()
            .into()
    }

    pub fn without(&self, name: &str) -> Self {
        Self(self.0.iter().filter(|(key, _)| key != name).cloned().collect())
    }

    /// As a query string, with one field changed. An empty value removes it.
    pub fn with(&self, name: &str, value: &str) -> String {
        let others = self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        query(&Vec::from_iter(others.filter(|(key, _)| *key != name).chain([(name, value)])))
    }
}

/// A query string with its `?`, and without what is empty.
pub fn query(fields: &[(&str, &str)]) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    format!(
        "?{}",
        query.extend_pairs(fields.iter().filter(|(_, value)| !value.is_empty())).finish()
    )
}
