"""Prints a firewall's running configuration, as pan-os-python understands it.

Usage: panos_client.py URL API_KEY
"""

import json
import sys
from typing import Any
from urllib.parse import urlsplit

from panos import firewall, network, objects, policies  # type: ignore[import-untyped]


def settings(found: list[Any]) -> list[dict[str, Any]]:
    return [{key: value for key, value in it.about().items() if value is not None} for it in found]


def main(url: str, api_key: str) -> None:
    address = urlsplit(url)
    device = firewall.Firewall(address.hostname, api_key=api_key, port=address.port)
    version = device.refresh_system_info().version
    rulebase = device.add(policies.Rulebase())

    def read(kind: Any, parent: Any) -> Any:
        return kind.refreshall(parent, running_config=True)

    seen = {
        "version": version,
        "addresses": settings(read(objects.AddressObject, device)),
        "services": settings(read(objects.ServiceObject, device)),
        "zones": settings(read(network.Zone, device)),
        "rules": settings(read(policies.SecurityRule, rulebase)),
        "nat": settings(read(policies.NatRule, rulebase)),
        "units": [
            unit
            for port in read(network.EthernetInterface, device)
            for unit in settings(port.findall(network.Layer3Subinterface))
        ],
        "routes": [
            {"router": router.name, **route}
            for router in read(network.VirtualRouter, device)
            for route in settings(router.findall(network.StaticRoute))
        ],
    }
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
