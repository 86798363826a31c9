//! Connections, transactions, idempotency records, the outbox and sealed secrets.
//!
//! The logic is written once, over [`Database`]; [`Mongo`] and [`Postgres`] supply the queries.

pub mod audit;
mod batch;
mod database;
mod error;
pub mod hold;
pub mod idempotency;
pub mod mongo;
pub mod outbox;
pub mod postgres;
pub mod s3;
pub mod schema;
mod seal;

use secrecy::SecretString;
use serde::Deserialize;

pub use batch::{Batch, Batcher, Pace};
pub use database::{Database, KEY_IN_USE, Transaction, retry, signing_key};
pub use error::{Error, Result};
pub use mongo::Mongo;
pub use postgres::Postgres;
pub use seal::{Sealed, Sealer};

/// What the connections of a service call themselves, on either store.
pub fn application_name(database: &str) -> String {
    format!("gpuaas/{database}")
}

/// The `[database]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Names the service's own database.
    pub url: SecretString,
    /// 32 bytes in base64.
    pub sealing_key: SecretString,
    /// Earlier keys, which still open what they sealed.
    #[serde(default)]
    pub old_sealing_keys: Vec<SecretString>,
    #[serde(default = "Config::default_connections")]
    pub max_connections: std::num::NonZeroU32,
    /// For the restore itself, which opens a database that it [holds](hold).
    #[serde(skip)]
    pub ignores_hold: bool,
}

impl Config {
    pub fn new(url: impl Into<SecretString>, sealing_key: SecretString) -> Self {
        let max_connections = Self::default_connections();
        Self {
            url: url.into(),
            sealing_key,
            old_sealing_keys: Vec::new(),
            max_connections,
            ignores_hold: false,
        }
    }

    fn default_connections() -> std::num::NonZeroU32 {
        const { std::num::NonZeroU32::new(16).unwrap() }
    }
}
