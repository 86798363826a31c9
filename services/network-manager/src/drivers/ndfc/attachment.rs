//! Attaching VRFs and networks to switches. An attachment is only intent until it is deployed.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    time::Duration,
};

use domain::{Error, Result};
use reconcile::Claim;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Kind, Ndfc};
use crate::model::Vlan;

const NAMES_PER_QUERY: usize = 30;
/// How long a deployment may hold up the writer before its work is put off.
const DEPLOY_PATIENCE: Duration = Duration::from_secs(120);

/// One VRF or network on one switch.
#[derive(Debug, PartialEq, Eq)]
pub struct Attachment {
    pub attached: bool,
    pub ports: BTreeSet<String>,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The switch has what `attached` and `ports` say.
    InForce,
    Deploying,
    /// Pending, failed or out of sync: it takes another deployment.
    Undeployed,
}

/// By name, and then by the switch's serial number.
#[derive(Debug, Default)]
pub struct Attachments(BTreeMap<String, BTreeMap<String, Attachment>>);

/// What one VRF or network should become on one switch.
#[derive(Debug)]
pub struct Change {
    pub name: String,
    pub switch: String,
    pub vlan: Vlan,
    /// False takes it off the switch altogether.
    pub attached: bool,
    /// All that should remain, since NDFC may or may not keep a port that is left out.
    pub ports: BTreeSet<String>,
    pub removed_ports: BTreeSet<String>,
    /// Where a VRF sends what it has no other route for.
    pub default_route: Option<Ipv4Addr>,
}

impl Change {
    pub fn new(name: &str, switch: &str, vlan: Vlan, attached: bool) -> Self {
        let (name, switch) = (name.to_owned(), switch.to_owned());
        Self {
            name,
            switch,
            vlan,
            attached,
            ports: BTreeSet::new(),
            removed_ports: BTreeSet::new(),
            default_route: None,
        }
    }
}

impl Attachment {
    /// Of two entries that disagree, neither is believed, and the switch may have what either says.
    fn doubt(&mut self, other: Self) {
        let is_deploying = [self.state, other.state].contains(&State::Deploying);
        self.state = if is_deploying { State::Deploying } else { State::Undeployed };
        self.attached |= other.attached;
        self.ports.extend(other.ports);
    }
}

impl Attachments {
    pub fn add(&mut self, listed: Vec<Listed>) {
        for Listed { vrf_name, network_name, lan_attach_list } in listed {
            let on = self.0.entry(network_name.or(vrf_name).unwrap_or_default()).or_default();
            for (switch, mut attachment) in lan_attach_list.into_iter().flatten().map(Entry::read) {
                if let Some(earlier) = on.remove(&switch).filter(|it| *it != attachment) {
                    attachment.doubt(earlier);
                }
                on.insert(switch, attachment);
            }
        }
    }

    pub fn get(&self, name: &str, switch: &str) -> Option<&Attachment> {
        self.0.get(name)?.get(switch)
    }

    pub fn of(&self, name: &str) -> impl Iterator<Item = (&String, &Attachment)> {
        self.0.get(name).into_iter().flatten()
    }

    pub fn any(&self, holds: impl Fn(&Attachment) -> bool) -> bool {
        self.0.values().flat_map(BTreeMap::values).any(holds)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    vrf_name: Option<String>,
    network_name: Option<String>,
    lan_attach_list: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    switch_serial_no: String,
    switch_name: Option<String>,
    lan_attach_state: String,
    is_lan_attached: bool,
    port_names: Option<String>,
}

impl Entry {
    fn read(self) -> (String, Attachment) {
        let attached = self.is_lan_attached;
        let state = match (self.lan_attach_state.as_str(), attached) {
            // A detached entry can go on reading DEPLOYED. Only NA shows that it is gone.
            ("DEPLOYED", true) | ("NA", false) => State::InForce,
            ("IN PROGRESS", _) => State::Deploying,
            _ => State::Undeployed,
        };
        let ports = self.own_ports().split(',').map(str::trim);
        let ports = ports.filter(|port| attached && !port.is_empty()).map(str::to_owned).collect();
        (self.switch_serial_no, Attachment { attached, ports, state })
    }

