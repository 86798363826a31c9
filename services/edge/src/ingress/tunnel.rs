//! One HTTP/1.1 exchange, over a tunnel to the app's port.

use std::{io, time::Duration};

use axum::{body::Body, extract::Request, response::Response};
use bytes::Bytes;
use domain::{Code, Error, Result};
use futures::{FutureExt, StreamExt, stream};
use http::{StatusCode, Version};
use hyper::{client::conn::http1, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use mesh::Channel;
use proto::apps::v1::{
    OpenTunnelRequest, OpenTunnelResponse, ingress_service_client::IngressServiceClient,
};
use tokio::{
    io::{AsyncWriteExt, DuplexStream, WriteHalf, copy_bidirectional},
    time::sleep,
};
use tokio_util::{io::ReaderStream, sync::CancellationToken};
use tonic::Streaming;

const BUFFER: usize = 32 << 10;
/// How long a caller has to read an upgraded connection's last bytes.
const LINGER: Duration = Duration::from_secs(5);

/// The reply streams. It is broken off, as is an upgraded connection, when `end` comes.
pub(super) async fn send(
    channel: Channel,
    ticket: String,
    mut request: Request,
    end: impl Future<Output = ()> + Send + 'static,
) -> Result<Response> {
    let (near, far) = tokio::io::duplex(BUFFER);
    let (from_us, to_us) = tokio::io::split(far);
    let closed = CancellationToken::new();
    let data = ReaderStream::with_capacity(from_us, BUFFER)
        .filter_map(async |chunk: io::Result<Bytes>| chunk.ok());
    let later = data.map(|data| OpenTunnelRequest { ticket: String::new(), data: data.into() });
    // Its end means that the exchange is over, or that the caller has left.
    let leaving = closed.clone().drop_guard();
    let later = later.chain(stream::once(async { drop(leaving) }).filter_map(async |()| None));
    let outgoing = stream::iter([OpenTunnelRequest { ticket, data: Vec::new() }]).chain(later);

    let mut client = IngressServiceClient::new(channel);
    let opened = client
        .open_tunnel(outgoing.take_until(closed.clone().cancelled_owned()).boxed())
        .boxed()
        .await;
    let incoming = opened.map_err(|status| explain(status.into()))?.into_inner();

    let (mut sender, connection) =
        http1::handshake(TokioIo::new(near)).await.map_err(Error::internal)?;
    let (connection, ending) = (tokio::spawn(connection.with_upgrades()), closed.clone());
    let broken = CancellationToken::new();
    let breaking = broken.clone();
    tokio::spawn(async move {
        let _held = (client, ending.clone().drop_guard());
        tokio::select! {
            () = pump(incoming, to_us) => {}
            () = ending.cancelled() => {}
            () = end => {
                connection.abort();
                breaking.cancel();
            }
        }
    });

    let callers_upgrade = request.extensions_mut().remove::<OnUpgrade>();
    *request.version_mut() = Version::HTTP_11;
    let silent = |error| {
        Error::unavailable("the app gave no answer; it may still be starting").caused_by(error)
    };
    let mut response = sender.send_request(request).await.map_err(silent)?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let callers = callers_upgrade
            .ok_or_else(|| Error::unavailable("the app switched protocols unasked"))?;
        let apps = hyper::upgrade::on(&mut response);
        let join = async {
            let (callers, apps) = tokio::try_join!(callers, apps).ok()?;
            copy_bidirectional(&mut TokioIo::new(callers), &mut TokioIo::new(apps)).await.ok()
        };
        tokio::spawn(async move {
            tokio::select! {
                _ = join => {}
                () = broken.cancelled() => {}
                () = closed.cancelled().then(|()| sleep(LINGER)) => {}
            }
        });
    }
    let (head, body) = response.into_parts();
    let mut response = Response::new(Body::new(body));
    (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
    Ok(response)
}

async fn pump(mut incoming: Streaming<OpenTunnelResponse>, mut to_us: WriteHalf<DuplexStream>) {
    while let Ok(Some(OpenTunnelResponse { data })) = incoming.message().await
        && to_us.write_all(&data).await.is_ok()
    {}
    let _ = to_us.shutdown().await;
}

/// What keeps a tunnel from opening passes, as a rule.
fn explain(error: Error) -> Error {
    match error.code {
        Code::Conflict => {
            Error::unavailable(format!("the app cannot be reached: {}", error.detail))
        }
        _ => error,
    }
}
