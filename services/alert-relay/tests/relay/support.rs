use std::{path::Path, time::Duration};

use alert_relay::{Config, DeliveryConfig, DestinationsConfig, PortalConfig, Relay};
use devstack::testing::{eventually, postgres};
use domain::{
    Authority, EventId, NodeId, Passport, Permission, Role, TenantFacts,
    time::{self, Tz},
};
use mesh::UserCall;
use pki::{Credentials, Roots, files};
use prost_types::Any;
use proto::{
    baremetal::v1::{Node, NodeState},
    events::v1::{DeliverRequest, Event, event_service_server::EventService},
    relay::v1::{
        dead_letter_service_server::DeadLetterService,
        subscription_service_server::SubscriptionService, *,
    },
};
use tempfile::TempDir;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Request;

use crate::portal::Portal;
use axum::body::{Body, to_bytes};
use pki::tls::ClientCertificate;
use serde_json::Value;
use tower::ServiceExt;

/// The secret, and the key that it decodes to.
pub const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3";
pub const KEY: &[u8] = b"0123456789abcdef01234567";

pub const TRACEPARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

pub fn roots(pki: &Path) -> Roots {
    Roots::from_pem(&files::read(&pki.join("ca.pem")).unwrap()).unwrap()
}

pub fn credentials(pki: &Path, name: &str) -> Credentials {
    let read = |extension| files::read(&pki.join(format!("{name}.{extension}"))).unwrap();
    Credentials::from_pem(&read("pem"), &read("key")).unwrap()
}

pub fn authority() -> TempDir {
    let dir = TempDir::new().unwrap();
    pki::init(dir.path(), &["127.0.0.1".to_owned(), "hook.test".to_owned()]).unwrap();
    dir
}

/// A database, a CA and a portal, on which relays can be started.
pub struct Site {
    pub pki: TempDir,
    pub portal: Portal,
    pub config: Config,
}

impl Site {
    pub async fn new() -> Self {
        let pki = authority();
        let portal = Portal::start(pki.path()).await;
        let config = Config {
            mesh: mesh::Config::default(),
            database: store::Config::new(postgres().await, store::Sealer::generate_key().unwrap()),
            // No sweep comes in time to cover for a wake-up that went missing.
            reconcile: reconcile::Config { sweep: Duration::from_secs(600), ..Default::default() },
            delivery: DeliveryConfig {
                first_backoff: Some(Duration::from_millis(5)),
                max_backoff: Some(Duration::from_millis(20)),
                probe_every: Duration::from_secs(600),
            },
            destinations: DestinationsConfig {
                networks: vec!["127.0.0.1/32".parse().unwrap()],
                public: false,
                ca_file: Some(pki.path().join("ca.pem")),
            },
            intake: None,
            smtp: None,
            portal: Some(PortalConfig {
                base_url: portal.url.parse().unwrap(),
                token: "opensesame".into(),
                webhook_secret: SECRET.into(),
                ca_file: None,
                certificate: None,
                key: None,
                first_backoff: Some(Duration::from_millis(5)),
                max_backoff: Some(Duration::from_millis(20)),
                operator_alerts: false,
            }),
        };
        Self { pki, portal, config }
    }

    pub fn settings(&mut self) -> &mut PortalConfig {
        self.config.portal.as_mut().unwrap()
    }

    pub async fn subscriber(&self) -> Portal {
        Portal::asking(ClientCertificate::Optional, self.pki.path()).await
    }

    /// A relay that takes events in, and sends none.
    pub async fn connect(&self) -> anyhow::Result<Relay> {
        let pki = self.pki.path();
        Relay::connect(&self.config, &roots(pki), &credentials(pki, "alert-relay")).await
    }

    /// A relay that sends until the guard is dropped.
    pub async fn start(&self) -> (Relay, DropGuard) {
        let (relay, shutdown) = (self.connect().await.unwrap(), CancellationToken::new());
        tokio::spawn(relay.clone().run(self.config.reconcile, shutdown.clone()));
        (relay, shutdown.drop_guard())
    }
}

