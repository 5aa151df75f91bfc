"""What the shortcuts save in a job with builds and slow runs on a GPU: with them, without them, and beside git.

usage: python benchmarks/compiled.py [--commits N] [--functions N] [--build-seconds S] [--run-seconds S]

Two commits in three change only a file that is not compiled. The GPU is the fake one of the tests, and a run sleeps
in its place. `--build-seconds` adds a sleep to every build, for the linking and the uncached work of a large engine.
The three contenders run at the same time, since each sleeps most of it.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from builds import MAKEFILE, git, kernel, make_repo

from support.nvml import Nvml
from support.services import Service

SOURCES = 10


def history(commits, culprit, functions):
    rng = random.Random(0)
    yield {
        "Makefile": MAKEFILE,
        "src/main.c": "int main(void) { return 0; }\n",
        "include/group0.h": "#define GROUP_0 1\n",
        **{f"{folder}/kernel{n}.c": kernel(n, 0, functions) for folder in ("src", "metal") for n in range(SOURCES)},
    }
    for revision in range(1, commits + 1):
        number, folder = rng.randrange(SOURCES), "src" if rng.random() < 1 / 3 else "metal"
        changes = {f"{folder}/kernel{number}.c": kernel(number, revision, functions)}
        yield {"src/main.c": "int main(void) { return 1; }\n"} if revision == culprit else changes


def with_bisector(folder, spec, nvml, shortcuts):
    folder.mkdir()
    env = {"LD_LIBRARY_PATH": str(nvml.folder), "CUDA_VISIBLE_DEVICES": "0"}
    with Service(folder, env=env, shortcuts=shortcuts, judge="text") as service:
        job_id = service.submit(spec)
        while not (job := service.job(job_id))["ended_at"]:
            time.sleep(5)
    cost = job["cost"]
    return job["result"]["culprit"]["id"], cost["builds"], cost["runs"], cost["seconds"], job["provisional"]["seconds"]


def with_git(folder, spec):
    """As people use it: incremental builds with ccache, one look at each end, and one run of each commit."""
    git(spec["repo"], "clone", "-q", ".", folder)
    env, started = os.environ | {"CC": "ccache cc", "CCACHE_DIR": f"{folder}.ccache"}, time.monotonic()
    for end in (spec["good"], spec["bad"]):
        git(folder, "checkout", "-q", end)
        subprocess.run(f"{spec['build']}; {spec['repro']}", shell=True, cwd=folder, env=env)
    git(folder, "bisect", "start", spec["bad"], spec["good"])
    log = git(folder, "bisect", "run", "sh", "-c", f"{spec['build']}; echo BUILT; {spec['repro']}", env=env)
    steps = 2 + log.splitlines().count("BUILT")
    return git(folder, "rev-parse", "refs/bisect/bad").strip(), steps, steps, time.monotonic() - started, None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--commits", type=int, default=200)
    parser.add_argument("--functions", type=int, default=2, help="in each source file")
    parser.add_argument("--build-seconds", type=float, default=20)
    parser.add_argument("--run-seconds", type=float, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder, culprit = Path(name), options.commits * 137 // 200
        shas = make_repo(folder / "repo", history(options.commits, culprit, options.functions))
        (nvml := Nvml(folder)).put("GPU-a")
        spec = {"repo": str(folder / "repo"), "good": shas[0], "bad": shas[-1], "requires": {"gpus": 1}}
        spec |= {"build": f"make -s; sleep {options.build_seconds}", "oracle": "exit-code"}
        spec |= {"repro": f"sleep {options.run_seconds}; ./engine"}
        contenders = {
            "shortcuts off": pool.submit(with_bisector, folder / "off", spec, nvml, "false"),
            "shortcuts on": pool.submit(with_bisector, folder / "on", spec, nvml, "true"),
            "git bisect run": pool.submit(with_git, folder / "git", spec),
        }
        baseline = contenders["shortcuts off"].result()[3]
        for name, contender in contenders.items():
            blamed, builds, runs, seconds, early = contender.result()
            assert blamed == shas[culprit], f"{name} blamed {blamed}"
            likely = f", provisional after {early:.0f} s" if early else ""
            print(f"{name:16}{builds:3} builds {runs:3} runs {seconds:7.0f} s ({seconds / baseline:.2f}x){likely}")


if __name__ == "__main__":
    main()
