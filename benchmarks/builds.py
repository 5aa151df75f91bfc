"""What builds cost: against `git bisect run`, for a second job, and under a script that never stops printing.

usage: python benchmarks/builds.py [speed] [flood] [overhead] [--sandbox] [--sources N] [--commits N] [--functions N]
"""

import argparse
import json
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from overhead import provisional_seconds

from bisector.builds import Builder, Job, Layout, Watch
from bisector.spec import parse_spec

BUILD = f"make -s -j{os.cpu_count()}"
MAKEFILE = """CFLAGS = -O2 -I$(CURDIR)/include
engine: $(patsubst %.c,%.o,$(wildcard src/*.c))
\t$(CC) -o $@ $^ -lm
"""


def kernel(number, revision, functions):
    """A source file of loops for the optimiser to work on, like an engine's kernels."""
    body = "".join(
        f"""float kernel_{number}_{index}(const float *a, const float *b, float *c, int n) {{
    float top = -INFINITY, sum = 0;
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) {{
        float dot = {revision + index};
        for (int k = 0; k < n; k++) dot += a[i * n + k] * b[k * n + j];
        c[i * n + j] = dot; top = fmaxf(top, dot);
    }}
    for (int i = 0; i < n * n; i++) sum += c[i] = expf(c[i] - top);
    for (int i = 0; i < n * n; i++) c[i] /= sum * GROUP_{number // 10};
    return sum;
}}
"""
        for index in range(functions)
    )
    return f'#include <math.h>\n#include "group{number // 10}.h"\n{body}'


