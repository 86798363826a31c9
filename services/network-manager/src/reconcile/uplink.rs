//! The fabric's half of a link: the firewall's ports carry the network's reserved VLAN, and the
//! VRF's default route leads there.

use std::collections::BTreeSet;

use domain::{Port, Result};
use reconcile::Claim;

use super::{ports, wiring::Wiring};
use crate::{
    drivers::ndfc::{Change, Kind, Ndfc, with_peers},
    firewall::Linked,
};

pub async fn apply(
    ndfc: &Ndfc,
    claim: &Claim,
    uplinks: &BTreeSet<Port>,
    links: &[Linked<'_>],
) -> Result<Vec<Result<(), String>>> {
    let switches = ndfc.switches().await?;
    let borders = with_peers(&switches, uplinks.iter().map(|port| &port.switch));

    let names: Vec<_> = links.iter().map(|it| it.plan.vrf.name.as_str()).collect();
    let found = ndfc.attachments(Kind::Vrf, &names).await?;
    let (mut wirings, mut rerouted) = (Vec::new(), Vec::new());
    for Linked { plan, policy, .. } in links {
        let mut wiring = Wiring::of(&plan.reserved, uplinks, policy.is_some());
        let (name, vlan) = (plan.vrf.name.as_str(), plan.vrf.vlan);
        // A VRF stays on its switches until its network is deleted, and only loses the route.
        let gets_it = |switch: &str| {
            policy.is_some() || found.get(name, switch).is_some_and(|it| it.attached)
        };
        if borders.iter().any(|switch| gets_it(switch)) {
            let default_route = policy.map(|_| plan.firewall_address().addr());
            let change = |switch: &&String| Change {
                default_route,
                ..Change::new(name, switch, vlan, gets_it(switch))
            };
            let changes: Vec<_> = borders.iter().map(change).collect();
            // One request each, so that a refusal holds up no other link.
            match ndfc.attach(claim, Kind::Vrf, &changes).await {
                Ok(()) => {
                    rerouted.push(name);
                    wiring.need_vrf(&plan.vrf, uplinks.iter().filter(|it| gets_it(&it.switch)));
                }
                Err(error) if error.is_transient() => return Err(error),
                Err(refusal) => {
                    tracing::warn!(vrf = name, error = domain::chain(&refusal), "cannot route");
                    wiring = Wiring { wants: Vec::new(), obstacle: Some(refusal.detail) };
                }
            }
        }
        wirings.push(wiring);
    }
    // Nothing reads the route back, so this does not rest on NDFC showing it as pending.
    ndfc.deploy(claim, Kind::Vrf, &rerouted).await?;
    ports::rewire(ndfc, claim, &switches, wirings).await
}
