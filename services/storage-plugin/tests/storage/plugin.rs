//! The service, and the calls that other services make to it.

use std::sync::{Arc, Mutex};

use devstack::testing::{self, eventually};
use domain::{DirectoryId, Result, Service};
use proto::{
    common::v1::{Inspection, SetupState, SiteCheck},
    events::v1::Event,
    storage::v1::{
        CheckStorageRequest, Directory, EnsureDirectoryRequest, InspectStorageRequest,
        MapMachineRequest, MapMachineResponse, RemoveDirectoryRequest,
        storage_inspection_service_server::StorageInspectionService,
        storage_service_server::StorageService,
    },
};
use simulator::LustreVersion;
use storage_plugin::{Config, Context, api::Api, config, model::Duty, store::Store};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::Request;

use crate::{
    ledger::Ledger,
    site::{Machine, Sim},
};

/// With its loops running until the test ends.
pub struct Plugin {
    pub store: Store,
    pub api: Api,
    pub ledger: Ledger,
    pub config: Config,
    events: Arc<Mutex<Vec<(Service, Event)>>>,
    loops: JoinSet<anyhow::Result<()>>,
    shutdown: CancellationToken,
}

/// The default release, with the default settings.
pub async fn start() -> (Sim, Plugin) {
    let sim = Sim::start(LustreVersion::default()).await;
    let plugin = Plugin::start(Some(&sim.settings)).await;
    (sim, plugin)
}

pub fn request(tenant_id: &str, quota_gb: Option<u64>) -> EnsureDirectoryRequest {
    let directory_id = DirectoryId::generate().into();
    EnsureDirectoryRequest {
        tenant_id: tenant_id.into(),
        directory_id,
        quota_gb,
        pkey: String::new(),
    }
}

impl Plugin {
    pub async fn start(settings: Option<&config::Lustre>) -> Self {
        Self::start_with(|config| config.lustre = settings.cloned()).await
    }

    pub async fn start_with(configure: impl FnOnce(&mut Config)) -> Self {
        let key = store::Sealer::generate_key().unwrap();
        let mut config = Config {
            mesh: mesh::Config::default(),
            database: store::Config::new(testing::mongodb().await, key),
            reconcile: reconcile::Config::default(),
            lustre: None,
            nfs: None,
            storage: config::Storage::default(),
        };
        configure(&mut config);
        Self::run(config, Ledger::default()).await
    }

    /// Starts again on the same records, with other settings.
    pub async fn restart(mut self, configure: impl FnOnce(&mut Config)) -> Self {
        self.shutdown.cancel();
        self.loops.join_all().await;
        configure(&mut self.config);
        Self::run(self.config, self.ledger).await
    }

    async fn run(config: Config, ledger: Ledger) -> Self {
        let context = Arc::new(Context::open(&config, ledger.clone()).await.unwrap());
        let (store, shutdown) = (context.store.clone(), CancellationToken::new());
        // A first round could otherwise repair what a test has just planted.
        store.schedule.begin(Duty::Patrol.as_ref()).await.unwrap();

        let (mut loops, events) = (JoinSet::new(), Arc::<Mutex<Vec<_>>>::default());
        let all = storage_plugin::reconcile::run_all(
            Arc::clone(&context),
            config.reconcile,
            shutdown.clone(),
        );
        loops.spawn(all);
        for consumer in [Service::BaremetalManager, Service::OrbiterMetering, Service::AlertRelay] {
            let (events, stop) = (Arc::clone(&events), shutdown.clone());
            let relay = store::outbox::relay(store.db.clone(), consumer, move |batch| {
                events.lock().unwrap().extend(batch.into_iter().map(|event| (consumer, event)));
                async { Ok(()) }
            });
            loops.spawn(async move { stop.run_until_cancelled(relay).await.unwrap_or(Ok(())) });
        }
        Self { api: Api::new(context), store, ledger, config, events, loops, shutdown }
    }

