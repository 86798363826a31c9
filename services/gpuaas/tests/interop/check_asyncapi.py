"""Checks a document against AsyncAPI's own schema, and events against that document.

Usage: check_asyncapi.py SCHEMA_FILE DOCUMENT_FILE EVENTS_FILE
"""

import json
import sys
from pathlib import Path

from jsonschema import Draft7Validator  # type: ignore[import-untyped]


def main(*paths: str) -> None:
    schema, document, events = (json.loads(Path(path).read_text()) for path in paths)
    Draft7Validator(schema).validate(document)
    messages = document["components"]["messages"].values()
    payloads = {message["name"]: message["payload"] for message in messages}
    for event in events:
        payload = payloads[event["type"]] | {"components": document["components"]}
        Draft7Validator(payload).validate(event)


if __name__ == "__main__":
    main(*sys.argv[1:])
