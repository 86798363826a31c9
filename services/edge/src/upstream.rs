//! Calls an RPC that is known only by its descriptor, and turns its reply into HTTP.

use std::{collections::HashMap, time::Duration};

use axum::{
    Json,
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use domain::{Error, Result, Service};
use futures::{StreamExt, future::BoxFuture, stream};
use http::{HeaderValue, header::CONTENT_TYPE};
use mesh::{Mesh, headers::IDEMPOTENT_REPLAYED, replicas::Replicas};
use prost::Message;
use prost_reflect::DynamicMessage;
use proto::{HttpBody, json::Rendered};
use tonic::{Request, Status, Streaming, client::Grpc};

use crate::{Call, Encoded, gateway::LAST_EVENT_ID};

const MAX_REPLY_SIZE: usize = 16 << 20;
/// How long a streamed file may stall.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(30);

/// Resolves when a caller loses the access that it had.
type Withdrawal = BoxFuture<'static, Error>;

pub(crate) struct Upstream(HashMap<Service, Replicas>);

impl Upstream {
    pub(crate) fn new(mesh: &Mesh) -> anyhow::Result<Self> {
        let others = Service::ALL.iter().filter(|&&service| service != Service::Edge);
        let channels = others.map(|&service| Ok((service, mesh.replicas(service)?)));
        channels.collect::<anyhow::Result<_>>().map(Self)
    }

    /// A reply that is still streaming when `withdrawal` comes is broken off.
    pub(crate) async fn call(
        &self,
        call: &Call,
        request: Request<Bytes>,
        withdrawal: Withdrawal,
    ) -> Result<Response> {
        let replicas = self.0.get(&call.server).ok_or_else(|| Error::internal("no channel"))?;
        // A reader who stalls an endless stream would in time stall all that share its connection.
        let is_endless = call.rpc.descriptor.input().get_field_by_name(LAST_EVENT_ID).is_some();
        let channel = if is_endless {
            replicas.private_channel().map_err(Error::internal)?
        } else {
            replicas.channel()
        };
        let mut grpc = Grpc::new(channel).max_decoding_message_size(MAX_REPLY_SIZE);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;

        let path = call.grpc_path.clone();
        let (metadata, mut response) = if call.media_type.is_some() {
            // On the wire, a single reply is a stream of one.
            let (metadata, chunks, _) =
                grpc.server_streaming(request, path, Encoded).await?.into_parts();
            (metadata, file(chunks, withdrawal).await?)
        } else {
            let (metadata, reply, _) = grpc.unary(request, path, Encoded).await?.into_parts();
            let reply = DynamicMessage::decode(call.rpc.descriptor.output(), reply);
            (metadata, Json(Rendered(&reply.map_err(Error::internal)?)).into_response())
        };
        *response.status_mut() = call.status;
        if metadata.contains_key(IDEMPOTENT_REPLAYED) {
            response.headers_mut().insert(IDEMPOTENT_REPLAYED, HeaderValue::from_static("true"));
        }
        Ok(response)
    }
}

/// Waits for the first chunk, which names the media type; a failure until then is still a problem
/// document. A later one breaks the transfer off, so that part of a file never passes for all of it.
async fn file(mut chunks: Streaming<Bytes>, withdrawal: Withdrawal) -> Result<Response> {
    let first = next_chunk(&mut chunks).await?.unwrap_or_default();
    let content_type = (first.content_type.parse().ok())
        .filter(|value: &HeaderValue| !value.is_empty())
        .unwrap_or(HeaderValue::from_static("application/octet-stream"));

    let span = tracing::Span::current();
    let rest = stream::try_unfold((chunks, withdrawal), |(mut chunks, mut withdrawal)| async {
        let chunk = tokio::select! {
            biased;
            error = &mut withdrawal => Err(error),
            chunk = next_chunk(&mut chunks) => chunk,
        };
        Ok(chunk?.map(|chunk| (chunk.data, (chunks, withdrawal))))
    });
    let data = stream::iter([Ok(first.data)]).chain(rest).inspect(move |chunk: &Result<_>| {
        if let Err(error) = chunk {
            span.in_scope(|| tracing::warn!(error = domain::chain(error), "broke off a download"));
        }
    });
    Ok(([(CONTENT_TYPE, content_type)], Body::from_stream(data)).into_response())
}

async fn next_chunk(chunks: &mut Streaming<Bytes>) -> Result<Option<HttpBody>> {
    let chunk = tokio::time::timeout(CHUNK_TIMEOUT, chunks.message())
        .await
        .map_err(|_| Error::unavailable("the service stopped sending; try again"))??;
    chunk.map(HttpBody::decode).transpose().map_err(Error::internal)
}
