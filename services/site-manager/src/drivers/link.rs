//! HTTPS to an outside issuer, with TLS files that may be replaced while we run.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use domain::Result;
use mesh::{
    outside::{Http, Reply},
    retry::Policy,
};
use parking_lot::Mutex;
use pki::{
    Credentials,
    files::{self, Pair},
};
use reqwest::{Identity, Method, RequestBuilder};
use url::Url;

use crate::outbound;

/// Far above any bundle of roots.
const MAX_REPLY: usize = 1 << 20;

pub(super) struct Settings {
    /// Also the name of its section.
    pub issuer: &'static str,
    pub url: Url,
    pub ca_file: Option<PathBuf>,
    /// Our client certificate.
    pub pair: Option<Pair>,
    pub timeout: Duration,
}

pub(super) struct Link {
    settings: Settings,
    present: Mutex<(Material, Arc<Http>)>,
}

/// What the files hold.
#[derive(PartialEq)]
struct Material {
    roots: Option<String>,
    pair: Option<(String, String)>,
}

impl Link {
    pub(super) fn new(settings: Settings) -> anyhow::Result<Self> {
        let material = settings.read()?;
        let http = settings.connect(&material)?;
        Ok(Self { settings, present: Mutex::new((material, http)) })
    }

    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        finish: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Reply> {
        let http = self.http();
        let request = finish(http.request(method, path));
        outbound::traced("cert-manager-client", |headers| http.send(request.headers(headers))).await
    }

    /// Calls are rare, so each looks at the files. A new client also leaves behind the connections
    /// that were made with the old certificate.
    fn http(&self) -> Arc<Http> {
        let mut present = self.present.lock();
        let reloaded = self.settings.read().and_then(|material| {
            if material != present.0 {
                let http = self.settings.connect(&material)?;
                *present = (material, http);
                tracing::info!(issuer = self.settings.issuer, "reloaded the TLS files");
            }
            Ok(())
        });
        if let Err(error) = reloaded {
            tracing::warn!(error = format!("{error:#}"), "keeping the TLS files that are in use");
        }
        Arc::clone(&present.1)
    }
}

impl Settings {
    fn read(&self) -> anyhow::Result<Material> {
        let roots = self.ca_file.as_deref().map(files::read).transpose();
        let pair = self.pair.as_ref().map(Pair::read).transpose();
        Ok(Material {
            roots: roots.with_context(|| self.bad("ca_file"))?,
            pair: pair.with_context(|| self.bad("certificate"))?,
        })
    }

    fn connect(&self, material: &Material) -> anyhow::Result<Arc<Http>> {
        let identity = material.pair.as_ref().map(|(chain, key)| {
            // Fails between the replacement of one file and that of the other.
            let pair = Credentials::from_pem(chain, key)?;
            anyhow::Ok(Identity::from_pem((pair.chain() + key).as_bytes())?)
        });
        let identity = identity.transpose().with_context(|| self.bad("certificate"))?;
        let Self { issuer, url, ca_file, timeout, .. } = self;
        let ca_file = ca_file.as_deref();
        let http = Http::presenting(identity, issuer, url, ca_file, *timeout, Policy::UNAVAILABLE)?;
        Ok(Arc::new(http.reading_at_most(MAX_REPLY)))
    }

    fn bad(&self, key: &str) -> String {
        format!("bad setting `{}.{key}`", self.issuer.to_ascii_lowercase())
    }
}
