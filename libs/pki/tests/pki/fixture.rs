use std::{io, sync::Arc, time::Duration};

use domain::Identity;
use pki::{Authority, Credentials, Key, Profile, Roots, tls};
use rustls::{ClientConfig, ServerConfig};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub const HOUR: Duration = Duration::from_hours(1);

/// A directory fresh from `pki::init`.
pub struct Ca {
    pub dir: TempDir,
}

impl Ca {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        pki::init(dir.path(), &["localhost".into(), "127.0.0.1".into()]).unwrap();
        Self { dir }
    }

    pub fn read(&self, name: &str) -> String {
        pki::files::read(&self.dir.path().join(name)).unwrap()
    }

    pub fn roots(&self) -> Roots {
        Roots::from_pem(&self.read("ca.pem")).unwrap()
    }

    pub fn key(&self, name: &str) -> Key {
        Key::from_pem(&self.read(&format!("{name}.key"))).unwrap()
    }

    pub fn credentials(&self, name: &str) -> Credentials {
        Credentials::from_pem(&self.read(&format!("{name}.pem")), &self.key(name).to_pem()).unwrap()
    }

    pub fn authority(&self) -> Authority {
        Authority::from_pem(&self.read("issuer.pem"), &self.read("issuer.key")).unwrap()
    }

    pub fn issue(&self, key: &Key, identity: Identity) -> String {
        let request = key.signing_request().unwrap();
        self.authority().issue(&request, &Profile::Member(identity), HOUR).unwrap()
    }

    pub fn server(&self, credentials: &Credentials) -> Arc<ServerConfig> {
        tls::server_config(credentials, &self.roots(), tls::ClientCertificate::Required).unwrap()
    }

    pub fn client(&self, credentials: Option<&Credentials>) -> Arc<ClientConfig> {
        Arc::new(tls::client_config(&self.roots(), credentials).unwrap())
    }
}

/// What each side learnt in a handshake.
#[derive(Debug)]
pub struct Met {
    pub client: Option<Identity>,
    pub server: Option<Identity>,
    pub client_leaf: Option<Vec<u8>>,
    pub server_leaf: Option<Vec<u8>>,
}

/// Shakes hands, and passes one byte to show that both sides accepted.
pub async fn meet(
    client: &Arc<ClientConfig>,
    name: &str,
    server: &Arc<ServerConfig>,
) -> io::Result<Met> {
    let (near, far) = tokio::io::duplex(1 << 16);
    let dial =
        TlsConnector::from(Arc::clone(client)).connect(name.to_owned().try_into().unwrap(), near);
    let (mut dialled, mut accepted) =
        tokio::try_join!(dial, TlsAcceptor::from(Arc::clone(server)).accept(far))?;
    accepted.write_u8(1).await?;
    dialled.read_u8().await?;

    let (at_client, at_server) = (dialled.get_ref().1, accepted.get_ref().1);
    Ok(Met {
        client: tls::peer_identity(at_server),
        server: tls::peer_identity(at_client),
        client_leaf: at_server.peer_certificates().map(|chain| chain[0].to_vec()),
        server_leaf: at_client.peer_certificates().map(|chain| chain[0].to_vec()),
    })
}

#[track_caller]
pub fn assert_refused(outcome: io::Result<Met>, cause: &str) {
    let error = format!("{:?}", outcome.unwrap_err());
    assert!(error.contains(cause), "{error} is not {cause}");
}
