"""A seeded simulation of the planner beside other ways to bisect. Prints Markdown rows.

    python benchmarks/search.py                       # the main table, every method
    python benchmarks/search.py --methods bisector --rates 0.45/1 0/0.1 --trials 200
    python benchmarks/search.py --methods bisector --slots 4
    python benchmarks/search.py --troubles            # outages, broken builds, reverted breaks and the like

There are 1,024 commits in a line, the culprit is drawn evenly, and a build costs 10 runs. Every method pays for
building and running both endpoints once, and only verification builds a commit twice.
git-bayesect comes from PyPI.
"""

import argparse
import random
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.simulation import World, line

COMMITS = 1024
BUILD = 10
CONFIDENCE = 0.99
MOST_RUNS = 3000  # the default budget
RATES = ["0/1", "0.1/1", "0.05/0.9", "0/0.7", "0/0.3", "0.1/0.5"]
SHOWING = [1, 1, 0.7, 0.3]  # how often the bug shows, drawn for each trial with trouble
HISTORY = line(COMMITS)


@dataclass
class Result:
    culprit: int | None
    builds: int
    runs: int
    wall: float | None = None
    further: tuple[int, ...] = ()
    provisional: dict[int, int] = field(default_factory=dict)  # each such answer, and the runs before it

    @property
    def cost(self):
        return BUILD * self.builds + self.runs


def bisector(culprit, before, after, rng, **options):
    return simulate(World(HISTORY, rng, {culprit: None}, before, after, max_runs=MOST_RUNS, **options))


def simulate(world):
    answer = world.search()
    runs = sum(run.verdict != "unbuilt" for run in world.runs) if not world.measure else world.count
    return Result(answer.conclusion.culprit, world.builds, runs, world.clock, answer.further, world.provisional)


def bisection(culprit, before, after, rng, repeats):
    """`git bisect run` with a script that tries up to `repeats` times, and says bad at the first failure."""
    good, bad, builds, runs = 0, COMMITS - 1, 2, 2
    while bad - good > 1:
        middle = (good + bad) // 2
        rate = after if middle >= culprit else before
        first_failure = next((run for run in range(1, repeats + 1) if rng.random() < rate), None)
        builds, runs = builds + 1, runs + (first_failure or repeats)
        good, bad = (good, middle) if first_failure else (middle, bad)
    return Result(bad, builds, runs)


def bayesect(culprit, before, after, rng):
    """The loop of `git bayesect run`, with its default priors. It also learns from the two endpoint runs."""
    from git_bayesect import Bisector

    newest = COMMITS - 1
    search, built = Bisector(np.ones(COMMITS)), set()
    for runs in range(1, MOST_RUNS + 1):
        commit = (0, newest)[runs - 1] if runs <= 2 else newest - search.select()  # it counts from the newest
        built.add(commit)
        search.record(newest - commit, rng.random() < (after if commit >= culprit else before))
        if search.distribution.max() >= CONFIDENCE:
            return Result(newest - int(search.distribution.argmax()), len(built), runs)
    return Result(None, len(built), MOST_RUNS)


def provisional_cells(results):
    """The runs before the first provisional answer, and the share of such answers that the final one does not name."""
    given = [(node, result) for result in results for node in result.provisional]
    if not given:
        return ["-", "-"]
    first = fmean(min(result.provisional.values()) for result in results if result.provisional)
    return [f"{first:.1f}", f"{fmean(node not in (result.culprit, *result.further) for node, result in given):.1%}"]


def row(name, method, rates, trials, seed):
    before, after = map(float, rates.split("/"))
    results, right = [], 0
    for trial in range(trials):
        rng = random.Random(f"{seed} {rates} {trial}")
        culprit = rng.randrange(1, COMMITS)
        result = method(culprit, before, after, rng)
        results.append(result)
        right += before != after and result.culprit == culprit
    named = sum(result.culprit is not None for result in results)
    cells = [
        f"{before:g} / {after:g}",
        name,
        f"{named / trials:.1%}",
        f"{right / named:.1%}" if named else "-",
        f"{fmean(result.builds for result in results):.2f}",
        f"{fmean(result.runs for result in results):.1f}",
        f"{fmean(result.cost for result in results):.1f}",
        f"{fmean(result.wall or result.cost for result in results):.1f}",
        *provisional_cells(results),
    ]
    print("|", " | ".join(cells), "|", flush=True)


# Each kind of trouble gives the fields of a `World`, and the culprits that are right, oldest first.


def one_bug(rng, **fields):
    culprit = rng.randrange(1, COMMITS)
    return {"bugs": {culprit: None}, "after": rng.choice(SHOWING), **fields}, [culprit]


def outage(rng):
    """Every run fails for 20 runs, from one of the first 100, while the bug shows 3 times in 10."""
    start = rng.randrange(2, 100)
    return one_bug(rng, after=0.3, outage=range(start, start + 20))


def outage_of_skips(rng):
    """The same from one of the first 30 runs, with a failure that the oracle does not take for the bug."""
    start = rng.randrange(2, 30)
    return one_bug(rng, outage=range(start, start + 20), outage_verdict="skipped")


def broken_build(rng):
    """One of the first 15 builds, which may be an endpoint's or a rebuild, behaves like the other side."""
    return one_bug(rng, broken_builds={rng.randrange(1, 16)})


def flaky_builds(rng):
    """Any build fails one time in five."""
    return one_bug(rng, build_fails=lambda node: rng.random() < 0.2)


