"""Picks the judge for a job and opens it by name, and opens a job's own model as a scorer."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from bisector.errors import Fault
from bisector.judges.assessment import Judge
from bisector.judges.default_model import DEFAULT_MODEL

if TYPE_CHECKING:
    from bisector.judges.scorer_process import ScorerProcess


def choose_judge(setting: str | None) -> tuple[str, str | None]:
    """The name of the judge that a job will keep, given BISECTOR_JUDGE, and a notice if it is not the one wanted."""
    name = (setting or "").strip() or (DEFAULT_MODEL if _has_backend() else "text")
    if name == "text":
        return name, None
    if name.endswith(".gguf") or name.startswith(("~", ".")) or os.path.isdir(name):
        name = os.path.abspath(os.path.expanduser(name))
    if not _has_backend():
        return "text", f"The judge {name} needs the torch or llama extra, so the text judge is used."
    try:
        open_judge(name).assess("If the model can read this, it is ready.")
    except Fault as fault:
        return "text", f"Using the text judge, because {str(fault).rstrip('.')}."
    return name, None


@cache
def open_judge(name: str) -> Judge:
    """Exactly that judge, one for each process. A model is loaded on first use, which raises Fault if it cannot be."""
    if name == "text":
        from bisector.judges.text import TextJudge

        return TextJudge()
    from bisector.judges.model import ModelJudge

    return ModelJudge(name)


@contextmanager
def open_scorer(model: Path | str, gpus: Sequence[str] = ()) -> Iterator["ScorerProcess"]:
    """On the processor the model stays loaded for later calls. A GPU is left empty, as an engine needs it next."""
    if not (find_spec("llama_cpp") if str(model).endswith(".gguf") else _has_backend()):
        raise Fault(f"scoring with {model} needs the {'llama' if str(model).endswith('.gguf') else 'torch'} extra")
    scorer = _scorer(str(model), tuple(gpus))
    try:
        yield scorer
    finally:
        if gpus:
            scorer.stop()


@cache
def _scorer(model: str, gpus: tuple[str, ...]) -> "ScorerProcess":
    from bisector.judges.scorer_process import ScorerProcess

    return ScorerProcess(model, gpus)


def _has_backend() -> bool:
    return any(all(map(find_spec, modules)) for modules in (("torch", "transformers"), ("llama_cpp", "gguf")))
