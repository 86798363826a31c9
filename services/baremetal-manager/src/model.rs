//! What is stored, and how the API shows it.

mod catalog;
mod hardware;
mod history;
mod incident;
mod machine;
mod node;
mod order;
mod presence;
mod receipt;
mod reservation;
mod rollout;
mod survey;

pub use catalog::{Flavor, Image, ImageVersions};
pub use hardware::{Cabling, Details, GpuPart, Hardware, Topology, Window};
pub use history::{Entry, Erasure, Happening};
pub use incident::{Incident, Outage, Repairs, Response};
pub use machine::{Aftermath, Condition, Machine, MachinePhase, Trial};
pub use node::{Attachment, Enrollment, Hold, Node, NodePhase, Operation};
pub use order::{Order, OrderPhase, Setup};
pub use presence::{AgentId, FailedOffer, Presence};
pub use receipt::Receipt;
pub use reservation::Reservation;
pub use rollout::{Rollout, RolloutPhase, Stop, Upgrade, UpgradeState};
pub use survey::{Sighting, Survey, SurveyPhase};
