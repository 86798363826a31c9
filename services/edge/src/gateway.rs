//! From a REST request to its RPC: token, rate limit, then the call.

use std::{borrow::Cow, sync::Arc, time::Duration};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use domain::{CorrelationId, Error};
use futures::{FutureExt, future::pending};
use http::{Method, request::Parts};
use mesh::{
    Mesh, Peer,
    headers::{
        AUTHORIZATION, CORRELATION_ID, CORRELATION_IS_OWN, IDEMPOTENCY_KEY, PASSPORT, REQUEST_PATH,
        SOURCE_ADDRESS,
    },
    rest,
    revocations::is_stale_refusal,
};
use prost::Message;
use prost_reflect::DynamicMessage;
use proto::{Access, auth::v1::ExchangeTokenResponse};
use tonic::Request;

use crate::{
    Call, Limiter, oauth,
    passports::{Application, Holder, Named, Passports},
    problem::Problem,
    socket::{Sockets, handshake},
    upload,
    upstream::Upstream,
};

/// The pauses before each new passport, when a service has heard of a revocation before us.
pub(crate) const RENEWALS: [Duration; 4] = [
    Duration::ZERO,
    Duration::from_millis(20),
    Duration::from_millis(120),
    Duration::from_millis(250),
];

/// The field by which a stream of server-sent events is resumed.
pub(crate) const LAST_EVENT_ID: &str = "last_event_id";

type Path<'a> = [(&'a str, Cow<'a, str>)];

pub(crate) struct Gateway {
    passports: Arc<Passports>,
    limiter: Arc<Limiter>,
    upstream: Upstream,
    sockets: Sockets,
}

/// One request on its way through the edge.
pub(crate) struct Exchange<'a> {
    pub(crate) head: &'a Parts,
    pub(crate) body: Body,
    /// Known once the token has been accepted.
    pub(crate) principal: Option<String>,
    /// From here on, the service that refuses the caller is the one to record it.
    pub(crate) forwarded: bool,
}

impl Exchange<'_> {
    pub(crate) fn source_address(&self) -> String {
        let peer = self.head.extensions.get::<Peer>();
        peer.map(Peer::source_address).unwrap_or_default()
    }
}

impl Gateway {
    pub(crate) fn new(
        mesh: &Mesh,
        passports: Arc<Passports>,
        limiter: Arc<Limiter>,
        sockets: Sockets,
    ) -> anyhow::Result<Self> {
        Ok(Self { passports, limiter, upstream: Upstream::new(mesh)?, sockets })
    }

    pub(crate) async fn forward(
        &self,
        call: &Call,
        path: &Path<'_>,
        exchange: &mut Exchange<'_>,
    ) -> Result<Response, Problem> {
        if call.rpc.access == Access::Public {
            self.forward_public(call, path, exchange).await.map_err(Problem::for_oauth)
        } else {
            self.forward_for_user(call, path, exchange).await
        }
    }

    async fn forward_for_user(
        &self,
        call: &Call,
        path: &Path<'_>,
        exchange: &mut Exchange<'_>,
    ) -> Result<Response, Problem> {
        let token = if call.rpc.is_socket() {
            handshake::bearer_token(&exchange.head.headers)?
        } else {
            rest::bearer_token(&exchange.head.headers)?.to_owned()
        };
        // The passport depends on what the request names, so that is read first. Its faults are
        // held back, since a caller with a bad token should learn only that.
        let message = read_message(call, path, exchange).await;
        let named = message.as_ref().map(Named::in_request).unwrap_or_default();
        let (application, mut caller) = self.admit(token, named, exchange).await?;

        let (message, mut renewals) = (message?, RENEWALS.into_iter());
        loop {
            let request = user_request(&message, &caller.passport, exchange)?;
            let passports = Arc::clone(&self.passports);
            let holder = Holder { passports, application: application.clone(), held: caller };
            let answer = if call.rpc.is_socket() {
                self.sockets.open(call, request, exchange.head, holder).await
            } else {
                self.upstream.call(call, request, holder.withdrawal().boxed()).await
            };
            match answer {
                // The guard refused it, so no handler has run.
                Err(error) if is_stale_refusal(&error) => {
                    let busy =
                        || Error::unavailable("the tenant's access keeps changing; try again");
                    let pause = renewals.next().ok_or_else(busy)?;
                    tokio::time::sleep(pause).await;
                    caller = self.passports.renew(&application).await?;
                }
                answer => return Ok(answer?),
            }
        }
    }

