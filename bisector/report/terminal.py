"""A result for the terminal."""

import re
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from bisector.documents import Culprit, JobDocument, Result, SymptomReport
from bisector.report import outline
from bisector.report.divergence import place_of_divergence, rows_of_divergence
from bisector.report.wording import chance, counted, percent, short

EXCERPT, EXCERPT_LINES = 600, 16
CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str, style: str = "") -> Text:
    """Foreign text, which can neither be taken for markup nor drive the terminal."""
    return Text(CONTROLS.sub("", text), style)


def headline(result: Result, heading: str = "") -> Text:
    style = "bold green" if result.outcome == "found" else "bold yellow"
    return Text.assemble((f"{heading or outline.HEADLINES[result.outcome]}. ", style), plain(result.summary, "bold"))


def report(document: JobDocument, result: Result) -> Iterator[RenderableType]:
    yield headline(result, outline.heading(document, result))
    if advice := outline.what_to_do(result):
        yield Text.assemble(("What to try: ", "bold"), plain(advice))
    for culprit in outline.culprits(result):
        yield _culprit(culprit)
    for culprit in result.further:
        yield Text("Also to blame:", "bold")
        yield _culprit(culprit)
    if result.suspects and not result.culprit:
        shown = result.suspects[: outline.SHOWN_SUSPECTS]
        yield _table(
            ["Suspect", "Probability", "Title"], [[short(s.id), percent(s.probability), s.title] for s in shown]
        )
    if outline.samples(result):
        yield _side_by_side(result)
    yield from ends_table(document)
    if result.log:
        yield Text.assemble(("The end of its log:\n", "bold"), plain("\n".join(result.log.splitlines()[-25:])))
    if result.curve and not result.culprit:
        yield _table(
            ["Candidate", "Measured", "Runs"], [[short(p.id), f"{p.value:.6g}", str(p.runs)] for p in result.curve]
        )
    if result.verification:
        yield Text.assemble(("Checked:", "bold"), *(plain(f"\n- {check.text}") for check in result.verification))
    for symptom in outline.other_symptoms(result):
        yield plain(f"From {short(symptom.culprit.id if symptom.culprit else '')}, it {symptom.text}:", "bold")
        yield _side_by_side(symptom)
        yield from (plain(f"- {check.text}") for check in symptom.verification)
    yield from _follow_ups(result)
    facts = Table.grid(padding=(0, 2))
    doubt = [] if result.judge_doubt is None else [("Judge's doubt", chance(result.judge_doubt))]
    for name, value in [*doubt, *outline.facts(document, result), ("Job", document.id)]:
        facts.add_row(Text(name, "dim"), plain(value))
    yield facts
    for note in outline.notes(result):
        yield Text.assemble(("Note: ", "bold yellow"), plain(note.message))


def ends_table(document: JobDocument) -> Iterator[Table]:
    if rows := document.progress.observed:
        yield _table(["Observed", "Good end", "Bad end"], [[row.name, row.good, row.bad] for row in rows])


def _culprit(culprit: Culprit) -> RenderableType:
    lines = [f"Inside {culprit.within}:" if culprit.within else "", culprit.id, culprit.title]
    lines += [", ".join(filter(None, [culprit.author, culprit.date[:10]])), culprit.url or "", culprit.diffstat]
    return Padding(plain("\n".join(filter(None, dict.fromkeys(lines)))), (0, 2), expand=False)


def _side_by_side(of: Result | SymptomReport) -> Table:
    table = Table(box=box.SQUARE, expand=True, show_footer=True, footer_style="dim")
    cells = []
    for heading, sample in outline.samples(of):
        table.add_column(plain(heading), plain(sample.reason), ratio=1, overflow="fold")
        before, span, after = outline.excerpt(sample, EXCERPT)
        before = "\n".join(before.split("\n")[-EXCERPT_LINES // 2 :])
        lines = Text.assemble(plain(before), plain(span, "red underline"), plain(after)).split("\n")
        shown = Text("\n").join(lines[:EXCERPT_LINES])
        cells.append(shown if sample.text.strip() else Text(outline.blank(sample.text), "dim"))
    table.add_row(*cells)
    return table


def _follow_ups(result: Result) -> Iterator[RenderableType]:
    if between := result.between:
        shown = [] if result.culprit and result.culprit.inner else between.commits[-outline.SHOWN_SUSPECTS :]
        part = f", of which the newest {len(shown)}" if 0 < len(shown) < between.total else ""
        span = between.url or f"{short(between.before)}..{short(between.after)}"
        yield plain(f"Between the two versions: {span} ({counted(between.total, 'commit')}{part})")
        if shown:
            yield _table(["Commit", "Author", "Title"], [[short(one.id), one.author, one.title] for one in shown])
    if result.dependencies:
        rows = [[one.name, one.before or "absent", one.after or "absent"] for one in result.dependencies]
        yield _table(["Dependency", "Before", "After"], rows)
    for hunk in result.hunks:
        text = plain(hunk.diff[max(0, hunk.diff.find("@@")) :].rstrip("\n"))
        text.highlight_regex(r"(?m)^\+.*", "green")
        text.highlight_regex(r"(?m)^-.*", "red")
        yield Text.assemble(plain(f"Hunk in {hunk.path}\n", "bold"), text)
    if result.matrix:
        rows = [[*row.values.values(), row.verdict, row.reason] for row in result.matrix]
        yield _table([*result.matrix[0].values, "Verdict", "Why"], rows)
    if result.triggers:
        yield plain("Triggers: " + "; ".join(f"{name} is {' or '.join(on)}" for name, on in result.triggers.items()))
    if found := result.divergence:
        rows = [*map(list, rows_of_divergence(found))]
        rows += [
            ["Mentioned in", f"{hunk.path} {hunk.diff[hunk.diff.find('@@') :].splitlines()[0]}"] for hunk in found.hunks
        ]
        yield Text.assemble(("The numbers first go wrong in ", "bold"), plain(place_of_divergence(found), "bold"))
        yield _table(["Trace", ""], rows)
    if result.fixes:
        rows = [[fix.name, fix.verdict.replace("_", " "), fix.reason] for fix in result.fixes]
        yield _table(["Proposed fix", "Verdict", "Why"], rows)


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = Table(*head, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*map(plain, row))
    return table
