//! A network's phases on NDFC. It reaches a switch only when a machine there joins it.

use domain::{Error, Result};
use reconcile::Claim;

use crate::{
    drivers::ndfc::{Change, Kind, Ndfc, Object, State, with_peers},
    model::{Plan, Purpose, Segment},
};

pub async fn create(ndfc: &Ndfc, claim: &Claim, plan: &Plan) -> Result<()> {
    if !exists(&ndfc.list(Kind::Vrf).await?, &plan.vrf)? {
        ndfc.create_vrf(claim, &plan.vrf).await?;
    }
    let networks = ndfc.list(Kind::Network).await?;
    for purpose in Purpose::ALL {
        let (segment, gateway) = (plan.segment(purpose), plan.layout.gateway(purpose));
        if !exists(&networks, segment)? {
            ndfc.create_network(claim, &plan.vrf.name, segment, gateway).await?;
        }
    }
    // No network can exist without its VRF, so this reads that back too.
    if present(ndfc, Kind::Network, &networks_of(plan)).await?.len() < Purpose::ALL.len() {
        return Err(Error::unavailable("NDFC does not show the networks yet"));
    }
    Ok(())
}

pub async fn remove(ndfc: &Ndfc, claim: &Claim, plan: &Plan) -> Result<()> {
    remove_all(ndfc, claim, Kind::Network, &networks_of(plan)).await?;
    remove_all(ndfc, claim, Kind::Vrf, &[&plan.vrf]).await?;
    ndfc.release_vrf_vlan(claim, &plan.vrf.name).await
}

async fn remove_all(ndfc: &Ndfc, claim: &Claim, kind: Kind, segments: &[&Segment]) -> Result<()> {
    let ours = present(ndfc, kind, segments).await?;
    if ours.is_empty() {
        return Ok(());
    }
    detach(ndfc, claim, kind, &ours).await?;
    for segment in &ours {
        ndfc.delete(claim, kind, &segment.name).await?;
    }
    if !present(ndfc, kind, &ours).await?.is_empty() {
        return Err(Error::unavailable(format!("NDFC still shows a deleted {kind}")));
    }
    Ok(())
}

/// From every switch at once. Its vPC peer must be named too, even one that refused the attachment.
async fn detach(ndfc: &Ndfc, claim: &Claim, kind: Kind, segments: &[&Segment]) -> Result<()> {
    let names: Vec<_> = segments.iter().map(|segment| segment.name.as_str()).collect();
    let (found, switches) = tokio::try_join!(ndfc.attachments(kind, &names), ndfc.switches())?;
    let mut changes = Vec::new();
    for Segment { name, vlan, .. } in segments {
        let in_use = found.of(name).filter(|(_, attachment)| attachment.attached);
        let pairs = with_peers(&switches, in_use.map(|(switch, _)| switch));
        changes.extend(pairs.iter().map(|switch| Change::new(name, switch, *vlan, false)));
    }
    if changes.is_empty() && !found.any(|attachment| attachment.state != State::InForce) {
        return Ok(());
    }
    ndfc.attach(claim, kind, &changes).await?;
    ndfc.deploy(claim, kind, &names).await?;
    if ndfc.attachments(kind, &names).await?.any(|it| it.attached || it.state != State::InForce) {
        return Err(Error::unavailable(format!("a switch still has the {kind}")));
    }
    Ok(())
}

/// Refuses to take someone else's object for ours.
fn exists(found: &[Object], segment: &Segment) -> Result<bool> {
    let taken = |object: &&Object| object.name == segment.name || object.vni == Some(segment.vni);
    match found.iter().find(taken) {
        Some(object) if !object.is(segment) => Err(Error::conflict(format!(
            "the name or VNI of {} is already in use on NDFC",
            segment.name
        ))),
        ours => Ok(ours.is_some()),
    }
}

async fn present<'a>(ndfc: &Ndfc, kind: Kind, among: &[&'a Segment]) -> Result<Vec<&'a Segment>> {
    let found = ndfc.list(kind).await?;
    Ok(among.iter().copied().filter(|segment| found.iter().any(|it| it.is(segment))).collect())
}

fn networks_of(plan: &Plan) -> [&Segment; 4] {
    Purpose::ALL.map(|purpose| plan.segment(purpose))
}
