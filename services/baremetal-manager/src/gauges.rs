//! The fleet, as series for the alert rules and the dashboards.

use mesh::Gauge;

use crate::{model::Response, store::Store};

pub async fn read(store: Store) -> domain::Result<Vec<Gauge>> {
    let (machines, incidents, nodes, connected) = tokio::try_join!(
        store.count_by_state(),
        store.count_incidents(),
        store.nodes_at_work(),
        store.connected_agents(),
    )?;
    let machines = machines.into_iter().map(|((flavor, state), count)| {
        let state = state.as_str_name().trim_start_matches("MACHINE_STATE_");
        Gauge::new("gpuaas_machines", count.into()).with("flavor", flavor).with("state", state)
    });
    let responses = [
        (Response::Notified, "NOTIFIED"),
        (Response::Withheld, "WITHHELD"),
        (Response::AwaitingMachine, "AWAITING_MACHINE"),
        (Response::Replacing, "REPLACING"),
    ];
    let incidents = responses.map(|(response, word)| {
        let count = incidents
            .iter()
            .find(|(counted, _)| *counted == response)
            .map_or(0, |&(_, count)| count);
        Gauge::new("gpuaas_incidents", count.into()).with("response", word)
    });
    let nodes = nodes.into_iter().flat_map(|node| {
        let is_up = u8::from(connected.contains(node.id.as_str()));
        let agent = Gauge::new("gpuaas_node_agent_up", is_up.into())
            .with("node_id", node.id)
            .with("machine_id", node.machine_id);
        [Gauge::new("gpuaas_node_gpus", node.gpus.into()).like(&agent), agent]
    });
    Ok(machines.chain(incidents).chain(nodes).collect())
}
