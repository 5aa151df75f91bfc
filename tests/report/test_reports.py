import io

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from bisector.documents import Result
from bisector.report import markdown, percent, prose
from bisector.report.terminal import report
from bisector.report.wording import failures
from support.history import PASSES, Repo, engine
from support.jobs import bisect

HOSTILE = "@octocat fixes #12 <img src=x> [a](http://b) ``` | [bold]\x1b[2J"


@pytest.fixture(scope="module")
def document(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("hostile") / "repo")
    fails = f"echo 'RuntimeError: {HOSTILE}' >&2; exit 1"
    shas = repo.line([engine(PASSES), engine(fails)], title=HOSTILE)
    spec = {"repo": str(repo.path), "good": shas[0], "repro": "./engine", "narrow": True}
    return bisect(spec | {"matrix": {"A": ["1", HOSTILE]}, "fixes": [{"ref": "@octocat|#12"}]})


def test_foreign_text_is_only_ever_code_in_markdown(document):
    blocks = MarkdownIt().enable("table").parse(markdown(document))
    tokens = [token for block in blocks for token in block.children or [block]]
    live = "".join(token.content for token in tokens if token.type not in ("code_inline", "fence"))
    assert "@octocat" in markdown(document)
    assert not any(sign in live for sign in ("@octocat", "#12", "<img", "http://b"))
    assert not any(token.type == "link_open" for token in tokens)


def test_the_answer_takes_five_lines_and_gives_the_title_once(document):
    lead, _, folded = markdown(document, pulls={document.result.culprit.id: 4}).partition("<details>")
    assert len(list(filter(None, lead.splitlines()))) <= 5
    title, symptom = lead.split("It fails, with")  # the error quotes the same words
    assert (title.count("@octocat"), symptom.count("@octocat")) == (1, 1)
    assert all(part in lead for part in (document.result.culprit.id[:10], "% confidence", "pull request #4"))
    assert "RuntimeError" in folded


def test_an_error_is_quoted_in_one_piece():
    sentence = "Mend `bisector run -v`: [Errno 2] no file <a_b>, here"
    assert prose(sentence) == "Mend `bisector run -v`: `[Errno 2] no file <a_b>`, here"


def test_the_repeat_command_warns_of_hidden_values(document):
    assert "hidden values" not in markdown(document)
    hidden = document.model_copy(update={"spec": document.spec | {"env": {"N": "***"}}})
    assert "`env.N` stand for hidden values" in markdown(hidden)


def test_every_finding_is_shown_and_stays_text(document):
    commit = {"id": "c" * 40, "title": f"Inner {HOSTILE}"}
    parting = {
        "before": HOSTILE,
        "good_token": " Paris",
        "bad_token": " Lyon",
        "good_probability": 0.9,
        "source": "model",
    }
    fields = {
        "culprit": {"id": "b2", "inner": commit | {"within": "b2"}},
        "further": [{"id": "b7", "title": HOSTILE}],
        "verification": [{"kind": "undone", "candidate": "b2", "passed": True, "text": "Undoing it cures bad."}],
        "judge_doubt": 0.0312,
        "evidence": {"bad": {"run": 1, "candidate": "b2", "text": "x", "reason": "far", "parting": parting}},
        "between": {"repo": "r", "before": "a", "after": "c", "total": 31, "commits": [commit]},
        "dependencies": [{"name": "numpy", "before": "1.26", "after": None}],
        "curve": [{"id": "b1", "position": 0, "value": 12.25, "runs": 3}],
    }
    found = document.model_copy(update={"result": Result(**document.result.model_dump() | fields)})
    lead, _, folded = markdown(found).partition("<details>")
    assert all(part in lead for part in ("Inside `b2`", "cccccccccc", "Also to blame:** `b7`", "about 3.2%"))
    assert all(part in folded for part in ("Undoing it", '`" Paris"` | 90%', '`" Lyon"`', "`numpy`", "12.25"))
    test_foreign_text_is_only_ever_code_in_markdown(found)
    found.result.culprit.inner = None
    assert all(part in markdown(found) for part in ("31 commits", "Inner"))


def test_a_huge_result_still_fits_a_comment(document):
    huge = document.model_copy(deep=True)
    huge.result.hunks = [huge.result.hunks[0].model_copy(update={"diff": "+x\n" * 5000})] * 50
    text = markdown(huge)
    assert len(text) <= 60_000
    assert text.count("```diff") == text.count("+x\n```") + text.count("+x\n+\n```") > 0


def test_foreign_text_cannot_drive_the_terminal(document):
    screen = io.StringIO()
    Console(file=screen, width=200).print(*report(document, document.result))
    assert "[bold]" in screen.getvalue()
    assert "\x1b" not in screen.getvalue()


def test_figures_never_claim_more_than_is_known():
    assert [percent(share) for share in (1.0, 0.9899, 0.579, 0.00001)] == ["99.9%", "98.9%", "57%", "under 0.1%"]
    assert failures(0, 9) == "0 of 9 runs, so it probably fails less than 29% of the time"
    assert failures(3, 3) == "3 of 3 runs, so it probably fails more than 36% of the time"
