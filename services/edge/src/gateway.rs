//! From a REST request to its RPC: token, rate limit, then the call.

use std::{borrow::Cow, sync::Arc};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use domain::{CorrelationId, Error, Service};
use http::{Method, request::Parts};
use mesh::{
    Mesh,
    headers::{CORRELATION_ID, CORRELATION_IS_OWN, IDEMPOTENCY_KEY, PASSPORT, REQUEST_PATH},
};
use prost::Message;
use prost_reflect::DynamicMessage;
use tonic::Request;

use crate::{
    Call, Limiter, headers,
    passports::{Named, Passports},
    problem::Problem,
    upload,
    upstream::Upstream,
};

pub(crate) struct Gateway {
    passports: Passports,
    limiter: Arc<Limiter>,
    upstream: Upstream,
}

/// One request on its way through the edge.
pub(crate) struct Exchange<'a> {
    pub(crate) head: &'a Parts,
    pub(crate) body: Body,
    /// Known once the token has been accepted.
    pub(crate) principal: Option<String>,
}

impl Gateway {
    pub(crate) fn new(mesh: &Mesh, limiter: Arc<Limiter>) -> anyhow::Result<Self> {
        let passports = Passports::new(mesh.channel(Service::OrbiterAuth)?);
        Ok(Self { passports, limiter, upstream: Upstream::new(mesh)? })
    }

    pub(crate) async fn forward(
        &self,
        call: &Call,
        path: &[(&str, Cow<'_, str>)],
        exchange: &mut Exchange<'_>,
    ) -> Result<Response, Problem> {
        let token = headers::bearer_token(&exchange.head.headers)?;
        // The passport depends on what the request names, so that is read first. Its faults are
        // held back, since a caller with a bad token should learn only that.
        let message = read_message(call, path, exchange).await;
        let named = message.as_ref().map(Named::in_request).unwrap_or_default();
        let caller = self.passports.get(token, named).await?;
        exchange.principal = Some(caller.principal.clone());

        let tenant_id = Some(caller.tenant_id.as_str()).filter(|id| !id.is_empty());
        self.limiter.admit(&caller.principal, tenant_id)?;
        let request = grpc_request(&message?, &caller.passport, exchange.head)?;
        Ok(self.upstream.call(call, request).await?)
    }
}

async fn read_message(
    call: &Call,
    path: &[(&str, Cow<'_, str>)],
    exchange: &mut Exchange<'_>,
) -> Result<DynamicMessage, Problem> {
    let body = if call.has_body { Some(upload::read(&mut exchange.body).await?) } else { None };
    let query = exchange.head.uri.query().unwrap_or_default();
    let query: Vec<_> = form_urlencoded::parse(query.as_bytes()).collect();
    let request = proto::json::Request { path, query: &query, body: body.as_deref() };
    Ok(request.read(&call.rpc.descriptor.input())?)
}

/// No header of the caller's is passed on as it came. The channel adds the correlation id and trace.
fn grpc_request(
    message: &DynamicMessage,
    passport: &str,
    head: &Parts,
) -> domain::Result<Request<Bytes>> {
    let mut request = Request::new(message.encode_to_vec().into());
    let mut add = |name: &'static str, value: &str| -> domain::Result<()> {
        request.metadata_mut().insert(name, value.parse().map_err(Error::internal)?);
        Ok(())
    };
    add(PASSPORT, passport)?;
    if head.method == Method::POST {
        add(REQUEST_PATH, head.uri.path())?;
        if let Some(key) = headers::idempotency_key(&head.headers)? {
            add(IDEMPOTENCY_KEY, &key)?;
        }
    }
    let correlation_id = mesh::headers::get(&head.headers, CORRELATION_ID);
    if correlation_id.is_some_and(|id| id.parse::<CorrelationId>().is_ok()) {
        add(CORRELATION_IS_OWN, "true")?;
    }
    Ok(request)
}
