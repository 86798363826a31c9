use domain::{EndpointId, Error, ProjectId, Result, Scope, Service, TenantId, time::Time};
use proto::{
    events::v1::{Audience, Severity},
    relay::v1::{self as api, SubscriptionState},
};
use reconcile::{Record, Resource};
use serde::{Deserialize, Serialize};
use store::{Sealed, Sealer};
use url::Url;

use super::{Received, Types, numbered};

/// Somewhere that events go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub id: EndpointId,
    /// `None` for a route of the portal, which the settings describe.
    pub subscription: Option<Subscription>,
    /// When one of its dead letters is tried next.
    pub probe_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortalRoute {
    StateChange,
    Alerts,
    Clusters,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    /// `None` for the platform's own.
    pub tenant_id: Option<TenantId>,
    pub project_id: Option<ProjectId>,
    pub types: Types,
    #[serde(with = "numbered")]
    pub min_severity: Severity,
    #[serde(with = "numbered")]
    pub audience: Audience,
    pub description: String,
    /// A [`Target`].
    pub target: Sealed,
    pub by_mail: bool,
    pub disabled: bool,
}

/// It holds secrets, so it is stored sealed and has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub enum Target {
    Webhook(Box<WebhookTarget>),
    Mailbox(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct WebhookTarget {
    pub url: Url,
    pub secret: String,
    /// The secret before the latest rotation, and until when it signs too.
    pub former_secret: Option<(String, Time)>,
    pub bearer_token: Option<String>,
    /// A certificate chain and its key, in PEM.
    pub identity: Option<String>,
    pub ca_certificate: Option<String>,
}

impl PortalRoute {
    pub const ALL: [Self; 3] = [Self::StateChange, Self::Alerts, Self::Clusters];

    pub fn id(self) -> &'static str {
        match self {
            Self::StateChange => "portal-state-change",
            Self::Alerts => "portal-alerts",
            Self::Clusters => "portal-clusters",
        }
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::StateChange => "/ccp/webhooks/baremetal/state-change",
            Self::Alerts => "/ccp/webhooks/alerts",
            Self::Clusters => "/api/orbiter/clusters/register",
        }
    }

    pub fn wants(self, event: &Received, operator_alerts: bool) -> bool {
        let types: &[&str] = match self {
            Self::StateChange => &["node.active", "node.failed", "node.released"],
            Self::Alerts => &[
                "alert.firing",
                "alert.resolved",
                "quota.exceeded",
                "balance.credited",
                "statement.closed",
            ],
            Self::Clusters => &["cluster.registered", "cluster.updated", "cluster.deregistered"],
        };
        let is_its_business = match event.audience {
            Audience::Dashboard => false,
            Audience::Operators => operator_alerts || event.source != Service::AlertRelay,
            _ => true,
        };
        is_its_business && types.contains(&event.raw.r#type.as_str())
    }
}

impl Subscription {
    pub fn wants(&self, event: &Received) -> bool {
        let is_for_its_side = match (self.audience, event.audience) {
            (_, Audience::Dashboard) => false,
            (Audience::Both, _) | (_, Audience::Both) => true,
            (own, meant) => own == meant,
        };
        let may_see = match (&self.tenant_id, &self.project_id) {
            (None, _) => true,
            (Some(_), None) => event.for_tenant() && event.tenant_id == self.tenant_id,
            (Some(_), Some(_)) => {
                event.for_project()
                    && (&event.tenant_id, &event.project_id) == (&self.tenant_id, &self.project_id)
            }
        };
        !self.disabled
            && may_see
            && is_for_its_side
            && self.types.include(&event.raw.r#type)
            && event.severity.is_none_or(|severity| severity >= self.min_severity)
    }

    pub fn is_within(&self, scope: &Scope) -> bool {
        scope.tenant_id().is_none_or(|own| self.tenant_id.as_ref() == Some(own))
            && match &self.project_id {
                Some(project_id) => scope.reaches_project(project_id),
                None => scope.project_ids().is_none(),
            }
    }
}

impl Target {
    pub fn seal(&self, sealer: &Sealer, id: &EndpointId) -> Result<Sealed> {
        sealer.seal(id.as_str(), &serde_json::to_vec(self).map_err(Error::internal)?)
    }

    pub fn open(sealer: &Sealer, id: &EndpointId, sealed: &Sealed) -> Result<Self> {
        let text = sealer.open(id.as_str(), sealed)?;
        serde_json::from_slice(&text)
            .map_err(|_| Error::internal("a subscription's target is unreadable"))
    }
}

impl Endpoint {
    pub fn new(id: EndpointId, subscription: Option<Subscription>) -> Self {
        Self { id, subscription, probe_at: None }
    }

    pub fn subscribed(&self) -> Result<&Subscription> {
        self.subscription.as_ref().ok_or_else(|| Error::not_found("subscription", &self.id))
    }

    pub fn is_mailbox(&self) -> bool {
        self.subscription.as_ref().is_some_and(|subscription| subscription.by_mail)
    }

    pub fn is_disabled(&self) -> bool {
        self.subscription.as_ref().is_some_and(|subscription| subscription.disabled)
    }

    /// The portal's routes are never disabled.
    pub fn set_disabled(&mut self, disabled: bool) {
        if let Some(subscription) = &mut self.subscription {
            subscription.disabled = disabled;
        }
    }

    pub fn view(record: &Record<Self>, sealer: &Sealer) -> Result<api::Subscription> {
        let (id, own) = (&record.resource.id, record.resource.subscribed()?.clone());
        let state =
            if own.disabled { SubscriptionState::Disabled } else { SubscriptionState::Active };
        let plain = api::Subscription {
            subscription_id: id.to_string(),
            tenant_id: own.tenant_id.map(String::from).unwrap_or_default(),
            project_id: own.project_id.map(String::from).unwrap_or_default(),
            event_types: own.types.patterns(),
            min_severity: own.min_severity.into(),
            audience: own.audience.into(),
            description: own.description,
            state: state.into(),
            created_at: Some(proto::time::encode(record.progress.created_at)),
            ..Default::default()
        };
        Ok(match Target::open(sealer, id, &own.target)? {
            Target::Mailbox(email) => api::Subscription { email, ..plain },
            Target::Webhook(hook) => api::Subscription {
                url_origin: hook.url.origin().ascii_serialization(),
                has_bearer_token: hook.bearer_token.is_some(),
                has_client_certificate: hook.identity.is_some(),
                ..plain
            },
        })
    }
}

impl Resource for Endpoint {
    const KIND: &'static str = "endpoints";
    const SERVICE: Service = Service::AlertRelay;
    const PHASES: &'static [&'static str] = &["SENDING"];

    type Id = EndpointId;

    fn id(&self) -> &EndpointId {
        &self.id
    }

    fn phase(&self) -> &'static str {
        "SENDING"
    }

    fn share(&self) -> Option<&TenantId> {
        self.subscription.as_ref()?.tenant_id.as_ref()
    }
}
