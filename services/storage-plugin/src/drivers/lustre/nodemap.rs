//! Nodemaps and their ranges: written on the MGS, and read back on the MDS.

use domain::{Error, Result};
use reconcile::Claim;

use super::{
    Lustre, Verdict,
    output::{Fileset, Range, unreadable},
};
use crate::{
    drivers::ssh::Ssh,
    model::{IbAddress, Layout, NodemapName},
};

const SPREADING: &str = "the change has not reached Lustre's metadata server yet";

pub(super) struct Property {
    name: &'static str,
    /// The parameter that shows it.
    pub shown_as: &'static str,
    pub value: &'static str,
    /// Whether older releases lack it.
    recent: bool,
}

/// A new nodemap copies the default one, which is closed, so each of these is set.
pub(super) const PROPERTIES: [Property; 6] = [
    // Root could otherwise lift its own quota.
    Property { name: "admin", shown_as: "admin_nodemap", value: "0", recent: false },
    // Users keep their ids, instead of all becoming nobody.
    Property { name: "trusted", shown_as: "trusted_nodemap", value: "1", recent: false },
    Property { name: "deny_unknown", shown_as: "deny_unknown", value: "0", recent: false },
    Property { name: "readonly_mount", shown_as: "readonly_mount", value: "0", recent: true },
    Property { name: "rbac", shown_as: "rbac", value: "file_perms", recent: true },
    Property { name: "deny_mount", shown_as: "deny_mount", value: "0", recent: true },
];

impl Lustre {
    /// Makes a nodemap that confines its machines to the directory. It has no range yet.
    pub async fn create_nodemap(&self, claim: &Claim, layout: &Layout) -> Result<Verdict> {
        let nodemap = &layout.nodemap;
        if fileset_of(&self.mgs, nodemap).await?.is_none() {
            self.mgs.write(claim, &["lctl", "nodemap_add", nodemap.as_str()]).await?;
        }
        self.set_fileset(claim, layout).await?;
        let mut shown = self.is_confined(layout).await?;
        for property in &PROPERTIES {
            shown &= self.set_property(claim, nodemap, property).await?;
        }
        Ok(Verdict::holds_if(shown, SPREADING))
    }

    async fn set_fileset(&self, claim: &Claim, layout: &Layout) -> Result<()> {
        let Layout { nodemap, fileset, .. } = layout;
        let mut found = fileset_of(&self.mgs, nodemap).await?.unwrap_or_default();
        if found.path.as_ref() != Some(fileset) {
            // Deprecated in 2.17, but the only spelling that every release has.
            let name = nodemap.as_str();
            let words = ["lctl", "nodemap_set_fileset", "--name", name, "--fileset", fileset];
            self.mgs.write(claim, &words).await?;
            found = fileset_of(&self.mgs, nodemap).await?.unwrap_or_default();
        }
        if !found.persists {
            self.persist_fileset(claim, nodemap, fileset).await?;
        }
        Ok(())
    }

    async fn persist_fileset(&self, claim: &Claim, nodemap: &NodemapName, to: &str) -> Result<()> {
        let assignment = format!("nodemap.{nodemap}.fileset={to}");
        self.mgs.write(claim, &["lctl", "set_param", "-P", &assignment]).await
    }

    /// Says whether the MDS shows the value.
    async fn set_property(
        &self,
        claim: &Claim,
        nodemap: &NodemapName,
        &Property { name, shown_as, value, recent }: &Property,
    ) -> Result<bool> {
        let is_set = |found: Option<String>| found.is_some_and(|found| found.trim() == value);
        let found = parameter(&self.mgs, nodemap, shown_as).await?;
        if recent && found.is_none() {
            return Ok(true);
        }
        if !is_set(found) {
            let target = ["lctl", "nodemap_modify", "--name", nodemap.as_str()];
            let words = [target, ["--property", name, "--value", value]].concat();
            self.mgs.write(claim, &words).await?;
        }
        Ok(is_set(parameter(&self.mds, nodemap, shown_as).await?))
    }

