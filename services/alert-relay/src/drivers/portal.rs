//! The portal's routes, from the `[portal]` section.

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use domain::EndpointId;
use mesh::keeper::Keeper;
use pki::{Credentials, Roots, files};
use secrecy::ExposeSecret;
use tokio::task::JoinSet;
use url::Url;

use super::{
    Courier,
    signature::Signer,
    webhook::{self, Form, Webhook},
};
use crate::{
    PortalConfig,
    model::{PortalRoute, Received},
};

pub struct Portal {
    pub config: PortalConfig,
    routes: Vec<(PortalRoute, Arc<Courier>)>,
    /// Follows its certificate files for as long as it exists.
    _reloading: JoinSet<Infallible>,
}

impl Portal {
    pub fn new(config: &PortalConfig, roots: &Roots, own: &Credentials) -> Result<Self> {
        let mut reloading = JoinSet::new();
        let portal_roots = match &config.ca_file {
            Some(path) => {
                let theirs = files::read(path).and_then(|pem| roots.beside(&pem));
                let theirs = theirs.context("bad setting `portal.ca_file`")?;
                reloading.spawn(mesh::trust::reload(theirs.clone(), path.clone()));
                theirs
            }
            None => roots.clone(),
        };
        let mut credentials = own.clone();
        if let Some(pair) = pair(config)? {
            let keeper = Keeper::load("portal", pair, ["portal.certificate", "portal.key"], roots)?;
            credentials = keeper.credentials().clone();
            reloading.spawn(keeper.reload());
        }
        let tls = pki::tls::client_config(&portal_roots, Some(&credentials))?;

        let courier = |route: PortalRoute| {
            let signer = Signer::new(config.webhook_secret.expose_secret(), None);
            let webhook = Webhook {
                form: if route == PortalRoute::Clusters { Form::Data } else { Form::CloudEvent },
                client: webhook::client().tls_backend_preconfigured(tls.clone()).build()?,
                url: url(&config.base_url, route.path())
                    .context("bad setting `portal.base_url`")?,
                authorization: Some(
                    webhook::bearer(config.token.expose_secret())
                        .context("bad setting `portal.token`")?,
                ),
                signer: signer.context("bad setting `portal.webhook_secret`")?,
                screen: Some(mesh::production::Screen::default()),
            };
            Ok((route, Arc::new(Courier::Webhook(webhook.into()))))
        };
        let routes = PortalRoute::ALL.into_iter().map(courier).collect::<Result<_>>()?;
        Ok(Self { config: config.clone(), routes, _reloading: reloading })
    }

    pub fn wants(&self, id: &EndpointId, event: &Received) -> bool {
        self.route(id).is_some_and(|(route, _)| route.wants(event, self.config.operator_alerts))
    }

    pub fn courier(&self, id: &EndpointId) -> Option<Arc<Courier>> {
        self.route(id).map(|(_, courier)| Arc::clone(courier))
    }

    fn route(&self, id: &EndpointId) -> Option<&(PortalRoute, Arc<Courier>)> {
        self.routes.iter().find(|(route, _)| route.id() == id.as_str())
    }
}

fn url(base: &Url, path: &str) -> Result<Url> {
    ensure!(base.scheme() == "https", "must be an https:// URL");
    let bare = base.username().is_empty()
        && base.password().is_none()
        && base.query().is_none()
        && base.fragment().is_none();
    ensure!(bare, "must have no user, password, query or fragment");
    let mut url = base.clone();
    url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
    Ok(url)
}

fn pair(config: &PortalConfig) -> Result<Option<files::Pair>> {
    match (config.certificate.clone(), config.key.clone()) {
        (Some(certificate), Some(key)) => Ok(Some(files::Pair { certificate, key })),
        (None, None) => Ok(None),
        (Some(_), None) => bail!("bad setting `portal.key`: is needed with `certificate`"),
        (None, Some(_)) => bail!("bad setting `portal.certificate`: is needed with `key`"),
    }
}
