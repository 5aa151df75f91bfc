from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bisector.capture import Reply, ToolCall
from bisector.judges import encoder
from bisector.oracles.structure import losses
from bisector.output.extract import extract
from bisector.output.passage import Passage, passages_of
from support.needs import require
from support.pairs import BREAD, CASES, WEATHER


def read(output, prompt):
    return [replace(passage, prompt=passage.prompt or prompt) for passage in extract(output + "\n").passages]


def nearness(text, others):
    require(encoder.has_encoder(), "the torch extra")
    return encoder.nearness(text, others)


def kinds(case, output):
    return [loss.kind for loss in losses([read(case.good, case.prompt)], read(output, case.prompt), nearness)]


@pytest.mark.parametrize("name", CASES)
def test_rewording_loses_nothing(name):
    case = CASES[name]
    assert {text: found for text in (case.good, *case.harmless) if (found := kinds(case, text))} == {}


@pytest.mark.parametrize(("name", "kind"), [(name, kind) for name, case in CASES.items() for kind in case.broken])
def test_each_kind_of_loss_is_found(name, kind):
    case = CASES[name]
    assert {text: found for text in case.broken[kind] if kind not in (found := kinds(case, text))} == {}


def test_a_flaw_that_any_good_run_has_is_normal():
    sound, flawed, other = ([Passage(text)] for text in ('{"a": 1}', '{"a": 1,}', '{"b" 2}'))
    assert [loss.kind for loss in losses([sound], other)] == ["json"]
    assert losses([sound, flawed], other) == []


def test_answers_are_compared_by_prompt():
    good = [Passage('{"a": 1}', "As JSON?"), Passage(BREAD, "In words?")]
    assert losses([good], good[::-1]) == []
    (loss,) = losses([good], [good[1], Passage("It is one.", "As JSON?")])
    assert (loss.kind, loss.place) == ("json", 1)


def test_the_padding_of_a_batch_is_no_fault():
    good = [Passage("It is 42.", "Six sevens?"), Passage(BREAD, "Bread?", padding=9)]
    assert losses([good[:1]], [replace(good[0], padding=9)])
    assert losses([good], [replace(good[0], padding=30), replace(good[1], padding=0)]) == []


@pytest.mark.parametrize(
    ("good", "bad", "lost"),
    [
        ("The best bread is rye, baked slowly.", "The best bread isrye, baked slowly.", ["spaces"]),
        ("The best bread is rye, baked slowly.", "The best bread isn't white at all.", []),
        ("The best bread is\n Rye, baked slowly.", "The best bread is\nRye, baked slowly.", []),
    ],
)
def test_damage_where_an_answer_begins(good, bad, lost):
    good, bad = (extract(output, ["The best bread is"]).passages for output in (good, bad))
    assert [loss.kind for loss in losses([good], bad)] == lost


def test_the_span_marks_the_damage():
    (loss,) = losses([[Passage(BREAD)]], [Passage("Knead it, 会议 and then bake the loaf.")])
    assert loss.text[slice(*loss.span)] == "会议"


def test_a_servers_reply_is_read_with_its_calls():
    good, bad = (Reply("Oslo?", "", tool_calls=(ToolCall("weather", text),)) for text in (WEATHER[1], WEATHER[1][:-1]))
    assert [loss.kind for loss in losses([list(passages_of(good))], list(passages_of(bad)))] == ["tool_call"]


def test_topic_needs_a_prompt_and_the_model():
    elsewhere = "Glaciers carve deep valleys as they creep down from the mountains over thousands of years."
    assert losses([[Passage(BREAD)]], [Passage(elsewhere)], nearness) == []
    good, run = [[Passage(BREAD, "How is bread made?")]], [Passage(elsewhere, "How is bread made?")]
    assert losses(good, run, lambda *_: None) == []
    assert [loss.kind for loss in losses(good, run, nearness)] == ["topic"]


PIECES = [
    '{"a":',
    "}",
    "[",
    '"',
    "```",
    "js\n",
    "\n",
    "<think>",
    "</think>",
    "<|x|>",
    "the ",
    "会",
    "\ud800",
    "\0",
    "def f():",
    "<a>",
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12).map("".join)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(TEXTS, TEXTS, st.none() | st.just("tool"))
def test_any_two_texts_can_be_compared(good, text, tool):
    assert losses([[Passage(text, tool=tool)]], [Passage(text, tool=tool)]) == []
    for loss in losses([[Passage(good, tool=tool)]], [Passage(text, tool=tool)]):
        assert loss.span is None or 0 <= loss.span[0] <= loss.span[1] <= len(text)
