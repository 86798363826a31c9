use std::{convert::Infallible, sync::Arc, time::Duration};

use domain::{Error, Result};
use reconcile::{Outcome, Workflow};
use store::Mongo;

use super::{Context, Step};
use crate::{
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
        let project = self.0.store.draw_project(lustre.first_project()).await?;
        if lustre.is_project_used(project).await? {
            return Ok(step.poll("looking for an unused project id"));
        }
        let nodemap = NodemapName::derive(&directory.tenant_id, &directory.directory_id);
        let layout = lustre.layout(&directory.tenant_id, nodemap, project);
        lustre.check_vacant(&layout).await?;
        directory.layout = Some(layout);
        advance(directory, Phase::CreatingDirectory)
    }

    async fn create_directory(&self, directory: &mut Directory, step: &Step) -> Result<Outcome> {
        let (lustre, layout) = self.on_lustre(directory)?;
        lustre.create_directory(&step.claim, layout).await?;
        lustre.set_quota(&step.claim, layout.project, directory.quota_gb).await?;
        advance(directory, Phase::CreatingNodemap)
    }

    async fn create_nodemap(&self, directory: &mut Directory, step: &Step) -> Result<Outcome> {
        let (lustre, layout) = self.on_lustre(directory)?;
        match lustre.create_nodemap(&step.claim, layout).await? {
            Verdict::Holds => advance(directory, Phase::Active),
            Verdict::NotYet(reason) => Ok(step.poll(reason)),
        }
    }

    async fn drain(&self, directory: &mut Directory, step: &Step) -> Result<Outcome> {
        match self.0.store.machines_placed_in(&directory.directory_id).await? {
            0 => advance(directory, Phase::RemovingNodemap),
            count => Ok(step.poll(format!("machines still mapped to the directory: {count}"))),
        }
    }

    async fn remove_nodemap(&self, directory: &mut Directory, step: &Step) -> Result<Outcome> {
        let (lustre, layout) = self.on_lustre(directory)?;
        match lustre.remove_nodemap(&step.claim, &layout.nodemap).await? {
            Verdict::Holds => advance(directory, Phase::RemovingDirectory),
            Verdict::NotYet(reason) => Ok(step.poll(reason)),
        }
    }

    async fn remove_directory(&self, directory: &mut Directory, step: &Step) -> Result<Outcome> {
        let (lustre, layout) = self.on_lustre(directory)?;
        let removed = lustre.remove_directory(&step.claim, layout, directory.files).await?;
        if let Verdict::NotYet(reason) = removed {
            return Ok(step.poll(reason));
        }
        lustre.set_quota(&step.claim, layout.project, None).await?;
        directory.end();
        Ok(Outcome::Done)
    }

    fn on_lustre<'a>(&'a self, directory: &'a Directory) -> Result<(&'a Lustre, &'a Layout)> {
        let layout = directory.layout.as_ref();
        Ok((self.0.lustre()?, layout.ok_or_else(|| Error::internal("a directory has no layout"))?))
    }
}

fn advance(directory: &mut Directory, phase: Phase) -> Result<Outcome> {
    directory.phase = phase;
    Ok(Outcome::Advance)
}
