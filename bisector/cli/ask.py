"""`bisector run --ask`: show each distinct output once beside the good one, and take the person's verdict on it."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bisector.cli.dialogue import choose, has_terminal
from bisector.documents import Verdict
from bisector.investigation.outputs import Question, Questions
from bisector.investigation.statements import overrule
from bisector.report.outline import from_the_difference
from bisector.report.terminal import plain
from bisector.report.wording import short
from bisector.store.database import Database
from bisector.store.jobs import Conflict

SHOWN = 1200  # characters of each output
# As in `git bisect`, what is skipped counts neither way. Leaving it to the oracle would count it as good.
ANSWERS: dict[str, Verdict] = {"good": "good", "bad": "bad", "skip": "untestable"}


class Asker:
    """The job goes on while a question waits, and each answer is a correction, which sets it going again."""

    def __init__(self, db: Database, job_id: str) -> None:
        self._db, self._job_id, self._questions = db, job_id, Questions(db, job_id)
        self._console, self._listening = Console(stderr=True, highlight=False), has_terminal()
        self._refused: set[int] = set()
        if not self._listening:
            self._console.print("There is no terminal to ask at, so the outputs are listed at the end.", soft_wrap=True)

    def has_question(self) -> bool:
        return self._listening and bool(self._open()[1])

    def ask(self) -> None:
        good, questions = self._open()
        if not (good and questions):
            return
        self._console.print(_beside(good, question := questions[0]))
        answer = choose("Is the output on the right good or bad?", *ANSWERS, "quit asking")
        if answer not in ANSWERS:
            self._listening = False
            return
        try:
            with self._db.write() as session:
                overrule(self._db, session, self._job_id, question.run.number, ANSWERS[answer])
        except Conflict as refusal:
            self._refused.add(question.run.number)
            self._console.print(plain(f"Not taken: {refusal}", "yellow"), soft_wrap=True)

    def list_the_rest(self) -> None:
        good, questions = self._open()
        for question in questions if good else ():
            self._console.print(_beside(good or question, question))
            how = f"bisector mark {self._job_id} good|bad|untestable --run {question.run.number}"
            self._console.print(plain(f"No person has judged this output. To do so: {how}", "yellow"), soft_wrap=True)

    def _open(self) -> tuple[Question | None, list[Question]]:
        good, others = self._questions.now()
        return good, [one for one in others if one.is_open and one.run.number not in self._refused]


def _beside(good: Question, other: Question) -> Table:
    table, cells = Table(box=box.SQUARE, expand=True), []
    for heading, one, rival in (("The good output", good, other), (f"Run {other.run.number}", other, good)):
        table.add_column(plain(f"{heading}, at {short(one.run.candidate)}"), ratio=1, overflow="fold")
        same, differing, rest = from_the_difference(one.text, rival.text, SHOWN)
        text = Text.assemble(plain(same), plain(differing, "underline"), plain(rest))
        cells.append(text if one.text.strip() else Text("(no text)", "dim"))
    table.add_row(*cells)
    return table
