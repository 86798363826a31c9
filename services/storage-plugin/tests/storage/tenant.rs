//! The tenant `acme`, as its users and its nodes meet the service.

use std::collections::BTreeSet;

use devstack::testing::eventually;
use domain::{Authority, Passport, Permission, Result, Role, TenantFacts};
use mesh::UserCall;
use proto::{
    common::v1::SetupState,
    storage::v1::{
        self as api, Access, storage_service_server::StorageService,
        volume_service_server::VolumeService,
    },
};
use simulator::LustreVersion;
use storage_plugin::{Config, config};
use tonic::{Request, Response, Status};

use crate::{plugin::Plugin, site::Sim};

pub const VIP: &str = "10.127.0.10";

/// With two gateways, and `acme` onboarded.
pub async fn start() -> (Sim, Plugin) {
    start_with(LustreVersion::default(), |_| ()).await
}

pub async fn start_with(
    version: LustreVersion,
    configure: impl FnOnce(&mut Config),
) -> (Sim, Plugin) {
    let sim = Sim::start(version).await;
    let gateways = vec![sim.host("primary").await, sim.host("partner").await];
    let plugin = Plugin::start_with(|config| {
        let source = Some("10.251.255.1@o2ib:/lustre".into());
        config.lustre = Some(config::Lustre { source, ..sim.settings.clone() });
        config.nfs = Some(config::Nfs { vip: VIP.parse().unwrap(), gateways });
        configure(config);
    })
    .await;
    plugin.onboard("acme").await;
    (sim, plugin)
}

pub fn administrator() -> UserCall {
    administrator_in("vision")
}

/// For a request that names the project.
pub fn administrator_in(project_id: &str) -> UserCall {
    call(
        Authority { roles: [Role::TenantAdministrator].into(), ..Authority::default() },
        project_id,
    )
}

pub fn member(project_id: &str) -> UserCall {
    let projects =
        [(project_id.parse().unwrap(), BTreeSet::from([Role::CellAdministrator]))].into();
    call(Authority { projects, ..Authority::default() }, project_id)
}

fn call(authority: Authority, project_id: &str) -> UserCall {
    let named = TenantFacts {
        tenant_id: "acme".parse().unwrap(),
        active: true,
        timezone: Default::default(),
        project_id: project_id.parse().ok(),
        project_deleted: false,
    };
    let authority = Authority { tenant_id: Some(named.tenant_id.clone()), ..authority };
    let grant =
        Passport::unsigned(authority, Some(named)).grant(Permission::StorageManage).unwrap();
    UserCall { grant, repeat_key: None }
}

pub fn answer<T>(reply: Result<Response<T>, Status>) -> Result<T> {
    Ok(reply?.into_inner())
}

pub fn new_volume(name: &str, gb: u64) -> api::CreateVolumeRequest {
    let (tenant_id, project_id) = ("acme".into(), "vision".into());
    api::CreateVolumeRequest {
        tenant_id,
        project_id,
        name: name.into(),
        quota_gb: Some(gb),
        tier: String::new(),
    }
}

impl Plugin {
    pub async fn order(&self, order: api::OrderDirectoryRequest) -> Result<api::Directory> {
        let order = api::OrderDirectoryRequest { tenant_id: "acme".into(), ..order };
        answer(self.api.order_directory(administrator().join(order)).await)?;
        Ok(self.directory_when(|it| it.state() == SetupState::Active).await)
    }

    pub async fn order_gb(&self, gb: u64) -> Result<api::Directory> {
        self.order(api::OrderDirectoryRequest { quota_gb: Some(gb), ..Default::default() }).await
    }

    pub async fn directory_when(&self, wanted: impl Fn(&api::Directory) -> bool) -> api::Directory {
        let request =
            || administrator().join(api::GetDirectoryRequest { tenant_id: "acme".into() });
        let read = || async {
            Some(answer(self.api.get_directory(request()).await).unwrap()).filter(&wanted)
        };
        eventually("the directory is as wanted", read).await
    }

    pub async fn try_create(&self, request: api::CreateVolumeRequest) -> Result<api::Volume> {
        answer(self.api.create_volume(administrator_in(&request.project_id).join(request)).await)
    }

    /// An active one of the project `vision`.
    pub async fn create(&self, name: &str, gb: u64) -> api::Volume {
        self.active(&self.try_create(new_volume(name, gb)).await.unwrap()).await
    }

