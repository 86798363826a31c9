//! The administrators' routes: a token for a passport, then the RPC.

use std::time::Duration;

use axum::{
    Json,
    body::Body,
    extract::{FromRequestParts, State},
    response::IntoResponse,
};
use chrono::SecondsFormat;
use domain::{Error, Result, time::Time};
use http::{StatusCode, request::Parts};
use mesh::{LocalChannel, Peer, headers, rest, revocations::is_stale_refusal};
use proto::{
    auth::v1::ExchangeTokenRequest,
    site::v1::{self as api, BootstrapState, site_service_client::SiteServiceClient},
};
use serde_json::{Map, Value, json};
use strum::VariantArray;
use tonic::{Request, Response, Status};

use super::{
    Answer, Front, Refusal, Shared,
    input::{Fields, UuidInPath, site_id},
};
use crate::model::{self, Health};

/// The pauses before each new passport, when we have heard of a revocation before its replica.
const RENEWALS: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(400)];

/// A caller whose token orbiter-auth has accepted. What it may do is the guard's to say.
pub(super) struct Admin {
    application: ExchangeTokenRequest,
    passport: String,
    head: Parts,
}

impl FromRequestParts<std::sync::Arc<Front>> for Admin {
    type Rejection = Refusal;

    async fn from_request_parts(
        head: &mut Parts,
        front: &std::sync::Arc<Front>,
    ) -> Result<Self, Refusal> {
        let token = rest::bearer_token(&head.headers).map_err(Refusal::of("ManageSites", None))?;
        let source_address = head.extensions.get().map(Peer::source_address).unwrap_or_default();
        let application =
            ExchangeTokenRequest { token: token.to_owned(), source_address, ..Default::default() };
        Ok(Self { passport: exchange(front, &application).await?, application, head: head.clone() })
    }
}

impl Admin {
    async fn call<M: Clone, R, F>(
        mut self,
        front: &Front,
        message: M,
        rpc: impl Fn(SiteServiceClient<LocalChannel>, Request<M>) -> F,
    ) -> Result<Response<R>>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let mut renewals = RENEWALS.into_iter();
        loop {
            match rpc(front.handlers.clone(), self.request(message.clone())?)
                .await
                .map_err(Error::from)
            {
                Err(error) if is_stale_refusal(&error) => {
                    let busy =
                        || Error::unavailable("the caller's access keeps changing; try again");
                    tokio::time::sleep(renewals.next().ok_or_else(busy)?).await;
                    self.passport = exchange(front, &self.application).await?;
                }
                answer => return answer.map_err(in_our_names),
            }
        }
    }

    fn request<M>(&self, message: M) -> Result<Request<M>> {
        let mut request = Request::new(message);
        let key = rest::idempotency_key(&self.head.headers)?;
        let always = [
            (headers::PASSPORT, &*self.passport),
            (headers::SOURCE_ADDRESS, &self.application.source_address),
            (headers::REQUEST_PATH, self.head.uri.path()),
        ];
        for (name, value) in
            always.into_iter().chain(key.as_deref().map(|key| (headers::IDEMPOTENCY_KEY, key)))
        {
            request.metadata_mut().insert(name, value.parse().map_err(Error::internal)?);
        }
        Ok(request)
    }
}

async fn exchange(front: &Front, application: &ExchangeTokenRequest) -> Result<String> {
    Ok(front.auth.clone().exchange_token(application.clone()).await?.into_inner().passport)
}

pub(super) async fn create(State(front): Shared, admin: Admin, body: Body) -> Answer {
    let fields = Fields::read(&front, body, &["siteuuid", "name", "provider", "fcorg"]).await?;
    let message = api::CreateSiteRequest {
        site_id: fields.site_id()?.into(),
        name: fields.text("name")?.into(),
        provider: fields.text("provider")?.into(),
        fc_org: fields.text("fcorg")?.into(),
    };
    let created =
        admin.call(&front, message, |mut rpc, it| async move { rpc.create_site(it).await }).await?;
    let status =
        if front.sites.compatibility.enabled { StatusCode::OK } else { StatusCode::CREATED };
    Ok((status, answer(&front, created)).into_response())
}

