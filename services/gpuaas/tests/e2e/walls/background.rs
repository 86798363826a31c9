//! Which peers may make each call that has no user.

use domain::Service::{self, *};
use pki::Key;
use serde_json::{Value, json};

use super::{
    expectation,
    peers::Peer,
    probe::{Probe, Verdict},
    things::{Fields, Kind, Kind::*, fields},
    wire::{Listener, Pass, Route, rpc},
    world::World,
};
use crate::sites::suite::client::Holder;

#[derive(Clone, Copy)]
enum Callers {
    Only(Peer),
    Either(Service, Service),
    EveryService,
    /// No peer of the matrix. `lapsed` makes the allowed call.
    LapsedService,
}

const AUTH: Callers = Callers::Only(Peer::Service(OrbiterAuth));
const BAREMETAL: Callers = Callers::Only(Peer::Service(BaremetalManager));
const ORCHESTRATOR: Callers = Callers::Only(Peer::Service(CompassOrchestrator));
const NODE_HOLDERS: Callers = Callers::Either(BaremetalManager, CompassOrchestrator);
const STORAGE: Callers = Callers::Only(Peer::Service(StoragePlugin));

pub struct Case {
    pub rpc: &'static str,
    callers: Callers,
    /// What the request names of the victim's.
    names: &'static [Kind],
    fixed: Fields,
    /// What the handler answers an allowed call, if not success.
    ends_in: Option<u16>,
}

/// What the requests hold besides ids.
#[derive(Default)]
pub struct Papers {
    token: String,
    /// Signing requests: for a new key, for the node's, and for that of `api_chain`.
    requests: [String; 3],
    api_chain: String,
}

/// The allowed calls run last and in this order, and take the victim apart as they go.
pub fn cases(Papers { token, requests, api_chain }: &Papers) -> Vec<Case> {
    let case = |rpc, callers, names, fixed: Value| Case {
        rpc,
        callers,
        names,
        fixed: fields(fixed),
        ends_in: None,
    };
    let plain = |rpc, callers, names| case(rpc, callers, names, json!({}));
    let ending_in = |status, case| Case { ends_in: Some(status), ..case };
    let [signing_request, of_the_node, mut of_the_api] =
        requests.each_ref().map(|request| json!({"signing_request": request}));
    of_the_api["chain"] = api_chain.as_str().into();
    let share = json!({"order_id": "extra", "node_ids": ["extra"], "gpus_per_node": 8});
    let ports = [json!({"switch": "spare-leaf", "port": "Ethernet1/2"})];
    let parking = json!({"generation": 0, "placement": "PARKED", "ports": ports});
    let unmapping = json!({"generation": 0, "ib_address": "10.255.0.1"});
    vec![
        case("ExchangeToken", Callers::Either(Edge, SiteManager), &[], json!({"token": token})),
        case("OpenBrowserSession", Callers::Only(Peer::EDGE), &[], json!({"token": token})),
        plain("ListPassportKeys", Callers::EveryService, &[]),
        plain("WatchRevocations", Callers::EveryService, &[]),
        plain("Deliver", Callers::EveryService, &[]),
        case("RenewCertificate", Callers::EveryService, &[], signing_request.clone()),
        case("RecoverCertificate", Callers::LapsedService, &[], signing_request.clone()),
        case("RenewServerCertificate", Callers::Only(Peer::EDGE), &[], of_the_api),
        plain("WatchTrust", Callers::EveryService, &[]),
        case("IssueClusterCertificate", ORCHESTRATOR, &[Cluster], signing_request.clone()),
        ending_in(400, plain("EnrollCluster", Callers::Only(Peer::Anonymous), &[Cluster])),
        plain("AttachCluster", Callers::Only(Peer::Cluster), &[]),
        case("ReserveCluster", ORCHESTRATOR, &[Tenant, Project], json!({"cluster_id": "extra"})),
        case("ReturnCluster", ORCHESTRATOR, &[Tenant], json!({"cluster_id": "extra"})),
        case(
            "HoldVirtualAddress",
            ORCHESTRATOR,
            &[Tenant, Network],
            json!({"cluster_id": "extra"}),
        ),
        case("FreeVirtualAddress", ORCHESTRATOR, &[Network], json!({"cluster_id": "extra"})),
        ending_in(400, plain("CheckClusterOrder", ORCHESTRATOR, &[])),
        ending_in(400, plain("PlaceClusterOrder", ORCHESTRATOR, &[])),
        case(
            "SettleClusterOrder",
            ORCHESTRATOR,
            &[Tenant, Project],
            json!({"order_id": "unplaced"}),
        ),
        plain("GetClusterNodes", ORCHESTRATOR, &[Cluster]),
        plain("ReleaseClusterNodes", ORCHESTRATOR, &[Cluster]),
        // The node is not the cluster's.
        ending_in(404, plain("ExchangeClusterNode", ORCHESTRATOR, &[Cluster, Node])),
        ending_in(404, plain("ClaimRepair", ORCHESTRATOR, &[Cluster, Node])),
        ending_in(404, plain("RunClusterTask", ORCHESTRATOR, &[Cluster, Node])),
        plain("GetAppNode", ORCHESTRATOR, &[Tenant, Project, Node]),
        // They lack a task, an instance and a ticket.
        ending_in(400, plain("RunAppTask", ORCHESTRATOR, &[Tenant, Project, Node])),
        ending_in(400, plain("OpenAppTunnel", ORCHESTRATOR, &[Tenant, Project, Node])),
        ending_in(400, plain("OpenTunnel", Callers::Only(Peer::EDGE), &[])),
        case("IssueNodeCertificate", BAREMETAL, &[Node], signing_request),
        // A wrong token would be refused like a wrong peer; a missing signing request is not.
        ending_in(400, plain("Enroll", Callers::Only(Peer::Anonymous), &[Node])),
        case("Renew", Callers::Only(Peer::Node), &[], of_the_node),
        plain("Attach", Callers::Only(Peer::Node), &[]),
        ending_in(
            404,
            case("FetchRelease", Callers::Only(Peer::Node), &[], json!({"version": "9"})),
        ),
        ending_in(400, plain("ServeTerminal", Callers::Only(Peer::Node), &[])),
        // A missing id is refused otherwise than a wrong peer, as is a malformed key.
        ending_in(400, plain("ReportBurnIn", Callers::Only(Peer::Anonymous), &[])),
        ending_in(400, plain("ForwardTask", BAREMETAL, &[Node])),
        ending_in(400, plain("ForwardTerminal", BAREMETAL, &[Node])),
        case("OpenAccount", AUTH, &[Tenant], json!({"timezone": "UTC", "currency": "USD"})),
        case("Reserve", BAREMETAL, &[Tenant, Project], share),
        case("ReserveStorage", STORAGE, &[Tenant], json!({"order_id": "extra", "gb": 1})),
        case("ReturnStorage", STORAGE, &[Tenant], json!({"order_id": "extra"})),
        plain("GetStorageLeft", STORAGE, &[Tenant]),
        case(
            "QuoteNodes",
            BAREMETAL,
            &[Tenant],
            json!({"flavor": "cpu-32", "vcpus_per_node": 1, "count": 1, "hours": 1}),
        ),
        plain("ListOverdue", NODE_HOLDERS, &[Tenant]),
        plain("InspectNetworks", BAREMETAL, &[Tenant]),
        plain("InspectStorage", BAREMETAL, &[Tenant]),
        plain("CheckNetworks", BAREMETAL, &[]),
        plain("CheckStorage", BAREMETAL, &[]),
        plain("ListMounts", NODE_HOLDERS, &[Tenant, Project]),
        // The tenant holds nodes.
        ending_in(409, plain("DiscardAccount", AUTH, &[Tenant])),
        plain("ReturnQuota", BAREMETAL, &[Tenant, Node]),
        plain("CancelReservation", BAREMETAL, &[Tenant, Order]),
        case("CloseAccount", AUTH, &[Tenant], json!({"closing": "ALWAYS"})),
        plain("EnsureNetwork", AUTH, &[Tenant, Network]),
        plain("ResolveNetwork", NODE_HOLDERS, &[Tenant, Network]),
        plain("EnsureDirectory", AUTH, &[Tenant, Directory]),
        // The machine is in a later generation.
        ending_in(409, case("PlaceMachine", BAREMETAL, &[Machine], parking)),
        ending_in(409, case("MapMachine", BAREMETAL, &[Machine], unmapping)),
        plain("CountFiles", AUTH, &[Tenant]),
        plain("DeleteAllClusters", AUTH, &[Tenant]),
        plain("RemoveApps", AUTH, &[Tenant]),
        plain("ReleaseAllNodes", AUTH, &[Tenant]),
        plain("RemoveVolumes", AUTH, &[Tenant]),
        case("RemoveDirectory", AUTH, &[Tenant, Directory], json!({"destroy_files": true})),
        plain("RemoveNetwork", AUTH, &[Tenant, Network]),
    ]
}

