"""Run git through GitPython, apart from the caller's configuration, with no prompt, and stoppably."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import cast

from bisector.access import without_credentials
from bisector.errors import Fault, Interrupted

os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # a missing git gets our own message, not an ImportError
from git import Git, GitCommandNotFound

# Set when we are started from a hook or an alias; they would point every command at the user's repository.
INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_NAMESPACE")
ALWAYS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_ALLOW_PROTOCOL": "file",
    "GIT_LFS_SKIP_SMUDGE": "1",
    "LC_ALL": "C",  # we read its complaints
    "GIT_NO_LAZY_FETCH": "1",
}
ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class GitError(Fault):
    def __init__(self, status: int, stderr: str) -> None:
        lines = [line.strip() for line in without_credentials(stderr).splitlines() if line.strip()]
        complaints = [line for line in lines if line.startswith(("fatal:", "error:", "ssh:"))] or lines[-1:]
        self.status, self.stderr = status, stderr
        self.cause = "; ".join(line.split(": ", 1)[-1].rstrip(".") for line in complaints[:2]) or f"exit {status}"
        super().__init__(f"git failed: {self.cause}")


def git(
    folder: Path,
    *args: str,
    input: str = "",
    env: Mapping[str, str] = ISOLATED,
    stop: threading.Event | None = None,
    strict: bool = False,
) -> str:
    """Standard output. Bytes that are not UTF-8 survive as surrogates, so a diff can be fed back in.

    With `strict`, an error that git reports counts even if it then exits 0.
    """
    unset = [f"-u{name}" for name in INHERITED if name in os.environ]
    options = ["-C", str(folder.absolute()), "-c", "core.quotePath=false"]
    command = [*(["env", *unset] if unset else []), "git", *options, *args]
    # The input is a file, because `communicate` cannot go on writing to a pipe after a time-out.
    with tempfile.TemporaryFile(buffering=0) as stdin:
        os.pwrite(stdin.fileno(), input.encode(errors="surrogateescape"), 0)
        try:
            # A session of its own has no terminal for ssh to ask a password on, and can be ended as a whole.
            running = Git("/").execute(
                command, as_process=True, istream=stdin, env=ALWAYS | dict(env), start_new_session=True
            )
        except GitCommandNotFound:
            raise Fault("git is not installed; install it and try again") from None
    with cast("subprocess.Popen[bytes]", running.proc) as process:
        try:
            out, err = _collect(process, stop)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)  # git removes its lock files on this signal
            raise
    if process.returncode or (strict and b"error: " in err):
        raise GitError(process.returncode, err.decode(errors="replace"))
    return out.decode(errors="surrogateescape")


def readable(text: str) -> str:
    """Git's output as text that can be stored and shown."""
    return text.encode(errors="surrogateescape").decode(errors="replace").replace("\0", "")


def _collect(process: subprocess.Popen[bytes], stop: threading.Event | None) -> tuple[bytes, bytes]:
    while not (stop and stop.is_set()):
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=0.2)
    raise Interrupted("stopped while waiting for git")
