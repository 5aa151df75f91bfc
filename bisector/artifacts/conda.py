"""The versions of a conda package, and an environment for each."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bisector.access import without_credentials
from bisector.artifacts.fetcher import Fetcher
from bisector.engines.host import CUDA_VERSION
from bisector.errors import Fault, Unbuildable
from bisector.execution.folders import remove, walk
from bisector.execution.locks import lock
from bisector.execution.logs import Log
from bisector.execution.processes import Command, execute
from bisector.settings import Environment

PROCESS = Path(__file__).with_name("conda_process.py")
MAX_SECONDS = 3 * 3600


class CondaSettings(Environment):
    conda_url: str = "https://conda.anaconda.org"  # where channels that are given by name are


@dataclass(frozen=True)
class Channel:
    fetcher: Fetcher
    name: str  # or a URL or a path
    cuda_version: str | None = None  # stands in for what the driver says

    def builds(self, package: str) -> list[list[str]]:
        """The version, the build string and the date of each build for this machine, oldest version first."""
        with self.fetcher.folder("conda") as cache:
            return list(self._ask(cache, specs=[package])["builds"])

    def install(self, specs: Sequence[str], prefix: Path, *, cuda: bool) -> None:
        """Large files are hard links into the cache, so an environment takes little time and room."""
        fetcher = self.fetcher
        fetcher.watch.stage("download")
        with fetcher.folder("conda") as cache:
            with lock(cache / "lock", fetcher.watch):
                _drop_altered_packages(cache)
                try:
                    reply = self._ask(cache, specs=specs, prefix=str(prefix), cuda=cuda)
                finally:
                    (cache / "checked").touch()
            fetcher.trim()
        if "unsolvable" in reply:
            raise Unbuildable(f"error: {' and '.join(specs)} cannot be installed here: {reply['unsolvable']}")

    def _ask(self, cache: Path, **request: object) -> dict[str, Any]:
        site, watch = CondaSettings.load().conda_url.rstrip("/"), self.fetcher.watch
        # The packages of other named channels depend on conda-forge's. A URL or a path stands alone, as a mirror does.
        channels = [self.name] if "/" in self.name else [f"{site}/{name}" for name in {self.name: 0, "conda-forge": 0}]
        argv = [sys.executable, "-P", str(PROCESS), json.dumps(request | {"cache": str(cache), "channels": channels})]
        answer, log = bytearray(), Log(kept=500)

        def progress(data: bytes) -> None:
            log.write(data)
            watch.log(data.decode(errors="replace"))

        env = dict(os.environ) | ({CUDA_VERSION: self.cuda_version} if self.cuda_version else {})
        ending = execute(Command(argv, cache, env), [answer.extend, progress], lambda: MAX_SECONDS, watch)
        reply: dict[str, Any] = json.loads(answer) if ending.exit_code == 0 else {"fault": str(log) or "it was stopped"}
        if "fault" in reply:
            raise Fault(without_credentials(f"conda: cannot use {self.name}: {' '.join(reply['fault'].split())}"))
        return reply


def _drop_altered_packages(cache: Path) -> None:
    """A script that wrote into a file of its environment has changed the cache's copy, which is the same file."""
    if (cache / "checked").exists():
        checked = (cache / "checked").stat().st_mtime_ns
        for package in cache.glob("packages/*/"):
            if any(status.st_mtime_ns > checked for _, status in walk(package)):
                remove(package)
