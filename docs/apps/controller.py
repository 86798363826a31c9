"""A controller for a clustered app. It works off one instance's open operations, and exits.

Each operation runs `member ACTION ROLE` on the member's node, over SSH. That program is yours.
It reads GPUAAS_URL, GPUAAS_REALM, GPUAAS_CLIENT_ID and GPUAAS_CLIENT_SECRET, and takes the ids of
the instance and of an SSH key. SSL_CERT_FILE can name the site's CA.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

Json = dict[str, Any]
URL = os.environ["GPUAAS_URL"]
BEAT_SECONDS = 15


class Api:
    def __init__(self) -> None:
        self.token = ""
        self.renew_at = 0.0

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        if self.renew_at <= time.monotonic():
            self.log_in()
        data = None if body is None else json.dumps(body).encode()
        return send(
            Request(URL + path, data, {"Authorization": f"Bearer {self.token}"}, method=method)
        )

    def log_in(self) -> None:
        form = {
            "grant_type": "client_credentials",
            "client_id": os.environ["GPUAAS_CLIENT_ID"],
            "client_secret": os.environ["GPUAAS_CLIENT_SECRET"],
        }
        path = f"/realms/{os.environ['GPUAAS_REALM']}/protocol/openid-connect/token"
        issued = send(Request(URL + path, urlencode(form).encode()))
        self.token = issued["access_token"]
        self.renew_at = time.monotonic() + issued["expires_in"] / 2


def send(request: Request) -> Json:
    with urlopen(request, timeout=30) as reply:
        answer: Json = json.load(reply)
        return answer


def install_key(
    api: Api, instance: str, node_id: str, public_key: str, beat: Callable[[], object]
) -> Json:
    api.call("PUT", f"{instance}/bootstrap-keys/{node_id}", {"public_key": public_key})
    for _ in range(120):
        for key in api.call("GET", instance)["bootstrap_keys"]:
            if key["node_id"] == node_id and key["state"] == "INSTALLED":
                return dict(key)
        beat()
        time.sleep(1)
    raise TimeoutError("the key was not installed")


def run_over_ssh(
    key: Json, private_key: str, command: list[str], beat: Callable[[], object]
) -> None:
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(private_key)
        file.flush()
        options = ["-i", file.name, "-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=accept-new"]
        ssh = subprocess.Popen(["ssh", *options, f"{key['user']}@{key['address']}", *command])
        try:
            while ssh.poll() is None:
                try:
                    ssh.wait(BEAT_SECONDS)
                except subprocess.TimeoutExpired:
                    beat()
        finally:
            # After a lost claim, another worker has the operation.
            ssh.kill()
    if ssh.returncode != 0:
        raise OSError(f"ssh ended with {ssh.returncode}")


def work(api: Api, instance: str, secret_id: str, operation: Json) -> None:
    path = f"{instance}/operations/{operation['operation_id']}"
    claim = {"attempt": operation["attempt"]}

    def beat() -> Json:
        return api.call("POST", f"{path}/heartbeat", claim)

    members = {member["name"]: member for member in api.call("GET", instance)["members"]}
    outcome = {"succeeded": True, "message": "done"}
    # Nothing is left to do on a node whose lease is over.
    if members[operation["member"]]["state"] != "LOST":
        credential = api.call("POST", f"/api/apps/secrets/{secret_id}/deliver", {})
        try:
            key = install_key(api, instance, operation["node_id"], credential["public_key"], beat)
            command = ["member", operation["action"].lower(), operation["role"]]
            run_over_ssh(key, credential["value"], command, beat)
        except HTTPError:
            raise
        except OSError as error:
            outcome = {"succeeded": False, "message": str(error)}
        if operation["action"] == "REMOVE":
            api.call("DELETE", f"{instance}/bootstrap-keys/{operation['node_id']}")
    api.call("POST", f"{path}/report", claim | outcome)
    print(operation["action"], operation["member"], outcome["message"])


def main(instance_id: str, secret_id: str) -> None:
    api, instance = Api(), f"/api/apps/instances/{instance_id}"
    while operation := api.call("POST", f"{instance}/operations/claim", {})["operation"]:
        work(api, instance, secret_id, operation)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except HTTPError as error:
        # The claim runs out, and the next run takes the operation again.
        sys.exit(f"{error.url}: {error.read().decode()}")
