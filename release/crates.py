"""The crates that a program links.

`cargo tree` says what is linked, with that program's own features and on this platform. Tools that
read Cargo.lock or `cargo metadata` would add the simulator, the tests' crates and Windows'.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
LINE = re.compile(r"(?P<depth>\d+)(?P<name>\S+) v(?P<version>[^ |]+)[^|]*\|(?P<license>[^|]*)\|.*")


class Crate(NamedTuple):
    name: str
    version: str
    license: str


def tree(selection: list[str]) -> Iterator[tuple[int, Crate]]:
    """Each crate with its depth, a parent before its children."""
    command = ["cargo", "tree", "--locked", "--edges", "normal,no-proc-macro", "--color", "never"]
    command += ["--prefix", "depth", "--format", "{p}|{l}|", *selection]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    # An empty one lies between two packages' trees.
    for line in filter(None, lines):
        if not (found := LINE.fullmatch(line)):
            sys.exit(f"error: cargo tree printed {line!r}")
        yield int(found["depth"]), Crate(found["name"], found["version"], found["license"])
