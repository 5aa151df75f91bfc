"""From a setting that fails and one that works, to the fewest changes that make the difference."""

import re
import shlex
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from bisector.documents import Note, Setting, Verdict
from bisector.engines.knobs import Change
from bisector.engines.recipes import find_recipe
from bisector.investigation.followups.base import Addition, FinishedSearch
from bisector.investigation.step import OutOfBudget
from bisector.investigation.variants import Variants
from bisector.planner import Tally

VERDICTS: dict[str, Verdict] = {"passes": "good", "fails": "bad", "untestable": "untestable"}
DOING = "Varying the settings"
OFFLOADED = re.compile(r"offloaded (\d+)/\d+ layers")
MOST_LAYERS = 256


class Sweep:
    """Every change is made on top of `failing`. With `most_runs`, it stops there as if its budget had run out."""

    def __init__(
        self, finished: FinishedSearch, variants: Variants, failing: Change | None = None, most_runs: int | None = None
    ) -> None:
        self.finished, self.variants, self.failing, self.most_runs = finished, variants, failing or {}, most_runs
        self._tried: dict[str, tuple[Change, Verdict]] = {variants.target(self.failing).key: (self.failing, "bad")}

    def cures(self, working: Change, most: int) -> list[Change]:
        """Parts of `working` that are each enough, and from which nothing can be left out."""
        found: list[Change] = []
        while working and len(found) < most and self.seems_to_work(working):
            cure = self._fewest(working)
            if self.test([cure]) == ["good"]:
                found.append(cure)
            working = {key: value for key, value in working.items() if key not in cure}
        return found

    def test(self, changes: Sequence[Change], among: int = 1) -> list[Verdict]:
        """Verdicts that can be reported."""
        settings = [{**self.failing, **change} for change in changes]
        trials = [(self.variants.target(setting), self.variants.name(setting)) for setting in settings]
        self._check_runs()
        # Every setting that has failed says something of how often the bug shows.
        failed = (self.variants.target(setting) for setting, verdict in self._tried.values() if verdict == "bad")
        pooled, finding = sum(map(self.finished.grader.tally, failed), Tally()), self.finished.finding
        if not finding.fix and pooled.runs > finding.after.runs:
            finding = finding.model_copy(update={"after": pooled})
        outcomes = replace(self.finished, finding=finding).test(trials, DOING, among=among, to_the_good_level=True)
        for (target, _), setting, outcome in zip(trials, settings, outcomes, strict=True):
            self._tried[target.key] = setting, VERDICTS[outcome]
        return [VERDICTS[outcome] for outcome in outcomes]

    def seems_to_work(self, change: Change) -> bool:
        """To steer by: one run, for as long as no setting has both passed and failed."""
        step, grader, finding = self.finished.step, self.finished.grader, self.finished.finding
        verdicts: dict[str, set[str | None]] = {}
        for run in step.runs:
            if run.search == step.search and run.number not in grader.spent:
                verdicts.setdefault(run.target_key, set()).add(grader.verdict(run))
        if finding.failing.good or finding.passing.bad or any(seen >= {"good", "bad"} for seen in verdicts.values()):
            return self.test([change]) == ["good"]
        target = self.variants.target(setting := {**self.failing, **change})
        if not (runs := step.runs_of(target)):
            self._check_runs()
            step.order_once([grader.order(target, 1, self.variants.name(setting))], DOING)
        verdict: Verdict = next(one for one in VERDICTS.values() if one == grader.verdict(runs[-1]))
        self._tried.setdefault(target.key, (setting, verdict))
        return verdict == "good"

    def outcome(self, cures: Sequence[Change]) -> Addition:
        triggers: dict[str, list[str]] = {}
        for cure in cures:
            triggers |= {key: self._still_failing(cure, key) for key in cure if key not in triggers}
        notes = [
            Note(
                code="either_triggers",
                message=f"Any one of {', '.join(cure)} triggers it; all must change to avoid it.",
            )
            for cure in cures
            if len(cure) > 1
        ]
        notes += [self._count_layers(key) for cure in cures for key in cure if self.variants.knob(key).counts_layers]
        if cures:
            ways = " or ".join(map(self.variants.spelled, cures))
            notes.append(
                Note(
                    code="workaround",
                    message=f"To work around it, {'run with' if ways.startswith('no ') else 'set'} {ways}.",
                )
            )
        else:
            notes.append(Note(code="no_workaround", message="No setting that could be tested avoids it."))
        return Addition(triggers=triggers, matrix=[self._row(*tried) for tried in self._tried.values()], notes=notes)

    def failing_value(self, key: str) -> str | None:
        return self.failing.get(key, self.variants.knob(key).given)

    def command(self, cure: Change) -> str:
        """How to start the engine so, as far as the job says how it is started."""
        spec, setting, knob = self.finished.step.spec, {**self.failing, **cure}, self.variants.knob
        values = {**self.variants.subject.first_values, **setting}
        words = [f"{key}={shlex.quote(value or '')}" for key, value in values.items() if knob(key).is_variable]
        if spec.recipe and not spec.repro:
            return " ".join([*words, find_recipe(spec).command(spec, self.variants.arguments(setting))])
        script = re.sub(r"^cd ('[^']*'|\S+) && ", "", (spec.repro or "").strip())  # as `bisector diagnose` begins it
        return " ".join([*words, *([script] if re.fullmatch(r"[^\n;&|$]{1,200}", script) else [])])

    def _fewest(self, working: Change) -> Change:
        """By halving: the last change of the shortest start of the list that works is one that is needed."""
        keys, cure = list(working), dict[str, str | None]()

        def is_enough(last: int) -> bool:
            return self.seems_to_work(cure | {key: working[key] for key in keys[: last + 1]})

        while keys and not (cure and self.seems_to_work(cure)):
            last = bisect_left(range(len(keys) - 1), True, key=is_enough)
            cure[keys[last]], keys = working[keys[last]], keys[:last]
        return cure

    def _still_failing(self, cure: Change, key: str) -> list[str]:
        knob, failing = self.variants.knob(key), self.failing_value(key)
        values = [value for value in (knob.given, *knob.others) if value not in (failing, cure[key])]
        verdicts = self.test([{**cure, key: value} for value in values])
        failed = [failing, *(value for value, verdict in zip(values, verdicts, strict=True) if verdict == "bad")]
        return ["unset" if value is None else value or "set" for value in failed]

    def _count_layers(self, key: str) -> Note:
        step, given = self.finished.step, self.failing_value(key) or ""
        logged = OFFLOADED.search(step.capture(step.runs_of(self.variants.target(self.failing))[0]).log)
        most = int(logged[1]) if logged else min(int(given) if given.isdecimal() else MOST_LAYERS, MOST_LAYERS)
        fewest = bisect_left(range(most), True, lo=1, key=lambda count: not self.seems_to_work({key: str(count)}))
        works, fails = ({key: str(count)} for count in (fewest - 1, fewest))
        if self.test([works, fails]) != ["good", "bad"]:
            return Note(code="layers", message=f"No one value of {key} was found from which it fails.")
        spelled = self.variants.spelled
        return Note(code="layers", message=f"It works with {spelled(works)}, and fails with {spelled(fails)}.")

    def _row(self, setting: Change, verdict: Verdict) -> Setting:
        matrix, variants = self.variants.subject.first_values, self.variants
        values = {name: setting.get(name, first) or "" for name, first in matrix.items()}
        if any(knob.key not in matrix for knob in variants.knobs):
            changed = variants.spelled({key: setting[key] for key in setting if key not in matrix})
            values["Changed"] = "everything" if setting == next(variants.cautious()) else changed or "nothing"
        return Setting(values=values, verdict=verdict, reason=self.finished.grounds(variants.target(setting)))

    def _check_runs(self) -> None:
        step = self.finished.step
        if self.most_runs is not None and sum(run.search == step.search for run in step.runs) > self.most_runs:
            raise OutOfBudget
