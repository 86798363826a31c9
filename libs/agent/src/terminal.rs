//! Joins a terminal on the host to a `ServeTerminal` call. Each direction waits for its reader.

use std::io::{self, ErrorKind};
use std::time::Duration;

use proto::agent::v1::ServeTerminalRequest;
use proto::agent::v1::serve_terminal_request::Event as Up;
use proto::agent::v1::serve_terminal_response::Event as Down;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::{Client, Keyboard, Screen, Shown, Size};

/// Unread input hides a hang-up behind it, and uses up a window that the whole connection shares.
const LONGEST_STALL: Duration = Duration::from_secs(30);
/// How long the server has to read the last output. Dropping the call would discard it.
const LINGER: Duration = Duration::from_secs(60);

pub async fn serve(
    mut client: Client,
    task_id: &str,
    mut screen: impl Screen,
    mut keyboard: impl Keyboard,
) -> io::Result<()> {
    let (events, outgoing) = mpsc::channel(2);
    let outgoing = tokio_stream::once(Up::TaskId(task_id.into()))
        .chain(ReceiverStream::new(outgoing))
        .map(|event| ServeTerminalRequest { event: Some(event) });

    let show = async move {
        // A send fails when the call has ended, and the other direction learns why.
        loop {
            match screen.next().await? {
                Shown::Output(bytes) => {
                    if events.send(Up::Output(bytes)).await.is_err() {
                        break;
                    }
                }
                Shown::Exit(code) => {
                    let _ = events.send(Up::ExitCode(code)).await;
                    break;
                }
            }
        }
        drop((events, screen));
        sleep(LINGER).await;
        Ok(())
    };
    let obey = async {
        let mut incoming = client.serve_terminal(outgoing).await.map_err(broke)?.into_inner();
        while let Some(message) = incoming.message().await.map_err(broke)? {
            let outcome = match message.event {
                Some(Down::Input(bytes)) => timeout(LONGEST_STALL, keyboard.write(&bytes))
                    .await
                    .map_err(|_| io::Error::new(ErrorKind::TimedOut, "the shell takes no input"))?,
                Some(Down::Resize(size)) => {
                    let clamp = |cells| u16::try_from(cells).unwrap_or(u16::MAX);
                    keyboard.resize(Size { columns: clamp(size.columns), rows: clamp(size.rows) })
                }
                None => Ok(()),
            };
            // The shell has ended, and its last output may still be on the way.
            if let Err(error) = outcome {
                tracing::debug!(%error, "the terminal refuses input");
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = show => ended,
        ended = obey => ended,
    }
}

fn broke(status: Status) -> io::Error {
    io::Error::other(format!("the call ended with {:?}: {}", status.code(), status.message()))
}
