"""The reporter's own script or commands, for a program that no recipe starts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from bisector.drafts.lines import Chunk
from bisector.drafts.projects import Project

SHEBANG = "#!/usr/bin/env python3\n"
SHELLS, PYTHONS = ("sh", "bash", "shell", "zsh", "console", ""), ("python", "py", "python3")
VARIABLES = r"(?:[A-Z_]+=\S* +)*"
# In a block of shell, a command is whatever starts with a program's name and is no line of a log.
COMMAND = re.compile(rf"{VARIABLES}(?:\.{{0,2}}/[\w./-]+|(?!error|warning|panic|fatal|info)[a-z][a-z\d_.+-]*)(?: |$)")
# Elsewhere it may be anything, so the program must be known.
KNOWN_PROGRAM = r"\./[\w./-]+|python3?|pytest|bash|sh|make|cargo|go (?:run|test)|npm|npx|node|uv run"
BUILDS = re.compile(
    rf"{VARIABLES}(?:make(?! .*\b(?:test|check|run))|cmake|ninja|meson|\./configure|(?:cargo|go|zig|npm run) build"
    r"|(?:mkdir|cd) (?:-p )?build)\b"
)
# The job chooses the version, so a line that installs or checks one out would defeat it. Others only show the machine.
LEFT_OUT = re.compile(
    r"\b(?:pip3?|pipx|conda|brew|apt|apt-get|npm|cargo|go) (?:install|uninstall|list|show|freeze)|git \w+|--version"
    r"|collect_env|\benv$|^(?:sudo|docker|podman|nvidia-smi|uname|lscpu|ssh|source)\b|^#"
)
# What people import beside a library for models, by the name that installs it. Other names are not guessed at.
PACKAGES = {
    **{name: name for name in ("torch", "numpy", "datasets", "peft", "accelerate", "requests", "pandas", "pytest")},
    "PIL": "pillow",
}


@dataclass(frozen=True)
class Script:
    repro: str
    build: str = ""

    @property
    def is_python(self) -> bool:
        return self.repro.startswith(SHEBANG)

    @property
    def imports(self) -> list[str]:
        return re.findall(r"(?m)^(?:from|import) (\w+)", self.repro) if self.is_python else []

    def with_model(self, name: str) -> "Script | None":
        """Reading the job's copy of the model, as a run in the sandbox can download none. None if it names no such."""
        repro, count = re.subn(rf"([\"']){re.escape(name)}\1", 'os.environ["BISECT_MODEL_MAIN"]', self.repro)
        if not (count and self.is_python) or "__future__" in repro:
            return None
        return Script(repro.replace(SHEBANG, f"{SHEBANG}import os\n", 1), self.build)


def find_script(chunks: Sequence[Chunk], project: Project) -> Script | None:
    """A block of Python, or else the first commands that do more than build."""
    for chunk in chunks:
        is_python = chunk.language in (*PYTHONS, "") and re.match(r"\s*(?:import|from) \w", chunk.text)
        if (is_python or chunk.language in PYTHONS) and not re.search(r"(?m)^\s*(?:Traceback|>>>|File \")", chunk.text):
            return Script(f"{SHEBANG}{chunk.text.strip()}\n")
    build: list[str] = []
    for typed in _typed(chunks, project):
        lines = [
            line for line in typed if not (LEFT_OUT.search(line) or re.fullmatch(f"cd {project.spellings}/?", line))
        ]
        steps = list(takewhile(BUILDS.match, lines))
        build += steps
        if runs := lines[len(steps) :]:
            folders = [step for line in steps for step in re.findall(r"\bcd [\w./-]+", line)]
            return Script("\n".join([*folders, *runs]), "\n".join(build))
    return None


def _typed(chunks: Sequence[Chunk], project: Project) -> Iterator[list[str]]:
    """The commands of each block, and of each span in the prose."""
    known = re.compile(rf"{VARIABLES}(?:(?:{KNOWN_PROGRAM})(?: |$)|{project.spellings} +[a-z-][^=]*$)")
    for chunk in chunks:
        lines = [line.strip() for line in chunk.text.split("\n") if line.strip()]
        if prompted := [line[2:] for line in lines if line.startswith("$ ")]:
            yield prompted
        elif chunk.language is None:
            is_typed = re.search(r"^\./| -|\.py$", chunk.text)
            spans = re.findall("`([^`]+)`", chunk.text) or (lines if is_typed else [])
            yield from ([span] for span in spans if known.match(span) and (" " in span or span.startswith("./")))
        elif chunk.language in SHELLS and not re.search(r"(?i)\blogs?\b|output|version|environment", chunk.heading):
            is_command = COMMAND.match if chunk.language else known.match
            yield list(takewhile(is_command, (line for line in lines if not line.startswith("#"))))
