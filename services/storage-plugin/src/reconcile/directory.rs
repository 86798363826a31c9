use std::{convert::Infallible, sync::Arc, time::Duration};

use domain::{Error, Result};
use reconcile::{Outcome, Workflow};
use store::Mongo;

use super::{Step, UNUSED_PROJECT};
use crate::{
    Context,
    drivers::lustre::{Lustre, Verdict},
    model::{Directory, DirectoryPhase as Phase, Layout, NodemapName},
};

/// Sets directories up, and tears them down.
pub struct Directories(pub Arc<Context>);

impl Workflow for Directories {
    type Resource = Directory;
    type Database = Mongo;
    type Effect = Infallible;

    async fn step(&self, directory: &mut Directory, step: &mut Step) -> Result<Outcome> {
        match directory.phase {
            Phase::Surveying => self.survey(directory, step).await,
            Phase::CreatingDirectory => self.create_directory(directory, step).await,
            Phase::CreatingNodemap => self.create_nodemap(directory, step).await,
            Phase::Adjusting => self.adjust(directory, step).await,
            Phase::Active if directory.mending => self.mend(directory, step).await,
            Phase::Draining => self.drain(directory, step).await,
            Phase::RemovingNodemap => self.remove_nodemap(directory, step).await,
            Phase::RemovingDirectory => self.remove_directory(directory, step).await,
            Phase::Active | Phase::Failed | Phase::Deleted => Ok(Outcome::Done),
        }
    }

    fn deadline(&self, directory: &Directory) -> Option<Duration> {
        let lustre = self.0.lustre.as_ref().filter(|_| !directory.is_settled())?;
        Some(lustre.settings().phase_deadline)
    }

    fn fail(&self, directory: &mut Directory, reason: String, _: &mut Step) {
        directory.fail(reason);
    }
}

impl Directories {
    async fn survey(&self, directory: &mut Directory, step: &Step) -> Result<Outcome> {
        let Some(lustre) = &self.0.lustre else { return advance(directory, Phase::Active) };
        if let Verdict::NotYet(reason) = lustre.check_site().await? {
            return Ok(step.poll(reason));
        }
        let Some(project) = self.0.draw_project(lustre).await? else {
            return Ok(step.poll(UNUSED_PROJECT));
        };
        let nodemap = NodemapName::derive(&directory.tenant_id, &directory.directory_id);
        let layout = lustre.layout(&directory.tenant_id, nodemap, project);
        lustre.check_vacant(&layout).await?;
        directory.layout = Some(layout);
        advance(directory, Phase::CreatingDirectory)
    }

    async fn create_directory(&self, directory: &mut Directory, step: &Step) -> Result<Outcome> {
        let (lustre, layout) = self.on_lustre(directory)?;
        lustre.create_directory(&step.claim, &layout.plot).await?;
        lustre.set_quota(&step.claim, layout.plot.project, directory.allowance.gb).await?;
        advance(directory, Phase::CreatingNodemap)
    }

    async fn create_nodemap(&self, directory: &mut Directory, step: &Step) -> Result<Outcome> {
        let (lustre, layout) = self.on_lustre(directory)?;
        match lustre.create_nodemap(&step.claim, layout).await? {
            Verdict::Holds if directory.established => advance(directory, Phase::Adjusting),
            Verdict::Holds => advance(directory, Phase::Active),
            Verdict::NotYet(reason) => Ok(step.poll(reason)),
        }
    }

    async fn adjust(&self, directory: &mut Directory, step: &Step) -> Result<Outcome> {
        if let Some(reason) = self.await_export(directory).await? {
            return Ok(step.poll(reason));
        }
        let Directory { tenant_id, allowance, layout, .. } = directory;
        if allowance.order.is_none() {
            let left = self.0.quotas.left_by_volumes(tenant_id).await?;
            allowance.gb = if left.account_open { left.gb } else { allowance.gb };
        }
        if let Some(layout) = layout {
            self.0.lustre()?.set_quota(&step.claim, layout.plot.project, allowance.gb).await?;
        }
        self.0.return_quota(tenant_id, allowance).await?;
        advance(directory, Phase::Active)
    }

    async fn mend(&self, directory: &mut Directory, step: &Step) -> Result<Outcome> {
        let (lustre, layout) = self.on_lustre(directory)?;
        if let Verdict::NotYet(reason) = lustre.create_nodemap(&step.claim, layout).await? {
            return Ok(step.poll(reason));
        }
        directory.mending = false;
        Ok(Outcome::Done)
    }

    async fn drain(&self, directory: &mut Directory, step: &Step) -> Result<Outcome> {
        if let Some(reason) = self.await_export(directory).await? {
            return Ok(step.poll(reason));
        }
        match self.0.store.machines_placed_in(&directory.directory_id).await? {
            0 => advance(directory, Phase::RemovingNodemap),
            count => Ok(step.poll(format!("machines still mapped to the directory: {count}"))),
        }
    }

    async fn remove_nodemap(&self, directory: &mut Directory, step: &Step) -> Result<Outcome> {
        if let Some(Layout { nodemap, .. }) = &directory.layout
            && let Verdict::NotYet(reason) =
                self.0.lustre()?.remove_nodemap(&step.claim, nodemap).await?
        {
            return Ok(step.poll(reason));
        }
        advance(directory, Phase::RemovingDirectory)
    }

    async fn remove_directory(&self, directory: &mut Directory, step: &Step) -> Result<Outcome> {
        if let Some(Layout { plot, .. }) = &directory.layout {
            let lustre = self.0.lustre()?;
            if let Verdict::NotYet(reason) =
                lustre.remove_directory(&step.claim, plot, directory.files).await?
            {
                return Ok(step.poll(reason));
            }
            if directory.established
                && let Verdict::NotYet(reason) = lustre.confirm_removal(plot).await?
            {
                return Ok(step.poll(reason));
            }
            lustre.set_quota(&step.claim, plot.project, None).await?;
        }
        self.0.return_quota(&directory.tenant_id, &mut directory.allowance).await?;
        directory.end();
        Ok(Outcome::Done)
    }

    async fn await_export(&self, directory: &mut Directory) -> Result<Option<String>> {
        match directory.layout.as_ref().filter(|_| directory.uses_gateway) {
            Some(layout) => self.0.await_export(&mut directory.ticket, &layout.plot).await,
            None => Ok(None),
        }
    }

    fn on_lustre<'a>(&'a self, directory: &'a Directory) -> Result<(&'a Lustre, &'a Layout)> {
        let layout = directory.layout.as_ref();
        Ok((self.0.lustre()?, layout.ok_or_else(|| Error::internal("a directory has no layout"))?))
    }
}

fn advance(directory: &mut Directory, phase: Phase) -> Result<Outcome> {
    directory.enter(phase);
    Ok(Outcome::Advance)
}
