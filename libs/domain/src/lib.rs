//! The words that every service shares: typed ids, owners, roles, errors, money and time. No I/O.

mod error;
mod id;
mod identity;
pub mod money;
mod owner;
pub mod page;
mod passport;
mod port;
mod role;
pub mod time;

pub use error::{Code, Error, QuotaBreach, Result, chain, parse, parse_optional, quoted};
pub use id::*;
pub use identity::{Identity, Service};
pub use owner::{Owner, Scope};
pub use passport::{Authority, Grant, Passport, TenantFacts};
pub use port::Port;
pub use role::{Permission, Reach, Role};
