use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use anyhow::ensure;
use domain::Service;
use secrecy::SecretString;
use serde::Deserialize;
use store::s3::Bucket;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// 32 bytes in base64.
    pub key: SecretString,
    /// Earlier keys, which still open the backups that they sealed.
    #[serde(default)]
    pub old_keys: Vec<SecretString>,
    #[serde(default = "Config::default_months")]
    pub keep_months: u32,
    #[serde(default)]
    pub pki_dirs: Vec<PathBuf>,
    /// Only taking a backup needs them.
    #[serde(default)]
    pub databases: HashMap<Service, SecretString>,
    pub bucket: Option<Bucket>,
    /// In place of a bucket.
    pub dir: Option<PathBuf>,
}

impl Config {
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        ensure!(
            (12..=24).contains(&self.keep_months),
            "bad setting `keep_months`: must be from 12 to 24"
        );
        let names: HashSet<_> = self.pki_dirs.iter().filter_map(|dir| dir.file_name()).collect();
        ensure!(
            names.len() == self.pki_dirs.len(),
            "bad setting `pki_dirs`: each must end in a name of its own"
        );
        Ok(())
    }

    fn default_months() -> u32 {
        12
    }
}
