"""A result as Markdown: the answer in a few lines, and everything else folded below it."""

import json
import math
import re
from collections.abc import Iterator, Mapping

from bisector.documents import Culprit, JobDocument, Parting, Result, Sample
from bisector.report import outline
from bisector.report.divergence import place_of_divergence, rows_of_divergence
from bisector.report.markdown_text import BLOCK, code, fenced, linked, prose, table
from bisector.report.outline import TITLE
from bisector.report.repeat import repeat_command, repeat_warning
from bisector.report.wording import chance, counted, percent, short

MAX_LENGTH = 60_000  # GitHub takes 65,536 characters in a comment
EXCERPT = 700
SHOWN_ROWS, SHOWN_LAYERS = 30, 8


def markdown(document: JobDocument, link: str | None = None, pulls: Mapping[str, int] = {}) -> str:
    """`pulls` gives the number of the pull request that merged a commit."""
    footer = f"[Job {document.id}]({link})" if link else f"Job `{document.id}`"
    error = [fenced(document.error[:BLOCK], "text")] if document.error else []
    if not (result := document.result):
        heading = f"### The job {'failed' if document.status == 'failed' else f'is {document.status}'}"
        return "\n\n".join([heading, *error, *provisional(document), *first_look(document), footer]) + "\n"
    notes = f"{counted(count, 'note')}, " if (count := len(outline.notes(result))) else ""
    sections = [*_answer(document, result, pulls), *error]
    sections.append(f"<details><summary>Details: {notes}evidence, and how to repeat it</summary>")
    room = MAX_LENGTH - sum(map(len, sections)) - len(footer) - 200
    for section in _details(document, result):
        if (room := room - len(section) - 2) < 0:
            sections.append("The rest is too long for this report.")
            break
        sections.append(section)
    return "\n\n".join([*sections, "</details>", footer]) + "\n"


def summary(result: Result) -> str:
    """With the culprit's title as one span of code."""
    title = result.culprit.title[:TITLE] if result.culprit and result.culprit.title != result.culprit.id else ""
    before, quoted, after = result.summary.partition(title) if title else (result.summary, "", "")
    if not quoted:
        return prose(before)
    return f"{prose(before)}{' ' * before.endswith(' ')}{code(quoted)}{' ' * after.startswith(' ')}{prose(after)}"


def provisional(document: JobDocument) -> Iterator[str]:
    if likely := document.provisional:
        title = "" if likely.id in likely.title else f" {code(likely.title[:TITLE])}"
        yield f"**Provisional, not verified yet:** {code(short(likely.id))}{title} is the likely culprit."


def first_look(document: JobDocument) -> Iterator[str]:
    """What each end printed in its first run, so that a mistake in the set-up shows before the search is spent."""
    for look in document.progress.first_look:
        verdict = f"judged {look.verdict}" if look.verdict else "not judged yet"
        heading = (
            f"**First run at {look.end}** ({code(short(look.candidate))}), read from {prose(look.source)}, {verdict}"
        )
        yield f"{heading}{f': {prose(look.reason)}' if look.reason else ''}\n\n{_output(look)}"
    yield from _ends_table(document)


def _ends_table(document: JobDocument) -> Iterator[str]:
    if rows := document.progress.observed[:SHOWN_ROWS]:
        yield table(["Observed", "Good end", "Bad end"], [[*map(prose, (one.name, one.good, one.bad))] for one in rows])


def _answer(document: JobDocument, result: Result, pulls: Mapping[str, int]) -> Iterator[str]:
    yield f"### {outline.heading(document, result)}"
    yield summary(result)
    lines = []
    for culprit in outline.culprits(result):
        role = f"Inside {code(culprit.within)}" if culprit.within else "Fix" if result.change == "fix" else "Culprit"
        lines.append(f"**{role}:** {_culprit(culprit, result, pulls)}")
    if result.further:
        lines.append(f"**Also to blame:** {'; '.join(_culprit(one, result, pulls) for one in result.further[:5])}")
    if (between := result.between) and not (result.culprit and result.culprit.inner):
        commits = counted(between.total, "commit")
        compared = f": {linked('compare them', between.url)}" if between.url else ""
        lines.append(f"**Between the two versions:** {commits}{compared}")
    if result.culprit and (counts := result.failures):
        before, after = (f"{side.failures} of {counted(side.runs, 'run')}" for side in (counts.before, counts.after))
        doubt = (
            f" The chance that the judge misread the text is {chance(result.judge_doubt)}."
            if result.judge_doubt
            else ""
        )
        lines.append(f"**Failed:** {before} before it, and {after} with it.{doubt}")
    if result.divergence:
        lines.append(f"**The numbers first go wrong in** {code(place_of_divergence(result.divergence))}")
    if advice := outline.what_to_do(result):
        lines.append(f"**What to try:** {prose(advice)}")
    if lines:
        yield "\n".join(f"- {line}" for line in lines)


def _culprit(culprit: Culprit, result: Result, pulls: Mapping[str, int]) -> str:
    is_said = culprit.title[:TITLE] in result.summary or culprit.title == culprit.id
    title = "" if is_said else f" {code(culprit.title[:200])}"
    author = f" by {code(culprit.author[:200])}" if culprit.author else ""
    date = f", {culprit.date[:10]}" if re.match(r"[\d-]{10}", culprit.date) else ""
    pull = f", pull request #{pulls[culprit.id]}" if culprit.id in pulls else ""
    return f"{linked(culprit.id, culprit.url)}{title}{author}{date}{pull}"


