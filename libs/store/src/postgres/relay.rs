//! Keeps a pool on the primary.
//!
//! sqlx has no way to end a connection that is in use, so a query to a host that silently drops
//! packets would wait for ever, and keep its place in the pool. The pool therefore connects through
//! sockets of this process, which are cut when the primary is lost. TLS passes through them whole.

use std::{convert::Infallible, io, time::Duration};

use sqlx::{PgPool, postgres::PgConnectOptions};
use tokio::{
    io::copy_bidirectional,
    net::{TcpStream, UnixListener, UnixStream},
    sync::watch,
    task::JoinSet,
    time::sleep,
};

use super::hosts::{Hosts, Primary, address, bare, timeline};

/// How often the primary is asked whether it still is one, and the hosts while there is none.
const PULSE: Duration = Duration::from_secs(1);

/// It ends when this is dropped.
pub(super) struct Relay {
    _tasks: JoinSet<Infallible>,
}

impl Relay {
    pub(super) fn start(hosts: Hosts, primary: Primary, pool: PgPool) -> io::Result<Self> {
        let (mut tasks, mut routes) = (JoinSet::new(), Vec::new());
        for host in hosts.iter() {
            // An abstract name needs no writable directory. sqlx adds the rest of it.
            let name = format!("\0gpuaas-{:032x}", fastrand::u128(..));
            let listener = UnixListener::bind(format!("{name}/.s.PGSQL.{}", host.get_port()))?;
            let is_open = watch::Sender::new(false);
            tasks.spawn(listen(listener, host.clone(), is_open.subscribe()));
            routes.push(Route { options: host.clone().socket(name), is_open });
        }
        routes[primary.index].open(&pool);
        tasks.spawn(follow(hosts, routes, primary, pool));
        Ok(Self { _tasks: tasks })
    }
}

/// The way to one host.
struct Route {
    options: PgConnectOptions,
    is_open: watch::Sender<bool>,
}

impl Route {
    fn open(&self, pool: &PgPool) {
        self.is_open.send_replace(true);
        pool.set_connect_options(self.options.clone());
    }
}

async fn follow(
    hosts: Hosts,
    routes: Vec<Route>,
    mut primary: Primary,
    pool: PgPool,
) -> Infallible {
    loop {
        sleep(PULSE).await;
        let Err(error) = timeline(&mut primary.connection).await else { continue };
        routes[primary.index].is_open.send_replace(false);
        let host = address(&hosts[primary.index]);
        tracing::warn!(host, error = domain::chain(&error), "lost PostgreSQL's primary");

        // A former primary that comes back by mistake lacks what its successor was told.
        let least = if hosts.len() > 1 { primary.timeline } else { 0 };
        primary = successor(&hosts, least).await;
        routes[primary.index].open(&pool);
        tracing::info!(host = address(&hosts[primary.index]), "found PostgreSQL's primary");
    }
}

async fn successor(hosts: &Hosts, least_timeline: i32) -> Primary {
    let mut logged = String::new();
    loop {
        let error = match hosts.find_primary().await {
            Ok(found) if found.timeline >= least_timeline => return found,
            Ok(found) => format!("{} is a former primary", address(&hosts[found.index])),
            Err(error) => domain::chain(&error),
        };
        if error != logged {
            tracing::warn!(error, "waiting for PostgreSQL's primary");
            logged = error;
        }
        sleep(PULSE).await;
    }
}

async fn listen(
    listener: UnixListener,
    host: PgConnectOptions,
    is_open: watch::Receiver<bool>,
) -> Infallible {
    let (own, mut connections) = (i32::try_from(std::process::id()).ok(), JoinSet::new());
    loop {
        let Ok((client, _)) = listener.accept().await else {
            sleep(PULSE).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let mut is_open = is_open.clone();
        if *is_open.borrow_and_update() && client.peer_cred().is_ok_and(|it| it.pid() == own) {
            let (name, port) = (bare(host.get_host()).to_owned(), host.get_port());
            connections.spawn(async move {
                tokio::select! {
                    _ = forward(client, &name, port) => {}
                    _ = is_open.changed() => {}
                }
            });
        }
    }
}

async fn forward(mut client: UnixStream, host: &str, port: u16) -> io::Result<()> {
    let mut server = TcpStream::connect((host, port)).await?;
    server.set_nodelay(true)?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}