    pub async fn remove_nodemap(&self, claim: &Claim, nodemap: &NodemapName) -> Result<Verdict> {
        if let Some(fileset) = fileset_of(&self.mgs, nodemap).await? {
            // The ranges go first, everywhere: without the fileset they would show the root.
            for range in ranges(&self.mgs, nodemap).await? {
                self.change_range(claim, "nodemap_del_range", nodemap, &range).await?;
            }
            if !ranges(&self.mds, nodemap).await?.is_empty() {
                return Ok(Verdict::NotYet(SPREADING));
            }
            // The persistent setting would outlive the nodemap.
            if fileset.path.is_some() && !fileset.persists {
                self.persist_fileset(claim, nodemap, "clear").await?;
            }
            self.mgs.write(claim, &["lctl", "nodemap_del", nodemap.as_str()]).await?;
        }
        Ok(Verdict::holds_if(fileset_of(&self.mds, nodemap).await?.is_none(), SPREADING))
    }

    /// The nodemap that the address lies in, unless that is the default one.
    pub async fn nodemap_of(&self, address: IbAddress) -> Result<Option<NodemapName>> {
        let nid = self.range_of(address).to_string();
        let printed = self.mgs.read(&["lctl", "nodemap_test_nid", &nid]).await?;
        match printed.trim() {
            "default" => Ok(None),
            name => NodemapName::reported(name).map(Some).ok_or_else(|| unreadable(name)),
        }
    }

    pub async fn add_range(
        &self,
        claim: &Claim,
        layout: &Layout,
        address: IbAddress,
    ) -> Result<Verdict> {
        let (nodemap, range) = (&layout.nodemap, self.range_of(address));
        if !self.is_confined(layout).await? {
            return Ok(Verdict::NotYet("the tenant's nodemap has lost its fileset"));
        }
        match self.nodemap_of(address).await? {
            None => self.change_range(claim, "nodemap_add_range", nodemap, &range).await?,
            Some(owner) if owner == *nodemap => {}
            Some(_) => return Err(Error::conflict("the machine's address is in another nodemap")),
        }
        let shown = ranges(&self.mds, nodemap).await?.iter().any(|found| found.covers(&range));
        Ok(Verdict::holds_if(shown, SPREADING))
    }

    pub async fn remove_range(
        &self,
        claim: &Claim,
        nodemap: &NodemapName,
        address: IbAddress,
    ) -> Result<Verdict> {
        let range = self.range_of(address);
        match ranges(&self.mgs, nodemap).await?.iter().find(|found| found.covers(&range)) {
            Some(found) if *found == range => {
                self.change_range(claim, "nodemap_del_range", nodemap, &range).await?;
            }
            // We add single addresses only, and removing this one would cut off other hosts.
            Some(_) => {
                let reason =
                    "the machine's address is in a wider range, which an operator must remove";
                return Ok(Verdict::NotYet(reason));
            }
            None => {}
        }
        let shown = ranges(&self.mds, nodemap).await?.iter().any(|found| found.covers(&range));
        Ok(Verdict::holds_if(!shown, SPREADING))
    }

    /// For a range that nothing accounts for, in a nodemap of ours.
    pub async fn evict(&self, claim: &Claim, nodemap: &NodemapName, range: &Range) -> Result<()> {
        if ranges(&self.mgs, nodemap).await?.contains(range) {
            self.change_range(claim, "nodemap_del_range", nodemap, range).await?;
        }
        Ok(())
    }

    async fn change_range(
        &self,
        claim: &Claim,
        verb: &str,
        nodemap: &NodemapName,
        range: &Range,
    ) -> Result<()> {
        let words = ["lctl", verb, "--name", nodemap.as_str(), "--range", &range.to_string()];
        self.mgs.write(claim, &words).await
    }

    pub fn range_of(&self, IbAddress(address): IbAddress) -> Range {
        Range::new(address, address, &self.settings.lnet)
    }

    async fn is_confined(&self, layout: &Layout) -> Result<bool> {
        let found = fileset_of(&self.mds, &layout.nodemap).await?;
        Ok(found.and_then(|found| found.path).is_some_and(|path| path == layout.fileset))
    }
}

/// `None` if the nodemap does not exist.
pub(super) async fn fileset_of(host: &Ssh, nodemap: &NodemapName) -> Result<Option<Fileset>> {
    Ok(parameter(host, nodemap, "fileset").await?.as_deref().map(Fileset::parse))
}

/// A nodemap that does not exist has none.
async fn ranges(host: &Ssh, nodemap: &NodemapName) -> Result<Vec<Range>> {
    parameter(host, nodemap, "ranges").await?.as_deref().map_or(Ok(Vec::new()), Range::parse_list)
}

async fn parameter(host: &Ssh, nodemap: &NodemapName, name: &str) -> Result<Option<String>> {
    host.find(&["lctl", "get_param", "-n", &format!("nodemap.{nodemap}.{name}")]).await
}
