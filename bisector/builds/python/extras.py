"""An override replaces every requirement on its package, and with it the extras that one extra asks for of another."""

from collections.abc import Iterable
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bisector.execution.folders import read_inside

MAX_METADATA = 4 << 20  # bytes


def implied_extras(slot: Path, package: str, extras: Iterable[str]) -> set[str]:
    """`extras` and those that they lead to, by the metadata of the package as it is installed in `slot`."""
    name, found = canonicalize_name(package), set(extras)
    folders = slot.glob("env/lib/*/site-packages/*.dist-info")
    own = next((one for one in folders if canonicalize_name(one.name.partition("-")[0]) == name), None)
    metadata = own and read_inside(slot, f"{own.relative_to(slot)}/METADATA", MAX_METADATA)
    lines = BytesHeaderParser().parsebytes(metadata or b"").get_all("Requires-Dist", [])
    on_itself = [Requirement(line) for line in lines if canonicalize_name(line.partition("[")[0].strip()) == name]
    for _ in on_itself:  # each round follows one more link
        for one in on_itself:
            if not one.marker or any(one.marker.evaluate({"extra": extra}) for extra in found):
                found |= one.extras
    return found
