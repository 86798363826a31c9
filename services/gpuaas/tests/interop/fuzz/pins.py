"""Keeps generated data from making the product dial out, or hold a reply open."""

import json
from typing import Any
from urllib.parse import quote

from world import Fields, kubeconfig


def pinned(operation_id: str, parts: Fields, simulator: str, is_generated_file: bool) -> Fields:
    """`simulator` is the URL of a listener of the simulator's, on loopback."""
    query, body = dict(parts["query"]), parts.get("body")
    if operation_id == "StreamEvents":
        query["seconds"] = 0
    if operation_id == "ImportMachines" and is_generated_file:
        # A sheet may name BMCs, under many headers.
        query["dry_run"] = "true"
    elif isinstance(body, bytes) and operation_id not in ("ImportMachines", "CreateAppVersion"):
        body = _as_json(body)
    return parts | {"query": query} | ({"body": _local(body, simulator)} if "body" in parts else {})


def _as_json(body: bytes) -> Any:
    """Bytes that are meant to be malformed may turn out not to be."""
    try:
        return json.loads(body)
    except ValueError:
        return body


def _local(value: Any, simulator: str, name: str = "") -> Any:
    if isinstance(value, dict):
        return {inner: _local(it, simulator, inner) for inner, it in value.items()}
    if isinstance(value, list):
        return [_local(it, simulator) for it in value]
    if not isinstance(value, str) or not value:
        return value
    # The text stays, but only where it cannot choose the host.
    text = quote(value, safe="", errors="replace")
    url = f"{simulator}/subscribers/200/{text}"
    addresses = {"url": url, "bmc": url, "email": f"{text}@localhost"}
    return (addresses | {"kubeconfig_secret": kubeconfig(url)}).get(name, value)
