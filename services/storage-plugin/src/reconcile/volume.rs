use std::{convert::Infallible, sync::Arc, time::Duration};

use domain::{Error, Result, time};
use reconcile::{Outcome, Workflow};
use store::Mongo;

use super::{Step, UNUSED_PROJECT};
use crate::{
    Context,
    drivers::lustre::Verdict,
    model::{Files, Plot, Volume, VolumePhase as Phase},
};

/// Makes volumes, keeps the devices up with them, and destroys them.
pub struct Volumes(pub Arc<Context>);

impl Workflow for Volumes {
    type Resource = Volume;
    type Database = Mongo;
    type Effect = Infallible;

    async fn step(&self, volume: &mut Volume, step: &mut Step) -> Result<Outcome> {
        match volume.phase {
            Phase::Surveying => self.survey(volume, step).await,
            Phase::Creating => self.create(volume, step).await,
            Phase::Adjusting => self.adjust(volume, step).await,
            Phase::Withdrawing => self.withdraw(volume, step).await,
            Phase::Withdrawn => {
                match volume.destroy_at.and_then(|at| (at - time::now()).to_std().ok()) {
                    Some(left) => Ok(Outcome::wait("its deletion can still be undone", left)),
                    None => advance(volume, Phase::Destroying),
                }
            }
            Phase::Destroying => self.destroy(volume, step).await,
            Phase::Active | Phase::Failed | Phase::Deleted => Ok(Outcome::Done),
        }
    }

    fn deadline(&self, volume: &Volume) -> Option<Duration> {
        let is_at_rest =
            !volume.is_live() || matches!(volume.phase, Phase::Active | Phase::Withdrawn);
        Some(self.0.lustre.as_ref().filter(|_| !is_at_rest)?.settings().phase_deadline)
    }

    fn fail(&self, volume: &mut Volume, reason: String, _: &mut Step) {
        volume.fail(reason);
    }
}

impl Volumes {
    async fn survey(&self, volume: &mut Volume, step: &Step) -> Result<Outcome> {
        let lustre = self.0.lustre()?;
        // On an unsafe site, any host could mount the root that holds it.
        if let Verdict::NotYet(reason) = lustre.check_site().await? {
            return Ok(step.poll(reason));
        }
        let Some(project) = self.0.draw_project(lustre).await? else {
            return Ok(step.poll(UNUSED_PROJECT));
        };
        volume.plot = Some(lustre.plot(&volume.volume_id, project));
        advance(volume, Phase::Creating)
    }

    async fn create(&self, volume: &mut Volume, step: &Step) -> Result<Outcome> {
        let (lustre, plot) = (self.0.lustre()?, plot_of(volume)?);
        lustre.create_volume_root(&step.claim).await?;
        lustre.create_directory(&step.claim, &plot).await?;
        lustre.set_quota(&step.claim, plot.project, volume.allowance.gb).await?;
        advance(volume, Phase::Adjusting)
    }

    /// The exports go first, so that a revocation waits for nothing else.
    async fn adjust(&self, volume: &mut Volume, step: &Step) -> Result<Outcome> {
        let plot = plot_of(volume)?;
        if let Some(reason) = self.0.await_export(&mut volume.ticket, &plot).await? {
            return Ok(step.poll(reason));
        }
        self.0.lustre()?.set_quota(&step.claim, plot.project, volume.allowance.gb).await?;
        self.0.return_quota(&volume.owner.tenant_id, &mut volume.allowance).await?;
        volume.grants.iter_mut().for_each(|grant| grant.in_force = true);
        volume.established = true;
        advance(volume, Phase::Active)
    }

    async fn withdraw(&self, volume: &mut Volume, step: &Step) -> Result<Outcome> {
        let plot = plot_of(volume)?;
        match self.0.await_export(&mut volume.ticket, &plot).await? {
            Some(reason) => Ok(step.poll(reason)),
            None => advance(volume, Phase::Withdrawn),
        }
    }

    async fn destroy(&self, volume: &mut Volume, step: &Step) -> Result<Outcome> {
        if let Some(plot) = &volume.plot {
            let lustre = self.0.lustre()?;
            if let Verdict::NotYet(reason) =
                lustre.remove_directory(&step.claim, plot, Files::Destroy).await?
            {
                return Ok(step.poll(reason));
            }
            if volume.established
                && let Verdict::NotYet(reason) = lustre.confirm_removal(plot).await?
            {
                return Ok(step.poll(reason));
            }
            lustre.set_quota(&step.claim, plot.project, None).await?;
        }
        volume.allowance.give_up();
        self.0.return_quota(&volume.owner.tenant_id, &mut volume.allowance).await?;
        volume.end();
        Ok(Outcome::Done)
    }
}

fn plot_of(volume: &Volume) -> Result<Plot> {
    volume.plot.clone().ok_or_else(|| Error::internal("a volume has no plot"))
}

fn advance(volume: &mut Volume, phase: Phase) -> Result<Outcome> {
    volume.enter(phase);
    Ok(Outcome::Advance)
}
