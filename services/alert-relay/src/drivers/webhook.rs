//! One attempt over HTTPS.

use std::time::Duration;

use anyhow::ensure;
use domain::{Error, time};
use mesh::{
    context::Origin,
    headers,
    outside::retry_after,
    production::{Screen, Unanswered},
};
use reqwest::{
    Certificate, Client, ClientBuilder, Identity, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue},
    redirect,
};
use serde_json::Value;
use url::Url;

use super::{destinations::Destinations, signature::Signer};
use crate::model::{Letter, Refusal, WebhookTarget};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(15);

/// What is sent of an event.
#[derive(Clone, Copy)]
pub enum Form {
    CloudEvent,
    /// Its data alone, for a route that is no webhook.
    Data,
}

impl Form {
    /// The media type and the body.
    fn of(self, cloud_event: &[u8]) -> (&'static str, Vec<u8>) {
        match self {
            Self::CloudEvent => ("application/cloudevents+json", cloud_event.to_vec()),
            Self::Data => {
                let event: Value = serde_json::from_slice(cloud_event).unwrap_or_default();
                ("application/json", event["data"].to_string().into_bytes())
            }
        }
    }
}

pub struct Webhook {
    pub form: Form,
    pub client: Client,
    pub url: Url,
    pub authorization: Option<HeaderValue>,
    pub signer: Signer,
    /// Only for the portal, which the simulator plays too.
    pub screen: Option<Screen>,
}

/// The token and the tenant's data go to the given address, and nowhere else.
pub fn client() -> ClientBuilder {
    Client::builder()
        .redirect(redirect::Policy::none())
        .no_proxy()
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(TIMEOUT)
}

pub fn bearer(token: &str) -> anyhow::Result<HeaderValue> {
    let printable = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(printable, "must be ASCII text without spaces");
    let mut value = HeaderValue::try_from(format!("Bearer {token}"))?;
    value.set_sensitive(true);
    Ok(value)
}

impl Webhook {
    /// It never shows the service's own certificate, which would open our other listeners to it.
    pub fn subscribed(target: &WebhookTarget, destinations: &Destinations) -> domain::Result<Self> {
        destinations.check_literal(&target.url)?;
        let mut client = client().https_only(true).dns_resolver(destinations.clone());
        client = match &target.ca_certificate {
            Some(pem) => {
                let roots = pki::Roots::from_pem(pem)
                    .ok()
                    .and_then(|_| Certificate::from_pem_bundle(pem.as_bytes()).ok());
                client.tls_certs_only(roots.ok_or_else(|| {
                    Error::invalid("ca_certificate", "is not a certificate in PEM")
                })?)
            }
            None => client.tls_certs_merge(destinations.authorities.clone()),
        };
        if let Some(pem) = &target.identity {
            let unreadable =
                |_| Error::invalid("client_certificate", "is not a certificate and key in PEM");
            client = client.identity(Identity::from_pem(pem.as_bytes()).map_err(unreadable)?);
        }
        let authorization = target.bearer_token.as_deref().map(bearer).transpose();
        Ok(Self {
            form: Form::CloudEvent,
            client: client.build().map_err(Error::internal)?,
            url: target.url.clone(),
            authorization: authorization
                .map_err(|problem| Error::invalid("bearer_token", problem))?,
            signer: Signer::new(&target.secret, target.former_secret.as_ref())
                .map_err(Error::internal)?,
            screen: None,
        })
    }

    /// Signs with the present time, since receivers reject an old one.
    pub async fn send(
        &self,
        Letter { event_id, body, origin, .. }: &Letter,
    ) -> Result<(), Refusal> {
        let ((media_type, body), now) = (self.form.of(body), time::now());
        let mut request = (self.client.post(self.url.clone()))
            .header(CONTENT_TYPE, media_type)
            .header(headers::CORRELATION_ID, origin.correlation_id.as_str())
            .header("webhook-id", event_id.as_str())
            .header("webhook-timestamp", now.timestamp())
            .header("webhook-signature", self.signer.sign(event_id, now, &body))
            .body(body);
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let traceparent = Origin::current().traceparent;
        if !traceparent.is_empty() {
            request = request.header(headers::TRACEPARENT, traceparent);
        }
        let sending = async {
            match &self.screen {
                Some(screen) => screen.execute(&self.client, request.build()?).await,
                None => Ok(request.send().await?),
            }
        };
        match sending.await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(Refusal {
                reason: format!("the endpoint answered {}", response.status()),
                retry_after: retry_after(response.headers()),
                gone: response.status() == StatusCode::GONE,
            }),
            Err(Unanswered::Transport(error)) => {
                Err(Refusal::new(domain::chain(&error.without_url())))
            }
            Err(Unanswered::Simulator) => {
                Err(Refusal::new(mesh::production::refusal("the portal").detail))
            }
        }
    }
}