    /// The first `count` events of a type that a consumer gets.
    pub async fn events(&self, consumer: Service, kind: &str, count: usize) -> Vec<Event> {
        let enough =
            || async { Some(self.delivered(consumer, kind)).filter(|all| all.len() >= count) };
        eventually(kind, enough).await[..count].to_vec()
    }

    pub fn delivered(&self, consumer: Service, kind: &str) -> Vec<Event> {
        let events = self.events.lock().unwrap();
        let wanted = events.iter().filter(|(to, event)| *to == consumer && event.r#type == kind);
        wanted.map(|(_, event)| event.clone()).collect()
    }

    pub async fn inspect(&self, tenant_id: &str) -> Inspection {
        let request = Request::new(InspectStorageRequest { tenant_id: tenant_id.into() });
        self.api.inspect_storage(request).await.unwrap().into_inner()
    }

    pub async fn failed_checks(&self) -> Vec<SiteCheck> {
        let checks = self.api.check_storage(Request::new(CheckStorageRequest {})).await.unwrap();
        checks.into_inner().checks.into_iter().filter(|check| !check.passed).collect()
    }

    pub async fn ensure(&self, request: &EnsureDirectoryRequest) -> Result<Directory> {
        Ok(self.api.ensure_directory(Request::new(request.clone())).await?.into_inner())
    }

    pub async fn remove(&self, created: &EnsureDirectoryRequest) -> Result<Directory> {
        self.ask_to_remove(created, false).await
    }

    pub async fn destroy(&self, created: &EnsureDirectoryRequest) -> Result<Directory> {
        self.ask_to_remove(created, true).await
    }

    async fn ask_to_remove(
        &self,
        created: &EnsureDirectoryRequest,
        destroy_files: bool,
    ) -> Result<Directory> {
        let EnsureDirectoryRequest { tenant_id, directory_id, .. } = created.clone();
        let request = RemoveDirectoryRequest { tenant_id, directory_id, destroy_files };
        Ok(self.api.remove_directory(Request::new(request)).await?.into_inner())
    }

    /// Repeats the request until its answer is as `wanted`.
    pub async fn until(
        &self,
        request: &EnsureDirectoryRequest,
        wanted: impl Fn(&Directory) -> bool,
    ) -> Directory {
        let answer = || async { Some(self.ensure(request).await.unwrap()).filter(&wanted) };
        eventually("the directory is as wanted", answer).await
    }

    pub async fn reaches(&self, request: &EnsureDirectoryRequest, state: SetupState) -> Directory {
        let settled = |directory: &Directory| {
            !matches!(directory.state(), SetupState::Pending | SetupState::Deleting)
        };
        let directory = self.until(request, settled).await;
        assert_eq!(directory.state(), state, "{directory:?}");
        directory
    }

    /// Gives the nodemap of the tenant's new directory.
    pub async fn onboard(&self, tenant_id: &str) -> String {
        self.reaches(&request(tenant_id, None), SetupState::Active).await.nodemap
    }

    pub async fn map(
        &self,
        machine: &Machine,
        generation: u64,
        tenant_id: &str,
    ) -> Result<MapMachineResponse> {
        let request = Request::new(MapMachineRequest {
            machine_id: machine.id.clone(),
            generation,
            ib_address: machine.address.clone(),
            tenant_id: tenant_id.into(),
            ..MapMachineRequest::default()
        });
        Ok(self.api.map_machine(request).await?.into_inner())
    }

    pub async fn settle(
        &self,
        machine: &Machine,
        generation: u64,
        tenant: &str,
    ) -> MapMachineResponse {
        let answer = || async {
            Some(self.map(machine, generation, tenant).await.unwrap()).filter(|reply| reply.settled)
        };
        eventually("the mapping settles", answer).await
    }

    /// Asserts that the mapping waits, and for what.
    pub async fn stalls(&self, machine: &Machine, generation: u64, tenant: &str, reason: &str) {
        let stalled = || async {
            let reply = self.map(machine, generation, tenant).await.unwrap();
            assert!(!reply.settled);
            reply.waiting_for.contains(reason).then_some(())
        };
        eventually(reason, stalled).await;
    }
}
