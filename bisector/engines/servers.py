"""The worker's side of one start of a server: it writes the client's plan, and sorts what comes back by run."""

import contextlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bisector.capture import Capture
from bisector.engines.client import NEXT_RUN, STOPPING
from bisector.engines.deaths import DeathWatch
from bisector.engines.prompts import chosen, wanted_tokens
from bisector.engines.server_run import ServerRun
from bisector.execution.context import Job
from bisector.execution.folders import write_inside
from bisector.execution.logs import KEPT, Log
from bisector.execution.meter import Meter
from bisector.execution.workspace import Workspace
from bisector.spec import Prompt, Server

CLIENT = Path(__file__).with_name("client")
START_CLIENT = "import client; client.main()"
_LIBRARIES = filter(None, map(find_spec, ("jinja2", "markupsafe")))  # found without the time that it takes to load them
CLIENT_PATHS = [CLIENT, *(Path(library.origin or "").parent for library in _LIBRARIES)]  # a sandbox must show these
MAX_EVENT = 8 << 20  # bytes; the client sends far less, but a script in its sandbox could forge more
MIN_REPLY = 2000  # bytes kept of each end of a reply, however many prompts there are
KEPT_TOKENS, MIN_TOKENS = 2048, 64  # log-probabilities kept: of a whole run, and of the start of any reply
EXTRA_TOKENS = 64  # the length of a reply to an oracle's own prompt


class Driver(Server):
    """For an engine that needs more care than a script can give: a module of the client starts it instead."""

    driver: str
    settings: dict[str, Any]  # for that module, which also decides what `start` is for


class ServerSession:
    """Makes a run for each seed, and ends early with the first run that fails."""

    def __init__(
        self,
        workspace: Workspace,
        server: Server,
        job: Job,
        repro: Sequence[str],
        seeds: Sequence[int],
        log_bytes: int,
        new_log: Callable[[int], Log] = Log,
    ) -> None:
        own = chosen(job.spec, workspace.env)
        extra = [Prompt(text=text, temperature=0, max_tokens=EXTRA_TOKENS) for text in job.needs.extra_prompts]
        if len(own) < len(job.spec.prompts):  # the question is then whether these prompts alone show the bug
            extra = []
        replies = max(1, sum((len(prompt.turns) or 1) * prompt.repeat for prompt in own))
        kept = max(MIN_REPLY, KEPT // replies)
        asked = job.needs.top_logprobs or job.needs.extra_prompts
        self._runs = [ServerRun(own, extra if asked else None, kept) for _ in seeds]
        self._logs = [new_log(max(KEPT, log_bytes // len(seeds))) for _ in seeds]
        self._logging = 0  # the run that the server's output belongs to
        self._seconds: list[float] = []  # of each run before the one under way
        self._started, self._pending = time.monotonic(), b""
        self.meter, self._death_watch, self._last_words = Meter(ours=START_CLIENT), DeathWatch(), ""
        self._ready, self._replies = False, 0
        prompts = [
            prompt.model_dump()
            | {"number": number, "copy": 0, "judged": prompt.judged}
            | {"pad_to_tokens": wanted_tokens(prompt, workspace.env)}
            for number, prompt in enumerate([*own, *extra])
        ]
        plan = {
            "driver": "session",
            **server.model_dump(),
            "start": workspace.script("server", server.start),
            "repro": repro,
            "later_seeds": list(seeds[1:]),
            "concurrency": job.spec.concurrency,
            "top_logprobs": job.needs.top_logprobs,
            "kept": kept // 4,  # in characters, of up to 4 bytes
            "kept_tokens": max(MIN_TOKENS, KEPT_TOKENS // replies),
            "prompts": prompts[: len(own)],
            "extra_prompts": prompts[len(own) :],
            "extra_system": job.needs.extra_system,
        }
        write_inside(workspace.folder, "plan.json", json.dumps(plan))
        self.argv = [*workspace.runner.python(START_CLIENT, CLIENT_PATHS), "../plan.json"]

    @property
    def earlier_seconds(self) -> float:
        """Spent on the runs before the one under way, which its time limit does not count."""
        return sum(self._seconds)

    def hear(self, data: bytes) -> None:
        """Take in the client's reports, which are lines of JSON."""
        *lines, rest = (self._pending + data).split(b"\n")
        self._pending = rest[-MAX_EVENT:]
        for line in lines:
            with contextlib.suppress(ValueError, LookupError, RecursionError):
                if (event := json.loads(line)) != {"next_run": True}:
                    self._runs[len(self._seconds)].hear(event)
                    self._note_progress(event)
                elif len(self._seconds) + 1 < len(self._runs):
                    self._seconds.append(time.monotonic() - self._started - self.earlier_seconds)

    def _note_progress(self, event: Any) -> None:
        match event:
            case {"ready": _}:
                self._ready = True
                self._death_watch.reset()
            case {"reply": _}:
                self._replies += 1
                self._death_watch.reset()
                if self._replies == 1:
                    self.meter.mark_warm()

    def has_died(self) -> bool:
        """Whether the server's log says so, and it has since been silent and idle."""
        self._last_words = self._last_words or self._death_watch.last_words(self.meter.worked_at, ready=self._ready)
        return bool(self._last_words)

    def log(self, data: bytes) -> None:
        """Take in the server's output. It comes by another pipe than the reports, so it has its own dividing lines."""
        self._death_watch.write(data)
        for number, part in enumerate(data.split(NEXT_RUN.encode())):
            self._logging = min(self._logging + bool(number), len(self._logs) - 1)
            self._logs[self._logging].write(part)

    def captures(self, whole: Capture) -> list[Capture]:
        """One for each run that was begun. `whole` tells how the client ended, which is how the last run did."""
        if self._last_words and whole.timed_out:
            whole = replace(whole, timed_out=False, exit_code=1, server_error=f"the server died: {self._last_words}")
        if self._seconds:  # several runs shared the server
            whole = replace(whole, memory=None, gpu_memory=None)
        elif self._replies > 1 and (growth := self.meter.growth):
            whole = replace(whole, memory_growth=growth.host, gpu_memory_growth=whole.gpu_memory and growth.gpu)
        ends = [Capture(exit_code=0, seconds=seconds) for seconds in self._seconds]
        ends.append(replace(whole, seconds=max(0.0, whole.seconds - self.earlier_seconds)))
        ends[0] = replace(ends[0], started_server=True)
        return [
            run.add_to(
                replace(end, server_log=str(log).partition(STOPPING)[0], unread_bytes=end.unread_bytes + log.unread)
            )
            for run, log, end in zip(self._runs, self._logs, ends, strict=False)
        ]
