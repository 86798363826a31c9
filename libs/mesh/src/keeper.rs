//! Keeps one certificate fresh without a restart, by rereading its files and by renewing it.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, ensure};
use domain::time;
use pki::{Credentials, Leaf, Roots, files::Pair};
use tokio::time::{Instant, sleep};

use crate::retry::Policy;

/// How often files and dates are looked at. A file that Kubernetes swaps raises no usable event,
/// and a long timer would not count the time that a machine is suspended.
pub(crate) const LOOK: Duration = Duration::from_secs(1);

pub struct Keeper {
    /// Says which certificate it is, in logs and in the expiry metric.
    name: &'static str,
    credentials: Credentials,
    roots: Roots,
    files: Option<Files>,
}

struct Files {
    pair: Pair,
    /// The chain and key that they held when last used.
    used: (String, String),
    complaint: Option<String>,
}

/// What an issuer answers.
pub struct Renewed {
    pub chain: String,
    /// Only if the present key was not kept.
    pub key: Option<String>,
}

impl From<String> for Renewed {
    fn from(chain: String) -> Self {
        Self { chain, key: None }
    }
}

impl Keeper {
    /// `settings` name where the two paths came from. An expired certificate loads only if it is
    /// under `roots`, whose CA may yet renew it.
    pub fn load(
        name: &'static str,
        pair: Pair,
        settings: [&str; 2],
        roots: &Roots,
    ) -> anyhow::Result<Self> {
        let bad = |index: usize| {
            let path = [&pair.certificate, &pair.key][index].display();
            format!("bad setting `{}`: {path}", settings[index])
        };
        let (chain, key) = pair.read().map_err(|error| {
            let key = matches!(&error, pki::Error::File { path, .. } if *path != pair.certificate);
            anyhow::Error::new(error)
                .context(format!("bad setting `{}`", settings[usize::from(key)]))
        })?;
        let leaf = Leaf::from_pem(&chain).with_context(|| bad(0))?;
        let credentials = Credentials::from_pem(&chain, &key).with_context(|| bad(1))?;
        let usable = !leaf.has_expired() || roots.vouch_for(&chain).is_ok();
        ensure!(usable, "{} expired at {}", bad(0), leaf.not_after);
        let files = Some(Files { pair, used: (chain, key), complaint: None });
        Ok(Self { files, ..Self::in_memory(name, credentials, roots) })
    }

    pub fn in_memory(name: &'static str, credentials: Credentials, roots: &Roots) -> Self {
        Self { name, credentials, roots: roots.clone(), files: None }
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// For a certificate that someone else renews.
    pub async fn reload(mut self) -> Infallible {
        loop {
            self.look();
            sleep(LOOK).await;
        }
    }

    /// Reloads too. Whenever the certificate is due, `issuer` is asked for the next.
    pub async fn renew<F>(mut self, mut issuer: impl FnMut(Credentials) -> F) -> Infallible
    where
        F: Future<Output = anyhow::Result<Renewed>>,
    {
        let (mut failures, mut next_attempt) = (0, Instant::now());
        loop {
            self.look();
            if !self.credentials.is_due(&self.roots) {
                failures = 0;
            } else if next_attempt <= Instant::now()
                && let Err(error) = self.renew_if_due(&mut issuer).await
            {
                let error = format!("{error:#}");
                tracing::warn!(certificate = self.name, error, "cannot renew the certificate");
                failures += 1;
                next_attempt = Instant::now() + self.pause(failures);
            }
            sleep(LOOK).await;
        }
    }

    /// One attempt, for a caller that does not stay.
    pub async fn renew_if_due<F>(
        &mut self,
        mut issuer: impl FnMut(Credentials) -> F,
    ) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<Renewed>>,
    {
        if self.credentials.is_due(&self.roots) {
            let renewed = issuer(self.credentials.clone()).await?;
            self.accept(renewed)?;
        }
        Ok(())
    }

    /// Leaves room for more attempts before the expiry, and hurries after it.
    fn pause(&self, failures: u32) -> Duration {
        let from_expiry = (self.credentials.leaf().not_after - time::now()).abs();
        Policy::CERTIFICATE_RENEWAL
            .backoff(failures)
            .min(from_expiry.to_std().unwrap_or_default() / 4)
    }

    fn accept(&mut self, Renewed { chain, key }: Renewed) -> anyhow::Result<()> {
        // Files that were replaced while we asked must not be written over.
        self.look();
        if !self.credentials.is_due(&self.roots) {
            return Ok(());
        }
        let key = key.unwrap_or_else(|| self.credentials.key_pem());
        self.roots.vouch_for(&chain)?;
        ensure!(
            Leaf::from_pem(&chain)?.fingerprint != self.credentials.leaf().fingerprint,
            "the issuer returned the present certificate"
        );
        let new = self.vet(&chain, &key)?;
        // Saved first, since the swap lets a waiting start go on and report itself healthy.
        if let Some(files) = &mut self.files {
            match files.pair.write(&chain, &key) {
                Ok(()) => files.used = (chain.clone(), key.clone()),
                Err(error) => {
                    let error = domain::chain(&error);
                    tracing::warn!(
                        certificate = self.name,
                        error,
                        "the new certificate is only in memory"
                    );
                }
            }
        }
        self.swap(&new, &chain, &key, "renewed the certificate")?;
        ensure!(!self.credentials.is_due(&self.roots), "the new certificate is due already");
        Ok(())
    }

    fn look(&mut self) {
        if let Some(mut files) = self.files.take() {
            let complaint = self.reread(&mut files).err().map(|error| format!("{error:#}"));
            if let Some(error) = complaint.as_ref().filter(|_| complaint != files.complaint) {
                tracing::warn!(
                    certificate = self.name,
                    error,
                    "keeping the certificate in use, since its files are unusable"
                );
            }
            self.files = Some(Files { complaint, ..files });
        }
        metrics::gauge!("gpuaas_certificate_expiry_timestamp_seconds", "certificate" => self.name)
            .set(self.credentials.leaf().not_after.timestamp() as f64);
    }

    fn reread(&self, files: &mut Files) -> anyhow::Result<()> {
        let present = files.pair.read()?;
        if present != files.used {
            let (chain, key) = &present;
            // A server's certificate may come from any CA. A member's peers know only ours.
            if self.credentials.leaf().identity.is_some() {
                self.roots.vouch_for(chain)?;
            }
            self.swap(&self.vet(chain, key)?, chain, key, "reloaded the certificate")?;
            files.used = present;
        }
        Ok(())
    }

    fn vet(&self, chain: &str, key: &str) -> anyhow::Result<Leaf> {
        let new = Leaf::from_pem(chain)?;
        ensure!(new.identity == self.credentials.leaf().identity, "it names someone else");
        ensure!(!new.has_expired(), "it expired at {}", new.not_after);
        ensure!(!self.roots.has_revoked(&new), "it was revoked");
        Credentials::from_pem(chain, key)?;
        Ok(new)
    }

    fn swap(&self, new: &Leaf, chain: &str, key: &str, what: &str) -> anyhow::Result<()> {
        self.credentials.replace(chain, key)?;
        tracing::info!(certificate = self.name, serial = new.serial, not_after = %new.not_after, "{what}");
        Ok(())
    }
}
