"""The model judge, on the real default model under both back ends."""

import itertools
import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest
from huggingface_hub import snapshot_download

from bisector.capture import Token
from bisector.errors import BadInput, Fault
from bisector.judges import DEFAULT_MODEL, choice, choose_judge, open_judge
from bisector.judges.backends import LENT, MODEL_FILES
from bisector.judges.choice import open_scorer
from bisector.judges.model import PASSAGE_BYTES, ModelJudge, passage_spans
from bisector.judges.scorer_process import _device_and_environment
from bisector.oracles import Endpoints
from bisector.oracles.reference.distance import gap
from bisector.oracles.reference.pair import judge_pair
from support.needs import require
from support.outputs import says
from support.prose import ESSAY, JUMBLE, WORD_SALAD, long_answer

PROMPT = "How does a glacier form?"
AWKWARD = "Ice is 冰 or лёд 🧊, and costs $12.50.\n\n    <|im_end|> ends a turn; \x04 and \ud800 are not text."


@pytest.fixture(scope="module")
def folder():
    try:
        return Path(snapshot_download(DEFAULT_MODEL, allow_patterns=MODEL_FILES, ignore_patterns=["*/*"]))
    except OSError:
        return require(None, f"{DEFAULT_MODEL} from Hugging Face")


@pytest.fixture(scope="module")
def gguf_file(folder):
    require(find_spec("llama_cpp") and find_spec("gguf"), "the llama extra")
    from bisector.judges.gguf_conversion import converted

    return converted(folder)


@pytest.fixture(scope="module")
def on_torch(folder):
    require(find_spec("torch") and find_spec("transformers"), "the torch extra")
    judge = ModelJudge(DEFAULT_MODEL)
    yield judge
    judge.scorer.stop()


@pytest.fixture(scope="module")
def on_llama(gguf_file):
    judge = ModelJudge(str(gguf_file))
    yield judge
    judge.scorer.stop()


@pytest.fixture
def passages_read(on_torch, monkeypatch):
    read, measure = [], on_torch.scorer.measure
    monkeypatch.setattr(on_torch.scorer, "measure", lambda context, text: read.append(text) or measure(context, text))
    return read


def test_the_back_ends_agree_on_every_token(on_torch, on_llama):
    first, second = (judge.scorer.measure(PROMPT + "\n\n", AWKWARD) for judge in (on_torch, on_llama))
    assert first.token == second.token
    assert first.end == second.end
    assert first.end[-1] == len(AWKWARD)
    for name in ("surprise", "entropy", "fit"):
        # The GGUF has 8-bit weights. A wrong conversion is off by several nats.
        difference = np.abs(np.subtract(getattr(first, name), getattr(second, name)))
        assert difference.mean() < 0.2
        assert difference.max() < 1


@pytest.mark.parametrize(("text", "broken"), [(ESSAY[:160], False), (WORD_SALAD, True)], ids=["essay", "word salad"])
def test_the_back_ends_agree_on_verdicts(on_torch, on_llama, text, broken):
    first, second = on_torch.assess(text, PROMPT), on_llama.assess(text, PROMPT)
    assert first.broken == second.broken == broken
    assert first.score == pytest.approx(second.score, abs=0.05)


def test_the_prompt_makes_its_answer_likelier(on_torch):
    answer = "A glacier forms from snow."
    with_prompt, without = (sum(on_torch.scorer.measure(c, answer).surprise) for c in (PROMPT + "\n\n", "\n"))
    assert with_prompt < without - 3


def test_a_collapse_after_4000_tokens_is_found_in_a_few_passages(on_torch, passages_read):
    healthy = long_answer(20_000)
    found = on_torch.assess(healthy + WORD_SALAD)
    assert found.broken
    assert found.span[0] == pytest.approx(len(healthy), abs=40)
    assert len(passages_read) <= 5


def test_the_same_text_is_read_once(on_torch, passages_read):
    assert on_torch.assess(JUMBLE[:40]) is on_torch.assess(JUMBLE[:40])
    assert passages_read == [JUMBLE[:40]]


@pytest.mark.parametrize("text", ["", "Oslo", " " * 20, "\n"])
def test_next_to_nothing_needs_no_model(text):
    judge = ModelJudge("/no/such/model")
    assert not judge.assess(text).broken
    assert judge.scorer.pid is None


@pytest.mark.parametrize("text", ["a" * 901, "冰" * 2000, "🧊\ud800é" * 700])
def test_passages_cover_the_text_within_the_size_limit(text):
    spans = passage_spans(text)
    assert (spans[0][0], spans[-1][1]) == (0, len(text))
    assert all(start < end for (_, end), (start, _) in itertools.pairwise(spans))
    assert all(len(text[start:end].encode("utf-8", "replace")) <= PASSAGE_BYTES for start, end in spans)


def test_a_killed_subprocess_is_started_again(on_llama):
    on_llama.scorer.start()
    first = on_llama.scorer.pid
    os.kill(first, signal.SIGKILL)
    assert not on_llama.assess("The ice melts and feeds a river.").broken
    assert on_llama.scorer.pid != first


def test_the_subprocess_ends_with_its_parent_and_ignores_the_working_folder(gguf_file, tmp_path):
    (tmp_path / "llama_cpp.py").write_text("raise SystemExit('the code under test was imported')")
    program = (
        "import sys; from bisector.judges.scorer_process import ScorerProcess;"
        "scorer = ScorerProcess(sys.argv[1]); scorer.start(); print(scorer.pid, flush=True); input()"
    )
    command = [sys.executable, "-P", "-c", program, gguf_file]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    _, alive = psutil.wait_procs([child], timeout=10)
    assert not alive or child.status() == psutil.STATUS_ZOMBIE


