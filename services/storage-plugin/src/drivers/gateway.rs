//! Lustre clients that serve the file system again through the kernel's NFS server.
//!
//! One file on each is ours, and no other is touched. What is in force is read from `exportfs`.

use std::{collections::BTreeSet, fmt::Write, net::Ipv4Addr};

use anyhow::ensure;
use domain::{Error, Result, Service};
use futures::future::join_all;
use proto::common::v1::SiteCheck;
use reconcile::{
    Claim,
    checkup::{either, reach, rights},
};

use super::ssh::{Role, Ssh};
use crate::{
    config,
    model::{Access, Exports, Plot, Rule, overlap},
};

const FILE: &str = "/etc/exports.d/gpuaas.exports";
/// Its ending keeps a half-written file from being read.
const DRAFT: &str = "/etc/exports.d/gpuaas.draft";
/// Keeps a command line short.
const REMOVALS_AT_ONCE: usize = 256;

pub struct Gateways {
    vip: Ipv4Addr,
    hosts: Vec<Ssh>,
    mount_point: String,
}

impl Gateways {
    /// Checks the settings, and connects to nothing yet.
    pub fn new(nfs: &config::Nfs, lustre: &config::Lustre) -> anyhow::Result<Self> {
        ensure!(!nfs.gateways.is_empty(), "bad setting `nfs.gateways`: expected at least one");
        let open = |it: &config::Address| {
            Ssh::new(Role::GATEWAY, "nfs.gateways", &it.clone().into(), lustre)
        };
        let hosts = nfs.gateways.iter().map(open).collect::<anyhow::Result<_>>()?;
        Ok(Self { vip: nfs.vip, hosts, mount_point: lustre.mount_point.clone() })
    }

    /// As `mount` takes it.
    pub fn source(&self, plot: &Plot) -> String {
        format!("{}:{}", self.vip, plot.path)
    }

    /// What each gateway exports of the file system.
    pub async fn read(&self) -> Result<Vec<Exports>> {
        join_all(self.hosts.iter().map(|host| self.in_force(host))).await.into_iter().collect()
    }

    /// Returns what each then exports. One that fails holds up no other, but fails the whole: the
    /// address could move to it while it still has the old rules. Only `own` paths are unexported.
    pub async fn write(
        &self,
        claim: &Claim,
        wanted: &Exports,
        own: &BTreeSet<&String>,
    ) -> Result<Vec<Exports>> {
        let text = render(wanted);
        let write = |host| self.write_to(host, claim, (wanted, &text), own);
        join_all(self.hosts.iter().map(write)).await.into_iter().collect()
    }

    async fn write_to(
        &self,
        host: &Ssh,
        claim: &Claim,
        (wanted, text): (&Exports, &str),
        own: &BTreeSet<&String>,
    ) -> Result<Exports> {
        if host.find(&["cat", FILE]).await?.unwrap_or_default() != text {
            let to = format!("of={DRAFT}");
            claim.fence(host.feed(&["dd", &to, "conv=fsync", "status=none"], text)).await?;
            host.write(claim, &["mv", "-f", DRAFT, FILE]).await?;
        }
        let shown = self.in_force(host).await?;
        let stale = shown.beyond(wanted).filter(|(path, _)| own.contains(path));
        let stale: Vec<_> = stale
            .map(|(path, client)| format!("{}:{path}", client.replace("<world>", "*")))
            .collect();
        if stale.is_empty() && wanted.beyond(&shown).next().is_none() {
            return Ok(shown);
        }
        // `exportfs -r` would be one command, but also drops whatever the site exported by hand.
        let unexport =
            |rules| ["-u"].into_iter().chain(<[String]>::iter(rules).map(String::as_str)).collect();
        for arguments in stale.chunks(REMOVALS_AT_ONCE).map(unexport).chain([vec!["-a"]]) {
            // Anyone's bad entry fails it while the others take effect, so only reading back tells.
            let output = claim.fence(host.run(&[vec!["exportfs"], arguments].concat())).await?;
            if output.status != 0 {
                tracing::warn!(printed = output.stderr.trim(), "exportfs left something out");
            }
        }
        self.in_force(host).await
    }

    async fn in_force(&self, host: &Ssh) -> Result<Exports> {
        let mut exports = parse(&host.read(&["exportfs", "-v"]).await?)?;
        exports.0.retain(|path, _| overlap(path, &self.mount_point));
        Ok(exports)
    }

    pub async fn check(&self) -> Vec<SiteCheck> {
        let check = |(index, host)| async move {
            let device = format!("nfs.gateways.{index}");
            reach(Service::StoragePlugin, &device, check(host, &device)).await
        };
        join_all(self.hosts.iter().enumerate().map(check)).await.concat()
    }
}

async fn check(host: &Ssh, device: &str) -> Result<Vec<SiteCheck>> {
    let is_running = host.run(&["systemctl", "is-active", "nfs-server"]).await?.status == 0;
    let running = either(is_running, "it is running", "it is not running");
    Ok(vec![
        SiteCheck::new(
            device,
            "rights",
            rights(host.is_root().await?),
            "Let `lustre.username` log in as root.",
        ),
        SiteCheck::new(device, "server", running, "Run `systemctl enable --now nfs-server` there."),
    ])
}

/// Paths are made of checked names, and clients are addresses, so nothing here needs quoting.
fn render(exports: &Exports) -> String {
    let mut text = String::new();
    for (path, rules) in &exports.0 {
        for (client, Rule { access, fsid, .. }) in rules {
            let (access, fsid) =
                (if *access == Access::ReadOnly { "ro" } else { "rw" }, fsid.unwrap_or_default());
            let _ = writeln!(
                text,
                "{path} {client}({access},sync,subtree_check,root_squash,fsid={fsid})"
            );
        }
    }
    text
}

/// Reads `exportfs -v`, where a long path has a line to itself.
pub fn parse(printed: &str) -> Result<Exports> {
    let (mut exports, mut words) = (Exports::default(), printed.split_whitespace());
    while let Some(path) = words.next() {
        let rule = words.next().and_then(|rule| rule.strip_suffix(')')?.split_once('('));
        // A rule that went unread would pass for one that was removed.
        let (client, options) = rule.filter(|_| path.starts_with('/')).ok_or_else(|| {
            Error::unavailable("the NFS gateway gave an answer that cannot be relied on")
                .caused_by(format!("it printed {printed:.500}"))
        })?;
        let has = |option| options.split(',').any(|it| it == option);
        let rule = Rule {
            access: if has("rw") { Access::ReadWrite } else { Access::ReadOnly },
            fsid: options.split(',').find_map(|it| it.strip_prefix("fsid=")?.parse().ok()),
            confined: !has("no_root_squash") && !has("no_subtree_check"),
        };
        exports.0.entry(path.to_owned()).or_default().insert(client.to_owned(), rule);
    }
    Ok(exports)
}
