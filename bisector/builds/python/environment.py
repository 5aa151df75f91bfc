"""A Python environment for each candidate, made with uv."""

import contextlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from bisector.access import Submitter
from bisector.builds.layout import Layout
from bisector.builds.python.cutoff import Cutoff
from bisector.builds.python.extras import implied_extras
from bisector.builds.python.freeze import Freeze
from bisector.builds.python.index_client import Index
from bisector.builds.python.indexes import IndexSettings
from bisector.builds.python.sharing import beside
from bisector.builds.steps import Steps
from bisector.engines.recipes import Recipe
from bisector.errors import Fault, Unbuildable
from bisector.execution.context import Job
from bisector.execution.folders import make_inside, write_inside
from bisector.spec import JobSpec

INSTALLS = re.compile(r"\bpip3?(\s+-\S+)*\s+install\b|\buv\s+sync\b|\bsetup\.py\s+(install|develop)\b")
HAS_ITS_OWN = re.compile(r"\b(venv|virtualenv|conda|micromamba|poetry)\b|--user\b|--system\b")
UNREACHABLE = re.compile(r"Request failed after|error sending request|HTTP status server error")
# Without it, a script's `pip` would be the worker's, and would install there.
PIP = """#!/bin/sh
bin=$(dirname "$0")
for module in "$bin"/../lib/*/site-packages/pip; do [ -d "$module" ] && exec "$bin/python" -m pip "$@"; done
exec "$bin/uv" pip "$@"
"""
# Run by the caller's Python: the new environment falls back on the packages that it has.
INHERIT = """
import glob, site
folders = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
with open(glob.glob("../env/lib/*/site-packages")[0] + "/zz-caller.pth", "w") as file:
    file.writelines("import site; site.addsitedir(%r)\\n" % folder for folder in folders)
"""


def wants_environment(spec: JobSpec, layout: Layout, recipe: Recipe) -> bool:
    """Scripts that install packages get one too, or each candidate would overwrite the one before."""
    if layout.python is not None:
        return layout.python
    scripts = _scripts(spec, layout)
    return _asked_for(spec, layout, recipe) or bool(INSTALLS.search(scripts) and not HAS_ITS_OWN.search(scripts))


def _asked_for(spec: JobSpec, layout: Layout, recipe: Recipe) -> bool:
    return bool(layout.python or layout.requirement or spec.requirements or recipe.python)


def _scripts(spec: JobSpec, layout: Layout) -> str:
    return "\n".join([spec.setup or "", spec.build or "", *(script for _, script in layout.afterwards)])


