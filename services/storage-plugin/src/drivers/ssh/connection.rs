//! One SSH connection to one server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, ensure};
use domain::{Error, Result};
use mesh::{production, retry::Policy};
use russh::{
    Channel, ChannelMsg, Preferred, client,
    keys::{Algorithm, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate},
};

use super::{Output, no_answer};
use crate::config;

const KEEPALIVE: Duration = Duration::from_secs(15);
/// Far above the longest list of ranges or exports.
const MAX_OUTPUT: usize = 64 << 20;

pub struct Server {
    pub address: String,
    key: PublicKey,
}

pub struct Login {
    username: String,
    key: Arc<PrivateKey>,
}

pub struct Connection {
    handle: client::Handle<Pinned>,
    /// It takes no new command, and closes once those under way have ended.
    retired: AtomicBool,
}

impl Server {
    pub fn new(section: &str, address: &str, host_key: &str) -> anyhow::Result<Self> {
        ensure!(
            address
                .rsplit_once(':')
                .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok()),
            "bad setting `{section}.address`: expected host:port"
        );
        let key = (PublicKey::from_openssh(host_key.trim()).ok())
            .filter(|key| key.algorithm() == Algorithm::Ed25519)
            .with_context(|| {
                format!("bad setting `{section}.host_key`: expected ssh-ed25519 AAAA...")
            })?;
        Ok(Self { address: address.to_owned(), key })
    }
}

impl Login {
    pub fn new(settings: &config::Lustre) -> anyhow::Result<Self> {
        let key = std::fs::read_to_string(&settings.private_key_file)
            .context("bad setting `lustre.private_key_file`: cannot read the file")?;
        let key = (russh::keys::decode_secret_key(&key, None).ok())
            .filter(|key| key.algorithm() == Algorithm::Ed25519)
            .context(
                "bad setting `lustre.private_key_file`: expected an unencrypted Ed25519 key",
            )?;
        Ok(Self { username: settings.username.clone(), key: Arc::new(key) })
    }
}

impl Connection {
    /// `name` is what errors call the host.
    pub async fn open(name: &str, server: &Server, login: &Login) -> Result<Self> {
        let config = client::Config {
            nodelay: true,
            keepalive_interval: Some(KEEPALIVE),
            // A server with several keys must present the pinned one.
            preferred: Preferred { key: vec![Algorithm::Ed25519].into(), ..Preferred::default() },
            ..client::Config::default()
        };
        let connecting =
            client::connect(config.into(), &server.address, Pinned(server.key.clone()));
        let mut handle = connecting.await.map_err(|error| match error {
            Unmet::Simulator => production::refusal(name),
            Unmet::Ssh(russh::Error::UnknownKey) => {
                Error::forbidden(format!("{name} did not present its pinned host key"))
            }
            Unmet::Ssh(other) => no_answer(name, other),
        })?;
        let key = PrivateKeyWithHashAlg::new(Arc::clone(&login.key), None);
        let outcome = handle.authenticate_publickey(&login.username, key).await;
        match outcome.map_err(|error| no_answer(name, error))? {
            client::AuthResult::Success => Ok(Self { handle, retired: false.into() }),
            // This is how russh reports a connection that broke during the login.
            client::AuthResult::Failure { remaining_methods, .. }
                if remaining_methods.is_empty() =>
            {
                Err(no_answer(name, "the connection closed during the login"))
            }
            client::AuthResult::Failure { .. } => {
                Err(Error::forbidden(format!("{name} refused the login")))
            }
        }
    }

    pub fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }

    pub fn is_usable(&self) -> bool {
        !self.handle.is_closed() && !self.retired.load(Ordering::Relaxed)
    }

    /// OpenSSH counts a closed channel against its limit for a moment longer, so it may refuse one
    /// although we keep below that. The command's timeout ends the retries.
    async fn open_channel(&self) -> Result<Channel<client::Msg>, russh::Error> {
        let mut refusals = 0;
        loop {
            match self.handle.channel_open_session().await {
                Err(russh::Error::ChannelOpenFailure(_)) => refusals += 1,
                opened => return opened,
            }
            tokio::time::sleep(Policy::SSH_CHANNEL.backoff(refusals)).await;
        }
    }

    pub async fn exec(&self, command: String, input: Option<&str>) -> anyhow::Result<Output> {
        let unfinished = RetireOnDrop(Some(self));
        let mut channel = self.open_channel().await?;
        channel.exec(true, command).await?;
        if let Some(input) = input {
            channel.data(input.as_bytes()).await?;
            channel.eof().await?;
        }
        let (mut status, mut stdout, mut stderr) = (None, Vec::new(), Vec::new());
        let mut complete = false;
        // OpenSSH sends the exit status before or after the end of the output, so read to the close.
        while let Some(message) = channel.wait().await {
            match message {
                ChannelMsg::Data { data } => stdout.extend_from_slice(&data),
                ChannelMsg::ExtendedData { data, .. } => stderr.extend_from_slice(&data),
                ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status),
                ChannelMsg::Eof | ChannelMsg::Close => complete = true,
                ChannelMsg::Failure => anyhow::bail!("the server refused to run a command"),
                _ => {}
            }
            ensure!(stdout.len() + stderr.len() <= MAX_OUTPUT, "a command printed too much");
        }
        let status = status.filter(|_| complete).context("a command was cut short")?;
        unfinished.disarm();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Output { status, stdout: text(&stdout), stderr: text(&stderr) })
    }
}

/// A command that fails or is abandoned may leave its channel open, where it would count against
/// the server's limit for as long as the connection lasts.
struct RetireOnDrop<'a>(Option<&'a Connection>);

impl RetireOnDrop<'_> {
    fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for RetireOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(connection) = self.0 {
            connection.retire();
        }
    }
}

#[derive(Debug)]
enum Unmet {
    Simulator,
    Ssh(russh::Error),
}

impl From<russh::Error> for Unmet {
    fn from(error: russh::Error) -> Self {
        Self::Ssh(error)
    }
}

struct Pinned(PublicKey);

impl client::Handler for Pinned {
    type Error = Unmet;

    async fn kex_done(
        &mut self,
        _: Option<&[u8]>,
        _: &russh::Names,
        session: &mut client::Session,
    ) -> Result<(), Unmet> {
        if production::refuses_ssh_server(session.remote_sshid()) {
            return Err(Unmet::Simulator);
        }
        Ok(())
    }

    async fn check_server_key(
        &mut self,
        presented: &PublicKeyOrCertificate,
    ) -> Result<bool, Unmet> {
        Ok(match presented {
            PublicKeyOrCertificate::PublicKey { key, .. } => key.key_data() == self.0.key_data(),
            PublicKeyOrCertificate::Certificate(_) => false,
        })
    }
}
