//! Holds the network policies against the call graph.

use std::collections::BTreeSet;

use domain::Service;
use proto::{Caller, Rpc};
use serde_json::Value;

use super::{component, items, of_kind, pods, selects};

/// Each is a caller, and whom it calls.
pub type Calls = BTreeSet<(String, String)>;

/// `events` leads from each producer to its consumers, which the contract does not name.
pub fn assert_mirror_the_call_graph(objects: &[Value], events: Calls) {
    let mut expected = events;
    for rpc in Rpc::all().unwrap() {
        let Some(server) = rpc.server() else { continue };
        let is_caller = |&&service: &&Service| {
            rpc.callers.contains(&Caller::Service(service))
                || rpc.callers.contains(&Caller::AnyService)
        };
        let callers = Service::ALL.iter().filter(is_caller);
        expected.extend(callers.map(|caller| (caller.to_string(), server.to_string())));
    }

    let (mut may_leave, mut may_enter) = (Calls::new(), Calls::new());
    for server in pods(objects) {
        let ports = items(&server["spec"]["containers"][0]["ports"]);
        let Some(grpc) = ports.iter().find(|port| port["name"] == "grpc") else { continue };
        let port = &grpc["containerPort"];
        for caller in pods(objects) {
            let call = (component(caller).to_owned(), component(server).to_owned());
            if allows(&policy(objects, caller)["egress"], "to", server, port) {
                may_leave.insert(call.clone());
            }
            if allows(&policy(objects, server)["ingress"], "from", caller, port) {
                may_enter.insert(call);
            }
        }
    }
    for allowed in [may_leave, may_enter] {
        let wrong = Vec::from_iter(allowed.symmetric_difference(&expected));
        assert!(wrong.is_empty(), "helm/files/topology.yaml has too many or lacks: {wrong:?}");
    }
}

/// The only one for that pod. Without any, the pod would be open.
fn policy<'a>(objects: &'a [Value], pod: &Value) -> &'a Value {
    let policies = of_kind(objects, "NetworkPolicy").map(|policy| &policy["spec"]);
    let own = Vec::from_iter(policies.filter(|it| selects(&it["podSelector"]["matchLabels"], pod)));
    let [policy] = own[..] else { panic!("{} has {} policies", component(pod), own.len()) };
    assert_eq!(items(&policy["policyTypes"]), ["Ingress", "Egress"]);
    policy
}

/// In a rule, no peers means all peers, and no ports all ports.
fn allows(rules: &Value, direction: &str, pod: &Value, port: &Value) -> bool {
    let is_pod = |peer: &Value| {
        peer.pointer("/podSelector/matchLabels").is_some_and(|labels| selects(labels, pod))
    };
    items(rules).iter().any(|rule| {
        let (peers, ports) = (items(&rule[direction]), items(&rule["ports"]));
        (peers.is_empty() || peers.iter().any(is_pod))
            && (ports.is_empty() || ports.iter().any(|it| it["port"] == *port))
    })
}
