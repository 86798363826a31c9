//! A cluster's secrets. Each is sealed under the cluster's id and its own purpose.

use cluster_agent::Bootstrap;
use domain::{ClusterId, Error, Result};
use serde_json::Value;
use store::{Database, Sealed};

use super::Site;
use crate::model::{Cluster, Enrollment, Member, Server};

const AGENT: &str = "agent";
const ADMIN: &str = "admin";

impl Site {
    /// Its agent's token is new, and bound to no key.
    pub fn new_enrollment(&self, cluster: &Cluster) -> Result<Enrollment> {
        let revision = cluster.agent.as_ref().map_or(1, |agent| agent.revision + 1);
        Ok(Enrollment {
            token: self.seal(&cluster.id, AGENT, &random_hex::<32>()?)?,
            key: None,
            revision,
        })
    }

    pub fn agent_token(&self, id: &ClusterId, agent: &Enrollment) -> Result<String> {
        self.open(id, AGENT, &agent.token)
    }

    pub fn agent_manifest(&self, cluster: &Cluster) -> Result<Vec<Value>> {
        let (agents, software) = (&self.config.agents, &self.config.software);
        let agent = cluster.agent.as_ref().ok_or_else(|| cluster.is("deregistered"))?;
        let bootstrap = Bootstrap {
            endpoint: agents.endpoint.clone().unwrap_or_else(|| agents.listen.to_string()),
            ca: self.roots.to_pem(),
            cluster_id: cluster.id.clone(),
            token: self.agent_token(&cluster.id, agent)?,
        };
        Ok(cluster_agent::manifest(
            &bootstrap,
            &software.image(&software.agent_image),
            agent.revision,
        ))
    }

    pub fn keep_admin_kubeconfig(&self, cluster: &mut Cluster, given: &str) -> Result<()> {
        let (server, text) = Server::of_kubeconfig(given)?;
        (cluster.server, cluster.admin_kubeconfig) =
            (Some(server), Some(self.seal(&cluster.id, ADMIN, &text)?));
        Ok(())
    }

    pub fn admin_kubeconfig(&self, cluster: &Cluster) -> Result<String> {
        self.open(
            &cluster.id,
            ADMIN,
            cluster.admin_kubeconfig.as_ref().ok_or_else(|| cluster.is("not running yet"))?,
        )
    }

    pub fn new_password(&self, id: &ClusterId) -> Result<Sealed> {
        self.seal(id, "database", &random_hex::<24>()?)
    }

    /// Empty but for a Slurm cluster.
    pub(super) fn password(&self, cluster: &Cluster) -> Result<String> {
        let sealed = cluster.blueprint()?.database_password.as_ref();
        sealed.map_or(Ok(String::new()), |sealed| self.open(&cluster.id, "database", sealed))
    }

    pub(super) fn new_invitation(&self, id: &ClusterId, member: &Member) -> Result<Sealed> {
        let (token, key) = (bootstrap_token()?, random_hex::<32>()?);
        self.seal(id, member.node_id.as_str(), &format!("{token} {key}"))
    }

    /// The bootstrap token, and the certificate key of a control-plane node.
    pub(super) fn invitation(
        &self,
        id: &ClusterId,
        member: &Member,
    ) -> Result<(String, Option<String>)> {
        let sealed =
            member.invitation.as_ref().ok_or_else(|| Error::internal("a member has no token"))?;
        let text = self.open(id, member.node_id.as_str(), sealed)?;
        let (token, key) = text.split_once(' ').unwrap_or_default();
        Ok((token.into(), (!member.is_worker()).then(|| key.into())))
    }

    fn seal(&self, id: &ClusterId, purpose: &str, secret: &str) -> Result<Sealed> {
        self.store.db.sealer().seal(&format!("{id}/{purpose}"), secret.as_bytes())
    }

    fn open(&self, id: &ClusterId, purpose: &str, sealed: &Sealed) -> Result<String> {
        String::from_utf8(self.store.db.sealer().open(&format!("{id}/{purpose}"), sealed)?)
            .map_err(Error::internal)
    }
}

/// 6 and 16 characters, of five bits each.
fn bootstrap_token() -> Result<String> {
    const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    let mut token =
        String::from_iter(random::<22>()?.map(|byte| char::from(ALPHABET[usize::from(byte % 32)])));
    token.insert(6, '.');
    Ok(token)
}

fn random_hex<const BYTES: usize>() -> Result<String> {
    random::<BYTES>().map(hex::encode)
}

fn random<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    aws_lc_rs::rand::fill(&mut bytes).map(|()| bytes).map_err(Error::internal)
}
