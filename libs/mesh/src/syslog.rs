//! Forwards the log as RFC 5424 messages, each holding the line of JSON.
//!
//! Logging never waits for the collector. Lines queue while it is away, and past that are dropped.

use std::{fs, io, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use chrono::SecondsFormat;
use domain::time;
use pki::{Roots, files};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpStream, UdpSocket, lookup_host},
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

use crate::{Config, retry::Policy};

const MAX_WAITING: usize = 8192;
const MAX_DATAGRAM: usize = 60_000;
const PATIENCE: Duration = Duration::from_secs(10);
/// `local0`.
const FACILITY: u8 = 16;

pub(crate) struct Syslog {
    /// The host, the service and the process, and no message id or structured data.
    sender: String,
    queue: mpsc::Sender<Vec<u8>>,
}

/// One message, which is queued when dropped.
pub(crate) struct Message<'a>(&'a Syslog, Vec<u8>);

struct Collector {
    address: String,
    transport: Transport,
}

enum Transport {
    Udp,
    Tcp,
    Tls(TlsConnector, ServerName<'static>),
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

enum Link {
    Datagrams(UdpSocket),
    Stream(Box<dyn Stream>),
}

impl Syslog {
    pub(crate) fn start(service: &'static str, config: &Config) -> anyhow::Result<Option<Self>> {
        let Some(collector) = Collector::of(config)? else { return Ok(None) };
        let (queue, waiting) = mpsc::channel(MAX_WAITING);
        tokio::spawn(collector.forward(waiting));
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let host = host.split_whitespace().next().unwrap_or("-");
        Ok(Some(Self { sender: format!("{host} {service} {} - -", std::process::id()), queue }))
    }

    fn message(&self, level: Level) -> Message<'_> {
        let severity = match level {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        let now = time::now().to_rfc3339_opts(SecondsFormat::Millis, true);
        Message(self, format!("<{}>1 {now} {} ", FACILITY * 8 + severity, self.sender).into())
    }
}

impl<'a> MakeWriter<'a> for Syslog {
    type Writer = Message<'a>;

    fn make_writer(&'a self) -> Message<'a> {
        self.message(Level::INFO)
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Message<'a> {
        self.message(*event.level())
    }
}

impl io::Write for Message<'_> {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        io::Write::write(&mut self.1, text)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Message<'_> {
    fn drop(&mut self) {
        if self.0.queue.try_send(self.1.trim_ascii_end().to_vec()).is_err() {
            metrics::counter!("gpuaas_syslog_dropped_total").increment(1);
        }
    }
}

impl Collector {
    fn of(config: &Config) -> anyhow::Result<Option<Self>> {
        const BAD: &str = "bad setting `mesh.syslog`: expected udp://, tcp:// or tls://host:port";
        let Some(url) = &config.syslog else { return Ok(None) };
        let (host, port) = url.host_str().zip(url.port()).context(BAD)?;
        let transport = match url.scheme() {
            "udp" => Transport::Udp,
            "tcp" => Transport::Tcp,
            "tls" => {
                let path = config.syslog_ca_file.clone().unwrap_or(config.pki_dir.join("ca.pem"));
                let roots = files::read(&path).and_then(|pem| Roots::from_pem(&pem));
                let roots = roots.context("bad setting `mesh.syslog_ca_file`")?;
                let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
                Transport::Tls(
                    Arc::new(pki::tls::client_config(&roots, None)?).into(),
                    name.context(BAD)?,
                )
            }
            _ => bail!(BAD),
        };
        Ok(Some(Self { address: format!("{host}:{port}"), transport }))
    }

    /// Logs nothing itself, since that would only lengthen its own queue.
    async fn forward(self, mut waiting: mpsc::Receiver<Vec<u8>>) {
        let mut link = None;
        while let Some(message) = waiting.recv().await {
            let mut failures = 0;
            while !matches!(timeout(PATIENCE, self.send(&mut link, &message)).await, Ok(Ok(()))) {
                (link, failures) = (None, failures + 1);
                metrics::counter!("gpuaas_syslog_failures_total").increment(1);
                sleep(Policy::OUTBOX.backoff(failures)).await;
            }
        }
    }

    async fn send(&self, link: &mut Option<Link>, message: &[u8]) -> io::Result<()> {
        let link = match link {
            Some(link) => link,
            None => link.insert(self.connect().await?),
        };
        match link {
            Link::Datagrams(socket) => {
                socket.send(&message[..message.len().min(MAX_DATAGRAM)]).await.map(drop)
            }
            Link::Stream(stream) => {
                // A collector never speaks, so this is its hanging up. A write would not notice.
                if futures::poll!(std::pin::pin!(stream.read(&mut [0]))).is_ready() {
                    return Err(io::ErrorKind::ConnectionReset.into());
                }
                let frame = [format!("{} ", message.len()).as_bytes(), message].concat();
                stream.write_all(&frame).await?;
                stream.flush().await
            }
        }
    }

    async fn connect(&self) -> io::Result<Link> {
        Ok(match &self.transport {
            Transport::Udp => {
                let to = lookup_host(&self.address).await?.next().ok_or(io::ErrorKind::NotFound)?;
                let socket =
                    UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
                socket.connect(to).await?;
                Link::Datagrams(socket)
            }
            Transport::Tcp => Link::Stream(Box::new(TcpStream::connect(&self.address).await?)),
            Transport::Tls(tls, name) => {
                let tcp = TcpStream::connect(&self.address).await?;
                Link::Stream(Box::new(tls.connect(name.clone(), tcp).await?))
            }
        })
    }
}
