"""A verdict on shortened output is the verdict on the whole, or says that it cannot be."""

import itertools
import os
import re
from dataclasses import replace

import pytest

from bisector.builds.long_output import SearchedLog, shorten
from bisector.capture import Capture
from bisector.oracles.patterns import last_match
from bisector.spec import OracleSpec
from support.history import planted
from support.jobs import bisect
from support.outputs import BROKEN, HEALTHY, learnt

AUTO, FINDS_TOKYO = OracleSpec(), OracleSpec(kind="match", good="step 4000: Tokyo")
LOGS = "".join(f"llama_model_loader: - tensor {n}: {'blk.ffn_up.weight ' * 20}\n" for n in range(600))


def kept(stdout, oracle=AUTO):
    return shorten(Capture(stdout=stdout), oracle)


def test_short_output_is_left_as_it_is():
    assert kept("\x1b[1mhello\r\n") == Capture(stdout="\x1b[1mhello\r\n")


@pytest.mark.parametrize("kind", ["coherence", "same-output"])
def test_text_between_long_logs_is_judged(kind):
    good, bad = (kept(f"{LOGS}{text}\n{LOGS}") for text in (HEALTHY[0], BROKEN[0]))
    assert len(bad.stdout) < 270_000 < len(bad.stdout) + bad.cut_bytes
    oracle = learnt(kind, [Capture(stdout=HEALTHY[0])] * 3, [bad])
    assert [oracle.judge(run).verdict for run in (good, bad)] == ["good", "bad"]


def test_a_patterns_matches_are_kept_among_lines_of_the_same_form():
    steps = "".join(f"\x1b[2mstep {n}: Tokyo\x1b[0m\n" for n in range(8000))
    assert "step 4000: Tokyo\n" in kept(LOGS + steps * 3 + LOGS, FINDS_TOKYO).stdout
    pattern = r"eval_time: (\d+)"
    timings = "".join(f"eval_time: {n}\n" for n in range(500))
    assert (
        last_match(pattern, kept(LOGS + timings + LOGS, OracleSpec(kind="metric", pattern=pattern)).stdout)[1] == "499"
    )


def test_a_pattern_is_not_called_absent_from_output_that_was_never_read():
    oracle = learnt({"kind": "match", "good": "Tokyo"}, ["Tokyo"], ["Kyoto"])
    assert oracle.judge(Capture(stdout="Kyoto", unread_bytes=1)).verdict == "untestable"
    assert oracle.judge(Capture(stdout="Tokyo", unread_bytes=1)).verdict == "good"


def test_same_output_sees_a_change_in_text_that_is_too_long_to_keep():
    lines = [f"The word at place {n} is {'the usual one, and ' * 20}so on.\n" for n in range(800)]
    good, bad = kept("".join(lines)), kept("".join([*lines[:400], lines[401], *lines[401:]]))
    assert good.stdout == bad.stdout
    oracle = learnt("same-output", [good] * 3, [bad])
    assert [oracle.judge(run).verdict for run in (replace(good, seconds=1), bad)] == ["good", "bad"]


def test_one_endless_line_is_cut_too():
    assert len(kept("é" * 2_000_000).stdout) < 270_000


@pytest.mark.parametrize("place", [0, 9_990, 10_003, 1_060_000, 2_000_000, 2_989_995])
def test_a_match_is_kept_wherever_it_is_in_a_stream(place, tmp_path):
    filler = b"debug: ok\n" * 300_000
    data = filler[: place // 10 * 10] + b"step 4000: Tokyo\n" + filler[place // 10 * 10 :]
    piped, read = SearchedLog(FINDS_TOKYO, 10_004), SearchedLog(FINDS_TOKYO, 10_004)
    for start in range(0, len(data), 65_536):
        piped.write(data[start : start + 65_536])
    (tmp_path / "output").write_bytes(data)
    read.read_file(os.open(tmp_path / "output", os.O_RDONLY))
    for log in (piped, read):
        assert "step 4000: Tokyo" in str(log).split("\n")
        assert (log.unread, len(str(log)) < 21_000) == (0, True)


@pytest.mark.parametrize("kept", [10_004, 400_000])
def test_an_answer_is_kept_between_logs_that_are_longer_than_the_ends_of_a_stream(kept):
    names = ("".join(letters) for letters in itertools.product("ghijkmnpqrstuvw", repeat=4))
    logs = "".join(f"Loading layer {name} took 3 ms\n" for name in names)
    log, data = SearchedLog(AUTO, kept), f"{logs}{HEALTHY[0]}\n{logs}".encode()
    for start in range(0, len(data), 65_536):
        log.write(data[start : start + 65_536])
    lines = shorten(Capture(stdout=str(log)), AUTO).stdout.splitlines()
    others = [line for line in lines if not re.fullmatch(r"Loading layer \w{4} took 3 ms|\[NOTICE\].*", line)]
    assert others == HEALTHY[0].splitlines()


def test_match_finds_a_line_in_the_middle_of_twenty_megabytes(tmp_path):
    flood = "yes 'debug: tensor loaded' | head -c 10000000; echo"
    before, after = (f"{flood}; echo {city}; {flood}" for city in ("Tokyo", "Kyoto"))
    spec, culprit = planted(tmp_path, before, after, 3, oracle={"kind": "match", "good": "Tokyo"}, verify=False)
    assert bisect(spec).result.culprit.id == culprit
