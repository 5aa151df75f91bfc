"""One build under other settings: what can be changed, and the target that runs it so."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

from bisector.digest import digest
from bisector.engines.knobs import ARGS, HELP, SETTING, Change, Knob, changed_arguments, knobs_of
from bisector.engines.recipes import find_recipe, has_engine_settings
from bisector.investigation.step import PlanningStep, RunRequest
from bisector.investigation.subject import Subject
from bisector.oracles import Judgement
from bisector.spaces import Target
from bisector.spec import JobSpec

MOST_SPELLED = 3  # changes in a run's label
ALL_COMBINATIONS = 16  # a larger matrix is tried a value at a time


def matrix_knobs(spec: JobSpec) -> list[Knob]:
    return [Knob(name, values[0], tuple(values[1:]), is_variable=True) for name, values in spec.matrix.items()]


def engine_knobs(subject: Subject, base: Target) -> list[Knob]:
    """Of the recipe's settings, those that this build accepts, which takes one run to ask."""
    step, spec = subject.step, subject.spec
    if not (spec.recipe and has_engine_settings(spec)):
        return []
    recipe = find_recipe(spec)
    knobs = knobs_of(spec.recipe.args, spec.env, recipe.cautious, _help_of(step, base) if recipe.help(spec) else "")
    return [knob for knob in knobs if knob.key not in spec.matrix]


def _help_of(step: PlanningStep, base: Target) -> str:
    asking = replace(base, run_env={**base.run_env, HELP: "1"})
    if not (runs := step.runs_of(asking)):
        step.order_once([RunRequest(asking, "--help", [None])], "Asking the engine for its settings")
    if (run := runs[0]).verdict is None:  # no oracle is to read it as an answer
        judgement = Judgement("untestable", "It only asked the engine which settings it takes.")
        run.oracle_key, run.verdict = HELP, judgement.verdict
        step.new_verdicts[run.number] = {"oracle_key": HELP, "verdict": run.verdict, "judgement": asdict(judgement)}
    return step.capture(run, keep=True).log


@dataclass(frozen=True)
class Variants:
    subject: Subject
    base: Target
    knobs: Sequence[Knob]

    def knob(self, key: str) -> Knob:
        return next(knob for knob in self.knobs if knob.key == key)

    def target(self, change: Change) -> Target:
        if not (change := self._real(change)):
            return self.base
        variables = {key: value or "" for key, value in change.items() if self.knob(key).is_variable}
        if variables.keys() != change.keys():
            variables[ARGS] = self.arguments(change)
        return self.subject.set(self.base, variables | {SETTING: self.name(change)})

    def arguments(self, change: Change) -> str:
        recipe = self.subject.spec.recipe
        return changed_arguments(recipe.args if recipe else "", self.knobs, change)

    def spelled(self, change: Change) -> str:
        return ", ".join(knob.spelled(change[knob.key]) for knob in self.knobs if knob.key in change)

    def name(self, change: Change) -> str:
        """Short, and another for each setting."""
        if len(change := self._real(change)) > MOST_SPELLED:
            if change == next(self.cautious()):
                return "the most cautious setting"
            return f"{len(change)} changes ({digest(self.spelled(change))[:4]})"
        return self.spelled(change) or "the settings as given"

    def cautious(self) -> Iterator[Change]:
        """The most cautious setting, and then lesser ones, since it may leave out a flag that the engine needs."""
        whole = {knob.key: knob.others[-1] for knob in self.knobs if knob.others}
        yield whole
        yield {key: value for key, value in whole.items() if value is not None}
        yield {key: value for key, value in whole.items() if value is None}

    def of_the_matrix(self) -> Iterator[Change]:
        """Each combination of a small one. Of a large one, each value: first many at a time, and then alone."""
        knobs = [knob for knob in matrix_knobs(self.subject.spec) if knob.others]
        yield from many_at_a_time(knobs)
        yield from ({knob.key: value} for knob in knobs for value in knob.others)
        if math.prod(1 + len(knob.others) for knob in knobs) <= ALL_COMBINATIONS:
            for values in itertools.product(*((knob.given, *knob.others) for knob in knobs)):
                yield self._real({knob.key: value for knob, value in zip(knobs, values, strict=True)})

    def _real(self, change: Change) -> Change:
        return {key: value for key, value in change.items() if value != self.knob(key).given}


def many_at_a_time(knobs: Sequence[Knob]) -> Iterator[Change]:
    """The fewest settings in which each knob takes each of its other values."""
    for turn in range(max((len(knob.others) for knob in knobs), default=0)):
        yield {knob.key: knob.others[-1 - turn % len(knob.others)] for knob in knobs}
