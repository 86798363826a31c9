use chrono::SecondsFormat;
use domain::{Error, EventId, ProjectId, Result, Service, TenantId, parse};
use mesh::context::Origin;
use prost_reflect::DynamicMessage;
use proto::events::v1::Event;
use serde_json::{Value, json};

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
        Ok(Self {
            id: parse("event_id", &raw.event_id)?,
            source: parse("source", &raw.source)?,
            tenant_id: given(&raw.tenant_id).map(|id| parse("tenant_id", id)).transpose()?,
            project_id: given(&raw.project_id).map(|id| parse("project_id", id)).transpose()?,
            origin: Origin::received(&raw.correlation_id, traceparent),
            raw: raw.clone(),
        })
    }

    /// The event as a structured CloudEvent.
    pub fn render(&self) -> Vec<u8> {
        let Self { id, source, tenant_id, project_id, origin, raw } = self;
        let time = raw.time.and_then(proto::time::decode);
        let data = self.data();
        if data.is_none() {
            tracing::error!(event_id = %id, "sending an event without its unreadable data");
        }
        let mut envelope = json!({
            "specversion": "1.0",
            "id": id,
            // A sequence orders the events of one source, so each resource is a source.
            "source": format!("/gpuaas/{source}/{}", raw.resource_id),
            "type": format!("io.gpuaas.{}", raw.r#type),
            "subject": raw.resource_id,
            "time": time.map(|time| time.to_rfc3339_opts(SecondsFormat::Millis, true)),
            "tenantid": tenant_id,
            "projectid": project_id,
            "correlationid": origin.correlation_id,
            "sequence": format!("{:020}", raw.resource_version),
            "traceparent": given(&origin.traceparent),
            "datacontenttype": "application/json",
            "data": data,
        });
        if let Value::Object(attributes) = &mut envelope {
            attributes.retain(|_, value| !value.is_null());
        }
        envelope.to_string().into_bytes()
    }

    fn data(&self) -> Option<Value> {
        let data = self.raw.data.as_ref()?;
        let descriptor = proto::pool().get_message_by_name(data.type_url.rsplit('/').next()?)?;
        let message = DynamicMessage::decode(descriptor, data.value.as_slice()).ok()?;
        Some(proto::json::render(&message))
    }
}

fn given(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}
