"""Drives the planner against made-up histories, on a simulated clock. The search benchmark uses it too."""

import random
from collections import deque
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace

from bisector.capture import Capture
from bisector.oracles import Endpoints, Oracle, Unusable, Wanted, learn
from bisector.oracles.threshold import ROUNDS_COMPARED
from bisector.planner import Conclusion, Costs, Graph, Next, Probe, State, Tally, plan
from bisector.planner.scope import Scope
from bisector.planner.verification.decide import decide
from bisector.planner.verification.evidence import Evidence
from bisector.planner.verification.records import Answer, Batch, Build, Drifted, Log, Run
from bisector.spec import OracleSpec


def line(count, fix=False, prior=None):
    """`count` commits in a row: the first is the old endpoint and the last the new one."""
    parents = [(), *((node,) for node in range(count - 1))]
    return Graph(parents, prior or [0.0] + [1.0] * (count - 1), (0,), count - 1, fix=fix)


def merged_history(count, rng, forks=0, fix=False):
    """About `count` commits on branches that fork, merge each other and join the trunk, a few at a time.

    Node 0 is the old endpoint. Nodes 1..forks are older commits outside the range, where early branches forked.
    """
    parents = [() for _ in range(forks + 1)]

    def commit(*onto):
        parents.append(tuple(dict.fromkeys(onto)))
        return len(parents) - 1

    trunk = [commit(0)]
    branches = [commit(fork) for fork in range(1, forks + 1)]
    while len(parents) < count - 1:
        roll = rng.random()
        if roll < 0.25:
            trunk.append(commit(trunk[-1]))
        elif roll < 0.4 or not branches:
            branches.append(commit(rng.choice(trunk[-20:] + branches[-1:])))
        elif roll < 0.55 or len(branches) > 12:
            joining = [branches.pop(rng.randrange(len(branches))) for _ in range(min(len(branches), 1 + (roll < 0.41)))]
            trunk.append(commit(trunk[-1], *joining))
        else:
            which = rng.randrange(len(branches))
            also = [rng.choice([trunk[-1], *branches])] if roll > 0.96 else []
            branches[which] = commit(branches[which], *also)
    new = commit(trunk[-1], *branches)
    return Graph(parents, [float(bool(own)) for own in parents], (0,), new, fix=fix)


def descendants(graph, node):
    found = {node}
    for child in range(node + 1, len(graph.parents)):
        if not found.isdisjoint(graph.parents[child]):
            found.add(child)
    return found


@dataclass
class Job:
    """One simulated search. `rate` gives a node's failure rate, or None if it does not build."""

    rate: Callable[[int], float | None]
    rng: random.Random
    costs: Costs = field(default_factory=lambda: Costs(build=10, run=1))
    slots: int = 1
    confidence: float = 0.99
    skip_rate: Callable[[int], float] = lambda _: 0.0
    max_builds: int | None = None
    max_runs: int = 3000
    tallies: dict[int, Tally] = field(default_factory=dict)
    built: set[int] = field(default_factory=set)
    builds: int = 0  # started, cancelled ones included
    runs: int = 0
    steps: int = 0
    cancelled: int = 0
    clock: float = 0.0

    def search(self, graph):
        return self.drive(lambda state: plan(graph, state))

    def drive(self, planner):
        flying: list[tuple[float, Probe]] = []
        while True:
            self.steps += 1
            left = None if self.max_builds is None else self.max_builds - self.builds
            in_flight = [probe for _, probe in flying]
            spent = self.runs >= self.max_runs
            step = planner(
                State(self.tallies, self.built, in_flight, self.costs, self.slots, self.confidence, spent, left)
            )
            if not isinstance(step, Next):
                return step
            self.cancelled += len(step.cancel)
            flying = [entry for index, entry in enumerate(flying) if index not in step.cancel]
            flying += [(self._start(probe), probe) for probe in step.probes]
            assert 0 < len(flying) <= self.slots
            assert not spent
            self.clock, probe = flying.pop(min(range(len(flying)), key=lambda index: flying[index][0]))
            self._finish(probe)

    def _start(self, probe):
        assert probe.runs > 0
        assert not self.tallies.get(probe.node, Tally()).unbuildable
        builds = probe.node not in self.built
        self.builds += builds
        return self.clock + builds * self.costs.build + probe.runs * self.costs.run

    def _finish(self, probe):
        rate = self.rate(probe.node)
        if rate is None:
            self.tallies[probe.node] = Tally(unbuildable=True)
            return
        self.built.add(probe.node)
        self.runs += probe.runs
        skipped = sum(self.rng.random() < self.skip_rate(probe.node) for _ in range(probe.runs))
        bad = sum(self.rng.random() < rate for _ in range(probe.runs - skipped))
        self.tallies[probe.node] = self.tallies.get(probe.node, Tally()) + Tally(
            probe.runs - skipped - bad, bad, skipped
        )


