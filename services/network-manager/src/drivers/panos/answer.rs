//! What the XML API answers. Its errors come under any HTTP status, so only the body counts.

use domain::{Error, Result};
use mesh::outside::Reply;

use super::Element;

/// How the firewall begins to say that someone else is at work.
const BUSY: [&str; 5] =
    ["another commit", "commit is in progress", "currently locked", "is locked by", "commit lock"];

pub struct Answer {
    succeeded: bool,
    code: Option<u16>,
    response: Element,
}

impl Answer {
    pub fn read(reply: &Reply) -> Result<Self> {
        let document = roxmltree::Document::parse(reply.text()).ok();
        let root = document.as_ref().map(roxmltree::Document::root_element);
        let root = root.filter(|root| root.has_tag_name("response")).ok_or_else(|| {
            Error::unavailable("the firewall's answer was not understood")
                .caused_by(reply.status.to_string())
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
