//! The `/v1/pki` routes: roots for anyone, and certificates for outside programs.

use std::time::Duration;

use axum::{Extension, body::Body, extract::State, response::IntoResponse};
use domain::{Code, Error, Identity, Result};
use http::header::CONTENT_TYPE;
use mesh::Peer;
use pki::{Leaf, Profile};
use proto::{auth::v1::AuditKind, site::v1::CertificateKind};

use super::{Answer, Front, Refusal, Shared, input::Fields};
use crate::{
    config::{Compatibility, names_a_service},
    drivers::KeyKind,
    model::is_host,
    sites::{Granted, Order, Standing},
};

const PEM: [(http::HeaderName, &str); 1] = [(CONTENT_TYPE, "application/x-pem-file")];

pub(super) async fn issuer_roots(State(front): Shared) -> impl IntoResponse {
    (PEM, front.sites.certifier.roots.to_pem())
}

pub(super) async fn internal_roots(State(front): Shared) -> impl IntoResponse {
    (PEM, front.sites.ca.bundle())
}

/// For the portal and other clients of the internal CA, also just after their certificate's expiry.
pub(super) async fn renew(State(front): Shared, peer: Extension<Peer>, body: Body) -> Answer {
    const ACTION: &str = "RenewClientCertificate";
    let sites = &front.sites;
    let present = recorded_client(&front, &peer).await.map_err(Refusal::of(ACTION, None))?;
    let request = Fields::read(&front, body, &["csr"]).await?.signing_request()?;
    let request = request.ok_or_else(|| Error::invalid("csr", "is required"))?;
    sites.renewals.admit(present.subject.clone())?;
    let target = ("certificate_id", &*present.fingerprint.to_string());
    let chain = sites
        .audited((AuditKind::Change, ACTION), &peer, target, sites.ca.renew(present, &request))
        .await?;
    Ok(Granted { chain, key: None, roots: sites.ca.bundle() }.into_response())
}

async fn recorded_client<'a>(front: &Front, peer: &'a Peer) -> Result<&'a Leaf> {
    let kind = front.sites.recorded_certificate(peer).await?.map(|recorded| recorded.kind());
    match (kind, &peer.certificate) {
        (Some(CertificateKind::Portal | CertificateKind::Client), Some(leaf)) => Ok(leaf),
        (Some(_), _) => Err(Error::forbidden("only the portal and other clients renew here")),
        (None, _) => Err(Error::forbidden(
            "the certificate is not in the inventory; POST /api/pki/certificates enters it",
        )),
    }
}

/// What it issues has a DNS name and no identity, so no listener of ours takes it for a member.
pub(super) async fn cloud_certificate(
    State(front): Shared,
    peer: Extension<Peer>,
    body: Body,
) -> Answer {
    const ACTION: &str = "IssueCloudCertificate";
    let sites = &front.sites;
    let caller = configured_caller(&front, &peer).await.map_err(Refusal::of(ACTION, None))?;
    let fields = Fields::read(&front, body, &["name", "app", "ttl"]).await?;
    let (name, app) = (fields.required("name")?.trim(), fields.text("app")?.trim());
    let host = host_name(&sites.compatibility, name, app).map_err(Refusal::of(ACTION, None))?;
    // Those who read no SPIFFE id would take it for the site, and deleting the site would not end it.
    if sites.is_a_sites_name(&host).await? {
        return Err(Refusal::of(ACTION, None)(Error::forbidden(format!(
            "{host} is a site's name"
        ))));
    }
    let (profile, longest) = match name.eq_ignore_ascii_case("client") {
        true => (Profile::NamedClient(None, host.clone()), sites.ca.lifetimes.site),
        false => (Profile::Server(vec![host.clone()]), sites.ca.lifetimes.server),
    };
    let lifetime = match fields.number("ttl")? {
        0 => longest,
        hours => Duration::from_hours(hours.into()).min(longest),
    };
    let standing = Standing::Alone(CertificateKind::Other);
    let order = Order {
        profile,
        request: None,
        key_kind: KeyKind::Rsa,
        lifetime,
        requested_by: caller,
        standing,
    };
    let granted = sites.audited(
        (AuditKind::Secret, ACTION),
        &peer,
        ("name", &host),
        sites.certifier.certify(order),
    );
    Ok(granted.await?.into_response())
}

async fn configured_caller<'a>(front: &'a Front, peer: &Peer) -> Result<&'a str> {
    let kind = front.sites.recorded_certificate(peer).await?.map(|recorded| recorded.kind());
    let leaf = peer.certificate.as_ref().filter(|leaf| !leaf.has_expired());
    let leaf =
        leaf.ok_or_else(|| Error::new(Code::Unauthenticated, "the certificate has expired"))?;
    let names = match (&leaf.identity, kind) {
        // Only the inventory shows that an identity came from us, and not from an outside CA.
        (Some(client @ Identity::Client(_)), Some(CertificateKind::Client)) => {
            vec![client.to_string()]
        }
        (None, None | Some(CertificateKind::Other)) => leaf.hosts.clone(),
        _ => Vec::new(),
    };
    let mut callers = front.sites.compatibility.callers.iter();
    let caller = callers.find(|caller| names.iter().any(|name| name.eq_ignore_ascii_case(caller)));
    Ok(caller
        .ok_or_else(|| Error::forbidden("the certificate is not among `compatibility.callers`"))?)
}

/// `[app.]name`, under the base domain unless the settings allow it as it is.
fn host_name(settings: &Compatibility, name: &str, app: &str) -> Result<String> {
    let asked =
        if app.is_empty() { name.to_owned() } else { format!("{app}.{name}") }.to_ascii_lowercase();
    let base = format!(".{}", settings.base_domain.to_ascii_lowercase());
    let as_it_is = asked.ends_with(&base)
        || settings.server_names.iter().any(|it| it.eq_ignore_ascii_case(&asked));
    let host = if as_it_is { asked.clone() } else { format!("{asked}{base}") };
    if !is_host(&host) {
        return Err(Error::invalid("name", "must make a DNS name, together with app"));
    }
    if names_a_service(&asked)
        || settings.callers.iter().any(|it| it.eq_ignore_ascii_case(&host))
            && name.eq_ignore_ascii_case("client")
    {
        return Err(Error::forbidden(format!("{asked} is the name of a service or of a caller")));
    }
    Ok(host)
}
