//! Commands on one host, over a kept SSH connection.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, ensure};
use domain::{Error, Result};
use mesh::retry::{Breaker, Policy};
use russh::{
    Channel, ChannelMsg, Preferred, client,
    keys::{Algorithm, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate},
};
use tokio::sync::{Mutex, Semaphore};

use crate::config;

const KEEPALIVE: Duration = Duration::from_secs(15);
/// Far above the longest list of ranges.
const MAX_OUTPUT: usize = 16 << 20;

pub struct Ssh {
    /// What errors call the host.
    name: &'static str,
    address: String,
    host_key: PublicKey,
    username: String,
    key: Arc<PrivateKey>,
    timeout: Duration,
    channels: Semaphore,
    breaker: Breaker,
    connection: Mutex<Option<Arc<Connection>>>,
}

/// What a command that ran to its end left.
#[derive(Debug)]
pub struct Output {
    pub status: u32,
    pub stdout: String,
    pub stderr: String,
}

struct Connection {
    handle: client::Handle<Pinned>,
    /// It takes no new command, and closes once those under way have ended.
    retired: AtomicBool,
}

impl Ssh {
    /// Checks the settings of the host at `lustre.{section}`. The first command connects.
    pub fn new(
        name: &'static str,
        section: &str,
        host: &config::Host,
        settings: &config::Lustre,
    ) -> anyhow::Result<Self> {
        let parts = host.address.rsplit_once(':');
        ensure!(
            parts.is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok()),
            "bad setting `lustre.{section}.address`: expected host:port"
        );
        let host_key = (PublicKey::from_openssh(host.host_key.trim()).ok())
            .filter(|key| key.algorithm() == Algorithm::Ed25519)
            .with_context(|| {
                format!("bad setting `lustre.{section}.host_key`: expected ssh-ed25519 AAAA...")
            })?;
        let key = std::fs::read_to_string(&settings.private_key_file)
            .context("bad setting `lustre.private_key_file`: cannot read the file")?;
        let key = (russh::keys::decode_secret_key(&key, None).ok())
            .filter(|key| key.algorithm() == Algorithm::Ed25519)
            .context(
                "bad setting `lustre.private_key_file`: expected an unencrypted Ed25519 key",
            )?;
        Ok(Self {
            name,
            address: host.address.clone(),
            host_key,
            username: settings.username.clone(),
            key: Arc::new(key),
            timeout: settings.timeout,
            channels: Semaphore::new(settings.max_channels.into()),
            breaker: Breaker::new(name, Policy::UNAVAILABLE),
            connection: Mutex::default(),
        })
    }

    /// Runs a program with exactly these arguments, whatever they hold. After an error, it may or
    /// may not have run.
    pub async fn run(&self, words: &[&str]) -> Result<Output> {
        let command = shlex::try_join(words.iter().copied()).map_err(Error::internal)?;
        let _channel = self.channels.acquire().await.map_err(Error::internal)?;
        let attempt = async {
            let timed = tokio::time::timeout(self.timeout, self.exec(command)).await;
            timed.map_err(|elapsed| self.no_answer(elapsed))?
        };
        self.breaker.attempt(attempt).await
    }

    async fn exec(&self, command: String) -> Result<Output> {
        let connection = self.connection().await?;
        let unfinished = RetireOnDrop(Some(&connection));
        let output = connection.exec(command).await.map_err(|error| self.no_answer(error))?;
        unfinished.disarm();
        Ok(output)
    }

    async fn connection(&self) -> Result<Arc<Connection>> {
        let mut kept = self.connection.lock().await;
        let connection = match kept.take().filter(|connection| connection.is_usable()) {
            Some(connection) => connection,
            None => Arc::new(self.connect().await?),
        };
        Ok(Arc::clone(kept.insert(connection)))
    }

    async fn connect(&self) -> Result<Connection> {
        let config = client::Config {
            nodelay: true,
            keepalive_interval: Some(KEEPALIVE),
            // A server with several keys must present the pinned one.
            preferred: Preferred { key: vec![Algorithm::Ed25519].into(), ..Preferred::default() },
            ..client::Config::default()
        };
        let connecting =
            client::connect(config.into(), &self.address, Pinned(self.host_key.clone()));
        let mut handle = connecting.await.map_err(|error| match error {
            russh::Error::UnknownKey => {
                Error::forbidden(format!("{} did not present its pinned host key", self.name))
            }
            other => self.no_answer(other),
        })?;

        let key = PrivateKeyWithHashAlg::new(Arc::clone(&self.key), None);
        let login = handle.authenticate_publickey(&self.username, key).await;
        match login.map_err(|error| self.no_answer(error))? {
            client::AuthResult::Success => Ok(Connection { handle, retired: false.into() }),
            // This is how russh reports a connection that broke during the login.
            client::AuthResult::Failure { remaining_methods, .. }
                if remaining_methods.is_empty() =>
            {
                Err(self.no_answer("the connection closed during the login"))
            }
            client::AuthResult::Failure { .. } => {
                Err(Error::forbidden(format!("{} refused the login", self.name)))
            }
        }
    }

    fn no_answer(&self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        Error::unavailable(format!("{} is not answering", self.name)).caused_by(cause)
    }
}

impl Connection {
    fn is_usable(&self) -> bool {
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

    async fn exec(&self, command: String) -> anyhow::Result<Output> {
        let mut channel = self.open_channel().await?;
        channel.exec(true, command).await?;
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
            connection.retired.store(true, Ordering::Relaxed);
        }
    }
}

struct Pinned(PublicKey);

impl client::Handler for Pinned {
    type Error = russh::Error;

    async fn check_server_key(
        &mut self,
        presented: &PublicKeyOrCertificate,
    ) -> Result<bool, russh::Error> {
        Ok(match presented {
            PublicKeyOrCertificate::PublicKey { key, .. } => key.key_data() == self.0.key_data(),
            PublicKeyOrCertificate::Certificate(_) => false,
        })
    }
}
