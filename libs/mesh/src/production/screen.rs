//! Keeps requests from the simulator.

use std::collections::HashSet;

use parking_lot::Mutex;
use reqwest::{Client, Request, Response};
use url::{Origin, Url};

use super::{SIMULATOR, is_on};

#[derive(Debug, thiserror::Error)]
pub enum Unanswered {
    #[error("the peer is the simulator, which production mode refuses")]
    Simulator,
    #[error(transparent)]
    Transport(#[from] reqwest::Error),
}

/// In production mode, a peer gets no request, and so no credential and no write, until it has
/// answered an empty one without the simulator's mark. Otherwise everything passes.
#[derive(Default)]
pub struct Screen {
    admitted: Mutex<HashSet<Origin>>,
}

impl Screen {
    pub async fn execute(&self, client: &Client, request: Request) -> Result<Response, Unanswered> {
        self.admit(client, request.url()).await?;
        self.inspect(client.execute(request).await?)
    }

    pub async fn admit(&self, client: &Client, url: &Url) -> Result<(), Unanswered> {
        if is_on() && !self.admitted.lock().contains(&url.origin()) {
            self.inspect(client.head(url.origin().ascii_serialization()).send().await?)?;
            self.admitted.lock().insert(url.origin());
        }
        Ok(())
    }

    /// Every answer is looked at, since an address can change hands.
    fn inspect(&self, response: Response) -> Result<Response, Unanswered> {
        if is_on() && response.headers().contains_key(SIMULATOR) {
            self.admitted.lock().remove(&response.url().origin());
            return Err(Unanswered::Simulator);
        }
        Ok(response)
    }
}
