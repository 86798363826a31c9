//! What a request carries. Its Content-Type is ignored, since existing clients send none.

use axum::{
    body::{Body, to_bytes},
    extract::{Path, rejection::PathRejection},
};
use domain::{Code, Error, Result, SiteId, parse, quoted};
use pki::SigningRequest;
use serde_json::{Map, Value};

use super::Front;
use crate::api::signing_request;

const MAX_BODY: usize = 1 << 20;

pub(super) type UuidInPath = std::result::Result<Path<String>, PathRejection>;

pub(super) fn site_id(path: UuidInPath) -> Result<SiteId> {
    parse("siteuuid", &path.map_err(|_| Error::invalid("siteuuid", "is not a UUID"))?.0)
}

/// A flat JSON object. No error repeats a value from it, since that could be the password.
pub(super) struct Fields(Map<String, Value>);

impl Fields {
    pub(super) async fn read(front: &Front, body: Body, known: &[&str]) -> Result<Self> {
        let too_large =
            |_| Error::new(Code::TooLarge, "body: is larger than the limit of 1 MiB, or broke off");
        let bytes = to_bytes(body, MAX_BODY).await.map_err(too_large)?;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        let document =
            if bytes.is_empty() { Ok(Map::new().into()) } else { serde_json::from_slice(bytes) };
        let object = match document {
            Ok(Value::Object(object)) => object,
            Ok(_) => return Err(Error::invalid("body", "must be a JSON object")),
            Err(syntax) => {
                return Err(Error::invalid("body", format!("is not valid JSON: {syntax}")));
            }
        };
        Self::new(front, object, known)
    }

    pub(super) fn from_query(front: &Front, query: Option<&str>, known: &[&str]) -> Result<Self> {
        let pairs = url::form_urlencoded::parse(query.unwrap_or_default().as_bytes());
        Self::new(front, pairs.map(|(name, value)| (name.into(), value.into())), known)
    }

    /// Names match in any letter case, as they do for the Go clients.
    fn new(
        front: &Front,
        given: impl IntoIterator<Item = (String, Value)>,
        known: &[&str],
    ) -> Result<Self> {
        let mut fields = Map::new();
        for (name, value) in given {
            let lower = name.to_ascii_lowercase();
            if !known.contains(&&*lower) && !front.sites.compatibility.enabled {
                let problem = format!("is not a known field; these are: {}", known.join(", "));
                return Err(Error::invalid(&quoted(&name), problem));
            }
            if fields.insert(lower, value).is_some() {
                return Err(Error::invalid(&quoted(&name), "is given more than once"));
            }
        }
        Ok(Self(fields))
    }

    /// Empty if it is absent or null.
    pub(super) fn text(&self, name: &str) -> Result<&str> {
        match self.0.get(name) {
            None | Some(Value::Null) => Ok(""),
            Some(Value::String(text)) => Ok(text),
            Some(_) => Err(Error::invalid(name, "must be a string")),
        }
    }

    pub(super) fn required(&self, name: &str) -> Result<&str> {
        let text = Some(self.text(name)?).filter(|text| !text.trim().is_empty());
        text.ok_or_else(|| Error::invalid(name, "is required"))
    }

    /// Zero if it is absent.
    pub(super) fn number(&self, name: &str) -> Result<u32> {
        let number = match self.0.get(name) {
            None | Some(Value::Null) => Some(0),
            Some(Value::String(text)) if text.is_empty() => Some(0),
            Some(Value::String(text)) => text.trim().parse().ok(),
            Some(value) => value.as_u64().and_then(|number| number.try_into().ok()),
        };
        number.ok_or_else(|| Error::invalid(name, "must be a whole number"))
    }

    /// A password that was pasted in its place must not come back in the error.
    pub(super) fn site_id(&self) -> Result<SiteId> {
        self.required("siteuuid")?.parse().map_err(|_| Error::invalid("siteuuid", "is not a UUID"))
    }

    /// An empty one is an error: a script that failed to make its request must not get a key instead.
    pub(super) fn signing_request(&self) -> Result<Option<SigningRequest>> {
        let given = self.0.get("csr").filter(|value| !value.is_null());
        given.map(|_| signing_request("csr", self.text("csr")?)).transpose()
    }
}
