"""Measure how often the comparison with the good build blames a healthy answer.

usage: rewordings.py [FILE.jsonl]      rows with `text`, `prompt` and `label`; default: the texts in data/

Each healthy answer is compared with one other, which stands for the good build's. Where there is no other answer to
its prompt, an answer of the same kind to another prompt is used, which is harsher than any real job.
"""

import json
import sys
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

from samples import written_answers
from sources import DATA

from bisector.judges.encoder import nearness
from bisector.oracles.structure import losses
from bisector.output.passage import Passage


def pairs_among(groups):
    for (prompt, _), texts in groups.items():
        texts = list(dict.fromkeys(texts))
        if len(texts) > 1:
            yield from ((prompt, texts[place - 1], text) for place, text in enumerate(texts))


def report(title, pairs, *, show=True):
    blamed, total = Counter(), 0
    for prompt, good, text in pairs:
        total += 1
        if found := losses([[Passage(good, prompt)]], [Passage(text, prompt)], nearness):
            blamed[found[0].kind] += 1
            if show:
                print(f"  {found[0].reason} {text[:200]!r}", file=sys.stderr)
    print(f"{title}: {blamed.total()} of {total} blamed {dict(blamed)}")


def main(file=None):
    lines = Path(file or DATA / "generated.jsonl").read_text(encoding="utf-8").split("\n")
    same_prompt, same_kind = defaultdict(list), defaultdict(list)
    for row in map(json.loads, filter(None, lines)):
        if row["label"] == "good":
            same_prompt[row["prompt"], ""].append(row["text"])
            same_kind[None, row["kind"]].append(row["text"])
    report("answers to the same prompt", pairs_among(same_prompt))
    report("answers to other prompts", pairs_among(same_kind))
    # These are meant to be blamed: each answer is given in place of the answer to the prompt before it.
    firsts = [(prompt, texts[0]) for (prompt, _), texts in same_prompt.items()]
    report("off-topic answers", ((*before, text) for before, (_, text) in pairwise(firsts)), show=False)
    if not file:
        awkward = defaultdict(list)
        for sample in (*written_answers(), *written_answers("more_answers")):
            awkward[None, sample.source].append(sample.text)
        report("awkward answers to other prompts", pairs_among(awkward))


if __name__ == "__main__":
    main(*sys.argv[1:])
