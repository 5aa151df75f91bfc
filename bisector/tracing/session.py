"""Loads the tracers into runs, and carries the recording from the good run to those that follow on the same worker."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from typing import IO, Any, Literal

from bisector.execution.folders import make_inside, open_inside, read_inside
from bisector.tracing.sites import summarise

MODE, SITES = "BISECT_TRACE", "BISECT_TRACE_SITES"
FOLDER = "trace"  # beside the tree, so it goes when the slot is put back after the run
MAX_RECORDING, MAX_ERRORS = 1 << 30, 256 << 20  # bytes
NO_COMPILER = "llama.cpp's tracer needs a C compiler on the worker: install gcc, as with `apt-get install gcc`"

Mode = Literal["record", "graft", "watch"]


def variables(mode: Mode, sites: str) -> dict[str, str]:
    """What makes a run a traced one. `sites` holds patterns as for file names, with | between them."""
    return {MODE: mode, SITES: sites}


class TraceSession(ExitStack):
    """The recording is held as an open file with no name, so nothing is left of it however the worker ends."""

    _recording: IO[bytes] | None = None

    def prepare(self, slot: Path, seen_as: Path, env: Mapping[str, str]) -> dict[str, str]:
        """The variables to add for a run in `slot`, if `env` asks for a trace."""
        if MODE not in env:
            return {}
        folder, shown = make_inside(slot, FOLDER), seen_as / FOLDER
        (folder / "sitecustomize.py").write_bytes(files(__package__).joinpath("torch_hooks.py").read_bytes())
        if self._recording and env[MODE] != "record":
            self._recording.seek(0)
            with open(folder / "recording", "wb") as copy:
                shutil.copyfileobj(self._recording, copy, 1 << 20)
        first = {"PYTHONPATH": shown}
        if library := _ggml_tracer():
            (folder / "ggml.so").write_bytes(library)
            first["LD_PRELOAD"] = shown / "ggml.so"
        paths = {name: os.pathsep.join(filter(None, [str(path), env.get(name)])) for name, path in first.items()}
        return paths | {"BISECT_TRACE_FOLDER": str(shown), "BISECT_TRACE_LIMIT": str(MAX_RECORDING)}

    def collect(self, slot: Path, env: Mapping[str, str]) -> dict[str, Any] | None:
        """What the run's capture keeps of its trace."""
        if MODE not in env:
            return None
        if env[MODE] == "record":
            self.close()
            descriptor = open_inside(slot, f"{FOLDER}/recording")
            self._recording = None if descriptor is None else self.enter_context(open(descriptor, "rb"))  # noqa: SIM115
        errors = (read_inside(slot, f"{FOLDER}/errors", MAX_ERRORS) or b"").decode(errors="replace")
        return {
            "recorded": os.fstat(self._recording.fileno()).st_size if self._recording else 0,
            "lacks": "" if _ggml_tracer() or sys.platform != "linux" else NO_COMPILER,
            "sites": [site._asdict() for site in summarise(errors)],
        }


@functools.cache
def _ggml_tracer() -> bytes:
    """Empty without a compiler. Only Linux's loader puts a preloaded function in the place of a library's own."""
    if sys.platform != "linux" or not (compiler := shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")):
        return b""
    with tempfile.TemporaryDirectory() as folder:
        source, library = files(__package__).joinpath("ggml.c").read_bytes(), Path(folder, "ggml.so")
        command = [compiler, "-O2", "-shared", "-fPIC", "-x", "c", "-", "-o", str(library), "-ldl", "-lm"]
        return (
            library.read_bytes() if subprocess.run(command, input=source, capture_output=True).returncode == 0 else b""
        )
