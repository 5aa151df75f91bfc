"""The templates' filters: how values read on a page. Only `with_code` makes markup, and it escapes first."""

import math
import re
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

import yaml
from markupsafe import Markup

from bisector.documents import Culprit, JobDocument, Result
from bisector.report.divergence import place_of_divergence, rows_of_divergence
from bisector.report.fixes import name_of_fix
from bisector.report.offers import may_be_a_setting
from bisector.report.outline import culprits, excerpt, failure_rows, notes, what_to_do
from bisector.report.wording import counted, duration, percent, short
from bisector.spec import space_of

Spec = dict[str, Any]

TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Controls would vanish from the page, and direction overrides would reorder what is around them.
INVISIBLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]")
# Text in backticks, or what looks like an abbreviated SHA.
CODE = re.compile(r"`([^`\n]+)`|(?<![\w./-])([0-9a-f]{10}|(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{7,40})(?![\w/-])")
CHECKS = {
    ("rebuilt", True): "fresh builds agree",
    ("rebuilt", False): "fresh builds do not agree",
    ("undone", True): "undoing it cures the bad version",
    ("undone", False): "undoing it alone is not enough",
    ("lasts", True): "no later recovery was seen",
    ("lasts", False): "the failure does not last",
}
AGES = (("day", 86_400), ("hour", 3600), ("minute", 60))


def state(job: JobDocument) -> str:
    return "passed" if job.is_passed_check else job.result.outcome if job.result else job.status


def headline(job: JobDocument) -> str:
    if job.result:
        return job.result.summary
    left, total = job.progress.remaining, job.progress.candidates
    narrowed = f"narrowed to {left:,} of {counted(total, noun(job.spec))}" if left and total and left < total else ""
    if job.status == "running" and job.provisional:
        return "Verifying the likely culprit."
    if job.status == "running":
        among = f"Searching {counted(total, noun(job.spec))}." if total else "Getting ready to search."
        return f"Searching: {narrowed}." if narrowed else among
    if job.status == "queued":
        return "Waiting to go on." if job.cost.runs else "The search has not started yet."
    stopped = "Cancelled" if job.status == "cancelled" else "The job failed"
    return f"{stopped} with the search {narrowed}." if narrowed else f"{stopped} before there was an answer."


def subject(spec: Spec) -> str:
    return space_of(spec).title(spec)


def ends(spec: Spec) -> str:
    good = spec.get("good") or []
    goods = ",".join(map(short, [good] if isinstance(good, str) else good))
    return f"{goods}..{short(spec.get('bad') or space_of(spec).newest)}"


def noun(spec: Spec) -> str:
    return space_of(spec).noun


def fix_name(fix: Spec) -> str:
    return name_of_fix(fix.get("ref"), fix.get("patch"))


def cures(job: JobDocument) -> list[str]:
    """The fixes that work. A branch is named with its commit, as it may have been tried at another too."""
    tried = zip(job.spec.get("fixes", []), job.result.fixes if job.result else [], strict=False)
    return [
        fix_name(fix)
        + (f" at {short(trial.commit)}" if trial.commit and not trial.commit.startswith(fix["ref"]) else "")
        for fix, trial in tried
        if trial.verdict == "fixed"
    ]


def checks_in_brief(result: Result) -> str:
    """Of the first culprit alone: what cures the bad version for a further one would read as if it were this one."""
    further = {culprit.id for culprit in result.further}
    checks = [check for check in result.verification if check.candidate not in further]
    return "; ".join(dict.fromkeys(CHECKS[check.kind, check.passed] for check in checks))


def token(text: str) -> Markup:
    """White space is often all that tells one token from another."""
    shown = visible(text).replace(" ", "␣").replace("\n", "↵").replace("\t", "⇥")
    return Markup('<code class="token">{}</code>').format(shown) if text else Markup("<i>the end of the text</i>")


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def risk(chance: float) -> str:
    """Rounded up: a doubt is never shown as smaller than it is."""
    return "under 1%" if chance < 0.01 else f"{math.ceil(100 * chance - 1e-9)}%"


def number(count: int) -> str:
    return f"{count:,}"


def ago(moment: datetime) -> str:
    seconds = time.time() - moment.timestamp()
    if seconds > 30 * 86_400:
        return moment.strftime("%Y-%m-%d")
    return next((f"{counted(int(seconds / size), unit)} ago" for unit, size in AGES if seconds >= size), "just now")


def sentence(text: str) -> str:
    """Errors and reasons are written as clauses."""
    return text and text[0].upper() + text[1:] + ("" if text.rstrip()[-1:] in ".?!:…" else ".")


def visible(text: str) -> str:
    return INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], TERMINAL_CODES.sub("", text))


def with_code(text: str, culprit: Culprit | None = None) -> Markup:
    """The culprit's SHA becomes a link."""

    def code(piece: str) -> Markup:
        if culprit and is_web_address(culprit.url) and piece == short(culprit.id):
            return Markup('<a href="{}"><code>{}</code></a>').format(culprit.url, piece)
        return Markup("<code>{}</code>").format(piece)

    pieces = CODE.split(visible(text))  # plain text, then the two groups, and so on
    return Markup().join(code(piece) if index % 3 else piece for index, piece in enumerate(pieces) if piece)


def diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Each line with its kind. Inside a hunk, `--- x` is a removed line and not a header."""
    in_hunk = False
    for line in diff.rstrip("\n").split("\n"):
        in_hunk = line.startswith("@@") or (in_hunk and not line.startswith("diff "))
        kind = {"@": "hunk", "+": "added", "-": "removed"}.get(line[:1], "") if in_hunk else "header"
        yield "file" if line.startswith("diff ") else kind, line.removesuffix("\r")


def query(values: dict[str, Any]) -> str:
    return urlencode({name: value for name, value in values.items() if value})


def is_web_address(url: str | None) -> bool:
    """Escaping does not disarm a `javascript:` link."""
    return bool(url and url.startswith(("https://", "http://")))


class _SpecDumper(yaml.SafeDumper):
    """Writes scripts as people do, in blocks."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def as_yaml(spec: Spec) -> str:
    return yaml.dump(spec, Dumper=_SpecDumper, sort_keys=False, allow_unicode=True, width=10_000) if spec else ""


FILTERS = (
    *(ago, as_yaml, counted, culprits, diff_lines, duration, ends, excerpt, headline, noun, number),
    *(percent, query, sentence, short, space_of, state, subject, visible, with_code),
    *(checks_in_brief, cures, figure, fix_name, risk, token),
    *(failure_rows, notes, what_to_do, may_be_a_setting, place_of_divergence, rows_of_divergence),
)