def test_llama_alone_serves_the_default_model(gguf_file, monkeypatch):
    monkeypatch.setenv("BISECTOR_JUDGE_BACKEND", "llama")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    open_judge.cache_clear()
    assert choose_judge(None) == (DEFAULT_MODEL, None)
    scorer = open_judge(DEFAULT_MODEL).scorer
    mapped = {region.path for region in psutil.Process(scorer.pid).memory_maps()}
    scorer.stop()
    assert str(gguf_file.resolve()) in mapped
    assert not any("libtorch" in path for path in mapped)


def test_a_model_that_cannot_be_had_gives_the_text_judge_and_says_why(tmp_path):
    require(choice._has_backend(), "the torch or llama extra")
    name, notice = choose_judge(str(tmp_path / "missing.gguf"))
    assert name == "text"
    assert "missing.gguf could not be loaded: there is no such file" in notice


def test_without_an_extra_the_text_judge_is_the_default(monkeypatch):
    monkeypatch.setattr(choice, "find_spec", lambda _: None)
    assert choose_judge(None) == ("text", None)
    name, notice = choose_judge(DEFAULT_MODEL)
    assert name == "text"
    assert "extra" in notice


def test_a_job_never_falls_back_to_another_judge(tmp_path):
    (tmp_path / "cut.gguf").write_bytes(b"GGUF\x03")
    with pytest.raises(Fault, match=r"cut\.gguf could not be loaded"):
        open_judge(str(tmp_path / "cut.gguf")).assess(ESSAY)


def test_other_architectures_are_not_converted(tmp_path):
    require(find_spec("gguf"), "the llama extra")
    from bisector.judges.gguf_conversion import convert

    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(BadInput, match="SmolLM"):
        convert(tmp_path, tmp_path / "model.gguf")


@pytest.mark.parametrize(
    ("setting", "device", "visible"),
    [("", "cpu", ""), ("1", "cuda", "1"), ("cuda", "cuda", "0"), ("cuda:2", "cuda", "2"), ("GPU-5f", "cuda", "GPU-5f")],
)
def test_the_subprocess_sees_only_the_gpu_set_aside(monkeypatch, setting, device, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    monkeypatch.setenv("BISECTOR_JUDGE_DEVICE", setting)
    chosen, environment = _device_and_environment()
    assert (chosen, environment["CUDA_VISIBLE_DEVICES"]) == (device, visible)


def test_a_lent_gpu_is_the_only_one_that_a_jobs_model_sees(monkeypatch):
    monkeypatch.setenv("BISECTOR_JUDGE_DEVICE", "1")
    seen = [_device_and_environment(lent) for lent in (["GPU-5f"], [])]
    assert [(device, names["CUDA_VISIBLE_DEVICES"]) for device, names in seen] == [(LENT, "GPU-5f"), ("cpu", "")]


@pytest.mark.parametrize("chat", [True, False])
def test_both_back_ends_score_a_wrong_word_far_below_the_best(on_torch, on_llama, chat):
    prompt, answer = (
        ("Name the capital of France.", "The capital of France is") if chat else ("The capital of", "France is")
    )
    for judge in (on_torch, on_llama):
        *_, last = read = judge.scorer.read_answer(prompt, f"{answer} Madrid", chat)
        assert "".join(token["text"] for token in read) == f"{'' if chat else ' '}{answer} Madrid"
        assert last["top"][" Paris"] - last["logprob"] > 3


def test_a_blank_line_stays_two_tokens_where_the_next_token_fits_that(on_llama):
    """The model slightly prefers one token for both line feeds here, but writes only a number after that one."""
    text = (
        "Growing tomatoes is a great way to enjoy fresh, delicious tomatoes in your garden. "
        "Here are some essential things to know about growing tomatoes:\n\n**Step 1"
    )
    read = on_llama.scorer.read_answer("What should a beginner know about growing tomatoes?", text, True)
    assert max(gap(Token(**token)) for token in read) < 3


def test_the_jobs_model_tells_a_fluent_fault_from_the_good_builds_answer(on_torch):
    def score(asked):
        return [[Token(**token) for token in on_torch.scorer.read_answer(*one)] for one in asked]

    good, bad = ([says(f"The capital of France is {city}.")] for city in ("Paris", "Madrid"))
    endpoints = Endpoints(
        good,
        bad,
        ["What is the capital of France?"],
        "",
        open_judge("text").assess,
        ["What is the capital of France?"],
        score=score,
    )
    judged = judge_pair(endpoints)
    assert judged.verdict == "bad"
    assert [judged.parting[name] for name in ("good_token", "bad_token", "source")] == [" Paris", " Madrid", "model"]


def test_a_model_that_does_not_fit_is_refused_before_it_is_loaded(tmp_path):
    require(find_spec("llama_cpp"), "the llama extra")
    for shard in (1, 2):
        with (tmp_path / f"huge-0000{shard}-of-00002.gguf").open("wb") as sparse:
            sparse.truncate(2**40)
    with (
        open_scorer(tmp_path / "huge-00001-of-00002.gguf") as scorer,
        pytest.raises(Fault, match=r"2049\.0 GiB.*smaller"),
    ):
        scorer.read_answer("Why?", "Because.", True)
