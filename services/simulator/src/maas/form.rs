//! The parameters of a call: a query string, or a body that is url-encoded or multipart.

use axum::body::{Body, to_bytes};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;

use super::invalid;
use crate::host::decode_base64;
use crate::http::Refusal;

/// Django's default limit.
const MAX_BODY: usize = 2_621_440;

/// Names and values, in order. A list repeats its name.
#[derive(Default)]
pub struct Form(Vec<(String, String)>);

impl Form {
    pub fn from_urlencoded(text: &[u8]) -> Self {
        Self(form_urlencoded::parse(text).into_owned().collect())
    }

    /// A body of any other type, JSON included, counts as an empty form.
    pub async fn from_body(headers: &HeaderMap, body: Body) -> Result<Self, Refusal> {
        let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let content_type = content_type.unwrap_or_default();
        let body = to_bytes(body, MAX_BODY).await.map_err(malformed)?;
        if content_type.starts_with("application/x-www-form-urlencoded") {
            return Ok(Self::from_urlencoded(&body));
        }
        let mut form = Self::default();
        if let Ok(boundary) = multer::parse_boundary(content_type) {
            let chunks = futures::stream::iter([Ok::<_, std::convert::Infallible>(body)]);
            let mut parts = multer::Multipart::new(chunks, boundary);
            while let Some(part) = parts.next_field().await.map_err(malformed)? {
                form.0.extend(read_part(part).await?);
            }
        }
        Ok(form)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn all<'a>(&'a self, wanted: &'a str) -> impl Iterator<Item = &'a str> {
        self.iter().filter(move |(name, _)| *name == wanted).map(|(_, value)| value)
    }

    /// The last value of a name, unless it is empty.
    pub fn get<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.all(name).last().filter(|value| !value.is_empty())
    }

    pub fn take(&mut self, wanted: &str) -> Option<String> {
        let position = self.0.iter().position(|(name, _)| name == wanted)?;
        Some(self.0.remove(position).1)
    }

    pub fn flag(&self, name: &str) -> Result<bool, Refusal> {
        match self.get(name).map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "t" | "yes" | "y" | "on" | "1") => Ok(true),
            None | Some("false" | "f" | "no" | "n" | "off" | "0") => Ok(false),
            Some(_) => Err(invalid(name, "Value should be 'true' or 'false'")),
        }
    }

    pub fn number(&self, name: &str) -> Result<Option<f64>, Refusal> {
        self.get(name).map(str::parse).transpose().map_err(|_| invalid(name, "Enter a number."))
    }
}

async fn read_part(part: multer::Field<'_>) -> Result<Option<(String, String)>, Refusal> {
    let Some(name) = part.name().map(str::to_owned) else { return Ok(None) };
    let encoded = part.headers().get("content-transfer-encoding").is_some_and(|v| v == "base64");
    let mut value = part.text().await.map_err(malformed)?;
    if encoded {
        let bytes = decode_base64(&value).ok_or_else(|| malformed("a part is not base64"))?;
        value = String::from_utf8_lossy(&bytes).into_owned();
    }
    Ok(Some((name, value)))
}

fn malformed(cause: impl std::fmt::Display) -> Refusal {
    Refusal::bad_request(format!("Malformed request body: {cause}"))
}
