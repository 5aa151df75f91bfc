"""Measures the memory that a run's processes hold, on the host and on GPUs, and whether they are working."""

import contextlib
import functools
import os
import time
from dataclasses import dataclass

import pynvml

from bisector.execution.supervisor import descendants

STATE, USER_TICKS, SYSTEM_TICKS = 0, 11, 12  # places in /proc/PID/stat, counted from the field after the name
PAUSE = 0.1  # seconds between samples, at least
PAUSE_PER_SECOND_SPENT = 50  # so that measuring takes about 2% of a core, and hardly disturbs what is timed
WORKING = 0.1  # of a core; polling a server for its readiness takes less


@dataclass(frozen=True)
class Held:
    """Bytes."""

    host: int = 0
    gpu: int = 0

    def most(self, other: "Held") -> "Held":
        return Held(max(self.host, other.host), max(self.gpu, other.gpu))


class Meter:
    def __init__(self, ours: str = "") -> None:
        """A process whose command line holds `ours` is Bisector's own helper, and its memory is not the engine's."""
        self._ours = ours.encode()
        self.peak = Held()
        self.worked_at = time.monotonic()  # when the processes last computed, or waited for a disk
        self._root: int | None = None
        self._due = self._sampled_at = self.worked_at
        self._ticks = 0
        self._warm: Held | None = None
        self._peak_when_warm = Held()

    def attach(self, root: int) -> None:
        """Measure all the processes under `root`."""
        self._root, self._due = root, time.monotonic() + PAUSE

    def tick(self) -> None:
        if time.monotonic() >= self._due:
            spent = time.thread_time()
            self._sample()
            self._due = time.monotonic() + max(PAUSE, PAUSE_PER_SECOND_SPENT * (time.thread_time() - spent))

    def finish(self, largest_process: int) -> None:
        """The kernel knows the peak of each single process, which samples may have fallen on both sides of."""
        self._root, self.peak = None, self.peak.most(Held(largest_process))

    def mark_warm(self) -> None:
        """The engine has loaded and has answered once, so whatever it takes from now on is growth."""
        self._warm = self._peak_when_warm = self._sample()

    @property
    def growth(self) -> Held | None:
        warm, peak = self._warm, self._peak_when_warm
        return Held(peak.host - warm.host, peak.gpu - warm.gpu) if warm and warm.host else None

    def _sample(self) -> Held:
        processes, now = descendants(self._root) if self._root else {}, time.monotonic()
        sizes = [_resident(pid) for pid in processes if not (self._ours and self._ours in _command(pid))]
        # Processes mostly map the same files, such as the model, so those count once.
        host = sum(own for own, _ in sizes) + max((mapped for _, mapped in sizes), default=0)
        held = Held(host, sum(size for pid, size in _on_gpus() if pid in processes))
        self.peak, self._peak_when_warm = self.peak.most(held), self._peak_when_warm.most(held)

        ticks = sum(int(fields[USER_TICKS]) + int(fields[SYSTEM_TICKS]) for fields in processes.values())
        computed = (ticks - self._ticks - 1) / os.sysconf("SC_CLK_TCK") > WORKING * (now - self._sampled_at)
        if computed or any(fields[STATE] == b"D" for fields in processes.values()):
            self.worked_at = now
        self._ticks, self._sampled_at = ticks, now
        return held


def _command(pid: int) -> bytes:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        return file.read()
    return b""


def _resident(pid: int) -> tuple[int, int]:
    """The bytes in memory that are a process's own, and those of the files and shared memory that it maps."""
    with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/status", "rb") as lines:
        own, files, shared = (int(line.split()[1]) << 10 for line in lines if line.startswith(b"Rss"))
        return own, files + shared
    return 0, 0


def _on_gpus() -> list[tuple[int, int]]:
    """Each process that NVIDIA's driver lists, with its bytes. Vulkan's are listed as graphics processes."""
    found: list[tuple[int, int]] = []
    for card in _cards(os.getpid()):
        with contextlib.suppress(pynvml.NVMLError):
            listed = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
            listed += pynvml.nvmlDeviceGetGraphicsRunningProcesses(card)
            found += {one.pid: one.usedGpuMemory or 0 for one in listed}.items()
    return found


@functools.cache
def _cards(pid: int) -> list[object]:
    """For each worker process anew, as handles do not survive a fork."""
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    return []