@dataclass
class World:
    """One simulated job with verification, on a machine and with builds that may misbehave.

    A node fails at the rate `after` while it holds a bug that is neither undone nor healed, and else at `before`.
    Each of `bugs` is a node and the node that heals it, if one does. With `reverts` that node takes the change out,
    so that it can no longer be undone; otherwise it works round it. `measure` makes the job one with a metric.
    """

    graph: Graph
    rng: random.Random
    bugs: dict[int, int | None]
    before: float = 0.0
    after: float = 1.0
    reverts: bool = False
    has_diffs: bool = True  # releases have none, so nothing can be undone or read
    downloaded: bool = False
    failures_differ: bool = False  # each bug fails in a way of its own
    outage: range = range(0)  # the numbers of the runs that fail whatever is run
    outage_verdict: str = "bad"
    broken_builds: Container[int] = ()  # counted from 1: these builds behave like the other side
    build_fails: Callable[[int], bool] = lambda node: False
    measure: Callable[[Build, int], float] | None = None  # from the build and the run's number
    timed: bool = False  # that is the run's own time, for the speed oracle
    verify: bool = True
    slots: int = 1
    costs: Costs = field(default_factory=lambda: Costs(build=10, run=1))
    max_runs: int = 3000
    runs: list[Run] = field(default_factory=list)
    made: dict[Build, int] = field(default_factory=dict)
    builds: int = 0  # started, cancelled ones included
    clock: float = 0.0
    count: int = 0  # of runs, with those dropped after a drift
    provisional: dict[int, int] = field(default_factory=dict)  # each such answer, and the runs before it
    oracle: Oracle | None = None
    yardstick: bool = False

    def search(self):
        running: list[tuple[float, Batch, dict]] = []
        if self.measure and not self._calibrate():
            return Answer(Conclusion("not_reproduced"))
        while True:
            built = {build.node for build in self.made if not build.undone}
            state = State({}, built, (), self.costs, self.slots, seconds_run=self.count * self.costs.run)
            spent = ("search", "verify", "control", "further") if self.count >= self.max_runs else ()
            batches = [batch for _, batch, _ in running]
            log = Log(self.runs, batches, self.verify, 120, 0, spent, self._undoable, self._rewrites, self.downloaded)
            log = replace(log, failure=lambda run: str(self._bugs_in(run.build)) if self.failures_differ else None)
            log = replace(log, yardstick=self.yardstick)
            self.evidence = Evidence(self.runs)
            step = decide(self.graph, state, log, self.evidence)
            if isinstance(step, Answer):
                return step
            if isinstance(step, Drifted):
                self.runs = [run for run in self.runs if run.number <= step.sound_until or run.calibrates]
                self.yardstick, running = True, []
                continue
            if step.likely is not None and step.likely not in self.provisional:
                self.provisional[step.likely] = self.count
            running = [entry for index, entry in enumerate(running) if index not in step.cancel]
            running += map(self._start, step.batches)
            self.clock, batch, making = running.pop(min(range(len(running)), key=lambda index: running[index][0]))
            self._finish(batch, making)

    def _start(self, batch):
        new = [build for build in batch.builds if build not in self.made]
        making = {build: self.builds + index for index, build in enumerate(new, 1)}
        self.builds += len(new)
        seconds = batch.pause + len(new) * self.costs.build + batch.rounds * len(batch.builds) * self.costs.run
        return self.clock + seconds, batch, making

    def _finish(self, batch, making):
        for build, number in making.items():
            if self.build_fails(build.node):
                self._record(build, "unbuilt", batch.purpose)
                return
            self.made[build] = number
        yardsticks = deque(maxlen=ROUNDS_COMPARED)
        for build in batch.builds * batch.rounds:
            if self.yardstick and build == batch.builds[0]:
                yardsticks.append(self._capture(Build(self.graph.old[0])))
                self.count += 1
            if self.count + 1 in self.outage:
                self._record(build, self.outage_verdict, batch.purpose)
            elif self.oracle:
                judged = self.oracle.judge(self._capture(build, yardsticks=list(yardsticks)))
                self._record(build, judged.verdict, batch.purpose, judged.score)
            else:
                changed = bool(self._bugs_in(build)) != (self.made[build] in self.broken_builds)
                fails = self.rng.random() < (self.after if changed else self.before)
                self._record(build, "bad" if fails else "good", batch.purpose)

    def _record(self, build, verdict, purpose, value=None, calibrates=False):
        self.count += 1
        self.runs.append(Run(self.count, build, verdict, purpose, self.costs.run, "", value, calibrates))

    def _calibrate(self):
        """As the metric oracle does, or with `timed`, the speed oracle."""
        ends, values = (Build(self.graph.old[0]), Build(self.graph.new)), ([], [])
        self.clock, _, making = self._start(Batch(ends, 0, "search"))
        self.made |= making
        spec = OracleSpec(kind="speed") if self.timed else OracleSpec(kind="metric", pattern=".+")
        endpoints = Endpoints(*values, (), "", None)
        wanted = Wanted((None,), (None,))
        while isinstance(wanted, Wanted):
            for seed in wanted.good:
                for end, own, verdict in zip(ends, values, ("good", "bad"), strict=True):
                    own.append(self._capture(end, seed=seed or 0))
                    self._record(end, verdict, "search", own[-1].seconds, calibrates=True)
            wanted = learn(spec, endpoints)
        self.oracle = None if isinstance(wanted, Unusable) else wanted
        self.yardstick = bool(self.oracle and self.oracle.is_close)
        return bool(self.oracle)

    def _capture(self, build, **fields):
        value = self.measure(build, self.count + 1)
        return Capture(stdout="" if self.timed else repr(value), seconds=value, **fields)

    def _holds(self, node, change):
        return change is not None and Scope.of(self.graph).contains(node, change)

    def _bugs_in(self, build):
        return [
            bug
            for bug, healer in self.bugs.items()
            if self._holds(build.node, bug) and bug not in build.undone and not self._holds(build.node, healer)
        ]

    def _undoable(self, node, undone):
        reverted = self.reverts and self._holds(node, self.bugs.get(undone[-1]))
        return frozenset({"file"} if self.has_diffs and not reverted else ())

    def _rewrites(self, culprit):
        return [self.bugs[culprit]] if self.has_diffs and self.reverts and self.bugs.get(culprit) else []
