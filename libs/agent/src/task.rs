//! The tasks that an agent will run, and the signed form in which they travel.
//!
//! A task is a typed value, never shell text. Its envelope is a compact JWS (EdDSA) that names one
//! node and expires, so it is useless on any other lease.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use chrono::{DateTime, Utc};
use domain::{InstanceId, NodeId};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use crate::apps::AppTask;
use crate::cluster::ClusterTask;
use crate::mounts::Mount;

/// A freshly installed machine's clock may be this far off.
const CLOCK_SKEW_SECONDS: u64 = 30;

/// An agent runs each task id once, and answers a repeat with the result that it has stored. Only a
/// task that a restart cut short runs again, so each is safe to run twice.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Task {
    /// Stop the tenant's workloads, ahead of a release.
    Drain,
    /// Fetch the end of this boot's journal.
    BootLog,
    /// Make the user if need be, authorize these keys, and remove the withdrawn ones. Others stay.
    SetUser { name: String, ssh_keys: Vec<String>, withdrawn: Vec<String> },
    /// Keep exactly these mounted, until told otherwise. It has no result.
    SetMounts { mounts: Vec<Mount> },
    /// Fetch the [`Report`](crate::mounts::Report) on the mounts, as JSON.
    ListMounts,
    /// Serve the user's login shell over `ServeTerminal`, under this task's id.
    OpenTerminal { user: String, columns: u16, rows: u16 },
    /// Carry a connection to one of the instance's ports, like a terminal.
    OpenTunnel { instance_id: InstanceId, port: u16 },
    /// Fetch this release and restart into it. Only a failure has a result: success shows as a
    /// status with this digest.
    Upgrade { version: String, sha256: String },
    /// Boxed, since it is many times the size of the others.
    Cluster { task: Box<ClusterTask> },
    /// Boxed likewise.
    App { task: Box<AppTask> },
}

impl Task {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Cluster { task } => (&**task).into(),
            Self::App { task } => (&**task).into(),
            other => other.into(),
        }
    }

    /// Its id never comes again and its output may be secret, so its result is not stored.
    pub(crate) fn is_fleeting(&self) -> bool {
        match self {
            Self::Cluster { task } => !task.is_slow(),
            other => matches!(other, Self::App { .. } | Self::OpenTunnel { .. }),
        }
    }
}

/// A task whose envelope was verified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// Names the task in its result.
    pub id: String,
    pub task: Task,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the task key is not an Ed25519 key in PKCS#8")]
    Key,
    #[error("cannot sign the task")]
    Sign(#[source] jsonwebtoken::errors::Error),
    #[error("the task is forged, expired, unknown or meant for another node")]
    Refused(#[source] jsonwebtoken::errors::Error),
}

#[derive(Deserialize, Serialize)]
struct Claims {
    jti: String,
    aud: NodeId,
    exp: i64,
    task: Task,
}

/// The control plane's half.
pub struct Signer {
    key: EncodingKey,
    public_key: Vec<u8>,
}

impl Signer {
    /// Makes a key for [`Signer::from_pkcs8`].
    pub fn generate_pkcs8() -> Result<Vec<u8>, Error> {
        let document = Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1());
        Ok(document.map_err(|_| Error::Key)?.as_ref().to_vec())
    }

    pub fn from_pkcs8(der: &[u8]) -> Result<Self, Error> {
        let pair = Ed25519KeyPair::from_pkcs8(der).map_err(|_| Error::Key)?;
        let public_key = pair.public_key().as_ref().to_vec();
        Ok(Self { key: EncodingKey::from_ed_der(der), public_key })
    }

    /// The 32 bytes that an agent is given at enrolment.
    pub fn public_key(&self) -> &[u8] {
        &self.public_key
    }

    pub fn sign(
        &self,
        node_id: &NodeId,
        task_id: &str,
        task: Task,
        expires_at: DateTime<Utc>,
    ) -> Result<String, Error> {
        let claims =
            Claims { jti: task_id.into(), aud: node_id.clone(), exp: expires_at.timestamp(), task };
        jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &claims, &self.key)
            .map_err(Error::Sign)
    }
}

/// The agent's half.
pub struct Verifier {
    key: DecodingKey,
    validation: Validation,
}

impl Verifier {
    /// Accepts what the holder of `public_key` addresses to `node_id`.
    pub fn new(public_key: &[u8], node_id: &NodeId) -> Self {
        let mut validation = Validation::new(Algorithm::EdDSA);
        validation.set_audience(&[node_id]);
        validation.set_required_spec_claims(&["aud", "exp"]);
        validation.leeway = CLOCK_SKEW_SECONDS;
        Self { key: DecodingKey::from_ed_der(public_key), validation }
    }

    pub fn verify(&self, envelope: &str) -> Result<Assignment, Error> {
        let token = jsonwebtoken::decode::<Claims>(envelope, &self.key, &self.validation)
            .map_err(Error::Refused)?;
        Ok(Assignment { id: token.claims.jti, task: token.claims.task })
    }
}