pub fn probes(world: &World) -> Vec<Probe> {
    let (api, node) = (Holder::stored(&world.stack, "api"), Peer::Node.holder(world).unwrap());
    let keys = [Key::generate(), Key::from_pem(&node.key), Key::from_pem(&api.key)];
    let papers = Papers {
        token: world.operator_token.clone(),
        requests: keys.map(|key| key.unwrap().signing_request().unwrap()),
        api_chain: api.chain,
    };
    let mut probes = Vec::new();
    for case in cases(&papers) {
        let fields: Fields = world.victim.fields(case.names).chain(case.fixed.clone()).collect();
        for (to, peer) in
            case.listeners().into_iter().flat_map(|to| Peer::all().map(move |it| (to, it)))
        {
            let verdict = if case.admits(peer) {
                Verdict::allowed(case.ends_in)
            } else {
                Verdict::Refused(vec![expectation::for_unwelcome(peer, to)])
            };
            let route = Route::Grpc { peer, to, pass: Pass::None };
            probes.push(Probe::new(rpc(case.rpc), peer.name(), route, fields.clone(), verdict));
        }
    }
    probes
}

impl Case {
    fn admits(&self, peer: Peer) -> bool {
        match self.callers {
            Callers::Only(only) => peer == only,
            Callers::Either(one, other) => [one, other].map(Peer::Service).contains(&peer),
            Callers::LapsedService => false,
            Callers::EveryService => matches!(peer, Peer::Service(_)),
        }
    }

    fn listeners(&self) -> Vec<Listener> {
        const CONSUMERS_OF_EVENTS: [Service; 7] = [
            OrbiterAuth,
            BaremetalManager,
            CompassOrchestrator,
            StoragePlugin,
            OrbiterMetering,
            AlertRelay,
            SiteManager,
        ];
        match (self.callers, rpc(self.rpc).server()) {
            (Callers::Only(Peer::Node | Peer::Cluster | Peer::Anonymous), server) => {
                vec![Listener::Agents(server.unwrap_or(BaremetalManager))]
            }
            (_, Some(server)) => vec![Listener::Mesh(server)],
            (_, None) => CONSUMERS_OF_EVENTS.map(Listener::Mesh).into(),
        }
    }
}
