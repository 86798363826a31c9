//! Events, and their way to an endpoint. No I/O.

mod event;
mod lane;

use domain::{DeliveryId, EventId};
use mesh::context::Origin;

pub use event::Received;
pub use lane::{EndpointId, Lane, LaneId, Phase};

/// One event on its way to one endpoint.
#[derive(Debug)]
pub struct Delivery {
    pub id: DeliveryId,
    pub event_id: EventId,
    pub body: Vec<u8>,
    /// The request that caused the event.
    pub origin: Origin,
}

/// One try at a delivery.
#[derive(Debug)]
pub struct Attempt {
    pub delivery_id: DeliveryId,
    /// `None` if the endpoint took it.
    pub error: Option<String>,
}
