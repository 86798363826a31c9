//! WebSockets. Each carries an RPC that streams both ways and has an HTTP binding.
//!
//! The handshake makes the first message, and succeeds once the service has accepted it. After that
//! a binary frame is a message's `data` field, and a text frame is any other message, in JSON.

mod frames;
pub(crate) mod handshake;
mod relay;

use std::{collections::HashMap, sync::Arc};

use axum::response::Response;
use bytes::Bytes;
use domain::{Error, Result, Service};
use futures::{StreamExt, stream};
use http::request::Parts;
use mesh::{Mesh, replicas::Replicas};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{Request, Status, client::Grpc};
use tracing::Instrument;

pub(crate) use self::frames::DATA;
use self::{handshake::Handshake, relay::Relay};
use crate::{Call, Encoded, Routes, Target, passports::Holder};

const MAX_SOCKETS: usize = 4096;

pub(crate) struct Sockets {
    servers: HashMap<Service, Replicas>,
    places: Arc<Semaphore>,
    open: TaskTracker,
    shutdown: CancellationToken,
}

impl Sockets {
    pub(crate) fn new(mesh: &mut Mesh, routes: &Routes) -> anyhow::Result<Self> {
        let mut servers = HashMap::new();
        for route in routes.iter() {
            if let Target::Call(call) = &route.target
                && call.rpc.is_socket()
            {
                servers.insert(call.server, mesh.replicas(call.server)?);
            }
        }
        let (open, shutdown) = (TaskTracker::new(), mesh.shutdown());
        let (closing, stopping) = (open.clone(), shutdown.clone());
        mesh.spawn_graceful("closing WebSockets", async move {
            stopping.cancelled().await;
            closing.close();
            closing.wait().await;
            Ok(())
        });
        Ok(Self { servers, places: Semaphore::new(MAX_SOCKETS).into(), open, shutdown })
    }

    /// The socket lasts until either end closes it, or `holder` loses the access that it had.
    pub(crate) async fn open(
        &self,
        call: &Call,
        first: Request<Bytes>,
        head: &Parts,
        holder: Holder,
    ) -> Result<Response> {
        let (upgrade, response) = Handshake::read(head)?.accept()?;
        let place = (Arc::clone(&self.places).try_acquire_owned())
            .map_err(|_| Error::unavailable("too many WebSockets are open; try again"))?;
        let server = self.servers.get(&call.server).ok_or_else(|| Error::internal("no channel"))?;
        let mut grpc = Grpc::new(server.private_channel().map_err(Error::internal)?);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;

        let (requests, later) = mpsc::channel(1);
        let request = first.map(|first| stream::iter([first]).chain(ReceiverStream::new(later)));
        let replies = grpc.streaming(request, call.grpc_path.clone(), Encoded).await?.into_inner();
        let (method, shutdown) = (call.rpc.descriptor.clone(), self.shutdown.clone());
        let relay = Relay { method, requests, replies, holder, shutdown };
        let carry = async move {
            let _held = (place, grpc);
            relay.run(upgrade).await;
        };
        self.open.spawn(carry.in_current_span());
        Ok(response)
    }
}
