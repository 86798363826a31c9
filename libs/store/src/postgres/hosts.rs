//! The servers that a URL names, and which of them is the primary.

use std::{net::IpAddr, ops::Deref, time::Duration};

use anyhow::{Context, ensure};
use futures::future::join_all;
use sqlx::{ConnectOptions, PgConnection, postgres::PgConnectOptions};
use tokio::time::timeout;
use url::Url;

use crate::{Error, Result};

/// How long a server may take to answer before it counts as gone.
const PATIENCE: Duration = Duration::from_secs(5);

/// Never empty.
pub(crate) struct Hosts(Vec<PgConnectOptions>);

pub(super) struct Primary {
    pub index: usize,
    /// Each promotion begins a later one.
    pub timeline: i32,
    pub connection: PgConnection,
}

impl Hosts {
    /// Reads `postgres://user:password@a:5432,b:5432/name?options`. No error quotes it.
    pub(super) fn parse(url: &str) -> anyhow::Result<Self> {
        const EXPECTED: &str = "expected a postgres:// URL";
        let (scheme, rest) = url.split_once("://").context(EXPECTED)?;
        ensure!(matches!(scheme, "postgres" | "postgresql"), EXPECTED);
        let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let options = |host: &str| {
            ensure!(!host.is_empty() || hosts.is_empty(), "one of the hosts is empty");
            let url = format!("{scheme}://{login}{host}{tail}").parse().ok().context(EXPECTED)?;
            PgConnectOptions::from_url(&for_sqlx(url)?).ok().context(EXPECTED)
        };
        hosts.split(',').map(options).collect::<anyhow::Result<_>>().map(Self)
    }

    pub(super) fn map(self, change: impl Fn(PgConnectOptions) -> PgConnectOptions) -> Self {
        Self(self.0.into_iter().map(change).collect())
    }

    /// Then there is nowhere to fail over to, and no network that could drop packets.
    pub(super) fn is_one_local_server(&self) -> bool {
        let [only] = &self[..] else { return false };
        let host = only.get_host();
        only.get_socket().is_some()
            || host.starts_with('/')
            || host == "localhost"
            || bare(host).parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    /// Asks all hosts at once. Of two that claim to be the primary, the one promoted later is.
    pub(super) async fn find_primary(&self) -> Result<Primary> {
        let answers = join_all((0..self.len()).map(|index| self.ask(index))).await;
        let (mut primaries, mut excuses, mut refusal) = (Vec::new(), Vec::new(), None);
        for (host, answer) in self.iter().zip(answers) {
            match answer {
                Ok(primary) => primaries.push(primary),
                Err(Error::Unavailable(why)) => excuses.push(format!("{}: {why}", address(host))),
                Err(error) => refusal = Some(error),
            }
        }
        let latest = primaries.into_iter().max_by_key(|primary| primary.timeline);
        latest.ok_or_else(|| refusal.unwrap_or(Error::Unavailable(excuses.join("; ").into())))
    }

    async fn ask(&self, index: usize) -> Result<Primary> {
        let mut connection = patiently(self[index].connect()).await?;
        Ok(Primary { index, timeline: timeline(&mut connection).await?, connection })
    }
}

impl Deref for Hosts {
    type Target = [PgConnectOptions];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Fails unless the server answers soon, and is a primary.
pub(super) async fn timeline(connection: &mut PgConnection) -> Result<i32> {
    let query = sqlx::query_scalar(
        "SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int
         WHERE NOT pg_is_in_recovery()",
    );
    let timeline = patiently(query.fetch_optional(connection)).await?;
    timeline.ok_or_else(|| Error::Unavailable("it is a standby".into()))
}

async fn patiently<T>(answer: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    let silent = |_| Error::Unavailable(format!("no answer within {PATIENCE:?}").into());
    Ok(timeout(PATIENCE, answer).await.map_err(silent)??)
}

/// As `host:port`.
pub(super) fn address(host: &PgConnectOptions) -> String {
    format!("{}:{}", host.get_host(), host.get_port())
}

/// Without the brackets of an IPv6 address.
pub(super) fn bare(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

/// Takes out libpq's options for finding a primary, which we always do, and sqlx would warn of.
fn for_sqlx(mut url: Url) -> anyhow::Result<Url> {
    let mut options: Vec<_> = url.query_pairs().into_owned().collect();
    for (name, value) in &options {
        ensure!(
            name != "hostaddr" && !(name == "host" && value.contains(',')),
            "`{name}` is not supported here; list the hosts as in postgres://a:5432,b:5432/NAME"
        );
        ensure!(
            name != "target_session_attrs" || ["read-write", "primary"].contains(&value.as_str()),
            "`target_session_attrs` can only be read-write or primary"
        );
    }
    options.retain(|(name, _)| name != "target_session_attrs" && name != "connect_timeout");
    url.query_pairs_mut().clear().extend_pairs(options);
    Ok(url)
}
