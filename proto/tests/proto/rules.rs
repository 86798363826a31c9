use std::collections::HashSet;

use domain::{ClusterId, Identity, NodeId, Service, Service::*};
use prost_reflect::{
    DescriptorPool,
    prost_types::{FileDescriptorProto, MethodDescriptorProto, ServiceDescriptorProto},
};
use proto::{Access, Caller, Rpc, auth::v1::ExchangeTokenRequest, baremetal::v1::AllocateRequest};

const FOR_AGENTS: [&str; 4] = ["Attach", "FetchRelease", "Renew", "ServeTerminal"];

/// Whom each service may call. Whatever must travel the other way is an event.
fn below(caller: Service) -> &'static [Service] {
    match caller {
        Edge => &[
            OrbiterAuth,
            BaremetalManager,
            CompassOrchestrator,
            NetworkManager,
            StoragePlugin,
            OrbiterMetering,
            AlertRelay,
            SiteManager,
        ],
        CompassOrchestrator => {
            &[BaremetalManager, NetworkManager, StoragePlugin, OrbiterMetering, SiteManager]
        }
        OrbiterAuth => {
            &[CompassOrchestrator, BaremetalManager, NetworkManager, StoragePlugin, OrbiterMetering]
        }
        // Its replicas forward to the one that holds an agent's stream.
        BaremetalManager => {
            &[BaremetalManager, NetworkManager, StoragePlugin, OrbiterMetering, SiteManager]
        }
        // Its listener for sites is a small edge of its own.
        SiteManager => &[OrbiterAuth, SiteManager],
        StoragePlugin => &[OrbiterMetering],
        NetworkManager | OrbiterMetering | AlertRelay => &[],
    }
}

#[test]
fn calls_only_go_down() {
    for rpc in Rpc::all().unwrap() {
        let name = rpc.descriptor.name();
        for &caller in &rpc.callers {
            let allowed = match caller {
                Caller::Service(caller) => below(caller).contains(&rpc.server().unwrap()),
                Caller::AnyService => [
                    "Deliver",
                    "ListPassportKeys",
                    "RenewCertificate",
                    "WatchRevocations",
                    "WatchTrust",
                ]
                .contains(&name),
                Caller::Node => FOR_AGENTS.contains(&name),
                Caller::Cluster => name == "AttachCluster",
                Caller::Anonymous => {
                    ["Enroll", "EnrollCluster", "RecoverCertificate", "ReportBurnIn"]
                        .contains(&name)
                }
            };
            assert!(allowed, "{caller:?} may not call {}", rpc.path);
        }
    }
}

#[test]
fn the_edge_needs_a_passport_for_all_that_it_does_for_a_caller() {
    let edge = Caller::Service(Edge);
    for rpc in Rpc::all().unwrap().iter().filter(|rpc| rpc.callers.contains(&edge)) {
        // A tunnel rests on a ticket, which only a passport can get.
        let for_itself =
            ["ExchangeToken", "OpenBrowserSession", "OpenTunnel", "RenewServerCertificate"]
                .contains(&rpc.descriptor.name());
        assert_eq!(rpc.access == Access::Background, for_itself, "{}", rpc.path);
        let oauth = rpc.route().is_some_and(|route| route.contains(" /realms/"));
        assert_eq!(rpc.access == Access::Public, oauth, "{}", rpc.path);
    }
}

#[test]
fn only_services_reach_a_service_call() {
    let node = Identity::Node(NodeId::generate());
    let site = Identity::Site("7f3c9a52-1d4e-4b8a-9c60-2e5f8d1b7a34".parse().unwrap());
    for rpc in Rpc::all().unwrap() {
        for outsider in [&Identity::Portal, &site, &Identity::Client("app".parse().unwrap())] {
            assert!(!rpc.admits(Some(outsider)), "{}", rpc.path);
        }
        let for_agents = FOR_AGENTS.contains(&rpc.descriptor.name());
        assert_eq!(rpc.admits(Some(&node)), for_agents, "{}", rpc.path);
        let cluster = Identity::Cluster(ClusterId::generate());
        assert_eq!(
            rpc.admits(Some(&cluster)),
            rpc.path.ends_with("/AttachCluster"),
            "{}",
            rpc.path
        );
    }
}

/// The client finds a route by the type of its request.
#[test]
fn every_rpc_has_its_own_request_type() {
    let mut seen = HashSet::new();
    for rpc in Rpc::all().unwrap() {
        assert!(seen.insert(rpc.descriptor.input().full_name().to_owned()), "{}", rpc.path);
    }
}

#[test]
fn an_rpc_without_a_rule_is_refused() {
    let message = Some(".google.api.HttpBody".to_owned());
    let method = MethodDescriptorProto {
        name: Some("Open".into()),
        input_type: message.clone(),
        output_type: message,
        ..Default::default()
    };
    let service =
        ServiceDescriptorProto { name: Some("Door".into()), method: vec![method], options: None };
    let mut pool = DescriptorPool::decode(proto::DESCRIPTORS).unwrap();
    pool.add_file_descriptor_proto(FileDescriptorProto {
        name: Some("door.proto".into()),
        dependency: vec!["google/api/httpbody.proto".into()],
        service: vec![service],
        ..Default::default()
    })
    .unwrap();

    let method = pool.get_service_by_name("Door").unwrap().methods().next().unwrap();
    assert_eq!(Rpc::read(method).unwrap_err().to_string(), "Door.Open: it declares no rule");
}

#[test]
fn debug_output_hides_sensitive_fields() {
    let (secret, tenant_id) = ("hunter2".to_owned(), "acme".to_owned());
    let order = AllocateRequest {
        user_data: secret.clone(),
        tenant_id: tenant_id.clone(),
        ..Default::default()
    };
    let exchange = ExchangeTokenRequest { token: secret, tenant_id, ..Default::default() };
    for shown in [format!("{order:?}"), format!("{exchange:#?}")] {
        assert!(shown.contains("acme") && !shown.contains("hunter2"), "{shown}");
    }
}