def _details(document: JobDocument, result: Result) -> Iterator[str]:
    for note in outline.notes(result):
        yield f"> **Note:** {prose(note.message)}"
    if result.verification:
        yield "**Checked**\n\n" + "\n".join(f"- {prose(check.text)}" for check in result.verification)
    if result.suspects and not result.culprit:
        shown = result.suspects[: outline.SHOWN_SUSPECTS]
        rows = [[linked(one.id, one.url), percent(one.probability), code(one.title)] for one in shown]
        yield table(["Suspect", "Probability", "Title"], rows)
    for heading, sample in outline.samples(result):
        yield f"**{prose(heading)}** ({prose(sample.reason)})\n\n{_output(sample)}"
        if sample.parting:
            yield _parting(sample.parting)
    yield from _ends_table(document) if outline.samples(result) else first_look(document)
    for symptom in outline.other_symptoms(result):
        checks = "".join(f"\n- {prose(check.text)}" for check in symptom.verification)
        begins = code(short(symptom.culprit.id if symptom.culprit else ""))
        yield f"**From {begins}**, it {prose(symptom.text)}.\n{checks}"
        yield from (f"**{prose(heading)}**\n\n{_output(sample)}" for heading, sample in outline.samples(symptom))
    if result.log:
        yield f"The end of its log:\n\n{fenced(result.log[-BLOCK:], 'text')}"
    yield "\n".join(f"- **{name}:** {prose(value)}" for name, value in outline.facts(document, result))
    if len(command := repeat_command(document)) <= BLOCK:
        warning = repeat_warning(document)
        yield f"**Repeat it locally.** {prose(warning or '')}".rstrip() + f"\n\n{fenced(command, 'sh')}"
    yield from (fenced(culprit.diffstat, "text") for culprit in outline.culprits(result) if culprit.diffstat)
    yield from _follow_ups(result)
    yield from _between_versions(result)


def _output(sample: Sample) -> str:
    shown = "".join(outline.excerpt(sample, EXCERPT))
    return fenced(shown if sample.text.strip() else outline.blank(sample.text), "text")


def _parting(parting: Parting) -> str:
    def choice(token: str, probability: float | None, bound: str = "") -> list[str]:
        shown = code(json.dumps(token, ensure_ascii=False)) if token else "stops"  # quoted, as its spaces matter
        return [shown, "unknown" if probability is None else f"{bound}{percent(probability)}"]

    rows = [
        ["Good", *choice(parting.good_token, parting.good_probability)],
        ["Bad", *choice(parting.bad_token, parting.bad_probability, "at most " * parting.at_most)],
    ]
    place = f"after {code(parting.before)}" if parting.before.strip() else "at the first token"
    return f"**The builds part** {place}:\n\n" + table(["Build", "Next token", "The good build's probability"], rows)


def _between_versions(result: Result) -> Iterator[str]:
    if result.between and result.between.commits and not (result.culprit and result.culprit.inner):
        shown = result.between.commits[-SHOWN_ROWS:]
        which = f"The newest {len(shown)} commits" if len(shown) < result.between.total else "Commit"
        yield table([which, "Title"], [[linked(one.id, one.url), code(one.title[:200])] for one in shown])
    if result.dependencies:
        rows = [
            [code(one.name), code(one.before or "absent"), code(one.after or "absent")] for one in result.dependencies
        ]
        yield table(["Dependency", "Before", "After"], rows[:SHOWN_ROWS])


def _follow_ups(result: Result) -> Iterator[str]:
    if result.fixes:
        rows = [[code(fix.name), fix.verdict.replace("_", " "), prose(fix.reason)] for fix in result.fixes]
        yield table(["Proposed fix", "Verdict", "Why"], rows)
    if result.triggers:
        parts = [f"{code(name)} is {' or '.join(map(code, values))}" for name, values in result.triggers.items()]
        yield f"**Triggers:** {'; '.join(parts)}"
    if result.matrix:
        rows = [[*map(code, row.values.values()), row.verdict, prose(row.reason)] for row in result.matrix]
        yield table([*map(code, result.matrix[0].values), "Verdict", "Why"], rows)
    if result.hunks:
        yield "**The hunks that make the difference:**"
        yield from (fenced(hunk.diff[:BLOCK], "diff") for hunk in result.hunks)
    if found := result.divergence:
        yield table(["Trace", ""], [[name, prose(value)] for name, value in rows_of_divergence(found)])
        worst = sorted(found.errors, key=lambda one: -one.error)[:SHOWN_LAYERS]
        yield "Largest errors: " + ", ".join(f"{one.error:.2g} in layer {one.layer}" for one in worst)
        yield from (
            f"It is mentioned in {code(one.path)}:\n\n{fenced(one.diff[:BLOCK], 'diff')}" for one in found.hunks
        )
    if result.curve:
        step = math.ceil(len(result.curve) / SHOWN_ROWS)
        rows = [[code(short(point.id)), f"{point.value:.4g}", str(point.runs)] for point in result.curve[::step]]
        yield table(["Measured", "Value", "Runs"], rows)
