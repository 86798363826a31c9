//! Palo Alto PAN-OS 11.1: the XML API of a pair of firewalls, and what they do with packets.

mod api;
mod candidate;
mod certificate;
mod configuration;
mod control;
mod delta;
mod edit;
mod firewall;
mod jobs;
mod layout;
mod locks;
mod marks;
mod operations;
mod policy;
mod range;
mod references;
mod reply;
mod schema;
mod trace;
mod transit;
mod tree;
mod validation;
mod xpath;

pub use self::api::routes;
pub use self::certificate::{panos_ca, tls};
pub use self::control::{control_routes, dump};
pub use self::firewall::{Firewall, Peer};
pub use self::jobs::start_next as resume;
pub use self::transit::joined_vrfs;
