//! The cases of the app platform.

use serde_json::json;

use super::{
    ADMINS, ALL_BUT_BILLING, CLUSTER_ADMINS, COMPUTE, Case, EVERY_ROLE, TENANT_ADMINS, case,
};
use crate::{
    harness::apps::{PUBLIC_KEY, image},
    walls::{
        callers::Role::{self, *},
        things::Kind::{self, *},
    },
};

const DEPLOYERS: &[Role] = &[TenantSuperAdmin, TenantAdmin, CellAdmin, CellContainerAdmin];

fn read(rpc: &'static str, names: &'static [Kind]) -> Case {
    case(rpc, ALL_BUT_BILLING, names)
}

fn change(rpc: &'static str, names: &'static [Kind]) -> Case {
    case(rpc, DEPLOYERS, names)
}

fn by_a_machine(rpc: &'static str, names: &'static [Kind]) -> Case {
    Case { is_for_machines: true, ..case(rpc, &[], names) }
}

/// Without a filter, and with each.
fn lists(rpc: &'static str, kind: Kind) -> impl Iterator<Item = Case> {
    [&[][..], &[Tenant], &[Tenant, Project]]
        .into_iter()
        .map(move |names| read(rpc, names).shows(kind))
}

pub fn catalog() -> Vec<Case> {
    let image = image("web");
    let (repository, digest) = image.split_once('@').unwrap();
    let cases = [
        case("GetManifestSchema", EVERY_ROLE, &[]),
        change("CreateApp", &[Tenant, Project]).fresh("name"),
        read("GetApp", &[App]).shows(App),
        change("DeleteApp", &[App]).uses_up(App),
        // It has no manifest.
        change("CreateAppVersion", &[App]).ends_in(400),
        read("ListAppVersions", &[App]).shows(App),
        read("GetAppVersion", &[App]).with(json!({"version": "1"})).shows(App),
        case("PutEntitlement", TENANT_ADMINS, &[Tenant, Project, App]),
        case("DeleteEntitlement", TENANT_ADMINS, &[Tenant, Project, App]),
        change("CreateArtifact", &[App]).with(json!({"repository": repository})),
        read("ListArtifacts", &[App]).shows(Artifact),
        change("PublishArtifact", &[App, Artifact]).with(json!({"digest": digest})),
        change("PromoteArtifact", &[App, Artifact]),
        change("WithdrawArtifact", &[App, Artifact]).fresh("reason").uses_up(Artifact),
    ];
    lists("ListApps", App).chain(cases).collect()
}

pub fn instances() -> Vec<Case> {
    let cases = [
        change("LaunchInstance", &[Tenant, Project, App, Node])
            .fresh("name")
            .with(json!({"app_version": "1"})),
        read("ListInstances", &[Tenant, Project, App]).filters().shows(Instance),
        read("GetInstance", &[Instance]).shows(Instance),
        change("GetInstanceLogs", &[Instance]).shows(Instance),
        case("GetRoute", CLUSTER_ADMINS, &[Instance])
            .with(json!({"name": "web"}))
            .shows(Instance)
            .drifts(),
        change("StopInstance", &[Instance]),
        change("StartInstance", &[Instance]),
        change("RestartInstance", &[Instance]),
        change("UpgradeInstance", &[Instance]),
        change("DecommissionInstance", &[Instance]).uses_up(Instance),
        case("AttachProject", TENANT_ADMINS, &[Tenant, Project, Instance]),
        case("DetachProject", TENANT_ADMINS, &[Tenant, Project, Instance]),
    ];
    lists("ListInstances", Instance).chain(cases).collect()
}

pub fn members() -> Vec<Case> {
    vec![
        change("CreateOperation", &[Instance, Node])
            .fresh("member")
            .with(json!({"action": "ADD", "role": "worker"})),
        read("ListOperations", &[Instance]).shows(Operation),
        read("GetOperation", &[Instance, Operation]).shows(Operation),
        by_a_machine("ClaimOperation", &[Instance]).with(json!({"seconds": 3600})),
        by_a_machine("HeartbeatOperation", &[Instance, Operation]).with(json!({"attempt": 1})),
        by_a_machine("ReportOperation", &[Instance, Operation])
            .with(json!({"attempt": 1, "succeeded": true})),
        case("SetController", ADMINS, &[Instance]).uses_up(Instance),
        case("PutBootstrapKey", COMPUTE, &[Instance, Node]).with(json!({"public_key": PUBLIC_KEY})),
        case("DeleteBootstrapKey", COMPUTE, &[Instance, Node]).uses_up(Instance),
    ]
}

pub fn secrets() -> Vec<Case> {
    let cases = [
        change("CreateSecret", &[Tenant, Project]).fresh("name").fresh("value"),
        read("GetSecret", &[Secret]).shows(Secret),
        change("RotateSecret", &[Secret]),
        change("DeleteSecret", &[Secret]).uses_up(Secret),
        by_a_machine("DeliverSecret", &[Secret]),
    ];
    lists("ListSecrets", Secret).chain(cases).collect()
}
