//! HTTP to one BMC. Requests carry credentials, so no link or redirect may lead anywhere else.

use std::time::Duration;

use domain::{Error, Result};
use reqwest::{
    Client, Method, RequestBuilder, Response, StatusCode,
    header::{ACCEPT, HeaderMap, LOCATION},
};
use serde_json::Value;
use url::Url;

pub const ROOT: &str = "/redfish/v1/";
const MAX_REDIRECTS: usize = 3;
/// The largest resources, systems that link to each PCI function, have some 30 KiB.
const MAX_REPLY: usize = 4 << 20;
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_mins(1);

pub struct Service<'a> {
    client: &'a Client,
    /// Its path ends in a slash, and `redfish/` follows.
    base: Url,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Null unless it is JSON.
    pub body: Value,
}

impl<'a> Service<'a> {
    pub fn new(client: &'a Client, bmc: &Url) -> Self {
        let path = bmc.path().trim_end_matches('/');
        let prefix = path.strip_suffix(ROOT.trim_end_matches('/')).unwrap_or(path);
        let mut base = bmc.clone();
        base.set_path(&format!("{prefix}/"));
        Self { client, base }
    }

    /// Where a link or a `Location` leads, if that is within this service.
    pub fn resolve(&self, link: &str) -> Result<Url> {
        let inside = |url: &Url| {
            let rest = url.path().strip_prefix(self.base.path());
            url.origin() == self.base.origin() && rest.is_some_and(|it| it.starts_with("redfish/"))
        };
        let relative = link.strip_prefix("/redfish/").map(|rest| format!("redfish/{rest}"));
        let url = self.base.join(relative.as_deref().unwrap_or(link)).ok().filter(inside);
        url.ok_or_else(|| {
            Error::conflict("the BMC links to an address that is not its own")
                .caused_by(domain::quoted(link))
        })
    }

    /// `complete` adds the credentials and the body.
    pub async fn send(
        &self,
        method: Method,
        link: &str,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Reply> {
        let mut url = self.resolve(link)?;
        for _ in 0..=MAX_REDIRECTS {
            let request = (self.client.request(method.clone(), url))
                .header(ACCEPT, "application/json")
                .header("OData-Version", "4.0");
            let reply = Reply::read(complete(request).send().await.map_err(silent)?).await?;
            // Some BMCs redirect to add a final slash, or to drop it.
            match reply.location().filter(|_| reply.status.is_redirection()) {
                Some(location) => url = self.resolve(location)?,
                None => return Ok(reply),
            }
        }
        Err(Error::conflict("the BMC redirects without end"))
    }
}

impl Reply {
    async fn read(mut response: Response) -> Result<Self> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(silent)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY {
                return Err(Error::unavailable("the BMC's answer is too large"));
            }
        }
        // Vendors leave stray bytes in the strings that they read from a part's EEPROM.
        let body = serde_json::from_str(&String::from_utf8_lossy(&body)).unwrap_or_default();
        Ok(Self { status: response.status(), headers: response.headers().clone(), body })
    }

    pub fn location(&self) -> Option<&str> {
        self.headers.get(LOCATION)?.to_str().ok()
    }

    /// A BMC may link to what it does not implement.
    pub fn is_absent(&self) -> bool {
        matches!(self.status.as_u16(), 404 | 405 | 501)
    }

    /// Turns any status but success into an error. `action` completes "refused to".
    pub fn accepted(self, action: &str) -> Result<Self> {
        let error = match self.status.as_u16() {
            200..=299 => return Ok(self),
            // An operator can put this right. A BMC locks an account that fails too often.
            401 => Error::unavailable("the BMC did not accept our login").retry_after(MAX_PAUSE),
            408 | 429 | 503 => {
                let busy = Error::unavailable("the BMC is busy");
                match mesh::outside::retry_after(&self.headers) {
                    Some(pause) => busy.retry_after(pause.clamp(MIN_PAUSE, MAX_PAUSE)),
                    None => busy,
                }
            }
            500.. => Error::unavailable(format!("the BMC failed to {action}")),
            _ => Error::conflict(format!("the BMC refused to {action}")),
        };
        Err(error.caused_by(format!("{} {}", self.status, domain::quoted(self.message_id()))))
    }

    pub fn resource(self, link: &str) -> Result<Value> {
        let link = domain::quoted(link);
        let body = self.accepted(&format!("show {link}"))?.body;
        let garbled = || Error::unavailable(format!("the BMC's answer for {link} is not Redfish"));
        Some(body).filter(Value::is_object).ok_or_else(garbled)
    }

    /// The message's text is left out, since it may repeat what was sent, such as a password.
    fn message_id(&self) -> &str {
        let error = &self.body["error"];
        let details = &error["@Message.ExtendedInfo"];
        let ids = [&details[0]["MessageId"], &details["MessageId"], &error["code"]];
        ids.into_iter().find_map(Value::as_str).unwrap_or_default()
    }
}

fn silent(error: reqwest::Error) -> Error {
    let detail = if error.is_connect() {
        "the BMC cannot be reached, or its certificate is not trusted"
    } else {
        "the BMC is not answering"
    };
    Error::unavailable(detail).caused_by(error)
}
