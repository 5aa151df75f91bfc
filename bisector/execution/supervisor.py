"""A small process that starts scripts for the worker, one at a time, and ends everything that they leave behind.

It adopts orphans (Linux's "subreaper"), so a daemon cannot slip away by forking twice, starting a session or
clearing its environment. Each script comes with a stop pipe, whose other end only the worker holds: when that
closes, because the worker says stop or because it was killed, the script ends.

Run as a file by a bare interpreter, with a socket to the worker as its standard input.
"""

import contextlib
import ctypes
import fcntl
import marshal
import os
import resource
import select
import signal
import socket
import struct
import sys
import time
from typing import Any, NoReturn

NUMBER = struct.Struct("q")  # a request's length; in replies, a process id, then its wait status and its memory
MAX_STREAMS = 8
PR_SET_CHILD_SUBREAPER = 36
FLUSH_SECONDS = 0.2  # for a `tee` that is still writing when its script exits
GRACE_SECONDS = 0.3  # between SIGTERM and SIGKILL, for traps that stop containers and the like
STUCK_SECONDS = 10  # a process that a GPU driver holds may never die


class Script:
    def __init__(self, request: dict[str, Any], streams: list[int], wakeup: int) -> None:
        self.wakeup = wakeup
        self.status: int | None = None
        self.largest = 0  # bytes: the most that any one of its processes has held
        self.pid = os.fork()
        if self.pid == 0:
            _become(request, streams)
        for stream in streams:
            os.close(stream)

    def wait(self, stop_pipe: int) -> None:
        while self._reap() and self.status is None:
            if stop_pipe in self._sleep(None, stop_pipe):
                return
        self._settle(FLUSH_SECONDS)

    def end(self) -> None:
        if sys.platform == "linux" and not self._reap():
            return
        self._signal(signal.SIGTERM)
        self._settle(GRACE_SECONDS)
        deadline = time.monotonic() + STUCK_SECONDS
        self._signal(signal.SIGKILL)
        while not self._settle(0.02) and time.monotonic() < deadline:
            self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.pid, number)
        for pid in descendants(os.getpid()):
            with contextlib.suppress(OSError):
                os.kill(pid, number)

    def _settle(self, seconds: float) -> bool:
        """Whether every process has gone within `seconds`."""
        deadline = time.monotonic() + seconds
        while self._reap():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self._sleep(left)
        return True

    def _reap(self) -> bool:
        """Collect the dead, and say whether any child lives."""
        try:
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                self.largest = max(self.largest, ended[2].ru_maxrss * (1024 if sys.platform == "linux" else 1))
                if ended[0] == self.pid:
                    self.status = ended[1]
        except ChildProcessError:
            return False
        return True

    def _sleep(self, seconds: float | None, *others: int) -> list[int]:
        ready = select.select([self.wakeup, *others], [], [], seconds)[0]
        if self.wakeup in ready:
            os.read(self.wakeup, 4096)
        return ready


def descendants(root: int) -> dict[int, list[bytes]]:
    """Each process under `root`, with the fields of its /proc/PID/stat that follow the name."""
    children: dict[int, dict[int, list[bytes]]] = {}
    for name in os.listdir("/proc") if sys.platform == "linux" else ():
        if name.isdigit():
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                fields = file.read().rpartition(b")")[2].split()
                children.setdefault(int(fields[1]), {})[int(name)] = fields
    found, pending = {}, [root]
    while pending:
        found.update(generation := children.pop(pending.pop(), {}))
        pending += generation
    return found


def _become(request: dict[str, Any], streams: list[int]) -> NoReturn:
    code = 126
    try:
        os.setsid()
        # Python ignores some signals, and `nohup` others; a script expects the defaults.
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crashing engine would dump its whole model, every run
        sources = [os.open(os.devnull, os.O_RDONLY), *streams]
        for target, source in enumerate([fcntl.fcntl(source, fcntl.F_DUPFD_CLOEXEC, 32) for source in sources]):
            os.dup2(source, target)
        os.chdir(request["cwd"])
        os.execvpe(request["argv"][0], request["argv"], request["env"])
    except OSError as error:
        code = 127 if isinstance(error, FileNotFoundError) else 126
        os.write(2, f"{request['argv'][0]}: {error.strerror}\n".encode(errors="replace"))
    finally:
        os._exit(code)


def main() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    wakeup, alarm = os.pipe()
    os.set_blocking(alarm, False)
    signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
    # A service manager sends SIGTERM to all; we stay until the worker closes the stop pipe.
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    channel = socket.socket(fileno=0)
    while True:
        header, descriptors, _, _ = socket.recv_fds(channel, NUMBER.size, MAX_STREAMS)
        if not header:
            return
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        stop_pipe, *streams = descriptors
        request = marshal.loads(channel.recv(NUMBER.unpack(header)[0], socket.MSG_WAITALL))
        script = Script(request, streams, wakeup)
        try:
            channel.sendall(NUMBER.pack(script.pid))
            script.wait(stop_pipe)
        finally:
            script.end()
        os.close(stop_pipe)
        status = signal.SIGKILL if script.status is None else script.status
        channel.sendall(NUMBER.pack(status) + NUMBER.pack(script.largest))


if __name__ == "__main__":
    main()
