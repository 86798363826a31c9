//! What is stored, and how the API shows it.

mod catalog;
mod machine;
mod node;
mod order;

pub use catalog::{Flavor, Image};
pub use machine::{Cabling, Machine, MachinePhase};
pub use node::{Attachment, Enrollment, Hold, Node, NodePhase};
pub use order::{Order, OrderPhase};
