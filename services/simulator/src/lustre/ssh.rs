//! The SSH server in front of the shell: one user, one key, and commands only.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{PrivateKey, PublicKey};
use russh::server::{Auth, ChannelOpenHandle, Config, Handler, Msg, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId, Disconnect, SshId};
use tokio::net::{TcpListener, TcpStream};

use super::conditions::Server;
use super::shell::reads_input;
use crate::world::Site;
use crate::{files, http};

const HOST_KEY: &str = "ssh/host_key";
const CLIENT_KEY: &str = "ssh/client_key";
const STDERR: u32 = 1;

/// What a client needs to log in to the simulated Lustre host, and to recognise it.
#[derive(Clone, Debug)]
pub struct SshKeys {
    /// The one authorised private key: Ed25519, in OpenSSH's format, without a passphrase.
    pub client_key: PathBuf,
    /// The host's public key, as `ssh-ed25519 AAAA...`.
    pub host_key: String,
}

impl SshKeys {
    /// The keys of the simulator whose state is in `dir`. They are created the first time, so this
    /// can be called before it starts.
    pub fn ensure(dir: &Path) -> anyhow::Result<Self> {
        let host_key = SshServer::load(dir)?.public_key()?;
        Ok(Self { client_key: dir.join(CLIENT_KEY), host_key })
    }
}

fn generate() -> anyhow::Result<PrivateKey> {
    let mut seed = [0; 32];
    aws_lc_rs::rand::fill(&mut seed).map_err(|_| anyhow!("no randomness is available"))?;
    Ok(PrivateKey::from(Ed25519Keypair::from_seed(&seed)))
}

fn load_or_generate(path: &Path) -> anyhow::Result<PrivateKey> {
    let text =
        files::read_or_create(path, || Ok(generate()?.to_openssh(LineEnding::LF)?.to_string()))?;
    PrivateKey::from_openssh(text).with_context(|| format!("cannot load {}", path.display()))
}

pub struct SshServer {
    server: Server,
    host_key: PrivateKey,
    authorised: PublicKey,
}

impl SshServer {
    pub fn load(dir: &Path) -> anyhow::Result<Self> {
        let authorised = load_or_generate(&dir.join(CLIENT_KEY))?.public_key().clone();
        let host_key = load_or_generate(&dir.join(HOST_KEY))?;
        Ok(Self { server: Server::Primary, host_key, authorised })
    }

    pub(super) fn with_new_key(dir: &Path, server: Server) -> anyhow::Result<Self> {
        Ok(Self { server, host_key: generate()?, ..Self::load(dir)? })
    }

    pub(super) fn public_key(&self) -> anyhow::Result<String> {
        Ok(self.host_key.public_key().to_openssh()?)
    }

    pub async fn run(self, site: Arc<Site>, listener: TcpListener) {
        let config = Arc::new(Config {
            server_id: SshId::Standard(format!("SSH-2.0-{}", crate::NAME).into()),
            keys: vec![self.host_key],
            auth_rejection_time: Duration::ZERO,
            ..Config::default()
        });
        loop {
            let tcp = http::accept(&listener).await;
            if super::is_up(&site, self.server) {
                let client = Client {
                    site: site.clone(),
                    server: self.server,
                    authorised: self.authorised.clone(),
                    reading: HashMap::new(),
                };
                site.spawn(converse(config.clone(), tcp, client));
            }
        }
    }
}

async fn converse(config: Arc<Config>, tcp: TcpStream, client: Client) {
    // russh runs the connection in a task of its own, which outlives this one. So it gets one end
    // of a pipe, and the socket closes here when the simulator stops or hangs up.
    let site = client.site.clone();
    let (mut tcp, (mut ours, theirs)) = (tcp, tokio::io::duplex(64 * 1024));
    let session = async { russh::server::run_stream(config, theirs, client).await?.await };
    let relay = async { tokio::join!(tokio::io::copy_bidirectional(&mut tcp, &mut ours), session) };
    tokio::select! {
        () = site.ssh_hangup.notified() => {}
        (_, outcome) = relay => if let Err(error) = outcome {
            tracing::debug!(%error, "an SSH connection broke off");
        }
    }
}

struct Client {
    site: Arc<Site>,
    server: Server,
    authorised: PublicKey,
    /// The command lines that wait for the end of their input, with what has come of it.
    reading: HashMap<ChannelId, (String, Vec<u8>)>,
}

impl Handler for Client {
    type Error = russh::Error;

    async fn auth_publickey(
        &mut self,
        user: &str,
        key: VerifiedPublicKey<'_>,
    ) -> Result<Auth, Self::Error> {
        let known = user == self.site.config.credentials.lustre_username
            && key.public_key.key_data() == self.authorised.key_data();
        Ok(if known { Auth::Accept } else { Auth::reject() })
    }

    async fn channel_open_session(
        &mut self,
        _: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        reply.accept().await;
        Ok(())
    }

    async fn exec_request(
        &mut self,
        channel: ChannelId,
        line: &[u8],
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        session.channel_success(channel)?;
        let line = String::from_utf8_lossy(line).into_owned();
        if reads_input(&line) {
            self.reading.insert(channel, (line, Vec::new()));
        } else {
            self.start(channel, line, &[], session);
        }
        Ok(())
    }

    async fn data(
        &mut self,
        channel: ChannelId,
        data: &[u8],
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        if let Some((_, input)) = self.reading.get_mut(&channel) {
            input.extend(data);
        }
        Ok(())
    }

    async fn channel_eof(
        &mut self,
        channel: ChannelId,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        if let Some((line, input)) = self.reading.remove(&channel) {
            self.start(channel, line, &input, session);
        }
        Ok(())
    }
}

impl Client {
    fn start(&self, channel: ChannelId, line: String, input: &[u8], session: &Session) {
        let (site, server, peer) = (self.site.clone(), self.server, session.handle());
        let input = String::from_utf8_lossy(input).into_owned();
        // In its own task, so that a slow command holds up no other channel.
        self.site.spawn(async move {
            // Sending fails only once the client has gone, and then there is nobody to tell.
            let Some(output) = super::execute_on(&site, server, &line, &input).await else {
                let _ = peer.disconnect(Disconnect::ConnectionLost, "".into(), "".into()).await;
                return;
            };
            if !output.stdout.is_empty() {
                let _ = peer.data(channel, output.stdout).await;
            }
            if !output.stderr.is_empty() {
                let _ = peer.extended_data(channel, STDERR, output.stderr).await;
            }
            // OpenSSH often sends the end of the output before the exit status.
            let _ = peer.eof(channel).await;
            let _ = peer.exit_status_request(channel, output.exit).await;
            let _ = peer.close(channel).await;
        });
    }
}
