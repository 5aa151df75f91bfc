"""A set of Python packages, however people keep it: a freeze, a table of `pip list`, a lock file or an environment.

All of them become the text of a freeze, which is the form in which a spec stores them.
"""

import json
import re
import tomllib
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from bisector.errors import BadInput
from bisector.spec.reading import read_text

MAX_PACKAGES = 2000
INDEX = re.compile(r"(?m)^(?:-i|--(?:extra-)?index-url)[ =]+(\S+)")
PYTHON = re.compile(r"(?m)^# Python (\d+\.\d+)$")
EXACT = "give what `pip freeze` or `pip list` prints, a lock file or a virtual environment"


def is_path(value: str) -> bool:
    return not re.search(r"\n|==| @ |^\{", value.strip())


def is_environment(path: Path) -> bool:
    return (path / "pyvenv.cfg").is_file() or (path / "conda-meta").is_dir()


def read_environment(field: str, path: Path) -> str:
    """Nothing in an environment is run."""
    try:
        return as_freeze("\n".join(_installed(path)) if path.is_dir() else read_text(path, field))
    except ValueError as error:
        raise BadInput(f"{field}: {str(path)!r} {error}") from None


def as_freeze(text: str) -> str:
    """Raises ValueError, with words that follow the text's name."""
    text = "\n".join(text.removeprefix("\ufeff").replace("\xa0", " ").splitlines())
    try:
        if text.lstrip().startswith("{"):
            text = "\n".join(_pipenv(json.loads(text)))
        elif re.search(r"(?m)^\[\[packages?\]\]", text):
            text = "\n".join(_locked(tomllib.loads(text)))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"is not a lock file that can be read ({type(error).__name__}: {error})") from None
    if not (pins := pins_of(text)):
        raise ValueError(f"lists no package; {EXACT}")
    notes = [*(f"# Python {one}" for one in PYTHON.findall(text)), *(f"-i {url}" for url in INDEX.findall(text))]
    return "".join(f"{line}\n" for line in (*dict.fromkeys(notes), *sorted(pins.values())))


def pins_of(freeze: str) -> dict[str, str]:
    """For each package that this machine would install, its line: NAME==VERSION, or NAME @ URL."""
    pins: dict[str, str] = {}
    for line in re.sub(r"\\\n", " ", freeze).split("\n"):
        if (wanted := _requirement(line)) is None or (wanted.marker and not wanted.marker.evaluate({"extra": ""})):
            continue
        name, [*specifiers] = canonicalize_name(wanted.name), wanted.specifier
        if not (wanted.url or ([one.operator for one in specifiers] in (["=="], ["==="]) and "*" not in str(wanted))):
            raise ValueError(f"gives no exact version in {line.strip()[:80]!r}; {EXACT}")
        if re.match(r"file:///(?:croot|.*(?:conda-bld|feedstock_root|/croot|/tmp/build))/", wanted.url or ""):
            raise ValueError(f"names the folder in which conda built {name}; give the output of `pip list` instead")
        pin = f"{name} @ {wanted.url}" if wanted.url else f"{name}=={specifiers[0].version}"
        if pins.setdefault(name, pin) != pin:
            raise ValueError(f"has both {pins[name]} and {pin}")
        if len(pins) > MAX_PACKAGES:
            raise ValueError(f"has more than {MAX_PACKAGES:,} packages")
    return pins


def version_in(pin: str) -> str | None:
    return None if " @ " in pin else pin.partition("==")[2]


def url_in(pin: str) -> str:
    return pin.partition(" @ ")[2]


def _requirement(line: str) -> Requirement | None:
    line = re.sub(r"(?:^|\s)(?:#|--hash[ =]).*", "", line).strip()
    line = re.sub(r"^(?:-e|--editable)[ =]+", "", line)
    if line.startswith(("-r", "--requirement")):
        raise ValueError(f"includes another file in {line[:80]!r}; {EXACT}")
    # An option, the head of a table, pip's advice, or the project that the list is for, which no two ends differ in.
    if re.match(r"$|-|\.|Package +Version|\[notice\]|Using Python", line):
        return None
    if row := re.fullmatch(r"([\w.-]+)\s+(\d\S*)(?:\s.*)?", line):
        line = f"{row[1]}=={row[2]}"
    elif re.match(r"/|[\w+]+://", line):
        url, _, egg = re.sub("^/", "file:///", line).partition("#egg=")
        name, _, rest = egg.partition("&")
        name = name or re.sub(r"(\.git)?(@.*)?$", "", url.rstrip("/").rpartition("/")[2])
        line = f"{name} @ {url}{'#' * bool(rest)}{rest}"
    try:
        return Requirement(line)
    except InvalidRequirement:
        raise ValueError(f"has {line[:80]!r}, which is not a package such as torch==2.4.0; {EXACT}") from None


