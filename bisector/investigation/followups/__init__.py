"""The questions that come after the commit. Each has a budget of its own, and its failure costs only itself."""

from collections.abc import Callable, Iterator
from functools import partial

from bisector.documents import Note, Result
from bisector.engines.recipes import has_engine_settings
from bisector.errors import BadInput, Fault
from bisector.investigation.followups import packages
from bisector.investigation.followups.base import Addition, FinishedSearch
from bisector.investigation.followups.dependencies import try_older_dependencies
from bisector.investigation.followups.fixes import try_fix, untried
from bisector.investigation.followups.hunks import narrow
from bisector.investigation.followups.inner import look_inside
from bisector.investigation.followups.matrix import find_a_workaround, vary_settings
from bisector.investigation.followups.model import narrow_the_model
from bisector.investigation.followups.prompts import reduce_prompts, worth_reducing
from bisector.investigation.followups.source import has_source, list_commits, search_commits
from bisector.investigation.followups.trace import is_wanted, trace
from bisector.investigation.step import OutOfBudget
from bisector.report.outline import culprits
from bisector.spaces.model_revisions import ModelRevisions

__all__ = ["FinishedSearch", "follow_up"]


def follow_up(finished: FinishedSearch, result: Result) -> None:
    """Adds to `result` as each one ends."""
    step = finished.step
    for name, ask, give_up in _questions(finished, result):
        step.search = name
        addition = step.settled(name, Addition, partial(_attempt, ask, give_up))
        if result.culprit and addition.inner:
            result.culprit.inner = addition.inner
        result.summary += addition.summary
        result.triggers |= addition.triggers
        result.matrix += addition.matrix
        result.hunks += addition.hunks
        result.divergence = result.divergence or addition.divergence
        result.fixes += addition.fixes
        result.prompts += addition.prompts
        result.verification += addition.checks
        result.between = result.between or addition.between
        result.dependencies += addition.dependencies
        result.notes += addition.notes


def _questions(
    finished: FinishedSearch, result: Result
) -> Iterator[tuple[str, Callable[[], Addition], Callable[[str], Addition]]]:
    """`result` holds the answers to those that were asked so far."""
    spec, finding = finished.step.spec, finished.finding
    if not spec.diagnose:  # whose culprit is a setting, with nothing inside it
        yield from _inside_the_culprit(finished, result)
    if not finding.failing.bad or finding.outcome in ("not_reproduced", "reversed", "untestable"):
        return  # with no failure in hand, any setting and any patch would seem to cure it
    if worth_reducing(spec):
        yield "prompts", partial(reduce_prompts, finished), partial(_unfinished, "Reducing the prompts")
    if spec.matrix and not spec.diagnose:
        yield "matrix", partial(vary_settings, finished), partial(_unfinished, "Varying the settings")
    if finding.culprit and has_engine_settings(spec) and not spec.diagnose:
        yield "workaround", partial(find_a_workaround, finished), partial(_unfinished, "The search for a workaround")
    if is_wanted(finished):
        diff = "".join(one.diff for one in culprits(result))
        yield "trace", partial(trace, finished, diff), partial(_unfinished, "The trace")
    for number, fix in enumerate(spec.fixes, 1):
        yield f"fix {number}", partial(try_fix, finished, number, fix), partial(untried, number, fix)


def _inside_the_culprit(
    finished: FinishedSearch, result: Result
) -> Iterator[tuple[str, Callable[[], Addition], Callable[[str], Addition]]]:
    spec, finding = finished.step.spec, finished.finding
    if has_source(finished):
        yield (
            "dependencies",
            partial(try_older_dependencies, finished),
            partial(_unfinished, "Trying other dependencies"),
        )
    if has_source(finished) and not result.dependencies:
        yield "commits", partial(list_commits, finished), partial(_unfinished, "Listing the commits of the version")
        if between := result.between:
            yield (
                "source",
                partial(search_commits, finished, between),
                partial(_unfinished, "The search of its commits"),
            )
    if finding.culprit and finding.parents and spec.space.ends_are_commits:
        yield "inner", partial(look_inside, finished), partial(_unfinished, "The search inside the culprit")
        if spec.narrow:
            yield "narrow", partial(narrow, finished), partial(_unfinished, "Narrowing the culprit to its hunks")
    for name, what, ask in packages.questions(finished):
        yield name, ask, partial(_unfinished, what)
    if finding.culprit and isinstance(space := finished.space, ModelRevisions):
        yield "narrow", partial(narrow_the_model, finished, space), partial(_unfinished, "Narrowing the model's change")


def _attempt(ask: Callable[[], Addition], give_up: Callable[[str], Addition]) -> Addition:
    try:
        return ask()
    except OutOfBudget:
        return give_up("its budget ran out")
    except (BadInput, Fault) as error:
        return give_up(str(error))


def _unfinished(what: str, cause: str) -> Addition:
    return Addition(notes=[Note(code="follow_up_failed", message=f"{what} did not finish: {cause}.")])
