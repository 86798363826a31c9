//! What a tenant or an operator may ask of a node.

use domain::{Error, NodeId, Result};

use super::{Aftermath, AgentId, Ending, Hold, Node, NodePhase, Operation, Setup};
use crate::model::Response;

const NO_SYSTEM: &str = "without a system; reinstall, report or release it";
const MAX_WITHDRAWN_KEYS: usize = 128;

impl Node {
    /// Refuses to let the node's system go, if it is protected or a cluster's.
    pub fn check_unprotected(&self) -> Result<()> {
        self.check_standalone()?;
        if self.protected && self.ending.is_none() {
            return Err(self.is("protected; switch its protection off first"));
        }
        Ok(())
    }

    fn check_standalone(&self) -> Result<()> {
        match &self.cluster_id {
            Some(id) if self.ending.is_none() => Err(self.is(&format!(
                "part of cluster {id}; scale or delete that, or replace the node through it"
            ))),
            _ => Ok(()),
        }
    }

    pub fn protect(&mut self, protected: bool) -> Result<()> {
        self.check_standalone()?;
        self.check_held()?;
        self.protected = protected;
        Ok(())
    }

    pub fn set_auto_replace(&mut self, auto_replace: bool) -> Result<()> {
        self.check_standalone()?;
        self.check_held()?;
        self.auto_replace = auto_replace;
        Ok(())
    }

    pub fn response(&self) -> Option<Response> {
        self.incident.as_ref().map(|incident| incident.response)
    }

    pub fn respond(&mut self, response: Response) {
        if let Some(incident) = &mut self.incident {
            incident.response = response;
        }
    }

    pub fn wants_replacing(&self) -> bool {
        self.incident.is_some() && self.auto_replace && !self.protected
    }

    /// Whether it is draining for a fault, and is to hand its quota to another node.
    pub fn awaits_successor(&self) -> bool {
        self.response() == Some(Response::Replacing)
            && self.cluster_id.is_none()
            && self.replaced_by.is_none()
    }

    /// For any end of the lease that someone has asked for.
    pub fn forgo_successor(&mut self) {
        if self.awaits_successor() {
            self.respond(Response::Notified);
        }
    }

    /// Asking for the power action that is under way changes nothing.
    pub fn begin(&mut self, operation: Operation) -> Result<()> {
        self.check_held()?;
        match self.operation {
            Some(Operation::Reinstall) => return Err(self.is("being reinstalled")),
            Some(present) if present == operation => return Ok(()),
            Some(_) => return Err(self.is("still being switched off or on")),
            None if self.phase != NodePhase::Active => return Err(self.is("not ACTIVE yet")),
            None if self.lacks_system && operation != Operation::Reinstall => {
                return Err(self.is(NO_SYSTEM));
            }
            None => {}
        }
        self.phase = match operation {
            Operation::Reboot | Operation::PowerOff => NodePhase::PoweringOff,
            Operation::PowerOn => NodePhase::PoweringOn,
            Operation::Reinstall => {
                self.check_unprotected()?;
                NodePhase::Uninstalling
            }
        };
        (self.operation, self.operation_error) = (Some(operation), None);
        Ok(())
    }

    /// Back to rest, with the reason if the operation did not succeed.
    pub fn finish(&mut self, error: Option<String>) {
        (self.phase, self.operation, self.operation_error) = (NodePhase::Active, None, error);
    }

    pub fn is_reinstalling(&self) -> bool {
        self.operation == Some(Operation::Reinstall)
    }

    /// The lease goes on, since only its tenant may decide to lose the machine's disks.
    pub fn abandon_reinstall(&mut self, reason: String) {
        self.enrollment = None;
        self.finish(Some(reason));
    }

    /// The agent through which the tenant may use the node now.
    pub fn usable_agent(&self) -> Result<AgentId> {
        self.check_held()?;
        match self.agent() {
            _ if self.powered_off => Err(self.is("switched off")),
            Some(agent) if self.phase == NodePhase::Active => Ok(agent),
            _ if self.operation.is_some() => Err(self.is("being restarted or reinstalled")),
            _ if self.lacks_system => Err(self.is(NO_SYSTEM)),
            _ => Err(self.is("not ACTIVE yet")),
        }
    }

    /// `setup` is what the node has had so far.
    pub fn set_ssh_keys(&mut self, setup: Setup, ssh_keys: &[String]) {
        let withdrawn = &mut self.withdrawn_keys;
        withdrawn.extend(setup.ssh_keys);
        withdrawn.retain(|key| !ssh_keys.contains(key));
        withdrawn.drain(..withdrawn.len().saturating_sub(MAX_WITHDRAWN_KEYS));
        self.setup = Some(Setup { ssh_keys: ssh_keys.to_vec(), ..setup });
    }

    pub fn check_reportable(&self) -> Result<()> {
        self.check_held()?;
        self.check_unprotected()?;
        self.active_at.map(drop).ok_or_else(|| self.is("not ACTIVE yet"))
    }

    /// A node like this one, on another machine. Store it with [`Self::report`], which passes the quota on.
    pub fn successor(&self, hold: Hold) -> Self {
        let Self { order_id, owner, flavor, image, network_id, labels, setup, share, .. } =
            self.clone();
        let new =
            Self::new(NodeId::generate(), (order_id, owner), (flavor, image), network_id, hold);
        let (shunned, replaces) = (self.used_machines(), Some(self.id.clone()));
        Self {
            cluster_id: self.cluster_id.clone(),
            labels,
            setup,
            share,
            shunned,
            replaces,
            auto_replace: self.auto_replace,
            ..new
        }
    }

    pub fn report(&mut self, reason: &str, successor: Option<&NodeId>) {
        self.aftermath = Some(Aftermath::BurnIn(format!("its tenant reported: {reason}")));
        (self.reported, self.replaced_by) = (true, successor.cloned());
        self.share.take_if(|_| successor.is_some());
        self.release(false);
    }

    /// Its workloads get their drain, as if the tenant had asked.
    pub fn release_unpaid(&mut self) {
        self.unpaid = true;
        self.forgo_successor();
        self.release(true);
    }

    pub fn force_end(&mut self, reason: &str) -> Result<()> {
        if self.phase == NodePhase::Ended {
            return if self.forced { Ok(()) } else { Err(self.is("already over")) };
        }
        self.ending.get_or_insert(Ending::Released);
        self.aftermath =
            Some(Aftermath::Quarantine(format!("its lease was forced to end: {reason}")));
        self.forced = true;
        self.forgo_successor();
        self.evict();
        Ok(())
    }

    pub fn check_held(&self) -> Result<()> {
        if self.ending.is_some() { Err(self.is("released, or has failed")) } else { Ok(()) }
    }

    fn is(&self, what: &str) -> Error {
        Error::conflict(format!("node {} is {what}", self.id))
    }
}
