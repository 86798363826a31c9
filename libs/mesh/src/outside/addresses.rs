//! A device's management addresses. Calls stay with one until it fails.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::ensure;
use reqwest::Request;
use url::Url;

pub struct Addresses {
    /// Without a final '/'. Never empty.
    bases: Vec<String>,
    current: AtomicUsize,
}

pub fn check(url: &Url) -> anyhow::Result<()> {
    let plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    ensure!(
        matches!(url.scheme(), "http" | "https") && plain,
        "expected an http(s) URL without credentials or a query"
    );
    Ok(())
}

fn base(url: &Url) -> String {
    url.as_str().trim_end_matches('/').to_owned()
}

impl Addresses {
    pub fn new(first: &Url) -> Self {
        Self { bases: vec![base(first)], current: AtomicUsize::new(0) }
    }

    pub fn add(&mut self, url: &Url) -> anyhow::Result<()> {
        check(url)?;
        let same_scheme = self.current().starts_with(&format!("{}:", url.scheme()));
        ensure!(same_scheme, "expected the same scheme as `url`");
        ensure!(!self.has_origin_of(url), "{} is listed twice", url.authority());
        self.bases.push(base(url));
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.bases.len()
    }

    pub fn current(&self) -> &str {
        &self.bases[self.current.load(Relaxed)]
    }

    pub fn has_origin_of(&self, url: &Url) -> bool {
        self.find(url).is_some()
    }

    /// Which of them a request goes to.
    pub fn of(&self, url: &Url) -> usize {
        if self.count() == 1 { 0 } else { self.find(url).unwrap_or_default() }
    }

    /// Calls that fail together move on by one address, and not by one each.
    pub fn give_up(&self, failed: usize) {
        let next = (failed + 1) % self.count();
        if next != failed && self.current.compare_exchange(failed, next, Relaxed, Relaxed).is_ok() {
            tracing::warn!(from = self.bases[failed], to = self.bases[next], "failed over");
        }
    }

    /// The same request, for the address that is now in use.
    pub fn redirect(&self, mut request: Request, from: usize) -> Option<Request> {
        let rest = request.url().as_str().strip_prefix(self.bases.get(from)?)?;
        *request.url_mut() = format!("{}{rest}", self.current()).parse().ok()?;
        Some(request)
    }

    fn find(&self, url: &Url) -> Option<usize> {
        let same = |base: &String| Url::parse(base).is_ok_and(|base| base.origin() == url.origin());
        self.bases.iter().position(same)
    }
}
