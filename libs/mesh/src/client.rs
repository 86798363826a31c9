//! Outgoing calls.

use std::time::Duration;

use tonic::{
    Request, Status,
    metadata::MetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
};

use crate::{
    context::{self, Origin},
    headers,
    replicas::Replicas,
};

/// No call waits longer than this, whatever time its request has left.
pub(crate) const MAX_CALL_TIME: Duration = Duration::from_secs(30);

/// An mTLS channel to another service's replicas. Each call carries the deadline, correlation id and trace of
/// the request at hand.
pub type Channel = InterceptedService<Replicas, Propagate>;

/// The same to a service's own handlers, through its guard.
pub type LocalChannel = InterceptedService<axum::Router, Propagate>;

#[derive(Clone, Copy, Debug)]
pub struct Propagate;

impl Interceptor for Propagate {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.set_timeout(context::time_left().unwrap_or(MAX_CALL_TIME).min(MAX_CALL_TIME));
        let origin = Origin::current();
        for (name, value) in [
            (headers::CORRELATION_ID, origin.correlation_id.as_str()),
            (headers::TRACEPARENT, &origin.traceparent),
        ] {
            if let Ok(value) = MetadataValue::try_from(value) {
                request.metadata_mut().insert(name, value);
            }
        }
        Ok(request)
    }
}
