"""Verifies a webhook as a portal would, and prints its event.

Usage: verify_webhook.py SECRET HEADERS_AS_JSON BODY
"""

import json
import sys

from standardwebhooks import Webhook


def main(secret: str, headers: str, body: str) -> None:
    print(json.dumps(Webhook(secret).verify(body, json.loads(headers))))


if __name__ == "__main__":
    main(*sys.argv[1:])
