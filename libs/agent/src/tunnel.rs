//! A TCP connection in the guise of a terminal, so that one call carries both.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Keyboard, Screen, Shown, Size};

const CHUNK: usize = 16 << 10;

pub struct Half<T>(pub T);

impl<T: AsyncRead + Send + Unpin> Screen for Half<T> {
    async fn next(&mut self) -> io::Result<Shown> {
        let mut chunk = Vec::with_capacity(CHUNK);
        Ok(match self.0.read_buf(&mut chunk).await? {
            0 => Shown::Exit(0),
            _ => Shown::Output(chunk),
        })
    }
}

impl<T: AsyncWrite + Send + Unpin> Keyboard for Half<T> {
    async fn write(&mut self, input: &[u8]) -> io::Result<()> {
        self.0.write_all(input).await
    }

    fn resize(&mut self, _: Size) -> io::Result<()> {
        Ok(())
    }
}
