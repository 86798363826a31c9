//! Sites, their passwords, and the CA's own certificates. No I/O.

mod hierarchy;
mod otp;
mod site;

use std::net::IpAddr;

pub use self::{
    hierarchy::{Hierarchy, TrustedRoot},
    otp::Otp,
    site::{Health, Site, State, Status},
};

/// Whether it is an IP address, or a DNS name without wildcards.
pub fn is_host(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    text.parse::<IpAddr>().is_ok() || (text.len() <= 253 && text.split('.').all(is_label))
}
