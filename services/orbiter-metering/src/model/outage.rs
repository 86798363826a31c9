//! Node time that is credited back.

use domain::NodeId;

use super::window::Window;

pub struct Outage {
    pub node_id: NodeId,
    pub span: Window,
    pub reason: String,
}

impl Outage {
    /// Sorts as they are listed.
    pub fn page_key(&self) -> String {
        format!("{} {:020}", self.node_id, self.span.from.timestamp_millis())
    }
}
