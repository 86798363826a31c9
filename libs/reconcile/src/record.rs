use std::time::Duration;

use domain::{
    EventId, ProjectId, Service, TenantId,
    time::{self, Time},
};
use mesh::context::Origin;
use mongodb::bson::serde_helpers::HumanReadable;
use prost_types::Any;
use proto::{common::v1 as api, events::v1::Event};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};

use crate::sabotage;

/// How many phases a record remembers.
const HISTORY: usize = 32;

/// Something that the loop moves through phases.
pub trait Resource:
    Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + Unpin + 'static
{
    /// The name of the collection or table.
    const KIND: &'static str;
    /// The service that owns it.
    const SERVICE: Service;
    /// Who hears its events, unless one [names others](Announcement::to).
    const CONSUMERS: &'static [Service] = &[];
    /// Every phase, if a loop runs for it. A test sabotages each, and fails on one that is missing.
    const PHASES: &'static [&'static str] = &[];

    type Id: AsRef<str> + Send + Sync + ?Sized;

    fn id(&self) -> &Self::Id;

    /// The present phase, as the API shows it.
    fn phase(&self) -> &'static str;

    /// The tenant in whose turn it gets a worker.
    fn share(&self) -> Option<&TenantId> {
        None
    }

    /// How soon after a handler's write the loop should run a step. `None` spares it a step that
    /// would do nothing.
    fn due_in(&self) -> Option<Duration> {
        Some(Duration::ZERO)
    }

    /// The events that a change amounts to. They commit with the change, whoever makes that.
    fn announce(
        _before: Option<&Self>,
        _after: &Record<Self>,
    ) -> impl IntoIterator<Item = Announcement> {
        None
    }
}

/// A resource as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(deserialize = "R: Deserialize<'de>"))]
pub struct Record<R> {
    #[serde(deserialize_with = "readable")]
    pub resource: R,
    /// Grows with each change.
    pub version: u64,
    pub progress: Progress,
    /// The latest request that changed what is wanted.
    pub origin: Origin,
}

/// Resources are stored in their readable form, with an address as text, say. Unless told so,
/// MongoDB's driver would expect the compact one.
fn readable<'de, D: Deserializer<'de>, R: Deserialize<'de>>(input: D) -> Result<R, D::Error> {
    HumanReadable::deserialize(input).map(|HumanReadable(resource)| resource)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub created_at: Time,
    /// When the present phase began.
    pub since: Time,
    pub waiting_for: Option<String>,
    pub deadline: Option<Time>,
    pub history: Vec<(String, Time)>,
}

/// The part of an event that only the resource knows.
pub struct Announcement {
    /// Such as `node.active`.
    pub kind: String,
    pub tenant_id: Option<TenantId>,
    pub project_id: Option<ProjectId>,
    pub data: Any,
    pub(crate) consumers: Option<&'static [Service]>,
}

/// An event, and who is to hear it.
pub(crate) type Addressed = (Event, &'static [Service]);

impl Announcement {
    /// `data` is the resource as the API shows it.
    pub fn new<M: prost::Name>(kind: impl Into<String>, data: &M) -> Self {
        let data = Any { type_url: M::type_url(), value: data.encode_to_vec() };
        Self { kind: kind.into(), tenant_id: None, project_id: None, data, consumers: None }
    }

    #[must_use]
    pub fn to(self, consumers: &'static [Service]) -> Self {
        Self { consumers: Some(consumers), ..self }
    }

    #[must_use]
    pub fn about(self, tenant_id: &TenantId, project_id: Option<&ProjectId>) -> Self {
        Self { tenant_id: Some(tenant_id.clone()), project_id: project_id.cloned(), ..self }
    }

    /// A [`Resource`] needs no such call: its records do it.
    pub fn into_event(self, source: Service, id: &str, version: u64, origin: &Origin) -> Event {
        let Self { kind, tenant_id, project_id, data, .. } = self;
        Event {
            event_id: EventId::generate().into(),
            r#type: kind,
            time: Some(proto::time::encode(time::now())),
            source: source.to_string(),
            tenant_id: tenant_id.map(String::from).unwrap_or_default(),
            project_id: project_id.map(String::from).unwrap_or_default(),
            resource_id: id.to_owned(),
            resource_version: version,
            correlation_id: origin.correlation_id.to_string(),
            traceparent: Origin::current().traceparent,
            data: Some(data),
        }
    }
}

impl<R: Resource> Record<R> {
    pub fn id(&self) -> &str {
        self.resource.id().as_ref()
    }

    /// Its first version, which belongs to the request at hand.
    pub fn new(resource: R) -> Self {
        let now = time::now();
        let progress = Progress {
            created_at: now,
            since: now,
            waiting_for: None,
            deadline: None,
            history: vec![(resource.phase().to_owned(), now)],
        };
        Self { resource, version: 1, progress, origin: Origin::current() }
    }

    /// When it is due, if a handler has just written it.
    pub(crate) fn due_at(&self) -> Option<Time> {
        let own = self.resource.due_in();
        // A saboteur asks for steps that would be spared, which a kind without a loop never takes.
        let due_in = if R::PHASES.is_empty() { own } else { sabotage::due_in(own) };
        due_in.map(|delay| time::now() + delay)
    }

    /// The next version, holding `resource`.
    pub(crate) fn succeed(&self, resource: R) -> Self {
        let mut progress = self.progress.clone();
        if resource.phase() != self.resource.phase() {
            let now = time::now();
            progress = Progress { since: now, waiting_for: None, deadline: None, ..progress };
            progress.history.push((resource.phase().to_owned(), now));
            progress.history.drain(..progress.history.len().saturating_sub(HISTORY));
        }
        Self { resource, version: self.version + 1, progress, origin: self.origin.clone() }
    }

    pub(crate) fn events(&self, before: Option<&R>) -> Vec<Addressed> {
        let address = |news: Announcement| {
            let consumers = news.consumers.unwrap_or(R::CONSUMERS);
            (news.into_event(R::SERVICE, self.id(), self.version, &self.origin), consumers)
        };
        R::announce(before, self).into_iter().map(address).collect()
    }
}

impl From<&Progress> for api::Progress {
    fn from(progress: &Progress) -> Self {
        let entry = |(phase, at): &(String, Time)| api::PhaseEntry {
            phase: phase.clone(),
            at: Some(proto::time::encode(*at)),
        };
        Self {
            since: Some(proto::time::encode(progress.since)),
            waiting_for: progress.waiting_for.clone().unwrap_or_default(),
            deadline: progress.deadline.map(proto::time::encode),
            history: progress.history.iter().map(entry).collect(),
        }
    }
}
