"""A finished build, and runs of it."""

import contextlib
import os
import stat
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from bisector.builds.cache import RECORD
from bisector.builds.job_environment import JobEnvironment
from bisector.builds.layout import Layout
from bisector.builds.long_output import READ, SearchedLog, shorten
from bisector.builds.reuse import Record
from bisector.builds.slot import Slot
from bisector.builds.snapshot import SharedFileChanged, Snapshot
from bisector.builds.stand_ins import MODULES, PROGRAMS, Supplies, host_program
from bisector.builds.unread import none_was_read, unread_files
from bisector.builds.variables import PATH_WORD, run_scripts
from bisector.capture import CANNOT_RUN, NOT_COUNTED, Capture
from bisector.engines.knobs import HELP
from bisector.engines.recipes import Launch, Tree
from bisector.engines.servers import ServerSession
from bisector.errors import BisectorError, Unbuildable
from bisector.execution.context import Watch
from bisector.execution.folders import open_inside, our_disk, remove, write_inside
from bisector.execution.logs import LiveLog, Log
from bisector.execution.meter import Meter
from bisector.execution.processes import Sink
from bisector.execution.workspace import Workspace, free_port
from bisector.tracing.session import TraceSession

UNTESTABLE = 125


class Build:
    """One that failed has a capture in place of its record, and neither a snapshot nor a slot."""

    def __init__(
        self,
        environment: JobEnvironment,
        layout: Layout,
        outcome: Record | Capture,
        snapshot: Snapshot | None = None,
        slot: Slot | None = None,
        *,
        fresh: bool = False,
        seconds: float = 0.0,
    ) -> None:
        self.fresh, self.seconds = fresh, seconds
        self.failure = outcome if isinstance(outcome, Capture) else None
        self.notes: list[str] = []
        self.supplies: Supplies | None = None
        self._environment, self._layout = environment, layout
        self._search_paths: dict[str, str] | None = None
        self._has_run = False
        self._listings: dict[tuple[str, ...], str] = {}
        if isinstance(outcome, Record) and snapshot and slot:
            self._record, self._snapshot, self._slot = outcome, snapshot, slot
            self.notes, self.supplies = list(outcome.notes), outcome.supplies

    def restored(self) -> Self:
        try:
            self._slot.restore(self._snapshot, self._layout.populate, self._layout.key)
        except SharedFileChanged:
            (self._snapshot.folder / RECORD).unlink(missing_ok=True)
            remove(self._environment.cache / "uv")
            raise
        self._has_run = False
        return self

    def hide_stand_ins(self, ends: Sequence[Supplies]) -> None:
        """Keep from its runs the host's copies of what it supplies, and of what the ends of its search do."""
        if self.supplies:
            self._search_paths, hidden = self._environment.search_paths(
                self._layout, self._slot.path, self.supplies, ends
            )
            if names := sorted({os.path.basename(path) for path in hidden}):
                others = f", with {len(names) - 1} more of the engine's files" * (len(names) > 1)
                self.notes.append(
                    f"This machine's own {names[0]} was hidden{others}, so that only a candidate's could run."
                )

    def unread_files(self) -> list[str]:
        """The files of the checkout that neither the build nor its runs so far have read. Empty if that is unknown."""
        return unread_files(self._snapshot.folder, self._slot.path / "tree")

    def run(self, seed: int, limit: Callable[[], float], watch: Watch, gpus: Sequence[str] = ()) -> Capture:
        """One run, in the tree as the build left it. `limit` gives the time-out, and may shrink meanwhile."""
        return self.runs([seed], limit, watch, gpus)[0]

    def runs(
        self,
        seeds: Sequence[int],
        limit: Callable[[], float],
        watch: Watch,
        gpus: Sequence[str] = (),
        tracer: TraceSession | None = None,
    ) -> list[Capture]:
        """As `run`, for the first seed. A server then answers as many more as it can."""
        seed = seeds[0]
        if self.failure:
            return [replace(self.failure, seed=seed)]
        environment, spec = self._environment, self._environment.job.spec
        watch.stage("run")
        with our_disk(), free_port() as port:
            slot = (self.restored() if self._has_run else self)._slot.path
            if self._search_paths is None:
                self.hide_stand_ins([])
            self._has_run = True
            workspace = environment.workspace(self._layout, slot, gpus, self._layout.run_env, self._record.private_tmp)
            workspace = workspace.with_env(self._search_paths or {})
            variables = {"BISECT_SEED": seed, "BISECT_PORT": port, "BISECT_OUTPUT": workspace.seen_as / "output"}
            workspace = workspace.with_env({name: str(value) for name, value in variables.items()})
            try:
                launch = environment.recipe.launch(spec, Tree(slot / "tree", self._layout.candidate), workspace.env)
            except Unbuildable as error:
                return [Capture(seed=seed, exit_code=UNTESTABLE, stderr=f"{NOT_COUNTED}{error}")]
            if HELP in self._layout.run_env:
                launch = Launch(environment.recipe.help(spec), files=launch.files)
            if tracer:
                workspace = workspace.with_env(tracer.prepare(slot, workspace.seen_as, workspace.env))
            files = {name: text for name, text in spec.files.items() if not self._record.files.get(name)}
            for name, text in {**files, **launch.files}.items():
                write_inside(slot, f"tree/{name}", text)
            listed = self._devices(workspace, launch, watch, tuple(gpus))
            if refusal := launch.device and launch.device.refusal(listed):
                return [replace(refusal, seed=seed)]
            captures = self._captures(workspace, launch, seeds if launch.server else [seed], limit, watch)
            workspace.check_disk(captures[-1].log if captures[-1].failed else "")
            if tracer:
                captures[0] = replace(captures[0], trace=tracer.collect(slot, workspace.env))
            words = PATH_WORD.findall("\n".join(run_scripts(spec, Tree(slot / "tree").read)))
            if stand_in := self._stand_in(words, workspace):
                message = f"{NOT_COUNTED}the run used {stand_in}, which is this machine's, and nothing of the candidate"
                return [Capture(seed=seed, exit_code=UNTESTABLE, stderr=f"{message}; {self._offer()}")]
        origins = self._origins(words)
        captures = [
            launch.review(shorten(workspace.without_paths(replace(capture, seed=seed, origins=origins)), spec.oracle))
            for capture, seed in zip(captures, seeds, strict=False)
        ]
        if launch.device:  # only the first run's log shows how the server started
            captures[0] = launch.device.check(captures[0], listed)
        return captures[:1] if captures[0].exit_code in CANNOT_RUN else captures

    def close(self) -> None:
        """Give back the disk that runs took, and notice damage to uv's cache before another build links to it."""
        if self.failure:
            return
        with contextlib.suppress(OSError, BisectorError):  # whoever opens the slot next restores it anyway
            (self.restored() if self._has_run else self)._slot.remember()

    def _devices(self, workspace: Workspace, launch: Launch, watch: Watch, gpus: tuple[str, ...]) -> str:
        """What the engine says that it finds."""
        if launch.device and launch.device.listing and gpus not in self._listings:
            log = Log()
            workspace.execute(workspace.script("devices", launch.device.listing), [log.write] * 2, lambda: 120, watch)
            self._listings[gpus] = str(log)
        return self._listings.get(gpus, "")

    def _origins(self, words: Sequence[str]) -> dict[str, str]:
        supplies = self._record.supplies
        folders = {name: folder or "env" for name, folder in (supplies[MODULES] | supplies[PROGRAMS]).items()}
        return {word: folders[word].removeprefix("tree").lstrip("/") or "." for word in words if word in folders}

    def _stand_in(self, words: Sequence[str], workspace: Workspace) -> str | None:
        """The host's program, if a ready-made candidate was never touched: no version has one of that name."""
        programs = self._record.supplies[PROGRAMS]
        if not (self._environment.job.spec.space.downloads and programs and programs.keys().isdisjoint(words)):
            return None
        entries = self._snapshot.entries
        files = [name for name in entries if name.startswith(("tree/", "env/")) and stat.S_ISREG(entries[name][0])]
        found = None if self._layout.runner else host_program(words, workspace.env["PATH"], workspace.seen_as)
        return found if found and none_was_read(self._slot.path, files) else None

    def _offer(self) -> str:
        return f"its programs are {', '.join(sorted(self._record.supplies[PROGRAMS])[:8])}"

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
