"""Run one command to its end, or to its time limit, and leave no process behind."""

import atexit
import contextlib
import marshal
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bisector.errors import Fault
from bisector.execution.context import Watch
from bisector.execution.meter import Meter

SUPERVISOR = Path(__file__).with_name("supervisor.py")
NUMBER_SIZE = 8  # see supervisor.NUMBER
TICK = 0.05  # seconds between looks at the clock and the stop flag; output and exits wake us at once
CHUNK = 1 << 16  # a pipe's capacity

Sink = Callable[[bytes], None]


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    descriptors: Sequence[int] = ()  # numbered on from those that we read
    meter: Meter | None = None


@dataclass(frozen=True)
class Ending:
    exit_code: int | None
    signal: int | None
    seconds: float
    timed_out: bool = False
    excess: str | None = None  # the limit that it was stopped for


class Supervisor:
    """Our end of a supervisor.py. Starting one takes as long as a quick run, so idle ones are kept."""

    def __init__(self) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", str(SUPERVISOR)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={name: value for name, value in os.environ.items() if name.startswith(("LD_", "LC_", "LANG"))},
                start_new_session=True,  # Ctrl-C is for the worker to act on
            )

    def start(self, command: Command, descriptors: list[int]) -> int:
        request = marshal.dumps({"argv": list(command.argv), "cwd": str(command.cwd), "env": dict(command.env)})
        socket.send_fds(self.channel, [len(request).to_bytes(NUMBER_SIZE, sys.byteorder)], descriptors)
        self.channel.sendall(request)
        return self.receive()

    def receive(self) -> int:
        reply = self.channel.recv(NUMBER_SIZE, socket.MSG_WAITALL)
        if len(reply) < NUMBER_SIZE:
            raise Fault("the process that watches over scripts was killed")
        return int.from_bytes(reply, sys.byteorder)

    def close(self) -> None:
        """Returns once its script, if any, has ended."""
        self.channel.close()
        self.process.wait()


_idle: list[Supervisor] = []


def _take_supervisor() -> Supervisor:
    with contextlib.suppress(IndexError):
        while (supervisor := _idle.pop()).process.poll() is not None:
            supervisor.close()
        return supervisor
    return Supervisor()


@atexit.register
def _close_supervisors() -> None:
    while _idle:
        _idle.pop().close()


def _forget_supervisors() -> None:
    """A forked worker must not share its parent's."""
    while _idle:
        supervisor = _idle.pop()
        supervisor.channel.close()
        supervisor.process.returncode = 0


os.register_at_fork(after_in_child=_forget_supervisors)


def execute(
    command: Command,
    sinks: Sequence[Sink],
    limit: Callable[[], float],
    watch: Watch,
    excess: Callable[[int], str | None] = lambda pid: None,
) -> Ending:
    """`sinks` take what is written to descriptors 1, 2 and so on. `excess` may name a reason to stop the process."""
    watch.check()
    supervisor, pid = _take_supervisor(), None
    try:
        with contextlib.ExitStack() as stack:
            selector = stack.enter_context(selectors.PollSelector())
            stop_pipe = stack.enter_context(contextlib.ExitStack())
            with contextlib.ExitStack() as lent:
                descriptors = [_pipe(lent, stop_pipe)[0]]
                for sink in sinks:
                    ours, theirs = _pipe(stack, lent)
                    os.set_blocking(ours, False)
                    selector.register(ours, selectors.EVENT_READ, sink)
                    descriptors.append(theirs)
                pid = supervisor.start(command, [*descriptors, *command.descriptors])
            selector.register(supervisor.channel, selectors.EVENT_READ)
            started, timed_out, reason = time.monotonic(), False, None
            if meter := command.meter:
                meter.attach(supervisor.process.pid)
            while _pump(selector):
                watch.check()
                if meter:
                    meter.tick()
                if not (timed_out or reason):
                    timed_out, reason = time.monotonic() - started > limit(), excess(pid)
                    if timed_out or reason:
                        stop_pipe.close()
            seconds, code = time.monotonic() - started, os.waitstatus_to_exitcode(supervisor.receive())
            largest_process = supervisor.receive()
            if meter:
                meter.finish(largest_process)
            _drain(selector)
    except BaseException:
        supervisor.close()
        if pid and supervisor.process.returncode < 0:
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
        raise
    _idle.append(supervisor)
    watch.check()
    if timed_out:
        return Ending(None, None, seconds, timed_out=True)
    if reason:
        return Ending(None, signal.SIGKILL.value, seconds, excess=reason)
    return Ending(code, None, seconds) if code >= 0 else Ending(None, -code, seconds)


def _pipe(reader_owner: contextlib.ExitStack, writer_owner: contextlib.ExitStack) -> tuple[int, int]:
    reader, writer = os.pipe()
    reader_owner.callback(os.close, reader)
    writer_owner.callback(os.close, writer)
    return reader, writer


def _pump(selector: selectors.BaseSelector) -> bool:
    """Move some output, and say whether the command is still running."""
    running = True
    for key, _ in selector.select(TICK):
        if key.data is None:
            running = False
        elif data := os.read(key.fd, CHUNK):
            key.data(data)
        else:
            selector.unregister(key.fd)
    return running


def _drain(selector: selectors.BaseSelector) -> None:
    """Take what is in the pipes without waiting for their end, which a process beyond our reach could hold off."""
    for key in selector.get_map().values():
        if key.data:
            with contextlib.suppress(BlockingIOError):
                key.data(os.read(key.fd, 16 * CHUNK))  # the most that a script can grow a pipe to
