use std::{fs, path::Path, time::Duration};

use domain::{Identity, Service};
use rcgen::Issuer;

use crate::{Authority, Error, Key, Profile, Result, authority::ca_params, files};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// Makes a root and an intermediate CA in `dir`, and the first certificates: one per service, one
/// for the portal, and `api` for the listeners that outside clients reach as `hosts`.
pub fn init(dir: &Path, hosts: &[String]) -> Result<()> {
    if dir.join("ca.pem").exists() {
        return Err(Error::AlreadyInitialized(dir.to_owned()));
    }
    fs::create_dir_all(dir).map_err(|source| Error::File { path: dir.to_owned(), source })?;
    let save = |name: &str, chain: &str, key: &Key| {
        files::write_private(&dir.join(format!("{name}.key")), &key.to_pem())?;
        files::write_public(&dir.join(format!("{name}.pem")), chain)
    };

    let (root_key, issuer_key) = (Key::generate()?, Key::generate()?);
    let root = ca_params("gpuaas root", 1, DAY * 7300)?;
    let issuer = ca_params("gpuaas issuer", 0, DAY * 1825)?
        .signed_by(&issuer_key.0, &Issuer::from_params(&root, &root_key.0))?
        .pem();
    save("issuer", &issuer, &issuer_key)?;

    let authority = Authority::from_pem(&issuer, &issuer_key.to_pem())?;
    let issue = |name: &str, key: Key, profile: Profile, lifetime: Duration| {
        save(name, &authority.issue(&key.signing_request()?, &profile, lifetime)?, &key)
    };
    for &service in Service::ALL {
        let profile = Profile::Member(Identity::Service(service));
        issue(service.name(), Key::generate()?, profile, DAY * 90)?;
    }
    issue("portal", Key::generate()?, Profile::Member(Identity::Portal), DAY * 365)?;
    issue("api", Key::generate_rsa()?, Profile::Server(hosts.to_vec()), DAY * 365)?;

    // Last, so that an interrupted run can simply be repeated.
    save("ca", &root.self_signed(&root_key.0)?.pem(), &root_key)
}
