"""The place where a candidate's scripts run: its folder, its variables, and the runner that starts them."""

import contextlib
import re
import secrets
import shutil
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bisector.capture import Capture
from bisector.errors import Fault
from bisector.execution.context import Watch
from bisector.execution.folders import write_inside
from bisector.execution.meter import Meter
from bisector.execution.processes import Command, Ending, Sink
from bisector.execution.runner import Runner
from bisector.execution.settings import GB

# Below the range from which Linux picks ports for outgoing connections, which could take ours first.
PORTS = range(20_000, 32_000)
FULL_BYTES = 4 << 20  # file systems refuse writes a little before they reach zero
PLAIN_NAMES = {"/tree/": "", "/tree": ".", "/home": "~", "/env": "$VIRTUAL_ENV", "/output": "$BISECT_OUTPUT"}
SHELL = re.compile(r"#!.*\b(ba|da|z)?sh\b")


@dataclass(frozen=True)
class Workspace:
    folder: Path  # holds tree, git, env and home
    seen_as: Path  # its path for scripts: in the sandbox, a copy appears where the original was built
    env: Mapping[str, str]
    runner: Runner

    def with_env(self, variables: Mapping[str, str]) -> "Workspace":
        return replace(self, env={**self.env, **variables})

    def script(self, name: str, text: str, *bash_flags: str) -> list[str]:
        """Save a script, and return the command that runs it from the tree."""
        first = text.partition("\n")[0]
        interpreter = first[2:].strip().split(None, 1) if first.startswith("#!") else []
        # Python imports from beside its script, and shell scripts `cd` there; any other stays out of `git status`.
        if (interpreter and not SHELL.match(first)) or re.search(r"\$\{?0|BASH_SOURCE", text):
            write_inside(self.folder, f"tree/.bisector-{name}", text)
            path = f"./.bisector-{name}"
        else:
            write_inside(self.folder, name, text)
            path = f"../{name}"
        return [*(interpreter or (self.runner.bash(self.env), *bash_flags)), path]

    def execute(
        self,
        argv: Sequence[str],
        sinks: Sequence[Sink],
        limit: Callable[[], float],
        watch: Watch,
        *,
        network: bool = False,
        meter: Meter | None = None,
    ) -> Ending:
        command = Command(argv, self.seen_as / "tree", self.env, meter=meter)
        return self.runner.run(command, sinks, limit, watch, network=network)

    def without_paths(self, capture: Capture) -> Capture:
        """Our folders' paths differ for each candidate, which would read as a difference in output."""
        slot = re.compile(rf"{re.escape(str(self.folder.parent))}/\d+(/tree/(?=[\w.])|/(?:tree|home|env|output)\b|)")

        def plain(text: str) -> str:
            text = text.replace(self.env["TMPDIR"], "$TMPDIR") if self.env.get("TMPDIR") else text
            text = text.replace(self.env["BISECT_CACHE"], "$BISECT_CACHE")
            return slot.sub(lambda found: PLAIN_NAMES.get(found[1], ".."), text)

        return replace(
            capture,
            stdout=plain(capture.stdout),
            stderr=plain(capture.stderr),
            output=capture.output and plain(capture.output),
            server_log=plain(capture.server_log),
            server_error=capture.server_error and plain(capture.server_error),
        )

    def check_disk(self, failure: str) -> None:
        """Raise a Fault if our disk, and not the candidate, is to blame. `failure` is the log of a failed script."""
        usage = shutil.disk_usage(self.folder)
        # A compiler deletes its half-written output, so the disk need not be quite full any more.
        complained = re.search("No space left on device|Disk quota exceeded", failure)
        if usage.free < FULL_BYTES or (complained and usage.free < 2 * GB):
            raise Fault(
                f"the disk that holds {self.folder.parents[2]} is full ({usage.free >> 20} MB free); "
                "free some space, or lower BISECTOR_KEEP_GB"
            )


@contextlib.contextmanager
def free_port() -> Iterator[int]:
    """A free TCP port. Holding the UDP port of the same number keeps other workers from choosing it too."""
    for _ in range(100):
        port = secrets.choice(PORTS)
        with socket.socket(type=socket.SOCK_DGRAM) as claim:
            try:
                claim.bind(("127.0.0.1", port))
                with socket.socket() as trial:
                    trial.bind(("", port))
            except OSError:
                continue
            yield port
            return
    raise Fault(f"no free port between {PORTS.start} and {PORTS.stop}")
