//! Commands on whichever of a host's addresses fills its role, over a kept SSH connection.

mod commands;
mod connection;

use std::{sync::Arc, time::Duration};

use domain::{Error, Result};
use mesh::retry::{Breaker, Policy};
use tokio::{
    sync::{Mutex, Semaphore},
    time::timeout,
};

use self::connection::{Connection, Login, Server};
use crate::config;

/// What a host must be running for its answers to count.
#[derive(Clone, Copy)]
pub struct Role {
    /// What errors call the host.
    name: &'static str,
    /// The parameter that exists only while it does.
    device: &'static str,
}

impl Role {
    pub const MGS: Self = Self { name: "Lustre's management server", device: "mgs.MGS" };
    pub const MDS: Self = Self { name: "Lustre's metadata server", device: "mdt.*" };
    pub const CLIENT: Self = Self { name: "the Lustre client", device: "llite.*" };
    pub const MGS_AS_CLIENT: Self = Self { name: Self::MGS.name, ..Self::CLIENT };
    pub const GATEWAY: Self = Self { name: "the NFS gateway", ..Self::CLIENT };
}

pub struct Ssh {
    role: Role,
    servers: Vec<Server>,
    login: Login,
    timeout: Duration,
    channels: Semaphore,
    breaker: Breaker,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    connection: Option<Arc<Connection>>,
    /// The server that answered last, or is to be tried next.
    server: usize,
}

/// What a command that ran to its end left.
#[derive(Debug)]
pub struct Output {
    pub status: u32,
    pub stdout: String,
    pub stderr: String,
}

impl Ssh {
    /// Checks the settings of the host at `section`. The first command connects.
    pub fn new(
        role: Role,
        section: &str,
        host: &config::Host,
        settings: &config::Lustre,
    ) -> anyhow::Result<Self> {
        let first = Server::new(section, &host.address, &host.host_key);
        let standby = |it: &config::Address| {
            Server::new(&format!("{section}.standbys"), &it.address, &it.host_key)
        };
        Ok(Self {
            role,
            servers: [first]
                .into_iter()
                .chain(host.standbys.iter().map(standby))
                .collect::<anyhow::Result<_>>()?,
            login: Login::new(settings)?,
            timeout: settings.timeout,
            channels: Semaphore::new(settings.max_channels.into()),
            breaker: Breaker::new(role.name, Policy::UNAVAILABLE),
            kept: Mutex::default(),
        })
    }

    /// Runs a program with exactly these arguments, whatever they hold. After an error, it may or
    /// may not have run.
    pub async fn run(&self, words: &[&str]) -> Result<Output> {
        self.run_on(words, None).await
    }

    async fn run_on(&self, words: &[&str], input: Option<&str>) -> Result<Output> {
        let _channel = self.channels.acquire().await.map_err(Error::internal)?;
        let attempt = async {
            let connection = self.connection().await?;
            let output = self.exec(&connection, words, input).await?;
            // A host whose target has moved away says "no such file" of everything, which would
            // pass for a removal.
            if output.status != 0 {
                self.require_role(&connection).await?;
            }
            Ok(output)
        };
        // Boxed, since callers join many commands, and each holds a whole SSH handshake.
        self.breaker.attempt(self.within(self.timeout, Box::pin(attempt))).await
    }

    async fn exec(
        &self,
        connection: &Connection,
        words: &[&str],
        input: Option<&str>,
    ) -> Result<Output> {
        let command = shlex::try_join(words.iter().copied()).map_err(Error::internal)?;
        connection.exec(command, input).await.map_err(|error| no_answer(self.role.name, error))
    }

    async fn require_role(&self, connection: &Connection) -> Result<()> {
        let Role { name, device } = self.role;
        if self.exec(connection, &["lctl", "list_param", device], None).await?.status == 0 {
            return Ok(());
        }
        connection.retire();
        Err(Error::unavailable(format!("{name} is not in service"))
            .caused_by(format!("the host has no {device}")))
    }

    async fn connection(&self) -> Result<Arc<Connection>> {
        let mut kept = self.kept.lock().await;
        if let Some(connection) = kept.connection.clone().filter(|it| it.is_usable()) {
            return Ok(connection);
        }
        kept.connection = None;
        // So that one which is silent leaves time for the others.
        let share = self.timeout.div_f64(self.servers.len() as f64);
        let mut failures = Vec::new();
        for (index, server) in
            self.servers.iter().enumerate().cycle().skip(kept.server).take(self.servers.len())
        {
            kept.server = index;
            match self.within(share, self.connect(server)).await {
                Ok(connection) => {
                    return Ok(Arc::clone(kept.connection.insert(Arc::new(connection))));
                }
                Err(error) => {
                    tracing::debug!(
                        server.address,
                        error = domain::chain(&error),
                        "cannot use a host"
                    );
                    failures.push(error);
                }
            }
        }
        // One address's lasting refusal fails nothing while another may yet come back.
        let mildest = failures.into_iter().max_by_key(Error::is_transient);
        Err(mildest.unwrap_or_else(|| Error::internal("a host has no address")))
    }

    async fn connect(&self, server: &Server) -> Result<Connection> {
        let connection = Connection::open(self.role.name, server, &self.login).await?;
        self.require_role(&connection).await.map(|()| connection)
    }

    async fn within<T>(&self, limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(limit, work).await.map_err(|elapsed| no_answer(self.role.name, elapsed))?
    }
}

fn no_answer(name: &str, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::unavailable(format!("{name} is not answering")).caused_by(cause)
}
