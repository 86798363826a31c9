use std::sync::Arc;

use domain::{Code, Owner, Passport, Result, Scope, money::Currency, page::Page};
use orbiter_auth::{
    Attempt, Config,
    access::{Access, Named},
    federation::{Federation, Person},
    model::{Phase, Rules, Spec, Tenant},
    store::Store,
};
use proto::auth::v1::{CreateTenantRequest, NewProject};
use reconcile::Record;
use serde_json::{Value, json};
use store::{Database, Sealer, Transaction};

use crate::provider::{FIRST, Provider, with};

/// A verifier that knows the tenants `acme` and `globex`, each with a project `research`.
pub struct Site {
    pub provider: Provider,
    pub store: Store,
    pub federation: Arc<Federation>,
    access: Access,
}

impl Site {
    pub async fn start() -> Self {
        Self::with_identity(json!({})).await
    }

    /// `identity` goes on top of that section of the settings.
    pub async fn with_identity(identity: Value) -> Self {
        let (provider, store) = (Provider::start().await, two_tenants().await);
        let usual = json!({"base_url": format!("{}/", provider.base_url), "key_refresh": "50ms"});
        let database = json!({"url": "unused", "sealing_key": "unused"});
        let settings = json!({"database": database, "identity": with(usual, identity)});
        let config: Config = serde_json::from_value(settings).unwrap();
        let federation = Arc::new(Federation::new(&config.identity, store.clone()).unwrap());
        let access = Access::new(&config, Arc::clone(&federation), store.clone());
        Self { provider, store, federation, access }
    }

    pub async fn verify(&self, token: &str) -> Result<Person> {
        self.federation.verify(token, &mut Attempt::default()).await
    }

    /// For a request that names `tenant/project`, `tenant` or nothing.
    pub async fn passport(&self, token: &str, named: &str) -> Result<Passport> {
        let (tenant_id, project_id) = named.split_once('/').unwrap_or((named, ""));
        let named =
            Named { tenant_id: tenant_id.parse().ok(), project_id: project_id.parse().ok() };
        Ok(self.access.passport(token, &named, &mut Attempt::default()).await?.0)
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
        let error = self.verify(token).await.expect_err(cause);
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
    store.onboard(spec, None).await?;
    Ok(store.tenants().get(&spec.tenant_id).await?.unwrap())
}

/// Stands in for the control loop.
pub async fn move_to(store: &Store, tenant_id: &str, phase: Phase) -> Record<Tenant> {
    let before = store.tenants().get(&tenant_id.parse().unwrap()).await.unwrap().unwrap();
    let mut tx = store.db().begin().await.unwrap();
    let after = store.tenants().update(&mut tx, &before, |tenant| tenant.phase = phase).await;
    tx.commit().await.unwrap();
    after.unwrap()
}

pub async fn project_ids(store: &Store, scope: &Scope) -> Vec<String> {
    let page = Page::parse(0, "").unwrap();
    let projects = store.within(scope).await.unwrap().projects(None, &page).await.unwrap();
    projects.into_iter().map(|project| project.project_id.into()).collect()
}

pub fn owner(tenant_id: &str, project_id: &str) -> Owner {
    Owner { tenant_id: tenant_id.parse().unwrap(), project_id: project_id.parse().unwrap() }
}

pub fn tenant_scope(tenant_id: &str) -> Scope {
    Scope::Tenant(tenant_id.parse().unwrap())
}
