//! Lustre and its NFS gateway, as an administrator meets them.

mod conditions;
mod control;
mod coreutils;
mod filesystem;
mod gateway;
mod lctl;
mod lfs;
mod nid;
mod parameters;
mod propagation;
mod reach;
mod shell;
mod ssh;

use self::conditions::Server;
pub use self::control::control_routes;
pub use self::filesystem::Filesystem;
pub use self::reach::{Access, Root, admit_mount, roots};
use self::shell::{Output, Shell};
pub use self::ssh::{SshKeys, SshServer};
use crate::faults::{Device, Fault};
use crate::world::Site;

/// Runs a command line on the primary host. `None` means that no reply arrives.
pub async fn execute(site: &Site, line: &str) -> Option<Output> {
    execute_on(site, Server::Primary, line, "").await
}

/// Runs it under the device's faults, with `input` as its stdin.
async fn execute_on(site: &Site, server: Server, line: &str, input: &str) -> Option<Output> {
    if !is_up(site, server) {
        return None;
    }
    let fault = site.read().faults.of(Device::Lustre);
    if fault == Fault::Slow {
        tokio::time::sleep(site.delays().slow).await;
    }
    let mut world = site.write();
    world.lustre.commands += 1;
    let (version, rejecting) = (site.config.lustre_version, fault == Fault::Reject);
    let output = Shell { fs: &mut world.lustre, version, server, input, rejecting }.run(line);
    (fault != Fault::LoseReplies).then_some(output)
}

fn is_up(site: &Site, server: Server) -> bool {
    let world = site.read();
    world.faults.of(Device::Lustre) != Fault::Down
        && !world.lustre.conditions.down.contains(&server)
}
