//! A connection that lasts only while its peer's certificate is trusted.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::TlsStream;

use crate::Roots;

type Change = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Reading fails once the peer's certificate is revoked. HTTP always has a read pending, so even
/// an idle connection ends at once.
pub struct Stream {
    tls: TlsStream<TcpStream>,
    watch: Watch,
    distrusted: bool,
}

/// Begun before the handshake, so that no change can slip in between.
pub(super) struct Watch {
    roots: Roots,
    change: Change,
    removals: usize,
}

impl Watch {
    pub(super) fn begin(roots: &Roots) -> Self {
        let (change, removals) = (Box::pin(roots.changed()), roots.bundle().departed.len());
        Self { roots: roots.forgiving(Duration::MAX), change, removals }
    }

    pub(super) fn over(self, tls: impl Into<TlsStream<TcpStream>>) -> Stream {
        Stream { tls: tls.into(), watch: self, distrusted: false }
    }
}

impl Stream {
    /// The certificate that the peer proved to hold, in DER.
    pub(super) fn peer(&self) -> Option<&[u8]> {
        Some(self.tls.get_ref().1.peer_certificates()?.first()?)
    }

    fn is_still_trusted(&mut self) -> bool {
        let earlier = self.watch.removals;
        self.watch = Watch::begin(&self.watch.roots);
        let Watch { roots, removals, .. } = &self.watch;
        if self.peer().is_some_and(|leaf| roots.is_revoked(leaf)) {
            return false;
        }
        // Only listeners hang up when a root leaves. A client would be cutting off its own calls to
        // a server that has renewed since they met, and it dials afresh every few minutes anyway.
        let TlsStream::Server(tls) = &self.tls else { return true };
        let chain = tls.get_ref().1.peer_certificates().filter(|_| *removals != earlier);
        chain.is_none_or(|chain| roots.verify_for_any_use(chain).is_ok())
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while !self.distrusted && self.watch.change.as_mut().poll(cx).is_ready() {
            self.distrusted = !self.is_still_trusted();
        }
        if self.distrusted {
            let cause = "the peer's certificate is no longer trusted";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::PermissionDenied, cause)));
        }
        Pin::new(&mut self.tls).poll_read(cx, buf)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tls).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tls).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.tls.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tls).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tls).poll_shutdown(cx)
    }
}
