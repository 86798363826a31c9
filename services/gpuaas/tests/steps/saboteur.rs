//! Hears of every step that the services take, and does to it what its run's plot says.

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use loadtest::{site::Site, wait};
use parking_lot::Mutex;
use reconcile::sabotage::{Report, Verdict, Yield};
use rustix::process::Signal;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{sleep, timeout},
};

use crate::plot::{Harm, Moment, Plot, StepName};

/// The reason that a step fails with, and that whatever waits for it must show.
pub const SABOTAGED: &str = "sabotaged for good";
/// Longer than the services pause while a saboteur is present.
const LAST_STEPS: Duration = Duration::from_secs(5);
pub const CLAIM: Duration = Duration::from_secs(3);
/// Longer than a run takes to notice that it can go on.
const LULL: Duration = Duration::from_millis(800);

pub struct Saboteur {
    pub address: SocketAddr,
    state: Mutex<State>,
    /// The service of each step that waits to be killed.
    doomed: watch::Sender<Vec<String>>,
    /// Marked whenever a run gets further.
    progress: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// The steps of each workflow, by service.
    workflows: BTreeSet<(String, Vec<StepName>)>,
    seen: BTreeSet<StepName>,
    /// The steps that ever had something to do.
    working: BTreeSet<StepName>,
    plots: Vec<Arc<Plot>>,
    /// A record belongs to the run whose name, or one of whose ids, it mentions.
    owners: HashMap<String, Arc<Plot>>,
    /// A record that mentions one of these ids is left in peace.
    spared: BTreeSet<String>,
}

