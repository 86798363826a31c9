//! The way to the API, which follows its CA through a rotation.

use std::{convert::Infallible, time::Duration};

use anyhow::Context;
use client::Client;
use parking_lot::RwLock;

use crate::config::Api;

const LOOK: Duration = Duration::from_secs(2);

pub struct Upstream {
    config: Api,
    /// A client without a token, and the roots that it was made with.
    present: RwLock<(Client, Option<String>)>,
}

impl Upstream {
    pub fn new(config: Api) -> anyhow::Result<Self> {
        let roots = read_roots(&config)?;
        Ok(Self { present: RwLock::new((connect(&config, roots.as_deref())?, roots)), config })
    }

    pub fn as_bearer_of(&self, token: &str) -> Client {
        self.present.read().0.with_token(token)
    }

    /// A file that cannot be used leaves the roots as they are.
    pub async fn follow_roots(&self) -> Infallible {
        loop {
            tokio::time::sleep(LOOK).await;
            if let Ok(roots) = read_roots(&self.config)
                && roots != self.present.read().1
                && let Ok(client) = connect(&self.config, roots.as_deref())
            {
                *self.present.write() = (client, roots);
            }
        }
    }
}

fn read_roots(config: &Api) -> anyhow::Result<Option<String>> {
    let read =
        |path| pki::files::read(path).and_then(|pem| pki::Roots::from_pem(&pem).map(|_| pem));
    config.ca_file.as_deref().map(read).transpose().context("bad setting `api.ca_file`")
}

fn connect(config: &Api, roots: Option<&str>) -> anyhow::Result<Client> {
    let builder =
        roots.into_iter().fold(Client::builder(config.url.as_str()), client::Builder::trust);
    builder.build().context("bad setting `api.url`")
}
