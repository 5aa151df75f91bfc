"""What Bisector itself costs: whole jobs beside `git bisect run` on the same histories, with an instant script.

python benchmarks/overhead.py                                 made-up histories of several sizes, and long logs
python benchmarks/overhead.py COMMITS FILES                   one made-up history
python benchmarks/overhead.py REPO GOOD BAD COMMAND [BUILD]   a checkout of a real project, which is left as it is

Each figure is the median of TRIALS, a variable that is 3 unless it is set.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

BISECTOR = [sys.executable, "-m", "bisector"]
TRIALS = int(os.environ.get("TRIALS", "3"))


@dataclass
class Measured:
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str
    began: float  # by the wall clock


def measure(command: list[str], folder: Path, **env: str) -> Measured:
    started, began = time.monotonic(), time.time()
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return Measured(time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output, began)


def make_history(folder: Path, commits: int, files: int) -> str:
    """Each commit edits one file, and one of them makes `engine` fail. Returns that one."""
    culprit = commits * 618 // 1000

    def put(name: str, text: str) -> str:
        return f"M 755 inline {name}\ndata {len(text)}\n{text}\n"

    stream = []
    for step in range(commits):
        stream.append(f"commit refs/heads/main\ncommitter Bench <bench@example.com> {1_700_000_000 + step} +0000\n")
        stream.append("data 4\nStep\n")
        for file in range(files) if step == 0 else [step % files]:
            stream.append(put(f"src/{file // 50}/{file}.c", f"int revision_{file} = {step};\n" + "// filler\n" * 100))
        if step in (0, culprit):
            stream.append(put("engine", f"#!/bin/sh\nexit {int(step == culprit)}\n"))
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", folder], check=True)
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input="".join(stream), text=True, check=True)
    subprocess.run(["git", "reset", "--quiet", "--hard"], cwd=folder, check=True)
    return measure(["git", "rev-parse", f"main~{commits - 1 - culprit}"], folder).output.strip()


def with_git(repo: Path, good: str, bad: str, repro: str, build: str) -> Measured:
    """After one look at each end, as a careful user does, in one tree with nothing built. Its output is the culprit."""
    script = f"({build}) || exit 125\n{repro}" if build else repro
    looks = 'for end in "$1" "$2"; do git checkout -qf "$end"; sh -c "$3" >/dev/null; done'
    search = 'git bisect start "$2" "$1" >&2 && git bisect run sh -c "$3" >&2 && git rev-parse refs/bisect/bad'
    ends = measure(["git", "rev-parse", good, bad], repo).output.split()
    with tempfile.TemporaryDirectory() as clone:
        subprocess.run(["git", "clone", "--quiet", "--shared", "--no-checkout", repo, clone], check=True)
        return measure(["sh", "-c", f"{looks}; {search}", "sh", *ends, script], Path(clone))


def with_bisector(repo: Path, good: str, bad: str, repro: str, *flags: str) -> tuple[Measured, dict]:
    """From an empty home, so the database and the mirror are made within the time."""
    with tempfile.TemporaryDirectory() as home:
        command = [*BISECTOR, "run", "--good", good, "--bad", bad, "--repro", repro, "--json", *flags]
        done = measure(command, repo, BISECTOR_HOME=home, BISECTOR_JUDGE="text")
    return done, json.loads(done.output)


def provisional_seconds(job: dict, began: float) -> float:
    """From the start of the command, so with its imports, which the job's own clock leaves out."""
    return datetime.fromisoformat(job["created_at"]).timestamp() - began + job["provisional"]["seconds"]


def row(name: str, git: Measured | None, done: Measured, job: dict) -> None:
    cost, likely = job["cost"], job["provisional"]
    early = f"{provisional_seconds(job, done.began):.1f} s, {likely['runs']} runs" if likely else ""
    cpu = " and ".join(f"{one.cpu_seconds:.1f} s" for one in (git, done) if one)
    cells = [f"{git.seconds:.1f} s" if git else "", early, f"{done.seconds:.1f} s, {cost['runs']} runs", cpu]
    print(f"| {name} | {' | '.join(cells)} | {done.megabytes:.0f} MB |", flush=True)


def side_by_side(name: str, repo: Path, good: str, bad: str, repro: str, build: str = "") -> dict:
    """Prints the median trial of each tool, and returns that job. Both must name the same commit."""
    flags = ["--build", build] if build else []
    gits = sorted((with_git(repo, good, bad, repro, build) for _ in range(TRIALS)), key=lambda trial: trial.seconds)
    trials = sorted(
        (with_bisector(repo, good, bad, repro, *flags) for _ in range(TRIALS)), key=lambda one: one[0].seconds
    )
    assert all(job["result"]["culprit"]["id"] == gits[0].output.strip() for _, job in trials)
    row(name, gits[TRIALS // 2], *trials[TRIALS // 2])
    return trials[TRIALS // 2][1]


def made_up(scratch: Path, commits: int, files: int) -> dict:
    repo = scratch / f"{commits}-{files}"
    culprit = make_history(repo, commits, files)
    job = side_by_side(f"{commits:,} commits, {files:,} files", repo, f"main~{commits - 1}", "main", "./engine")
    assert job["result"]["culprit"]["id"] == culprit
    return job


def all_sizes(scratch: Path) -> None:
    jobs = {size: made_up(scratch, *size) for size in ((1000, 1000), (1000, 10_000), (10_000, 100_000))}

    # The job looks for a very rare bug that is not there, and so spends its whole budget of runs on the endpoints.
    repo, repeated = scratch / "1000-1000", {}
    (scratch / "rare.yaml").write_text("min_failure_rate: 0.02")
    for runs in (20, 200):
        flags = [str(scratch / "rare.yaml"), "--budget", f"runs={runs}"]
        repeated[runs] = with_bisector(repo, "main~999", "main", "true", *flags)
        row(f"1,000 commits, 1,000 files, at most {runs} runs", None, *repeated[runs])
    lines = (f"llama_model_loader: - tensor {n}: blk.{n % 80}.attn_{'qkv'[n % 3]}.weight q4_K\n" for n in range(82_000))
    (log := scratch / "log").write_text("".join(lines))
    loud = f"cat {log}; ./engine && echo Paris is the capital of France. || echo {'G' * 60}; cat {log}"
    row("the first, with 5 MB of log on each side of the answer", None, *with_bisector(repo, "main~999", "main", loud))

    few, many = (repeated[runs][1]["cost"] for runs in (20, 200))
    per_run = (many["seconds"] - few["seconds"]) / (many["runs"] - few["runs"])
    whole = jobs[1000, 1000]["cost"]
    per_candidate = (whole["seconds"] - per_run * whole["runs"]) / whole["builds"]
    helps = [measure([*BISECTOR, "--help"], scratch).seconds for _ in range(9)]
    print(f"\na run: {per_run * 1000:.0f} ms; a new candidate: {per_candidate * 1000:.0f} ms more")
    print(f"bisector --help: {statistics.median(helps):.2f} s")


if __name__ == "__main__":
    print("| history | `git bisect run` | provisional | verified | CPU time | peak memory |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as name:
        match sys.argv[1:]:
            case []:
                all_sizes(Path(name))
            case [commits, files]:
                made_up(Path(name), int(commits), int(files))
            case [repo, good, bad, repro, *build]:
                side_by_side(f"{good}..{bad}", Path(repo).resolve(), good, bad, repro, *build)
            case _:
                sys.exit(__doc__)
