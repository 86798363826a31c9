"""For each operation, a request that succeeds. Generated values are laid over it.

An operation that only needs the world's ids needs no recipe.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from world import (
    CATALOG,
    CLUSTERS,
    DIGEST,
    FLEET,
    INSTANCES,
    ORDER,
    PUBLIC_KEY,
    REPOSITORY,
    Fields,
    World,
    fresh,
    kubeconfig,
    manifest,
    site_id,
)

# The key of a body that is a file.
FILE = "(file)"
METERING = "/api/metering"


@dataclass(frozen=True)
class Recipe:
    make: Callable[[World], Fields] = lambda _: {}
    """Called again after each change that succeeds, so that it can make a new spare."""
    costly: bool = False
    """Each success takes long, so the operation gets few."""
    once: bool = False
    """It cannot succeed twice."""
    undo: Callable[[World, Any], object] = lambda _world, _reply: None
    """Gives back what a success took."""


def fixed(**fields: Any) -> Recipe:
    return Recipe(lambda _: fields)


def unique(name: str, /, **fields: Any) -> Recipe:
    return Recipe(lambda _: {name: fresh()} | fields)


def spare(make: Callable[[World], Fields], /, costly: bool = False, **fields: Any) -> Recipe:
    return Recipe(lambda w: make(w) | fields, costly)


def stored(path: str, /, **body: Any) -> Recipe:
    """For deleting what a PUT has stored under a name."""

    def make(w: World) -> Fields:
        name = fresh()
        w.put(f"{path}/{name}", **body)
        return {"name": name}

    return Recipe(make)


def after(method: str, path: str, /, **body: Any) -> Recipe:
    """For undoing that call."""

    def make(w: World) -> Fields:
        w.call(method, path, body)
        return {}

    return Recipe(make)


def key(w: World) -> Fields:
    account = w.new_account()
    return account | {"key_id": w.new_key("API_KEY", account)["key_id"]}


def credentials(w: World) -> Fields:
    account = w.new_account()
    secret = w.new_key("CLIENT_SECRET", account)["secret"]
    client = {"client_id": account["account_id"], "client_secret": secret}
    return client | {"grant_type": "client_credentials"}


def logout(w: World) -> Fields:
    events: Fields = {"http://schemas.openid.net/event/backchannel-logout": {}}
    return {"logout_token": w.person(typ="Logout", events=events)}


IDENTITY = {
    "CreateTenant": Recipe(
        lambda _: {"tenant_id": fresh(), "name": "New", "projects": [{"project_id": "lab"}]},
        undo=lambda w, tenant: w.delete(f"/api/tenants/{tenant['tenant_id']}?cascade=true"),
    ),
    "UpdateTenant": unique("name"),
    "CreateOrganization": unique("org_id"),
    "UpdateOrganization": unique("name"),
    "DeleteOrganization": spare(World.new_org),
    "CreateProject": unique("project_id"),
    "UpdateProject": spare(World.new_project, name="Renamed"),
    "DeleteProject": spare(World.new_project),
    "CreateMembership": unique("subject", roles=["Tenant Viewer"]),
    "UpdateMembership": fixed(roles=["Tenant Billing Admin"]),
    "DeleteMembership": spare(World.new_membership),
    "CreatePrincipal": Recipe(lambda w: w.named("tenant_id") | {"subject": fresh()}),
    "ErasePrincipal": spare(World.new_principal),
    "CreateServiceAccount": unique("name", roles=["Cell Viewer"], routes=["GET /api/alerts"]),
    "UpdateServiceAccount": unique("name"),
    "DeleteServiceAccount": spare(World.new_account),
    "CreateKey": spare(World.new_account),
    "RotateKey": spare(key),
    "RevokeKey": spare(key),
    "IssueToken": spare(credentials),
    "EndLogin": spare(logout),
}


def release(w: World, order: Any) -> None:
    for node in order["nodes"]:
        if node["protected"]:
            w.put(f"{FLEET}/{node['node_id']}/protection", protected=False)
        w.post(f"{FLEET}/{node['node_id']}/release")


def scapegoat(w: World) -> Fields:
    w.put(f"{FLEET}/{w.scapegoat['node_id']}/protection", protected=False)
    return w.node_at_rest(w.scapegoat)


def quarantined(w: World) -> Fields:
    machine = w.new_machine()
    path = f"{FLEET}/machines/{machine['machine_id']}"
    w.post(f"{path}/quarantine", reason="spare")
    w.until(path, state="QUARANTINED")
    return machine


def sheet(w: World) -> Fields:
    machine = w.cabling()["machine_id"]
    return {FILE: f"machine_id,flavor,switch,port\n{machine},cpu-32,{machine},Ethernet1/1".encode()}


def rollout(w: World) -> Fields:
    return w.new("rollout_id", FLEET + "/rollouts", wave_size=1, **w.release())


def ended_rollout(w: World) -> Fields:
    if "rollout_id" not in w.ids:
        w.ids |= w.new("rollout_id", FLEET + "/rollouts", **idle_rollout(w))
        w.until(FLEET + "/rollouts/{rollout_id}", phase="ENDED")
    return {}


def idle_rollout(w: World) -> Fields:
    return w.release() | {"skip_tenant_ids": [w.ids["tenant_id"]]}


WINDOW = {"starts_at": "2100-01-01", "ends_at": "2100-01-02", "reason": "fans"}
FLAVOR = {"vcpus": 1, "memory_gb": 1}
RESERVATION = FLEET + "/reservations/{tenant_id}/{flavor}"

NODES = {
    "Allocate": Recipe(lambda _: ORDER, undo=release),
    "ReleaseNode": spare(World.new_node, costly=True, drain=True),
    "ForceEndNode": spare(World.new_node, costly=True, reason="stuck"),
    "ReportNode": spare(World.new_node, costly=True, reason="slow"),
    "ReinstallNode": spare(scapegoat, costly=True),
    "RebootNode": spare(scapegoat, costly=True),
    "PowerOffNode": spare(scapegoat, costly=True),
    "PowerOnNode": spare(scapegoat),
    "ProtectNode": spare(scapegoat, protected=False),
    "SetAutoReplace": spare(scapegoat, auto_replace=False),
    "SetSshKeys": spare(scapegoat, ssh_keys=[PUBLIC_KEY]),
    "PutFlavor": unique("name", **FLAVOR),
    "DeleteFlavor": stored(FLEET + "/flavors", **FLAVOR),
    "PutImage": unique("name", maas_image="ubuntu/noble"),
    "DeleteImage": stored(FLEET + "/images", maas_image="ubuntu/noble"),
    "RegisterMachines": Recipe(lambda w: {"machines": [w.cabling()]}),
    "ImportMachines": spare(sheet),
    "CordonMachine": fixed(reason="noisy"),
    "QuarantineMachine": spare(World.new_machine, reason="noisy"),
    "RestoreMachine": spare(quarantined),
    "RetireMachine": spare(quarantined, reason="old", disks_destroyed=True),
    "ScheduleMaintenance": Recipe(lambda w: w.new_machine() | WINDOW),
    "PutReservation": Recipe(lambda _: {"count": 1}, undo=lambda w, _: w.delete(RESERVATION)),
    "DeleteReservation": after("PUT", RESERVATION, count=1),
    "GetRollout": spare(ended_rollout),
    "ListRolloutNodes": spare(ended_rollout),
    "StartRollout": spare(idle_rollout, costly=True),
    "CancelRollout": spare(rollout, costly=True),
}


def vpc(_: World) -> Fields:
    name = fresh()
    number = int(name.rpartition("-")[2])
    return {"vpc_id": name, "cidr": f"172.{16 + number // 256 % 16}.{number % 256}.0/24"}


def network(w: World) -> Fields:
    """The first VPC takes the default network, which has nodes."""
    while True:
        made = w.new("network_id", "/api/network-manager/vpc", **w.named("tenant_id"), **vpc(w))
        if made != w.named("network_id"):
            return made


def deleted_volume(w: World) -> Fields:
    volume = w.new_volume()
    w.delete(f"/api/storage/volumes/{volume['volume_id']}")
    return volume


RULE = {"action": "ALLOW", "direction": "OUTBOUND", "protocol": "TCP", "ports": "22"}

NETWORKS_AND_STORAGE = {
    "CreateVpc": spare(vpc, costly=True),
    "SetFirewall": fixed(rules=[RULE]),
    "DeleteNetwork": spare(network, costly=True),
    "OrderDirectory": fixed(quota_gb=100),
    "CreateVolume": unique("name", quota_gb=1),
    "ResizeVolume": fixed(quota_gb=2),
    "DeleteVolume": spare(World.new_volume, costly=True),
    "RestoreVolume": spare(deleted_volume, costly=True),
    "CreateGrant": fixed(access="READ_ONLY"),
}


def registration(w: World) -> Fields:
    return w.owner | {"cluster_name": fresh(), "kubeconfig_secret": kubeconfig(w.portal)}


def registered(w: World) -> Fields:
    return w.new("cluster_id", CLUSTERS + "/register", **registration(w))


def pool(w: World) -> Fields:
    name = fresh()
    w.post(CLUSTERS + "/{cluster_id}/pools", name=name, flavor=ORDER["flavor"])
    return w.cluster_at_rest() | {"name": name}


def worker(w: World) -> Fields:
    w.cluster_at_rest()
    return {"node_id": w.get(CLUSTERS + "/{cluster_id}")["members"][-1]["node_id"]}


def same_version(w: World) -> Fields:
    w.cluster_at_rest()
    return {"kubernetes_version": w.get(CLUSTERS + "/{cluster_id}")["kubernetes_version"]}


def disband(w: World, cluster: Any) -> None:
    w.delete(f"{CLUSTERS}/{cluster['cluster_id']}")


KUBERNETES = {
    "CreateCluster": Recipe(World.cluster_order, undo=disband),
    "RegisterCluster": spare(registration),
    "DeleteCluster": spare(registered),
    "RenewAgentManifest": spare(registered),
    "SetClusterAutoReplace": fixed(auto_replace=False),
    "ScaleCluster": spare(World.cluster_at_rest, costly=True, worker_count=1, pool="workers"),
    "AddPool": Recipe(
        lambda w: w.cluster_at_rest() | {"name": fresh(), "flavor": ORDER["flavor"]}, costly=True
    ),
    "RemovePool": spare(pool, costly=True),
    "UpgradeCluster": spare(same_version),
    "ReplaceMember": Recipe(worker, once=True),
}


def claimed(w: World) -> Fields:
    w.new_operation()
    claim = w.call("POST", INSTANCES + "/{instance_id}/operations/claim", {}, "controller")
    operation = claim["operation"]
    return {"operation_id": operation["operation_id"], "attempt": operation["attempt"]}


def dismiss(w: World, instance: Any) -> None:
    w.delete(f"{INSTANCES}/{instance['instance_id']}")


BOOTSTRAP_KEY = INSTANCES + "/{instance_id}/bootstrap-keys/{node_id}"

APPS = {
    "CreateApp": Recipe(lambda w: w.owner | {"name": fresh()}),
    "DeleteApp": spare(World.new_app),
    "CreateAppVersion": Recipe(lambda _: {FILE: manifest(fresh())}),
    "GetAppVersion": fixed(version="1"),
    "CreateArtifact": fixed(repository=REPOSITORY),
    "PublishArtifact": spare(World.new_artifact, digest=DIGEST),
    "PromoteArtifact": Recipe(lambda w: w.new_artifact(digest=DIGEST)),
    "WithdrawArtifact": spare(World.new_artifact, reason="flawed"),
    "DeleteEntitlement": after("PUT", CATALOG + "/{app_id}/entitlements/{tenant_id}"),
    "LaunchInstance": Recipe(World.launch, undo=dismiss),
    "DecommissionInstance": spare(World.new_instance, costly=True),
    "GetRoute": fixed(name="web"),
    "SetController": Recipe(
        lambda w: w.named("controller_id"),
        undo=lambda w, _: w.put(
            INSTANCES + "/{instance_id}/controller", **w.named("controller_id")
        ),
    ),
    "PutBootstrapKey": fixed(public_key=PUBLIC_KEY),
    "DeleteBootstrapKey": after("PUT", BOOTSTRAP_KEY, public_key=PUBLIC_KEY),
    "CreateOperation": spare(World.member),
    "HeartbeatOperation": spare(claimed),
    "ReportOperation": spare(claimed, succeeded=True),
    "CreateSecret": unique("name", value="x"),
    "RotateSecret": unique("value"),
    "DeleteSecret": spare(World.new_secret),
}


def outage(w: World) -> Fields:
    node = w.new_node()
    path = f"{FLEET}/{node['node_id']}"
    w.post(f"{path}/release")
    w.until(f"{path}/status", state="RELEASED")
    held = w.get(f"{path}/status")
    return node | {"from": held["active_at"], "to": held["billed_until"], "reason": "down"}


RATES = [{"flavor": ORDER["flavor"], "meter": "GPU_HOURS", "price": "1"}]
CARD = {"currency": "USD", "effective_from": "2100-01-01", "rates": RATES}
COMMITMENTS = [{"flavor": ORDER["flavor"], "nodes": 1, "price": "1"}]


def card(w: World) -> Fields:
    deal = {"name": fresh(), "commitments": COMMITMENTS, "effective_to": "2101-01-01"}
    return CARD | w.named("tenant_id") | deal


MONEY = {
    "SetQuota": fixed(nodes=1000),
    "SetProjectQuota": fixed(clusters=1000),
    "PutRateCard": Recipe(card, undo=lambda w, it: w.delete(f"{METERING}/rate-cards/{it['name']}")),
    "DeleteRateCard": stored(METERING + "/rate-cards", **CARD),
    "TopUp": unique("reference", amount="1"),
    "Correct": spare(
        lambda w: {"reference": fresh(), "amends_entry_id": w.ids["entry_id"]},
        amount="1",
        reason="miscounted",
    ),
    "CreditOutage": spare(outage, costly=True),
    "PutBudget": fixed(name="monthly", amount="9999"),
    "DeleteBudget": stored(METERING + "/budgets/{tenant_id}", amount="9999"),
    "PutPrepaid": fixed(action="NOTIFY"),
    "DeletePrepaid": after("PUT", METERING + "/prepaid/{tenant_id}", action="NOTIFY"),
    "QueryMetrics": fixed(endpoint="query_range", query="up", start="0", end="60", step="15"),
    "ListLabelValues": fixed(label="node_id"),
}


def dead_letter(w: World) -> Fields:
    letter = w.first("/api/alerts/dead-letters?subscription_id={subscription_id}")
    return {"delivery_id": letter["delivery_id"]}


def subscription(w: World) -> Fields:
    return w.subscriber(200) | w.owner


def unsubscribe(w: World, made: Any) -> None:
    w.delete(f"/api/alerts/subscriptions/{made['subscription_id']}")


def certificate(w: World) -> Fields:
    return w.new("certificate_id", "/api/pki/certificates", certificate=w.foreign_certificate())


PLATFORM = {
    "Subscribe": Recipe(subscription, undo=unsubscribe),
    "DeleteSubscription": spare(World.new_subscription),
    "ReplayDeadLetter": spare(dead_letter),
    "StreamEvents": fixed(after="start", seconds=0),
    "CreateSite": Recipe(lambda _: {"site_id": site_id()}),
    "DeleteSite": spare(World.new_site),
    "AdoptCertificate": Recipe(lambda w: {"certificate": w.foreign_certificate()}),
    "RevokeCertificate": spare(certificate),
    "RotateSigningKeys": Recipe(costly=True),
    "RotateIssuer": Recipe(costly=True),
    "RotateRoot": Recipe(once=True),
    "RetireRoot": Recipe(lambda w: {"root_id": w.get("/api/pki")["roots"][0]["root_id"]}),
}

RECIPES = IDENTITY | NODES | NETWORKS_AND_STORAGE | KUBERNETES | APPS | MONEY | PLATFORM

# Each of these may spoil what the other changes, or those before it here, depend on.
LATE = [
    "UpgradeCluster",
    "ReplaceMember",
    "ScaleCluster",
    "AddPool",
    "RemovePool",
    "CreateCluster",
    "Allocate",
    "RestartInstance",
    "UpgradeInstance",
    "StopInstance",
    "StartInstance",
    "StartRollout",
    "CancelRollout",
    "PutReservation",
    "OrderDirectory",
    "PutFlavor",
    "DeleteFlavor",
    "PutImage",
    "DeleteImage",
    "PutRateCard",
    "CloseMonth",
    "CloseMonthForAll",
    "SetProjectQuota",
    "SetQuota",
    "PutBudget",
    "PutPrepaid",
]

# After these, nothing else can be relied on.
LAST = [
    "SuspendTenant",
    "ResumeTenant",
    "DeleteTenant",
    "RotateSigningKeys",
    "RotateIssuer",
    "RetireRoot",
    "RotateRoot",
]

# Only their refusals are seen. Schemathesis speaks no WebSocket, and retiring a root closes the
# connections that rest on it, the caller's too.
NEVER_SUCCEEDS = {"OpenTerminal", "RetireRoot"}
