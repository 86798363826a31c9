"""A dev stack's callers, and real resources for requests to name."""

import hashlib
import itertools
import json
import subprocess
import sys
import time
import tomllib
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import requests

Fields = dict[str, Any]

FLEET = "/api/baremetal-manager"
CLUSTERS = "/api/orbiter/clusters"
CATALOG = "/api/apps/catalog"
INSTANCES = "/api/apps/instances"
ORDER = {"flavor": "h100-8", "os_image": "ubuntu-24.04"}
REPOSITORY = "localhost/team/web"
DIGEST = "sha256:" + "ab" * 32
PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f"
CONTROLLER_ROUTES = [
    f"POST {INSTANCES}/{{instance_id}}/operations/claim",
    f"POST {INSTANCES}/{{instance_id}}/operations/{{operation_id}}/heartbeat",
    f"POST {INSTANCES}/{{instance_id}}/operations/{{operation_id}}/report",
    "POST /api/apps/secrets/{secret_id}/deliver",
]
PATIENCE_SECONDS = 180

_count = itertools.count()


def fresh() -> str:
    """Hypothesis draws this program's literals too, so what must survive is not named by one."""
    return f"fresh-{next(_count)}"


def eventually(what: str, attempt: Callable[[], Any]) -> Any:
    began = time.monotonic()
    while not (outcome := attempt()):
        waited = time.monotonic() - began
        if waited > PATIENCE_SECONDS:
            raise TimeoutError(f"waited in vain for {what}")
        time.sleep(min(max(waited / 8, 0.025), 0.25))
    return outcome


def last_month() -> str:
    return f"{datetime.now(UTC).replace(day=1) - timedelta(days=1):%Y-%m}"


def manifest(version: str) -> bytes:
    document = {
        "version": version,
        "artifacts": {"main": f"{REPOSITORY}@{DIGEST}"},
        "endpoints": {"web": {"service": "main", "port": 80, "exposure_modes": ["platform_proxy"]}},
        "execution": {"renderer": "container", "services": {"main": {"artifact": "main"}}},
        "member_roles": {"worker": {}},
    }
    return json.dumps(document).encode()


def kubeconfig(server: str) -> str:
    return json.dumps({"clusters": [{"cluster": {"server": server}}]})


