//! The feed of events, followed live.

use proto::relay::v1::StreamEventsRequest;
use serde_json::Value;

use crate::{Chunks, Client, Error, Result};

/// Connects again whenever its stream ends, and misses no event by that.
#[derive(Debug)]
pub struct Feed {
    client: Client,
    request: StreamEventsRequest,
    chunks: Chunks,
    unread: Vec<u8>,
}

impl Client {
    pub async fn follow(&self, request: StreamEventsRequest) -> Result<Feed> {
        let chunks = self.request(&request).stream().await?.body;
        Ok(Feed { client: self.clone(), request, chunks, unread: Vec::new() })
    }
}

impl Feed {
    /// The next CloudEvent.
    pub async fn next(&mut self) -> Result<Value> {
        loop {
            while let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                let frame: Vec<u8> = self.unread.drain(..end + 2).collect();
                if let Some(event) = self.read(&String::from_utf8_lossy(&frame))? {
                    return Ok(event);
                }
            }
            match self.chunks.next().await {
                Ok(Some(chunk)) => self.unread.extend(chunk),
                Ok(None) | Err(_) => *self = self.client.follow(self.request.clone()).await?,
            }
        }
    }

    fn read(&mut self, frame: &str) -> Result<Option<Value>> {
        let field = |name| frame.lines().find_map(|line| line.strip_prefix(name));
        if let Some(id) = field("id: ") {
            id.clone_into(&mut self.request.after);
        }
        let event = field("data: ").map(serde_json::from_str).transpose();
        event.map_err(|error| Error::Reply(domain::Error::internal(error)))
    }
}
