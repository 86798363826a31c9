//! `gpuaas apply`.
//!
//! It keeps no state. What a file owns is marked with the file's `name` at the API, so each run
//! plans from what is really there, and a run that was interrupted leaves nothing to repair.

mod action;
pub mod file;
mod holdings;
mod plan;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use self::{file::File, holdings::Holdings, plan::Plan};
use crate::{
    connected,
    options::Options,
    output::{self, counted},
    price,
    progress::Patience,
    report,
    session::{Risk, Session},
};

#[derive(clap::Args)]
#[command(after_help = examples![
    "apply -f training.yaml --dry-run",
    "apply -f training.yaml",
    "apply -f training.yaml --prune --yes",
])]
pub struct Apply {
    /// In YAML. `-` is standard input
    #[arg(long, short)]
    file: PathBuf,
    /// Show the plan and its price, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also remove what bears the file's name, and is not in it
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    patience: Patience,
}

impl Apply {
    pub async fn run(self, mut options: Options) -> ExitCode {
        match File::read(&self.file).and_then(|file| file.direct(&mut options).map(|()| file)) {
            Ok(file) => {
                connected(&options, async |session| self.converge(session, &file).await).await
            }
            Err(error) => report(&error, None),
        }
    }

    async fn converge(&self, session: &Session, file: &File) -> Result<()> {
        let holdings =
            Holdings::read(session, file, self.prune).await.map_err(|it| file.locate(it))?;
        let plan = Plan::make(file, &holdings, self.prune)?;
        let Holdings { tenant_id, project_id, .. } = &holdings;
        output::note(format!("For {tenant_id}/{project_id}, by {}.", session.target.origin));
        plan.show(session.format)?;
        price::tell(session, tenant_id, &plan.basket).await?;
        if self.dry_run {
            return Ok(());
        }
        let changes = counted(plan.steps.len(), "change");
        if plan.steps.iter().any(|step| step.action.destroys()) {
            session.confirm(Risk::Loss, &format!("Make {changes}, and lose what they remove?"))?;
        } else if !plan.steps.is_empty() {
            session.confirm(Risk::Cost, &format!("Make {changes}?"))?;
        }
        let is_idle = plan.steps.is_empty();
        action::carry_out(session, file, plan, self.patience.deadline()).await?;
        if !is_idle {
            output::note(format!("Made {changes}."));
        }
        Ok(())
    }
}
