"""In which layer and operator do the numbers first go wrong? `bisector.tracing` says how a run is traced."""

import re
from collections.abc import Sequence
from dataclasses import replace

from bisector.documents import Divergence, Hunk, LayerError, Note
from bisector.engines.recipes import find_recipe, starts_engine
from bisector.errors import Fault
from bisector.git import patches
from bisector.investigation.followups.base import Addition, FinishedSearch
from bisector.investigation.step import RunRequest
from bisector.investigation.translation import label_of
from bisector.oracles.detector import Gravity
from bisector.oracles.symptoms import Symptoms
from bisector.spaces import Target
from bisector.store.journal import Observation
from bisector.tracing.session import Mode, variables
from bisector.tracing.sites import Site, Suspect, suspects

# Stopping at every weight can undo a fused kernel and so hide its fault. Then only the layers' edges are traced.
FINE, COARSE = "*", "input of *norm*"
ROUNDS_IF_FLAKY = 5
LARGEST_HALF = 65504  # that a 16-bit float can hold
MOST_HUNKS = 5
IN_THE_NUMBERS = (Gravity.BROKEN_TEXT, Gravity.LOST_STRUCTURE, Gravity.DISTANCE)


def is_wanted(finished: FinishedSearch) -> bool:
    """Unless the spec says, where the recipe can trace and the symptom is one that wrong numbers cause."""
    spec, step, oracle = finished.step.spec, finished.step, finished.grader.oracle
    if spec.trace is not None:
        return spec.trace
    if not (find_recipe(spec).traces and starts_engine(spec) and finished.finding.culprit) or finished.grader.drifts:
        return False
    if isinstance(oracle, Symptoms):
        return any(gravity in IN_THE_NUMBERS for gravity in oracle.gravities)
    return not step.capture(step.runs_of(finished.failing_target)[0]).failed


def trace(finished: FinishedSearch, diff: str) -> Addition:
    """`diff` is the culprit's, if it has one."""
    if not finished.finding.culprit:
        return _nothing("there is no one culprit whose runs could be compared with a good one's")
    cause = ""
    for pattern in (FINE, COARSE):
        [(_, grafted)] = _run(finished, pattern, ["graft"], rounds=1)
        report = finished.step.capture(grafted).trace or {}
        if not report.get("recorded"):
            lacks = (
                report.get("lacks") or "a trace needs torch modules, or llama.cpp from 2025 on with shared libraries"
            )
            return _nothing(cause or f"no tensor of the good run was recorded: {lacks}")
        sites = [Site(**one) for one in report["sites"]]
        cause = cause or ("no tensor differs" if sites else "the two runs have no step with the same tokens and shapes")
        for place, suspect in enumerate(suspects(sites)[: None if pattern == FINE else 1]):
            if not (objection := _objection_to(finished, suspect)):
                return Addition(divergence=_divergence(suspect, sites, diff))
            cause = objection if (pattern, place) == (FINE, 0) else cause
    return _nothing(cause)


def _objection_to(finished: FinishedSearch, suspect: Suspect) -> str | None:
    flaky = finished.finding.failing.good > 0
    rounds = _run(finished, suspect.pattern, ["watch", "graft"], ROUNDS_IF_FLAKY if flaky else 1)
    _, watched, grafted = ({finished.grader.verdict(run) for run in runs} for runs in zip(*rounds, strict=True))
    if "bad" not in watched:
        return "the bad run no longer fails once it is traced"
    return None if grafted == {"good"} else "the bad run still fails with the good values of the worst tensor put in"


def _run(finished: FinishedSearch, pattern: str, modes: Sequence[Mode], rounds: int) -> list[tuple[Observation, ...]]:
    """For each round, the good run that records and then a bad run in each mode, on one worker and with one seed."""

    def traced(target: Target, mode: Mode) -> Target:
        return replace(target, run_env={**target.run_env, **variables(mode, pattern)})

    step, grader, failing = finished.step, finished.grader, finished.failing_target
    *first, last = targets = [traced(finished.passing_target, "record"), *(traced(failing, mode) for mode in modes)]
    runs = [step.runs_of(target) for target in targets]
    if any(run.stage != "run" for own in runs for run in own):
        raise Fault("a build that had worked could not be made again")
    if missing := max(0, rounds - len(runs[-1])):
        shown = (step.capture(run).seed for run in step.runs_of(failing) if grader.verdict(run) == "bad")
        seeds = [next(shown, 1)] * (missing * len(targets))
        step.order_once([RunRequest(last, label_of(last), seeds, beside=first)], "Tracing the layers")
    return list(zip(*runs, strict=False))


def _divergence(suspect: Suspect, sites: Sequence[Site], diff: str) -> Divergence:
    first, errors = suspect.first, dict[int, float]()
    for site in sites:
        if site.layer is not None:
            errors[site.layer] = max(errors.get(site.layer, 0.0), site.error)
    return Divergence(
        layer=first.layer,
        operator=first.operator,
        name=first.name,
        site=first.site,
        step=first.step,
        error=first.error,
        confirmed=True,
        backend=first.backend,
        not_finite=first.not_finite,
        overflow=any(
            site.largest > LARGEST_HALF for site in sites if site.name == first.name
        ),  # going in, or coming out
        layers=sorted({site.layer for site in suspect.alike if site.layer is not None}),
        errors=[LayerError(layer=layer, error=error) for layer, error in sorted(errors.items())],
        hunks=_hunks_about(first, diff),
    )


def _hunks_about(site: Site, diff: str) -> list[Hunk]:
    parts = [part for part in site.name.split(".") if not part.isdecimal() and part != "weight"]
    words = "|".join(map(re.escape, [*site.operator.split(", "), *parts[-1:]]))
    named = (one for one in patches.split(diff) if re.search(rf"(?i)(?<![a-z])({words})(?![a-z])", one.path + one.body))
    return [Hunk(path=one.path, diff=one.header + one.body) for one in named][:MOST_HUNKS]


def _nothing(cause: str) -> Addition:
    return Addition(notes=[Note(code="no_divergence", message=f"The trace names no layer: {cause}.")])
