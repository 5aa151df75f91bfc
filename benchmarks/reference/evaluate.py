"""Prints how many faults each level of evidence finds, and how many harmless changes it blames.

usage: python benchmarks/reference/evaluate.py FOLDER [MODEL]...

Each change stands as the bad ref of a job whose good ref is the unchanged model, and the oracle learns as in any job.
"""

import json
import sys
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path

from score import readings

from bisector.capture import Capture, Token
from bisector.judges import encoder, open_judge
from bisector.oracles import Endpoints, Wanted, learn
from bisector.oracles.reference.measures import read_differently
from bisector.spec import OracleSpec

TOP_K = 5  # as in most of vLLM's own tests
assess = cache(open_judge("text").assess)


@cache
def nearness_of(text, others):
    return encoder.nearness(text, others)


def nearness(text, others):
    """The check of an answer's topic, which a job has with the torch extra."""
    return nearness_of(text, tuple(others))


def runs_in(files, *, sampled):
    runs = (run for file in files for run in json.loads(file.read_text())["runs"] if run["sampled"] == sampled)
    return [Capture.from_json({name: run.get(name, ()) for name in ("replies", "extra_replies")}) for run in runs]


def without_logprobs(run):
    own, extra = (tuple(replace(reply, tokens=()) for reply in side) for side in (run.replies, run.extra_replies))
    return replace(run, replies=own, extra_replies=extra)


def is_blamed(kind, good, bad, *, sampled, **evidence):
    """Greedy runs repeat themselves. There is one sampled run of a change, which has to stand for all."""
    prompts = [reply.prompt for reply in bad.replies]
    good = good if sampled else [replace(good[0]) for _ in range(3)]
    endpoints = Endpoints(
        good, [bad] * 6, prompts, "", assess, () if sampled else prompts, nearness=nearness, **evidence
    )
    oracle = learn(OracleSpec(kind=kind), endpoints)
    assert not isinstance(oracle, Wanted)
    return oracle.judge(bad).verdict == "bad" and oracle.judge(good[0]).verdict == "good"


def fails_top_k(good, bad):
    """vLLM's check_logprobs_close: at the first differing token, each build's must be among the other's likeliest."""
    for expected, actual in zip(good.replies, bad.replies, strict=True):
        pairs = zip(expected.tokens, actual.tokens, strict=False)
        for one, other in [pair for pair in pairs if pair[0].text != pair[1].text][:1]:
            tops = [sorted(token.top, key=token.top.get, reverse=True)[:TOP_K] for token in (one, other)]
            if one.text not in tops[1] or other.text not in tops[0]:
                return True
    return False


def verdicts(good, bad, scored, *, sampled):
    def score(asked):
        """Each answer was read only in the way that it was written, and the oracle takes the way that has readings."""
        return [[Token(**token) for token in scored[prompt, text]] if chat else [] for prompt, text, chat in asked]

    plain = [without_logprobs(run) for run in good], without_logprobs(bad)
    yield "reference: server's log-probabilities", is_blamed("reference", good, bad, sampled=sampled)
    if all((reply.prompt, reply.text.strip()) in scored for run in (*good, bad) for reply in run.replies):
        yield "reference: the job's model", is_blamed("reference", *plain, sampled=sampled, score=score)
    yield "reference: texts alone", is_blamed("reference", *plain, sampled=sampled)
    yield "auto, with log-probabilities", is_blamed("auto", good, bad, sampled=sampled)
    yield "coherence", is_blamed("coherence", good, bad, sampled=sampled)
    if not sampled:
        yield "same-output", good[0].replies != bad.replies
        yield f"vLLM's top-{TOP_K} test", fails_top_k(good[0], bad)


def cases(folder, *, sampled):
    """Each change beside the unchanged model, and each build of llama.cpp beside every earlier one."""
    good = runs_in(sorted(folder.glob("good *.json")), sampled=sampled)
    for file in sorted([*folder.glob("fault *.json"), *folder.glob("harmless *.json")]):
        label, _, change = file.stem.partition(" ")
        yield from ((label, change, good, bad) for bad in runs_in([file], sampled=sampled))
    for old, new in combinations(sorted(folder.glob("build *.json")), 2):
        for bad in runs_in([new], sampled=sampled):
            (good,) = runs_in([old], sampled=sampled)
            # A job with eight greedy prompts sends its own only where the builds read them differently.
            if not any(map(read_differently, good.replies, bad.replies)):
                good, bad = (replace(run, extra_replies=()) for run in (good, bad))
            yield "harmless", f"{old.stem} to {new.stem}", [good], bad


def report(folder, *, sampled):
    scored, rows = readings(folder / "scored.jsonl"), defaultdict(lambda: {"fault": {}, "harmless": {}})
    for label, change, good, bad in cases(folder, sampled=sampled):
        for row, blamed in verdicts(good, bad, scored, sampled=sampled):
            rows[row][label][change] = blamed
    print(f"\n{folder.name}, {'sampled' if sampled else 'greedy'}" * bool(rows))
    for row, found in rows.items():
        faults, harmless = found["fault"], found["harmless"]
        print(f"  {row:40} found {sum(faults.values())} of {len(faults)}", end="")
        print(f", blamed {sum(harmless.values())} of {len(harmless)}")
        if row.startswith(("reference", "auto")):
            missed = [change for change, blamed in faults.items() if not blamed and "texts" not in row]
            for change in missed + [change for change, blamed in harmless.items() if blamed]:
                print(f"      {'missed' if change in faults else 'blamed'}: {change}")


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for folder in [root / name for name in sys.argv[2:]] or sorted(root.iterdir()):
        for sampled in (False, True):
            report(folder, sampled=sampled)
