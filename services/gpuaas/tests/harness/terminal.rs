//! A terminal as a browser opens it.

use std::time::Duration;

use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, protocol::Role},
};

use super::{Site, text};

pub struct Terminal {
    socket: WebSocketStream<reqwest::Upgraded>,
    /// What has been shown since the last wait ended.
    screen: String,
    pub exit_code: Option<i64>,
}

pub const UPGRADE: [(&str, &str); 4] = [
    ("connection", "Upgrade"),
    ("upgrade", "websocket"),
    ("sec-websocket-version", "13"),
    ("sec-websocket-key", "AAECAwQFBgcICQoLDA0ODw=="),
];

impl Site {
    pub async fn ticket(&self, token: &str, node: &Value) -> String {
        let path = format!("/api/baremetal-manager/{}/terminal", text(&node["node_id"]));
        text(&self.portal().bearing(token).post(&path, &json!({})).await.expect(201)["ticket"])
            .to_owned()
    }

    /// A refusal is its status.
    pub async fn open_terminal(
        &self,
        token: &str,
        node: &Value,
        ticket: &str,
    ) -> Result<Terminal, u16> {
        let (api, id) = (text(&self.manifest["api"]), text(&node["node_id"]));
        let http = self.inner.portal_https().unwrap().http1_only().build().unwrap();
        let request =
            http.get(format!("{api}/api/baremetal-manager/{id}/terminal?columns=100&rows=30"));
        let request =
            UPGRADE.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let offers = format!("gpuaas.v1, bearer.{token}, ticket.{ticket}");
        let reply = request.header("sec-websocket-protocol", offers).send().await.unwrap();
        if reply.status() != 101 {
            return Err(reply.status().as_u16());
        }
        assert_eq!(reply.headers()["sec-websocket-protocol"], "gpuaas.v1");
        let socket =
            WebSocketStream::from_raw_socket(reply.upgrade().await.unwrap(), Role::Client, None);
        Ok(Terminal { socket: socket.await, screen: String::new(), exit_code: None })
    }

    pub async fn terminal(&self, token: &str, node: &Value) -> Terminal {
        self.open_terminal(token, node, &self.ticket(token, node).await).await.unwrap()
    }
}

impl Terminal {
    pub async fn enter(&mut self, line: &str) {
        self.socket.send(Message::binary(format!("{line}\r"))).await.unwrap();
    }

    pub async fn resize(&mut self, columns: u16, rows: u16) {
        self.socket
            .send(Message::text(json!({"columns": columns, "rows": rows}).to_string()))
            .await
            .unwrap();
    }

    /// Enters a line, and waits for `expected` to be shown.
    pub async fn run(&mut self, line: &str, expected: &str) {
        self.enter(line).await;
        while !self.screen.contains(expected) {
            let closed = self.read().await;
            assert_eq!(closed, None, "{expected:?} is not in {:?}", self.screen);
        }
        self.screen.clear();
    }

    /// The close code.
    pub async fn closed(&mut self) -> u16 {
        loop {
            if let Some(code) = self.read().await {
                return code;
            }
        }
    }

    async fn read(&mut self) -> Option<u16> {
        let next = tokio::time::timeout(Duration::from_secs(15), self.socket.next()).await;
        match next.unwrap_or_else(|_| panic!("nothing follows {:?}", self.screen)).unwrap().unwrap()
        {
            Message::Binary(data) => self.screen += &String::from_utf8_lossy(&data),
            Message::Text(json) => {
                self.exit_code = json.parse::<Value>().unwrap()["exit_code"].as_i64()
            }
            Message::Close(frame) => return Some(frame.unwrap().code.into()),
            _ => {}
        }
        None
    }
}
