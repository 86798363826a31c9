//! A change to a member. We only keep the books on it: the instance's controller does the work.

use std::time::Duration;

use domain::{
    Error, InstanceId, OperationId, Owner, Result, Service,
    time::{self, Time},
};
use proto::apps::v1::{self as api, MemberAction, OperationState};
use reconcile::{Announcement, Record, Resource};
use serde::{Deserialize, Serialize};

use super::{Host, Object, as_text, members::Member, shown};

/// One that kills its controller each time must not keep it from the others for ever.
const MOST_ATTEMPTS: u32 = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub id: OperationId,
    pub instance_id: InstanceId,
    owner: Owner,
    pub action: Action,
    member: String,
    role: String,
    host: Host,
    #[serde(with = "as_text")]
    parameters: Object,
    attempt: u32,
    claim: Option<Claim>,
    pub message: String,
    /// `None` while it is open.
    pub end: Option<End>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Add,
    Drain,
    Restart,
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Claim {
    until: Time,
    seconds: u32,
}

impl Claim {
    fn lasting(seconds: u32) -> Self {
        Self { until: time::now() + Duration::from_secs(seconds.into()), seconds }
    }
}

impl Operation {
    pub(super) fn new(
        instance_id: &InstanceId,
        owner: &Owner,
        member: &Member,
        action: Action,
        parameters: Object,
    ) -> Self {
        Self {
            id: OperationId::generate(),
            instance_id: instance_id.clone(),
            owner: owner.clone(),
            action,
            member: member.name.clone(),
            role: member.role.clone(),
            host: member.host.clone(),
            parameters,
            attempt: 0,
            claim: None,
            message: String::new(),
            end: None,
        }
    }

    pub fn is_claimable(&self) -> bool {
        self.end.is_none() && self.claim.is_none_or(|claim| claim.until <= time::now())
    }

    /// Ends it instead, if too many claims have run out.
    pub fn claim(&mut self, seconds: u32) {
        if self.attempt >= MOST_ATTEMPTS {
            (self.end, self.message) =
                (Some(End::Failed), format!("its controller let {MOST_ATTEMPTS} claims run out"));
        } else {
            (self.attempt, self.claim) = (self.attempt + 1, Some(Claim::lasting(seconds)));
        }
    }

    /// A claim that has run out still counts, until someone else takes it.
    pub fn prolong(&mut self, attempt: u32, message: &str) -> Result<()> {
        let claim = self.claim.filter(|_| self.attempt == attempt && self.end.is_none());
        let lost = || {
            Error::conflict(format!(
                "attempt: the claim {attempt} on operation {} does not hold",
                self.id
            ))
        };
        self.claim = Some(Claim::lasting(claim.ok_or_else(lost)?.seconds));
        if !message.is_empty() {
            self.message = message.into();
        }
        Ok(())
    }

    pub fn report(&mut self, attempt: u32, has_succeeded: bool, message: &str) -> Result<()> {
        let end = Some(if has_succeeded { End::Succeeded } else { End::Failed });
        if (self.attempt, self.end) != (attempt, end) {
            self.prolong(attempt, "")?;
            (self.end, self.message) = (end, message.into());
        }
        Ok(())
    }

    pub fn cancel(&mut self) {
        self.end = Some(End::Cancelled);
    }

    fn state(&self) -> OperationState {
        match self.end {
            None if self.is_claimable() => OperationState::Pending,
            None => OperationState::Claimed,
            Some(End::Succeeded) => OperationState::Succeeded,
            Some(End::Failed) => OperationState::Failed,
            Some(End::Cancelled) => OperationState::Cancelled,
        }
    }

    pub fn view(record: &Record<Self>) -> api::MemberOperation {
        let (operation, state) = (&record.resource, record.resource.state());
        let action = match operation.action {
            Action::Add => MemberAction::Add,
            Action::Drain => MemberAction::Drain,
            Action::Restart => MemberAction::Restart,
            Action::Remove => MemberAction::Remove,
        };
        let claim = operation.claim.filter(|_| state == OperationState::Claimed);
        api::MemberOperation {
            operation_id: operation.id.to_string(),
            instance_id: operation.instance_id.to_string(),
            tenant_id: operation.owner.tenant_id.to_string(),
            project_id: operation.owner.project_id.to_string(),
            action: action.into(),
            member: operation.member.clone(),
            role: operation.role.clone(),
            node_id: operation.host.node_id.to_string(),
            address: operation.host.address.clone(),
            parameters: shown(&operation.parameters),
            state: state.into(),
            attempt: operation.attempt,
            claimed_until: claim.map(|claim| proto::time::encode(claim.until)),
            message: operation.message.clone(),
            created_at: Some(proto::time::encode(record.progress.created_at)),
        }
    }
}

impl Resource for Operation {
    const KIND: &'static str = "operations";
    const SERVICE: Service = Service::CompassOrchestrator;
    const CONSUMERS: &'static [Service] = &[Service::AlertRelay];
    type Id = OperationId;

    fn id(&self) -> &OperationId {
        &self.id
    }

    fn phase(&self) -> &'static str {
        if self.end.is_some() { "ENDED" } else { "OPEN" }
    }

    fn due_in(&self) -> Option<Duration> {
        None
    }

    fn announce(
        before: Option<&Self>,
        after: &Record<Self>,
    ) -> impl IntoIterator<Item = Announcement> {
        let kind = match (before.map(|it| it.end), after.resource.end) {
            (None, _) => "operation.pending",
            (Some(None), Some(End::Succeeded)) => "operation.succeeded",
            (Some(None), Some(End::Failed)) => "operation.failed",
            _ => return None,
        };
        let Owner { tenant_id, project_id } = &after.resource.owner;
        Some(Announcement::new(kind, &Self::view(after)).about(tenant_id, Some(project_id)))
    }
}
