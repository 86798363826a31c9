"""Onboards, orders, reads usage and releases, through a client generated from the document.

Usage: generated_client.py STACK_DIR DOCUMENT_FILE OPERATOR_TOKEN ADMINISTRATOR_TOKEN
The package `gpuaas_client` must be on the path.
"""

import importlib
import json
import pkgutil
import ssl
import sys
import time
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

# It exists only while the test runs, so mypy cannot follow an import statement.
package: Any = importlib.import_module("gpuaas_client")
models: Any = importlib.import_module("gpuaas_client.models")


def operations(document: Any) -> dict[str, Any]:
    """Each operation's module by its id. None may be missing, or fail to load."""
    found = pkgutil.walk_packages(package.__path__, "gpuaas_client.")
    names = [it.name for it in found if ".api." in it.name and not it.ispkg]
    modules = {name.rpartition(".")[2].replace("_", ""): name for name in names}
    ids = [it["operationId"] for methods in document["paths"].values() for it in methods.values()]
    missing = [name for name in ids if name.lower() not in modules]
    assert not missing, f"the generator left out {missing}"
    return {name: importlib.import_module(modules[name.lower()]) for name in ids}


def eventually(read: Callable[[], Any], is_wanted: Callable[[Any], bool]) -> Any:
    deadline = time.monotonic() + 60
    while not is_wanted(value := read()):
        assert time.monotonic() < deadline, f"it stays {value}"
        time.sleep(0.1)
    return value


def main(directory: str, document: str, operator_token: str, administrator_token: str) -> None:
    api = operations(json.loads(Path(document).read_text()))
    dev = json.loads(Path(directory, "dev.json").read_text())
    tls = ssl.create_default_context(cafile=Path(directory, dev["ca"]))
    tls.load_cert_chain(Path(directory, dev["cert"]), Path(directory, dev["key"]))

    def caller(token: str) -> Callable[..., Any]:
        client = package.AuthenticatedClient(
            dev["api"], token=token, verify_ssl=tls, raise_on_unexpected_status=True
        )

        def call(name: str, status: int, **arguments: Any) -> Any:
            reply = api[name].sync_detailed(client=client, **arguments)
            assert reply.status_code == status, f"{name}: {reply.content}"
            return reply.parsed

        return call

    operator, administrator = caller(operator_token), caller(administrator_token)

    tenant = models.CreateTenantRequest(
        tenant_id="acme",
        name="Acme",
        projects=[models.NewProjectInput(project_id="lab")],
        quota=models.QuotaLimitsInput(gpus=8),
    )
    operator("CreateTenant", 202, body=tenant)
    eventually(
        lambda: operator("GetTenant", 200, tenant_id="acme"),
        lambda it: it.state is models.TenantState.ACTIVE,
    )

    order = models.AllocateRequest(
        flavor="h100-8", os_image="ubuntu-24.04", tenant_id="acme", project_id="lab"
    )
    node_id = administrator("Allocate", 202, body=order, idempotency_key="first").node_id

    def await_node(state: Any) -> Any:
        return eventually(
            lambda: administrator("GetNode", 200, node_id=node_id), lambda it: it.state is state
        )

    def gpu_seconds() -> Decimal:
        usage = administrator(
            "GetUsage", 200, tenant_id="acme", from_="2020-01-01", to="2100-01-01"
        )
        return Decimal(usage.totals.gpu_hours) * 3600

    assert await_node(models.NodeState.ACTIVE).addresses
    refusal = administrator("Allocate", 422, body=order)
    assert (refusal.code, refusal.limit) == (models.ProblemCode.QUOTA_EXCEEDED, 8), refusal
    eventually(gpu_seconds, lambda it: it > 0)

    administrator("ReleaseNode", 202, node_id=node_id, body=models.ReleaseNodeRequest())
    node = await_node(models.NodeState.RELEASED)
    held = Decimal((node.billed_until - node.active_at).total_seconds())
    eventually(gpu_seconds, lambda it: abs(it - 8 * held) < Decimal("0.01"))
    period = f"{node.active_at:%Y-%m}"
    assert node_id in administrator("ExportCsv", 200, tenant_id="acme", period=period)


if __name__ == "__main__":
    main(*sys.argv[1:])
