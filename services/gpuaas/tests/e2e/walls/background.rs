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

#[derive(Clone, Copy)]
enum Callers {
    Only(Peer),
    EveryService,
}

const AUTH: Callers = Callers::Only(Peer::Service(OrbiterAuth));
const BAREMETAL: Callers = Callers::Only(Peer::Service(BaremetalManager));

pub struct Case {
    pub rpc: &'static str,
    callers: Callers,
    /// What the request names of the victim's.
    names: &'static [Kind],
    fixed: Fields,
    /// What the handler answers an allowed call, if not success.
    ends_in: Option<u16>,
}

/// The allowed calls run last and in this order, and take the victim apart as they go.
pub fn cases(token: &str, signing_request: &str) -> Vec<Case> {
    let case = |rpc, callers, names, fixed: Value| Case {
        rpc,
        callers,
        names,
        fixed: fields(fixed),
        ends_in: None,
    };
    let plain = |rpc, callers, names| case(rpc, callers, names, json!({}));
    let ending_in = |status, case| Case { ends_in: Some(status), ..case };
    let signing_request = json!({"signing_request": signing_request});
    let share = json!({"order_id": "extra", "node_ids": ["extra"], "gpus_per_node": 8});
    let ports = [json!({"switch": "spare-leaf", "port": "Ethernet1/2"})];
    let parking = json!({"generation": 0, "placement": "PARKED", "ports": ports});
    let unmapping = json!({"generation": 0, "ib_address": "10.255.0.1"});
    vec![
        case("ExchangeToken", Callers::Only(Peer::EDGE), &[], json!({"token": token})),
        plain("ListPassportKeys", Callers::EveryService, &[]),
        plain("WatchRevocations", Callers::EveryService, &[]),
        plain("Deliver", Callers::EveryService, &[]),
        case("RenewCertificate", Callers::EveryService, &[], signing_request.clone()),
        case("IssueNodeCertificate", BAREMETAL, &[Node], signing_request),
        // A wrong token would be refused like a wrong peer; a missing signing request is not.
        ending_in(400, plain("Enroll", Callers::Only(Peer::Anonymous), &[Node])),
        plain("Attach", Callers::Only(Peer::Node), &[]),
        case("OpenAccount", AUTH, &[Tenant], json!({"timezone": "UTC", "currency": "USD"})),
        case("Reserve", BAREMETAL, &[Tenant, Project], share),
        // The tenant holds nodes.
        ending_in(409, plain("DiscardAccount", AUTH, &[Tenant])),
        plain("ReturnQuota", BAREMETAL, &[Tenant, Node]),
        plain("CancelReservation", BAREMETAL, &[Tenant, Order]),
        case("CloseAccount", AUTH, &[Tenant], json!({"closing": "ALWAYS"})),
        plain("EnsureNetwork", AUTH, &[Tenant, Network]),
        plain("ResolveNetwork", BAREMETAL, &[Tenant, Network]),
        plain("EnsureDirectory", AUTH, &[Tenant, Directory]),
        // The machine is in a later generation.
        ending_in(409, case("PlaceMachine", BAREMETAL, &[Machine], parking)),
        ending_in(409, case("MapMachine", BAREMETAL, &[Machine], unmapping)),
        plain("CountFiles", AUTH, &[Tenant]),
        plain("ReleaseAllNodes", AUTH, &[Tenant]),
        case("RemoveDirectory", AUTH, &[Tenant, Directory], json!({"destroy_files": true})),
        plain("RemoveNetwork", AUTH, &[Tenant, Network]),
    ]
}

pub fn probes(world: &World) -> Vec<Probe> {
    let signing_request = Key::generate().unwrap().signing_request().unwrap();
    let mut probes = Vec::new();
    for case in cases(&world.operator_token, &signing_request) {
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
            Callers::EveryService => matches!(peer, Peer::Service(_)),
        }
    }

    fn listeners(&self) -> Vec<Listener> {
        const CONSUMERS_OF_EVENTS: [Service; 3] = [OrbiterAuth, OrbiterMetering, AlertRelay];
        match (self.callers, rpc(self.rpc).server()) {
            (Callers::Only(Peer::Node | Peer::Anonymous), _) => vec![Listener::Agents],
            (_, Some(server)) => vec![Listener::Mesh(server)],
            (_, None) => CONSUMERS_OF_EVENTS.map(Listener::Mesh).into(),
        }
    }
}