class PythonEnvironment:
    def __init__(
        self, job: Job, layout: Layout, recipe: Recipe, index: IndexSettings, steps: Steps, *, clean: bool
    ) -> None:
        self._clean, self._freeze = clean, layout.freeze
        self._scripts, self._steps, self._index = _scripts(job.spec, layout), steps, index
        self._inherits = job.inherit_env and not _asked_for(job.spec, layout, recipe)
        self._package = Requirement(layout.requirement) if layout.requirement else None
        self._requirements = [Requirement(line) for line in job.spec.requirements]
        if self._package:  # an override replaces a requirement whole, extras and all
            self._package.extras = {
                extra for each in filter(self._is_searched, self._requirements) for extra in each.extras
            }
        # In a search of releases the other requirements are held fixed, pinned or not.
        self._wanted = [*self._requirements, *filter(None, [self._package])]
        fixed = [each.name for each in self._wanted if self._package or _pinned(each)]
        self._cutoff = Cutoff(layout.date, fixed, Index(job.spec, Submitter(job.trust, job.admin)))
        self._uv, self._has_build_variables = os.path.realpath(find_uv_bin()), bool(layout.build_env)

    def create(self, project: Sequence[str], cache: Path) -> None:
        """`project` holds the recipe's arguments for `uv pip install`."""
        workspace = self._steps.workspace
        self._cutoff.has_extra_index = any(word.startswith("--extra-index-url") for word in project)
        python = workspace.env.get("UV_PYTHON") or ("python3" if self._inherits else os.path.realpath(sys.executable))
        self._steps.must("setup", [self._uv, "venv", "--quiet", "--no-project", "--python", python, "../env"])
        if self._inherits:
            callers = workspace.with_env({"PATH": workspace.env["PATH"].partition(os.pathsep)[2]})
            self._steps.attempt("setup", ["python3", "-c", INHERIT], callers)
        (make_inside(workspace.folder, "env/bin") / "uv").symlink_to(self._uv)
        for name in ("pip", "pip3"):
            write_inside(workspace.folder, f"env/bin/{name}", PIP)
        if re.search(r"(?<!uv )\bpip3?\b", self._scripts):
            self._install_pip()
        if self._package:
            named = (re.fullmatch(r"[\w.-]+\[[\w.,-]+\]", word) for word in project)
            for one in filter(self._is_searched, (Requirement(found[0]) for found in named if found)):
                self._package.extras |= one.extras
        with beside(cache, workspace.folder) if workspace.runner.confined else contextlib.nullcontext():
            if self._package:
                self._install_package(self._package)
            if self._freeze:
                self._install_freeze(self._freeze)
            if wanted := [*project, *map(str, self._wanted)]:
                self._install([*wanted, *([f"--refresh-package={self._package.name}"] if self._package else [])])

    def _install_package(self, package: Requirement) -> None:
        """As it is published now. uv would reuse a wheel that it once built from the source, under any variables."""
        if self._clean or self._has_build_variables:
            ready_made = [
                *self._installer(),
                "--no-deps",
                f"--refresh-package={package.name}",
                "--no-build",
                str(package),
            ]
            if self._steps.attempt("setup", ready_made, quiet=True)[0].exit_code != 0:
                self._install(["--no-cache", "--no-deps", str(package)])
        elif package.extras:
            self._install(["--no-deps", f"--refresh-package={package.name}", str(package)])
        package.extras = implied_extras(self._steps.workspace.folder, package.name, package.extras)

    def _install_freeze(self, freeze: Freeze) -> None:
        if freeze.pins:
            self._install(["--no-deps", *freeze.pins])
        if freeze.loose:
            self._install(list(freeze.loose))
        _, checked = self._steps.attempt("setup", [self._uv, "pip", "check"], quiet=True)
        if conflict := freeze.conflict(checked):
            raise Unbuildable(f"error: these packages do not go together. {conflict}")

    def _installer(self) -> list[str]:
        return [self._uv, "pip", "install", *([] if self._index.urls else ["--no-index"])]

    def keep_package(self) -> None:
        """Put the searched release back, in case a script installed another."""
        if self._package:
            self._install([str(self._package)])
        if self._freeze:
            self._install_freeze(self._freeze)

    def notes(self) -> list[str]:
        notes = self._cutoff.notes()
        if self._package:
            _, log = self._steps.attempt("setup", [self._uv, "pip", "check"], quiet=True)
            for dependent, pin in re.findall(r"The package `(\S+)` requires `([^`]+)`, but", log):
                if self._is_searched(Requirement(pin)):
                    notes.append(f"{dependent} requires {pin}; the search installed {self._package} all the same.")
        return notes

    def _is_searched(self, requirement: Requirement) -> bool:
        return canonicalize_name(requirement.name) == canonicalize_name(self._package.name if self._package else "")

    def _install_pip(self) -> None:
        """Python ships a pip, which spares an index that lacks it."""
        shipped = Path(os.__file__).parent.glob("ensurepip/_bundled/pip-*.whl")
        self._steps.attempt("setup", [self._uv, "pip", "install", "--quiet", str(next(shipped, "pip"))])

    def _install(self, wanted: list[str]) -> None:
        argv = [*self._installer(), *wanted]
        if fixed := [str(self._package)] if self._package else self._freeze and self._freeze.pins:
            write_inside(self._steps.workspace.folder, "override.txt", "\n".join(fixed))
            argv.append("--overrides=../override.txt")
        # Settle the date before anything large is downloaded.
        while self._cutoff.flags() and self._try_again([*argv, "--dry-run"], quiet=True):
            pass
        while self._try_again(argv, quiet=False):
            pass

    def _try_again(self, argv: list[str], *, quiet: bool) -> bool:
        ending, log = self._steps.attempt("setup", [*argv, *self._cutoff.flags()], quiet=quiet)
        failed = ending.exit_code != 0
        if failed and UNREACHABLE.search(log) and "Failed to build" not in log:
            raise Fault(f"a package index cannot be reached: {' '.join(log.split())[-400:]}")
        if not (ending.timed_out or ending.excess) and self._cutoff.loosen(log, failed):
            return True
        if failed and not quiet:
            self._steps.fail("setup", ending)
        return False


def _pinned(requirement: Requirement) -> bool:
    return bool(requirement.url) or any(each.operator in ("==", "===") for each in requirement.specifier)
