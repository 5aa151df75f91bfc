"""What is installed beside a candidate. Only a worker can tell, so it is asked with a run of a listing script."""

import re
from dataclasses import replace

from packaging.utils import canonicalize_name

from bisector.documents import DependencyChange
from bisector.spaces.target import Target
from bisector.spec.freezes import pins_of

LIST_DEPENDENCIES = "BISECT_LIST_DEPENDENCIES"  # set on a target whose run is the listing, in place of the repro
# Bash alone, since an image may have nothing else. The worker's own system is the same for every candidate.
LISTING_SCRIPT = r"""
shopt -s nullglob globstar
prefixes=(../env)
[ -z "$BISECT_IMAGE" ] || prefixes=(/usr /usr/local /opt/* "${VIRTUAL_ENV:-/nonexistent}")
for prefix in "${prefixes[@]}"; do
    for file in "$prefix"/lib/python*/*-packages/*.dist-info; do echo "python ${file##*/}"; done
    for file in "$prefix"/conda-meta/*.json; do echo "conda ${file##*/}"; done
done
for file in **/*.so.*; do [ -L "$file" ] || echo "library ${file##*/}"; done
if [ -n "$BISECT_IMAGE" ] && [ -f /var/lib/dpkg/status ]; then
    while read -r key value; do
        case $key in Package:) name=$value ;; Version:) echo "debian $name $value" ;; esac
    done </var/lib/dpkg/status
fi
"""
ENTRY = re.compile(
    r"python (.+)-([^-]+)\.dist-info|conda (.+)-([^-]+-[^-]+)\.json|library (.+\.so)\.(.+)|debian (\S+) (\S+)"
)


def listing_target(target: Target) -> Target:
    """Shares the build of `target`."""
    return replace(target, run_env={**target.run_env, LIST_DEPENDENCIES: "1"})


def changed_dependencies(before: str, after: str, besides: str) -> list[DependencyChange]:
    """From the output of two listings. `besides` is the searched program, whose version is bound to differ."""
    old, new = _parse(before), _parse(after)
    return [
        DependencyChange(name=name, before=old.get(name), after=new.get(name))
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name) and canonicalize_name(name) != canonicalize_name(besides)
    ]


def python_pins(listing: str) -> dict[str, str]:
    """The Python packages of a listing, as the lines of a freeze."""
    return pins_of(
        "\n".join(f"{one[1]}=={one[2]}" for one in map(ENTRY.fullmatch, listing.splitlines()) if one and one[1])
    )


def _parse(listing: str) -> dict[str, str]:
    entries = [list(filter(None, found.groups())) for found in map(ENTRY.fullmatch, listing.splitlines()) if found]
    return {entry[0]: entry[1] for entry in entries}