    /// A leaf with switches below it lists them all, as `leaf(a,b) tor(c)`.
    fn own_ports(&self) -> &str {
        let listed = self.port_names.as_deref().unwrap_or_default();
        if !listed.contains('(') {
            return listed;
        }
        let mut groups = listed.split(')').filter_map(|group| group.trim().split_once('('));
        let own = groups.find(|(switch, _)| Some(*switch) == self.switch_name.as_deref());
        own.map_or("", |(_, ports)| ports)
    }
}

impl Ndfc {
    /// Reads attachments, waiting for any deployment of them to end: an edit meanwhile would put
    /// the switches out of sync.
    pub async fn attachments(&self, kind: Kind, names: &[&str]) -> Result<Attachments> {
        let started = Instant::now();
        loop {
            let found = self.poll(kind, names).await?;
            if !found.any(|attachment| attachment.state == State::Deploying) {
                return Ok(found);
            }
            let waited = started.elapsed();
            if waited > DEPLOY_PATIENCE {
                return Err(Error::unavailable("NDFC is still deploying"));
            }
            sleep((waited / 4).clamp(Duration::from_millis(20), Duration::from_secs(2))).await;
        }
    }

    /// Reads attachments as they are at this moment.
    pub async fn poll(&self, kind: Kind, names: &[&str]) -> Result<Attachments> {
        let mut found = Attachments::default();
        for names in names.chunks(NAMES_PER_QUERY) {
            let path = self.path(kind, &format!("/attachments?{kind}-names={}", names.join(",")));
            found.add(self.session.get(&path).await?.accepted("list attachments")?.json()?);
        }
        Ok(found)
    }

    /// Sends all changes in one request. If it is refused, some of them may have been taken.
    pub async fn attach(&self, claim: &Claim, kind: Kind, changes: &[Change]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let mut by_name = BTreeMap::<&str, Vec<Value>>::new();
        for change in changes {
            by_name.entry(&change.name).or_default().push(self.entry(kind, change));
        }
        let group = |(name, list)| json!({ format!("{kind}Name"): name, "lanAttachList": list });
        let body = by_name.into_iter().map(group).collect();
        let reply = self.session.post(claim, &self.path(kind, "/attachments"), &body).await?;

        // Each switch has its own verdict, under a status of 200.
        let verdicts: BTreeMap<String, Value> =
            reply.accepted("change the switch ports")?.json()?;
        match verdicts.iter().find(|(_, verdict)| !verdict.as_str().is_some_and(is_success)) {
            None => Ok(()),
            Some((place, verdict)) => {
                Err(Error::conflict("NDFC refused to change the switch ports")
                    .caused_by(format!("{place}: {verdict}")))
            }
        }
    }

    fn entry(&self, kind: Kind, change: &Change) -> Value {
        let route = |to| format!("vrf context {}\n  ip route 0.0.0.0/0 {to}", change.name);
        let mut entry = json!({
            "fabric": self.fabric,
            format!("{kind}Name"): change.name,
            "serialNumber": change.switch,
            "vlan": change.vlan.0,
            "deployment": change.attached,
            "extensionValues": "",
            "instanceValues": "",
            "freeformConfig": change.default_route.map(route).unwrap_or_default(),
        });
        if kind == Kind::Network {
            let list = |ports: &BTreeSet<String>| Vec::from_iter(ports.iter().cloned()).join(",");
            entry["switchPorts"] = list(&change.ports).into();
            entry["detachSwitchPorts"] = list(&change.removed_ports).into();
            entry["dot1QVlan"] = 0.into();
            entry["untagged"] = false.into();
        }
        entry
    }

    /// Starts a deployment. Its answer proves nothing; [`Self::attachments`] does.
    pub async fn deploy(&self, claim: &Claim, kind: Kind, names: &[&str]) -> Result<()> {
        if !names.is_empty() {
            let body = json!({ format!("{kind}Names"): names.join(",") });
            let reply = self.session.post(claim, &self.path(kind, "/deployments"), &body).await?;
            reply.accepted("deploy")?;
        }
        Ok(())
    }
}

/// Whatever is not known to mean success is a failure.
fn is_success(verdict: &str) -> bool {
    let words = verdict.split_whitespace().collect::<Vec<_>>().join(" ");
    matches!(words.as_str(), "SUCCESS" | "SUCCESS Peer attach Response - SUCCESS")
        || words.contains("already in detached state")
}
