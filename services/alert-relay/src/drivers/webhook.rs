//! One attempt over HTTPS.

use std::time::Duration;

use domain::time;
use mesh::{context::Origin, headers, outside::retry_after};
use pki::{Credentials, Roots};
use reqwest::{
    Client,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue},
    redirect,
};
use serde_json::Value;
use url::Url;

use super::signature::SigningKey;
use crate::model::Delivery;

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
    form: Form,
    client: Client,
    url: Url,
    authorization: HeaderValue,
    key: SigningKey,
}

/// Why an attempt failed. It never quotes the reply's body, which could echo the token.
#[derive(Debug)]
pub struct Refusal {
    pub reason: String,
    pub retry_after: Option<Duration>,
}

impl Webhook {
    pub fn new(
        (url, form): (Url, Form),
        authorization: HeaderValue,
        key: SigningKey,
        roots: &Roots,
        credentials: &Credentials,
    ) -> anyhow::Result<Self> {
        let client = Client::builder()
            .tls_backend_preconfigured(pki::tls::client_config(roots, Some(credentials))?)
            // The token and the tenant's data go to the configured address, and nowhere else.
            .redirect(redirect::Policy::none())
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(TIMEOUT)
            .build()?;
        Ok(Self { form, client, url, authorization, key })
    }

    /// Signs with the present time, since receivers reject an old one.
    pub async fn send(&self, delivery: &Delivery) -> Result<(), Refusal> {
        let Delivery { event_id, body, origin, .. } = delivery;
        let (media_type, body) = self.form.of(body);
        let timestamp = time::now().timestamp();
        let mut request = (self.client.post(self.url.clone()))
            .header(AUTHORIZATION, self.authorization.clone())
            .header(CONTENT_TYPE, media_type)
            .header(headers::CORRELATION_ID, origin.correlation_id.as_str())
            .header("webhook-id", event_id.as_str())
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", self.key.sign(event_id, timestamp, &body))
            .body(body);
        let traceparent = Origin::current().traceparent;
        if !traceparent.is_empty() {
            request = request.header(headers::TRACEPARENT, traceparent);
        }
        match request.send().await {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(Refusal {
                reason: format!("the endpoint answered {}", response.status()),
                retry_after: retry_after(response.headers()),
            }),
            Err(error) => {
                Err(Refusal { reason: domain::chain(&error.without_url()), retry_after: None })
            }
        }
    }
}
