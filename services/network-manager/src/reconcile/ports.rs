//! Moves machines' switch ports: every pending change in one attachment and one deployment.

use std::collections::{BTreeSet, HashMap};

use domain::{NetworkId, Result};
use reconcile::Claim;

use super::wiring::{Site, Survey, Want, Wiring};
use crate::{
    drivers::{
        Shared,
        ndfc::{Kind, Ndfc, Switches},
    },
    model::{Machine, Network},
    store::Finding,
};

/// A network needs its VRF on the switch.
const IN_ORDER: [Kind; 2] = [Kind::Vrf, Kind::Network];

pub async fn apply(
    ndfc: &Ndfc,
    claim: &Claim,
    shared: &Shared,
    networks: &HashMap<NetworkId, Network>,
    machines: &[Machine],
) -> Result<Vec<Finding>> {
    let (switches, unsafe_because) = tokio::try_join!(ndfc.switches(), ndfc.flaw_of(shared))?;
    let site = Site { shared, unsafe_because, switches: &switches, networks };
    let wirings = machines.iter().map(|machine| site.wiring(machine)).collect();
    let results = rewire(ndfc, claim, &switches, wirings).await?;
    Ok(machines.iter().zip(results).map(|(it, result)| Finding::new(it, result)).collect())
}

/// Says of each wiring whether the switches now show it, or why not.
pub async fn rewire(
    ndfc: &Ndfc,
    claim: &Claim,
    switches: &Switches,
    mut wirings: Vec<Wiring<'_>>,
) -> Result<Vec<Result<(), String>>> {
    attach(ndfc, claim, switches, &mut wirings).await?;
    let survey = deploy(ndfc, claim, &wirings).await?;

    let in_force = |want: &Want| survey.intends(want) && survey.is_deployed(want);
    let results = wirings.into_iter().map(|wiring| match wiring.obstacle {
        Some(obstacle) => Err(obstacle),
        None if wiring.wants.iter().all(in_force) => Ok(()),
        None => Err("the switches do not show the change yet".to_owned()),
    });
    Ok(results.collect())
}

/// One bad port spoils its whole switch's change. So a refused batch is halved until the machines
/// at fault stand alone, and they are given their obstacle.
async fn attach(
    ndfc: &Ndfc,
    claim: &Claim,
    switches: &Switches,
    all: &mut [Wiring<'_>],
) -> Result<()> {
    let mut batches = vec![all];
    while let Some(batch) = batches.pop() {
        let survey = survey(ndfc, batch).await?;
        let sent: Result<()> = async {
            for kind in IN_ORDER {
                ndfc.attach(claim, kind, &survey.changes(kind, batch, switches)).await?;
            }
            Ok(())
        }
        .await;
        match (sent, batch) {
            (Ok(()), _) => {}
            (Err(error), _) if error.is_transient() => return Err(error),
            (Err(refusal), [alone]) => {
                tracing::warn!(error = domain::chain(&refusal), "a machine's ports were refused");
                alone.obstacle.get_or_insert(refusal.detail);
            }
            (Err(_), batch) => batches.extend(<[_; 2]>::from(batch.split_at_mut(batch.len() / 2))),
        }
    }
    Ok(())
}

/// Deploys what the switches lack, whichever pass attached it, and returns what they then show.
async fn deploy(ndfc: &Ndfc, claim: &Claim, wirings: &[Wiring<'_>]) -> Result<Survey> {
    let before = survey(ndfc, wirings).await?;
    let behind =
        IN_ORDER.map(|kind| (kind, names(kind, wirings, |want| !before.is_deployed(want))));
    if behind.iter().all(|(_, names)| names.is_empty()) {
        return Ok(before);
    }
    for (kind, names) in &behind {
        ndfc.deploy(claim, *kind, names).await?;
    }
    survey(ndfc, wirings).await
}

async fn survey(ndfc: &Ndfc, wirings: &[Wiring<'_>]) -> Result<Survey> {
    let [vrfs, networks] = IN_ORDER.map(|kind| names(kind, wirings, |_| true));
    let (vrfs, networks) = tokio::try_join!(
        ndfc.attachments(Kind::Vrf, &vrfs),
        ndfc.attachments(Kind::Network, &networks),
    )?;
    Ok(Survey { vrfs, networks })
}

fn names<'a>(kind: Kind, wirings: &[Wiring<'a>], pick: impl Fn(&Want) -> bool) -> Vec<&'a str> {
    let wants = wirings.iter().flat_map(|wiring| &wiring.wants);
    let picked = wants.filter(|want| want.kind == kind && pick(want));
    picked.map(|want| want.name).collect::<BTreeSet<_>>().into_iter().collect()
}
