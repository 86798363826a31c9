//! The events that metering sends. They commit with what they announce.

use std::collections::BTreeMap;

use domain::{AlertId, EventId, Service, TenantId, time};
use mesh::context::Origin;
use prost::Message;
use prost_types::Any;
use proto::events::v1::{Alert, AlertStatus, Audience, Event};
use store::{Error, Postgres, Result, outbox, postgres::Tx};

use crate::model::alert::{Condition, Topic};

pub const CONSUMERS: &[Service] = &[
    Service::AlertRelay,
    Service::BaremetalManager,
    Service::CompassOrchestrator,
    Service::StoragePlugin,
];

/// Only tells another service to ask again, so these events need no data and no order.
pub async fn nudge(
    db: &Postgres,
    tx: &mut Tx,
    tenant_id: &TenantId,
    consumer: Service,
    kind: &str,
) -> Result<()> {
    outbox::append(db, tx, &[consumer], &[event(tenant_id, kind)]).await
}

/// Tells the portal of something that is over as soon as it has happened.
pub async fn notify(
    db: &Postgres,
    tx: &mut Tx,
    tenant_id: &TenantId,
    topic: Topic,
    kind: &str,
    alert: Alert,
) -> Result<()> {
    let alert = begun(tenant_id, alert);
    send(db, tx, tenant_id, topic, vec![(kind, Alert { ends_at: alert.starts_at, ..alert })]).await
}

/// Fires the conditions that are new, and resolves those that no longer hold. The caller holds a
/// lock that keeps the topic to itself.
pub async fn announce(
    db: &Postgres,
    tx: &mut Tx,
    tenant_id: &TenantId,
    topic: Topic,
    conditions: Vec<Condition>,
) -> Result<()> {
    let bound =
        |statement| sqlx::query(statement).bind(tenant_id.as_str()).bind(<&str>::from(topic));
    let (mut over, mut news) = (firing(tx, tenant_id, topic).await?, Vec::new());
    for Condition { key, alert } in conditions {
        if over.remove(&key).is_none() {
            let alert = Alert { alert_id: AlertId::generate().into(), ..begun(tenant_id, alert) };
            let insert = bound("INSERT INTO alerts VALUES ($1, $2, $3, $4)");
            insert.bind(key).bind(alert.encode_to_vec()).execute(&mut **tx).await?;
            news.push(("alert.firing", alert));
        }
    }
    for (key, alert) in over {
        let delete = bound("DELETE FROM alerts WHERE tenant_id = $1 AND topic = $2 AND key = $3");
        delete.bind(key).execute(&mut **tx).await?;
        let (status, ends_at) =
            (AlertStatus::Resolved.into(), Some(proto::time::encode(time::now())));
        news.insert(0, ("alert.resolved", Alert { status, ends_at, ..alert }));
    }
    send(db, tx, tenant_id, topic, news).await
}

/// By key.
pub async fn firing(
    tx: &mut Tx,
    tenant_id: &TenantId,
    topic: Topic,
) -> Result<BTreeMap<String, Alert>> {
    let query = sqlx::query_as("SELECT key, alert FROM alerts WHERE tenant_id = $1 AND topic = $2");
    let rows: Vec<(String, Vec<u8>)> =
        query.bind(tenant_id.as_str()).bind(<&str>::from(topic)).fetch_all(&mut **tx).await?;
    rows.into_iter()
        .map(|(key, alert)| Ok((key, Alert::decode(&*alert).map_err(Error::broken)?)))
        .collect()
}

fn begun(tenant_id: &TenantId, alert: Alert) -> Alert {
    let (status, starts_at) = (AlertStatus::Firing.into(), Some(proto::time::encode(time::now())));
    Alert {
        tenant_id: tenant_id.to_string(),
        status,
        starts_at,
        audience: Audience::Both.into(),
        ..alert
    }
}

async fn send(
    db: &Postgres,
    tx: &mut Tx,
    tenant_id: &TenantId,
    topic: Topic,
    news: Vec<(&str, Alert)>,
) -> Result<()> {
    let mut events = Vec::new();
    for (kind, alert) in news {
        // The row's lock keeps the events in the order of their numbers.
        let number = sqlx::query_scalar(
            "UPDATE accounts SET alerts_sent = alerts_sent + 1 WHERE tenant_id = $1 RETURNING alerts_sent",
        );
        let number: i64 = number.bind(tenant_id.as_str()).fetch_one(&mut **tx).await?;
        events.push(Event {
            project_id: alert.project_id.clone(),
            resource_id: format!("{tenant_id}/{topic}"),
            resource_version: number.cast_unsigned(),
            data: Some(Any::from_msg(&alert).map_err(Error::broken)?),
            ..event(tenant_id, kind)
        });
    }
    outbox::append(db, tx, &[Service::AlertRelay], &events).await
}

fn event(tenant_id: &TenantId, kind: &str) -> Event {
    let Origin { correlation_id, traceparent } = Origin::current();
    Event {
        event_id: EventId::generate().into(),
        r#type: kind.into(),
        time: Some(proto::time::encode(time::now())),
        source: Service::OrbiterMetering.to_string(),
        tenant_id: tenant_id.to_string(),
        resource_id: tenant_id.to_string(),
        correlation_id: correlation_id.into(),
        traceparent,
        ..Event::default()
    }
}
