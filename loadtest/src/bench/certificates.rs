//! How long a revoked certificate keeps its connections, on two replicas of everything.

use std::{net::SocketAddr, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, future::try_join_all};
use rustls::pki_types::ServerName;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, copy, sink},
    net::TcpStream,
    process::Command,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{latency::Latency, wire};
use crate::site::{Site, Spec, Stack};

const ROUNDS: usize = 50;
/// Less than a listener lets a silent connection live.
const HOPELESS: Duration = Duration::from_secs(20);

struct Listener {
    address: SocketAddr,
    name: ServerName<'static>,
}

pub async fn measure(gpuaas: &Path) -> Result<Latency> {
    let stack = Stack::start(&Spec { replicas: 2, ..Spec::new(gpuaas, 1) }).await?;
    let listeners = listeners(&stack)?;
    let mut delays = Vec::new();
    for _ in 0..ROUNDS {
        delays.push(revoke_one(&stack, gpuaas, &listeners).await?);
    }
    Latency::of(delays)
}

/// Every TLS port of every replica.
fn listeners(site: &Site) -> Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for child in site.manifest.pids.keys() {
        // The stores have no settings.
        let Ok(settings) = site.settings(child) else { continue };
        let service = format!("{}.gpuaas.internal", child.trim_end_matches("-2"));
        let public = "localhost";
        for (section, name) in [
            ("mesh", &*service),
            ("agents", &service),
            ("discovery", &service),
            ("api", public),
            ("sites", public),
        ] {
            if let Some(address) = settings[section]["listen"].as_str() {
                let name = name.to_owned().try_into()?;
                listeners.push(Listener { address: address.parse()?, name });
            }
        }
    }
    Ok(listeners)
}

/// From sending the request until the last listener has hung up.
async fn revoke_one(site: &Site, gpuaas: &Path, listeners: &[Listener]) -> Result<Duration> {
    let (tls, id) = issue(site, gpuaas).await?;
    let mut streams = try_join_all(listeners.iter().map(|it| it.connect(&tls))).await?;
    // Or else each round would begin at the same point between two of a replica's looks.
    sleep(Duration::from_millis(fastrand::u64(100..1100))).await;
    for (stream, Listener { address, .. }) in streams.iter_mut().zip(listeners) {
        ensure!(stream.read_u8().now_or_never().is_none(), "{address} refused a good certificate");
    }

    let (operator, started) = (site.operator().await?, Instant::now());
    let revoke = format!("/api/pki/certificates/{id}/revoke");
    operator.post(&revoke, &json!({})).await?.json::<Value>()?;
    for (stream, Listener { address, .. }) in streams.iter_mut().zip(listeners) {
        let closed = timeout(HOPELESS, copy(stream, &mut sink())).await;
        ensure!(closed.is_ok(), "{address} keeps a revoked certificate's connection");
    }
    let delay = started.elapsed();

    for listener in listeners {
        // In TLS 1.3 the client's side of the handshake ends before the server has judged it.
        let mut stream = listener.connect(&tls).await?;
        let answer = format!("{:?}", timeout(HOPELESS, stream.read_u8()).await);
        ensure!(answer.contains("CertificateRevoked"), "{}: {answer}", listener.address);
    }
    Ok(delay)
}

/// A further certificate of the portal, and its id.
async fn issue(site: &Site, gpuaas: &Path) -> Result<(TlsConnector, String)> {
    let issued = Command::new(gpuaas)
        .args(["pki", "issue", "--config", "config/site-manager.toml", "--out", "spare", "portal"])
        .current_dir(&site.dir)
        .output()
        .await?;
    ensure!(issued.status.success(), "{}", String::from_utf8_lossy(&issued.stderr));
    let printed = String::from_utf8(issued.stdout)?;
    let id =
        printed.split([' ', ',']).find(|word| hex::decode(word).is_ok_and(|it| it.len() == 32));
    let tls = wire::connector(site, "spare/portal.pem".as_ref(), "spare/portal.key".as_ref())?;
    Ok((tls, id.context("`pki issue` printed no id")?.to_owned()))
}

impl Listener {
    async fn connect(&self, tls: &TlsConnector) -> Result<TlsStream<TcpStream>> {
        let connected = tls.connect(self.name.clone(), TcpStream::connect(self.address).await?);
        connected.await.with_context(|| format!("no handshake with {}", self.address))
    }
}
