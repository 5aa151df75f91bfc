"""A finished build, and runs of it."""

import contextlib
import itertools
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bisector.builds.cache import RECORD
from bisector.builds.job_environment import JobEnvironment
from bisector.builds.layout import Layout
from bisector.builds.long_output import READ, SearchedLog, shorten
from bisector.builds.reuse import Record
from bisector.builds.snapshot import SharedFileChanged, Snapshot
from bisector.builds.trees import TreePool, untouched_mark
from bisector.builds.unread import unread_files
from bisector.capture import CANNOT_RUN, Capture
from bisector.engines.recipes import Launch, Tree
from bisector.engines.servers import ServerSession
from bisector.errors import Unbuildable
from bisector.execution.context import Watch
from bisector.execution.folders import open_inside, our_disk, remove, write_inside
from bisector.execution.locks import lock, try_lock
from bisector.execution.logs import LiveLog, Log
from bisector.execution.meter import Meter
from bisector.execution.processes import Sink
from bisector.execution.workspace import Workspace, free_port

UNTESTABLE = 125
WORTH_CLEARING = 1 << 20  # bytes; less can wait for the next run or for eviction


class Build:
    def __init__(
        self,
        environment: JobEnvironment,
        layout: Layout,
        folder: Path,
        outcome: Record | Capture,
        *,
        fresh: bool = False,
        seconds: float = 0.0,
    ) -> None:
        self.fresh, self.seconds = fresh, seconds
        self.failure = outcome if isinstance(outcome, Capture) else None
        self.notes = tuple(outcome.notes) if isinstance(outcome, Record) else ()
        self._built_in = (
            {name for name, used in outcome.files.items() if used} if isinstance(outcome, Record) else set()
        )
        self._environment, self._layout, self._folder = environment, layout, folder
        self._snapshot = Snapshot(folder)
        self._used: dict[Path, int] = {}  # with the disk's free bytes before

    def open(self, trees: TreePool, watch: Watch) -> None:
        """Get a tree back if ours was passed on. A copy for a second run at once may lean on files at this path."""
        if self.failure:
            return
        slot = self._folder / "0"
        with lock(self._folder / "open.lock", watch):
            if not slot.exists():
                trees.take_tree(slot)
                self._restore(slot)
        trees.add(self._folder, made_now=self.fresh)

    def unread_files(self) -> list[str]:
        """The files of the checkout that neither the build nor its runs so far have read. Empty if that is unknown."""
        return unread_files(self._folder)

    def run(self, seed: int, limit: Callable[[], float], watch: Watch, gpus: Sequence[str] = ()) -> Capture:
        """One run, in the tree as the build left it. `limit` gives the time-out, and may shrink meanwhile."""
        return self.runs([seed], limit, watch, gpus)[0]

    def runs(
        self, seeds: Sequence[int], limit: Callable[[], float], watch: Watch, gpus: Sequence[str] = ()
    ) -> list[Capture]:
        """As `run`, for the first seed. With `keep_server`, the same server then answers as many more as it can."""
        seed = seeds[0]
        if self.failure:
            return [replace(self.failure, seed=seed)]
        environment, spec = self._environment, self._environment.job.spec
        watch.stage("run")
        with our_disk(), self._slot() as slot, free_port() as port:
            workspace = environment.workspace(self._layout, slot, gpus, self._layout.run_env)
            variables = {"BISECT_SEED": seed, "BISECT_PORT": port, "BISECT_OUTPUT": workspace.seen_as / "output"}
            workspace = workspace.with_env({name: str(value) for name, value in variables.items()})
            try:
                launch = environment.recipe.launch(spec, Tree(slot / "tree", self._layout.candidate), workspace.env)
            except Unbuildable as error:
                return [Capture(seed=seed, exit_code=UNTESTABLE, stderr=str(error))]
            files = {name: text for name, text in spec.files.items() if name not in self._built_in}
            for name, text in {**files, **launch.files}.items():
                write_inside(slot, f"tree/{name}", text)
            captures = self._captures(workspace, launch, seeds if spec.keep_server else [seed], limit, watch)
            workspace.check_disk(captures[-1].log if captures[-1].failed else "")
        captures = [
            launch.review(shorten(workspace.without_paths(replace(capture, seed=seed)), spec.oracle))
            for capture, seed in zip(captures, seeds, strict=False)
        ]
        # Only the first run's log shows how the server started, such as that it found no GPU.
        return captures[:1] if captures[0].exit_code in CANNOT_RUN else captures

    def close(self) -> None:
        """Give back the disk that runs took. If that fails, the next run restores its slot anyway."""
        for slot, free_before in self._used.items():
            with contextlib.suppress(OSError, SharedFileChanged), try_lock(slot.with_suffix(".lock")) as idle:
                if idle and slot.name != "0":
                    remove(untouched_mark(slot))
                    remove(slot)
                elif idle and ((slot / "env").exists() or free_before - shutil.disk_usage(slot).free > WORTH_CLEARING):
                    self._restore(slot)  # which also notices damage to uv's cache before another build links to it

    @contextlib.contextmanager
    def _slot(self) -> Iterator[Path]:
        """The built folder if it is idle, or else a copy."""
        for number in itertools.count():
            slot = self._folder / str(number)
            with try_lock(slot.with_suffix(".lock")) as idle:
                if idle:
                    self._used.setdefault(slot, shutil.disk_usage(self._folder).free)
                    if not untouched_mark(slot).exists():
                        self._restore(slot)
                    untouched_mark(slot).unlink()
                    yield slot
                    return

    def _restore(self, slot: Path) -> None:
        try:
            self._snapshot.restore(slot)
            untouched_mark(slot).touch()
        except SharedFileChanged:
            (self._folder / RECORD).unlink(missing_ok=True)
            remove(self._environment.cache / "uv")
            raise

    def _captures(
        self, workspace: Workspace, launch: Launch, seeds: Sequence[int], limit: Callable[[], float], watch: Watch
    ) -> list[Capture]:
        new_log = partial(SearchedLog, self._environment.job.spec.oracle)
        live, stdout, stderr = LiveLog(watch.log), new_log(), new_log()

        def shown(sink: Sink) -> Sink:
            def write(data: bytes) -> None:
                sink(data)
                live.write(data)

            return write

        def seconds_allowed() -> float:
            if stdout.is_stuck_at_prompt() or (session and session.has_died()):
                return 0
            return limit() + (session.earlier_seconds if session else 0)

        argv = workspace.script("repro", launch.repro) if launch.repro else []
        sinks, job = [shown(stdout.write), shown(stderr.write)], self._environment.job
        session = ServerSession(workspace, launch.server, job, argv, seeds, READ, new_log) if launch.server else None
        if session:
            argv, sinks = session.argv, [*sinks, shown(session.log), session.hear]
        meter = session.meter if session else Meter()
        ending = workspace.execute(argv, sinks, seconds_allowed, watch, meter=meter)
        if ending.excess:
            stderr.say(f"bisector: error: stopped, as {ending.excess}")
        output = _output(workspace.folder, new_log())
        capture = Capture(
            exit_code=ending.exit_code,
            signal=ending.signal,
            timed_out=ending.timed_out,
            seconds=ending.seconds,
            stdout=str(stdout),
            stderr=str(stderr),
            output=None if output is None else str(output),
            unread_bytes=sum(log.unread for log in (stdout, stderr, output) if log),
            memory=meter.peak.host or None,
            gpu_memory=meter.peak.gpu or None,
        )
        return session.captures(capture) if session else [capture]


def _output(slot: Path, log: Log) -> Log | None:
    if (descriptor := open_inside(slot, "output")) is None:
        return None
    log.read_file(descriptor)
    return log
