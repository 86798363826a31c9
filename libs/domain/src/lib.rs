//! The words that every service shares: typed ids, owners, roles, errors, money and time. No I/O.

mod error;
mod grant;
mod id;
mod identity;
pub mod money;
mod owner;
pub mod page;
mod passport;
mod permission;
mod port;
mod role;
pub mod text;
pub mod time;

pub use error::{Code, Error, QuotaBreach, Result, chain, parse, parse_optional, quoted};
pub use grant::Grant;
pub use id::*;
pub use identity::{Identity, Service};
pub use owner::{Owner, Scope};
pub use passport::{Actor, Authority, Epochs, Passport, Restrictions, TenantFacts};
pub use permission::Permission;
pub use port::Port;
pub use role::{Reach, Role};

/// Writes an enum as it is displayed, and reads it as it is parsed.
macro_rules! by_name {
    ($type:ty, $what:literal) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let name = String::deserialize(input)?;
                let unknown = || serde::de::Error::custom(format!("`{name}` is not {}", $what));
                name.parse().map_err(|_| unknown())
            }
        }
    };
}
use by_name;
