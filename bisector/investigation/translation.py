"""Between a job and the planner: runs, probes and targets on one side, and nodes and builds on the other."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from bisector.engines.knobs import SETTING
from bisector.investigation.grading import RunGrader
from bisector.investigation.set_aside import Drift, SetAside
from bisector.investigation.step import YARDSTICK, PlanningStep, RunRequest, purpose_of, targets_of
from bisector.planner.verification.evidence import Evidence
from bisector.planner.verification.records import Batch, Build, Drifted, Log, Purpose, Run, RunVerdict, Undone
from bisector.report.wording import short
from bisector.spaces import Space, Survey, Target
from bisector.store.journal import REFUTED_BUILDS, Observation
from bisector.store.tables import Probe

UNDONE = "undone"  # a fact: for each target that has been ordered with changes undone, whose they are
MOST_REWRITES = 5
PROSE = re.compile(
    r"\.(md|rst|adoc)$|(^|/)(docs?/|change|news|history|release.?notes|authors)[^.]*(\.txt)?$", re.IGNORECASE
)


@dataclass(frozen=True)
class Translation:
    step: PlanningStep
    space: Space
    survey: Survey
    grader: RunGrader
    name: str  # tells this search from the job's others

    def runs(self) -> list[Run]:
        step, runs = self.step, []
        dropped = {number for drift in step.set_aside.drifts for number in drift.dropped}
        undone, builds = step.fact(UNDONE, dict[str, list[str]]), {}
        for run in step.runs:
            if (key := (run.target_key, run.rebuild)) not in builds:
                builds[key] = self._build(run.candidate, run.target_key, undone.get(run.target_key, ()), run.rebuild)
            if (build := builds[key]) and run.number not in dropped:
                runs.append(self._run(run, build))
        return runs

    def running(self) -> list[tuple[Probe, Batch]]:
        found = []
        for probe, _ in self.step.in_flight():
            builds = [self._build(one.candidate, one.key, one.undone, one.rebuild) for one in targets_of(probe)]
            if known := tuple(filter(None, builds)):
                found.append((probe, Batch(known, len(probe.seeds) // len(builds), purpose_of(probe.search))))
        return found

    def log(self, runs: list[Run], out_of_budget: Collection[Purpose], *, verify: bool) -> Log:
        step = self.step
        return Log(
            runs,
            running=[batch for _, batch in self.running()],
            verify=verify,
            outage_seconds=step.settings.outage_seconds,
            resumed_after=step.resumed_after,
            out_of_budget=out_of_budget,
            undoable=self._worth_undoing,
            rewrites=self._rewrites,
            ready_made=self.shares_one_build or (self.space.published and not step.spec.build),
            yardstick=self.grader.yardstick is not None,
            harmless=self.grader.least_step,
            failure=lambda run: self._judged(step.runs[run.number - 1])[1],
        )

    @property
    def shares_one_build(self) -> bool:
        graph = self.survey.graph
        return self.target(Build(graph.old[0])).build_key == self.target(Build(graph.new)).build_key

    def target(self, build: Build) -> Target:
        candidate, culprits = self.survey.candidate(build.node), list(map(self.survey.candidate, build.undone))
        target = (self.space.undo(candidate, culprits) if culprits else None) or self.space.target(candidate)
        return replace(target, rebuild=build.rebuild, undone=culprits)

    def request(self, batch: Batch) -> RunRequest:
        targets = [self.target(build) for build in batch.builds]
        if undone := {target.key: target.undone for target in targets if target.undone}:
            self.step.keep(UNDONE, self.step.fact(UNDONE, dict[str, list[str]]) | undone)
        order = self.grader.order_in_turn(targets, batch.rounds, " and ".join(map(label_of, targets)))
        return replace(order, pause=batch.pause, exact=True)

    def undone_files(self, node: int, undone: Undone) -> frozenset[str]:
        """The files in which the last of `undone` can be taken out of `node`."""
        return self.space.differences(*(self.target(Build(node, some)) for some in (undone[:-1], undone)))

    def _worth_undoing(self, node: int, undone: Undone) -> frozenset[str]:
        """Where the code can no longer be undone, taking out its entry in the change log proves nothing."""
        files = self.undone_files(node, undone)
        only_prose = all(map(PROSE.search, files)) and files != self.undone_files(undone[-1], undone)
        return frozenset() if only_prose else files

    def set_aside(self, evidence: Evidence) -> bool:
        """Keep what the planner distrusts from the oracle and from later jobs. True if that has changed."""
        step, old = self.step, self.step.set_aside
        # A finding that is settled is shown with its oracle, which must go on learning from the same runs.
        # While an outage lasts it would swallow each run that the oracle asked for in place of one that it lost.
        lasting = {run.number for outage in evidence.outages if outage[-1].number == len(step.runs) for run in outage}
        runs = sorted(number for number in evidence.set_aside - lasting if number > step.settled_until)
        refuted = {build: self.target(build) for build in evidence.distrusted if not build.rebuild}
        rebuilds = old.rebuilds | {one.key: evidence.build(*build[:2]).rebuild for build, one in refuted.items()}
        if (runs, rebuilds) == (old.runs.get(self.name, []), old.rebuilds):
            return False
        step.put_aside(SetAside(runs=old.runs | {self.name: runs}, rebuilds=rebuilds, drifts=old.drifts))
        keys = {*step.fact(REFUTED_BUILDS, list[str]), *(target.build_key for target in refuted.values())}
        step.keep(REFUTED_BUILDS, sorted(keys))
        return True

    def note_drift(self, drifted: Drifted) -> None:
        """The runs that set the threshold stand, as they were made in turn."""
        old, until = self.step.set_aside, len(self.step.runs)
        dropped = list(range(max(drifted.sound_until, *self.grader.spent, self.step.settled_until) + 1, until + 1))
        drift = Drift(until=until, dropped=dropped, before=drifted.before, after=drifted.after)
        self.step.put_aside(SetAside(runs=old.runs, rebuilds=old.rebuilds, drifts=[*old.drifts, drift]))
        self.step.cancel([probe for probe, _ in self.running()])

    def _build(self, candidate: str, key: str, undone: Collection[str], rebuild: int) -> Build | None:
        """None for a run of another search, or of a follow-up's variant of the candidate."""
        node, *culprits = nodes = [self.survey.node(name) for name in (candidate, *undone)]
        if node is None or None in nodes:
            return None
        build = Build(node, tuple(one for one in culprits if one is not None), rebuild)
        return build if (self.target(build) if undone else self.space.target(candidate)).key == key else None

    def _run(self, run: Observation, build: Build) -> Run:
        grader = self.grader
        untestable: RunVerdict = "skipped" if run.stage == "run" else "unbuilt"
        said = grader.verdict(run)
        verdict: RunVerdict = "good" if said == "good" else "bad" if said == "bad" else untestable
        purpose, spent = purpose_of(run.search), run.number in grader.spent
        # Only a measurement that drifts needs those that set its threshold. Others may have recorded too little.
        value = self._judged(run)[0] if grader.measures and (grader.drifts or not spent) else None
        return Run(run.number, build, verdict, purpose, run.seconds, run.worker, value, spent)

    def _judged(self, run: Observation) -> tuple[float | None, str | None]:
        """Its score, and how it failed."""

        def judge() -> tuple[float | None, str | None]:
            judgement = self.grader.oracle.judge(self.step.capture(run))
            return judgement.score, judgement.failure

        return self.step.cached(f"judged/{self.grader.oracle.key}/{run.number}", judge)

    def _rewrites(self, culprit: int) -> Iterator[int]:
        name = self.survey.candidate
        nodes = map(self.survey.node, self.space.rewrites(name(culprit), name(self.survey.graph.new))[:MOST_REWRITES])
        return (node for node in nodes if node is not None)


def label_of(target: Target) -> str:
    if YARDSTICK in target.run_env:
        return f"{short(target.candidate)} to compare"
    without = f" without {', '.join(map(short, target.undone))}" if target.undone else ""
    return target.run_env.get(SETTING, short(target.candidate)) + (without or " rebuilt" * bool(target.rebuild))
