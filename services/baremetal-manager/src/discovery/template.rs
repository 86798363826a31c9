//! An exporter's URL, with blanks for the machine.

use std::net::Ipv4Addr;

use domain::MachineId;
use serde::Deserialize;
use url::Url;

const ADDRESS: &str = "{address}";
const MACHINE_ID: &str = "{machine_id}";

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Template(Location);

/// A URL, in the parts that Prometheus takes.
#[derive(Debug, PartialEq, Eq)]
pub struct Location {
    pub scheme: &'static str,
    pub authority: String,
    pub path: String,
}

impl Template {
    pub fn on_port(port: u16) -> Self {
        let authority = format!("{ADDRESS}:{port}");
        Self(Location { scheme: "http", authority, path: "/metrics".into() })
    }

    pub fn has_address(&self) -> bool {
        self.0.authority.contains(ADDRESS) || self.0.path.contains(ADDRESS)
    }

    /// `None` if it needs an address and there is none.
    pub fn locate(&self, machine_id: &MachineId, address: Option<Ipv4Addr>) -> Option<Location> {
        let address = if self.has_address() { address?.to_string() } else { String::new() };
        let fill = |text| fill(text, machine_id.as_str(), &address);
        let Location { scheme, authority, path } = &self.0;
        Some(Location { scheme, authority: fill(authority), path: fill(path) })
    }
}

fn fill(text: &str, machine_id: &str, address: &str) -> String {
    text.replace(MACHINE_ID, machine_id).replace(ADDRESS, address)
}

impl TryFrom<String> for Template {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let example = fill(&text, "machine", "192.0.2.1");
        if example == text || example.contains(['{', '}']) {
            return Err("must have {address} or {machine_id}, and no other braces");
        }
        if example.contains(['?', '#', '@', '%', '\\']) || example.contains(char::is_whitespace) {
            return Err("must have no credentials, query, fragment, escapes or spaces");
        }
        let location = ["http", "https"].into_iter().find_map(|scheme| {
            let (authority, path) =
                text.strip_prefix(scheme)?.strip_prefix("://")?.split_once('/')?;
            Some(Location { scheme, authority: authority.into(), path: format!("/{path}") })
        });
        let location =
            location.filter(|it| !it.authority.is_empty() && Url::parse(&example).is_ok());
        location.map(Self).ok_or("must be like http://{address}:9400/metrics")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn locate(template: &Template, address: Option<Ipv4Addr>) -> Option<String> {
        let Location { scheme, authority, path } =
            template.locate(&"m7".parse().unwrap(), address)?;
        Some(format!("{scheme} {authority} {path}"))
    }

    #[test]
    fn an_address_is_needed_only_where_it_is_used() {
        let (usual, address) = (Template::on_port(9400), Some(Ipv4Addr::new(192, 0, 2, 7)));
        assert_eq!(locate(&usual, address).unwrap(), "http 192.0.2.7:9400 /metrics");
        assert_eq!(locate(&usual, None), None);
        let named = Template::try_from("https://{machine_id}.example:9100/a/b".to_owned()).unwrap();
        assert_eq!(locate(&named, None).unwrap(), "https m7.example:9100 /a/b");
    }

    #[test]
    fn a_bad_template_is_refused_with_its_cause() {
        for (text, cause) in [
            ("http://host:9400/metrics", "must have {address}"),
            ("http://{address}:9400/{tenant_id}", "no other braces"),
            ("http://me:pw@{address}:9400/metrics", "credentials"),
            ("http://host/probe?target={address}", "query"),
            ("{address}:9400/metrics", "must be like"),
            ("http://{address}:9400", "must be like"),
            ("http://{address}:94000/metrics", "must be like"),
            ("http:///{address}", "must be like"),
        ] {
            assert!(Template::try_from(text.to_owned()).unwrap_err().contains(cause), "{text}");
        }
    }
}
