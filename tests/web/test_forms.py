import pytest

from bisector.api.web import forms, wording
from bisector.builds import check_spec
from bisector.errors import BadInput
from bisector.spec import SpecError, parse_spec

DIFF = "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n"


def as_a_browser_sends(values):
    return {name: value.replace("\n", "\r\n") for name, value in values.items()}


@pytest.mark.parametrize(
    "fields",
    [
        {"repo": "r", "good": "4.10", "repro": "a\n  b\n", "oracle": "exit-code", "timeout": 2.5, "narrow": True},
        {"repo": "r", "good": ["a", "1e3"], "repro": "x", "oracle": {"kind": "match", "bad": r"\d+: #"}},
        {"package": "p", "good": "1.0", "bad": "2.0", "repro": "x", "env": {"A": "null", "B": "", "C": "no"}},
        {"repo": "r", "repro": "x", "files": {"a.txt": "dos\r\nfile \n\n", "b": " 日本語\n\tx"}, "patches": [DIFF]},
        {"repo": "r", "recipe": {"kind": "llama.cpp", "backend": "cuda", "args": "-fa"}, "prompts": ["Hi", "Who?"]},
        {"versions": ["1", "2"], "good": "1", "download": ["https://a/{version}"], "source": "r", "repro": "x"},
        {"conda": "a", "good": "1", "source": {"repo": "r", "build": "make"}, "repro": "x"},
        {"environments": {"good": "a==1\nb==1", "bad": "a==2"}, "repro": "x"},
        {"revisions": "main", "models": {"main": {"hf": "a/b"}}, "good": "v1", "repro": "x"},
        {"image": "a/b", "good": "1", "bad": "2", "repro": "x"},
        {"repo": "r", "recipe": "other", "prompts": ["two\nlines", {"text": "Hi", "max_tokens": 5}, " space"]},
        {"repo": "r", "repro": "x", "models": {"main": {"hf": "a/b", "revision": "c", "files": ["d/e.gguf"]}}},
        {"repo": "r", "repro": "x", "models": {"main": {"hf": "a/b", "files": ["c", "d"]}, "draft": {"path": "m"}}},
        {"repo": "r", "repro": "x", "env": {"A": "'quoted'", "B": "b"}, "requires": {"gpus": 0, "labels": ["a"]}},
    ],
)
def test_a_spec_survives_the_form(fields):
    spec = parse_spec(fields)
    assert parse_spec(forms.read_spec(as_a_browser_sends(forms.fill_in(spec.fields())))) == spec


@pytest.mark.parametrize(
    ("values", "box", "words"),
    [
        ({"repo": "r"}, "repro", "is missing"),
        ({"repo": "r", "repro": "x", "timeout": "soon"}, "timeout", "soon"),
        ({"repo": "r", "repro": "x", "more": "timeout: soon"}, "more", "soon"),
        ({"repo": "r", "repro": "x", "more": "budgte: {}"}, "more", "did you mean 'budget'"),
        ({"repo": "r", "repro": "x", "more": "a: ["}, "more", "not valid YAML"),
        ({"repo": "r", "repro": "x", "more": "repo: s"}, "repo", "give it once"),
        ({"repo": "r", "repro": "x", "env": "A=1\r\nB"}, "env", "line 2"),
        ({"repo": "r", "repro": "x", "gpus": "two"}, "gpus", "two"),
        ({"repo": "r", "repro": "x", "gpus": "1", "more": "requires: {vram_gb: lots}"}, "more", "lots"),
        ({"repo": "r", "repro": "x", "backend": "cuda"}, "recipe", "“Recipe” is missing"),
    ],
)
def test_an_error_goes_beside_the_box_that_caused_it(values, box, words):
    with pytest.raises(SpecError) as refusal:
        parse_spec(forms.read_spec(values))
    problems = forms.mistakes(values, refusal.value, lambda fields: None)
    assert list(problems) == [box]
    assert words in problems[box]


@pytest.mark.parametrize(
    ("values", "boxes"),
    [
        ({}, ["repo", "repro"]),
        (
            {"good": "v1", "bad": "v1", "timeout": "soon", "more": "a: 1\nb: 2"},
            ["repo", "good", "repro", "timeout", "more"],
        ),
        # Nothing is said to be missing that may be in the text that cannot be read, or that has a mistake of its own.
        ({"timeout": "soon", "more": "repro: ["}, ["timeout", "more"]),
        ({"repo": "r", "recipe": "python", "more": "prompts: [{text: a, max_tokens: 0}]"}, ["more"]),
        ({"package": "not a name", "repro": "x"}, ["package"]),
        ({"image": "Not An Image", "timeout": "soon"}, ["image", "repro", "timeout"]),
        ({"repo": "r", "recipe": "llama.cpp", "backend": "xpu", "args": "'"}, ["backend", "args", "model"]),
    ],
)
def test_every_mistake_is_told_at_once(values, boxes):
    def check(fields):
        check_spec(parse_spec(fields))

    with pytest.raises(BadInput) as refusal:
        check(forms.read_spec(values))
    assert list(forms.mistakes(values, refusal.value, check)) == boxes


@pytest.mark.parametrize(
    ("typed", "model"),
    [
        (" /models/a.gguf", {"path": "/models/a.gguf"}),
        ("models/a.gguf", {"path": "models/a.gguf"}),
        ("Qwen/Qwen2-0.5B", {"hf": "Qwen/Qwen2-0.5B"}),
        (
            "https://huggingface.co/a/b/resolve/v1/c.gguf?download=true",
            {"hf": "a/b", "revision": "v1", "files": ["c.gguf"]},
        ),
    ],
)
def test_a_model_is_taken_as_people_paste_it(typed, model):
    assert forms.read_spec({"model": typed, "more": "# nothing else\r\n"}) == {"models": {"main": model}}


@pytest.mark.parametrize(
    ("typed", "fix"),
    [
        (" #123\r\n", {"ref": "pull/123/head"}),
        ("https://github.com/o/r/pull/9/files#diff-1", {"ref": "pull/9/head"}),
        ("https://github.com/o/r/commit/abc1234?diff=split", {"ref": "abc1234"}),
        ("fix/rope", {"ref": "fix/rope"}),
        (DIFF.strip().replace("\n", "\r\n"), {"patch": DIFF}),
    ],
)
def test_a_fix_is_taken_as_people_paste_it(typed, fix):
    assert forms.read_fix(typed).model_dump(exclude_none=True) == fix


@pytest.mark.parametrize("typed", ["", "please fix it", "--force"])
def test_what_is_no_fix_is_refused(typed):
    with pytest.raises(SpecError):
        forms.read_fix(typed)


def test_only_shas_and_backticks_become_code():
    marked = wording.with_code("1dcbe86a: <b> `a<b` defaced 1234567 a/1dcbe86a")
    assert marked == "<code>1dcbe86a</code>: &lt;b&gt; <code>a&lt;b</code> defaced 1234567 a/1dcbe86a"


def test_controls_are_shown_and_colours_dropped():
    assert wording.visible("\x1b[31ma\x00\u202eb\x1b[0m\n") == "a\\x00\\u202eb\n"


def test_a_removed_line_that_looks_like_a_header_is_still_removed():
    diff = "diff --git a b\n--- a\n@@ -1 +1 @@\n--- sql comment\n+x\n y\ndiff --git c d\n+++ d\n"
    kinds = [kind for kind, _ in wording.diff_lines(diff)]
    assert kinds == ["file", "header", "hunk", "removed", "added", "", "file", "header"]