pub(super) async fn get(State(front): Shared, admin: Admin, path: UuidInPath) -> Answer {
    let message = api::GetSiteRequest { site_id: site_id(path)?.into() };
    Ok(answer(
        &front,
        admin.call(&front, message, |mut rpc, it| async move { rpc.get_site(it).await }).await?,
    ))
}

pub(super) async fn list(State(front): Shared, admin: Admin) -> Answer {
    let known = ["provider", "state", "bootstrapstate", "page_size", "page_token"];
    let query = Fields::from_query(&front, admin.head.uri.query(), &known)?;
    let state =
        [query.text("state")?, query.text("bootstrapstate")?].into_iter().find(|it| !it.is_empty());
    let message = api::ListSitesRequest {
        provider: query.text("provider")?.into(),
        state: state.map(read_state).transpose()?.unwrap_or_default().into(),
        page_size: query.number("page_size")?,
        page_token: query.text("page_token")?.into(),
    };
    let page = admin
        .call(&front, message, |mut rpc, it| async move { rpc.list_sites(it).await })
        .await?
        .into_inner();
    let items: Vec<_> = page.items.iter().map(|site| render(&front, site)).collect();
    Ok(Json(json!({"items": items, "next_page_token": page.next_page_token})).into_response())
}

pub(super) async fn roll(State(front): Shared, admin: Admin, path: UuidInPath) -> Answer {
    let message = api::RollSiteRequest { site_id: site_id(path)?.into() };
    let rolled =
        admin.call(&front, message, |mut rpc, it| async move { rpc.roll_site(it).await }).await?;
    Ok(if front.sites.compatibility.enabled { ().into_response() } else { answer(&front, rolled) })
}

pub(super) async fn delete(State(front): Shared, admin: Admin, path: UuidInPath) -> Answer {
    let message = api::DeleteSiteRequest { site_id: site_id(path)?.into() };
    admin.call(&front, message, |mut rpc, it| async move { rpc.delete_site(it).await }).await?;
    Ok(().into_response())
}

fn read_state(text: &str) -> Result<BootstrapState> {
    let state = text.replace('_', "").parse::<model::State>().map_err(|_| {
        let states: Vec<_> = model::State::VARIANTS.iter().map(ToString::to_string).collect();
        Error::invalid("state", format!("must be one of {}", states.join(", ")))
    });
    Ok(state?.into())
}

/// The handlers name fields as the contract does.
fn in_our_names(mut error: Error) -> Error {
    for (theirs, ours) in [("site_id:", "siteuuid:"), ("fc_org:", "fcorg:")] {
        if let Some(problem) = error.detail.strip_prefix(theirs) {
            error.detail = format!("{ours}{problem}");
        }
    }
    error
}

fn answer(front: &Front, reply: Response<api::Site>) -> axum::response::Response {
    let replayed = reply.metadata().contains_key(headers::IDEMPOTENT_REPLAYED);
    let replayed = replayed.then_some([(headers::IDEMPOTENT_REPLAYED, "true")]);
    (replayed, Json(render(front, reply.get_ref()))).into_response()
}

fn render(front: &Front, site: &api::Site) -> Map<String, Value> {
    let compatible = front.sites.compatibility.enabled;
    let write = |time: Time| match compatible {
        // As Go prints a time, which is all that the existing admin client can read.
        true => time.format("%Y-%m-%d %H:%M:%S%.f +0000 UTC").to_string(),
        false => time.to_rfc3339_opts(SecondsFormat::AutoSi, true),
    };
    let time = |time: Option<_>| time.and_then(proto::time::decode).map(write).unwrap_or_default();
    let fields = [
        ("siteuuid", site.site_id.clone()),
        ("name", site.name.clone()),
        ("provider", site.provider.clone()),
        ("fcorg", site.fc_org.clone()),
        (
            "bootstrapstate",
            model::State::of(site.state()).map(|it| it.to_string()).unwrap_or_default(),
        ),
        (
            "controlplanestatus",
            Health::of(site.control_plane_status()).map(|it| it.to_string()).unwrap_or_default(),
        ),
        ("otp", site.otp.clone()),
        ("otpexpiry", time(site.otp_expires_at)),
        ("lastheartbeat", time(site.last_heartbeat_at)),
    ];
    let shown = fields.into_iter().filter(|(_, value)| !(compatible && value.is_empty()));
    shown.map(|(name, value)| (name.to_owned(), value.into())).collect()
}
