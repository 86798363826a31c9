//! The routes that a site calls itself.

use axum::{
    Extension, Json,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
};
use domain::Error;
use mesh::Peer;
use secrecy::ExposeSecret;
use serde_json::json;

use super::{
    Answer, Refusal, Shared,
    input::{Fields, UuidInPath, site_id},
};
use crate::{
    model::{Health, Otp},
    sites::Granted,
};

pub(super) async fn redeem(State(front): Shared, peer: Extension<Peer>, body: Body) -> Answer {
    let fields = Fields::read(&front, body, &["siteuuid", "otp", "csr"]).await?;
    let (id, otp) = (fields.site_id()?, Otp::presented(fields.required("otp")?));
    let granted = front.sites.redeem(&peer, &id, &otp, fields.signing_request()?.as_ref()).await;
    Ok(granted.map_err(Refusal::of("RedeemOtp", Some(&id)))?.into_response())
}

pub(super) async fn register(
    State(front): Shared,
    peer: Extension<Peer>,
    path: UuidInPath,
) -> Answer {
    let id = site_id(path)?;
    front.sites.register(&peer, &id).await.map_err(Refusal::of("RegisterSite", Some(&id)))?;
    Ok(().into_response())
}

pub(super) async fn renew(
    State(front): Shared,
    peer: Extension<Peer>,
    path: UuidInPath,
    body: Body,
) -> Answer {
    let (id, request) =
        (site_id(path)?, Fields::read(&front, body, &["csr"]).await?.signing_request()?);
    let granted = front.sites.renew(&peer, &id, request.as_ref()).await;
    Ok(granted.map_err(Refusal::of("RenewSiteCertificate", Some(&id)))?.into_response())
}

pub(super) async fn heartbeat(
    State(front): Shared,
    peer: Extension<Peer>,
    path: UuidInPath,
    body: Body,
) -> Answer {
    let (id, fields) = (site_id(path)?, Fields::read(&front, body, &["controlplanestatus"]).await?);
    let health = match fields.text("controlplanestatus")? {
        "" => Health::Healthy,
        said => (said.parse().ok().filter(|it| matches!(it, Health::Healthy | Health::Degraded)))
            .ok_or_else(|| {
            Error::invalid("controlplanestatus", "must be Healthy or Degraded")
        })?,
    };
    let sites = &front.sites;
    sites.heartbeat(&peer, &id, health).await.map_err(Refusal::of("SiteHeartbeat", Some(&id)))?;
    let (roots, seconds) = (sites.certifier.roots.to_pem(), sites.settings.heartbeat.as_secs());
    Ok(Json(json!({"cacertificate": roots, "heartbeatseconds": seconds})).into_response())
}

impl IntoResponse for Granted {
    fn into_response(self) -> Response {
        let mut body = json!({"certificate": self.chain, "cacertificate": self.roots});
        if let Some(key) = self.key {
            body["key"] = key.expose_secret().into();
        }
        Json(body).into_response()
    }
}
