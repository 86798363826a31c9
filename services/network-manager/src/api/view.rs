//! Records, as callers see them.

use proto::{
    common::v1::{IsolationLayer, SetupState},
    network::v1 as wire,
};
use reconcile::Record;

use crate::model::{
    Action, Device, Direction, Ending, Link, Machine, Network, Phase, Plan, Protocol, Purpose, Rule,
};

pub fn network(
    Record { resource: network, version, progress, .. }: &Record<Network>,
) -> wire::Network {
    let reason = match &network.ending {
        Some(Ending::Failed(reason)) => Some(reason),
        _ => network
            .setback
            .as_ref()
            .map(|setback| &setback.reason)
            .or(progress.waiting_for.as_ref()),
    };
    let bare = wire::Network {
        network_id: network.id.to_string(),
        tenant_id: network.tenant_id.to_string(),
        state: state(network).into(),
        phase: network.phase.name().to_owned(),
        reason: reason.cloned().unwrap_or_default(),
        progress: Some(progress.into()),
        version: *version,
        vpc_id: network.link.as_ref().map(|link| link.vpc.id.to_string()).unwrap_or_default(),
        cidr: network.link.as_ref().map(|link| link.vpc.cidr.to_string()).unwrap_or_default(),
        is_default: network.is_default,
        project_id: network.project_id.clone().map(String::from).unwrap_or_default(),
        ..Default::default()
    };
    let Some(plan) = &network.plan else { return bare };
    let firewall = network.link.as_ref().and_then(|link| firewall(link, plan));
    let mut isolation = isolation(plan.partition.is_some());
    isolation.extend(firewall.as_ref().map(|_| i32::from(IsolationLayer::Firewall)));
    wire::Network {
        vrf: plan.vrf.name.clone(),
        vlans: Some(wire::Vlans {
            control_plane: plan.control_plane.vlan.0,
            gpu_worker: plan.gpu_worker.vlan.0,
            load_balancer: plan.load_balancer.vlan.0,
            reserved: plan.reserved.vlan.0,
        }),
        worker_cidr: plan.layout.gateway(Purpose::GpuWorker).trunc().to_string(),
        pkey: plan.pkey().map(|pkey| pkey.to_string()).unwrap_or_default(),
        block: plan.layout.block().to_string(),
        isolation,
        firewall,
        ..bare
    }
}

fn state(network: &Network) -> SetupState {
    match network.phase {
        Phase::Active if network.link.as_ref().is_some_and(is_first_linking) => SetupState::Pending,
        Phase::Active => SetupState::Active,
        Phase::Failed => SetupState::Failed,
        Phase::Deleted => SetupState::Deleted,
        _ if network.ending == Some(Ending::Removed) => SetupState::Deleting,
        // FAILED promises clean devices, so a failed network is pending until they are.
        _ => SetupState::Pending,
    }
}

fn is_first_linking(link: &Link) -> bool {
    !link.established && !link.ending
}

fn firewall(link: &Link, plan: &Plan) -> Option<wire::Firewall> {
    let policy = link.policy.as_ref()?;
    let state = match link {
        Link { ending: true, .. } => SetupState::Deleting,
        _ if link.is_settled() => SetupState::Active,
        _ => SetupState::Pending,
    };
    let [firewall_address, portal_address] = plan.handoff().map(|address| address.to_string());
    Some(wire::Firewall {
        state: state.into(),
        reason: link.waiting_for().unwrap_or_default().to_owned(),
        egress_nat: policy.egress_nat,
        rules: policy.rules.iter().map(rule).collect(),
        handoff: Some(wire::Handoff {
            vlan: plan.reserved.vlan.0,
            firewall_address,
            portal_address,
        }),
    })
}

fn rule(Rule { action, direction, service, remote, description }: &Rule) -> wire::FirewallRule {
    let action = match action {
        Action::Allow => wire::RuleAction::Allow,
        Action::Deny => wire::RuleAction::Deny,
    };
    let direction = match direction {
        Direction::Inbound => wire::RuleDirection::Inbound,
        Direction::Outbound => wire::RuleDirection::Outbound,
    };
    let protocol = match service {
        Some((Protocol::Tcp, _)) => wire::RuleProtocol::Tcp,
        Some((Protocol::Udp, _)) => wire::RuleProtocol::Udp,
        None => wire::RuleProtocol::Any,
    };
    wire::FirewallRule {
        action: action.into(),
        direction: direction.into(),
        protocol: protocol.into(),
        ports: service.as_ref().map(|(_, ports)| ports.to_string()).unwrap_or_default(),
        remote: remote.map(|remote| remote.to_string()).unwrap_or_default(),
        description: description.clone(),
    }
}

pub fn placement(machine: &Machine) -> wire::PlaceMachineResponse {
    let setback = machine.awaited().find_map(|device| machine.standing(device).setback());
    let waiting_for = setback.map(|setback| setback.reason.as_str());
    let waiting_for = waiting_for.or(machine.awaited().next().map(Device::describe));
    let bare = wire::PlaceMachineResponse {
        settled: machine.is_settled(),
        waiting_for: waiting_for.unwrap_or_default().to_owned(),
        machine_at_fault: machine.miscabled,
        ..Default::default()
    };
    let Some(seat) = &machine.seat else { return bare };
    wire::PlaceMachineResponse {
        address: seat.layout.address(seat.host).to_string(),
        gateway: seat.layout.gateway(Purpose::GpuWorker).addr().to_string(),
        vlan: seat.vlan.0,
        isolation: isolation(seat.pkey.is_some() && !machine.cabling.guids.is_empty()),
        ..bare
    }
}

fn isolation(partitioned: bool) -> Vec<i32> {
    let layers = [Some(IsolationLayer::Vrf), partitioned.then_some(IsolationLayer::Pkey)];
    layers.into_iter().flatten().map(i32::from).collect()
}
