"""Prints the licences and notices of the crates that some programs link.

Usage: notices.py OPTIONS_OF_CARGO_TREE...
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from crates import ROOT, Crate, tree

NOTICE = re.compile(r"(un)?licen[cs]e|notice|copying|copyright", re.IGNORECASE)


def sources() -> dict[tuple[str, str], Path]:
    """The folder of each crate that is not ours, by its name and version."""
    command = [
        "cargo",
        "metadata",
        "--locked",
        "--format-version=1",
        "--filter-platform=host-tuple",
    ]
    packages = json.loads(subprocess.check_output(command, cwd=ROOT))["packages"]
    return {
        (it["name"], it["version"]): Path(it["manifest_path"]).parent
        for it in packages
        if it["source"]
    }


def notices(crate: Crate, folder: Path) -> list[str]:
    """Also those of the C code that a crate brings in its subfolders."""
    files = [it for it in folder.rglob("*") if NOTICE.match(it.name) and it.is_file()]
    texts = [it.read_text(errors="replace").strip() for it in sorted(files) if it.suffix != ".rs"]
    return texts or [f"Licensed under {crate.license}. Published without the licence's text."]


def main() -> None:
    folders = sources()
    holders: dict[str, list[str]] = {}
    for crate in sorted({crate for _, crate in tree(sys.argv[1:])}):
        if folder := folders.get((crate.name, crate.version)):
            for text in dict.fromkeys(notices(crate, folder)):
                holders.setdefault(text, []).append(f"{crate.name} {crate.version}")
    for text, crates in holders.items():
        print("=" * 80, *crates, "-" * 80, text, "", sep="\n")


if __name__ == "__main__":
    main()
