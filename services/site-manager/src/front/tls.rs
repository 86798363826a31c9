//! The listener's certificate, and whose certificates it accepts.

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use mesh::{Mesh, keeper::Keeper};
use pki::{
    Credentials, Roots,
    files::{self, Pair},
    tls::{Acceptor, ClientCertificate},
};
use tokio::time::timeout;

use crate::sites::Sites;

const FILE_LOOK: Duration = Duration::from_secs(1);

pub(super) async fn acceptor(mesh: &mut Mesh, sites: &Sites) -> anyhow::Result<Acceptor> {
    let sources = Sources {
        internal: mesh.roots().clone(),
        issuer: sites.certifier.roots.clone(),
        file: sites.compatibility.callers_ca_file.clone(),
    };
    let roots = sources.read().and_then(|all| mesh.roots().beside(&all));
    let roots = roots.context("bad setting `compatibility.callers_ca_file`")?;
    mesh.spawn_endless("gathering the sites' roots", sources.follow(roots.clone()));

    let credentials = keep_certificate(mesh, sites).await?;
    // A site has no certificate before it has joined.
    Ok(Acceptor::new(
        &credentials,
        &roots.forgiving(sites.ca.settings.grace),
        ClientCertificate::Optional,
    )?)
}

async fn keep_certificate(mesh: &mut Mesh, sites: &Sites) -> anyhow::Result<Credentials> {
    let (certifier, settings) = (Arc::clone(&sites.certifier), sites.settings.clone());
    if let (Some(certificate), Some(key)) = (settings.certificate, settings.key) {
        let keeper = Keeper::load(
            "sites",
            Pair { certificate, key },
            ["sites.certificate", "sites.key"],
            mesh.roots(),
        )?;
        let credentials = keeper.credentials().clone();
        mesh.spawn_endless("reloading a certificate", keeper.reload());
        return Ok(credentials);
    }
    let credentials = certifier.first_listener_certificate(&settings.hosts).await?;
    let keeper = Keeper::in_memory("sites", credentials.clone(), &certifier.roots);
    let renewal = keeper.renew(move |_| {
        let (certifier, hosts) = (Arc::clone(&certifier), settings.hosts.clone());
        async move { Ok(certifier.certify_listener(&hosts).await?) }
    });
    mesh.spawn_endless("renewing a certificate", renewal);
    Ok(credentials)
}

/// Getting through the handshake grants nothing. Each route then asks whose certificate it is.
struct Sources {
    internal: Roots,
    issuer: Roots,
    file: Option<PathBuf>,
}

impl Sources {
    fn read(&self) -> pki::Result<String> {
        let file =
            self.file.as_ref().map(|path| Roots::from_pem(&files::read(path)?)).transpose()?;
        Ok([&self.issuer, &self.internal].into_iter().chain(&file).map(Roots::to_pem).collect())
    }

    async fn follow(self, all: Roots) -> Infallible {
        let mut failing = false;
        loop {
            let changed = all.changed();
            let outcome = self.read().and_then(|pem| all.replace(&pem));
            if let (Err(error), false) = (&outcome, failing) {
                tracing::warn!(error = domain::chain(error), "keeping the sites' roots in use");
            }
            failing = outcome.is_err();
            let _ =
                timeout(if self.file.is_some() { FILE_LOOK } else { Duration::MAX }, changed).await;
        }
    }
}
