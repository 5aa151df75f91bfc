"""How often whole jobs blame noise for speed or memory, how small a slowdown they find, and two real regressions.

python benchmarks/symptoms.py same [JOBS]          both ends are one program; every second job has a core kept busy
python benchmarks/symptoms.py slower [JOBS]        30% slower, with no oracle; every second job has a core kept busy
python benchmarks/symptoms.py slightly [JOBS]      5% slower, with `oracle: speed`; for an idle machine
python benchmarks/symptoms.py json MODEL           conda-forge's llama.cpp stops giving JSON; MODEL is a GGUF file
python benchmarks/symptoms.py memory MODEL         conda-forge's llama.cpp needs more memory

After JOBS, `idle` or `busy` has all of them run in that way. The variable PROGRAM is `awk` or `chain`.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from prebuilt import search

from support.history import planted

COMMITS = 16
# Each computes, and does not sleep, so that a busy machine slows it as it would an engine. Each has its steps for a
# tenth of a second. On a virtual machine, awk's time swings by 40% as other guests share its core. Each step of the
# chain waits for the last, so that one hardly notices them.
PROGRAMS = {
    "awk": ("awk 'BEGIN {{ for (i = 0; i < {steps}; i++) sum += i * i }}'", 3_000_000),
    "chain": ("{folder}/chain {steps}", 80_000_000),
}
CHAIN = """#include <stdlib.h>
int main(int c, char **v) { unsigned long x = 1; for (long i = atol(v[1]); i; i--) x = x * x + 1; return x == 0; }"""
SAYS = "echo 'The moon pulls on the oceans, and the water gathers in two bulges that move around the planet.'"
PLANTED = {"same": (0, "auto", True), "slower": (0.3, "auto", True), "slightly": (0.05, "speed", False)}
QUESTION = "Why is the sky blue?"
JSON_MODE = {
    "messages": [{"role": "user", "content": QUESTION}],
    "response_format": {"type": "json_object"},
    "max_tokens": 24,
    "temperature": 0,
}
REAL = {
    "json": {"prompts": [{"request": JSON_MODE}]},
    "memory": {"prompts": [{"text": QUESTION, "max_tokens": 4, "repeat": 2}], "oracle": "memory"},
}


@contextmanager
def busy_core():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def one_job(folder, name, at):
    slowdown, oracle, _ = PLANTED[name]
    command, steps = PROGRAMS[os.environ.get("PROGRAM", "awk")]
    steps *= 2 if name == "slower" else 1  # with no oracle named, a slowdown must also come to 25 ms
    subprocess.run(["cc", "-O1", "-xc", "-", "-o", folder / "chain"], input=CHAIN, text=True, check=True)
    before, after = (f"{command.format(folder=folder, steps=int(steps * by))}\n{SAYS}" for by in (1, 1 + slowdown))
    spec, culprit = planted(folder, before, after, COMMITS, at=at, oracle=oracle)
    job = search(spec, BISECTOR_HOME=str(folder / "home"), BISECTOR_JUDGE="text")
    outcome, named = job["result"]["outcome"], job["result"]["culprit"]
    if named:
        outcome = "right" if slowdown and named["id"] == culprit else "wrong culprit"
    return outcome, f"{job['cost']['runs']} runs. {job['result']['summary']}"


def many_jobs(name, jobs="200", only=""):
    places, outcomes = random.Random(0), Counter()
    for number in range(int(jobs)):
        is_busy, start = only == "busy" or (PLANTED[name][2] and number % 2 and not only), time.monotonic()
        with tempfile.TemporaryDirectory() as folder, busy_core() if is_busy else nullcontext():
            outcome, told = one_job(Path(folder), name, places.randrange(1, COMMITS))
        outcomes[outcome] += 1
        print(
            f"{number + 1}: {outcome}, {time.monotonic() - start:.0f} s{', busy' if is_busy else ''}, {told}",
            flush=True,
        )
    print(f"{name}, of {jobs} jobs:", dict(outcomes))


def real(name, model):
    spec = {"conda": "llama.cpp", "recipe": {"kind": "llama.cpp", "args": "-t 1"}, "good": "7700", "bad": "9222"}
    job = search(spec | REAL[name] | {"models": {"main": {"path": os.path.abspath(model)}}})
    print(job["result"]["summary"], job["cost"])
    for row in job["progress"]["observed"]:
        print(f"  {row['name']}: {row['good']}, {row['bad']}")


if __name__ == "__main__":
    (real if sys.argv[1] in REAL else many_jobs)(*sys.argv[1:])
