use std::sync::Arc;

use domain::{Owner, Passport, Result, Scope, TenantFacts, time};
use mesh::{
    Reply,
    passport::{LIFETIME, Signer},
};
use proto::auth::v1::{
    ExchangeTokenRequest, ExchangeTokenResponse, ListPassportKeysRequest, ListPassportKeysResponse,
    passport_service_server::PassportService,
};
use tonic::{Request, Response};

use crate::{model::Phase, store::Store, token::Verifier};

/// A passport that the edge reuses must still be valid when it reaches a service.
const REUSE_MARGIN_SECONDS: i64 = 5;

pub struct PassportApi {
    verifier: Arc<Verifier>,
    store: Store,
    signer: Signer,
}

impl PassportApi {
    /// Every replica signs with the same key, which the first one makes.
    pub async fn new(verifier: Arc<Verifier>, store: Store) -> Result<Self> {
        let signer = Signer::new(&store::signing_key(store.db(), "passport").await?)?;
        Ok(Self { verifier, store, signer })
    }

    /// What is known of the tenant and project that a request names. Saying that an id is
    /// malformed is left to the service that the request is for.
    async fn facts(
        &self,
        scope: &Scope,
        request: &ExchangeTokenRequest,
    ) -> Result<Option<TenantFacts>> {
        let Ok(tenant_id) = request.tenant_id.parse() else { return Ok(None) };
        let Some(tenant) = self.store.tenant(scope, &tenant_id).await? else { return Ok(None) };
        let project = match request.project_id.parse() {
            Ok(project_id) => {
                let owner = Owner { tenant_id: tenant_id.clone(), project_id };
                self.store.project(scope, &owner).await?
            }
            Err(_) => None,
        };
        Ok(Some(TenantFacts {
            tenant_id,
            active: tenant.resource.phase == Phase::Active,
            timezone: tenant.resource.spec.timezone,
            project_id: project.map(|project| project.project_id),
        }))
    }
}

#[tonic::async_trait]
impl PassportService for PassportApi {
    async fn exchange_token(
        &self,
        request: Request<ExchangeTokenRequest>,
    ) -> Reply<ExchangeTokenResponse> {
        let request = request.into_inner();
        let caller = self.verifier.verify(&request.token).await?;
        let mut named = None;
        if let Some(scope) = caller.scope() {
            if let Some(project) = &caller.project {
                self.store.adopt_project(&scope, project).await?;
            }
            named = self.facts(&scope, &request).await?;
        }

        let now = time::now().timestamp();
        let exp = caller.expires_at.min(now + LIFETIME.as_secs().cast_signed());
        let reuse_seconds = if is_settled(&request, named.as_ref()) {
            u32::try_from(exp - now - REUSE_MARGIN_SECONDS).unwrap_or(0)
        } else {
            0
        };
        let passport =
            Passport { principal: caller.principal, authority: caller.authority, named, exp };
        Ok(Response::new(ExchangeTokenResponse {
            passport: self.signer.sign(&passport)?,
            reuse_seconds,
            principal: passport.principal,
            tenant_id: passport.authority.tenant_id.map(String::from).unwrap_or_default(),
        }))
    }

    async fn list_passport_keys(
        &self,
        _: Request<ListPassportKeysRequest>,
    ) -> Reply<ListPassportKeysResponse> {
        Ok(Response::new(ListPassportKeysResponse { keys: vec![self.signer.public_key().clone()] }))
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
