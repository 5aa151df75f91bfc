"""What all of a job's scripts have in common on this machine: caches, models, variables and the runner."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from bisector.builds.cache import job_cache
from bisector.builds.environment import (
    COMPILER_CACHE,
    NO_COMPILER_CACHE,
    ambient,
    cache_variables,
    home_links,
    link_home,
    own_caches,
)
from bisector.builds.layout import Layout
from bisector.builds.python.cutoff import timestamp
from bisector.builds.python.environment import wants_environment
from bisector.builds.python.indexes import IndexSettings, index_settings, local_path
from bisector.builds.stand_ins import Supplies, ahead_of_installed, without_stand_ins
from bisector.builds.toolchain import ccache_variables
from bisector.builds.toolpaths import tool_paths
from bisector.builds.variables import builds, run_scripts
from bisector.digest import digest
from bisector.engines.models import LocalModel, fetch_models
from bisector.engines.recipes import find_recipe
from bisector.execution.context import Job, Watch
from bisector.execution.devices import gpu_variables
from bisector.execution.mounts import SandboxPolicy
from bisector.execution.sandbox import SandboxRunner
from bisector.execution.settings import RunSettings
from bisector.execution.temporary import Leftovers, PlainRunner, can_be_private
from bisector.execution.workspace import Workspace
from bisector.gpus import find_gpus


class JobEnvironment:
    def __init__(self, home: Path, job: Job, clean: str) -> None:
        """`clean` is the name of a build that shares nothing, if this is for one."""
        self.home, self.job, self.clean = home, job, clean
        self.links = home / "links"  # folders that we put on search paths
        self.settings = RunSettings.load()
        self.recipe = find_recipe(job.spec)
        self.ambient = ambient(job, self.settings)
        subject = job.spec.repo or job.spec.space.searched(vars(job.spec))
        self.cache = home / "caches" / digest(subject, job.trust, job.sandbox)
        self.job_cache = job_cache(home, job.id).with_name(f"cache-{digest(clean)}" if clean else "cache")
        self._models: list[LocalModel] | None = None

    def fetch_models(self, watch: Watch) -> None:
        if self._models is None:
            self._models = fetch_models(self.job, self.settings, self.home, watch)

    def may_share_slots(self, layout: Layout) -> bool:
        """Not with a Python environment, which is slow to swap, nor with uv, which caches a project by its path."""
        spec = self.job.spec
        scripts = [spec.setup or "", spec.build or "", *run_scripts(spec, lambda path: None)]
        uses_uv = any(re.search(r"\buvx?\b", script) for script in scripts)
        return not ((self.clean and builds(spec)) or uses_uv or wants_environment(spec, layout, self.recipe))

    def builds_on_others(self, layout: Layout) -> bool:
        return self.may_share_slots(layout) and builds(self.job.spec)

    def builds_can_move(self, layout: Layout) -> bool:
        """Whether a build runs as well in another slot than its own. In the sandbox, every slot has the same path."""
        return self._confines(layout) or (self.may_share_slots(layout) and not builds(self.job.spec))

    def needs_private_tmp(self, layout: Layout) -> bool:
        """Only once something was left in /tmp, since a mount namespace keeps `sudo` from working."""
        return bool(self.clean and not self._confines(layout) and self._leftovers.present() and can_be_private())

    def search_paths(
        self, layout: Layout, slot: Path, own: Supplies, ends: Sequence[Supplies]
    ) -> tuple[dict[str, str], list[str]]:
        """For runs: the search paths without the host's copies of the engine, and the files that they hide."""
        if layout.runner:  # an image sees nothing of the host's
            return {}, []
        workspace, spec = self.workspace(layout, slot, (), layout.run_env, False), self.job.spec
        hosts = workspace.env if self.job.inherit_env else self.ambient
        variables, hidden = without_stand_ins(workspace.env, hosts, own, ends, workspace.seen_as, self.links)
        if self.job.inherit_env and not (builds(spec) or spec.space.installs or spec.requirements):
            variables |= ahead_of_installed({**workspace.env, **variables}, own, workspace.seen_as)
        return variables, hidden

    def workspace(
        self, layout: Layout, slot: Path, gpus: Sequence[str], run_env: Mapping[str, str], private_tmp: bool
    ) -> Workspace:
        """Make `slot` ready for scripts."""
        job, models, confined = self.job, [*(self._models or ()), *layout.models], self._confines(layout)
        if confined and job.inherit_env:  # the caller's own GPUs, which a plain script would simply see
            gpus = gpus or self._callers_gpus
        seen_as = slot.with_name("0") if confined else slot
        self.job_cache.mkdir(parents=True, exist_ok=True)
        if job.inherit_env and not confined:
            link_home(slot, self._home_links)
        python = wants_environment(job.spec, layout, self.recipe)
        inherited = self._for_python if python else self._common
        if layout.runner:  # the worker's paths and tools mean nothing in another system
            inherited = {name: value for name, value in self.ambient.items() if self._passes_into_images(name)}
        env = {
            **inherited,
            **own_caches(inherited, seen_as / "home"),
            **gpu_variables(job, gpus, confined=confined),
            "HOME": str(seen_as / "home"),
            "CCACHE_BASEDIR": str(seen_as),
            **job.spec.env,
            **layout.build_env,
            **run_env,
            **{model.variable: str(model.path) for model in models},
            "PWD": str(seen_as / "tree"),
            "BISECT_CANDIDATE": layout.candidate,
            "BISECT_CACHE": str(self.job_cache),
        }
        if self.clean:
            named = {name: value for name, value in job.spec.env.items() if COMPILER_CACHE.fullmatch(name)}
            env |= own_caches(named, seen_as / "home") | NO_COMPILER_CACHE
        if layout.date:
            env["BISECT_DATE"] = timestamp(layout.date)
        env |= layout.variables(slot, seen_as, env)
        if python:
            env |= dict.fromkeys(("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"), str(seen_as / "env"))
            env["PATH"] = f"{seen_as / 'env' / 'bin'}{os.pathsep}{env['PATH']}"
        if not confined:
            runner = PlainRunner(slot, self._leftovers, private_tmp)
            return Workspace(slot, seen_as, env | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(runner.link)), runner)
        shown = self.settings.sandbox_mounts if layout.runner else self._readable
        backend = job.spec.recipe and job.spec.recipe.backend
        policy = SandboxPolicy(
            self.settings if job.sandbox else self.settings.model_copy(update={"sandbox_network": True}),
            readable=[*shown, *layout.mounts, *(path for model in models for path in model.mounts)],
            writable={seen_as: slot, self.cache: self.cache, self.job_cache: self.job_cache},
            hidden=[self.home, *_database_files()],
            gpus=gpus,
            graphics=bool(gpus) or job.inherit_env or backend in ("vulkan", "sycl"),
            private_hosts=None if job.admin and not job.spec.untrusted else self._index_hosts,
        )
        return Workspace(slot, seen_as, env, (layout.runner or SandboxRunner)(policy, slot.with_suffix(".scratch")))

    def _confines(self, layout: Layout) -> bool:
        return self.job.sandbox or layout.runner is not None

    @functools.cached_property
    def _leftovers(self) -> Leftovers:
        named = [part for value in self.ambient.values() for part in value.split(os.pathsep) if part.startswith("/")]
        models = (path for model in self._models or () for path in model.mounts)
        repo = self.job.spec.repo or "/"
        return Leftovers(self.cache / "leftovers", [self.home, Path(repo), *models, *map(Path, named)])

    def _passes_into_images(self, name: str) -> bool:
        return name in self.settings.pass_env or name.lower() in ("http_proxy", "https_proxy", "no_proxy")

    @functools.cached_property
    def _home_links(self) -> dict[str, Path]:
        return home_links()

    @functools.cached_property
    def _callers_gpus(self) -> list[str]:
        return [card.uuid for card in find_gpus()]

    @functools.cached_property
    def _common(self) -> dict[str, str]:
        ccache = ccache_variables(self.links, self.cache, self.ambient["PATH"])
        ours = {name: value for name, value in ccache.items() if name == "PATH" or name.startswith("CCACHE_")}
        return ccache | self.ambient | ours | cache_variables(self.job, self.cache)

    @functools.cached_property
    def _readable(self) -> list[Path]:
        spec, paths = self.job.spec, [*tool_paths(self.ambient), self.links, *self.settings.sandbox_mounts]
        if self.job.admin or not spec.index:
            paths += self.index.local_paths()
        if self.job.admin:
            paths += filter(None, (local_path(Requirement(line).url or "") for line in spec.requirements))
        return paths

    @functools.cached_property
    def index(self) -> IndexSettings:
        settings = index_settings(self.job.spec)
        # Whatever uv is told, a project's build can read, so the operator's passwords are for administrators.
        trusted = self.job.admin and not self.job.spec.untrusted
        return settings if trusted or self.job.spec.index else settings.anonymous()

    @functools.cached_property
    def _index_hosts(self) -> set[tuple[str, int]]:
        """The operator's own, never the job's."""
        return index_settings(self.job.spec.model_copy(update={"index": None})).hosts()

    @functools.cached_property
    def _for_python(self) -> dict[str, str]:
        chosen = self.index.variables() | {"PYTHONHOME": "", "UV_SYSTEM_PYTHON": "", "UV_EXCLUDE_NEWER": ""}
        return {name: value for name, value in (self._common | chosen).items() if value or name not in chosen}


def _database_files() -> list[Path]:
    """An SQLite database may have been put outside the home folder."""
    scheme, _, name = os.environ.get("BISECTOR_DATABASE_URL", "").partition(":///")
    path = Path(name.partition("?")[0]).resolve()
    return [Path(f"{path}{suffix}") for suffix in ("", "-wal", "-shm")] if scheme.startswith("sqlite") and name else []
