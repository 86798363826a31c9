//! The layers in front of every gRPC handler, outermost first: [`observe`], then [`Guard`].

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use domain::{Code, Error, Grant, Identity, Result};
use http::HeaderMap;
use proto::{Access, Rpc};
use tokio::{sync::Semaphore, time::Instant};
use tonic::Status;

use crate::{Peer, client::MAX_CALL_TIME, context::Origin, headers, passport::Verifier};

/// Past this many calls at once, a listener sheds load instead of queueing it.
const MAX_CALLS: usize = 4096;

/// Served to any service beside the contract.
const STANDARD_SERVICES: [&str; 2] = ["/grpc.health.", "/grpc.reflection."];

/// Left in a request's extensions once its passport has been checked.
#[derive(Clone)]
pub(crate) struct Admitted {
    pub(crate) grant: Grant,
    pub(crate) rpc: Arc<Rpc>,
}

pub(crate) struct Guard {
    rpcs: HashMap<String, Arc<Rpc>>,
    passports: Arc<Verifier>,
    calls: Semaphore,
}

impl Guard {
    pub(crate) fn new(passports: Arc<Verifier>) -> anyhow::Result<Self> {
        let rpcs = Rpc::all()?.into_iter().map(|rpc| (rpc.path.clone(), Arc::new(rpc))).collect();
        Ok(Self { rpcs, passports, calls: Semaphore::new(MAX_CALLS) })
    }

    /// Lets a call through only if its rule admits the peer and, for a user's call, the passport.
    pub(crate) async fn authorize(
        State(guard): State<Arc<Self>>,
        request: Request,
        next: Next,
    ) -> Response {
        let Ok(_permit) = guard.calls.try_acquire() else {
            return refusal(Error::unavailable("the service is overloaded; try again"));
        };
        let (mut parts, body) = request.into_parts();
        match guard.admit(&mut parts).await {
            Ok(()) => next.run(Request::from_parts(parts, body)).await,
            Err(error) => refusal(error),
        }
    }

    async fn admit(&self, request: &mut http::request::Parts) -> Result<()> {
        let path = request.uri.path();
        let peer = request.extensions.get::<Peer>().and_then(|peer| peer.identity.as_ref());
        let refused = || match peer {
            Some(peer) => Error::forbidden(format!("{peer} may not make this call")),
            None => Error::new(Code::Unauthenticated, "this call needs a mesh certificate"),
        };

        let Some(rpc) = self.rpcs.get(path) else {
            let standard = STANDARD_SERVICES.iter().any(|prefix| path.starts_with(prefix));
            let from_service = matches!(peer, Some(Identity::Service(_)));
            return if standard && from_service { Ok(()) } else { Err(refused()) };
        };
        if !rpc.admits(peer) {
            return Err(refused());
        }
        if let Access::User(permission) = rpc.access {
            let passport = headers::get(&request.headers, headers::PASSPORT)
                .ok_or_else(|| Error::new(Code::Unauthenticated, "this call needs a passport"))?;
            let grant = self.passports.verify(passport).await?.grant(permission)?;
            request.extensions.insert(Admitted { grant, rpc: Arc::clone(rpc) });
        }
        Ok(())
    }
}

/// Gives a call its context and deadline, then logs and counts how it ended.
pub(crate) async fn observe(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Response {
    // A peer must not be able to invent metric labels.
    let rpc = guard.rpcs.get(request.uri().path()).map_or("other", |rpc| &rpc.path[1..]);
    let origin = {
        let header = |name| headers::get(request.headers(), name).unwrap_or_default();
        Origin::received(header(headers::CORRELATION_ID), header(headers::TRACEPARENT))
    };
    let started = Instant::now();
    let deadline = started + timeout(request.headers()).unwrap_or(MAX_CALL_TIME).min(MAX_CALL_TIME);

    let call = async {
        let response = tokio::time::timeout_at(deadline, next.run(request))
            .await
            .unwrap_or_else(|_| Status::deadline_exceeded("the deadline passed").into_http());
        // A handler's error comes in the headers; only success leaves its status to the trailers.
        let status = response.headers().get(Status::GRPC_STATUS);
        let code = status.map_or(tonic::Code::Ok, |code| tonic::Code::from_bytes(code.as_bytes()));
        let seconds = started.elapsed().as_secs_f64();
        if code == tonic::Code::Ok {
            tracing::debug!(rpc, seconds, "served a call");
        } else {
            tracing::info!(rpc, seconds, ?code, "refused a call");
        }
        let labels = [("rpc", rpc.to_owned()), ("code", format!("{code:?}"))];
        metrics::histogram!("gpuaas_rpc_seconds", &labels).record(seconds);
        response
    };
    origin.run(rpc, Some(deadline), call).await
}

fn refusal(error: Error) -> Response {
    Status::from(error).into_http()
}

fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers::get(headers, "grpc-timeout")?;
    let (amount, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(amount.parse().ok()?)
}
