//! An app at work, and what may be asked of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use domain::{
    AppId, Code, Error, Grant, InstanceId, NodeId, Owner, PrincipalId, ProjectId, Result, Scope,
    Service, TenantId,
    time::{self, Time},
};
use proto::apps::v1::{self as api, InstanceState};
use reconcile::{Announcement, Record, Resource};
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use super::{Deployment, Key, members::Member};

const MOST_EVENTS: usize = 32;
const MOST_ATTACHMENTS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub id: InstanceId,
    pub owner: Owner,
    pub name: String,
    pub app_id: AppId,
    pub deployment: Deployment,
    /// `None` for an app without containers.
    pub placement: Option<Placement>,
    pub phase: Phase,
    /// Of what is wished of the containers.
    pub generation: u64,
    /// Why it does not run, although it should.
    pub fault: Option<String>,
    /// Since when its node's agent could not be asked.
    pub silent_since: Option<Time>,
    pub ending: Option<String>,
    pub controller: Option<PrincipalId>,
    /// `None` unless it is tenant-wide.
    pub attached: Option<BTreeSet<ProjectId>>,
    pub members: Vec<Member>,
    pub keys: Vec<Key>,
    pub(super) events: Vec<(Time, i32, String)>,
    /// Its name, GPUs and ports. An index keeps two live instances from sharing any.
    pub holds: Vec<String>,
    pub live: bool,
    /// For lists to filter by.
    state: i32,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantNames,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Phase {
    Starting,
    /// It should run, and is looked at from time to time.
    Watching,
    Stopping,
    Stopped,
    Decommissioning,
    Ended,
}

/// One of the project's nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub node_id: NodeId,
    pub address: String,
    pub user: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub host: Host,
    pub gpus: Vec<u32>,
    /// By endpoint. One that an upgrade drops stays, since the old container may still listen.
    pub ports: BTreeMap<String, u16>,
}

impl Placement {
    pub fn take_gpus(&mut self, count: u32, installed: u32, neighbours: &[Self]) -> Result<()> {
        let is_free = |index: &u32| !neighbours.iter().any(|it| it.gpus.contains(index));
        let free = Vec::from_iter((0..installed).filter(is_free));
        let taken = free.get(..count as usize).ok_or_else(|| {
            let (node_id, free) = (&self.host.node_id, free.len());
            let detail = format!("gpus: {count} are asked for, and {free} of the {installed} on node {node_id} are free");
            Error::new(Code::NoCapacity, detail)
        })?;
        self.gpus = taken.into();
        Ok(())
    }

    pub fn take_ports(
        &mut self,
        deployment: &Deployment,
        range: RangeInclusive<u16>,
        neighbours: &[Self],
    ) -> Result<()> {
        let taken = BTreeSet::from_iter(
            neighbours.iter().chain([&*self]).flat_map(|it| it.ports.values().copied()),
        );
        let mut free = range.filter(|port| !taken.contains(port));
        for name in deployment.manifest.endpoints.keys() {
            if !self.ports.contains_key(name) {
                let port = free.next().ok_or_else(|| {
                    Error::new(Code::NoCapacity, "node_id: the node has no port left for apps")
                })?;
                self.ports.insert(name.clone(), port);
            }
        }
        Ok(())
    }
}

impl Instance {
    pub fn new(
        owner: Owner,
        name: String,
        app_id: AppId,
        deployment: Deployment,
        host: Option<Host>,
    ) -> Self {
        Self {
            id: InstanceId::generate(),
            owner,
            name,
            app_id,
            deployment,
            phase: if host.is_some() { Phase::Starting } else { Phase::Watching },
            placement: host.map(|host| Placement {
                host,
                gpus: Vec::new(),
                ports: BTreeMap::new(),
            }),
            generation: 1,
            fault: None,
            silent_since: None,
            ending: None,
            controller: None,
            attached: None,
            members: Vec::new(),
            keys: Vec::new(),
            events: Vec::new(),
            holds: Vec::new(),
            live: true,
            state: 0,
        }
    }

    pub fn state(&self) -> InstanceState {
        match self.phase {
            Phase::Starting => InstanceState::Starting,
            Phase::Watching if self.fault.is_some() => InstanceState::Failed,
            Phase::Watching => InstanceState::Running,
            Phase::Stopping => InstanceState::Stopping,
            Phase::Stopped => InstanceState::Stopped,
            Phase::Decommissioning => InstanceState::Decommissioning,
            Phase::Ended => InstanceState::Decommissioned,
        }
    }

    /// Brings up to date all that follows from the other fields. Every change ends with it.
    pub fn settle(&mut self) {
        self.live = self.phase != Phase::Ended;
        self.state = self.state().into();
        self.holds = vec![self.name_hold()];
        if let Some(Placement { host: Host { node_id, .. }, gpus, ports }) = &self.placement {
            self.holds.extend(gpus.iter().map(|index| format!("{node_id}/gpu/{index}")));
            self.holds.extend(ports.values().map(|port| format!("{node_id}/port/{port}")));
        }
        let (state, reason) =
            (self.state, self.ending.clone().or(self.fault.clone()).unwrap_or_default());
        if self.events.last().is_none_or(|(_, last, why)| (*last, why) != (state, &reason)) {
            self.events.push((time::now(), state, reason));
            self.events.drain(..self.events.len().saturating_sub(MOST_EVENTS));
        }
    }

    pub fn name_hold(&self) -> String {
        format!("name/{}/{}/{}", self.owner.tenant_id, self.owner.project_id, self.name)
    }

