//! Searches text for secrets, however they were encoded on the way.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

/// Each secret's name and spellings, filed under the first two bytes: logs run to many megabytes.
pub struct Needles<'a>(Vec<Vec<(&'a str, String)>>);

impl<'a> Needles<'a> {
    pub fn new(secrets: impl Iterator<Item = &'a (String, String)>) -> Self {
        let mut index = vec![Vec::new(); 1 << 16];
        for (name, secret) in secrets {
            for spelling in spellings(secret).filter(|spelling| spelling.len() >= 2) {
                index[slot(spelling.as_bytes())].push((name.as_str(), spelling));
            }
        }
        Self(index)
    }

    /// The name of each secret in the text, as often as it occurs.
    pub fn find(&self, text: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let (mut names, mut rest) = (Vec::new(), text.as_bytes());
        while let [_, _, ..] = rest {
            for (name, spelling) in &self.0[slot(rest)] {
                if rest.starts_with(spelling.as_bytes()) {
                    names.push(*name);
                }
            }
            rest = &rest[1..];
        }
        names.into_iter()
    }
}

fn slot(bytes: &[u8]) -> usize {
    usize::from(bytes[0]) << 8 | usize::from(bytes[1])
}

/// As it is, in hexadecimal, as a list of bytes, and in base64 from each of three offsets.
fn spellings(secret: &str) -> impl Iterator<Item = String> {
    let bytes = secret.as_bytes();
    let listed = format!("{bytes:?}").trim_matches(['[', ']']).to_owned();
    let base64 = (0..3).filter_map(|skip| {
        Some(STANDARD_NO_PAD.encode(bytes.get(skip..)?.as_chunks::<3>().0.as_flattened()))
    });
    [secret.to_owned(), hex::encode(bytes), listed.replace(' ', ""), listed]
        .into_iter()
        .chain(base64)
}