    pub async fn read(&self, call: UserCall, volume: &api::Volume) -> Result<api::Volume> {
        let request = api::GetVolumeRequest { volume_id: volume.volume_id.clone() };
        answer(self.api.get_volume(call.join(request)).await)
    }

    pub async fn volume_when(
        &self,
        volume: &api::Volume,
        wanted: impl Fn(&api::Volume) -> bool,
    ) -> api::Volume {
        let read =
            || async { Some(self.read(administrator(), volume).await.unwrap()).filter(&wanted) };
        eventually("the volume is as wanted", read).await
    }

    pub async fn active(&self, volume: &api::Volume) -> api::Volume {
        self.volume_when(volume, |it| it.state() == SetupState::Active).await
    }

    pub async fn resize(&self, volume: &api::Volume, gb: u64) -> Result<api::Volume> {
        let volume_id = volume.volume_id.clone();
        let request =
            api::ResizeVolumeRequest { volume_id, quota_gb: Some(gb), tier: String::new() };
        answer(self.api.resize_volume(administrator().join(request)).await)
    }

    pub async fn delete(&self, volume: &api::Volume, purge: bool) -> api::Volume {
        let request = api::DeleteVolumeRequest { volume_id: volume.volume_id.clone(), purge };
        answer(self.api.delete_volume(administrator().join(request)).await).unwrap()
    }

    pub async fn restore(&self, volume: &api::Volume) -> Result<api::Volume> {
        let request = api::RestoreVolumeRequest { volume_id: volume.volume_id.clone() };
        answer(self.api.restore_volume(administrator().join(request)).await)
    }

    pub async fn grant(
        &self,
        call: UserCall,
        volume: &api::Volume,
        grantee: &str,
        access: Access,
    ) -> Result<api::Grant> {
        let (volume_id, grantee_project_id) = (volume.volume_id.clone(), grantee.into());
        let request =
            api::CreateGrantRequest { volume_id, grantee_project_id, access: access.into() };
        answer(self.api.create_grant(call.join(request)).await)
    }

    pub async fn revoke(&self, volume: &api::Volume, grantee: &str) -> api::Volume {
        let request = api::RevokeGrantRequest {
            volume_id: volume.volume_id.clone(),
            grantee_project_id: grantee.into(),
        };
        answer(self.api.revoke_grant(administrator().join(request)).await).unwrap()
    }

    /// Each as `MOUNT_POINT PROTOCOL ACCESS`.
    pub async fn mounts(&self, project_id: &str) -> Vec<String> {
        let request =
            api::ListMountsRequest { tenant_id: "acme".into(), project_id: project_id.into() };
        let mounts = answer(self.api.list_mounts(Request::new(request)).await).unwrap().mounts;
        mounts
            .iter()
            .map(|it| format!("{} {:?} {:?}", it.mount_point, it.protocol(), it.access()))
            .collect()
    }

    /// Gives the owner, such as `acme/vision`, a machine without InfiniBand at `10.1.0.{host}`.
    pub async fn arrive(&self, host: u8, owner: &str) {
        let (tenant_id, project_id) = owner.split_once('/').unwrap();
        let request = api::MapMachineRequest {
            tenant_id: tenant_id.into(),
            project_id: project_id.into(),
            worker_address: format!("10.1.0.{host}"),
            ..departure(host)
        };
        self.mapping_when(request, |it| it.settled).await;
    }

    pub async fn leave(
        &self,
        host: u8,
        until: impl Fn(&api::MapMachineResponse) -> bool,
    ) -> api::MapMachineResponse {
        self.mapping_when(departure(host), until).await
    }

    async fn mapping_when(
        &self,
        request: api::MapMachineRequest,
        wanted: impl Fn(&api::MapMachineResponse) -> bool,
    ) -> api::MapMachineResponse {
        let ask = || self.api.map_machine(Request::new(request.clone()));
        eventually("the mapping is as wanted", || async {
            Some(answer(ask().await).unwrap()).filter(&wanted)
        })
        .await
    }
}

fn departure(host: u8) -> api::MapMachineRequest {
    api::MapMachineRequest {
        machine_id: format!("cpu{host:03}"),
        generation: 1,
        at_once: true,
        ..Default::default()
    }
}
