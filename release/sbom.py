"""Prints the CycloneDX bill of materials of one program."""

import argparse
import hashlib
import os
import re
import sys
import tomllib
import uuid
from datetime import UTC, datetime
from pathlib import Path

from crates import ROOT, Crate, tree
from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.model.license import LicenseExpression
from cyclonedx.output.json import JsonV1Dot6
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL


def sha256(digest: str) -> HashType:
    return HashType(alg=HashAlgorithm.SHA_256, content=digest)


def component(crate: Crate, checksum: str | None) -> Component:
    """Our own crates have no checksum, and get no URL: a published crate may have their name."""
    # Older crates write `MIT/Apache-2.0`.
    licenses = [LicenseExpression(re.sub(" */ *", " OR ", crate.license))] if crate.license else []
    return Component(
        name=crate.name,
        version=crate.version,
        bom_ref=f"{crate.name}@{crate.version}",
        licenses=licenses,
        purl=PackageURL("cargo", name=crate.name, version=crate.version) if checksum else None,
        hashes=[sha256(checksum)] if checksum else [],
    )


def describe(program: Path, commit: str, selection: list[str]) -> Bom:
    locked = tomllib.loads((ROOT / "Cargo.lock").read_text())["package"]
    checksums = {(it["name"], it["version"]): it.get("checksum") for it in locked}
    uses: dict[Crate, set[Crate]] = {}
    ancestors: list[Crate] = []
    for depth, crate in tree(selection):
        ancestors[depth:] = [crate]
        uses.setdefault(crate, set())
        if depth > 0:
            uses[ancestors[-2]].add(crate)
    parts = {crate: component(crate, checksums[crate.name, crate.version]) for crate in uses}

    with program.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    whole, *libraries = parts.values()
    whole.type = ComponentType.APPLICATION
    whole.hashes.add(sha256(digest))
    whole.properties.add(Property(name="gpuaas:commit", value=commit))

    bom = Bom(components=libraries, serial_number=uuid.uuid5(uuid.NAMESPACE_OID, digest))
    bom.metadata.component = whole
    if epoch := os.environ.get("SOURCE_DATE_EPOCH"):
        bom.metadata.timestamp = datetime.fromtimestamp(int(epoch), UTC)
    for crate, used in uses.items():
        bom.register_dependency(parts[crate], [parts[it] for it in used])
    return bom


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The rest goes to `cargo tree`.")
    parser.add_argument("--program", type=Path, required=True)
    parser.add_argument("--commit", required=True)
    given, selection = parser.parse_known_args()
    document = JsonV1Dot6(describe(given.program, given.commit, selection)).output_as_string(
        indent=1
    )
    if problem := JsonStrictValidator(SchemaVersion.V1_6).validate_str(document):
        sys.exit(f"error: the SBOM is not valid CycloneDX: {problem}")
    print(document)


if __name__ == "__main__":
    main()
