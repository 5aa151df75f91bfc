"""What a summary says after naming the culprit: how sure that is, on whose word, and what else is to blame."""

from collections.abc import Callable

from bisector.investigation.finding import Finding
from bisector.report.wording import percent, short

# A step and the gap are measured apart, so a step that is the whole gap comes out a little more or less.
WHOLE_GAP = 0.95


def grounds_of(finding: Finding, in_units: Callable[[float], str]) -> str:
    """Continues "X is the first bad commit"."""
    said = [_certainty(finding)]
    for step in sorted(finding.steps, key=lambda step: step.id != finding.culprit):
        whose = "Its step" if step.id == finding.culprit else f"The step at {short(step.id)}"
        said.append(f"{whose} is from {in_units(step.before)} to {in_units(step.after)}, {_share(step.share)}.")
    if finding.share is not None and not finding.steps:
        said.append(f"It accounts for {_share(finding.share)}.")
    if later := [short(name) for name in finding.further if all(step.id != name for step in finding.steps)]:
        said.append(f"Undoing it is not enough, because of {' and '.join(later)}.")
    return " ".join(said)


def _certainty(finding: Finding) -> str:
    trusted = " and ".join(map(short, finding.on_trust))
    if {finding.culprit, *finding.parents} <= set(finding.on_trust):
        return f", on a person's word for {trusted}."
    sure = f", with {percent(finding.confidence)} confidence"
    return f"{sure}, given a person's word for {trusted}." if trusted else f"{sure}."


def _share(share: float) -> str:
    return "the whole gap between the ends" if share >= WHOLE_GAP else f"{share:.0%} of the gap between the ends"
