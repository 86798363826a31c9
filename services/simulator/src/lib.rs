//! A data centre on loopback: MAAS, BMCs, NDFC, UFM, PAN-OS, Lustre, Keycloak, clusters, the portal and its
//! identity provider.
//!
//! The devices speak their vendors' protocols and act on one physical world, so a machine deploys
//! only if the fabric lets it boot, and runs the real agent once it has. No type is shared with a
//! driver: the two sides agree only where both follow the protocol.

mod config;
mod control;
mod exporters;
mod faults;
mod files;
mod host;
mod http;
mod idp;
mod inventory;
mod journal;
mod keycloak;
mod keys;
mod kubernetes;
mod lustre;
mod maas;
mod ndfc;
mod panos;
mod paths;
mod portal;
mod redfish;
mod tls;
mod ufm;
mod world;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

pub use crate::config::{
    Addresses, ApiServer, Config, Credentials, Delays, Kubernetes, LustreVersion, MissingPartition,
    PortalTls,
};
use crate::faults::Device;
pub use crate::lustre::SshKeys;
pub use crate::panos::panos_ca;
use crate::world::Site;

/// Marks each HTTP answer and the SSH banner, so that production mode can refuse them.
const NAME: &str = "gpuaas-simulator";

/// Runs the simulator until SIGINT or SIGTERM.
pub async fn serve(config: Config) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let simulator = Simulator::start(config).await?;
    tracing::info!(control = %simulator.addresses().control, "the simulator is ready");
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    simulator.stop().await
}

/// A simulator running in this process. Dropping it stops it, as a crash would.
pub struct Simulator {
    site: Arc<Site>,
}

impl Simulator {
    /// Resumes from `config.dir`, and returns once every listener accepts connections.
    pub async fn start(mut config: Config) -> anyhow::Result<Self> {
        config.validate()?;
        let ssh = lustre::SshServer::load(&config.dir)?;
        let (first_tls, second_tls) = (panos::tls(&config.dir)?, panos::tls(&config.dir)?);
        let portal_tls = config.portal_tls.clone().map(tls::Tls::load).transpose()?;

        let listen = &mut config.listen;
        let control = bind(&mut listen.control).await?;
        let maas = bind(&mut listen.maas).await?;
        let ndfc = bind(&mut listen.ndfc).await?;
        let ufm = bind(&mut listen.ufm).await?;
        let lustre = bind(&mut listen.lustre).await?;
        let portal = bind(&mut listen.portal).await?;
        let idp = bind(&mut listen.idp).await?;
        let redfish = bind(&mut listen.redfish).await?;
        let firewalls = [
            (panos::Peer::First, bind(&mut listen.panos).await?, first_tls),
            (panos::Peer::Second, bind(&mut listen.panos_passive).await?, second_tls),
        ];
        let ufm_telemetry = bind(&mut listen.ufm_telemetry).await?;

        let site = Site::open(config)?;
        http::spawn(&site, control, None, control::routes());
        for (device, listener, routes) in [
            (Device::Maas, maas, maas::routes()),
            (Device::Redfish, redfish, redfish::routes()),
            (Device::Ndfc, ndfc, ndfc::routes(&site)),
            (Device::Ufm, ufm, ufm::routes(&site)),
            (Device::Ufm, ufm_telemetry, ufm::telemetry_routes()),
            (Device::Keycloak, idp, idp::routes().merge(keycloak::routes(&site))),
        ] {
            http::spawn(&site, listener, None, faults::afflict(routes, &site, device));
        }
        for (peer, listener, tls) in firewalls {
            let routes = faults::afflict(panos::routes(peer), &site, Device::Panos);
            http::spawn(&site, listener, Some(tls), routes);
        }
        if portal_tls.is_some() {
            http::spawn(&site, portal, portal_tls, portal::routes(&site));
        }
        site.spawn(ssh.run(site.clone(), lustre));
        site.spawn(journal::keep_current(site.clone()));
        Ok(Self { site })
    }

    /// Where the listeners are bound, with port 0 resolved.
    pub fn addresses(&self) -> Addresses {
        self.site.config.listen
    }

    /// Closes the listeners, stops the agents and saves the state.
    pub async fn stop(self) -> anyhow::Result<()> {
        self.site.shut_down().await;
        journal::save(&self.site).await
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        self.site.cancel();
    }
}

/// Binds `address`, and writes back the port that was chosen.
async fn bind(address: &mut SocketAddr) -> anyhow::Result<TcpListener> {
    let listener =
        TcpListener::bind(*address).await.with_context(|| format!("cannot listen on {address}"))?;
    *address = listener.local_addr()?;
    Ok(listener)
}
