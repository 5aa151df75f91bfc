"""Whole jobs whose bad ref reads well, with no oracle named."""

import sys

import pytest

from bisector.judges import encoder
from support import toy_model
from support.history import Repo, engine, planted
from support.jobs import bisect, notes
from support.needs import require
from support.outputs import HEALTHY, PROMPT


def test_a_fluent_fault_is_found_past_a_rewording_from_a_single_prompt(tmp_path):
    noise = [0, 0.05, 0.05, 0.05, 1.5, 1.5]
    repo = Repo(tmp_path / "repo")
    shas = repo.line([engine(f"exec {sys.executable} -S {toy_model.__file__} {size}") for size in noise])
    prompts = [{"text": "Tell a story.", "temperature": 0}]
    spec = {"repo": str(repo.path), "good": shas[0], "bad": shas[-1], "server": "./engine", "prompts": prompts}
    result = bisect(spec).result
    assert (result.outcome, result.oracle, result.culprit.id) == ("found", "reference", shas[4])
    parting = result.evidence.bad.parting
    assert parting.source == "server"
    assert parting.good_probability > parting.bad_probability


def test_a_rewording_is_not_reproduced_and_a_model_that_cannot_score_is_explained(tmp_path):
    (tmp_path / "weights.bin").write_text("not a format that we load")
    models = {"main": {"path": str(tmp_path / "weights.bin")}}
    before, after = (f"echo '{text}'" for text in HEALTHY[:2])
    spec, _ = planted(tmp_path, before, after, count=4, repro="./engine --prompt 'Why are there tides?'", models=models)
    document = bisect(spec)
    assert document.result.outcome == "not_reproduced"
    assert "GGUF file or a folder of safetensors" in notes(document)["ends_differ"]


@pytest.mark.parametrize("installed", [True, False])
def test_the_topic_check_is_announced_or_said_to_be_missing(tmp_path, monkeypatch, installed):
    if installed:
        require(encoder.has_encoder(), "the torch extra")
    monkeypatch.setattr(encoder, "has_encoder", lambda: installed)
    elsewhere = "Knead the dough for ten minutes, let it rise overnight, and bake the loaf in a hot oven."
    spec, _ = planted(tmp_path, f"echo {HEALTHY[0]}", f"echo {elsewhere}", 4, repro=f"./engine --prompt '{PROMPT}'")
    document = bisect(spec | {"min_failure_rate": 0.5})
    assert document.result.outcome == ("found" if installed else "not_reproduced")
    assert notes(document).keys() & {"topic_check", "topic_not_checked"} == {
        "topic_check" if installed else "topic_not_checked"
    }
    assert (document.result.judge_doubt is not None) == installed
