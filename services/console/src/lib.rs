//! The web console. It keeps nothing: each page is rendered from the REST API, which it calls with
//! the token of whoever is looking. So it can never show or do more than that person could.

mod assets;
mod config;
mod cookies;
mod embed;
mod fields;
mod guard;
mod login;
mod pages;
mod reply;
mod session;
mod trouble;
mod ui;
mod upstream;
mod visit;

use std::{future::pending, sync::Arc};

use anyhow::Context;
use axum::{Router, middleware::from_fn, routing::get};
use mesh::{keeper::Keeper, standalone::Standalone};
use pki::{
    Roots,
    files::{self, Pair},
    tls::{Acceptor, ClientCertificate},
};
use url::Url;

pub use self::config::Config;
use self::{cookies::Jar, session::Providers, upstream::Upstream};

pub const NAME: &str = "console";

/// What all requests share.
struct Console {
    url: Url,
    api: Upstream,
    providers: Providers,
    jar: Jar,
    /// The origins that may frame the charts, as a content security policy lists them.
    embedders: String,
}

type Shared = Arc<Console>;

pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(async move {
        let server = Standalone::start(NAME, &config.telemetry())?;
        let console = Arc::new(Console::new(&config)?);
        let (tls, keeper) = config.tls.as_ref().map(acceptor).transpose()?.unzip();
        let reloading = async {
            match keeper {
                Some(keeper) => keeper.reload().await,
                None => pending().await,
            }
        };
        tokio::select! {
            served = server.run("listen", config.listen, tls, router(console.clone())) => served,
            never = console.api.follow_roots() => match never {},
            never = reloading => match never {},
        }
    })
}

impl Console {
    fn new(config: &Config) -> anyhow::Result<Self> {
        let url = config.url()?;
        Ok(Self {
            api: Upstream::new(config.api.clone())?,
            providers: Providers::new(&config.login)?,
            jar: Jar::new(&config.cookies, &url)?,
            embedders: config.embedders()?,
            url,
        })
    }
}

fn router(console: Shared) -> Router {
    pages::routes()
        .merge(login::routes())
        .merge(embed::routes())
        .merge(assets::routes())
        .route("/health", get(async || "ok\n"))
        .layer(from_fn(guard::harden))
        .with_state(console)
}

fn acceptor(tls: &config::Tls) -> anyhow::Result<(Acceptor, Keeper)> {
    // No client is asked for a certificate, so nothing is ever verified against these.
    let chain = files::read(&tls.certificate).and_then(|pem| Roots::from_pem(&pem));
    let roots = chain.context("bad setting `tls.certificate`")?;
    let pair = Pair { certificate: tls.certificate.clone(), key: tls.key.clone() };
    let keeper = Keeper::load(NAME, pair, ["tls.certificate", "tls.key"], &roots)?;
    Ok((Acceptor::new(keeper.credentials(), &roots, ClientCertificate::NotAsked)?, keeper))
}
