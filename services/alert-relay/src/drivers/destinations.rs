//! Keeps subscribers' webhooks to the addresses that the operator allows.
//!
//! A name can be pointed elsewhere at any time. So the HTTP client resolves through here, and
//! connects only to the very addresses that were checked.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use domain::{Error, Result};
use futures::future::BoxFuture;
use ipnet::IpNet;
use reqwest::{
    Certificate,
    dns::{Addrs, Name, Resolve, Resolving},
};
use url::{Host, Url};

use crate::DestinationsConfig;

/// The same for a name that does not resolve, so that nobody can explore the operator's own names.
const REFUSED: &str = "its host has no address among the destinations that the operator allows";
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// What IANA's special-purpose registries keep off the internet, and what tunnels to IPv4.
const NOT_PUBLIC: [&str; 18] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "3fff::/20",
];
const PUBLIC: [&str; 2] = ["0.0.0.0/0", "2000::/3"];

/// Looks a host name up.
pub type Resolver =
    Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> + Send + Sync>;

pub fn system_resolver() -> Resolver {
    Arc::new(|host| {
        Box::pin(async move {
            Ok(tokio::net::lookup_host((host, 0)).await?.map(|found| found.ip()).collect())
        })
    })
}

#[derive(Clone)]
pub struct Destinations {
    config: Arc<DestinationsConfig>,
    resolver: Resolver,
    /// Trusted beside the system's.
    pub authorities: Vec<Certificate>,
}

impl Destinations {
    pub fn new(config: &DestinationsConfig, resolver: Resolver) -> anyhow::Result<Self> {
        let authorities = config.ca_file.as_deref().map(mesh::outside::read_roots).transpose();
        let authorities =
            authorities.context("bad setting `destinations.ca_file`")?.unwrap_or_default();
        Ok(Self { config: config.clone().into(), resolver, authorities })
    }

    /// For a new subscription, whose owner should hear of a mistake at once.
    pub async fn check(&self, url: &Url) -> Result<()> {
        match url.domain() {
            Some(name) => {
                self.addresses(name).await.map(drop).map_err(|_| Error::invalid("url", REFUSED))
            }
            None => self.check_literal(url),
        }
    }

    /// An address in the URL itself never comes to the resolver.
    pub fn check_literal(&self, url: &Url) -> Result<()> {
        let is_allowed = match url.host() {
            Some(Host::Ipv4(address)) => self.allows(address.into()),
            Some(Host::Ipv6(address)) => self.allows(address.into()),
            Some(Host::Domain(_)) => true,
            None => false,
        };
        if is_allowed { Ok(()) } else { Err(Error::invalid("url", REFUSED)) }
    }

    async fn addresses(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let found = tokio::time::timeout(LOOKUP_TIMEOUT, (self.resolver)(name.to_owned())).await;
        let mut found = found.ok().and_then(io::Result::ok).unwrap_or_default();
        found.retain(|&address| self.allows(address));
        if found.is_empty() { Err(io::Error::other(REFUSED)) } else { Ok(found) }
    }

    fn allows(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        let is_in = |nets: &[&str]| {
            nets.iter().any(|net| net.parse::<IpNet>().is_ok_and(|net| net.contains(&address)))
        };
        self.config.networks.iter().any(|net| net.contains(&address))
            || (self.config.public && is_in(&PUBLIC) && !is_in(&NOT_PUBLIC))
    }
}

impl Resolve for Destinations {
    fn resolve(&self, name: Name) -> Resolving {
        let destinations = self.clone();
        Box::pin(async move {
            let allowed = destinations.addresses(name.as_str()).await?;
            Ok(Box::new(allowed.into_iter().map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}
