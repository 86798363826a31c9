use std::{fs, path::Path, time::Duration};

use domain::{Identity, Service};
use serde::Deserialize;

use crate::{Authority, Certificate, Error, Key, Profile, Result, Root, SigningRequest, files};

/// The file that lists what [`init`] has issued, for site-manager's inventory.
pub const FIRST_CERTIFICATES: &str = "issued.pem";

const DAY: Duration = Duration::from_hours(24);

/// How long each kind of certificate lasts.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lifetimes {
    #[serde(with = "humantime_serde")]
    pub root: Duration,
    #[serde(with = "humantime_serde")]
    pub issuer: Duration,
    #[serde(with = "humantime_serde")]
    pub service: Duration,
    /// Of the agents of nodes and of clusters.
    #[serde(with = "humantime_serde")]
    pub node: Duration,
    #[serde(with = "humantime_serde")]
    pub site: Duration,
    /// Of the listeners that outside clients reach: the API's and the sites'.
    #[serde(with = "humantime_serde")]
    pub server: Duration,
    /// Of the portal, and of other outside clients.
    #[serde(with = "humantime_serde")]
    pub client: Duration,
}

impl Default for Lifetimes {
    fn default() -> Self {
        Self {
            root: DAY * 7300,
            issuer: DAY * 1825,
            service: DAY * 90,
            node: DAY * 90,
            site: DAY * 90,
            server: DAY * 365,
            client: DAY * 365,
        }
    }
}

impl Lifetimes {
    pub fn of(&self, identity: &Identity) -> Duration {
        match identity {
            Identity::Service(_) => self.service,
            Identity::Node(_) | Identity::Cluster(_) => self.node,
            Identity::Site(_) => self.site,
            Identity::Client(_) | Identity::Portal => self.client,
        }
    }
}

/// Makes a root and an intermediate CA in `dir`, and the first certificates: one per service, one
/// for the portal, and `api` for the listener that outside clients reach as `hosts`.
pub fn init(dir: &Path, hosts: &[String]) -> Result<()> {
    let lifetimes = Lifetimes::default();
    init_under(&Root::generate(lifetimes.root)?, &lifetimes, dir, hosts)
}

/// Like [`init`], under a root that production mode refuses.
pub fn init_for_dev(lifetimes: &Lifetimes, dir: &Path, hosts: &[String]) -> Result<()> {
    init_under(&Root::generate_for_dev(lifetimes.root)?, lifetimes, dir, hosts)
}

fn init_under(root: &Root, lifetimes: &Lifetimes, dir: &Path, hosts: &[String]) -> Result<()> {
    if dir.join("ca.pem").exists() {
        return Err(Error::AlreadyInitialized(dir.to_owned()));
    }
    fs::create_dir_all(dir).map_err(|source| Error::File { path: dir.to_owned(), source })?;
    let save = |name: &str, chain: &str, key: &Key| {
        files::Pair::named(dir, name).write(chain, &key.to_pem())
    };

    let issuer_key = Key::generate()?;
    let request = SigningRequest::from_pem(&issuer_key.signing_request()?)?;
    let issuer = root.sign_issuer(&request, lifetimes.issuer)?;
    save("issuer", &issuer, &issuer_key)?;

    let authority = Authority::from_pem(&issuer, &issuer_key.to_pem())?;
    let issue = |name: &str, key: Key, profile: Profile, lifetime: Duration| -> Result<String> {
        let chain = authority.issue(&key.signing_request()?, &profile, lifetime)?;
        save(name, &chain, &key)?;
        Ok(Certificate::from_pem(&chain)?.to_pem())
    };
    let mut issued =
        issue("api", Key::generate_rsa()?, Profile::Server(hosts.to_vec()), lifetimes.server)?;
    let services = Service::ALL.iter().map(|&it| (it.name(), Identity::Service(it)));
    for (name, identity) in services.chain([("portal", Identity::Portal)]) {
        let lifetime = lifetimes.of(&identity);
        issued += &issue(name, Key::generate()?, Profile::Member(identity), lifetime)?;
    }
    files::write_public(&dir.join(FIRST_CERTIFICATES), &issued)?;

    // Last, so that an interrupted run can simply be repeated.
    root.save(dir)
}
