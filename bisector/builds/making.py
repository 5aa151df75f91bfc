"""Make one build: check out, install, set up, build, and take a snapshot."""

import os
import stat
import time
from collections.abc import Sequence
from dataclasses import replace

from bisector.builds.installs import check_not_overwritten, installed_since
from bisector.builds.job_environment import JobEnvironment
from bisector.builds.layout import Layout
from bisector.builds.python.environment import PythonEnvironment, wants_environment
from bisector.builds.python.sharing import guarding, unshare_sources
from bisector.builds.reuse import PlacedFiles, Record, models_digest, variables_digest
from bisector.builds.slot import FOLDERS, Checkout, Slot
from bisector.builds.snapshot import TRACKED, Snapshot
from bisector.builds.stand_ins import supplies_of
from bisector.builds.steps import Stage, StepFailed, Steps
from bisector.builds.toolchain import direct_mode
from bisector.builds.unread import record_unread
from bisector.builds.variables import build_words, builds, run_scripts
from bisector.capture import Capture
from bisector.engines.recipes import Tree
from bisector.errors import Unbuildable
from bisector.execution.context import Watch
from bisector.execution.folders import make_inside, remove
from bisector.execution.workspace import free_port


def make_build(
    environment: JobEnvironment,
    layout: Layout,
    slot: Slot,
    snapshot: Snapshot,
    base: Snapshot | None,
    watch: Watch,
    gpus: Sequence[str],
) -> Record | Capture:
    """The record of the build now in `slot`, or the capture of its failure. It goes on from what `base` built."""
    job, spec, tree = environment.job, environment.job.spec, Tree(slot.path / "tree", layout.candidate)
    watch.check()
    watch.stage("checkout")
    started = time.monotonic()
    try:
        size = _lay_out(layout, slot, base)
    except Unbuildable as error:
        return Capture(stage="checkout", exit_code=1, seconds=time.monotonic() - started, stderr=str(error))
    snapshot.folder.mkdir(parents=True, exist_ok=True)
    began, private_tmp = snapshot.folder.stat().st_ctime_ns, environment.needs_private_tmp(layout)
    paths = _paths(layout, slot) if builds(spec) else []
    words = sorted(build_words(spec, tree.read, paths))
    files = PlacedFiles(tree.root, spec.files if builds(spec) else {})
    workspace = environment.workspace(layout, slot.path, gpus, {}, private_tmp)
    if builds(spec) and "CCACHE_NODIRECT" not in spec.env:  # `words` may name headers that the build will generate
        workspace = replace(workspace, env=direct_mode(workspace.env, (paths, sorted(spec.files), words)))
    cache_before = environment.job_cache.stat().st_mtime_ns
    with free_port() as port:
        steps = Steps(workspace.with_env({"BISECT_SEED": "0", "BISECT_PORT": str(port)}), spec.build_timeout, watch)
        try:
            notes = _run_steps(environment, layout, tree, steps)
            has_scripts = builds(spec) or layout.afterwards
            installed = (
                installed_since(began, run_scripts(spec, tree.read), workspace.env, slot.path, environment.links)
                if has_scripts and not workspace.runner.confined
                else []
            )
            check_not_overwritten(installed, environment.job_cache.with_name("installed"))
        except Unbuildable as error:
            return Capture(stage="build", exit_code=1, seconds=time.monotonic() - started, stderr=str(error))
        except StepFailed as failed:
            return workspace.without_paths(failed.capture)
    used_files = files.collect()
    for name in ("setup", "build", "tree/.bisector-setup", "tree/.bisector-build"):
        remove(make_inside(slot.path, os.path.dirname(name)) / os.path.basename(name))
    uses_cache = "BISECT_CACHE" in words or environment.job_cache.stat().st_mtime_ns != cache_before
    if builds(spec) and spec.repo and not base:
        record_unread(snapshot.folder, tree.root, paths)
    size += slot.take(snapshot)
    record = Record(
        size=size,
        notes=notes,
        files=used_files,
        words=words,
        variables=variables_digest(words, environment.ambient),
        models=models_digest(job) if any(word.startswith("BISECT_MODEL_") for word in words) else None,
        job=job.id if installed or (uses_cache and any(environment.job_cache.iterdir())) else None,
        slot=int(slot.path.name),
        incremental=base is not None,
        private_tmp=private_tmp,
        supplies=supplies_of(slot.entries, layout.own_files(slot.path)),
    )
    record.write(snapshot.folder)
    return record


def _lay_out(layout: Layout, slot: Slot, base: Snapshot | None) -> int:
    """Put the candidate's files in `slot`. Returns the bytes that no snapshot will count."""
    if isinstance(layout.populate, Checkout):
        return slot.check_out(layout.populate, layout.key, base)
    (slot.path / "home").mkdir(parents=True)
    layout.populate(slot.path / "tree")
    for name in FOLDERS:
        make_inside(slot.path, name)
    return 0


def _paths(layout: Layout, slot: Slot) -> list[str]:
    """Of the files that have just been laid out."""
    if isinstance(layout.populate, Checkout):
        files = (name for name, entry in slot.entries.items() if entry[3] == TRACKED and not stat.S_ISDIR(entry[0]))
        return sorted(name[5:] for name in files if name.startswith("tree/"))
    start = len(str(tree := slot.path / "tree")) + 1
    return sorted(f"{folder}/{name}"[start:] for folder, _, names in os.walk(tree) for name in names)


def _run_steps(environment: JobEnvironment, layout: Layout, tree: Tree, steps: Steps) -> list[str]:
    spec, recipe, python = environment.job.spec, environment.recipe, None
    # The recipe looks at the tree now, while it is as it was committed.
    scripts: list[tuple[Stage, str | None]] = [("setup", recipe.setup(spec, tree)), ("setup", spec.setup)]
    scripts += [("build", recipe.build(spec, tree)), ("build", spec.build)]
    if wants_environment(spec, layout, recipe):
        python = PythonEnvironment(
            environment.job, layout, recipe, environment.index, steps, clean=bool(environment.clean)
        )
        python.create(recipe.install(spec, tree), environment.cache)
    virtual_env = steps.workspace.folder / "env"
    for stage, script in scripts:
        if script:
            with guarding(virtual_env, environment.cache / "uv"):
                steps.script(stage, script)
            if python:
                python.keep_package()
    for stage, script in layout.afterwards:  # these may call the programs that have just been built
        built = steps.workspace
        steps.workspace = built.with_env(layout.variables(built.folder, built.seen_as, built.env))
        with guarding(virtual_env, environment.cache / "uv"):
            steps.script(stage, script)
    unshare_sources(virtual_env)
    return python.notes() if python else []
