//! An open WebSocket. Nothing is read from one end until the other has taken what came before.

use std::time::Duration;

use bytes::Bytes;
use domain::{Code, Error, Result};
use futures::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use prost_reflect::MethodDescriptor;
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval_at, timeout},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message,
        protocol::{Role, WebSocketConfig},
    },
};
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

use super::frames;
use crate::passports::Holder;

/// Well within the minute after which load balancers drop a quiet connection.
const PING: Duration = Duration::from_secs(20);
/// How long a client may neither send nor read.
const SILENCE: Duration = Duration::from_secs(60);
const CLOSING: Duration = Duration::from_secs(2);
const MAX_MESSAGE: usize = 1 << 20;
const READ_BUFFER: usize = 8 << 10;

type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub(super) struct Relay {
    pub(super) method: MethodDescriptor,
    pub(super) requests: mpsc::Sender<Bytes>,
    pub(super) replies: Streaming<Bytes>,
    pub(super) holder: Holder,
    pub(super) shutdown: CancellationToken,
}

impl Relay {
    pub(super) async fn run(self, upgrade: OnUpgrade) {
        let Ok(Ok(connection)) = timeout(SILENCE, upgrade).await else { return };
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER)
            .max_message_size(Some(MAX_MESSAGE))
            .max_frame_size(Some(MAX_MESSAGE));
        let socket = Socket::from_raw_socket(TokioIo::new(connection), Role::Server, Some(config));
        let (mut to_client, mut from_client) = socket.await.split();

        let Self { method, requests, replies, holder, shutdown } = self;
        let (tokens, renewals) = mpsc::channel(1);
        let open = metrics::gauge!("gpuaas_sockets_open");
        open.increment(1);
        // The call ends here, before the client is told.
        let ending = tokio::select! {
            biased;
            error = holder.withdrawal_despite(renewals) => Err(error),
            () = shutdown.cancelled() => Err(Error::unavailable("the API is restarting")),
            ended = inward(&method, &mut from_client, requests, tokens) => ended,
            ended = outward(&method, replies, &mut to_client) => ended,
        };
        open.decrement(1);

        let frame = frames::closing(&ending);
        tracing::info!(rpc = method.name(), code = u16::from(frame.code), "closed a WebSocket");
        let close = async {
            let _ = to_client.send(Message::Close(Some(frame))).await;
            // Hanging up with data unread would reset the connection, and lose the reason.
            while let Some(Ok(_)) = from_client.next().await {}
        };
        let _ = timeout(CLOSING, close).await;
    }
}

async fn inward(
    method: &MethodDescriptor,
    client: &mut SplitStream<Socket>,
    requests: mpsc::Sender<Bytes>,
    tokens: mpsc::Sender<String>,
) -> Result<()> {
    loop {
        let request = match timeout(SILENCE, client.next()).await.map_err(|_| silent())? {
            Some(Ok(Message::Binary(data))) => frames::from_binary(method.input(), data)?,
            Some(Ok(Message::Text(text))) => match frames::renewal(&text) {
                Some(token) => {
                    let _ = tokens.send(token).await;
                    continue;
                }
                None => frames::from_text(method.input(), &text)?,
            },
            Some(Ok(Message::Close(_))) | None => return Ok(()),
            Some(Ok(_)) => continue,
            Some(Err(tungstenite::Error::Capacity(_))) => {
                return Err(Error::new(Code::TooLarge, "a message is larger than 1 MiB"));
            }
            Some(Err(_)) => return Err(Error::invalid("frame", "is malformed or cut short")),
        };
        // If the service has stopped reading, its reply says why.
        let _ = requests.send(request).await;
    }
}

async fn outward(
    method: &MethodDescriptor,
    mut replies: Streaming<Bytes>,
    client: &mut SplitSink<Socket, Message>,
) -> Result<()> {
    let mut pings = interval_at(Instant::now() + PING, PING);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let frame = tokio::select! {
            _ = pings.tick() => Message::Ping(Bytes::new()),
            reply = replies.message() => match reply? {
                Some(reply) => frames::of_reply(method.output(), reply)?,
                None => return Ok(()),
            },
        };
        timeout(SILENCE, client.send(frame)).await.ok().and_then(Result::ok).ok_or_else(silent)?;
    }
}

fn silent() -> Error {
    Error::unavailable("the client stopped answering")
}
