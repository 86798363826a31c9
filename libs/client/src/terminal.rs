//! A terminal on a node, over a WebSocket.

use bytes::Bytes;
use futures::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use proto::baremetal::v1::{OpenTerminalRequest, TerminalTicket};
use serde_json::{Value, json};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::client::generate_key, protocol::Role},
};

use crate::{Chunks, Client, Error, Result};

type Socket = WebSocketStream<reqwest::Upgraded>;

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub columns: u16,
    pub rows: u16,
}

pub struct Keyboard(SplitSink<Socket, Message>);

pub struct Screen(SplitStream<Socket>);

#[derive(Debug)]
pub enum Shown {
    Output(Bytes),
    Exit(i64),
    /// The terminal was closed before its shell ended, for this reason.
    Closed(String),
}

impl Client {
    /// The client must have been built [for terminals](crate::Builder::for_terminals).
    pub async fn terminal(&self, ticket: TerminalTicket, size: Size) -> Result<(Keyboard, Screen)> {
        let (node_id, columns, rows) = (ticket.node_id, size.columns.into(), size.rows.into());
        let open = OpenTerminalRequest { node_id, columns, rows, ..Default::default() };
        let request = (self.request(&open))
            .header("connection", "Upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", generate_key())
            .header("sec-websocket-protocol", format!("gpuaas.v1, ticket.{}", ticket.ticket));
        let Chunks(response) = request.stream().await?.body;
        let socket = Socket::from_raw_socket(response.upgrade().await?, Role::Client, None).await;
        let (keyboard, screen) = socket.split();
        Ok((Keyboard(keyboard), Screen(screen)))
    }
}

impl Keyboard {
    pub async fn write(&mut self, keys: Vec<u8>) -> Result<()> {
        self.send(Message::binary(keys)).await
    }

    pub async fn resize(&mut self, Size { columns, rows }: Size) -> Result<()> {
        self.send(Message::text(json!({ "columns": columns, "rows": rows }).to_string())).await
    }

    /// Keeps the terminal open beyond the life of the token that opened it.
    pub async fn renew(&mut self, token: &str) -> Result<()> {
        self.send(Message::text(json!({ "bearer": token }).to_string())).await
    }

    async fn send(&mut self, message: Message) -> Result<()> {
        self.0.send(message).await.map_err(|error| Error::Socket(error.into()))
    }
}

impl Screen {
    pub async fn next(&mut self) -> Result<Shown> {
        while let Some(message) = self.0.next().await {
            match message.map_err(|error| Error::Socket(error.into()))? {
                Message::Binary(output) => return Ok(Shown::Output(output)),
                Message::Text(json) if let Some(code) = exit_code(&json) => {
                    return Ok(Shown::Exit(code));
                }
                Message::Close(Some(frame)) => return Ok(Shown::Closed(frame.reason.to_string())),
                _ => {}
            }
        }
        Ok(Shown::Closed("the connection ended".to_owned()))
    }
}

fn exit_code(json: &str) -> Option<i64> {
    json.parse::<Value>().ok()?["exit_code"].as_i64()
}