def healed(rng, *, short=False, **fields):
    """The stretch in which an earlier break is healed is longer than any that is left untested, or else shorter."""
    while True:
        first, healer, real = sorted(rng.sample(range(1, COMMITS), 3))
        untested = (COMMITS - 1) // 16 if fields.get("downloaded") else (COMMITS - 1 - first) // 4
        if (real - healer <= untested) == short:
            return {"bugs": {first: healer, real: None}, "after": rng.choice(SHOWING), **fields}, [real]


def steps(rng):
    """Three commits add 45, 33 and 22 ms to 1,000, in any order. A measurement varies by 0 or 1 ms."""
    added, noise = dict(zip(rng.sample(range(1, COMMITS), 3), (45, 33, 22), strict=True)), rng.choice([0, 1])

    def measure(build, number):
        held = (ms for node, ms in added.items() if node <= build.node and node not in build.undone)
        return rng.gauss(1000 + sum(held), noise)

    largest, *others = added
    return {"bugs": {}, "measure": measure}, [largest, *sorted(others)]


def scatter(rng):
    """No commit is slower, but each one's build is up to 1.5% faster or slower: by degrees, or one of two ways."""
    draw = rng.choice([partial(rng.uniform, -15, 15), partial(rng.choice, [0, 15])])
    offsets = [draw() for _ in range(COMMITS)]
    return {"bugs": {}, "measure": lambda build, number: rng.gauss(1000 + offsets[build.node], 0.5)}, []


def step_in_scatter(rng):
    """The same by degrees, and one commit is 15% slower."""
    culprit, offsets = rng.randrange(1, COMMITS), [rng.uniform(-15, 15) for _ in range(COMMITS)]

    def measure(build, number):
        return rng.gauss(1000 + offsets[build.node] + 150 * (build.node >= culprit and not build.undone), 0.5)

    return {"bugs": {}, "measure": measure}, [culprit]


def two_bugs(rng):
    culprits = sorted(rng.sample(range(1, COMMITS), 2))
    return {"bugs": dict.fromkeys(culprits), "after": rng.choice(SHOWING)}, culprits


def creep(rng):
    """Every commit is 0.3% slower, and a measurement varies by 0, 0.1% or 1%."""
    noise = rng.choice([0, 0.001, 0.01])
    return {"bugs": {}, "measure": lambda build, number: 1.003**build.node * rng.gauss(1, noise)}, []


def drift(rng):
    """One commit is 10% slower, and from one of the first 40 runs the machine is 7% slower or faster."""
    culprit, start, shift = rng.randrange(1, COMMITS), rng.randrange(1, 40), rng.choice([0.93, 1.07])

    def measure(build, number):
        slower = build.node >= culprit and culprit not in build.undone
        return (1.1 if slower else 1) * (shift if number >= start else 1) * rng.gauss(1, 0.01)

    return {"bugs": {}, "measure": measure}, [culprit]


TROUBLES = {
    "outage": outage,
    "outage-of-skips": outage_of_skips,
    "broken-build": broken_build,
    "flaky-builds": flaky_builds,
    "reverted": partial(healed, reverts=True),
    "worked-round": healed,
    "healed-download": partial(healed, has_diffs=False, downloaded=True),
    "healed-release": partial(healed, has_diffs=False),
    "reverted-briefly": partial(healed, short=True, reverts=True),
    "worked-round-briefly": partial(healed, short=True),
    "healed-download-briefly": partial(healed, short=True, has_diffs=False, downloaded=True),
    "healed-release-briefly": partial(healed, short=True, has_diffs=False),
    "two-bugs": two_bugs,
    "steps": steps,
    "scatter": scatter,
    "step-in-scatter": step_in_scatter,
    "creep": creep,
    "drift": drift,
}


def trouble_row(name, trials, seed, **options):
    results, right, wrong = [], 0, 0
    for trial in range(trials):
        rng = random.Random(f"{seed} {name} {trial}")
        fields, culprits = TROUBLES[name](rng)
        results.append(result := simulate(World(HISTORY, rng, max_runs=MOST_RUNS, **fields, **options)))
        named = [] if result.culprit is None else [result.culprit, *result.further]
        right += named == culprits
        wrong += not set(named) <= set(culprits)
    means = [f"{fmean(getattr(result, part) for result in results):.1f}" for part in ("builds", "runs", "cost")]
    cells = [name, f"{right / trials:.1%}", f"{wrong / trials:.1%}", *means, *provisional_cells(results)]
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    names = ["bisector", "git-bayesect", "bisect-10x", "bisect"]
    parser.add_argument("--methods", nargs="+", choices=names, default=names)
    parser.add_argument("--rates", nargs="+", default=RATES, metavar="BEFORE/AFTER")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--slots", type=int, default=1, help="probes at once, for bisector")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-verify", action="store_true")
    parser.add_argument("--troubles", nargs="*", choices=TROUBLES, help="the table of troubles; all, if none is named")
    args = parser.parse_args()
    options = {"slots": args.slots, "verify": not args.no_verify}
    if args.troubles is not None:
        print(
            "| trouble | right answer | names a wrong commit | builds | runs | cost | runs to provisional | withdrawn |"
        )
        print("| --- " * 8 + "|")
        for name in args.troubles or TROUBLES:
            trouble_row(name, args.trials, args.seed, **options)
        return
    methods = {
        "bisector": partial(bisector, **options),
        "git-bayesect": bayesect,
        "bisect-10x": partial(bisection, repeats=10),
        "bisect": partial(bisection, repeats=1),
    }
    heads = "fails before / after | method | names one | of those, right | builds | runs | cost | wall time"
    print(f"| {heads} | runs to provisional | withdrawn |")
    print("| --- " * 10 + "|")
    for rates in args.rates:
        for name in args.methods:
            row(name, methods[name], rates, args.trials, args.seed)


if __name__ == "__main__":
    main()
