//! Directories and their quotas, on the client host.

use domain::{Error, Result};
use reconcile::Claim;

use super::{
    Lustre, VOLUMES, Verdict,
    nodemap::fileset_of,
    output::{Limits, Marking, Quota},
};
use crate::model::{Files, Layout, LustreProject, Plot, Size};

/// How `timeout` exits when it had to stop its command.
const OUT_OF_TIME: u32 = 124;

impl Limits {
    /// Lustre reads 0 as unlimited, so "none" is the least that it can enforce: the one inode of
    /// the directory itself, and one block.
    pub fn of(quota_gb: Option<u64>) -> Self {
        match quota_gb {
            None => Self::default(),
            Some(0) => Self { kib: 1, files: 1 },
            Some(gb) => Self { kib: gb.min(Size::MAX_GB + 1) << 20, files: 0 },
        }
    }
}

impl Lustre {
    /// Whether someone else has files or limits under this id.
    pub async fn is_project_used(&self, project: LustreProject) -> Result<bool> {
        Ok(self.quota(project).await? != Quota::default())
    }

    /// Refuses a layout whose directory or nodemap exists, because it cannot be ours yet.
    pub async fn check_vacant(&self, layout: &Layout) -> Result<()> {
        if self.marking(&layout.plot.path).await?.is_some() {
            return Err(taken(&layout.plot));
        }
        if fileset_of(&self.mgs, &layout.nodemap).await?.is_some() {
            return Err(Error::conflict(format!("the nodemap {} already exists", layout.nodemap)));
        }
        Ok(())
    }

    pub async fn has(&self, plot: &Plot) -> Result<bool> {
        Ok(self.marking(&plot.path).await?.is_some())
    }

    /// The path of everything in the place for volumes.
    pub async fn volumes(&self) -> Result<Vec<String>> {
        let root = self.mounted(VOLUMES);
        let names = self.client.find(&["ls", "-A", &root]).await?.unwrap_or_default();
        Ok(names.lines().map(|name| format!("{root}/{name}")).collect())
    }

    /// Makes the place for volumes. Nobody but root may list it.
    pub async fn create_volume_root(&self, claim: &Claim) -> Result<()> {
        self.client.write(claim, &["mkdir", "-p", "-m", "711", &self.mounted(VOLUMES)]).await
    }

    /// Makes the directory, and has all that will be written in it count towards its project.
    pub async fn create_directory(&self, claim: &Claim, plot: &Plot) -> Result<()> {
        let (path, project) = (&*plot.path, plot.project);
        let marked = Some(Marking { project, inherited: true });
        match self.marking(path).await? {
            found if found == marked => return Ok(()),
            // An interrupted attempt of ours is empty. Anything else is someone's data.
            Some(_) if !self.remove_if_empty(claim, path).await? => return Err(taken(plot)),
            _ => {}
        }
        // Tenants' root is squashed, so nobody who mounts the directory is its owner.
        self.client.write(claim, &["mkdir", "-m", "1777", path]).await?;
        let id = project.to_string();
        self.client.write(claim, &["lfs", "project", "-s", "-p", &id, path]).await?;
        if self.marking(path).await? != marked {
            return Err(Error::unavailable("Lustre does not show the directory's project id yet"));
        }
        Ok(())
    }

    /// Removes the directory, with its files or once it has none. One that holds files but lacks
    /// our project id is someone else's, and is left as it is.
    pub async fn remove_directory(
        &self,
        claim: &Claim,
        plot: &Plot,
        files: Files,
    ) -> Result<Verdict> {
        let Some(marking) = self.marking(&plot.path).await? else { return Ok(Verdict::Holds) };
        if !self.remove_if_empty(claim, &plot.path).await? {
            if marking.project != plot.project {
                return Ok(Verdict::Holds);
            }
            if files == Files::Keep {
                return Ok(Verdict::NotYet("the directory still holds data"));
            }
            if !self.destroy(claim, &plot.path).await? {
                return Ok(Verdict::NotYet("the directory's files are being destroyed"));
            }
        }
        let gone = self.marking(&plot.path).await?.is_none();
        Ok(Verdict::holds_if(gone, "Lustre still shows the directory"))
    }

    /// For a plot that was in use: whatever is left there may be its tenant's.
    pub async fn confirm_removal(&self, plot: &Plot) -> Result<Verdict> {
        let left = "its files have lost their project id, so an operator must remove them";
        Ok(Verdict::holds_if(self.marking(&plot.path).await?.is_none(), left))
    }

    /// Sets the hard limits; `None` lifts them.
    pub async fn set_quota(
        &self,
        claim: &Claim,
        project: LustreProject,
        quota_gb: Option<u64>,
    ) -> Result<()> {
        let limits = Limits::of(quota_gb);
        if self.quota(project).await?.limits == limits {
            return Ok(());
        }
        let [id, kib, files] = [project.0.into(), limits.kib, limits.files].map(|n| n.to_string());
        let mount = &self.settings.mount_point;
        let words =
            ["lfs", "setquota", "-p", &id, "-b", "0", "-B", &kib, "-i", "0", "-I", &files, mount];
        self.client.write(claim, &words).await?;
        if self.quota(project).await?.limits != limits {
            return Err(Error::unavailable("Lustre does not show the directory's quota yet"));
        }
        Ok(())
    }

    /// Fails as unavailable while a target is down, since the numbers are then unreliable.
    pub async fn quota(&self, project: LustreProject) -> Result<Quota> {
        let (id, mount) = (project.to_string(), &self.settings.mount_point);
        Quota::parse(&self.client.read(&["lfs", "quota", "-q", "-p", &id, mount]).await?)
    }

    /// `None` if the directory does not exist.
    pub(super) async fn marking(&self, path: &str) -> Result<Option<Marking>> {
        let printed = self.client.find(&["lfs", "project", "-d", path]).await?;
        printed.as_deref().map(Marking::parse).transpose()
    }

    /// Removes as much of the tree as fits in one command's time. True if that was all of it.
    ///
    /// `rm` follows no symbolic link, and takes the directory itself last, so its project id is
    /// there to prove each further round. Hanging up would not stop it; `timeout` does.
    async fn destroy(&self, claim: &Claim, path: &str) -> Result<bool> {
        let seconds = (self.settings.timeout / 2).as_secs_f64().to_string();
        let words = ["timeout", &seconds, "rm", "-r", "-f", "--one-file-system", "--", path];
        let output = claim.fence(self.client.run(&words)).await?;
        if output.status == OUT_OF_TIME {
            return Ok(false);
        }
        output.into_result(&words).map(|_| true)
    }

    /// `rmdir` is the one test of emptiness that no writer can race.
    async fn remove_if_empty(&self, claim: &Claim, path: &str) -> Result<bool> {
        let words = ["rmdir", path];
        let output = claim.fence(self.client.run(&words)).await?;
        if output.stderr.contains("Directory not empty") {
            return Ok(false);
        }
        output.into_result(&words).map(|_| true)
    }
}

fn taken(plot: &Plot) -> Error {
    Error::conflict(format!("{} already exists, and was not made for this tenant", plot.path))
}
