use std::{sync::Arc, time::Duration};

use domain::{Code, Owner, Result, Scope, money::Currency, page::Page};
use orbiter_auth::{
    config::Identity,
    model::{Phase, Rules, Spec, Tenant},
    store::Store,
    token::Verifier,
};
use proto::auth::v1::{CreateTenantRequest, NewProject};
use reconcile::Record;
use serde_json::{Value, json};
use store::{Database, Sealer, Transaction, idempotency::once};

use crate::provider::{FIRST, Provider, with};

/// A verifier that knows the tenants `acme` and `globex`, each with a project `research`.
pub struct Site {
    pub provider: Provider,
    pub store: Store,
    pub verifier: Arc<Verifier>,
}

impl Site {
    pub async fn start() -> Self {
        let (provider, store) = (Provider::start().await, two_tenants().await);
        let identity = Identity {
            base_url: format!("{}/", provider.base_url),
            ca_file: None,
            platform_realm: "platform".parse().unwrap(),
            audience: "gpuaas".into(),
            key_refresh: Duration::from_millis(50),
        };
        let verifier = Arc::new(Verifier::new(&identity, store.clone()).unwrap());
        Self { provider, store, verifier }
    }

    /// The claims of an administrator of `acme`.
    pub fn claims(&self, changes: Value) -> Value {
        let own = json!({"domain_id": "acme", "roles": ["Tenant Administrator"]});
        with(self.provider.claims("acme-realm", own), changes)
    }

    pub fn token(&self, changes: Value) -> String {
        FIRST.sign(&self.claims(changes))
    }

    pub fn platform_token(&self, changes: Value) -> String {
        let claims = self.provider.claims("platform", json!({"roles": ["Platform Super Admin"]}));
        FIRST.sign(&with(claims, changes))
    }

    pub async fn assert_refused(&self, token: &str, cause: &str) {
        let error = self.verifier.verify(token).await.expect_err(cause);
        assert_eq!(error.code, Code::Unauthenticated, "{error}");
        assert!(error.detail.contains(cause), "{error:?} does not say {cause:?}");
        let quoted = token.split('.').any(|part| part.len() > 8 && error.detail.contains(part));
        assert!(!quoted, "{error:?} quotes the token");
    }
}

pub async fn empty_store() -> Store {
    let url = devstack::testing::postgres().await;
    let mut config = store::Config::new(url, Sealer::generate_key().unwrap());
    config.max_connections = 4.try_into().unwrap();
    Store::open(&config).await.unwrap()
}

pub async fn two_tenants() -> Store {
    let store = empty_store().await;
    for tenant_id in ["acme", "globex"] {
        onboard(&store, &request(tenant_id)).await.unwrap();
    }
    store
}

pub fn request(tenant_id: &str) -> CreateTenantRequest {
    CreateTenantRequest {
        tenant_id: tenant_id.into(),
        name: "A tenant".into(),
        realm_name: format!("{tenant_id}-realm"),
        timezone: "Asia/Kolkata".into(),
        projects: vec![NewProject { project_id: "research".into(), name: "Research".into() }],
        ..Default::default()
    }
}

pub fn rules() -> Rules {
    Rules { platform_realm: "platform".parse().unwrap(), default_currency: Currency::USD }
}

pub async fn onboard(store: &Store, request: &CreateTenantRequest) -> Result<Record<Tenant>> {
    let spec = &Spec::parse(request, &rules())?;
    let work = |mut tx| async move { store.onboard(&mut tx, spec).await.map(|_| (tx, ())) };
    once(store.db(), None, work).await?;
    Ok(store.tenant(&Scope::Platform, &spec.tenant_id).await?.unwrap())
}

/// Stands in for the control loop.
pub async fn move_to(store: &Store, tenant_id: &str, phase: Phase) -> Record<Tenant> {
    let before = store.tenants().get(&tenant_id.parse().unwrap()).await.unwrap().unwrap();
    let mut tx = store.db().begin().await.unwrap();
    let after = store.tenants().update(&mut tx, &before, |tenant| tenant.phase = phase).await;
    tx.commit().await.unwrap();
    after.unwrap()
}

pub async fn project_ids(store: &Store, scope: &Scope, tenant_id: &str) -> Vec<String> {
    let page = Page::parse(0, "").unwrap();
    let projects = store.list_projects(scope, &tenant_id.parse().unwrap(), &page).await.unwrap();
    projects.into_iter().map(|project| project.project_id.into()).collect()
}

pub fn owner(tenant_id: &str, project_id: &str) -> Owner {
    Owner { tenant_id: tenant_id.parse().unwrap(), project_id: project_id.parse().unwrap() }
}

pub fn tenant_scope(tenant_id: &str) -> Scope {
    Scope::Tenant(tenant_id.parse().unwrap())
}
