"""Runs Schemathesis against every operation of a dev stack, which is of no use afterwards.

Usage: fuzz.py STACK_DIR SEED CASES_PER_OPERATION
"""

import gc
import sys
from collections import Counter, defaultdict
from pathlib import Path
from random import Random
from typing import Any
from urllib.parse import quote, unquote

import schemathesis
from pins import pinned
from recipes import FILE, LAST, LATE, NEVER_SUCCEEDS, RECIPES, Recipe
from schemathesis.checks import not_a_server_error
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
    status_code_conformance,
)
from variations import Variation, extremes, generated, laid_over, pairs
from world import Fields, World, eventually

CHECKS: list[Any] = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
]
# A request that one of them may not make goes to the next.
CALLERS = ["administrator", "operator", "controller"]


class Run:
    def __init__(self, world: World, document: Fields, seed: str, count: int) -> None:
        self.world, self.seed, self.count = world, seed, count
        self.schemas = document["components"]["schemas"]
        self.statuses: Counter[int] = Counter()
        self.succeeded: defaultdict[str, set[str]] = defaultdict(set)
        self.refusals: dict[str, str] = {}
        self.faults: set[tuple[str, int]] = set()

    def request(self, operation: Any) -> Fields:
        """The recipe's fields, and the world's ids for what else is required, each in its place."""
        definition = operation.definition.raw
        fields = recipe(operation).make(self.world)
        known = self.world.ids | fields
        parts: Fields = {"path": {}, "query": {}}
        for parameter in definition.get("parameters", []):
            name = parameter.get("name")
            if name in fields or parameter.get("required"):
                parts[parameter["in"]][name] = known[name]
        for content in definition.get("requestBody", {}).get("content", {}).values():
            if FILE in fields:
                parts["body"] = fields[FILE]
            else:
                schema = self.schemas[content["schema"]["$ref"].rpartition("/")[2]]
                names = [it for it in schema["properties"] if it in [*fields, *schema["required"]]]
                parts["body"] = {name: known[name] for name in names}
        return parts

    def send(self, operation: Any, base: Fields, variation: Variation, caller: str) -> Any:
        """Checks the reply, and gives it."""
        parts = variation.parts if variation.whole else laid_over(base, variation.parts)
        parts = pinned(name_of(operation), parts, self.world.portal, "body" in variation.parts)
        path = {name: quote(unquote(str(it)), safe="") for name, it in parts["path"].items()}
        body = {}
        if "body" in parts:
            (media_type,) = operation.definition.raw["requestBody"]["content"]
            body = {"body": parts["body"], "media_type": media_type}
        headers = variation.headers | {"Authorization": f"Bearer {self.world.tokens[caller]}"}
        case = operation.Case(path_parameters=path, query=parts["query"], headers=headers, **body)
        reply = case.call(self.world.api, self.world.session, timeout=120, **self.world.tls)
        self.statuses[reply.status_code] += 1
        try:
            case.validate_response(reply, checks=CHECKS)
        except FailureGroup as group:
            if (fault := (name_of(operation), reply.status_code)) not in self.faults:
                self.faults.add(fault)
                print(f"{fault} as the {caller}, with {variation!r:.600}\n{group.message:.1500}")
        if 200 <= reply.status_code < 300:
            self.succeeded[caller].add(name_of(operation))
            if operation.method.upper() != "GET" and recipe(operation).undo is not Recipe.undo:
                recipe(operation).undo(self.world, reply.json())
        return reply

    def variations(self, operation: Any) -> list[Variation]:
        # Each operation has a seed of its own, so a new one changes no other's cases.
        random = Random(f"{self.seed} {name_of(operation)}")
        ends = list(extremes(operation.definition.raw, self.schemas))
        chosen = random.sample(ends, min(len(ends), self.count))
        chosen += pairs(ends, self.count // 2, random)
        chosen += generated(operation, self.count, random)
        random.shuffle(chosen)
        return list({repr(it): it for it in chosen}.values())

    def exercise(self, operation: Any) -> None:
        how, changes = recipe(operation), operation.method.upper() != "GET"
        left = 1 if how.once else 1 + self.count // 8 if how.costly else sys.maxsize
        base = None
        for turn, variation in enumerate(self.variations(operation)):
            base = base or self.request(operation)
            for caller in CALLERS[turn % 2 :]:
                reply = self.send(operation, base, variation, caller)
                if reply.status_code != 403:
                    break
            if changes and reply.status_code < 300:
                base, left = None, left - 1
                if not left:
                    break
        if name_of(operation) not in NEVER_SUCCEEDS:
            self.make_sure(operation, base)

    def make_sure(self, operation: Any, base: Fields | None) -> None:
        """Has each caller that may make it see the operation succeed, with the plain request."""
        for caller in CALLERS:
            one_is_enough = recipe(operation).once or caller == "controller"
            if not self.has_succeeded(operation, CALLERS if one_is_enough else [caller]):
                base = base or self.request(operation)
                if self.insist(operation, base, caller):
                    base = None

    def insist(self, operation: Any, base: Fields, caller: str) -> bool:
        """Waits out a conflict with work that is under way."""

        def attempt() -> int | None:
            reply = self.send(operation, base, Variation({}), caller)
            if reply.status_code != 403:
                self.refusals[name_of(operation)] = reply.text
            waits = reply.status_code == 409 and not self.has_succeeded(operation, CALLERS)
            return None if waits else int(reply.status_code)

        try:
            return bool(eventually("no conflict", attempt) < 300)
        except TimeoutError:
            return False

    def has_succeeded(self, operation: Any, callers: list[str]) -> bool:
        return any(name_of(operation) in self.succeeded[caller] for caller in callers)


def name_of(operation: Any) -> str:
    return str(operation.definition.raw["operationId"])


def recipe(operation: Any) -> Recipe:
    return RECIPES.get(name_of(operation), Recipe())


def prove_that_checks_fail(world: World, named: Fields) -> None:
    """One operation's reply does not pass for another's."""
    reply = named["GetVersion"].Case().call(world.api, world.session, **world.tls)
    try:
        named["GetHealth"].Case().validate_response(reply, checks=CHECKS)
    except FailureGroup:
        return
    sys.exit("a reply that breaks the schema passed the checks")


def main(directory: str, seed: str, count: str) -> None:
    world = World(Path(directory))
    document = world.get("/openapi.json")
    config = schemathesis.Config.from_dict(
        {"max-redirects": 0, "generation": {"with-security-parameters": False}}
    )
    schema = schemathesis.openapi.from_dict(document, config=config)
    operations = [schema[path][it] for path, methods in document["paths"].items() for it in methods]
    named = {name_of(it): it for it in operations}
    unknown = {*RECIPES, *LATE, *LAST, *NEVER_SUCCEEDS} - set(named)
    assert not unknown, f"the document has no {unknown}"
    reads = [name for name in named if named[name].method.upper() == "GET"]
    changes = [name for name in named if name not in [*reads, *LATE, *LAST]]

    # The collector would walk the loaded document again and again.
    gc.freeze()
    prove_that_checks_fail(world, named)
    world.populate()
    run = Run(world, document, seed, int(count))
    for name in reads + changes + LATE:
        run.exercise(named[name])
    # Lists and sums now have to render whatever was stored.
    for name in reads:
        if {it.name for it in named[name].path_parameters} <= {"tenant_id"}:
            run.send(named[name], run.request(named[name]), Variation({}), "operator")
    for name in LAST:
        run.exercise(named[name])

    missed = {name for name in named if not run.has_succeeded(named[name], CALLERS)}
    print(f"{run.statuses.total()} requests: {dict(sorted(run.statuses.items()))}")
    print(f"{len(named) - len(missed)} of {len(named)} operations gave a 2xx:", end=" ")
    print(", ".join(f"{len(run.succeeded[it])} to the {it}" for it in CALLERS))
    for name in sorted(missed - NEVER_SUCCEEDS):
        print(f"{name} never succeeded, so it needs a recipe: {run.refusals.get(name)}")
    sys.exit(bool(run.faults or missed - NEVER_SUCCEEDS))


if __name__ == "__main__":
    main(*sys.argv[1:])
