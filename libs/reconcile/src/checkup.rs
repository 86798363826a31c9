//! What the checks of every device have in common.

use std::{ops::RangeInclusive, time::Duration};

use domain::{Result, Service};
use proto::common::v1::SiteCheck;

/// For each device.
const PATIENCE: Duration = Duration::from_secs(8);

/// Whether a device answers, followed by its `checks` if it does. `section` names the device, as
/// the service's settings do.
pub async fn reach(
    service: Service,
    section: &str,
    checks: impl Future<Output = Result<Vec<SiteCheck>>>,
) -> Vec<SiteCheck> {
    let checks = match tokio::time::timeout(PATIENCE, checks).await {
        Ok(checks) => checks.map_err(|error| domain::chain(&error)),
        Err(_) => Err(format!("no answer within {PATIENCE:?}")),
    };
    let outcome = checks.as_ref().map(|_| "it answers".to_owned()).map_err(String::clone);
    let fix = format!(
        "Check the address, its certificate or key, and the credentials in {service}'s [{section}]."
    );
    let reachable = SiteCheck::new(section, "reachable", outcome, &fix);
    [reachable].into_iter().chain(checks.unwrap_or_default()).collect()
}

/// `known` holds major and minor numbers.
pub fn version(
    device: &str,
    found: &str,
    known: RangeInclusive<(u32, u32)>,
    in_words: &str,
) -> SiteCheck {
    let mut numbers = found.split(['.', '-']).map(|part| part.parse().ok());
    let outcome = match numbers.next().flatten().zip(numbers.next().flatten()) {
        Some(release) if known.contains(&release) => Ok(found.to_owned()),
        _ => Err(format!("{} is not a known version", domain::quoted(found))),
    };
    SiteCheck::new(device, "version", outcome, &format!("Run {in_words}."))
}

pub fn either(holds: bool, if_so: &str, otherwise: &str) -> Result<String, String> {
    if holds { Ok(if_so.into()) } else { Err(otherwise.into()) }
}

pub fn rights(may_write: bool) -> Result<String, String> {
    either(may_write, "our account may write", "our account may only read")
}

pub fn none_of(
    culprits: impl IntoIterator<Item = impl ToString>,
    if_none: &str,
    otherwise: &str,
) -> Result<String, String> {
    let culprits: Vec<_> = culprits.into_iter().map(|culprit| culprit.to_string()).collect();
    either(culprits.is_empty(), if_none, &format!("{otherwise}: {}", culprits.join(", ")))
}
