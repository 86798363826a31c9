//! Checks a new subscription before anything is stored.

use domain::{EndpointId, Error, Grant, Result, Scope};
use proto::{
    events::v1::{Audience, Severity},
    relay::v1::SubscribeRequest,
};
use store::Sealer;
use url::Url;

use crate::{
    drivers::new_secret,
    model::{Endpoint, Subscription, Target, Types, WebhookTarget, one_line},
};

const MAX_URL: usize = 2048;
const MAX_TOKEN: usize = 4096;
const MAX_PEM: usize = 32 << 10;
const MAX_DESCRIPTION: usize = 200;

pub fn endpoint(
    grant: &Grant,
    request: &SubscribeRequest,
    sealer: &Sealer,
) -> Result<(Endpoint, Target)> {
    let (tenant_id, project_id) = match grant.within(&request.tenant_id, &request.project_id)? {
        Scope::Platform => (None, None),
        Scope::Tenant(tenant_id) => (Some(tenant_id), None),
        Scope::Project(owner) => (Some(owner.tenant_id), Some(owner.project_id)),
        Scope::Projects(..) => {
            return Err(Error::invalid(
                "project_id",
                "is required of a caller in several projects",
            ));
        }
    };
    let audience = match (request.audience(), &tenant_id) {
        (Audience::Unspecified | Audience::Tenant, Some(_)) => Audience::Tenant,
        (_, Some(_)) => {
            return Err(Error::invalid("audience", "must be TENANT in a tenant's subscription"));
        }
        (Audience::Dashboard, None) => {
            return Err(Error::invalid("audience", "must be OPERATORS, TENANT or BOTH"));
        }
        (Audience::Unspecified, None) => Audience::Both,
        (named, None) => named,
    };
    let description = one_line(&request.description, usize::MAX);
    if description.chars().count() > MAX_DESCRIPTION {
        return Err(Error::invalid(
            "description",
            format!("may have at most {MAX_DESCRIPTION} characters"),
        ));
    }
    let (id, target) = (EndpointId::generate(), target(request)?);
    let subscription = Subscription {
        tenant_id,
        project_id,
        types: Types::parse("event_types", &request.event_types, "alert.*")?,
        min_severity: request.min_severity().max(Severity::Info),
        audience,
        description,
        target: target.seal(sealer, &id)?,
        by_mail: matches!(target, Target::Mailbox(_)),
        disabled: false,
    };
    Ok((Endpoint::new(id, Some(subscription)), target))
}

fn target(request: &SubscribeRequest) -> Result<Target> {
    let bearer_token = text("bearer_token", &request.bearer_token, MAX_TOKEN)?;
    let ca_certificate = text("ca_certificate", &request.ca_certificate, MAX_PEM)?;
    let identity = identity(request)?;
    match (text("url", &request.url, MAX_URL)?, text("email", &request.email, 254)?) {
        (Some(text), None) => {
            let (url, secret) = (url(&text)?, new_secret()?);
            let hook = WebhookTarget {
                url,
                secret,
                former_secret: None,
                bearer_token,
                identity,
                ca_certificate,
            };
            Ok(Target::Webhook(hook.into()))
        }
        (None, Some(_)) if bearer_token.or(ca_certificate).or(identity).is_some() => {
            Err(Error::invalid("email", "takes no token or certificate"))
        }
        (None, Some(address)) => Ok(Target::Mailbox(address)),
        _ => Err(Error::invalid("url", "give either this or email")),
    }
}

/// Without what a file or a terminal puts around it. An error never quotes it.
fn text(field: &str, text: &str, max_bytes: usize) -> Result<Option<String>> {
    match domain::text::trim(text) {
        "" => Ok(None),
        text if text.len() <= max_bytes => Ok(Some(text.to_owned())),
        _ => Err(Error::invalid(field, format!("may have at most {max_bytes} bytes"))),
    }
}

fn url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "https");
    let url = url.ok_or_else(|| Error::invalid("url", "must be an https:// URL"))?;
    if url.username().is_empty() && url.password().is_none() {
        Ok(url)
    } else {
        Err(Error::invalid("url", "must have no user or password; use bearer_token"))
    }
}

fn identity(request: &SubscribeRequest) -> Result<Option<String>> {
    let chain = text("client_certificate", &request.client_certificate, MAX_PEM)?;
    match (chain, text("client_key", &request.client_key, MAX_PEM)?) {
        (None, None) => Ok(None),
        (Some(chain), Some(key)) => match pki::Credentials::from_pem(&chain, &key) {
            Ok(pair) => Ok(Some(format!("{}\n{key}\n", pair.chain()))),
            Err(problem) => Err(Error::invalid("client_certificate", problem)),
        },
        _ => Err(Error::invalid("client_certificate", "goes together with client_key")),
    }
}
