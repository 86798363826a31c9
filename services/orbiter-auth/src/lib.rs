//! Who may call, and for which tenant: tenants and their hierarchy, identities, tokens, passports
//! and the audit log.

pub mod access;
mod api;
pub mod audit;
pub mod config;
pub mod drivers;
pub mod federation;
mod feed;
pub mod janitor;
mod jwt;
pub mod model;
mod reconcile;
pub mod recovery;
mod refusal;
mod signing;
pub mod store;

use std::sync::Arc;

use ::reconcile::Resource;
use domain::Service;
use mesh::{Grpc, Mesh};
use proto::{
    Rpc,
    auth::v1::{
        audit_service_server::AuditServiceServer, hierarchy_service_server::HierarchyServiceServer,
        membership_service_server::MembershipServiceServer,
        passport_service_server::PassportServiceServer,
        principal_service_server::PrincipalServiceServer,
        service_account_service_server::ServiceAccountServiceServer,
        tenant_service_server::TenantServiceServer, token_service_server::TokenServiceServer,
    },
    events::v1::event_service_server::EventServiceServer,
};

use crate::{
    access::Access,
    api::{
        AccountApi, HierarchyApi, MembershipApi, PassportApi, PrincipalApi, TenantApi, TokenApi,
    },
    audit::Log,
    federation::Federation,
    feed::Feed,
    model::{Rules, Tenant},
    reconcile::{Belongings, Lifecycle, Removals},
    store::Store,
};
pub use crate::{config::Config, refusal::Attempt, store::MIGRATIONS};

/// Runs the service until it is told to stop.
pub fn serve(config: Config) -> mesh::Serving {
    Box::pin(run(config))
}

async fn run(config: Config) -> anyhow::Result<()> {
    config.validate()?;
    let mut mesh = Mesh::start(Service::OrbiterAuth, config.mesh.clone())?;
    let store = Store::open(&config.database).await?;
    let log = Log::open(store.db(), config.audit.clone()).await?;
    let federation = Arc::new(Federation::new(&config.identity, store.clone())?);
    let access = Arc::new(Access::new(&config, Arc::clone(&federation), store.clone()));
    let (feed, belongings) = (Feed::default(), Belongings::new(&mesh)?);

    let lifecycle = Lifecycle::new(&mesh, &config, store.clone(), belongings.clone())?;
    let removals = Removals { store: store.clone(), belongings: belongings.clone() };
    ::reconcile::start(&mut mesh, config.reconcile, store.tenants(), lifecycle);
    ::reconcile::start(&mut mesh, config.reconcile, store.removals(), removals);
    ::store::outbox::start(&mut mesh, store.db(), Tenant::CONSUMERS)?;
    ::store::hold::watch(&mut mesh, store.db());
    ::store::audit::start(&mut mesh, store.db())?;
    mesh.spawn("the key refresh", Arc::clone(&federation).keep_keys_fresh());
    mesh.spawn("the revocation feed", feed.clone().run(store.clone()));
    mesh.spawn("the janitor", janitor::run(store.clone(), config.tokens.signing_key_rotation));
    mesh.spawn("the audit log", log.clone().maintain());

    let (trail, shutdown, tokens) = (mesh.trail(), mesh.shutdown(), &config.tokens);
    let rules = Rules {
        platform_realm: config.identity.platform_realm,
        default_currency: config.default_currency,
    };
    let grpc = Grpc::default()
        .with(PassportServiceServer::new(PassportApi {
            access: Arc::clone(&access),
            store: store.clone(),
            trail: trail.clone(),
            feed,
            shutdown,
        }))
        .with(TokenServiceServer::new(TokenApi {
            access,
            store: store.clone(),
            trail: trail.clone(),
            lifetime: tokens.access_lifetime,
        }))
        .with(ServiceAccountServiceServer::new(AccountApi {
            store: store.clone(),
            contract: Rpc::all()?,
            max_key_lifetime: tokens.key_lifetime,
        }))
        .with(TenantServiceServer::new(TenantApi {
            store: store.clone(),
            rules,
            belongings: belongings.clone(),
        }))
        .with(HierarchyServiceServer::new(HierarchyApi { store: store.clone(), belongings }))
        .with(MembershipServiceServer::new(MembershipApi { store: store.clone() }))
        .with(PrincipalServiceServer::new(PrincipalApi { store, federation, log: log.clone() }))
        .with(AuditServiceServer::new(log.clone()))
        .with(EventServiceServer::new(log));
    mesh.run(grpc).await
}
