//! What every consumer of events checks.

use domain::{Error, Identity, Result, Service};
use proto::events::v1::{DeliverRequest, Event};
use tonic::Request;

use crate::Peer;

/// The events of a delivery, provided that its sender is their source and one of `producers`.
/// Any service may deliver, so otherwise one could end another's leases or send its webhooks.
pub fn from_producers<'a>(
    request: &'a Request<DeliverRequest>,
    producers: &[Service],
) -> Result<&'a [Event]> {
    let events = &request.get_ref().events;
    // Only a call within the process has no peer.
    let Some(peer) = request.extensions().get::<Peer>() else { return Ok(events) };
    let is_senders = |event: &Event| match peer.identity {
        Some(Identity::Service(sender)) => {
            producers.contains(&sender) && event.source == sender.name()
        }
        _ => false,
    };
    if events.iter().all(is_senders) {
        Ok(events)
    } else {
        Err(Error::forbidden("a service delivers only its own events, to those who consume them"))
    }
}
