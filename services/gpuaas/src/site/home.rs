//! The site's directory. Each step is noted there, so that a run that was cut off can go on.

use std::{
    fs::{DirBuilder, File},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use domain::SiteId;
use pki::{
    Fingerprint, Key,
    files::{self, Pair},
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use crate::certificates::BUNDLE;

const PROGRESS: &str = "progress.json";
const SERVER_BUNDLE: &str = "server-ca.pem";

pub struct Home {
    dir: PathBuf,
    progress: Progress,
    _lock: File,
}

#[derive(Default, Serialize, Deserialize)]
struct Progress {
    /// Whose certificate the directory holds.
    site_id: Option<SiteId>,
    /// A digest, which tells a new password from the one that is still on the command line.
    used_otp: Option<String>,
    /// Saved before it is sent, since only the same key gets a lost reply again.
    next_key: Option<String>,
    registered: bool,
}

impl Home {
    pub fn open(dir: &Path, id: &SiteId) -> anyhow::Result<Self> {
        let shown = dir.display();
        let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
        let lock = made.and_then(|()| File::open(dir));
        let lock = lock.with_context(|| format!("cannot use {shown}"))?;
        lock.try_lock().with_context(|| format!("{shown} is in use by another run"))?;

        let path = dir.join(PROGRESS);
        let progress: Progress = match files::read_if_present(&path)? {
            // The parser's own error could quote the key.
            Some(text) => serde_json::from_str(&text)
                .ok()
                .with_context(|| format!("{} is damaged; delete it", path.display()))?,
            None => Progress::default(),
        };
        let owner = progress.site_id.as_ref().unwrap_or(id);
        ensure!(owner == id, "{shown} belongs to the site {owner}; use another --dir");
        Ok(Self { dir: dir.to_owned(), progress, _lock: lock })
    }

    pub fn pair(&self) -> Pair {
        Pair::named(&self.dir, "site")
    }

    /// The roots of the site's own certificate.
    pub fn bundle(&self) -> PathBuf {
        self.dir.join(BUNDLE)
    }

    /// The roots of the listener's certificate. It exists only if they are others.
    pub fn server_bundle(&self) -> PathBuf {
        self.dir.join(SERVER_BUNDLE)
    }

    pub fn has_joined(&self) -> bool {
        self.pair().certificate.exists()
    }

    pub fn has_used(&self, otp: &SecretString) -> bool {
        self.has_joined() && self.progress.used_otp == Some(digest(otp))
    }

    pub fn is_registered(&self) -> bool {
        self.progress.registered
    }

    /// The key for a handshake, and the same again until one succeeds.
    pub fn next_key(&mut self) -> anyhow::Result<Key> {
        if let Some(pem) = &self.progress.next_key {
            return Ok(Key::from_pem(pem)?);
        }
        let key = Key::generate()?;
        self.progress.next_key = Some(key.to_pem());
        self.save()?;
        Ok(key)
    }

    pub fn note_handshake(&mut self, id: &SiteId, otp: &SecretString) -> anyhow::Result<()> {
        let (site_id, used_otp) = (Some(id.clone()), Some(digest(otp)));
        self.progress = Progress { site_id, used_otp, next_key: None, registered: false };
        self.save()
    }

    pub fn note_registration(&mut self) -> anyhow::Result<()> {
        self.progress.registered = true;
        self.save()
    }

    fn save(&self) -> anyhow::Result<()> {
        let text = serde_json::to_string_pretty(&self.progress)?;
        Ok(files::write_private(&self.dir.join(PROGRESS), &text)?)
    }
}

fn digest(otp: &SecretString) -> String {
    Fingerprint::of(otp.expose_secret().as_bytes()).to_string()
}
