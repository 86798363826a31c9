//! Brings links into force on the firewall: all that are pending in one commit.

use domain::{Error, Result};
use reconcile::Claim;

use crate::{
    drivers::panos::{Panos, Shelf, Shelves},
    firewall::{Design, Linked},
};

/// Says of each link whether the running configuration now shows it, or why not.
pub async fn apply(
    panos: &Panos,
    claim: &Claim,
    links: &[Linked<'_>],
) -> Result<Vec<Result<(), String>>> {
    let designs: Vec<_> = links.iter().map(|&link| Design::new(&panos.config, link)).collect();
    enforce(panos, claim, &designs).await
}

/// One bad object fails a whole commit. So a refused batch is halved until the links at fault
/// stand alone.
pub async fn enforce(
    panos: &Panos,
    claim: &Claim,
    designs: &[Design],
) -> Result<Vec<Result<(), String>>> {
    let mut refusals = vec![None; designs.len()];
    let mut batches = vec![(designs, &mut refusals[..])];
    while let Some((batch, refusals)) = batches.pop() {
        let Err(error) = commit(panos, claim, batch).await else { continue };
        tracing::warn!(error = domain::chain(&error), "cannot change the firewall");
        // Another administrator's plain commit would activate what we left half done.
        let reverted = panos.revert(claim).await;
        match refusals {
            _ if error.is_transient() => return Err(error),
            [alone] => *alone = Some(error.detail),
            refusals => {
                let half = batch.len() / 2;
                let ((first, second), (one, other)) =
                    (batch.split_at(half), refusals.split_at_mut(half));
                batches.extend([(first, one), (second, other)]);
            }
        }
        reverted?;
    }

    let running = panos.running().await?;
    let result = |(design, refusal): (&Design, Option<String>)| match refusal {
        _ if design.is_met_by(&running) => Ok(()),
        Some(refusal) => Err(refusal),
        None => Err("the firewall's running configuration does not show the change yet".to_owned()),
    };
    Ok(designs.iter().zip(refusals).map(result).collect())
}

/// Moves the rules that are in force above one that overrules them, whatever else is pending.
pub async fn lift(panos: &Panos, claim: &Claim, links: &[Linked<'_>]) -> Result<()> {
    panos.revert(claim).await?;
    let running = panos.running().await?;
    for design in links.iter().map(|&link| Design::new(&panos.config, link)) {
        let Some(rival) = design.rival(&running) else { continue };
        for rule in design.present_rules(&running) {
            panos.move_rule(claim, rule, rival).await?;
        }
    }
    panos.commit(claim).await
}

async fn commit(panos: &Panos, claim: &Claim, designs: &[Design]) -> Result<()> {
    // A writer that crashed may have left half a link in the candidate.
    panos.revert(claim).await?;
    let running = panos.running().await?;
    let unmet: Vec<_> = designs.iter().filter(|design| !design.is_met_by(&running)).collect();
    if unmet.is_empty() {
        return Ok(());
    }
    let candidate = panos.candidate().await?;
    for design in unmet {
        stage(panos, claim, design, &running, &candidate).await?;
    }
    panos.commit(claim).await
}

/// An object is written unless both configurations have it, since only our own changes commit.
async fn stage(
    panos: &Panos,
    claim: &Claim,
    design: &Design,
    running: &Shelves,
    candidate: &Shelves,
) -> Result<()> {
    let last_rule = design.rule_names().next_back();
    if let Some(interface) = design.obstacle(candidate).filter(|_| last_rule.is_some()) {
        return Err(Error::conflict(format!("the firewall's interface {interface} is not ours")));
    }
    for (shelf, wanted) in design.objects.iter() {
        if !(running.has(shelf, wanted) && candidate.has(shelf, wanted)) {
            panos.put(claim, shelf, wanted).await?;
        }
    }
    for (shelf, key) in design.leftovers(running) {
        panos.delete(claim, shelf, key).await?;
    }

    // New rules land at the bottom, below the operator's. Those of a known link keep their place.
    let Some(last) = last_rule else { return Ok(()) };
    let is_misplaced =
        running.get(Shelf::SecurityRules, last).is_none() || design.is_overruled(running);
    if let Some(rival) = design.rival(running).filter(|_| is_misplaced) {
        panos.move_rule(claim, last, rival).await?;
    }
    for rule in design.rule_names().filter(|&rule| rule != last) {
        panos.move_rule(claim, rule, last).await?;
    }
    Ok(())
}