    pub fn should_run(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Watching)
    }

    pub fn stop(&mut self) -> Result<()> {
        self.check_containers()?;
        if self.should_run() {
            self.begin(Phase::Stopping);
        }
        Ok(())
    }

    pub fn start(&mut self) -> Result<()> {
        if self.should_run() && self.fault.is_none() {
            self.check_containers()
        } else {
            self.restart()
        }
    }

    pub fn restart(&mut self) -> Result<()> {
        self.check_containers().map(|()| self.begin(Phase::Starting))
    }

    /// One that is stopped stays so.
    pub fn upgrade(&mut self, deployment: Deployment) -> Result<()> {
        self.check_live()?;
        let manifest = &deployment.manifest;
        if manifest.execution.is_some() != self.placement.is_some() {
            return Err(Error::invalid(
                "app_version",
                "an upgrade cannot add or remove `execution`; launch a new instance",
            ));
        }
        manifest.gpu_count(Some(self.placement.as_ref().map_or(0, |it| it.gpus.len() as u32)))?;
        if let Some(member) =
            self.members.iter().find(|it| !manifest.member_roles.contains_key(&it.role))
        {
            return Err(Error::conflict(format!(
                "app_version: it lacks the role {} of member {}",
                member.role, member.name
            )));
        }
        if deployment != self.deployment && self.should_run() && self.placement.is_some() {
            self.begin(Phase::Starting);
        }
        self.deployment = deployment;
        Ok(())
    }

    pub fn decommission(&mut self, reason: &str) {
        if self.ending.is_none() {
            self.ending = Some(reason.into());
            self.keys.iter_mut().for_each(Key::withdraw);
            self.begin(Phase::Decommissioning);
        }
    }

    /// The node's lease is over, and its erase takes along all that is on it.
    pub fn lose(&mut self, node_id: &NodeId) {
        self.keys.retain(|key| key.host.node_id != *node_id);
        self.members.iter_mut().filter(|it| it.host.node_id == *node_id).for_each(Member::lose);
        if self.placement.as_ref().is_some_and(|it| it.host.node_id == *node_id) {
            self.decommission("its node's lease has ended");
        }
    }

    pub fn attach(&mut self, project: &Owner) -> Result<()> {
        self.check_live()?;
        if project.tenant_id != self.owner.tenant_id {
            return Err(Error::invalid("tenant_id", "must be the instance's own tenant"));
        }
        let refusal = self.is("not tenant-wide; that is chosen at its launch");
        let attached = self.attached.as_mut().ok_or(refusal)?;
        attached.insert(project.project_id.clone());
        if attached.len() > MOST_ATTACHMENTS {
            return Err(Error::conflict(format!(
                "an instance has at most {MOST_ATTACHMENTS} attachments"
            )));
        }
        Ok(())
    }

    pub fn detach(&mut self, project: &Owner) {
        if let Some(attached) =
            self.attached.as_mut().filter(|_| project.tenant_id == self.owner.tenant_id)
        {
            attached.remove(&project.project_id);
        }
    }

    /// Its own and its attached projects, as far as they lie within `scope`.
    pub fn projects_within<'a>(&'a self, scope: &'a Scope) -> impl Iterator<Item = &'a ProjectId> {
        let attached = self.attached.iter().flatten().filter(|it| **it != self.owner.project_id);
        let projects = [&self.owner.project_id].into_iter().chain(attached);
        projects
            .filter(|it| scope.reaches_tenant(&self.owner.tenant_id) && scope.reaches_project(it))
    }

    /// Of a project's service accounts, only one acts for each instance.
    pub fn check_controller(&self, grant: &Grant) -> Result<()> {
        if grant.is_machine && self.controller.as_ref() != Some(&grant.principal) {
            return Err(Error::forbidden("the service account is not this instance's controller"));
        }
        Ok(())
    }

    pub fn check_live(&self) -> Result<()> {
        if self.ending.is_some() { Err(self.is("decommissioned")) } else { Ok(()) }
    }

    pub fn check_containers(&self) -> Result<()> {
        self.check_live()?;
        self.placement
            .as_ref()
            .map(drop)
            .ok_or_else(|| self.is("run by its controller, and has no container"))
    }

    pub fn is(&self, what: &str) -> Error {
        Error::conflict(format!("instance {} is {what}", self.id))
    }

    fn begin(&mut self, phase: Phase) {
        (self.phase, self.generation, self.fault) = (phase, self.generation + 1, None);
    }
}

impl Resource for Instance {
    const KIND: &'static str = "instances";
    const SERVICE: Service = Service::CompassOrchestrator;
    const CONSUMERS: &'static [Service] = &[Service::AlertRelay];
    const PHASES: &'static [&'static str] = Phase::VARIANTS;
    type Id = InstanceId;

    fn id(&self) -> &InstanceId {
        &self.id
    }

    fn phase(&self) -> &'static str {
        self.phase.into()
    }

    fn share(&self) -> Option<&TenantId> {
        Some(&self.owner.tenant_id)
    }

    fn announce(
        before: Option<&Self>,
        after: &Record<Self>,
    ) -> impl IntoIterator<Item = Announcement> {
        let (state, Owner { tenant_id, project_id }) =
            (after.resource.state(), &after.resource.owner);
        before.is_none_or(|it| it.state() != state).then(|| {
            let kind = format!("instance.{}", after.resource.state_word().to_ascii_lowercase());
            Announcement::new(
                kind,
                &api::Instance { endpoints: Vec::new(), ..Self::summary(after, None) },
            )
            .about(tenant_id, Some(project_id))
        })
    }
}
