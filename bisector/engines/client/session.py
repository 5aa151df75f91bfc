"""Runs with a server: start it, wait until it is ready, send the prompts, run the repro, and stop it.

The server's output goes to descriptor 3. There are no time limits here: the worker ends the whole run when it is late.
"""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from . import NEXT_RUN, STOPPING
from .answers import MALFORMED
from .apis import APIS, Json
from .connection import ServerError, fetch
from .reports import report
from .workload import Workload

SERVER_LOG = 3
READY_SECONDS = 10  # for one look at the `ready` path; a server may accept connections long before it answers
DYING_SECONDS = 1  # for a server that dropped a request to finish its backtrace and exit


def run(plan: Json, template: Callable[[str], str] = lambda text: text) -> int:
    """The exit code of the last run."""
    began, server = time.monotonic(), ServerProcess(plan["start"])
    try:
        models = _wait_until_ready(plan, server)
        report(ready=time.monotonic() - began)
        workload = Workload(plan, plan["model"] or (models[0] if models else "default"), template)
        later_seeds = list(plan["later_seeds"])
        while True:
            code = _prompts_and_repro(plan, server, workload)
            try:
                workload.send_extra(plan["extra_prompts"])
            except ServerError:
                return code  # what an oracle adds can fail neither this run nor the next
            if not later_seeds:
                return code
            os.environ["BISECT_SEED"] = str(later_seeds.pop(0))
            os.write(SERVER_LOG, NEXT_RUN.encode())
            report(next_run=True)
    except ServerError as error:
        status = server.status(DYING_SECONDS / 10 if error.http_status else DYING_SECONDS)
        report(error=f"{error}{_describe(status)}", status=status)
        return 1
    finally:
        server.stop()


def _prompts_and_repro(plan: Json, server: "ServerProcess", workload: Workload) -> int:
    workload.send(plan["prompts"])
    began, code = time.monotonic(), 0
    if plan["repro"]:
        code = start(plan["repro"]).wait()
        report(script=time.monotonic() - began)
    code = code if code >= 0 else 128 - code
    # A repro may stop the server itself, and one that failed may be a moment ahead of the crash.
    if server.status(DYING_SECONDS / 10 if code else 0) not in (None, 0, -signal.SIGTERM, 128 + signal.SIGTERM):
        raise ServerError("the server died during the run")
    report(finished=code)
    os.write(SERVER_LOG, STOPPING.encode())
    return code


def start(argv: list[str], **options: Any) -> "subprocess.Popen[bytes]":
    # Through `env`, a missing program gives 127, as in a shell. The smallest images have no `env`.
    return subprocess.Popen([*filter(os.path.exists, ["/usr/bin/env"]), *argv], **options)


class ServerProcess:
    def __init__(self, argv: list[str]) -> None:
        self._process = start(argv, stdout=SERVER_LOG, stderr=SERVER_LOG, process_group=0)

    def stop(self) -> None:
        """Politely at first: a server in a container has to be told by the command that started it."""
        os.write(SERVER_LOG, STOPPING.encode())
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, number)
            self.status(DYING_SECONDS)

    def status(self, seconds: float) -> int | None:
        """How the server ended. A start script that left it running in the background does not count."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        if self._process.returncode == 0:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, 0)
                return None
        return self._process.returncode


def _wait_until_ready(plan: Json, server: ServerProcess) -> list[str] | None:
    """The server's models, where it lists any."""
    started, said = time.monotonic(), False
    while True:
        if status := _readiness(plan["ready"]):
            models = _models(plan) if plan["prompts"] or plan["extra_prompts"] or plan["model"] else None
            # ollama, which has no /health, answers long before its model has been pulled or created.
            if models is None or (status != 404 and plan["api"] != "ollama") or _includes(models, plan["model"]):
                return models
            if not said:
                os.write(
                    SERVER_LOG, f"bisector: waiting for the server to list {plan['model'] or 'a model'}\n".encode()
                )
                said = True
        if server.status(0) is not None:
            raise ServerError("the server exited before it was ready")
        # Late by 3% at most, which a timing can bear, without filling a slow server's log with our requests.
        time.sleep(min(0.5, max(0.005, (time.monotonic() - started) / 33)))


def _readiness(path: str) -> int | None:
    """200 if the server says that it is ready, 404 if it answers but has no /health, and otherwise None."""
    try:
        fetch(quote(path, safe="/?&=%:"), seconds=READY_SECONDS)
    except ServerError as error:
        return 404 if (error.http_status, path) == (404, "/health") else None
    return 200


def _models(plan: Json) -> list[str] | None:
    if listing := APIS[plan["api"]].models:
        path, field, name = listing
        with contextlib.suppress(ServerError, *MALFORMED):
            return [str(model[name]) for model in json.loads(fetch(path))[field] or ()]
    return None


def _includes(models: list[str], wanted: str | None) -> bool:
    return any(wanted is None or model.lower() in (wanted.lower(), f"{wanted.lower()}:latest") for model in models)


def _describe(status: int | None) -> str:
    if status is None:
        return ""
    return f" (exit code {status})" if status >= 0 else f" (signal {-status})"
