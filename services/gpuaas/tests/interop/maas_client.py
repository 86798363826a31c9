"""Takes one step with python-libmaas, and prints the machine as the library then sees it.

Usage: maas_client.py URL API_KEY (allocate TAG | deploy ID IMAGE USER_DATA | erase ID)
"""

import json
import sys

from maas.client import connect  # type: ignore[import-untyped]

POLL_SECONDS = 0.05


def main(url: str, api_key: str, *step: str) -> None:
    machines = connect(url, apikey=api_key).machines
    match step:
        case ("allocate", tag):
            machine = machines.allocate(tags=[tag])
        case ("deploy", system_id, image, user_data):
            machine = machines.get(system_id).deploy(
                distro_series=image,
                user_data=user_data.encode(),
                wait=True,
                wait_interval=POLL_SECONDS,
            )
        case ("erase", system_id):
            machine = machines.get(system_id).release(
                erase=True, wait=True, wait_interval=POLL_SECONDS
            )
        case _:
            sys.exit(__doc__)
    seen = {
        "system_id": machine.system_id,
        "status": machine.status.name,
        "power": machine.power_state.name,
    }
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
