//! The nodes that an instance's controller works on: its members, and its bootstrap keys.

use domain::{Error, NodeId, OperationId, Result};
use proto::apps::v1::{self as api, AppMemberState, BootstrapKeyState};
use serde::{Deserialize, Serialize};
use ssh_key::PublicKey;

use super::{Action, Host, Instance, Object, Operation, manifest::find, operation::End};

const MOST: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub role: String,
    pub host: Host,
    standing: Standing,
    message: String,
    operation: Option<OperationId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Standing {
    Ready,
    Drained,
    Failed,
    Lost,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub host: Host,
    /// `None` once it is to be removed.
    pub public_key: Option<String>,
    /// Whether the node has it so.
    pub is_applied: bool,
}

/// Without its comment, whose place the instance's mark takes.
pub fn public_key(text: &str) -> Result<String> {
    let words =
        Vec::from_iter(text.trim_start_matches('\u{feff}').split_whitespace().take(2)).join(" ");
    let is_key = words.len() <= 2048
        && text.trim().lines().count() == 1
        && PublicKey::from_openssh(&words).is_ok();
    let expected = "must be one OpenSSH public key without options, such as \"ssh-ed25519 AAAA…\"";
    if is_key { Ok(words) } else { Err(Error::invalid("public_key", expected)) }
}

impl Instance {
    /// Its first operation must follow.
    pub fn add_member(&mut self, name: &str, role: &str, host: Host) -> Result<()> {
        let most = find("role", role, &self.deployment.manifest.member_roles)?.max.unwrap_or(MOST);
        // Adding one again is how a failed attempt is repeated.
        self.members.retain(|it| {
            it.name != name
                || it.standing != Standing::Failed
                || it.operation.is_some()
                || it.host != host
        });
        if self.members.iter().any(|it| it.name == name) {
            return Err(Error::conflict(format!(
                "member: the instance has one named {name} already"
            )));
        }
        if self.members.len() >= MOST
            || self.members.iter().filter(|it| it.role == role).count() >= most
        {
            return Err(Error::conflict(format!(
                "role: at most {most} members may be {role}, and {MOST} in all"
            )));
        }
        let (name, role) = (name.into(), role.into());
        self.members.push(Member {
            name,
            role,
            host,
            standing: Standing::Ready,
            message: String::new(),
            operation: None,
        });
        Ok(())
    }

    /// A member has one open operation at a time, so they need no order.
    pub fn open_operation(
        &mut self,
        name: &str,
        action: Action,
        parameters: Object,
    ) -> Result<Operation> {
        self.check_live()?;
        let member = self
            .members
            .iter_mut()
            .find(|it| it.name == name)
            .ok_or_else(|| Error::not_found("member", name))?;
        if let Some(open) = &member.operation {
            return Err(Error::conflict(format!(
                "member: the operation {open} on {name} has not ended"
            )));
        }
        if member.standing == Standing::Lost && action != Action::Remove {
            return Err(Error::conflict(format!(
                "member: the node of {name} is gone, so it can only be removed"
            )));
        }
        let operation = Operation::new(&self.id, &self.owner, member, action, parameters);
        member.operation = Some(operation.id.clone());
        Ok(operation)
    }

    pub fn close_operation(&mut self, operation: &Operation) {
        let Some(at) =
            self.members.iter().position(|it| it.operation.as_ref() == Some(&operation.id))
        else {
            return;
        };
        let member = &mut self.members[at];
        (member.operation, member.message) = (None, operation.message.clone());
        member.standing = match (operation.action, operation.end == Some(End::Succeeded)) {
            (Action::Remove, true) => return drop(self.members.remove(at)),
            _ if member.standing == Standing::Lost => Standing::Lost,
            (_, false) => Standing::Failed,
            (Action::Drain, true) => Standing::Drained,
            (Action::Add | Action::Restart, true) => Standing::Ready,
        };
    }

    /// A repeat puts the key there again, as after a reinstall.
    pub fn put_key(&mut self, key: Key) -> Result<()> {
        self.check_live()?;
        self.keys.retain(|it| it.host.node_id != key.host.node_id);
        if self.keys.len() >= MOST {
            return Err(Error::conflict(format!("an instance has keys on at most {MOST} nodes")));
        }
        self.keys.push(key);
        Ok(())
    }

    pub fn key_on(&mut self, node_id: &NodeId) -> Result<&mut Key> {
        let found = self.keys.iter_mut().find(|key| key.host.node_id == *node_id);
        found.ok_or_else(|| Error::not_found("a key of this instance on node", node_id))
    }
}

impl Member {
    pub(super) fn lose(&mut self) {
        self.standing = Standing::Lost;
    }

    pub(super) fn view(&self) -> api::AppMember {
        let state = match self.standing {
            Standing::Lost => AppMemberState::Lost,
            _ if self.operation.is_some() => AppMemberState::Changing,
            Standing::Ready => AppMemberState::Ready,
            Standing::Drained => AppMemberState::Drained,
            Standing::Failed => AppMemberState::Failed,
        };
        api::AppMember {
            name: self.name.clone(),
            role: self.role.clone(),
            node_id: self.host.node_id.to_string(),
            address: self.host.address.clone(),
            state: state.into(),
            message: self.message.clone(),
            operation_id: self.operation.clone().map(String::from).unwrap_or_default(),
        }
    }
}

impl Key {
    pub fn withdraw(&mut self) {
        (self.public_key, self.is_applied) = (None, false);
    }

    pub fn view(&self) -> api::BootstrapKey {
        let state = match (&self.public_key, self.is_applied) {
            (None, _) => BootstrapKeyState::Removing,
            (Some(_), false) => BootstrapKeyState::Installing,
            (Some(_), true) => BootstrapKeyState::Installed,
        };
        let Host { node_id, address, user } = self.host.clone();
        let public_key = self.public_key.clone().unwrap_or_default();
        api::BootstrapKey {
            node_id: node_id.into(),
            public_key,
            state: state.into(),
            user,
            address,
        }
    }
}
