//! What metering tells the portal.

use domain::ProjectId;
use proto::events::v1::{Alert, Severity};

/// The alerts of one topic reach the portal in order.
#[derive(Clone, Copy, Debug, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Topic {
    Quota,
    Billing,
}

/// Something that is so for a while. It is announced when it begins and when it ends.
pub struct Condition {
    /// Tells it from the topic's other conditions.
    pub key: String,
    pub alert: Alert,
}

pub fn alert(
    name: &str,
    severity: Severity,
    project_id: Option<&ProjectId>,
    summary: String,
    details: impl IntoIterator<Item = (&'static str, String)>,
) -> Alert {
    Alert {
        name: name.into(),
        severity: severity.into(),
        project_id: project_id.map(ProjectId::to_string).unwrap_or_default(),
        summary,
        details: details.into_iter().map(|(key, value)| (key.into(), value)).collect(),
        ..Alert::default()
    }
}
