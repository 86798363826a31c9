//! Which roots a service trusts and which certificates it refuses: site-manager's word, plus any
//! further roots in `ca.pem`. Both are written back, for a start while site-manager is down.

use std::{
    collections::HashSet,
    convert::Infallible,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use parking_lot::Mutex;
use pki::{Certificate, Credentials, Fingerprint, Roots, files};
use proto::site::v1::{
    self as api, WatchTrustRequest, certificate_service_client::CertificateServiceClient,
};
use tokio::time::{sleep, timeout};

use crate::{Channel, keeper::LOOK};

/// How often site-manager shows that it has nothing new.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// A replica that is silent for this long is given up for another.
const SILENCE: Duration = Duration::from_millis(2500);
const RECONNECT: Duration = Duration::from_millis(250);
/// Room for a million revocations.
const MAX_MESSAGE: usize = 40 << 20;

const BUNDLE: &str = "ca.pem";
const REVOKED: &str = "revoked.txt";

#[derive(Clone)]
pub struct Trust {
    roots: Roots,
    dir: PathBuf,
    sources: Arc<Mutex<Sources>>,
}

#[derive(Default)]
struct Sources {
    file: String,
    published: api::Trust,
}

impl Trust {
    pub(crate) fn load(dir: &Path) -> anyhow::Result<Self> {
        let file = files::read(&dir.join(BUNDLE))?;
        let roots = Roots::from_pem(&file).context(BUNDLE)?;
        let revoked = files::read_if_present(&dir.join(REVOKED))?.unwrap_or_default();
        roots.revoke(revoked.lines().filter_map(|line| line.parse().ok()).collect());
        let sources = Arc::new(Sources { file, ..Sources::default() }.into());
        Ok(Self { roots, dir: dir.to_owned(), sources })
    }

    pub fn roots(&self) -> &Roots {
        &self.roots
    }

    pub fn learn(&self, news: api::Trust) {
        let mut sources = self.sources.lock();
        if news.version < sources.published.version || news == sources.published {
            return;
        }
        let revoked = fingerprints(&news.revoked_certificates);
        if news.revoked_certificates != sources.published.revoked_certificates {
            self.save(REVOKED, &revoked.iter().map(|it| format!("{it}\n")).collect::<String>());
        }
        self.roots.revoke(revoked);
        sources.published = news;
        // Read first, so that a root which was added a moment ago is not written over.
        sources.file = files::read(&self.dir.join(BUNDLE)).unwrap_or_else(|_| sources.file.clone());
        self.combine(&sources);
    }

    pub(crate) async fn watch_file(self) -> Infallible {
        loop {
            sleep(LOOK).await;
            let mut sources = self.sources.lock();
            if let Ok(file) = files::read(&self.dir.join(BUNDLE))
                && file != sources.file
            {
                sources.file = file;
                self.combine(&sources);
            }
        }
    }

    pub(crate) async fn follow(self, site_manager: Channel, own: Credentials) -> Infallible {
        let mut authority =
            CertificateServiceClient::new(site_manager).max_decoding_message_size(MAX_MESSAGE);
        loop {
            if let Ok(Ok(feed)) =
                timeout(SILENCE, authority.watch_trust(WatchTrustRequest {})).await
            {
                let mut feed = feed.into_inner();
                while let Ok(Ok(Some(news))) = timeout(SILENCE, feed.message()).await {
                    news.trust.into_iter().for_each(|trust| self.learn(trust));
                    if news.shown_certificate != own.leaf().fingerprint.0 {
                        break;
                    }
                }
            }
            sleep(RECONNECT).await;
        }
    }

    fn combine(&self, Sources { file, published }: &Sources) {
        let (in_file, readable) = match Certificate::all_in(file) {
            Ok(roots) => (roots, true),
            Err(error) => {
                tracing::warn!(%error, "keeping the roots in use, since {BUNDLE} is unusable");
                (Certificate::all_in(&self.roots.to_pem()).unwrap_or_default(), false)
            }
        };
        let retired = fingerprints(&published.retired_roots);
        let kept = in_file.iter().filter(|root| !retired.contains(&root.facts.fingerprint));
        let bundle = published.roots.clone() + &kept.map(Certificate::to_pem).collect::<String>();
        if let Err(error) = self.roots.replace(&bundle) {
            tracing::warn!(error = domain::chain(&error), "keeping the roots in use");
        }
        let in_use = self.roots.to_pem();
        if readable && in_use != in_file.iter().map(Certificate::to_pem).collect::<String>() {
            self.save(BUNDLE, &in_use);
        }
    }

    fn save(&self, name: &str, contents: &str) {
        if let Err(error) = files::write_public(&self.dir.join(name), contents) {
            tracing::warn!(error = domain::chain(&error), "the new {name} is only in memory");
        }
    }
}

/// Follows a file of roots that someone else keeps.
pub async fn reload(roots: Roots, path: PathBuf) -> Infallible {
    let mut seen = None;
    loop {
        let present = files::read(&path).ok();
        if let Some(pem) = present.as_ref().filter(|_| present != seen)
            && let Err(error) = roots.replace(pem)
        {
            tracing::warn!(%error, "keeping the roots in use, since {} is unusable", path.display());
        }
        seen = present;
        sleep(LOOK).await;
    }
}

fn fingerprints(list: &[Vec<u8>]) -> HashSet<Fingerprint> {
    list.iter().filter_map(|bytes| bytes.as_slice().try_into().ok().map(Fingerprint)).collect()
}
