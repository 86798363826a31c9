//! A node in the API, and in events.

use proto::{
    baremetal::v1::{self as api, NodeOperation, NodeState},
    events::v1::{Alert, AlertStatus, Audience, Severity},
};
use reconcile::{Announcement, Record, Resource};

use super::{Attachment, Ending, Node, NodePhase, Operation, Window};
use crate::model::Incident;

impl Node {
    pub fn view(record: &Record<Self>) -> api::Node {
        let node = &record.resource;
        let reason = match (&node.ending, node.phase) {
            (Some(Ending::Failed(reason)), _) => Some(&**reason),
            (_, NodePhase::Ended) if node.forced => Some("an operator ended the lease"),
            (_, NodePhase::Ended) if node.unpaid => {
                Some("its budget or prepaid credit was used up")
            }
            (_, NodePhase::Active) => node.operation_error.as_deref().filter(|_| node.lacks_system),
            _ => record.progress.waiting_for.as_deref(),
        };
        let operation = match node.operation {
            None => NodeOperation::None,
            Some(Operation::Reboot) => NodeOperation::Reboot,
            Some(Operation::PowerOff) => NodeOperation::PowerOff,
            Some(Operation::PowerOn) => NodeOperation::PowerOn,
            Some(Operation::Reinstall) => NodeOperation::Reinstall,
        };
        let address = node.attachment.as_ref().and_then(Attachment::ip);
        api::Node {
            node_id: node.id.to_string(),
            machine_id: node.hold.machine_id.to_string(),
            tenant_id: node.owner.tenant_id.to_string(),
            project_id: node.owner.project_id.to_string(),
            order_id: node.order_id.to_string(),
            flavor: node.flavor.name.to_string(),
            os_image: node.image.name.to_string(),
            state: node.state().into(),
            phase: node.phase().to_owned(),
            reason: reason.unwrap_or_default().to_owned(),
            addresses: address.iter().map(ToString::to_string).collect(),
            network_id: node.network_id.to_string(),
            gpu_count: node.flavor.gpu_count,
            vcpus: node.flavor.vcpus,
            labels: node.labels.clone(),
            isolation: node.isolation.clone(),
            created_at: Some(proto::time::encode(record.progress.created_at)),
            active_at: node.active_at.map(proto::time::encode),
            billed_until: node.billed_until.map(proto::time::encode),
            progress: Some((&record.progress).into()),
            version: record.version,
            os_image_version: node.image.version,
            topology: Some(node.hold.topology.view()),
            protected: node.protected,
            auto_replace: node.auto_replace,
            incident: node.incident.as_ref().map(Incident::view),
            operation: operation.into(),
            operation_error: node.operation_error.clone().unwrap_or_default(),
            powered_off: node.powered_off,
            maintenance: node.hold.maintenance.as_ref().and_then(Window::view),
            cluster_id: node.cluster_id.clone().map(String::from).unwrap_or_default(),
            replaces: node.replaces.clone().map(String::from).unwrap_or_default(),
            replaced_by: node.replaced_by.clone().map(String::from).unwrap_or_default(),
        }
    }
}

pub(super) fn state_change(before: &Node, after: &Record<Node>) -> Option<Announcement> {
    let node = &after.resource;
    let kind = match node.state() {
        same if same == before.state() => {
            (node.billed_until != before.billed_until).then_some("node.drained")?
        }
        NodeState::Active => "node.active",
        NodeState::Releasing => "node.releasing",
        NodeState::Released => "node.released",
        NodeState::Failed => "node.failed",
        NodeState::Unspecified | NodeState::Pending | NodeState::Provisioning => return None,
    };
    Some(Announcement::new(kind, &Node::view(after)))
}

pub(super) fn incident_change(before: &Node, after: &Record<Node>) -> Option<Announcement> {
    let shown = |node: &Node| node.incident.as_ref().map(Incident::view);
    let is_news =
        shown(before) != shown(&after.resource) && after.resource.state() == NodeState::Active;
    is_news.then(|| Announcement::new("node.incident", &Node::view(after)))
}

/// A change has one event, so a window never changes together with the state.
pub(super) fn maintenance_alert(before: Option<&Node>, node: &Node) -> Option<Announcement> {
    let earlier = before.and_then(|before| before.hold.maintenance.as_ref());
    let (kind, status, window) = match (earlier, node.hold.maintenance.as_ref()) {
        (earlier, Some(window)) if earlier != Some(window) => {
            ("alert.firing", AlertStatus::Firing, window)
        }
        (Some(window), None) => ("alert.resolved", AlertStatus::Resolved, window),
        _ => return None,
    };
    let alert = Alert {
        // A node has one window at a time.
        alert_id: node.id.to_string(),
        audience: Audience::Both.into(),
        name: "MaintenanceScheduled".into(),
        severity: Severity::Warning.into(),
        status: status.into(),
        tenant_id: node.owner.tenant_id.to_string(),
        project_id: node.owner.project_id.to_string(),
        node_id: node.id.to_string(),
        summary: window.reason.clone(),
        starts_at: Some(proto::time::encode(window.starts_at)),
        ends_at: Some(proto::time::encode(window.ends_at)),
        ..Alert::default()
    };
    Some(Announcement::new(kind, &alert))
}
