"""The tracer for torch. It is copied to `sitecustomize.py` on a traced run's PYTHONPATH, so it imports nothing of ours.

Sites are the first input and the outputs of each module. An error at an input was made by the module that is calling.
"""

from __future__ import annotations

import contextlib
import fnmatch
import hashlib
import importlib.machinery
import importlib.util
import os
import re
import struct
import sys
import threading
from collections import defaultdict, deque
from typing import Any

HEADER = struct.Struct("=QQ176s")  # the step, the bytes of floats that follow, and the site


class Tracer:
    def __init__(self) -> None:
        folder, self.mode = os.environ["BISECT_TRACE_FOLDER"], os.environ["BISECT_TRACE"]
        self.sites = re.compile("|".join(map(fnmatch.translate, os.environ["BISECT_TRACE_SITES"].split("|"))))
        self.room = int(os.environ["BISECT_TRACE_LIMIT"])
        self.recording = os.open(f"{folder}/recording", os.O_RDWR | os.O_APPEND | os.O_CREAT)
        self.errors = os.open(f"{folder}/errors", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self.recorded: dict[tuple[int, bytes], deque[tuple[int, int]]] = defaultdict(deque)
        at = 0
        while self.mode != "record" and len(header := os.pread(self.recording, HEADER.size, at)) == HEADER.size:
            step, size, site = HEADER.unpack(header)
            self.recorded[step, site.rstrip(b"\0")].append((at + HEADER.size, size))
            at += HEADER.size + size
        self.names: dict[int, str] = {}
        self.calling: dict[int, list[Any]] = defaultdict(list)  # for each thread
        self.step, self.steps = 0, -1

    def call(self, module: Any, run: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        calling = self.calling[threading.get_ident()]
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        if not calling:
            self._begin_step(module, given)
        name = self._name(module)
        first = next((key for key, value in given.items() if _is_float(value)), None)
        if calling and first is not None:
            given[first] = self._visit(f"input of {name}", calling[-1], given[first])
        calling.append(module)
        try:
            output = run(module, *(given[place] for place in range(len(args))), **{key: given[key] for key in kwargs})
        finally:
            calling.pop()
        return self._visit_all(f"output of {name}", module, output)

    def _begin_step(self, root: Any, given: dict[Any, Any]) -> None:
        """A step is known by its tokens and those before them, so one that only one run makes upsets nothing."""
        if id(root) not in self.names:
            self.names.update((id(module), name) for name, module in root.named_modules())
        tokens = given.get("input_ids", given.get(0))
        numbers = (
            tokens.flatten().tolist() if tokens is not None and _is_tensor(tokens) and not _is_float(tokens) else []
        )
        chain = repr([self.step if len(numbers) < 2 else 0, numbers]).encode()
        self.step, self.steps = int.from_bytes(hashlib.sha256(chain).digest()[:8], "little"), self.steps + 1

    def _name(self, module: Any) -> str:
        return self.names.get(id(module)) or type(module).__name__

    def _visit_all(self, site: str, module: Any, output: Any) -> Any:
        if _is_float(output):
            return self._visit(site, module, output)
        if type(output) in (tuple, list):
            return type(output)(self._visit(_part(site, place), module, one) for place, one in enumerate(output))
        for place, key in enumerate(list(output)) if isinstance(output, dict) else ():
            output[key] = self._visit(_part(site, place), module, output[key])
        return output

    def _visit(self, site: str, maker: Any, tensor: Any) -> Any:
        if not (_is_float(tensor) and tensor.numel() and self.sites.match(site)):
            return tensor
        torch, key = sys.modules["torch"], site.encode()[:175]
        if self.mode == "record":
            size = 4 * tensor.numel()
            self.room -= HEADER.size + size
            if self.room > 0:
                data = bytearray(size)  # torch's own way to bytes needs NumPy
                torch.frombuffer(data, dtype=torch.float32).copy_(tensor.detach().reshape(-1))
                os.writev(self.recording, [HEADER.pack(self.step, size, key), data])
            return tensor
        waiting = self.recorded.get((self.step, key))
        at, size = waiting.popleft() if waiting else (0, 0)
        if size != 4 * tensor.numel():
            return tensor
        good = torch.frombuffer(bytearray(os.pread(self.recording, size, at)), dtype=torch.float32).view(tensor.shape)
        columns = [self.steps, site, self._name(maker), type(maker).__name__, tensor.device.type]
        columns += _compare(good, tensor.detach().cpu().float())
        os.write(self.errors, ("\t".join(map(str, columns)) + "\n").encode())
        return good.to(tensor.device, tensor.dtype) if self.mode == "graft" else tensor


def _compare(good: Any, own: Any) -> list[float]:
    """The mean relative error of the rows, whether a value is newly not finite, and the largest good value."""
    counts = good.isfinite()
    rows = (-1, good.shape[-1] if good.dim() else 1)
    apart = (own - good).masked_fill(~(counts & own.isfinite()), 0).double().reshape(rows).norm(dim=1)
    good = good.masked_fill(~counts, 0)
    error = (apart / good.double().reshape(rows).norm(dim=1).clamp(min=1e-10)).mean()
    return [float(error), int((counts & ~own.isfinite()).any()), float(good.abs().max())]


def _part(site: str, place: int) -> str:
    return site.replace("output", f"output {place + 1}", 1) if place else site


def _is_tensor(value: Any) -> bool:
    return isinstance(value, sys.modules["torch"].Tensor) and value.device.type != "meta"


def _is_float(value: Any) -> bool:
    return _is_tensor(value) and bool(value.is_floating_point())


class WhenTorchLoads:
    """Importing torch ourselves would cost every Python that the script starts several seconds."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch.nn.modules.module":
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_wrap(module: Any) -> None:
            load(module)
            run, tracer = module.Module.__call__, Tracer()
            module.Module.__call__ = lambda self, *args, **kwargs: tracer.call(self, run, args, kwargs)

        spec.loader.exec_module = load_and_wrap
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, WhenTorchLoads())
    # This file hides the environment's own of the same name, if there is one.
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (hidden := importlib.machinery.PathFinder.find_spec(__name__, others)) and hidden.loader:
        with contextlib.suppress(ImportError):
            hidden.loader.exec_module(importlib.util.module_from_spec(hidden))
