"""The two files that set the bot up in a repository."""

from importlib.resources import files
from pathlib import Path

from bisector.drafts.projects import find_project
from bisector.engines.recipes.auto import USUAL

DEFAULTS = """\
# Defaults for `/bisect` comments, read from the default branch. Any field of a job's spec may stand here.

{build}

# What a worker must offer.
# requires: {{gpus: 1}}

# The weights. Scripts find them at $BISECT_MODEL_MAIN.
# models:
#   main: {{hf: HuggingFaceTB/SmolLM2-135M-Instruct}}

# Scripts that a comment can name, as in `/bisect GOOD BAD repro=greedy`.
# repros:
#   greedy: ./scripts/generate.sh --temp 0

# Who is mentioned in the result.
mention: [requester]
"""


def setup_files(root: Path, origin: str | None) -> dict[str, str]:
    """Each file's path below `root`, and its text."""
    sign = next((name for name in ("pyproject.toml", "setup.py", *USUAL) if (root / name).is_file()), None)
    if recipe := find_project("", origin)[0].recipe:
        build = f"# Bisector knows how to build and start this engine.\nrecipe: {recipe}"
    elif sign:
        scripts = zip(("setup", "build"), USUAL.get(sign, ()), strict=False)
        usual = "\n".join(f"{name}: {script}" for name, script in scripts if script) or "recipe: python"
        build = f"# Guessed from {sign}. Check that it builds a clean checkout.\n{usual}"
    else:
        build = "# How to build a clean checkout. Only `setup` may use the network.\n# setup: ./fetch.sh\n# build: make"
    return {
        ".github/bisector.yml": DEFAULTS.format(build=build),
        ".github/workflows/bisect.yml": (files(__package__) / "workflow.yml").read_text(),
    }
