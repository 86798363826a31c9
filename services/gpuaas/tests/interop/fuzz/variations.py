"""What is laid over a request that succeeds. Random values alone get no further than a 404."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any

from hypothesis import HealthCheck, Phase, given, seed, settings
from schemathesis import Case, GenerationMode
from schemathesis.core import NotSet
from world import Fields

# Well-formed, and so beyond the parsers that stop random text.
TIMES = ["0", "-1", "0000-01-01", "9999-12-31", "9999-12-31T23:59:59-23:59", "253402300799", "1e18"]
EXTREMES = {
    r"^(from|to|at|until|time|start|end)$|_(at|from|to|before)$": [*TIMES, "8210266876799"],
    r"^period$": ["0000-01", "0001-01", "1969-12", "9999-12", "2020-13"],
    r"^step$": ["0", "-1", "1ms", "0.0001", "1e30", "NaN", "999999999999d", str(2**63 - 1)],
    r"amount|price|balance": ["0", "-1", "0." + "0" * 27 + "1", "9" * 12, "9" * 18, "9" * 28],
    r"cidr|subnet|remote": ["0.0.0.0/0", "255.255.255.255/32", "::/0", "10.0.0.0/31"],
    r"^(page_token|after|last_event_id)$": ["0", "-1", "AA", "AAAA", "e30", str(2**64 - 1)],
    r"_id$": ["00000000-0000-7000-8000-000000000000", "x" * 65],
    r"": [" ", "$where.x", "é" * 1500, "".join(str(n**7) for n in range(600))],
}


@dataclass
class Variation:
    parts: Fields
    """Under `path`, `query` and `body`."""
    headers: Fields = field(default_factory=dict)
    whole: bool = False
    """It stands in place of the request, not on top of it."""


def is_constrained(operation: Any, held: Fields) -> bool:
    """Whether a request can break the schema. Any text will do for a plain string, or a file."""
    if any(it.media_type != "application/octet-stream" for it in operation.body):
        return True
    drawn = [it for it in [*operation.query, *operation.headers] if it.name not in held]
    plain = [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]
    return any(it.definition["schema"] not in plain for it in drawn)


def draw(operation: Any, mode: GenerationMode, count: int, random: Random) -> list[Any]:
    cases: list[Any] = []
    # Headers are slow to draw, and the edge reads them alike for every operation.
    held = {} if random.randrange(8) == 0 else {it.name: "-" for it in operation.headers}
    if mode == GenerationMode.NEGATIVE and not is_constrained(operation, held):
        return []

    @seed(random.getrandbits(64))
    @settings(
        # The first is always the simplest.
        max_examples=count + 1,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(mode, headers=held or None))
    def collect(case: Case[Any]) -> None:
        for name in held:
            case.headers.pop(name, None)
        cases.append(case)

    collect()
    return cases[-count:]


def generated(operation: Any, count: int, random: Random) -> Iterator[Variation]:
    """Schemathesis' cases, within the schema and outside it. Some are whole; most keep real ids."""
    for mode, share in [(GenerationMode.POSITIVE, count), (GenerationMode.NEGATIVE, count // 3)]:
        for index, case in enumerate(draw(operation, mode, max(share, 1), random)):
            parts = {"path": case.path_parameters, "query": case.query}
            if not isinstance(case.body, NotSet):
                parts["body"] = case.body
            if mode == GenerationMode.NEGATIVE:
                yield Variation(parts | {"path": {}}, dict(case.headers))
            elif index % 6 == 0:
                yield Variation(parts, dict(case.headers), whole=True)
            else:
                names = {name: it for name, it in parts["path"].items() if not name.endswith("_id")}
                yield Variation(one_branch(parts | {"path": names}, random))


def one_branch(value: Any, random: Random) -> Any:
    """With one field alone changed, no other can be the reason for a refusal."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [one_branch(value[0], random)]
    if isinstance(value, dict) and (names := [name for name in value if value[name] != {}]):
        name = random.choice(sorted(names))
        return {name: one_branch(value[name], random)}
    return value


def extremes(definition: Fields, schemas: Fields) -> Iterator[Variation]:
    """Each field alone, at the ends of its range."""

    def values(name: str, schema: Fields) -> Iterator[Any]:
        schema = schema.get("anyOf", [schema])[0]
        schema = schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
        kind = schema["type"] if isinstance(schema["type"], str) else schema["type"][0]
        if "enum" in schema:
            yield from schema["enum"]
        elif kind == "boolean":
            yield from [False, True]
        elif kind == "integer":
            yield from [0, 2**31 - 1, schema.get("maximum", 2**63 - 1), 2**64 - 1]
        elif kind == "array":
            yield from ([item] for item in values(name, schema["items"]))
        elif "properties" in schema:
            for inner, described in schema["properties"].items():
                yield from ({inner: value} for value in values(inner, described))
        elif kind == "object":
            yield from ({text: text} for text in EXTREMES[""])
        elif schema.get("format") != "binary":
            yield from next(texts for words, texts in EXTREMES.items() if re.search(words, name))

    for parameter in definition.get("parameters", []):
        if parameter.get("in") in ("path", "query"):
            name = parameter["name"]
            for value in values(name, parameter["schema"]):
                yield Variation({parameter["in"]: {name: value}})
    for content in definition.get("requestBody", {}).get("content", {}).values():
        yield from (Variation({"body": value}) for value in values("", content["schema"]))


def pairs(variations: list[Variation], count: int, random: Random) -> Iterator[Variation]:
    """Some faults take two fields, such as both ends of a window."""
    for _ in range(min(count, len(variations) // 2)):
        one, other = random.sample(variations, 2)
        yield Variation(laid_over(one.parts, other.parts))


def laid_over(base: Any, top: Any) -> Any:
    if isinstance(base, dict) and isinstance(top, dict):
        return base | {name: laid_over(base.get(name), value) for name, value in top.items()}
    if isinstance(base, list) and isinstance(top, list) and base:
        return [laid_over(base[0], item) for item in top]
    return top
