//! The API's answers. Nearly every error comes under HTTP 200, and no two put their message alike.

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use quick_xml::escape::escape;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Code {
    /// The reply has no `code`.
    None = 0,
    BadXPath = 6,
    Absent = 7,
    NotUnique = 8,
    Referenced = 10,
    InvalidObject = 12,
    Impossible = 14,
    Denied = 15,
    Unauthorized = 16,
    InvalidCommand = 17,
    Malformed = 18,
    BadRequest = 400,
    Forbidden = 403,
}

pub struct Failure {
    pub code: Code,
    pub message: String,
}

/// A `response` element.
pub struct Reply {
    pub succeeded: bool,
    pub code: Option<u16>,
    pub body: String,
}

impl Failure {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidObject, message)
    }

    pub fn uncoded(message: impl Into<String>) -> Self {
        Self::new(Code::None, message)
    }
}

impl From<Failure> for Reply {
    fn from(Failure { code, message }: Failure) -> Self {
        let text = escape(&message);
        let body = match code {
            Code::BadRequest | Code::Forbidden => format!("<result><msg>{text}</msg></result>"),
            Code::Impossible | Code::Denied => format!("<msg>{text}</msg>"),
            Code::Referenced => format!("<msg><line><line>{text}</line></line></msg>"),
            Code::InvalidObject => {
                let (first, rest) = message.split_once(' ').unwrap_or((&message, ""));
                let rest = rest.replace("]]>", "]]]]><![CDATA[>");
                format!("<msg><line>{}<![CDATA[ {rest}]]></line></msg>", escape(first))
            }
            _ => format!("<msg><line>{text}</line></msg>"),
        };
        Self { succeeded: false, code: (code != Code::None).then_some(code as u16), body }
    }
}

impl Reply {
    pub fn success(code: u16, body: impl Into<String>) -> Self {
        Self { succeeded: true, code: Some(code), body: body.into() }
    }

    pub fn result(xml: impl AsRef<str>) -> Self {
        Self { succeeded: true, code: None, body: format!("<result>{}</result>", xml.as_ref()) }
    }

    pub fn done() -> Self {
        Self::success(20, "<msg>command succeeded</msg>")
    }

    /// `id` is that of the request, within a batch.
    pub fn xml(&self, id: Option<&str>) -> String {
        let status = if self.succeeded { "success" } else { "error" };
        let code = self.code.map(|code| format!(r#" code="{code}""#)).unwrap_or_default();
        let id = id.map(|id| format!(r#" id="{}""#, escape(id))).unwrap_or_default();
        format!(r#"<response status="{status}"{code}{id}>{}</response>"#, self.body)
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let status = self.code.filter(|code| *code >= 400);
        let status = status.and_then(|code| StatusCode::from_u16(code).ok()).unwrap_or_default();
        (status, [(CONTENT_TYPE, "application/xml; charset=UTF-8")], self.xml(None)).into_response()
    }
}

/// Elements that hold text, one after the other.
pub fn elements(fields: &[(&str, &str)]) -> String {
    fields.iter().map(|(tag, text)| format!("<{tag}>{}</{tag}>", escape(*text))).collect()
}
