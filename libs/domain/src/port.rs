//! Where a machine is cabled.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, quoted};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Port {
    /// The switch's serial number.
    pub switch: String,
    pub name: String,
}

impl Port {
    /// Only NDFC's own spelling will do: under another, a port would seem absent when read back.
    pub fn parse(field: &str, switch: &str, name: &str) -> Result<Self> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=64).contains(&switch.len()) || !switch.bytes().all(plain) {
            return Err(Error::invalid(
                field,
                format!("{} is not a serial number", quoted(switch)),
            ));
        }
        let is_number = |part: &str| part.parse::<u16>().is_ok_and(|it| it.to_string() == part);
        let numbers = name.strip_prefix("Ethernet").or_else(|| name.strip_prefix("Port-channel"));
        if !numbers.is_some_and(|numbers| numbers.splitn(3, '/').all(is_number)) {
            let name = quoted(name);
            let problem = format!("{name} is not a name like Ethernet1/5 or Port-channel5");
            return Err(Error::invalid(field, problem));
        }
        Ok(Self { switch: switch.to_owned(), name: name.to_owned() })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "port {} of {}", self.name, self.switch)
    }
}