def history(sources, commits, culprit, functions):
    """The files that each commit changes: one source, and every 25th time a header that ten of them include."""
    rng = random.Random(0)
    yield {
        "Makefile": MAKEFILE,
        "src/main.c": "int main(void) { return 0; }\n",
        **{f"include/group{group}.h": f"#define GROUP_{group} 1\n" for group in range(sources // 10)},
        **{f"src/kernel{number}.c": kernel(number, 0, functions) for number in range(sources)},
    }
    for revision in range(1, commits + 1):
        number = rng.randrange(sources)
        changes = {f"src/kernel{number}.c": kernel(number, revision, functions)}
        if revision % 25 == 0:
            changes[f"include/group{number // 10}.h"] = f"#define GROUP_{number // 10} {revision}\n"
        if revision == culprit:
            changes["src/main.c"] = "int main(void) { return 1; }\n"
        yield changes


def git(repo, *args, **options):
    return subprocess.run(["git", "-C", repo, *args], check=True, capture_output=True, text=True, **options).stdout


def make_repo(repo, commits):
    stream = ""
    for number, changes in enumerate(commits):
        stream += (
            f"commit refs/heads/main\ncommitter Bench <bench@example.com> {1_700_000_000 + number} +0000\ndata 0\n"
        )
        stream += "".join(f"M 100644 inline {name}\ndata {len(text)}\n{text}\n" for name, text in changes.items())
    repo.mkdir()
    git(repo, "init", "-q", "-b", "main")
    git(repo, "fast-import", "--quiet", input=stream)
    git(repo, "reset", "-q", "--hard")
    return git(repo, "rev-list", "--reverse", "main").split()


def timed(work):
    def cpu():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    started, used = time.monotonic(), cpu()
    result = work()
    return result, time.monotonic() - started, cpu() - used


def start_job(folder, spec, flags):
    (folder / "job.json").write_text(json.dumps(spec))
    command = [sys.executable, "-m", "bisector", "run", folder / "job.json", "--json", *flags]
    env = os.environ | {"BISECTOR_HOME": str(folder / "home"), "BISECTOR_JUDGE": "text"}
    with open(folder / "result.json", "w") as result:
        return psutil.Popen(command, env=env, stdout=result, stderr=subprocess.DEVNULL)


def finish_job(folder, process):
    process.wait()
    return json.loads((folder / "result.json").read_text())


def git_bisect(repo, shas, env):
    """From a tree with nothing built, as Bisector starts. Make then rebuilds only what each step changes."""
    git(repo, "clean", "-qfdx")
    for end in (shas[0], shas[-1]):  # one look at each
        git(repo, "checkout", "-q", end)
        subprocess.run(f"{BUILD} && ./engine", shell=True, cwd=repo, env=env)
    git(repo, "bisect", "start", shas[-1], shas[0])
    log = git(repo, "bisect", "run", "sh", "-c", f"{BUILD} || exit 125; echo BUILT; ./engine", env=env)
    culprit = git(repo, "rev-parse", "refs/bisect/bad").strip()
    git(repo, "bisect", "reset")
    return culprit, 2 + log.splitlines().count("BUILT"), None


def speed(folder, options, flags):
    repo, planted = folder / "repo", options.commits * 137 // 200
    shas = make_repo(repo, history(options.sources, options.commits, planted, options.functions))
    spec = {"repo": str(repo), "good": shas[0], "bad": shas[-1], "build": BUILD}

    def bisector(repro):
        began, job = time.time(), finish_job(folder, start_job(folder, spec | repro, flags))
        return job["result"]["culprit"]["id"], job["cost"]["builds"], provisional_seconds(job, began)

    shipped = {"repro": "./check.sh", "files": {"check.sh": "#!/bin/sh\necho checking; ./engine"}}
    contenders = {
        "git bisect run": lambda: git_bisect(repo, shas, os.environ),
        "bisector run, cold cache": lambda: bisector({"repro": "./engine"}),
        "bisector run again, another repro": lambda: bisector(shipped),
    }
    baseline = None
    for name, work in contenders.items():
        (culprit, builds, early), wall, cpu = timed(work)
        assert culprit == shas[planted], f"{name} blamed {culprit}"
        baseline = baseline or (wall, cpu)
        ratios = f"{wall:6.1f} s ({wall / baseline[0]:.2f}x)  CPU {cpu:6.1f} s ({cpu / baseline[1]:.2f}x)"
        ratios += f"  provisional {early:6.1f} s ({early / baseline[0]:.2f}x)" if early else ""
        print(f"{name:38}{builds:3} builds {ratios}", flush=True)


def flood(folder, options, flags):
    scripts = ["echo fine", "echo fine again", "echo first line; yes 'and so on'"]
    shas = make_repo(folder / "repo", [{"run.sh": script} for script in scripts])
    spec = {"repo": str(folder / "repo"), "good": shas[0], "bad": shas[-1], "repro": "sh run.sh", "timeout": 2}
    process, peak = start_job(folder, spec, flags), 0
    while process.poll() is None:
        try:
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
        except psutil.Error:
            continue
        time.sleep(0.02)
    job = finish_job(folder, process)
    assert job["result"]["culprit"]["id"] == shas[-1]
    with builder(folder, options, repro=scripts[-1]).build(Layout("empty", "", Path.mkdir), Watch()) as build:
        log = build.run(0, lambda: 2, Watch()).stdout
    assert log.startswith("first line")
    assert "and so on" in log[-30:]
    left_out = next(line for line in log.splitlines() if "left out" in line)
    print(f"endless output: the worker peaked at {peak >> 20} MB; a run keeps {len(log) >> 10} KB around {left_out}")


def overhead(folder, options, flags):
    source = folder / "source"
    for number in range(1000):
        (source / str(number // 50)).mkdir(parents=True, exist_ok=True)
        (source / f"{number // 50}/{number}.c").write_text("x" * 4000)
    copied, builds, runs = [], [], []

    def populate(tree):
        copied.append(timed(lambda: shutil.copytree(source, tree))[1])

    for key in range(10):
        started = time.monotonic()
        with builder(folder, options, build="true", repro="true").build(
            Layout(str(key), "", populate), Watch()
        ) as build:
            builds.append(time.monotonic() - started - copied[-1])
            runs += [timed(lambda: build.run(0, lambda: 60, Watch()))[1] for _ in range(10)]
    build_ms, run_ms = (1000 * statistics.median(times) for times in (builds, runs))
    print(f"on a tree of 1,000 files: {build_ms:.0f} ms a build besides its checkout, and {run_ms:.0f} ms a run")


def builder(folder, options, **fields):
    return Builder(
        folder / "home", Job("bench", parse_spec({"repo": "none", **fields}), "", True, options.sandbox, True)
    )


def main():
    parts = {"speed": speed, "flood": flood, "overhead": overhead}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--sandbox", action="store_true")
    parser.add_argument("--sources", type=int, default=100)
    parser.add_argument("--commits", type=int, default=64)
    parser.add_argument("--functions", type=int, default=24, help="in each source file; more makes builds slower")
    options = parser.parse_args()
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), options, ["--sandbox"] * options.sandbox)


if __name__ == "__main__":
    main()
