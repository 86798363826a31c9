//! A project's runtime secrets and SSH keys.

use domain::{Error, Owner, Result, SecretId, Service, time::Time};
use proto::apps::v1 as api;
use reconcile::{Record, Resource};
use serde::{Deserialize, Serialize};
use ssh_key::{LineEnding, PrivateKey, private::Ed25519Keypair};
use store::{Sealed, Sealer};

const LARGEST: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    pub id: SecretId,
    pub owner: Owner,
    pub name: String,
    pub kind: SecretKind,
    value: Sealed,
    public_key: String,
    revision: u32,
    rotated_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SecretKind {
    Runtime,
    SshKey,
}

impl Secret {
    pub fn new(
        owner: Owner,
        name: String,
        kind: SecretKind,
        given: &str,
        sealer: &Sealer,
    ) -> Result<Self> {
        let id = SecretId::generate();
        let (value, public_key) = seal(&id, kind, given, sealer)?;
        Ok(Self { id, owner, name, kind, value, public_key, revision: 1, rotated_at: None })
    }

    pub fn rotate(&mut self, given: &str, sealer: &Sealer) -> Result<()> {
        (self.value, self.public_key) = seal(&self.id, self.kind, given, sealer)?;
        (self.revision, self.rotated_at) = (self.revision + 1, Some(domain::time::now()));
        Ok(())
    }

    pub fn open(&self, sealer: &Sealer) -> Result<String> {
        String::from_utf8(sealer.open(self.id.as_str(), &self.value)?).map_err(Error::internal)
    }

    pub fn delivered(record: &Record<Self>, sealer: &Sealer) -> Result<api::DeliveredSecret> {
        let api::AppSecret { secret_id, kind, revision, public_key, .. } = Self::view(record);
        Ok(api::DeliveredSecret {
            secret_id,
            kind,
            revision,
            public_key,
            value: record.resource.open(sealer)?,
        })
    }

    pub fn view(record: &Record<Self>) -> api::AppSecret {
        let secret = &record.resource;
        let kind = match secret.kind {
            SecretKind::Runtime => api::SecretKind::Runtime,
            SecretKind::SshKey => api::SecretKind::SshKey,
        };
        api::AppSecret {
            secret_id: secret.id.to_string(),
            name: secret.name.clone(),
            tenant_id: secret.owner.tenant_id.to_string(),
            project_id: secret.owner.project_id.to_string(),
            kind: kind.into(),
            public_key: secret.public_key.clone(),
            revision: secret.revision,
            created_at: Some(proto::time::encode(record.progress.created_at)),
            rotated_at: secret.rotated_at.map(proto::time::encode),
        }
    }
}

/// Gives the public key too.
fn seal(id: &SecretId, kind: SecretKind, given: &str, sealer: &Sealer) -> Result<(Sealed, String)> {
    let (value, public_key) = match (kind, given.len()) {
        (SecretKind::Runtime, 1..=LARGEST) => (given.to_owned(), String::new()),
        (SecretKind::Runtime, _) => {
            return Err(Error::invalid("value", "must be from 1 byte to 32 KiB"));
        }
        (SecretKind::SshKey, 0) => ssh_key_pair()?,
        (SecretKind::SshKey, _) => {
            return Err(Error::invalid("value", "must be left out, since we make an SSH key"));
        }
    };
    Ok((sealer.seal(id.as_str(), value.as_bytes())?, public_key))
}

fn ssh_key_pair() -> Result<(String, String)> {
    let mut seed = [0; 32];
    aws_lc_rs::rand::fill(&mut seed).map_err(Error::internal)?;
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&seed));
    let private = key.to_openssh(LineEnding::LF).map_err(Error::internal)?;
    Ok((private.to_string(), key.public_key().to_openssh().map_err(Error::internal)?))
}

impl Resource for Secret {
    const KIND: &'static str = "app_secrets";
    const SERVICE: Service = Service::CompassOrchestrator;
    type Id = SecretId;

    fn id(&self) -> &Self::Id {
        &self.id
    }

    fn phase(&self) -> &'static str {
        "SEALED"
    }

    fn due_in(&self) -> Option<std::time::Duration> {
        None
    }
}
