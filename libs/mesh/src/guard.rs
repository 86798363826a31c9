//! The layers in front of every gRPC handler, outermost first: [`observe`], then [`Guard`].

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use bytes::Bytes;
use domain::{Code, Error, Grant, Identity, Passport, Permission, Result};
use futures::{StreamExt, stream};
use http::HeaderMap;
use proto::{Access, Rpc};
use tokio::{sync::Semaphore, time::Instant};
use tonic::Status;

use crate::{
    Peer,
    audit::{Call, Trail},
    client::MAX_CALL_TIME,
    context::Origin,
    headers,
    passport::Verifier,
};

/// Past this many calls at once, a listener sheds load instead of queueing it.
const MAX_CALLS: usize = 4096;

/// The flag and the length in front of a gRPC message.
pub(crate) const FRAME_HEADER: usize = 5;
/// gRPC's own limit on a message, and its frame.
const MAX_REQUEST_BYTES: usize = (4 << 20) + FRAME_HEADER;
/// Why a change is refused while its caller's tenant is suspended or being deleted.
pub(crate) const FROZEN: &str = "TENANT_FROZEN";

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
    passports: Verifier,
    trail: Trail,
    calls: Semaphore,
}

impl Guard {
    pub(crate) fn new(passports: Verifier, trail: Trail) -> anyhow::Result<Self> {
        let rpcs = Rpc::all()?.into_iter().map(|rpc| (rpc.path.clone(), Arc::new(rpc))).collect();
        Ok(Self { rpcs, passports, trail, calls: Semaphore::new(MAX_CALLS) })
    }

    /// Lets a call through only if its rule admits the peer and, for a user's call, the passport.
    /// Changes and refusals go to the audit log from here, so that no handler can forget them.
    pub(crate) async fn authorize(
        State(guard): State<Arc<Self>>,
        request: Request,
        next: Next,
    ) -> Response {
        let Ok(_permit) = guard.calls.try_acquire() else {
            return refusal(Error::unavailable("the service is overloaded; try again"));
        };
        let Some(rpc) = guard.rpcs.get(request.uri().path()) else {
            let standard = STANDARD_SERVICES.iter().any(|it| request.uri().path().starts_with(it));
            return match identity(request.extensions()) {
                Some(Identity::Service(_)) if standard => next.run(request).await,
                peer => refusal(unwelcome(peer)),
            };
        };
        let (head, body) = request.into_parts();
        let mut call = Call::new(&guard.trail, rpc, &head);
        let admitted = async {
            let request = guard.admit(rpc, &mut call, head, body).await?;
            Ok((request, call.begin().await?))
        };
        match admitted.await {
            Ok((request, begun)) => call.end(begun, next.run(request).await).await,
            Err(error) => {
                call.refused(None, &error);
                refusal(error)
            }
        }
    }

    async fn admit(
        &self,
        rpc: &Arc<Rpc>,
        call: &mut Call<'_>,
        mut head: http::request::Parts,
        mut body: Body,
    ) -> Result<Request> {
        let peer = identity(&head.extensions);
        if !rpc.admits(peer) {
            return Err(unwelcome(peer));
        }
        if let Access::User(permission) = rpc.access {
            let passport = headers::get(&head.headers, headers::PASSPORT)
                .ok_or_else(|| Error::new(Code::Unauthenticated, "this call needs a passport"))?;
            let passport = call.passport.insert(self.passports.verify(passport).await?);
            let grant = grant(passport, rpc, permission);
            (call.frame, body) = (first_message(rpc, body).await).ok_or_else(|| {
                Error::new(Code::TooLarge, "the request is too large, or broke off")
            })?;
            head.extensions.insert(Admitted { grant: grant?, rpc: Arc::clone(rpc) });
        }
        Ok(Request::from_parts(head, body))
    }
}

/// The request's message, or the first of its stream, and a body that still holds all of it.
async fn first_message(rpc: &Rpc, body: Body) -> Option<(Bytes, Body)> {
    if !rpc.descriptor.is_client_streaming() {
        let frame = to_bytes(body, MAX_REQUEST_BYTES).await.ok()?;
        return Some((frame.clone(), frame.into()));
    }
    let (mut rest, mut read) = (body.into_data_stream(), Vec::new());
    let end = loop {
        if let Some(&[_, length @ ..]) = read.first_chunk::<FRAME_HEADER>() {
            let end = FRAME_HEADER.saturating_add(u32::from_be_bytes(length) as usize);
            if end > MAX_REQUEST_BYTES {
                return None;
            } else if end <= read.len() {
                break end;
            }
        }
        read.extend_from_slice(&rest.next().await?.ok()?);
    };
    let read = Bytes::from(read);
    Some((read.slice(..end), Body::from_stream(stream::iter([Ok(read)]).chain(rest))))
}

fn grant(passport: &Passport, rpc: &Rpc, permission: Permission) -> Result<Grant> {
    let grant = passport.grant(permission)?;
    if let Some(allowed) = &passport.restrictions.routes
        && (permission.is_sensitive() || rpc.route().is_none_or(|route| !allowed.contains(&route)))
    {
        return Err(Error::forbidden("this route is not on the service account's allowlist"));
    }
    if passport.restrictions.frozen && !rpc.only_reads() && !permission.only_revokes() {
        let detail = "the caller's tenant is suspended or being deleted, and can change nothing";
        return Err(Error::conflict(detail).because(FROZEN));
    }
    Ok(grant)
}

fn identity(extensions: &http::Extensions) -> Option<&Identity> {
    extensions.get::<Peer>()?.identity.as_ref()
}

fn unwelcome(peer: Option<&Identity>) -> Error {
    match peer {
        Some(peer) => Error::forbidden(format!("{peer} may not make this call")),
        None => Error::new(Code::Unauthenticated, "this call needs a mesh certificate"),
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
    let origin = Origin::of_request(request.headers());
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
