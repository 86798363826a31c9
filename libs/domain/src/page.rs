//! Paging by key, which neither skips nor repeats an item while others come and go.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use crate::{Error, Result};

const DEFAULT_SIZE: u32 = 100;
const MAX_SIZE: u32 = 1000;

#[derive(Clone, Debug)]
pub struct Page {
    size: u32,
    /// Fetch the items whose key is greater than this, in the keys' order. Empty at first.
    pub after: String,
    /// Only for the lists that offer it: fetch smaller keys, from the greatest down.
    pub reversed: bool,
}

impl Page {
    pub fn parse(page_size: u32, page_token: &str) -> Result<Self> {
        let size = match page_size {
            0 => DEFAULT_SIZE,
            1..=MAX_SIZE => page_size,
            _ => return Err(Error::invalid("page_size", format!("must be at most {MAX_SIZE}"))),
        };
        let after = URL_SAFE_NO_PAD
            .decode(page_token)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .filter(|key| !key.contains(char::is_control))
            .ok_or_else(|| Error::invalid("page_token", "is not a token from an earlier page"))?;
        Ok(Self { size, after, reversed: false })
    }

    #[must_use]
    pub fn reversed_if(self, reversed: bool) -> Self {
        Self { reversed, ..self }
    }

    /// For a reply that has no room for as many as were asked for.
    #[must_use]
    pub fn at_most(self, items: usize) -> Self {
        Self { size: self.size.min(items.try_into().unwrap_or(u32::MAX)).max(1), ..self }
    }

    /// How many items to fetch: one more than the page holds, to learn whether another follows.
    pub fn fetch_limit(&self) -> i64 {
        i64::from(self.size) + 1
    }

    /// Cuts what was fetched down to the page, and makes the next page's token.
    pub fn finish<T>(&self, mut items: Vec<T>, key: impl Fn(&T) -> String) -> (Vec<T>, String) {
        let more = items.len() > self.size as usize;
        items.truncate(self.size as usize);
        let token = items.last().filter(|_| more).map(|last| URL_SAFE_NO_PAD.encode(key(last)));
        (items, token.unwrap_or_default())
    }
}
