"""A job with no good version: only `bad` is run, and what is searched is its settings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from bisector import planner
from bisector.documents import Culprit, Ends, Evidence, Note, Outcome, Result
from bisector.engines.knobs import Change
from bisector.investigation import mistakes
from bisector.investigation.answer import LOG_TAIL, failure_counts, failure_rate
from bisector.investigation.ends_table import show_ends
from bisector.investigation.finding import Finding
from bisector.investigation.followups import FinishedSearch, follow_up
from bisector.investigation.grading import RunGrader
from bisector.investigation.learning import make_grader
from bisector.investigation.step import OutOfBudget
from bisector.investigation.subject import Subject
from bisector.investigation.sweep import Sweep
from bisector.investigation.variants import Variants, engine_knobs, matrix_knobs
from bisector.oracles import Unusable
from bisector.oracles.detector import Gravity
from bisector.oracles.records import Focus
from bisector.oracles.symptoms import Symptoms
from bisector.planner import Conclusion, Costs, State
from bisector.report.wording import counted, failures
from bisector.spaces import Space, Survey, Target
from bisector.spaces.base import line_graph

MOST_CURES = 3  # each takes a search of its own
FEWEST_FAILURES = 3  # of the failing setting, before anything is compared with it
# Between two values of a matrix, one is bound to be slower or on another device, and that is no fault.
ONLY_FAULTS = Focus(skipped=frozenset({"speed", "memory", "device"}))
PAIR = line_graph(2, fix=False)


@dataclass
class SettingSpace(Space):
    """The settings that have been given a name."""

    variants: Variants
    named: dict[str, Change] = field(default_factory=dict)
    failing: str = ""

    noun = "setting"

    def name(self, setting: Change) -> str:
        self.named[name := self.variants.name(setting)] = setting
        return name

    def ends(self) -> Ends:
        return Ends(good=[], bad=self.failing)

    def target(self, candidate: str) -> Target:
        return self.variants.target(self.named[candidate])

    def describe(self, candidates: Sequence[str]) -> list[Culprit]:
        return [Culprit(id=one, title=one) for one in candidates]

    def rungs(self, bad: str) -> list[str]:
        return [bad]

    def survey(self, ends: Ends, named_files: Sequence[str]) -> Survey:
        names = [ends.good[0], ends.bad]
        return Survey(PAIR, names.__getitem__, {name: node for node, name in enumerate(names)}.get)


def diagnose(subject: Subject) -> None:
    """As `investigate`."""
    step, base = subject.step, subject.space.target(subject.space.ends().bad)
    try:
        space = SettingSpace(Variants(subject, base, [*matrix_knobs(step.spec), *engine_knobs(subject, base)]))
        finding = _find_a_pair(space)
        space.failing = finding.ends.bad
        grader = make_grader(step, space, finding.ends, finding.until, _focus(space, finding.ends))
        finished = FinishedSearch(subject, space, finding, grader) if isinstance(grader, RunGrader) else None
        step.result = step.settled("answer", Result, lambda: _answer(space, finding, finished))
    except OutOfBudget:
        summary = "The budget ran out before a setting stood out."
        step.result = Result(outcome="inconclusive", oracle=step.spec.oracle.kind, summary=summary)
        step.result.next_step, finished = "Continue the job with a larger budget. It keeps its runs.", None
    if finished:
        if cure := step.recall("cure"):
            finding.culprit, finding.parents = finding.ends.bad, [space.name(cure)]
        follow_up(finished, step.result)
        finished.grader.judge_the_rest()
    step.progress.doing = ""


def _find_a_pair(space: SettingSpace) -> Finding:
    """A setting that works and one that fails. Failing that, how the given one compares with the most cautious."""
    step, variants = space.variants.subject.step, space.variants

    def compared(good: Change, bad: Change, *, briefly: bool) -> Finding:
        ends = Ends(good=[space.name(good)], bad=space.name(bad))
        return step.settled(f"settings/{ends.good[0]}/{ends.bad}", Finding, lambda: _compare(space, ends, briefly))

    cautious, *others = _distinct(variants, [*variants.cautious(), *variants.of_the_matrix()]) or [{}]
    first = compared(cautious, {}, briefly=False)
    if first.outcome == "found" or first.witness == first.ends.bad:
        return first
    pairs: list[tuple[Change, Change]] = [(other, {}) for other in others] if first.outcome != "not_reproduced" else []
    if not first.failing.bad or first.outcome == "reversed":
        pairs = [*pairs, *(({}, other) for other in _distinct(variants, variants.of_the_matrix()))]
    tried = [first]
    for good, bad in pairs:
        if (finding := compared(good, bad, briefly=True)).outcome == "found":
            return finding
        tried.append(finding)
    # The most cautious setting may be one that cannot run, which says nothing of the user's.
    return next((one for one in tried if one.outcome in ("already_bad", "not_reproduced")), first)


def _distinct(variants: Variants, settings: Sequence[Change] | Iterator[Change]) -> list[Change]:
    return list({variants.target(setting).key: setting for setting in settings if setting}.values())


def _focus(space: SettingSpace, ends: Ends) -> Focus:
    return ONLY_FAULTS if space.named[ends.bad] and space.variants.subject.spec.oracle.kind == "auto" else Focus()


def _compare(space: SettingSpace, ends: Ends, briefly: bool) -> Finding:
    """`briefly` gives up on a pair whose first runs agree, as a rare bug has had its chance with the first pair."""
    step, names = space.variants.subject.step, [ends.good[0], ends.bad]
    grader = make_grader(step, space, ends, focus=_focus(space, ends))
    if isinstance(grader, Unusable):
        witness = names[grader.end == "bad"] if grader.outcome == "untestable" else None
        return Finding(outcome=grader.outcome, detail=grader.reason, ends=ends, witness=witness, until=len(step.runs))
    good, bad = (grader.tally(space.target(name)) for name in names)
    finding = Finding(outcome="found", ends=ends, before=good, after=bad, until=len(step.runs))
    alike: Outcome = "already_bad" if bad.bad else "not_reproduced"
    if _is_only_memory(grader) or (briefly and good.runs and bad.runs and (good.bad > 0) >= (bad.bad > 0)):
        return finding.model_copy(update={"outcome": "not_reproduced" if _is_only_memory(grader) else alike})
    seconds = [run.seconds for run in step.runs]
    costs, rarest = Costs(0.0, fmean(seconds)), step.spec.min_failure_rate
    state = State({0: good, 1: bad}, (0, 1), (), costs, min_failure_rate=rarest, seconds_run=sum(seconds))
    decision = planner.plan(PAIR, state)
    if isinstance(decision, Conclusion) and decision.outcome != "found":
        witness = None if decision.node is None else names[decision.node]
        return finding.model_copy(update={"outcome": decision.outcome, "witness": witness})
    probes = list(decision.probes) if isinstance(decision, planner.Next) and decision.stage == "ends" else []
    if probes := probes or [planner.Probe(1, 1)] * (bad.bad < FEWEST_FAILURES):
        orders = [grader.order(space.target(names[one.node]), one.runs) for one in probes]
        step.order_once(orders, f"Comparing {names[1]} with {names[0]}")
    return finding


def _is_only_memory(grader: RunGrader) -> bool:
    """Most flags are there to spend memory, so that counts only when it is asked for."""
    oracle = grader.oracle
    return (
        grader.step.spec.oracle.kind == "auto" and isinstance(oracle, Symptoms) and Gravity.MEMORY in oracle.gravities
    )


def _answer(space: SettingSpace, finding: Finding, finished: FinishedSearch | None) -> Result:
    subject = space.variants.subject
    step, ends = subject.step, finding.ends
    symptoms = finished.grader.oracle.symptoms if finished and isinstance(finished.grader.oracle, Symptoms) else ()
    result = Result(
        outcome=finding.outcome,
        oracle=finished.grader.oracle.name if finished else step.spec.oracle.kind,
        summary=finding.detail,
        ends=Ends(good=[], bad=subject.space.ends().bad),
        models=subject.prepared["revisions"],
        hardware="; ".join(sorted({run.hardware for run in step.runs})),
    )
    working = ends.good[0]
    if finished and finding.outcome == "found":
        shown = f" It {', and '.join(one.words for one in symptoms)}." if symptoms else ""
        working = _name_the_trigger(space, finished, result, shown) or working
    else:
        _explain(space, finding, finished, result)
    if finished:
        grader, sides = finished.grader, [space.target(name) for name in (working, ends.bad)]
        before, after = map(grader.tally, sides)
        result.failures, result.failure_rate = failure_counts(before, after), failure_rate(before, after)
        good, bad = (
            grader.sample(max(step.runs_of(target), key=lambda run, word=word: grader.verdict(run) == word))  # type: ignore[misc]
            for target, word in zip(sides, ("good", "bad"), strict=True)
        )
        result.evidence = Evidence(
            good=good.model_copy(update={"candidate": working}), bad=bad.model_copy(update={"candidate": ends.bad})
        )
    show_ends(step, space, Ends(good=[working], bad=ends.bad), symptoms if result.culprit else ())
    result.notes += step.progress.notes
    return result


def _name_the_trigger(space: SettingSpace, finished: FinishedSearch, result: Result, shown: str) -> str | None:
    """Gives the name of the setting that works."""
    step, variants, ends = finished.step, space.variants, finished.finding.ends
    sweep = Sweep(finished, variants, failing := space.named[ends.bad])
    working = {key: variants.knob(key).given for key in failing} | dict(space.named[ends.good[0]])
    addition = sweep.outcome(cures := sweep.cures(working, MOST_CURES))
    result.matrix = addition.matrix
    if not cures:
        result.outcome = "inconclusive"
        result.summary = f"It works with {ends.good[0]}, but no part of that change could be shown to cure it."
        result.next_step = "Read the table of settings. If the bug comes and goes, make each run likelier to show it."
        return None
    trigger = variants.spelled({key: sweep.failing_value(key) for key in dict.fromkeys(addition.triggers)})
    result.culprit, result.confidence = Culprit(id=trigger, title=trigger), step.spec.confidence
    result.triggers, result.notes = addition.triggers, addition.notes
    result.summary = f"`{trigger}` triggers it.{shown} This works: `{sweep.command(cures[0])}`"
    return space.name(step.fact("cure", lambda: {**failing, **cures[0]}, derived=True))


def _explain(space: SettingSpace, finding: Finding, finished: FinishedSearch | None, result: Result) -> None:
    """Why there is no trigger."""
    step, runs = space.variants.subject.step, space.variants.subject.step.runs_of(space.variants.base)
    capture, tried = (
        step.capture(runs[-1]),
        counted(sum(bool(step.runs_of(space.target(n))) for n in space.named), "setting"),
    )
    if finding.failing.bad and (mistake := mistakes.cannot_start(capture, step.spec)):
        result.outcome, result.next_step = "untestable", mistake.remedy
        result.summary = f"Runs under all of {tried} {mistake.cause}: {mistake.line.rstrip('.')}."
        result.notes.append(Note(code="set_up", message="The set-up is at fault, so no setting was searched for."))
    elif finding.outcome == "untestable":
        runs = step.runs_of(space.target(witness := finding.witness or finding.ends.bad))
        why = f"{finished.grader.obstacle(runs[-1])}." if finished else finding.detail
        result.summary, result.log = (
            f"It cannot be tested with {witness}. {why}",
            step.capture(runs[-1]).log[-LOG_TAIL:],
        )
        result.next_step = "Read the end of its log, and mend the command."
    elif finding.outcome == "already_bad":
        result.summary = f"It fails under all of the {tried} that were tried, so none of them is the cause."
        result.next_step = "Try another model file, add settings with `matrix`, or look for a version that works."
    elif finding.outcome in ("not_reproduced", "reversed"):
        seen = f": as given, its failures were {failures(0, len(runs))}" if not finding.failing.bad else ""
        result.outcome, result.summary = "not_reproduced", f"Nothing is wrong under the {tried} that were tried{seen}."
        result.next_step = "Give the prompt that shows the bug, or say what is wrong with an oracle such as `match`."
    else:
        result.summary = finding.detail or "The runs do not tell the settings apart: the failure comes and goes."
        result.next_step = "Make each run likelier to show the bug, for example with more prompts."
