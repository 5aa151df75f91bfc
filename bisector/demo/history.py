"""Replay an engine's history over the folder of the same name, as a git repository."""

import os
import re
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bisector.errors import Fault

HERE = Path(__file__).parent
AUTHOR, EMAIL = "Bisector demo", "demo@bisector.invalid"
# Fixed dates give everyone the same commit ids.
FIRST_DATE = datetime(2025, 1, 6, 9, tzinfo=UTC)
BETWEEN_COMMITS = timedelta(hours=31)


def make_repository(folder: Path, *, fluent: bool = False, engine: str = "tinyllm") -> str:
    """Create the repository in `folder`, which must not exist. Returns the commit with the fault asked for."""
    shutil.copytree(HERE / engine, folder / engine, ignore=shutil.ignore_patterns("__pycache__"))
    repository = _Repository(folder)
    repository.git("init", "--initial-branch=main")
    repository.commit("Run Llama-style models")
    planted = ""
    script = (HERE / f"{engine}.txt").read_text(encoding="utf-8")
    for verb, subject, body in re.findall(r"^([a-z]+) (.+)\n((?:.+\n)*)", script, re.MULTILINE):
        repository.apply(verb, subject, body)
        if verb == ("fluent" if fluent else "planted"):
            planted = repository.git("rev-parse", "HEAD")
    return planted


class _Repository:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.date = FIRST_DATE

    def apply(self, verb: str, subject: str, body: str) -> None:
        match verb:
            case "commit" | "planted" | "fluent":
                self.change(body)
                self.commit(subject)
            case "merge":
                self.git("merge", "--no-ff", "--no-edit", subject)
            case "branch":
                self.git("checkout", "-b", subject)
            case "switch":
                self.git("checkout", subject)
            case _:
                self.git(verb, subject)

    def change(self, body: str) -> None:
        for verb, subject, diff in re.findall(r"^(file|move) (.+)\n((?:[-+ ].*\n)*)", body, re.MULTILINE):
            if verb == "move":
                self.git("mv", *subject.split())
            else:
                _edit(self.folder / subject, diff)

    def commit(self, title: str) -> None:
        self.git("add", "--all")
        self.git("commit", "--message", title)
        self.date += BETWEEN_COMMITS

    def git(self, *arguments: str) -> str:
        # The user's hooks, signing key and ignore rules have no place in this repository.
        env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            env |= {f"GIT_{role}_NAME": AUTHOR, f"GIT_{role}_EMAIL": EMAIL, f"GIT_{role}_DATE": self.date.isoformat()}
        try:
            done = subprocess.run(["git", *arguments], cwd=self.folder, env=env, capture_output=True, text=True)
        except FileNotFoundError:
            raise Fault("the demo needs git, which is not on the PATH") from None
        if done.returncode:
            raise Fault(f"cannot make the demo's repository: git {arguments[0]}: {done.stderr or done.stdout}".strip())
        return done.stdout.strip()


def _edit(path: Path, diff: str) -> None:
    lines = diff.splitlines(keepends=True)
    old = "".join(line[1:] for line in lines if line[0] != "+")
    new = "".join(line[1:] for line in lines if line[0] != "-")
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    if old and text.count(old) != 1:
        raise ValueError(f"{path.name} must hold these lines exactly once:\n{old}")
    path.parent.mkdir(exist_ok=True)
    path.write_text(text.replace(old, new) if old else text + new, encoding="utf-8")
