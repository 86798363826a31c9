//! What cloud-init leaves on a machine for its agent.

use std::fmt;

use domain::{MachineId, NodeId};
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
    /// With this the agent does not enrol: it tests the machine, reports and exits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub burn_in: Option<BurnIn>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct BurnIn {
    pub machine_id: MachineId,
    /// As `dcgmi diag -r` takes it, from 1 to 4.
    pub level: u8,
}

impl Bootstrap {
    pub const PATH: &str = "/etc/gpuaas/agent.json";
}

impl fmt::Debug for Bootstrap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bootstrap")
            .field("endpoint", &self.endpoint)
            .field("node_id", &self.node_id)
            .field("burn_in", &self.burn_in)
            .finish_non_exhaustive()
    }
}
