//! Sealed cookies, which are all the state that the console has.

use std::time::Duration;

use axum::http::{
    HeaderMap, HeaderValue,
    header::{COOKIE, SET_COOKIE},
};
use cookie::{Cookie, SameSite};
use domain::{Error, Result, time};
use serde::{Serialize, de::DeserializeOwned};
use store::Sealer;
use url::Url;

use crate::config::Cookies;

/// A browser drops a cookie of over 4,096 bytes, and a provider's tokens can be longer.
const PART_BYTES: usize = 3800;
const MAX_PARTS: usize = 4;

/// What is kept in a cookie of its own.
pub trait Kept: Serialize + DeserializeOwned {
    const NAME: &'static str;
}

pub struct Jar {
    sealer: Sealer,
    /// Only a console on loopback may go without TLS.
    secure: bool,
}

impl Jar {
    pub fn new(config: &Cookies, url: &Url) -> anyhow::Result<Self> {
        let sealer = Sealer::from_keys("cookies", &config.sealing_key, &config.old_sealing_keys)?;
        Ok(Self { sealer, secure: url.scheme() == "https" })
    }

    /// `None` also for one that was altered, has expired, or is under a key that is gone.
    pub fn get<T: Kept>(&self, request: &HeaderMap) -> Option<T> {
        let lines = request.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok());
        let cookies = Vec::from_iter(lines.flat_map(Cookie::split_parse).flatten());
        let part = |name: String| cookies.iter().find(|it| it.name() == name).map(Cookie::value);
        let sealed = String::from_iter(self.names::<T>().map_while(part));
        let opened = self.sealer.open(T::NAME, &sealed.into()).ok()?;
        let (until, value): (time::Time, T) = serde_json::from_slice(&opened).ok()?;
        (time::now() < until).then_some(value)
    }

    pub fn put<T: Kept>(&self, reply: &mut HeaderMap, value: &T, life: Duration) -> Result<()> {
        let plain = serde_json::to_vec(&(time::now() + life, value)).map_err(Error::internal)?;
        let sealed = String::from(self.sealer.seal(T::NAME, &plain)?);
        if sealed.len() > PART_BYTES * MAX_PARTS {
            return Err(Error::invalid("login", "the provider's tokens are too long for cookies"));
        }
        let mut parts = sealed.as_bytes().chunks(PART_BYTES).map(String::from_utf8_lossy);
        for name in self.names::<T>() {
            let part = parts.next();
            self.set(reply, name, part.as_deref().unwrap_or_default(), part.as_ref().map(|_| life));
        }
        Ok(())
    }

    pub fn remove<T: Kept>(&self, reply: &mut HeaderMap) {
        for name in self.names::<T>() {
            self.set(reply, name, "", None);
        }
    }

    /// Under the prefix, no sibling host can plant a cookie of the same name.
    fn names<T: Kept>(&self) -> impl Iterator<Item = String> {
        let prefix = if self.secure { "__Host-" } else { "" };
        (0..MAX_PARTS).map(move |part| format!("{prefix}gpuaas-{}.{part}", T::NAME))
    }

    /// Without a life, the cookie is deleted.
    fn set(&self, reply: &mut HeaderMap, name: String, value: &str, life: Option<Duration>) {
        let max_age = life.and_then(|life| life.try_into().ok()).unwrap_or_default();
        let cookie = Cookie::build((name, value)).path("/").max_age(max_age).http_only(true);
        // Strict would withhold them from the way back from the provider.
        let cookie = cookie.secure(self.secure).same_site(SameSite::Lax);
        if let Ok(line) = HeaderValue::try_from(cookie.to_string()) {
            reply.append(SET_COOKIE, line);
        }
    }
}
