//! Where a value stands in a document. It becomes text only when an error needs it.

use std::fmt;

use domain::{Error, quoted};

pub(super) enum Path<'a> {
    Body,
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl Path<'_> {
    pub(super) fn invalid(&self, problem: impl fmt::Display) -> Error {
        Error::invalid(&self.to_string(), problem)
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Body => f.write_str("body"),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
            Self::Key(parent, key) => {
                if !matches!(parent, Self::Body) {
                    write!(f, "{parent}.")?;
                }
                // The key may be the caller's own text, of any length and with any character.
                let plain = (1..=64).contains(&key.len())
                    && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
                if plain { f.write_str(key) } else { f.write_str(&quoted(key)) }
            }
        }
    }
}
