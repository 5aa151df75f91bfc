"""What a run is seen to take, with no help from its script."""

import os
import re
from types import SimpleNamespace

import pynvml
import pytest

from bisector.capture import Capture, Demands
from bisector.engines import deaths
from bisector.engines.client import answers
from bisector.engines.demands import read_request
from bisector.execution import meter
from bisector.output.failure import failure_of, was_run
from support.builder import layout
from support.mock_engine import mock_engine

MB = 1 << 20


def served(builders, change="pass", **fields):
    candidate = layout({"engine": mock_engine(change)})
    return builders.run(candidate, **{"repro": None, "server": "./engine", "prompts": ["Hi"]} | fields)


def test_the_peak_of_a_brief_command_is_not_missed(either):
    small, large = (either.run(repro=f"python3 -c \"b'x' * {size * MB}\"").memory for size in (30, 130))
    assert large - small == pytest.approx(100 * MB, rel=0.1)


def test_the_processes_of_a_run_add_up(either):
    hold = f"python3 -c \"import time; held = b'x' * {60 * MB}; time.sleep(2)\""
    assert either.run(repro=f"{hold} & {hold} & wait").memory > 120 * MB


def test_a_servers_times_counts_and_growth(either):
    capture = served(either, f"held.append(b'x' * {40 * MB}); seconds = 0.3", prompts=[{"text": "Hi", "repeat": 4}])
    reply = capture.replies[0]
    assert 0 < capture.start_seconds < capture.seconds
    assert 0.3 <= reply.seconds < capture.seconds
    assert (reply.completion_tokens, reply.demands.max_tokens, reply.first_token_seconds) == (18, 128, None)
    assert 70 * MB < capture.memory_growth < 130 * MB < capture.memory
    assert Capture.from_json(capture.to_json()) == capture


def test_our_client_is_no_part_of_a_servers_memory(either):
    held = 60 * MB
    hold = f"held.append(b'x' * {held}); print(open('/proc/self/status').read(), flush=True); seconds = 0.5"
    capture = served(either, hold)
    resident = int(re.search(r"VmRSS:\s*(\d+)", capture.server_log)[1]) << 10
    assert held < capture.memory == pytest.approx(resident, abs=4 * MB)


def test_the_first_token_of_a_stream_is_timed(plain):
    [reply] = served(
        plain, "seconds, pause = 0.2, 0.05", prompts=[{"request": {"prompt": "Hi", "stream": True}}]
    ).replies
    assert 0.2 <= reply.first_token_seconds < reply.seconds - 0.3


def test_gpu_memory_is_that_of_the_runs_own_processes(plain, monkeypatch):
    def listed(card):
        pids = [1, *meter.descendants(os.getpid())]
        return [SimpleNamespace(pid=pid, usedGpuMemory=MB if pid > 1 else 999 * MB) for pid in pids]

    monkeypatch.setattr(meter, "_cards", lambda pid: ["card"])
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", listed)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetGraphicsRunningProcesses", listed)
    assert plain.run(repro="exec sleep 1").gpu_memory == MB


@pytest.mark.parametrize(
    "event",
    [
        {"data": [{"index": 0, "embedding": [0.5, -1.0]}], "usage": {"prompt_tokens": 3}},
        {"data": [{"embedding": "AAAAPwAAgL8="}]},
        [{"index": 0, "embedding": [[0.5, -1.0]]}],
        {"embeddings": [[0.5, -1]]},
        [[0.5, -1.0]],
    ],
)
def test_embeddings_are_read_in_each_servers_form(event):
    answers.read(found := {}, event)
    assert [one.embedding for one in found.values()] == [[0.5, -1.0]]


def test_demands_are_read_in_each_servers_spelling():
    ollama = {"format": {"required": ["city"]}, "options": {"stop": ["\n"], "num_predict": 9}}
    assert read_request(ollama) == Demands(json=True, json_keys=("city",), stops=("\n",), max_tokens=9)
    tools = [{"function": {"name": name, "parameters": {"required": ["city"]}}} for name in ("weather", "time")]
    named = read_request({"tools": tools, "tool_choice": {"function": {"name": "time"}}})
    assert (named.tools, named.must_call) == ({"time": ("city",)}, True)
    assert read_request({"tools": 3, "stop": {}, "response_format": "x", "max_tokens": -1}) == Demands()


def test_a_server_that_has_died_is_not_waited_for(either):
    log = 'Traceback (most recent call last):\n  File "a.py", line 3, in load\n    go()\nKeyError: rope\n'
    start = f"echo '{log}ERROR Engine core initialization failed'; sleep 100"
    capture = either.run(repro=None, server=start, prompts=["Hi"])
    assert (capture.timed_out, failure_of(capture).sentence) == (False, "It failed with: KeyError: rope.")


def test_a_server_that_still_works_has_not_died(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(deaths, "time", clock)
    watch = deaths.DeathWatch()
    watch.write(b'Traceback (most recent call last):\n  File "a.py", line 3, in load\n    go()\nImportError: flash\n')
    clock.monotonic = lambda: 60.0
    assert watch.last_words(59.0, ready=False) == ""
    assert watch.last_words(0.0, ready=False) == "ImportError: flash"
    watch.write(b"Going on without it\n")
    clock.monotonic = lambda: 120.0
    assert watch.last_words(0.0, ready=False) == ""


def test_a_program_that_the_loader_refuses_was_run_and_a_missing_one_was_not(plain):
    refused = plain.run(repro="echo './e: symbol lookup error: libt.so: undefined symbol: t_init' >&2; exit 127")
    assert (was_run(refused), was_run(plain.run(repro="./missing"))) == (True, False)
    assert "undefined symbol: t_init" in failure_of(refused).summary