/// The `node.active` and `node.released` of a new node.
pub fn life(tenant_id: &str) -> (Event, Event) {
    let node_id = String::from(NodeId::generate());
    let event = |kind: &str, state: NodeState, version| {
        let node = Node { node_id: node_id.clone(), state: state.into(), ..Node::default() };
        Event {
            event_id: EventId::generate().into(),
            r#type: kind.into(),
            time: Some(proto::time::encode(time::now())),
            source: "baremetal-manager".into(),
            tenant_id: tenant_id.into(),
            project_id: "vision".into(),
            resource_id: node_id.clone(),
            resource_version: version,
            correlation_id: "order-17".into(),
            traceparent: TRACEPARENT.into(),
            data: Some(Any::from_msg(&node).unwrap()),
        }
    };
    (event("node.active", NodeState::Active, 5), event("node.released", NodeState::Released, 12))
}

pub async fn deliver(relay: &Relay, events: &[&Event]) {
    let events = events.iter().copied().cloned().collect();
    relay.deliver(Request::new(DeliverRequest { events })).await.unwrap();
}

/// A platform operator, whose request may name the tenant "acme".
pub fn operator() -> UserCall {
    caller(Authority { roles: [Role::PlatformSuperAdmin].into(), ..Default::default() })
}

pub fn admin(tenant_id: &str) -> UserCall {
    caller(Authority {
        tenant_id: tenant_id.parse().ok(),
        roles: [Role::TenantAdministrator].into(),
        ..Default::default()
    })
}

/// Of a project of "acme".
pub fn member(project_id: &str) -> UserCall {
    let projects = [(project_id.parse().unwrap(), [Role::CellAdministrator].into())].into();
    caller(Authority { tenant_id: "acme".parse().ok(), projects, ..Default::default() })
}

fn caller(authority: Authority) -> UserCall {
    let (tenant_id, timezone, project_id) = ("acme".parse().unwrap(), Tz::UTC, None);
    let named =
        TenantFacts { tenant_id, active: true, timezone, project_id, project_deleted: false };
    let passport = Passport::unsigned(authority, Some(named));
    UserCall { grant: passport.grant(Permission::DeliveriesManage).unwrap(), repeat_key: None }
}

pub fn answer<M>(reply: mesh::Reply<M>) -> domain::Result<M> {
    Ok(reply?.into_inner())
}

/// To every event.
pub fn hook(url: &str) -> SubscribeRequest {
    SubscribeRequest { url: url.into(), event_types: vec!["*".into()], ..Default::default() }
}

pub async fn subscribe(
    relay: &Relay,
    call: UserCall,
    request: SubscribeRequest,
) -> domain::Result<SubscriptionSecret> {
    answer(relay.subscribe(call.join(request)).await)
}

/// To a route of the intake.
pub async fn post(relay: &Relay, path: &str, body: impl Into<Body>) -> (u16, String) {
    let response = relay
        .intake()
        .oneshot(axum::http::Request::post(path).body(body.into()).unwrap())
        .await
        .unwrap();
    let status = response.status().as_u16();
    (
        status,
        String::from_utf8_lossy(&to_bytes(response.into_body(), usize::MAX).await.unwrap()).into(),
    )
}

/// As Prometheus would.
pub async fn raise(relay: &Relay, alerts: Value) {
    let (status, receipt) = post(relay, "/api/v2/alerts", alerts.to_string()).await;
    assert!(status == 200 && receipt.contains(r#""rejected":[]"#), "{receipt}");
}

pub async fn list(relay: &Relay, request: ListDeadLettersRequest) -> ListDeadLettersResponse {
    relay.list_dead_letters(operator().join(request)).await.unwrap().into_inner()
}

/// Waits until the queue holds exactly `count` letters.
pub async fn dead(relay: &Relay, count: usize) -> Vec<DeadLetter> {
    eventually("dead letters", || async {
        Some(list(relay, Default::default()).await.items).filter(|items| items.len() == count)
    })
    .await
}
