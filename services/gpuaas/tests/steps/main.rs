//! Takes every step of every workflow, and repeats it, crashes before its commit, and fails it for
//! good: before it has acted, and after.
//!
//! The services say which steps they have, so a new one fails this test until a [`Scenario`]
//! reaches it.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod ground;
mod plot;
mod saboteur;
mod scenario;
mod strays;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use futures::future::join_all;

use crate::{
    ground::Ground,
    plot::{Harm, Moment, Plot, StepName},
    scenario::Scenario,
};

/// A crash leaves the scenario on its course, so one run can take several.
const CRASHES_PER_RUN: usize = 2;
/// More would starve a small machine, since a run that is held up keeps on trying.
const RUNS_PER_WAVE: usize = 40;
/// A handler may overtake a step, and a run then misses it.
const ROUNDS: usize = 4;

/// For each step, the first scenario that reaches it. `None` for a step of the whole site's.
type Routes = BTreeMap<StepName, Option<Scenario>>;

#[tokio::test(flavor = "multi_thread")]
async fn every_step_survives_a_repeat_a_crash_and_a_lasting_failure() {
    let ground = Ground::start().await;
    let mut routes = repeat_every_step(&ground).await;
    if let Ok(only) = std::env::var("STEPS") {
        routes.retain(|step, _| only.split(',').any(|part| step.0.contains(part)));
        assert!(!routes.is_empty(), "STEPS matches no step");
    }
    harm_each_step(&ground, &routes, &[Moment::Before, Moment::After].map(Harm::Fail)).await;
    ground.shorten_claims().await;
    harm_each_step(&ground, &routes, &[Harm::Crash]).await;
    ground.mend().await;
}

/// Also finds out which scenario leads to which step.
async fn repeat_every_step(ground: &Ground) -> Routes {
    let (declared, mut routes) = (ground.saboteur.declared(), Routes::new());
    for _ in 0..ROUNDS {
        let plot = |scenario| Arc::new(Plot::new(Harm::Repeat, scenario, declared.clone()));
        let plots: Vec<_> = Scenario::ALL.map(Some).into_iter().chain([None]).map(plot).collect();
        wave(ground, &plots).await;
        for plot in &plots {
            for step in plot.struck() {
                routes.entry(step).or_insert(plot.scenario);
            }
        }
        assert_eq!(ground.saboteur.undeclared(), BTreeSet::new(), "these steps are not declared");
        if routes.len() == declared.len() {
            return routes;
        }
    }
    let missed: Vec<_> = declared.iter().filter(|step| !routes.contains_key(step)).collect();
    panic!("no scenario reaches {missed:?}");
}

async fn harm_each_step(ground: &Ground, routes: &Routes, harms: &[Harm]) {
    let mut left: BTreeSet<_> = harms
        .iter()
        .flat_map(|&harm| routes.keys().map(move |step| (harm, step.clone())))
        .collect();
    // Where a step does nothing, before and after are the same.
    left.retain(|(harm, step)| {
        *harm != Harm::Fail(Moment::After) || !ground.saboteur.is_at_rest(step)
    });
    for _ in 0..ROUNDS {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (harm, step) in &left {
            groups.entry((*harm, routes[step])).or_default().push(step.clone());
        }
        let plots = groups.iter().flat_map(|(&(harm, scenario), steps)| {
            let per_run = if harm == Harm::Crash { CRASHES_PER_RUN } else { 1 };
            steps.chunks(per_run).map(move |it| Plot::new(harm, scenario, it.iter().cloned()))
        });
        // A step that fails for the whole site would keep the other runs from theirs.
        let (alone, together): (Vec<_>, Vec<_>) = plots.map(Arc::new).partition(|it| it.is_siege());
        for plots in together.chunks(RUNS_PER_WAVE) {
            wave(ground, plots).await;
        }
        for &harm in harms {
            let mut plots: Vec<_> = alone.iter().filter(|it| it.harm == harm).cloned().collect();
            if !plots.is_empty() {
                plots.extend(Scenario::USUAL.map(|it| Arc::new(Plot::new(harm, Some(it), []))));
                wave(ground, &plots).await;
            }
        }
        for plot in together.iter().chain(&alone) {
            plot.struck().into_iter().for_each(|step| _ = left.remove(&(plot.harm, step)));
        }
        if left.is_empty() {
            return;
        }
    }
    panic!("no run met {left:?}");
}

/// Runs plots side by side. Each must settle or wait visibly, and all must be well once they end.
async fn wave(ground: &Ground, plots: &[Arc<Plot>]) {
    let began = Instant::now();
    ground.saboteur.enlist(plots);
    join_all(plots.iter().map(|plot| scenario::play(ground, plot))).await;
    if plots.iter().any(|plot| plot.harm.is_lasting()) {
        ground.saboteur.await_strikes().await;
        strays::await_none(&ground.site).await;
        ground.saboteur.enlist(&[]);
    }
    ground.audit(false).await;
    ground.saboteur.enlist(&[]);
    println!("{} runs took {:.1?}", plots.len(), began.elapsed());
}
