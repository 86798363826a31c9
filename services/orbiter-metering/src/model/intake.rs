//! From other services' events to usage records.

use chrono::{SubsecRound, TimeDelta};
use domain::{
    ClusterId, Error, EventId, NodeId, Result, Service, parse, parse_optional, time::Time,
};
use prost::Name;
use proto::{
    baremetal::v1::{Node, NodeState},
    events::v1::{ClusterUsage, Event, Measurement, measurement::Amount},
    time::Timestamp,
};

use super::outage::Outage;
use super::{
    meter::{Count, Kind},
    record::{Labels, Record, Resource},
    slurm::Job,
    window::Window,
};
use domain::TenantId;
use proto::events::v1::ConfirmedOutage;

pub enum Intake {
    Record(Record),
    /// Whose it is depends on its cluster's record.
    Job(Job),
    Outage(TenantId, Outage),
}

impl Intake {
    /// `None` for an event that tells of no usage. Each meter is believed only from its own service.
    pub fn read(event: &Event) -> Result<Option<Self>> {
        let record = match event.r#type.as_str() {
            "usage.measured" => measurement(event)?,
            "usage.cluster" => cluster(event, data(from(Service::CompassOrchestrator, event)?)?)?,
            "usage.slurm_job" => {
                return Ok(
                    Job::read(data(from(Service::CompassOrchestrator, event)?)?)?.map(Self::Job)
                );
            }
            "usage.outage" => {
                let told: ConfirmedOutage = data(from(Service::BaremetalManager, event)?)?;
                let outage = Outage {
                    node_id: parse("node_id", &told.node_id)?,
                    span: span(("from", told.from), ("to", told.to))?,
                    reason: storable(&told.reason),
                };
                return Ok(Some(Self::Outage(parse("tenant_id", &event.tenant_id)?, outage)));
            }
            other if other.starts_with("node.") => {
                lease(event, data(from(Service::BaremetalManager, event)?)?)?
            }
            _ => None,
        };
        Ok(record.map(Self::Record))
    }
}

/// `None` for a node that never became ACTIVE.
fn lease(event: &Event, node: Node) -> Result<Option<Record>> {
    let Some(from) = instant("active_at", node.active_at)? else { return Ok(None) };
    // A node that is gone must stop costing, even if it does not say since when.
    let gone = matches!(node.state(), NodeState::Released | NodeState::Failed);
    let until = instant("billed_until", node.billed_until.or(event.time.filter(|_| gone)))?;
    let id = String::from(parse::<NodeId>("node_id", &node.node_id)?);
    let resource = Resource {
        flavor: storable(&node.flavor).to_ascii_lowercase(),
        labels: labels(&node.labels),
        gpus: node.gpu_count.into(),
        vcpus: node.vcpus.into(),
        ..Resource::new(Kind::Node, id.clone(), Some(parse("project_id", &node.project_id)?))
    };
    Ok(Some(Record {
        id,
        version: version(event)?,
        tenant_id: parse("tenant_id", &node.tenant_id)?,
        resource,
        machine_id: storable(&node.machine_id),
        from,
        until: until.map(|until| until.max(from)),
        count: 0,
    }))
}

fn cluster(event: &Event, cluster: ClusterUsage) -> Result<Option<Record>> {
    let Some(from) = instant("active_at", cluster.active_at)? else { return Ok(None) };
    let id = String::from(parse::<ClusterId>("cluster_id", &cluster.cluster_id)?);
    let resource = Resource {
        flavor: storable(&cluster.kind).to_ascii_lowercase(),
        labels: labels(&cluster.labels),
        ..Resource::new(Kind::Cluster, id.clone(), Some(parse("project_id", &event.project_id)?))
    };
    Ok(Some(Record {
        id,
        version: version(event)?,
        tenant_id: parse("tenant_id", &event.tenant_id)?,
        resource,
        machine_id: String::new(),
        from,
        until: instant("billed_until", cluster.billed_until)?.map(|until| until.max(from)),
        count: 0,
    }))
}

fn measurement(event: &Event) -> Result<Option<Record>> {
    let measured: Measurement = data(event)?;
    let mut span = span(("from", measured.from), ("to", measured.to))?;
    let (kind, id, count) = match measured.amount {
        Some(Amount::StoredBytes(bytes)) => {
            let id = storable(&from(Service::StoragePlugin, event)?.resource_id);
            (Kind::Storage, id, Count::from(bytes) * Count::from(span.millis()))
        }
        Some(Amount::InfinibandBytes(bytes)) => {
            let project = &from(Service::NetworkManager, event)?.project_id;
            // Bytes that were sent in no time at all still count.
            span.to = span.to.max(span.from + TimeDelta::milliseconds(1));
            (Kind::Infiniband, format!("infiniband/{project}"), bytes.into())
        }
        None => return Err(Error::invalid("amount", "is missing")),
    };
    let record = Record {
        id: parse::<EventId>("event_id", &event.event_id)?.into(),
        version: 0,
        tenant_id: parse("tenant_id", &event.tenant_id)?,
        resource: Resource::new(kind, id, parse_optional("project_id", &event.project_id)?),
        machine_id: String::new(),
        from: span.from,
        until: Some(span.to),
        count,
    };
    Ok((count > 0).then_some(record))
}

fn from(source: Service, event: &Event) -> Result<&Event> {
    let refusal = || Error::invalid("source", format!("only {source} reports this"));
    (event.source == source.name()).then_some(event).ok_or_else(refusal)
}

fn data<M: Name + Default>(event: &Event) -> Result<M> {
    let data = event.data.as_ref().and_then(|data| data.to_msg().ok());
    data.ok_or_else(|| Error::invalid("data", format!("is not a {}", M::full_name())))
}

fn version(event: &Event) -> Result<i64> {
    let version = event.resource_version.try_into();
    version.map_err(|_| Error::invalid("resource_version", "is out of range"))
}

fn instant(field: &str, timestamp: Option<Timestamp>) -> Result<Option<Time>> {
    const YEAR_10000: i64 = 253_402_300_800;
    let read = |timestamp| {
        let time = proto::time::decode(timestamp);
        let time = time.filter(|time| (0..YEAR_10000).contains(&time.timestamp()));
        Ok(time.ok_or_else(|| Error::invalid(field, "is out of range"))?.trunc_subsecs(3))
    };
    timestamp.map(read).transpose()
}

/// Each end comes with its field's name.
pub(super) fn span(
    from: (&str, Option<Timestamp>),
    to: (&str, Option<Timestamp>),
) -> Result<Window> {
    let ends = instant(from.0, from.1)?.zip(instant(to.0, to.1)?);
    let span = ends.filter(|(from, to)| from <= to).map(|(from, to)| Window { from, to });
    span.ok_or_else(|| Error::invalid(to.0, format!("must follow {}", from.0)))
}

fn labels(given: &Labels) -> Labels {
    given.iter().map(|(key, value)| (storable(key), storable(value))).collect()
}

/// PostgreSQL holds no NUL, and indexes no long text.
pub fn storable(text: &str) -> String {
    text.chars().filter(|&it| it != '\0').take(256).collect()
}
