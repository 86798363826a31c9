//! Lustre, as an administrator meets it: one host that is both the MGS and a trusted client.

mod coreutils;
mod filesystem;
mod lctl;
mod lfs;
mod nid;
mod shell;
mod ssh;

pub use self::filesystem::Filesystem;
use self::shell::Output;
pub use self::ssh::{SshKeys, SshServer};
use crate::faults::{Device, Fault};
use crate::world::Site;

/// Runs a command line under the device's faults. `None` means that no reply arrives.
pub async fn execute(site: &Site, line: &str) -> Option<Output> {
    let fault = site.read().faults.of(Device::Lustre);
    match fault {
        Fault::Down => return None,
        Fault::Slow => tokio::time::sleep(site.delays().slow).await,
        Fault::None | Fault::LoseReplies | Fault::Reject | Fault::ExpireLogin => {}
    }
    let mut world = site.write();
    let mut shell =
        shell::Shell::new(&mut world.lustre, site.config.lustre_version, fault == Fault::Reject);
    let output = shell.run(line);
    (fault != Fault::LoseReplies).then_some(output)
}