    /// Exchanges the token for a passport, and counts the request against the rate limits.
    pub(crate) async fn admit(
        &self,
        token: String,
        named: Named,
        exchange: &mut Exchange<'_>,
    ) -> Result<(Application, Arc<ExchangeTokenResponse>), Problem> {
        let application = Application { token, named, source_address: exchange.source_address() };
        exchange.forwarded = true;
        let caller = self.passports.get(&application).await?;
        exchange.principal = Some(caller.principal.clone());
        let tenant_id = Some(caller.tenant_id.as_str()).filter(|id| !id.is_empty());
        self.limiter.admit(&caller.principal, tenant_id)?;
        Ok((application, caller))
    }

    async fn forward_public(
        &self,
        call: &Call,
        path: &Path<'_>,
        exchange: &mut Exchange<'_>,
    ) -> Result<Response, Problem> {
        self.limiter.admit(&exchange.source_address(), None)?;
        let body = upload::read(&mut exchange.body).await?;
        let message = oauth::read(&call.rpc.descriptor.input(), path, &body)?;
        let mut request = request(&message, exchange)?;
        let authorization = mesh::headers::get(&exchange.head.headers, AUTHORIZATION);
        if let Some(authorization) = authorization.filter(|it| it.len() <= oauth::MAX_BASIC_BYTES) {
            add(&mut request, AUTHORIZATION, authorization)?;
        }
        exchange.forwarded = true;
        Ok(self.upstream.call(call, request, pending().boxed()).await?)
    }
}

async fn read_message(
    call: &Call,
    path: &Path<'_>,
    exchange: &mut Exchange<'_>,
) -> Result<DynamicMessage, Problem> {
    let body = if call.has_body { Some(upload::read(&mut exchange.body).await?) } else { None };
    let query = exchange.head.uri.query().unwrap_or_default();
    let mut query: Vec<_> = form_urlencoded::parse(query.as_bytes()).collect();
    if call.rpc.is_socket() {
        handshake::add_secrets(exchange.head, &call.rpc.descriptor.input(), &mut query)?;
    }
    let input = call.rpc.descriptor.input();
    if call.rpc.takes_form {
        let form = upload::read(&mut exchange.body).await?;
        query.extend(
            form_urlencoded::parse(&form)
                .map(|(name, it)| (name.into_owned().into(), it.into_owned().into())),
        );
        query
            .iter_mut()
            .for_each(|(name, _)| *name = name.trim_end_matches("[]").to_owned().into());
        query.retain(|(name, _)| {
            input.get_field_by_name(name).is_some() && path.iter().all(|(own, _)| own != name)
        });
    }
    // A browser that reconnects to a stream sends this, with the URL unchanged.
    let resumption = mesh::headers::get(&exchange.head.headers, "last-event-id");
    if let Some(id) = resumption.filter(|_| input.get_field_by_name(LAST_EVENT_ID).is_some()) {
        query.retain(|(name, _)| name != LAST_EVENT_ID);
        query.push((LAST_EVENT_ID.into(), id.into()));
    }
    let request = proto::json::Request { path, query: &query, body: body.as_deref() };
    let Some(field) = &call.file_field else { return Ok(request.read(&input)?) };
    let content_type = mesh::headers::get(&exchange.head.headers, "content-type");
    let file = proto::HttpBody {
        content_type: content_type.unwrap_or_default().to_owned(),
        data: upload::read(&mut exchange.body).await?.into(),
    };
    Ok(request.read_with_file(&input, field, &file)?)
}

/// No header of the caller's is passed on unasked. The channel adds the correlation id and trace.
fn request(message: &DynamicMessage, exchange: &Exchange<'_>) -> domain::Result<Request<Bytes>> {
    let mut request = Request::new(message.encode_to_vec().into());
    add(&mut request, SOURCE_ADDRESS, &exchange.source_address())?;
    Ok(request)
}

fn user_request(
    message: &DynamicMessage,
    passport: &str,
    exchange: &Exchange<'_>,
) -> domain::Result<Request<Bytes>> {
    let (head, mut request) = (exchange.head, request(message, exchange)?);
    add(&mut request, PASSPORT, passport)?;
    if head.method == Method::POST {
        add(&mut request, REQUEST_PATH, head.uri.path())?;
        if let Some(key) = rest::idempotency_key(&head.headers)? {
            add(&mut request, IDEMPOTENCY_KEY, &key)?;
        }
    }
    let correlation_id = mesh::headers::get(&head.headers, CORRELATION_ID);
    if correlation_id.is_some_and(|id| id.parse::<CorrelationId>().is_ok()) {
        add(&mut request, CORRELATION_IS_OWN, "true")?;
    }
    Ok(request)
}

fn add(request: &mut Request<Bytes>, name: &'static str, value: &str) -> domain::Result<()> {
    request.metadata_mut().insert(name, value.parse().map_err(Error::internal)?);
    Ok(())
}
