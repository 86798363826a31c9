//! A TCP proxy on loopback that can drop its connections without telling either end.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{
    io::{copy, copy_bidirectional, sink},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub struct Proxy {
    address: SocketAddr,
    /// Shared by the connections that are open.
    cut: Arc<Mutex<CancellationToken>>,
    _serving: AbortOnDropHandle<()>,
}

impl Proxy {
    /// Connections take turns over `servers`, and skip one that refuses.
    pub async fn start(mut servers: Vec<SocketAddr>) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let cut = Arc::new(Mutex::new(CancellationToken::new()));
        let present = Arc::clone(&cut);
        let serving = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                if let Ok((client, _)) = listener.accept().await {
                    servers.rotate_left(1);
                    connections.spawn(relay(client, servers.clone(), present.lock().clone()));
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, cut, _serving: AbortOnDropHandle::new(serving) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Swallows all that the open connections send from now on, for good. New ones work.
    pub fn black_hole(&self) {
        std::mem::take(&mut *self.cut.lock()).cancel();
    }
}

async fn relay(mut client: TcpStream, servers: Vec<SocketAddr>, cut: CancellationToken) {
    let Ok(mut server) = TcpStream::connect(servers.as_slice()).await else { return };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    if cut.run_until_cancelled(copy_bidirectional(&mut client, &mut server)).await.is_none() {
        // Each end has to find out by itself, so even the other's hanging up stays hidden.
        let swallow = async |mut end: TcpStream| copy(&mut end, &mut sink()).await;
        let _ = tokio::join!(swallow(client), swallow(server));
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_dropped_connection_stays_open_and_mute_while_a_new_one_works() {
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let refusing = devstack::ports::pick().unwrap();
        let servers =
            [server.local_addr().unwrap(), (Ipv4Addr::LOCALHOST, refusing.number()).into()];
        let proxy = Proxy::start(servers.into()).await.unwrap();
        let connect = async || {
            let mut near = TcpStream::connect(proxy.address()).await.unwrap();
            let (mut far, _) = server.accept().await.unwrap();
            near.write_u8(1).await.unwrap();
            assert_eq!(far.read_u8().await.unwrap(), 1);
            (near, far)
        };

        let (mut near, far) = connect().await;
        proxy.black_hole();
        connect().await;
        near.write_u8(2).await.unwrap();
        drop(near);
        connect().await;
        assert_eq!(far.try_read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    }
}
