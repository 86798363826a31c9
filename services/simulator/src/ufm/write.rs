//! UFM's changes. Their replies are empty, so a client has to read the result back.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use serde::Deserialize;

use super::subnet::{Member, Membership, PKey, Qos, Subnet};
use super::{no_partition, parse_pkey};
use crate::faults::Device;
use crate::http::{Refusal, SiteState, parse_json};
use crate::inventory::{Guid, STORAGE_GUIDS};
use crate::world::Site;

const RATES: [f64; 20] = [
    2.5, 5., 10., 14., 20., 25., 30., 40., 56., 60., 80., 100., 112., 120., 168., 200., 300., 400.,
    600., 800.,
];

#[derive(Deserialize)]
struct Change {
    pkey: String,
    #[serde(default)]
    guids: Vec<String>,
    membership: Option<Membership>,
    memberships: Option<Vec<Membership>>,
    #[serde(default)]
    index0: bool,
    ip_over_ib: Option<bool>,
    partition_name: Option<String>,
    #[serde(flatten)]
    qos: Qos,
}

impl Change {
    fn ip_over_ib(&self) -> bool {
        self.ip_over_ib.unwrap_or(true)
    }

    fn qos(&self) -> Result<Qos, Refusal> {
        let Qos { mtu_limit, service_level, rate_limit } = self.qos;
        let valid =
            matches!(mtu_limit, 2 | 4) && service_level <= 15 && RATES.contains(&rate_limit);
        valid.then_some(self.qos).ok_or_else(|| Refusal::bad_request("Invalid QoS settings"))
    }

    /// One unknown port refuses the whole request.
    fn members(&self, site: &Site) -> Result<BTreeMap<Guid, Member>, Refusal> {
        let memberships = match (&self.memberships, self.membership) {
            (None, membership) => vec![membership.unwrap_or_default(); self.guids.len()],
            (Some(each), None) if each.len() == self.guids.len() => each.clone(),
            _ => return Err(Refusal::bad_request("Give membership, or one for each GUID")),
        };
        if self.guids.is_empty() {
            return Err(Refusal::bad_request("guids must not be empty"));
        }
        let member = |(text, membership): (&String, _)| {
            let guid = parse_guid(text)?;
            if !STORAGE_GUIDS.contains(&guid)
                && !site
                    .inventory
                    .machine_with_guid(guid)
                    .is_some_and(|id| site.read().machine(id).has_link(id, guid))
            {
                return Err(Refusal::not_found(format!("Port {guid} was not found")));
            }
            Ok((guid, Member { membership, index0: self.index0 }))
        };
        self.guids.iter().zip(memberships).map(member).collect()
    }
}

pub async fn create(State(site): SiteState, body: Bytes) -> Result<(), Refusal> {
    let change: Change = parse_json(&body)?;
    let (pkey, qos) = (writable(&change.pkey)?, change.qos()?);
    let mut world = site.write();
    world.faults.admit_addition(Device::Ufm)?;
    if world.ufm.partitions().contains_key(&pkey) {
        return Err(Refusal::bad_request(format!("PKey {pkey} already exists")));
    }
    let partition = world.ufm.ensure(pkey, change.ip_over_ib());
    partition.qos = qos;
    if let Some(name) = change.partition_name {
        partition.name = name;
    }
    Ok(())
}

pub async fn add_members(State(site): SiteState, body: Bytes) -> Result<(), Refusal> {
    let change: Change = parse_json(&body)?;
    let (pkey, members) = (writable(&change.pkey)?, change.members(&site)?);
    site.read().faults.admit_addition(Device::Ufm)?;
    enforce(&site, move |subnet| {
        subnet.ensure(pkey, change.ip_over_ib());
        for (guid, mut member) in members {
            // Given a list of memberships, POST silently makes everyone full.
            if change.memberships.is_some() {
                member.membership = Membership::Full;
            }
            subnet.add(pkey, guid, member);
        }
    });
    Ok(())
}

fn enforce(site: &Arc<Site>, change: impl FnOnce(&mut Subnet) + Send + 'static) {
    let lag = site.read().ufm.settings.lag;
    if lag.is_zero() {
        change(&mut site.write().ufm);
    } else {
        site.after(lag, |_, world| change(&mut world.ufm));
    }
}

/// Evicts whoever is left out.
pub async fn set_members(State(site): SiteState, body: Bytes) -> Result<(), Refusal> {
    let change: Change = parse_json(&body)?;
    let (pkey, members) = (writable(&change.pkey)?, change.members(&site)?);
    let mut world = site.write();
    let before = world.ufm.partitions().get(&pkey).map(|p| p.members().clone()).unwrap_or_default();
    if members.keys().any(|guid| !before.contains_key(guid)) {
        world.faults.admit_addition(Device::Ufm)?;
    }
    world.ufm.ensure(pkey, change.ip_over_ib());
    for (guid, member) in &members {
        world.ufm.add(pkey, *guid, *member);
    }
    for guid in before.into_keys().filter(|guid| !members.contains_key(guid)) {
        world.ufm.remove(pkey, guid);
    }
    Ok(())
}

pub async fn set_qos(State(site): SiteState, body: Bytes) -> Result<(), Refusal> {
    let change: Change = parse_json(&body)?;
    let (pkey, qos) = (writable(&change.pkey)?, change.qos()?);
    let mut world = site.write();
    world.faults.admit_addition(Device::Ufm)?;
    world.ufm.partition_mut(pkey).ok_or_else(|| no_partition(pkey))?.qos = qos;
    Ok(())
}

pub async fn remove_members(
    State(site): SiteState,
    Path((pkey, guids)): Path<(String, String)>,
) -> Result<(), Refusal> {
    let pkey = writable(&pkey)?;
    if !site.read().ufm.partitions().contains_key(&pkey) {
        return Err(no_partition(pkey));
    }
    remove(&site, pkey, guids.split(','))
}

pub async fn remove_members_by_action(State(site): SiteState, body: Bytes) -> Result<(), Refusal> {
    let change: Change = parse_json(&body)?;
    remove(&site, writable(&change.pkey)?, change.guids.iter().map(String::as_str))
}

fn remove<'a>(
    site: &Arc<Site>,
    pkey: PKey,
    guids: impl Iterator<Item = &'a str>,
) -> Result<(), Refusal> {
    let guids = guids.map(parse_guid).collect::<Result<Vec<_>, _>>()?;
    enforce(site, move |subnet| guids.into_iter().for_each(|guid| subnet.remove(pkey, guid)));
    Ok(())
}

pub async fn delete(State(site): SiteState, Path(pkey): Path<String>) -> Result<(), Refusal> {
    let pkey = writable(&pkey)?;
    site.write().ufm.delete(pkey).then_some(()).ok_or_else(|| no_partition(pkey))
}

fn writable(text: &str) -> Result<PKey, Refusal> {
    match parse_pkey(text)? {
        PKey::DEFAULT => Err(Refusal::bad_request("The default partition cannot be changed")),
        pkey => Ok(pkey),
    }
}

fn parse_guid(text: &str) -> Result<Guid, Refusal> {
    Guid::parse(text).ok_or_else(|| Refusal::bad_request(format!("Invalid GUID {text}")))
}
