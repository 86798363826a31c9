//! What a site must have in place before any nodemap is a wall. We check it and never change it:
//! activating nodemaps would squash every host that the site has not mapped yet.

use domain::{Result, Service};
use proto::common::v1::SiteCheck;
use reconcile::checkup::{either, none_of, reach, rights, version};
use tokio::time::Instant;

use super::{Lustre, VOLUMES, Verdict, output::Fileset};

const INACTIVE: &str = "Lustre's nodemaps are not active, so filesets would be ignored";
const OPEN: &str = "Lustre's default nodemap is not closed: it needs deny_mount=1, or else \
                    deny_unknown=1, admin=0, trusted=0 and an empty directory as its fileset";

impl Lustre {
    /// Whether nodemaps are active, and a host in none of them can see nothing.
    pub async fn check_site(&self) -> Result<Verdict> {
        // The machines of one order ask together, and share any check that began after they asked.
        let asked = Instant::now();
        let mut passed = self.site_passed.lock().await;
        if passed.is_some_and(|began| began > asked) {
            return Ok(Verdict::Holds);
        }
        let began = Instant::now();
        if !self.nodemaps_are_active().await? {
            return Ok(Verdict::NotYet(INACTIVE));
        }
        let closed = self.default_is_closed().await?;
        *passed = closed.then_some(began);
        Ok(Verdict::holds_if(closed, OPEN))
    }

    /// Everything that an operator should see to, with how.
    pub async fn check(&self) -> Vec<SiteCheck> {
        reach(Service::StoragePlugin, "lustre", self.checks()).await
    }

    async fn checks(&self) -> Result<Vec<SiteCheck>> {
        let check = |name, outcome, fix| SiteCheck::new("lustre", name, outcome, fix);
        let release = self.mgs.read(&["lctl", "get_param", "-n", "version"]).await?;
        let may_write = self.mgs.is_root().await?
            && self.client.is_root().await?
            && self.client.run(&["test", "-w", &self.settings.mount_point]).await?.status == 0;
        let has_source = self.settings.source.is_some();
        let (overview, volumes) = (self.overview().await?, self.mounted(VOLUMES));
        Ok(vec![
            version("lustre", release.trim(), (2, 14)..=(2, 17), "2.14 to 2.17"),
            check(
                "rights",
                rights(may_write),
                "Let `lustre.username` log in as root, and mount the file system on the client host \
                 from a nodemap with admin=1 and trusted=1.",
            ),
            check(
                "nodemaps",
                either(self.nodemaps_are_active().await?, "they are active", INACTIVE),
                "Put the servers and administrative clients in a trusted nodemap, then run \
                 `lctl nodemap_activate 1` on the MGS.",
            )
            .blocking_tenants(),
            check(
                "default nodemap",
                either(self.default_is_closed().await?, "it is closed", OPEN),
                "Set these on the MGS with `lctl nodemap_modify --name default` and `lctl set_param -P \
                 nodemap.default.fileset`.",
            )
            .blocking_tenants(),
            check(
                "other nodemaps",
                none_of(overview.leading_to(&volumes).map(|it| it.0), "each is confined", "these see every tenant's files"),
                "Give each a fileset, or name it in `lustre.admin_nodemaps` if it holds only the site's own hosts.",
            ),
            check( "quota",
                self.quota_enforcement().await?,
                "Add p to the letters in `lctl conf_param FS.quota.mdt` and `FS.quota.ost`. If the MGS \
                 holds no other target, set [lustre.mds].",
            ),
            check(
                "source",
                either(has_source, "agents know what to mount", "agents mount no Lustre"),
                "Set `lustre.source` to what nodes pass to mount.",
            ),
        ])
    }

    /// On the metadata server's targets. The others are on hosts that we do not log in to.
    async fn quota_enforcement(&self) -> Result<Result<String, String>> {
        let printed = self.mds.find(&["lctl", "get_param", "osd-*.*.quota_slave.enabled"]).await?;
        let Some(printed) = printed else { return Ok(Err("no target was found".into())) };
        let targets = printed.lines().filter_map(|line| line.split_once('='));
        let lax = targets
            .filter(|(_, letters)| !letters.contains('p'))
            .filter_map(|(name, _)| name.split('.').nth(1));
        Ok(none_of(lax, "project quotas are enforced", "project quotas are not enforced on"))
    }

    async fn nodemaps_are_active(&self) -> Result<bool> {
        Ok(self.mds.read(&["lctl", "get_param", "-n", "nodemap.active"]).await?.trim() == "1")
    }

    async fn default_is_closed(&self) -> Result<bool> {
        Ok(self.default_is("deny_mount", "1").await? || self.default_is_blind().await?)
    }

    async fn default_is_blind(&self) -> Result<bool> {
        for (parameter, value) in
            [("deny_unknown", "1"), ("admin_nodemap", "0"), ("trusted_nodemap", "0")]
        {
            if !self.default_is(parameter, value).await? {
                return Ok(false);
            }
        }
        let printed = self.default_parameter("fileset").await?.unwrap_or_default();
        let Some(fileset) = Fileset::parse(&printed).path else { return Ok(false) };
        // One that is missing will not do, since a tenant could come to have its name.
        let listing = self.client.find(&["ls", "-A", &self.mounted(&fileset)]).await?;
        Ok(!["/", VOLUMES].contains(&&*fileset) && listing.is_some_and(|names| names.is_empty()))
    }

    async fn default_is(&self, parameter: &str, value: &str) -> Result<bool> {
        Ok(self.default_parameter(parameter).await?.is_some_and(|found| found.trim() == value))
    }

    async fn default_parameter(&self, parameter: &str) -> Result<Option<String>> {
        self.mds.find(&["lctl", "get_param", "-n", &format!("nodemap.default.{parameter}")]).await
    }
}
