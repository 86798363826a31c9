//! What the XML API answers. Its errors come under any HTTP status, so only the body counts.

use domain::{Error, Result};
use quick_xml::{Reader, events::Event};
use reqwest::StatusCode;

use super::Element;

/// How the firewall begins to say that someone else is at work.
const BUSY: [&str; 5] =
    ["another commit", "commit is in progress", "currently locked", "is locked by", "commit lock"];

/// Far deeper than any configuration. Each level takes stack, whose end would be the process's.
const MAX_DEPTH: usize = 64;

pub struct Answer {
    succeeded: bool,
    code: Option<u16>,
    response: Element,
}

impl Answer {
    pub fn read(status: StatusCode, body: &str) -> Result<Self> {
        let document = is_shallow(body).then(|| roxmltree::Document::parse(body).ok()).flatten();
        let root = document.as_ref().map(roxmltree::Document::root_element);
        let root = root.filter(|root| root.has_tag_name("response")).ok_or_else(|| {
            Error::unavailable("the firewall's answer was not understood")
                .caused_by(status.to_string())
        })?;
        Ok(Self {
            succeeded: root.attribute("status") == Some("success"),
            code: root.attribute("code").and_then(|code| code.parse().ok()),
            response: Element::read(root),
        })
    }

    /// `get`, `show` and `delete` each say it in their own way.
    pub fn is_absence(&self) -> bool {
        matches!(self.code, Some(7 | 13))
            || !self.succeeded && self.message().contains("No such node")
    }

    /// Such as moving a rule to where it is.
    pub fn is_needless(&self) -> bool {
        self.code == Some(14)
    }

    pub fn is_from_standby(&self) -> bool {
        self.code == Some(15) && !self.is_busy()
    }

    pub fn lacks_rights(&self) -> bool {
        self.code == Some(16)
    }

    /// The `response` element of a success. `action` completes "refused to".
    pub fn accepted(self, action: &str) -> Result<Element> {
        let error = match self.code {
            _ if self.succeeded => return Ok(self.response),
            _ if self.is_busy() => {
                Error::unavailable("another administrator is using the firewall")
            }
            // An operator can put these right, and the work should then go on.
            Some(22 | 403) => {
                return Err(Error::unavailable("the firewall did not accept our key"));
            }
            Some(16) => Error::unavailable(format!("we have no right to {action} on the firewall")),
            Some(15) => Error::unavailable("the firewall is not the active one of its pair"),
            Some(2..=5 | 11 | 21) => Error::unavailable(format!("the firewall failed to {action}")),
            _ => Error::conflict(format!("the firewall refused to {action}")),
        };
        Err(error.caused_by(format!("code {:?}: {:.500}", self.code, self.message())))
    }

    fn is_busy(&self) -> bool {
        let message = self.message().to_lowercase();
        BUSY.iter().any(|words| message.contains(words))
    }

    fn message(&self) -> String {
        let found = self.response.find("msg").or_else(|| self.response.find("result/msg"));
        found.map(Element::words).unwrap_or_default()
    }
}

fn is_shallow(xml: &str) -> bool {
    let (mut reader, mut depth) = (Reader::from_str(xml), 0_usize);
    while depth <= MAX_DEPTH {
        match reader.read_event() {
            Ok(Event::Start(_)) => depth += 1,
            Ok(Event::End(_)) => depth = depth.saturating_sub(1),
            Ok(Event::Eof) => return true,
            Ok(_) => {}
            Err(_) => break,
        }
    }
    false
}
