"""Lists each change between two of our OpenAPI documents that could break a client of the first.

A request may only become more lenient. A reply may gain fields and enum words, since clients pass
over those, and must keep all that it had. A change to a keyword with no rule here is a break.
"""

import json
import operator
import sys
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Breaks = Iterator[str]

PROSE = {"description", "summary", "title", "examples", "deprecated", "tags"}
# Whether the second bound admits less than the first.
BOUNDS = {
    **dict.fromkeys(["minimum", "minLength", "minItems"], operator.lt),
    **dict.fromkeys(["maximum", "maxLength", "maxItems"], operator.gt),
}
INNER = ["items", "additionalProperties"]


class Way(Enum):
    REQUEST = auto()
    REPLY = auto()


class Document:
    def __init__(self, path: str) -> None:
        self.tree: Json = json.loads(Path(path).read_bytes())

    def operations(self) -> dict[str, Json]:
        return {
            f"{method.upper()} {path}": {"security": self.tree["security"], **operation}
            for path, item in self.tree["paths"].items()
            for method, operation in item.items()
        }

    def resolve(self, node: Json) -> Json:
        if "$ref" not in node:
            return node
        target = self.tree
        for key in node["$ref"].split("/")[1:]:
            target = target[key]
        return self.resolve(target) | without(node, {"$ref"})

    def schema(self, node: Json) -> Json:
        """In one flat form, whose `type` is a set, and empty if any value will do."""
        node = self.resolve(node)
        match node:
            case {"anyOf": [inner, {"type": "null"}]}:
                flat = self.schema(inner)
                return flat | {"type": flat["type"] and flat["type"] | {"null"}}
            case {"allOf": parts}:
                flat = {}
                for part in map(self.schema, parts):
                    properties = flat.get("properties", {}) | part.get("properties", {})
                    required = flat.get("required", []) + part.get("required", [])
                    flat |= part | {"properties": properties, "required": required}
                return flat
        kinds = node.get("type", [])
        return node | {"type": {kinds} if isinstance(kinds, str) else set(kinds)}


class Comparison:
    def __init__(self, old: Document, new: Document) -> None:
        self.old, self.new = old, new
        # Schemas are shared, and may hold themselves. Each pair is compared where it is first met.
        self.seen: set[tuple[int, int, Way]] = set()

    def breaks(self) -> Breaks:
        old, new = self.old.operations(), self.new.operations()
        yield from removed("the route", old, new)
        for route in both(old, new):
            yield from self.operation(route, old[route], new[route])
        old, new = (it.tree["components"]["securitySchemes"] for it in (self.old, self.new))
        for name, scheme in old.items():
            yield from changed(f"the security scheme {name}", scheme, new.get(name, {}), set())

    def operation(self, at: str, old: Json, new: Json) -> Breaks:
        yield from changed(at, old, new, {"security", "parameters", "requestBody", "responses"})
        for login in old["security"]:
            if not any(other.keys() <= login.keys() for other in new["security"] or [{}]):
                yield f"{at}: {' with '.join(login) or 'having no login'} is no longer enough"

        before, after = inputs(self.old, old), inputs(self.new, new)
        yield from removed(f"{at}: the", before, after)
        for name, given in after.items():
            if given.get("required") and not before.get(name, {}).get("required"):
                yield f"{at}: the {name} is now required"
        for name in both(before, after):
            yield from self.carrier(f"{at}, {name}", before[name], after[name], Way.REQUEST)

        before, after = old["responses"], new["responses"]
        yield from removed(f"{at}: the status", before, after)
        for status in both(before, after):
            yield from self.carrier(f"{at}, {status}", before[status], after[status], Way.REPLY)

    def carrier(self, at: str, old: Json, new: Json, way: Way) -> Breaks:
        """What holds a schema: a parameter, a body, a reply, a header or a media type."""
        old, new = self.old.resolve(old), self.new.resolve(new)
        yield from changed(at, old, new, {"required", "schema", "content", "headers"})
        if "schema" in old:
            yield from self.schema(at, old["schema"], new.get("schema", {}), way)
        for key in ["content", "headers"]:
            before, after = old.get(key, {}), new.get(key, {})
            yield from removed(f"{at}:", before, after)
            for name in both(before, after):
                yield from self.carrier(f"{at}, {name}", before[name], after[name], way)

    def schema(self, at: str, old: Json, new: Json, way: Way) -> Breaks:
        if (pair := (id(old), id(new), way)) in self.seen:
            return
        self.seen.add(pair)
        old, new = self.old.schema(old), self.new.schema(new)
        yield from changed(
            at, old, new, {"type", "enum", "properties", "required", *BOUNDS, *INNER}
        )

        # Whatever the writer may send, the reader must take.
        writer, reader = (old, new) if way is Way.REQUEST else (new, old)
        if reader["type"] and not (writer["type"] and writer["type"] <= reader["type"]):
            yield f"{at}: the type was {sorted(old['type'])}, and is {sorted(new['type'])}"
        for key, is_tighter in BOUNDS.items():
            if key in reader and (key not in writer or is_tighter(writer[key], reader[key])):
                yield f"{at}: {key} was {old.get(key)}, and is {new.get(key)}"
        if "enum" in old and "enum" in new:
            yield from removed(f"{at}: the value", old["enum"], new["enum"])
        elif "enum" in reader:
            yield f"{at}: the list of values was {'added' if 'enum' in new else 'removed'}"

        before, after = old.get("properties", {}), new.get("properties", {})
        yield from removed(f"{at}: the field", before, after)
        for name in reader.get("required", []):
            if name in after and name not in writer.get("required", []):
                yield f"{at}: the field {name} is now {'required' if reader is new else 'optional'}"
        for name in both(before, after):
            yield from self.schema(f"{at}, {name}", before[name], after[name], way)

        for key in INNER:
            if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
                yield from self.schema(f"{at}[]", old[key], new[key], way)
            elif key in reader and reader[key] != writer.get(key):
                yield f"{at}: {key} has changed"


def inputs(document: Document, operation: Json) -> dict[str, Json]:
    parameters = map(document.resolve, operation.get("parameters", []))
    found = {f"{it['in']} parameter {it['name']}": it for it in parameters}
    if "requestBody" in operation:
        found["body"] = document.resolve(operation["requestBody"])
    return found


def without(node: Json, keys: set[str]) -> Json:
    return {key: value for key, value in node.items() if key not in keys}


def both(old: Json, new: Json) -> list[str]:
    return [key for key in old if key in new]


def removed(what: str, old: Json | list[str], new: Json | list[str]) -> Breaks:
    return (f"{what} {name} was removed" for name in old if name not in new)


def changed(at: str, old: Json, new: Json, judged_elsewhere: set[str]) -> Breaks:
    for key in without(old | new, PROSE | judged_elsewhere):
        if old.get(key) != new.get(key):
            yield f"{at}: {key} was {old.get(key)}, and is {new.get(key)}"


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit("usage: openapi_breaks.py RELEASED.json NEW.json")
    found = list(Comparison(Document(sys.argv[1]), Document(sys.argv[2])).breaks())
    if found:
        sys.exit("\n".join(["error: these changes break clients of the last release:", *found]))


if __name__ == "__main__":
    main()
