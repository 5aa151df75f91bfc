"""Branches that do not build, crash, or break twice, checked by real jobs."""

import pytest

from support.branches import MILLISECONDS, events, named


@pytest.mark.parametrize(
    "fields", [{"build": ". ./a; (( ! A ))"}, {"oracle": MILLISECONDS}], ids=["does not build", "crashes"]
)
def test_a_tip_without_a_verdict_is_not_green(branch, fields):
    main = branch("(( A )) && kill -SEGV $$; echo ms=100", **fields)
    assert main.check()["status"] == "healthy"
    main.push((1, 0))
    assert main.look()["status"] == "checking"
    for watch in (main.check(), main.look()):
        assert (watch["status"], bool(watch["error"]), events(watch)) == ("untestable", True, [])
    main.check()
    main.push((0, 0))
    watch = main.check()
    assert (watch["status"], watch["error"]) == ("healthy", None)


def test_a_tip_with_nothing_to_be_compared_with_is_what_the_next_is_compared_with(branch):
    main = branch("echo ms=$((100 + A))", oracle=MILLISECONDS, good="HEAD")
    assert main.check()["last_good"] == main.shas[-1]
    [slow] = main.push((50, 0))
    assert named(main.check()) == {slow}


FIRST, SECOND = (
    "(( A )) && { echo 'KeyError: rope' >&2; exit 1; }",
    "(( B )) && { echo 'TypeError: mask' >&2; exit 1; }",
)


@pytest.mark.parametrize(
    "script",
    [f"{FIRST}; {SECOND}; echo ok", f"{SECOND}; {FIRST}; echo ok", "(( ! A && ! B )) && echo ok"],
    ids=["the first hides the second", "the second hides the first", "they look the same"],
)
def test_a_culprit_that_was_fixed_under_a_second_break_is_no_longer_named(branch, script):
    main = branch(script)
    first = main.push((1, 0), (1, 0))[0]
    assert named(main.check()) == {first}
    second = main.push((1, 0), (1, 1), (1, 1), (0, 1), (0, 1))[1]
    watch = main.check()
    assert (watch["status"], events(watch), named(watch)) == ("broken", ["broken", "broken"], {second})
    main.push((0, 1))
    watch = main.check()
    assert (events(watch), named(watch)) == (["broken", "broken"], {second})


def test_a_culprit_that_is_reworded_or_brought_back_still_breaks_the_tip(branch):
    main = branch("(( ! A ))")
    first = main.push((1, 0), (1, 0))[0]
    main.check()
    main.push((2, 0), (2, 0))
    watch = main.check()
    assert (events(watch), named(watch)) == (["broken"], {first})
    again = main.push((0, 0), (0, 0), (0, 0), (1, 0), (1, 0))[3]
    watch = main.check()
    assert (watch["status"], named(watch)) == ("broken", {again})


@pytest.mark.parametrize("second", [30, 90])
def test_a_second_slowdown_is_reported_and_the_first_is_not_forgotten(branch, second):
    main = branch("echo ms=$((100 + A + B))", oracle=MILLISECONDS)
    first = main.push((50, 0), (50, 0))[0]
    assert named(main.check()) == {first}
    later = main.push((50, 0), (50, second), (50, second))[1]
    watch = main.check()
    assert (named(watch), events(watch)) == ({first, later}, ["broken", "broken"])
    main.push((50, 0))
    watch = main.check()
    assert (watch["status"], named(watch), events(watch)) == ("broken", {first}, ["broken", "broken"])
