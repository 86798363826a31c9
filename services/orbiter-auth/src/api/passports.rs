use std::sync::Arc;

use domain::{Error, TenantFacts, time};
use futures::{StreamExt, stream::BoxStream};
use mesh::{Reply, audit::Trail};
use proto::auth::v1::{
    ExchangeTokenRequest, ExchangeTokenResponse, ListPassportKeysRequest, ListPassportKeysResponse,
    OpenBrowserSessionRequest, OpenBrowserSessionResponse, WatchRevocationsRequest,
    WatchRevocationsResponse, passport_service_server::PassportService,
};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use crate::{
    access::{Access, Named},
    feed::Feed,
    model::Digest,
    refusal::Attempt,
    signing::{Purpose, SigningKeys},
    store::Store,
};

/// A passport that the edge reuses must still be valid when it reaches a service.
const REUSE_MARGIN_SECONDS: i64 = 5;

pub(crate) struct PassportApi {
    pub(crate) access: Arc<Access>,
    pub(crate) store: Store,
    pub(crate) feed: Feed,
    pub(crate) trail: Trail,
    pub(crate) shutdown: CancellationToken,
}

#[tonic::async_trait]
impl PassportService for PassportApi {
    type WatchRevocationsStream = BoxStream<'static, Result<WatchRevocationsResponse, Status>>;

    async fn exchange_token(
        &self,
        request: Request<ExchangeTokenRequest>,
    ) -> Reply<ExchangeTokenResponse> {
        let request = request.into_inner();
        // Saying that an id is malformed is left to the service that the request is for.
        let named = Named {
            tenant_id: request.tenant_id.parse().ok(),
            project_id: request.project_id.parse().ok(),
        };
        let mut attempt = Attempt::coming_from(&request.source_address);
        let issued = self.access.passport(&request.token, &named, &mut attempt).await;
        let (passport, signed) = issued.map_err(|error| {
            attempt.conceal(&self.trail, "Authenticate", error, "invalid_token")
        })?;

        let seconds_left = passport.exp - time::now().timestamp() - REUSE_MARGIN_SECONDS;
        let reusable = is_settled(&request, passport.named.as_ref());
        let allowed = (&passport.authority, &passport.restrictions);
        Ok(Response::new(ExchangeTokenResponse {
            passport: signed,
            reuse_seconds: u32::try_from(seconds_left).ok().filter(|_| reusable).unwrap_or(0),
            standing: Digest::of(&serde_json::to_string(&allowed).map_err(Error::internal)?)
                .to_hex(),
            principal: passport.actor.id.into(),
            tenant_id: passport.authority.tenant_id.map(String::from).unwrap_or_default(),
            epochs: passport.epochs,
        }))
    }

    async fn open_browser_session(
        &self,
        request: Request<OpenBrowserSessionRequest>,
    ) -> Reply<OpenBrowserSessionResponse> {
        let OpenBrowserSessionRequest { token, source_address } = request.get_ref();
        let mut attempt = Attempt::coming_from(source_address);
        let admitted = self.access.admit_browser(token, &mut attempt).await;
        let secret = admitted.map_err(|error| {
            attempt.conceal(&self.trail, "OpenBrowserSession", error, "invalid_token")
        })?;
        Ok(Response::new(OpenBrowserSessionResponse { token: secret.reveal() }))
    }

    async fn list_passport_keys(
        &self,
        _: Request<ListPassportKeysRequest>,
    ) -> Reply<ListPassportKeysResponse> {
        let published = SigningKeys::published(self.store.db().pool(), Purpose::Passports).await;
        // Passports that are still valid can then be checked while the database is away.
        let keys =
            published.or_else(|error| self.feed.latest().map(|it| it.keys.clone()).ok_or(error))?;
        Ok(Response::new(ListPassportKeysResponse { keys }))
    }

    async fn watch_revocations(
        &self,
        _: Request<WatchRevocationsRequest>,
    ) -> Reply<Self::WatchRevocationsStream> {
        Ok(Response::new(self.feed.follow(self.shutdown.clone()).map(Ok).boxed()))
    }
}

/// Whether all that the request names is there and ready. What is not may be so in a moment, and
/// a reused passport would go on denying it.
fn is_settled(request: &ExchangeTokenRequest, named: Option<&TenantFacts>) -> bool {
    match named {
        Some(tenant) => {
            tenant.active && (request.project_id.is_empty() || tenant.project_id.is_some())
        }
        None => request.tenant_id.is_empty(),
    }
}
