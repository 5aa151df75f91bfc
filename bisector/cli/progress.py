"""Show a job's progress on standard error: redrawn in a terminal, a line at a time elsewhere."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from bisector.documents import ACTIVE, Activity, Cell, JobDocument, Look, Provisional
from bisector.report.outline import blank, excerpt, provisional
from bisector.report.terminal import ends_table, headline, plain
from bisector.report.wording import counted, duration, short, spent

if TYPE_CHECKING:
    from bisector.cli.ask import Asker

POLL = 0.2
LONGEST_SILENCE = 15  # seconds, where lines are not redrawn
WORTH_NAMING = 0.002  # a probability
LOOK_CHARACTERS, LOOK_LINES = 600, 12
STAGES = {
    "queued": "waiting for a worker:",
    "checkout": "checking out",
    "download": "fetching files for",
    "setup": "setting up",
    "build": "building",
    "run": "running",
}
BARS = " ▁▂▃▄▅▆▇█"


def follow(fetch: Callable[[], JobDocument], *, show_looks: bool = True, asker: "Asker | None" = None) -> JobDocument:
    """Returns the document of the job once it has ended."""
    console = Console(stderr=True, highlight=False)
    said: set[str] = set()
    likely: Provisional | None = None
    has_shown_ends = False

    def say_once(text: Text, key: str = "") -> None:
        if (key or text.plain) not in said:
            said.add(key or text.plain)
            console.print(text, soft_wrap=True)

    def tell_of_the_likely(document: JobDocument) -> None:
        nonlocal likely
        if likely and (not document.provisional or document.provisional.id != likely.id):
            console.print(plain(f"Withdrawn: further runs do not bear out {short(likely.id)}.", "yellow"))
        if document.provisional and document.provisional != likely:
            console.print(plain(f"Provisional: {provisional(document.provisional)}", "bold"), soft_wrap=True)
        likely = document.provisional

    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        while True:
            document = fetch()
            if asker and asker.has_question():  # after the fetch, so that no run of a job that has ended is missed
                live.update("")
                live.stop()
                asker.ask()
                live.start()
                continue
            if document.status not in ACTIVE:
                tell_of_the_likely(document)
                break
            for look in document.progress.first_look if show_looks and not document.result else ():
                heading, text, reading = look_lines(look)
                say_once(Text("\n").join([heading, text]), f"text of {look.end}")
                if look.verdict:
                    say_once(reading)
            looks = document.progress.first_look
            if show_looks and not document.result and [bool(look.verdict) for look in looks] == [True, True]:
                for table in () if has_shown_ends else ends_table(document):
                    console.print(table)
                    has_shown_ends = True
            for note in document.progress.notes:
                say_once(plain(note.message, "yellow"))
            tell_of_the_likely(document)
            if document.result:
                say_once(headline(document.result))  # the follow-ups may take as long again
            if console.is_terminal:
                live.update(_view(document, console.width), refresh=True)
            else:
                busy = [_doing(one) for one in document.activity if one.stage != "queued"]
                line = "; ".join([_status(document), *busy])
                period = document.cost.seconds // LONGEST_SILENCE
                say_once(plain(line), f"{document.progress.doing} {document.progress.remaining} {busy} {period}")
            time.sleep(POLL)
        live.update("")
    return document


def what_is_known(document: JobDocument) -> str:
    """For a job that is stopped before its end."""
    if document.result:
        return headline(document.result).plain
    if document.provisional:
        return plain(f"Provisional: {provisional(document.provisional)}").plain
    cells = [cell for cell in document.progress.picture if cell.probability >= WORTH_NAMING]
    if not (cells and document.progress.remaining):
        return "Nothing is known yet of where it began."
    left = counted(document.progress.remaining, "candidate")
    return f"About {left} still in question, beginning at {short(cells[0].id)}."


def look_lines(look: Look) -> tuple[Text, Text, Text]:
    """Whose output it is, the output, and how it was read."""
    name = f"{look.end} end, {short(look.candidate)}"
    before, span, after = excerpt(look, LOOK_CHARACTERS)
    before = "\n".join(before.split("\n")[-LOOK_LINES // 3 :])
    text = Text.assemble(plain(before), plain(span, "red underline"), plain(after))
    lines = text.split("\n")[:LOOK_LINES] if look.text.strip() else [Text(blank(look.text), "dim")]
    reading = f"The {name}, reads as {look.verdict}. {look.reason}" if look.verdict else look.reason
    return (
        plain(f"The first run of the {name} (from {look.source}):", "bold"),
        Text("\n").join(Text.assemble(("  | ", "dim"), line) for line in lines),
        plain(reading, {"good": "green", "bad": "red"}.get(look.verdict or "", "yellow")),
    )


def _status(document: JobDocument) -> str:
    progress, cost = document.progress, document.cost
    parts = [progress.doing or "Reading the history"]
    if progress.remaining is not None and progress.candidates:
        left = min(progress.remaining, progress.candidates)
        parts[0] += f": {left:,} of {counted(progress.candidates, 'candidate')} left"
    if progress.seconds_left:
        parts.append(f"about {duration(progress.seconds_left)} to go")
    return ", ".join([*parts, spent(cost)])


def _doing(activity: Activity) -> str:
    return f"{STAGES.get(activity.stage, activity.stage)} {activity.label}"


def _view(document: JobDocument, width: int) -> RenderableType:
    lines = [plain(f"{_status(document)}, {duration(document.cost.seconds)}", "bold")]
    if document.progress.picture and not document.result:
        strip = _strip(document.progress.picture, width - 9)
        lines.append(Text.assemble(("old ", "dim"), (strip, "cyan"), (" new", "dim")))
    for activity in document.activity[:8]:
        last = next(iter(activity.log.strip().splitlines()[-1:]), "")
        lines.append(Text.assemble(plain(f"  {_doing(activity)} ({activity.seconds:.0f} s)  "), plain(last, "dim")))
    for line in lines:
        line.no_wrap, line.overflow = True, "ellipsis"
    return Group(*lines)


def _strip(picture: list[Cell], width: int) -> str:
    """Where the culprit probably is, across the range."""
    size = picture[-1].start + picture[-1].count
    columns = [0.0] * max(1, min(width, size, 80))
    for cell in picture:
        first, last = (node * len(columns) // size for node in (cell.start, cell.start + cell.count - 1))
        for column in range(first, last + 1):
            columns[column] += cell.probability / (last - first + 1)
    top = max(columns) or 1
    return "".join(BARS[round(mass / top * (len(BARS) - 1))] for mass in columns).replace(" ", "·")