class World:
    """One tenant with one of everything. Each `new_` method makes a spare, and gives its id."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.dev = json.loads((directory / "dev.json").read_text())
        self.api: str = self.dev["api"]
        relay = tomllib.loads((directory / "config/alert-relay.toml").read_text())
        self.portal: str = relay["portal"]["base_url"]
        self.session = requests.Session()
        self.session.trust_env = False
        self.tls = {
            "verify": str(directory / self.dev["ca"]),
            "cert": (str(directory / self.dev["cert"]), str(directory / self.dev["key"])),
        }
        self.tokens = {"operator": self.mint("platform", roles=["Platform Super Admin"])}
        self.ids: Fields = {}

    def sim(self, method: str, path: str, body: Fields | None = None) -> Any:
        reply = self.session.request(method, self.dev["sim"] + path, json=body)
        reply.raise_for_status()
        return reply.json()

    def mint(self, realm: str, **claims: Any) -> str:
        return str(self.sim("POST", "/token", {"realm": realm, "claims": claims})["access_token"])

    def person(self, **claims: Any) -> str:
        tenant = self.ids["tenant_id"]
        return self.mint(tenant, sub=fresh(), domain_id=tenant, **claims)

    def call(self, method: str, path: str, body: Fields | bytes, caller: str = "operator") -> Any:
        """`path` may name ids in braces. A conflict is waited out, since work is under way."""
        url = self.api + path.format(**self.ids)
        options: Fields = {"headers": {"Authorization": f"Bearer {self.tokens[caller]}"}}
        options |= self.tls | {"data" if isinstance(body, bytes) else "json": body}

        def attempt() -> list[Any]:
            reply = self.session.request(method, url, **options)
            assert reply.ok or reply.status_code == 409, f"{method} {url}: {reply.text}"
            self.refusal = reply.text
            return [reply.json()] if reply.ok else []

        try:
            return eventually(f"{method} {url}", attempt)[0]
        except TimeoutError as error:
            error.add_note(self.refusal)
            raise

    def get(self, path: str) -> Any:
        return self.call("GET", path, b"")

    def post(self, path: str, **body: Any) -> Any:
        return self.call("POST", path, body)

    def put(self, path: str, **body: Any) -> Any:
        return self.call("PUT", path, body)

    def delete(self, path: str) -> Any:
        return self.call("DELETE", path, b"")

    def until(self, path: str, **wanted: Any) -> None:
        eventually(f"{path} to show {wanted}", lambda: wanted.items() <= self.get(path).items())

    def first(self, path: str) -> Any:
        return eventually(f"an item in {path}", lambda: self.get(path)["items"])[0]

    def named(self, *names: str) -> Fields:
        return {name: self.ids[name] for name in names}

    @property
    def owner(self) -> Fields:
        return self.named("tenant_id", "project_id")

    def populate(self) -> None:
        ids = self.ids
        ids |= self.new_tenant()
        ids |= {"realm": ids["tenant_id"], "flavor": ORDER["flavor"], "period": last_month()}
        self.tokens["administrator"] = self.person(roles=["Tenant Administrator"])
        ids["network_id"] = self.get("/api/tenants/{tenant_id}")["default_network_id"]
        ids["grantee_project_id"] = self.new_project()["project_id"]
        for make in [self.new_org, self.new_project, self.new_subscription, self.new_volume]:
            ids |= make()
        cluster = self.post(CLUSTERS, **self.cluster_order())
        ids["cluster_id"] = cluster["cluster_id"]
        ids |= self.new_node()
        ids["machine_id"] = self.get(FLEET + "/{node_id}/status")["machine_id"]
        ids |= self.new_account(CONTROLLER_ROUTES)
        ids["controller_id"] = ids["account_id"]
        self.tokens["controller"] = self.new_key("API_KEY")["secret"]
        for make in [self.new_account, self.new_principal, self.new_membership, self.new_site]:
            ids |= make()
        for make in [self.new_app, self.new_secret, self.new_instance, self.new_operation]:
            ids |= make()
        paid = self.post("/api/metering/ledger/{tenant_id}/top-ups", amount="9", reference=fresh())
        ids["entry_id"] = ids["amends_entry_id"] = paid["entry_id"]

        # A quota that is used up raises an alert.
        self.post("/api/metering/quota/{tenant_id}", clusters=1)
        ids["alert_id"] = self.first("/api/alerts?tenant_id={tenant_id}")["alert_id"]
        self.post("/api/metering/quota/{tenant_id}", unlimited=["clusters"])
        self.cluster_at_rest()
        ids["snapshot_id"] = self.first(CLUSTERS + "/{cluster_id}/snapshots")["snapshot_id"]

    def cluster_order(self) -> Fields:
        return self.owner | {"cluster_name": fresh(), "flavor": ORDER["flavor"], "worker_count": 1}

    def cluster_at_rest(self) -> Fields:
        self.until(CLUSTERS + "/{cluster_id}", state="ACTIVE")
        return {}

    def node_at_rest(self, node: Fields) -> Fields:
        """Switched on, and with its agent."""
        path = f"{FLEET}/{node['node_id']}"
        self.until(f"{path}/status", state="ACTIVE", operation="NONE")
        if self.get(f"{path}/status")["powered_off"]:
            self.post(f"{path}/power-on")
            self.until(f"{path}/status", operation="NONE")
        self.until(f"{path}/agent", connected=True)
        return node

    @cached_property
    def scapegoat(self) -> Fields:
        """A node that nothing else depends on."""
        return self.new_node()

    def subscriber(self, status: int) -> Fields:
        return {
            "url": f"{self.portal}/subscribers/{status}/{fresh()}",
            "client_certificate": (self.directory / self.dev["cert"]).read_text(),
            "client_key": (self.directory / self.dev["key"]).read_text(),
        }

    def cabling(self) -> Fields:
        """Of a machine that MAAS does not know."""
        name = fresh().replace("-", "")
        ports = [{"switch": name, "port": "Ethernet1/1"}]
        return {"machine_id": name, "flavor": "cpu-32", "ports": ports}

    def release(self) -> Fields:
        """Publishes one of the agent."""
        version, program = str(next(_count)), b"a release"
        (self.directory / f"releases/gpuaas-agent-{version}").write_bytes(program)
        return {"version": version, "sha256": hashlib.sha256(program).hexdigest()}

    def foreign_certificate(self) -> str:
        command = [str(Path(sys.executable).with_name("openssl")), "req", "-x509", "-noenc"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", "/dev/null"]
        command += ["-subj", f"/CN={fresh()}", "-addext", "basicConstraints=critical,CA:FALSE"]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def new(self, name: str, path: str, /, **body: Any) -> Fields:
        return {name: self.post(path, **body)[name]}

    def new_tenant(self) -> Fields:
        tenant = self.new("tenant_id", "/api/tenants", tenant_id=fresh(), name="Fuzzed")
        self.until(f"/api/tenants/{tenant['tenant_id']}", state="ACTIVE")
        return tenant

    def new_org(self) -> Fields:
        return self.new("org_id", "/api/tenants/{tenant_id}/organizations", org_id=fresh())

    def new_project(self) -> Fields:
        return self.new("project_id", "/api/tenants/{tenant_id}/projects", project_id=fresh())

    def new_principal(self) -> Fields:
        return self.new(
            "principal_id", "/api/principals", subject=fresh(), **self.named("tenant_id")
        )

    def new_membership(self) -> Fields:
        path = "/api/tenants/{tenant_id}/memberships"
        return self.new("membership_id", path, subject=fresh(), roles=["Tenant Viewer"])

    def new_account(self, routes: list[str] = CONTROLLER_ROUTES) -> Fields:
        path = "/api/tenants/{tenant_id}/projects/{project_id}/service-accounts"
        return self.new(
            "account_id", path, name=fresh(), roles=["Cell Administrator"], routes=routes
        )

    def new_key(self, kind: str, account: Fields | None = None) -> Any:
        account_id = (account or self.ids)["account_id"]
        accounts = "/api/tenants/{tenant_id}/projects/{project_id}/service-accounts"
        return self.post(f"{accounts}/{account_id}/keys", kind=kind)

    def new_site(self) -> Fields:
        return self.new("site_id", "/api/sites", site_id=site_id())

    def new_subscription(self) -> Fields:
        """All that is sent to it ends as a dead letter."""
        wish = self.subscriber(503) | self.owner | {"event_types": ["node.active"]}
        return self.new("subscription_id", "/api/alerts/subscribe", **wish)

    def new_volume(self) -> Fields:
        volume = self.new(
            "volume_id", "/api/storage/volumes", name=fresh(), quota_gb=1, **self.owner
        )
        self.until(f"/api/storage/volumes/{volume['volume_id']}", state="ACTIVE")
        return volume

    def new_node(self) -> Fields:
        return self.node_at_rest(self.new("node_id", FLEET + "/allocate", **ORDER, **self.owner))

    def new_machine(self) -> Fields:
        machine = self.cabling()
        self.post(FLEET + "/machines", machines=[machine])
        return {"machine_id": machine["machine_id"]}

    def new_app(self) -> Fields:
        app = self.new("app_id", CATALOG, name=fresh(), **self.owner)
        self.post(f"{CATALOG}/{app['app_id']}/artifacts", repository=REPOSITORY, digest=DIGEST)
        self.call("POST", f"{CATALOG}/{app['app_id']}/versions", manifest("1"))
        return app

    def new_artifact(self, **digest: str) -> Fields:
        path = CATALOG + "/{app_id}/artifacts"
        return self.new("artifact_id", path, repository=f"localhost/{fresh()}", **digest)

    def new_secret(self) -> Fields:
        return self.new("secret_id", "/api/apps/secrets", name=fresh(), value="x", **self.owner)

    def launch(self) -> Fields:
        wish = self.owner | self.named("app_id", "node_id", "controller_id")
        return wish | {"name": fresh(), "app_version": "1", "tenant_wide": True}

    def new_instance(self) -> Fields:
        instance = self.new("instance_id", INSTANCES, **self.launch())
        self.until(f"{INSTANCES}/{instance['instance_id']}", state="RUNNING")
        return instance

    def member(self) -> Fields:
        return self.named("node_id") | {"action": "ADD", "member": fresh(), "role": "worker"}

    def new_operation(self) -> Fields:
        return self.new("operation_id", INSTANCES + "/{instance_id}/operations", **self.member())


def site_id() -> str:
    return f"7f3c9a52-1d4e-4b8a-9c60-{next(_count):012}"