impl Saboteur {
    pub async fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let saboteur = Arc::new(Self {
            address,
            state: Mutex::default(),
            doomed: Default::default(),
            progress: Default::default(),
        });
        let hearing = Arc::clone(&saboteur);
        tokio::spawn(async move {
            loop {
                let (connection, _) = listener.accept().await.unwrap();
                let saboteur = Arc::clone(&hearing);
                // It ends in an error whenever its service dies.
                tokio::spawn(async move { saboteur.hear(Line(BufReader::new(connection))).await });
            }
        });
        saboteur
    }

    pub fn workflows_of(&self, service: &str) -> usize {
        self.state.lock().workflows.iter().filter(|(owner, _)| owner == service).count()
    }

    pub fn declared(&self) -> BTreeSet<StepName> {
        self.state.lock().workflows.iter().flat_map(|(_, steps)| steps).cloned().collect()
    }

    pub fn undeclared(&self) -> BTreeSet<StepName> {
        let declared = self.declared();
        &self.state.lock().seen - &declared
    }

    pub fn is_at_rest(&self, step: &StepName) -> bool {
        !self.state.lock().working.contains(step)
    }

    /// Whether a run may end otherwise than planned. A failure where nothing was to be done is no
    /// excuse, and neither is a repeat or a crash.
    pub fn may_derail(&self, plot: &Plot) -> bool {
        let failed_at_work = plot.struck().iter().any(|step| !self.is_at_rest(step));
        plot.harm.is_lasting() && failed_at_work || self.is_besieging()
    }

    /// Replaces the plots in force.
    pub fn enlist(&self, plots: &[Arc<Plot>]) {
        let mut state = self.state.lock();
        state.plots = plots.to_vec();
        state.owners = plots.iter().map(|plot| (plot.name.clone(), Arc::clone(plot))).collect();
    }

    pub fn assign(&self, id: &str, plot: &Arc<Plot>) {
        self.state.lock().owners.insert(id.to_owned(), Arc::clone(plot));
    }

    pub fn spare(&self, id: &str, is_spared: bool) {
        let spared = &mut self.state.lock().spared;
        if is_spared {
            spared.insert(id.to_owned())
        } else {
            spared.remove(id)
        };
    }

    /// Gives a step the time to be struck, before its run takes the record out of that phase.
    pub async fn await_strike(&self, plot: &Plot, step: &str) {
        let step = &StepName(step.to_owned());
        let is_over = || async {
            Ok((!plot.is_due(step, false) || plot.struck().contains(step)).then_some(()))
        };
        let _ = wait::until("", LAST_STEPS, is_over).await;
    }

    /// The step of a phase at rest comes just after its run was seen to settle.
    pub async fn await_strikes(&self) {
        let complete = || self.state.lock().plots.iter().all(|plot| plot.is_complete());
        // What is still missing gets another round.
        let _ = wait::until("", LAST_STEPS, || async { Ok(complete().then_some(())) }).await;
    }

    pub fn is_besieging(&self) -> bool {
        self.state.lock().plots.iter().any(|plot| plot.is_siege())
    }

    /// Kills the services whose steps wait for that. A death holds up every run, so it comes only
    /// once they have all gone as far as they can, and many steps share it.
    pub async fn execute(self: Arc<Self>, site: Site) {
        let (mut doomed, mut progress) = (self.doomed.subscribe(), self.progress.subscribe());
        while doomed.wait_for(|services| !services.is_empty()).await.is_ok() {
            while timeout(LULL, progress.changed()).await.is_ok() {}
            let services: BTreeSet<_> = doomed.borrow().iter().cloned().collect();
            let deaths = services.iter().map(|service| site.restart(service, Signal::KILL));
            // No run goes on before the dead's claims have run out.
            tokio::join!(try_join_all(deaths), sleep(CLAIM)).0.unwrap();
        }
    }

    async fn hear(&self, mut line: Line) -> Result<()> {
        match line.receive().await? {
            Report::Workflow { service, steps } => {
                let steps = steps.into_iter().map(StepName).collect();
                self.state.lock().workflows.insert((service, steps));
                line.send(Verdict::Proceed).await
            }
            Report::Starting { step, record } => {
                let step = StepName(step);
                match self.plot_for(&step, &record) {
                    Some(plot) => self.attend(line, &step, &plot).await,
                    None => Ok(()),
                }
            }
            Report::Acted(_) => bail!("a step acted before it started"),
        }
    }

    fn plot_for(&self, step: &StepName, record: &str) -> Option<Arc<Plot>> {
        let mut state = self.state.lock();
        state.seen.insert(step.clone());
        let mut words = record.split(['"', '/']);
        if words.clone().any(|word| state.spared.contains(word)) {
            return None;
        }
        let of_site = || {
            // A run's records are documents. The site's are names, the survey and the portal's endpoints.
            let is_sites = ["/surveys/", "/endpoints/"].iter().any(|kind| step.0.contains(kind));
            let mut plots = state.plots.iter().filter(|_| !record.starts_with('{') || is_sites);
            plots.find(|plot| plot.scenario.is_none() && plot.is_due(step, false))
        };
        words.find_map(|word| state.owners.get(word)).or_else(of_site).cloned()
    }

    async fn attend(&self, mut line: Line, step: &StepName, plot: &Plot) -> Result<()> {
        let sabotage = || Verdict::Fail(SABOTAGED.to_owned());
        if plot.harm == Harm::Fail(Moment::Before) && plot.is_due(step, false) {
            plot.strike(step, false);
            return line.send(sabotage()).await;
        }
        // What waits for a step that fails for good must time out, and that takes minutes.
        let hurry = self.may_derail(plot);
        line.send(if hurry { Verdict::Hurry } else { Verdict::Proceed }).await?;

        let yielded = line.acted().await?;
        if yielded != Yield::Idle {
            self.state.lock().working.insert(step.clone());
        }
        let moved = yielded == Yield::Moved;
        if moved {
            self.progress.send_replace(());
        }
        if plot.is_due(step, moved) {
            match plot.harm {
                Harm::Repeat => {
                    line.send(Verdict::Repeat).await?;
                    line.acted().await?;
                }
                Harm::Crash => self.await_death(&mut line, step.service()).await,
                Harm::Fail(_) => line.send(sabotage()).await?,
            }
            plot.strike(step, moved);
            if plot.harm != Harm::Repeat {
                return Ok(());
            }
        }
        let is_scripted = plot.scenario.and_then(|it| it.failing_step()) == Some(&step.0);
        line.send(if is_scripted { Verdict::Fail("scripted".into()) } else { Verdict::Proceed })
            .await
    }

    async fn await_death(&self, line: &mut Line, service: &str) {
        self.doomed.send_modify(|doomed| doomed.push(service.to_owned()));
        self.progress.send_replace(());
        assert!(line.receive().await.is_err(), "a step went on without a verdict");
        self.doomed.send_modify(|doomed| {
            doomed.swap_remove(doomed.iter().position(|it| it == service).unwrap());
        });
    }
}

/// The connection of one step.
struct Line(BufReader<TcpStream>);

impl Line {
    async fn receive(&mut self) -> Result<Report> {
        let mut line = String::new();
        self.0.read_line(&mut line).await?;
        serde_json::from_str(&line).context("the service has gone")
    }

    async fn acted(&mut self) -> Result<Yield> {
        match self.receive().await? {
            Report::Acted(yielded) => Ok(yielded),
            other => bail!("a step said {other:?}"),
        }
    }

    async fn send(&mut self, verdict: Verdict) -> Result<()> {
        Ok(self.0.write_all((serde_json::to_string(&verdict)? + "\n").as_bytes()).await?)
    }
}
