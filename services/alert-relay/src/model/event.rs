use domain::{Error, EventId, ProjectId, Result, Service, TenantId, parse};
use mesh::context::Origin;
use proto::{
    catalogue::PREFIX,
    events::v1::{Alert, Audience, Event, Severity},
    relay::v1::CloudEvent,
};
use serde_json::Value;

use super::Letter;

/// The longest type or resource id. Both are indexed or logged.
const MAX_NAME: usize = 256;

/// An event whose envelope has been checked.
#[derive(Debug)]
pub struct Received {
    pub id: EventId,
    pub source: Service,
    pub tenant_id: Option<TenantId>,
    pub project_id: Option<ProjectId>,
    pub origin: Origin,
    pub audience: Audience,
    /// Only an alert or a notice has one.
    pub severity: Option<Severity>,
    pub raw: Event,
}

impl Received {
    pub fn read(raw: &Event) -> Result<Self> {
        for (field, name) in [("type", &raw.r#type), ("resource_id", &raw.resource_id)] {
            if !(1..=MAX_NAME).contains(&name.len()) || name.contains(char::is_control) {
                return Err(Error::invalid(field, "is not a name"));
            }
        }
        // It goes into a header, and a broken trace is no reason to lose the event.
        let traceable = raw.traceparent.bytes().all(|byte| byte.is_ascii_graphic());
        let traceparent = if traceable { raw.traceparent.as_str() } else { "" };
        let alert = raw.data.as_ref().and_then(|data| data.to_msg::<Alert>().ok());
        let audience = match alert.as_ref().map(Alert::audience).unwrap_or_default() {
            Audience::Unspecified if raw.tenant_id.is_empty() => Audience::Operators,
            Audience::Unspecified => Audience::Both,
            named => named,
        };
        Ok(Self {
            id: parse("event_id", &raw.event_id)?,
            source: parse("source", &raw.source)?,
            tenant_id: given(&raw.tenant_id).map(|id| parse("tenant_id", id)).transpose()?,
            project_id: given(&raw.project_id).map(|id| parse("project_id", id)).transpose()?,
            origin: Origin::received(&raw.correlation_id, traceparent),
            raw: raw.clone(),
            audience,
            severity: alert.as_ref().map(Alert::severity),
        })
    }

    pub fn for_tenant(&self) -> bool {
        self.tenant_id.is_some() && self.audience != Audience::Operators
    }

    /// Metering tells of money, which a project's roles may not see.
    pub fn for_project(&self) -> bool {
        self.for_tenant() && self.source != Service::OrbiterMetering
    }

    pub fn lane(&self) -> String {
        format!("{}/{}", self.source, self.raw.resource_id)
    }

    /// Its data, if that is an `M`.
    pub fn data<M: prost::Name + Default>(&self) -> Option<M> {
        self.raw.data.as_ref()?.to_msg().ok()
    }

    pub fn cloud_event(&self) -> CloudEvent {
        let Self { id, tenant_id, project_id, origin, raw, .. } = self;
        CloudEvent {
            specversion: "1.0".into(),
            id: id.to_string(),
            // A sequence orders the events of one source, so each resource is a source.
            source: format!("/gpuaas/{}", self.lane()),
            r#type: format!("{PREFIX}{}", raw.r#type),
            subject: raw.resource_id.clone(),
            time: raw.time,
            tenantid: tenant_id.clone().map(String::from),
            projectid: project_id.clone().map(String::from),
            correlationid: origin.correlation_id.to_string(),
            sequence: format!("{:020}", raw.resource_version),
            traceparent: given(&origin.traceparent).map(str::to_owned),
            datacontenttype: "application/json".into(),
            data: raw.data.clone(),
        }
    }

    pub fn letter(&self) -> Letter {
        let reflected = proto::json::reflect(&self.cloud_event());
        let mut envelope = reflected.map(|event| proto::json::render(&event)).unwrap_or_default();
        if envelope["data"].is_null() {
            tracing::error!(event_id = %self.id, "sending an event without its unreadable data");
        }
        if let Value::Object(attributes) = &mut envelope {
            attributes.retain(|_, value| !value.is_null());
        }
        Letter {
            event_id: self.id.clone(),
            r#type: self.raw.r#type.clone(),
            body: envelope.to_string().into_bytes(),
            origin: self.origin.clone(),
        }
    }
}

fn given(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}
