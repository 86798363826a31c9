//! The events that outside callers can hear.

use prost::Name;

use crate::{
    apps::v1::{Artifact, Instance, MemberOperation},
    auth::v1::Tenant,
    baremetal::v1::{Machine, Node},
    events::v1::Alert,
    orchestrator::v1::ClusterSummary,
    storage::v1::Volume,
};

/// What precedes a type's name in a CloudEvent.
pub const PREFIX: &str = "io.gpuaas.";

pub struct EventType {
    pub name: &'static str,
    /// The full name of its data's message.
    pub data: fn() -> String,
    pub meaning: &'static str,
}

const fn of<Data: Name>(name: &'static str, meaning: &'static str) -> EventType {
    EventType { name, data: Data::full_name, meaning }
}

pub const EVENT_TYPES: &[EventType] = &[
    of::<Alert>("alert.firing", "An alert has begun."),
    of::<Alert>("alert.resolved", "An alert has ended."),
    of::<Artifact>("artifact.published", "An image was pinned. For its app's owner only."),
    of::<Artifact>("artifact.promoted", "Everyone entitled may run it. For its app's owner only."),
    of::<Artifact>("artifact.withdrawn", "Nobody may start it any more. For its app's owner only."),
    of::<Alert>("balance.credited", "Money was paid in, or an outage was credited."),
    of::<Alert>("quota.exceeded", "An order was refused for quota."),
    of::<Alert>("statement.closed", "A month was closed."),
    of::<ClusterSummary>("cluster.active", "The cluster is whole."),
    of::<ClusterSummary>("cluster.degraded", "It lacks nodes, or its agent is silent."),
    of::<ClusterSummary>("cluster.scaling", "Its nodes are being changed or upgraded."),
    of::<ClusterSummary>("cluster.releasing", "Its teardown has begun."),
    of::<ClusterSummary>("cluster.released", "It is deleted."),
    of::<ClusterSummary>("cluster.failed", "It could not be built."),
    of::<ClusterSummary>("cluster.registered", "It has begun to run."),
    of::<ClusterSummary>("cluster.updated", "Its summary has changed."),
    of::<ClusterSummary>("cluster.deregistered", "It has ceased to run."),
    of::<Volume>("grant.changed", "A grant of the volume has begun or ended."),
    of::<Instance>(
        "instance.starting",
        "An instance was launched, started, restarted or upgraded.",
    ),
    of::<Instance>("instance.running", "All its containers run."),
    of::<Instance>("instance.failed", "It should run, and does not."),
    of::<Instance>("instance.stopping", "It was asked to stop."),
    of::<Instance>("instance.stopped", "None of its containers runs."),
    of::<Instance>("instance.decommissioning", "Its removal has begun."),
    of::<Instance>("instance.decommissioned", "It was removed, or its lease has ended."),
    of::<Machine>(
        "machine.maintenance",
        "Its maintenance was set, moved or ended. For operators only.",
    ),
    of::<Machine>("machine.quarantined", "It needs a person. For operators only."),
    of::<Node>("node.active", "The node is usable, and billed."),
    of::<Node>(
        "node.incident",
        "A fatal fault was seen or has passed, or the response to it has changed.",
    ),
    of::<Node>("node.releasing", "Its release has begun."),
    of::<Node>("node.drained", "Its drain is over, and with that its bill."),
    of::<Node>("node.released", "Its quota is back."),
    of::<Node>("node.failed", "It could not be provided."),
    of::<MemberOperation>("operation.pending", "A member's operation awaits the controller."),
    of::<MemberOperation>("operation.succeeded", "The controller has done it."),
    of::<MemberOperation>(
        "operation.failed",
        "The controller could not, or kept losing its claim.",
    ),
    of::<Alert>("subscription.test", "Someone tested this subscription. It is not in the feed."),
    of::<Tenant>("tenant.active", "The tenant may order."),
    of::<Tenant>("tenant.suspended", "It can change nothing."),
    of::<Tenant>("tenant.failed", "Its onboarding failed."),
    of::<Tenant>("tenant.deleting", "Its deletion has begun."),
    of::<Tenant>("tenant.deleted", "It is deleted, and its subscriptions with it."),
    of::<Volume>("volume.active", "The volume is usable."),
    of::<Volume>("volume.failed", "It could not be made."),
    of::<Volume>("volume.deleting", "Its grace period has begun."),
    of::<Volume>("volume.deleted", "Its files are gone."),
];