def _installed(folder: Path) -> Iterator[str]:
    if not (sites := [site.resolve() for site in sorted(folder.glob("lib/python*/site-packages"))]):
        raise ValueError("is a folder, but not a virtual environment")
    yield f"# Python {sites[0].parent.name.removeprefix('python')}"
    whole = (
        one for one in distributions(path=[str(sites[0])]) if one.read_text("METADATA") or one.read_text("PKG-INFO")
    )
    yield from map(_pin_of, whole)


def _pin_of(installed: Distribution) -> str:
    """By its address only if no index has it: conda, too, leaves the folder that it built in (PEP 610)."""
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        inside = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        return f"{installed.name} @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}{inside}"
    url = origin.get("url", "")
    is_there = url.startswith("http") or (url and Path(url.removeprefix("file://")).exists())
    return f"{installed.name} @ {url}" if is_there else f"{installed.name}=={installed.version}"


def _pipenv(lock: dict[str, Any]) -> Iterator[str]:
    for name, one in (lock.get("develop", {}) | lock["default"]).items():
        if place := one.get("version") or (one.get("git") and f" @ git+{one['git']}@{one['ref']}"):
            yield name + place + (f" ; {one['markers']}" if "markers" in one else "")


def _locked(lock: dict[str, Any]) -> Iterator[str]:
    """The lock files of uv, Poetry and PDM, and pylock.toml. A project's own folders are left to the job's `repo`."""
    packages = lock.get("package") or lock["packages"]
    for one in _needed_here(packages) or packages:
        source, marker = one.get("source", {}), one.get("marker") or one.get("markers")
        markers = [*marker.values()] if isinstance(marker, dict) else [marker] if marker else []
        if _is_own(one) or (markers and not any(_holds(each) for each in markers)):
            continue
        if git := source.get("git"):
            yield f"{one['name']} @ git+{re.split('[?#]', git)[0]}@{git.rpartition('#')[2]}"
        elif commit := source.get("resolved_reference") or one.get("vcs", {}).get("commit-id"):
            yield f"{one['name']} @ git+{(source or one['vcs'])['url']}@{commit}"
        elif "url" in source and source.get("type") != "legacy":
            yield f"{one['name']} @ {source['url']}"
        else:
            yield from (
                f"-i {url}" for url in filter(None, [source.get("registry"), source.get("url"), one.get("index")])
            )
            yield f"{one['name']}=={one['version']}"


def _is_own(package: dict[str, Any]) -> bool:
    source = package.get("source", {})
    return bool({"editable", "virtual", "directory", "path"} & {*source, source.get("type"), *package})


def _holds(marker: str) -> bool:
    return (
        Marker(marker).evaluate({"extra": ""}) if not re.search(r"\b(?:extras|dependency_groups)\b", marker) else True
    )


def _needed_here(packages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """uv lists the packages of every platform, and puts its markers on the dependencies. Empty for other tools."""
    needed = [one for one in packages if {"editable", "virtual"} & one.get("source", {}).keys()]
    edges = [
        edge
        for one in needed
        for edge in (*one.get("dependencies", ()), *one.get("dev-dependencies", {}).get("dev", ()))
    ]
    followed: list[dict[str, Any]] = []
    for edge in edges:  # which grows meanwhile
        if edge in followed or not _holds(edge.get("marker", "os_name != ''")):
            continue
        followed.append(edge)
        for one in packages:
            if all(one.get(key) == edge[key] for key in ("name", "version", "source") if key in edge):
                extras = (
                    more
                    for extra in edge.get("extra", ())
                    for more in one.get("optional-dependencies", {}).get(extra, ())
                )
                edges += [*one.get("dependencies", ()), *extras]
                needed.append(one)
    return needed
