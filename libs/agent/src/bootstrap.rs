//! What cloud-init leaves on a machine for its agent.

use std::fmt;

use domain::NodeId;
use serde::{Deserialize, Serialize};

/// The JSON document at [`Bootstrap::PATH`].
#[derive(Clone, Deserialize, Serialize)]
pub struct Bootstrap {
    /// Where baremetal-manager listens for agents, as `host:port`.
    pub endpoint: String,
    /// The internal CA's certificate, in PEM.
    pub ca: String,
    pub node_id: NodeId,
    /// Buys one certificate, for this lease only.
    pub token: String,
}

impl Bootstrap {
    pub const PATH: &str = "/etc/gpuaas/agent.json";
}

impl fmt::Debug for Bootstrap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bootstrap")
            .field("endpoint", &self.endpoint)
            .field("node_id", &self.node_id)
            .finish_non_exhaustive()
    }
}
