"""An sshd forced command that has the simulated Lustre run what the client asked for.

Usage: forward_command.py SIMULATOR_ADDRESS
"""

import json
import os
import sys
from http.client import HTTPConnection


def main(simulator: str) -> int:
    request = {"command": os.environ["SSH_ORIGINAL_COMMAND"]}
    connection = HTTPConnection(simulator, timeout=30)
    connection.request("POST", "/lustre/exec", json.dumps(request))
    reply = json.load(connection.getresponse())
    sys.stdout.write(reply["stdout"])
    sys.stderr.write(reply["stderr"])
    return int(reply["exit"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
