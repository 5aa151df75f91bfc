"""With no good version: the setting that triggers a bug, and the fewest changes that cure it."""

import json
import os
import subprocess
import sys

import pytest

from bisector.engines.knobs import Cautious, changed_arguments, knobs_of
from support.jobs import bisect, notes

# Takes llama-server's flags, and dies at start when the shell condition FAULT holds for them.
SERVER = """#!/bin/bash
[[ $1 == --list-devices ]] && { echo "  CUDA0: a card"; exit; }
[[ $1 == --help ]] && { printf '%s\\n' '-fa, --flash-attn [on|off|auto]' '-ngl N' '-ub N' '-ctk TYPE'; exit; }
echo "$*" >> "$(dirname "$0")/starts"; all=" $* " layers=0
while (( $# )); do case $1 in -ngl) layers=$2;; --port) port=$2;; esac; shift; done
echo "load_tensors: offloaded $(( layers < 33 ? layers : 33 ))/33 layers to GPU" >&2
if FAULT; then echo "GGML_ASSERT(rows > 0) failed" >&2; exit 1; fi
exec python3 -c '
import http.server, json, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.send_response(200); self.end_headers()
        self.wfile.write(json.dumps({"status": "ok", "content": "Air scatters blue light the most."}).encode())
    do_POST = do_GET
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()' $port
"""


def diagnosed(when, matrix, **fields):
    repro = f"if [[ {when} ]]; then echo 'error: wrong result' >&2; exit 1; fi"
    return bisect({"program": "bash", "repro": repro, "matrix": matrix, "oracle": "signature", **fields})


def command(*words, folder):
    env = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}
    return subprocess.run(
        [sys.executable, "-m", "bisector", "diagnose", *words], env=env, cwd=folder, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("when", "triggers"),
    [
        ("$A != z", {"A": ["x", "y"]}),
        ("$A != y", {"A": ["x", "z"]}),  # the most cautious setting fails too
        ("$A == y", {"A": ["y"]}),  # the first setting works
        ("$A == x && $B == 1", {"A": ["x"], "B": ["1"]}),
        ("$A == x || $B == 1", {"A": ["x"], "B": ["1"]}),
    ],
)
def test_the_trigger_is_named(when, triggers):
    result = diagnosed(when, {"A": ["x", "y", "z"], "B": ["1", "0"]}, min_failure_rate=0.5).result
    assert (result.outcome, result.triggers) == ("found", triggers)


def test_many_settings_are_halved():
    job = diagnosed("$V11 == 1", {f"V{number}": ["1", "0"] for number in range(12)})
    assert (job.result.culprit.id, job.result.triggers) == ("V11=1", {"V11": ["1"]})
    assert len(job.result.matrix) < 10


@pytest.mark.parametrize(("when", "outcome"), [("1 == 1", "already_bad"), ("1 == 0", "not_reproduced")])
def test_settings_that_all_agree_have_no_trigger(when, outcome):
    result = diagnosed(when, {"A": ["x", "y"], "B": ["1", "0"]}, min_failure_rate=0.5).result
    assert (result.outcome, result.culprit, result.triggers) == (outcome, None, {})
    assert "4 settings" in result.summary


def test_a_flaky_trigger_is_not_taken_for_another(tmp_path):
    third = f"$(( $(echo >> {tmp_path}/n; wc -l < {tmp_path}/n) % 2 )) == 1"
    result = diagnosed(f"$C == 1 && {third}", {name: ["1", "0"] for name in "ABCD"}).result
    assert result.triggers == {"C": ["1"]}


def test_the_users_own_command_gets_its_trigger_and_the_number_of_layers(tmp_path):
    (tmp_path / "llama-server").write_text(
        SERVER.replace("FAULT", '[[ $all == *" -ctk q4_0 "* ]] && (( layers > 20 ))')
    )
    (tmp_path / "llama-server").chmod(0o755)
    (tmp_path / "my model.gguf").write_bytes(b"GGUF")
    words = ["llama-server", "-m", "my model.gguf", "-ngl", "99", "--port", "80", "-ctk", "q4_0", "-t", "2"]
    done = command("--json", "--", *words, folder=tmp_path)
    result = json.loads(done.stdout)["result"]
    assert (done.returncode, result["triggers"]) == (0, {"-ctk": ["q4_0"], "-ngl": ["99"]})
    assert result["summary"].endswith(f"This works: `llama-server -m '{tmp_path}/my model.gguf' -ngl 99 -t 2`")
    assert "It works with -ngl 20, and fails with -ngl 21." in [note["message"] for note in result["notes"]]
    assert "-ngl 0" in (tmp_path / "starts").read_text().splitlines()[0]


@pytest.mark.parametrize(
    ("words", "cause"),
    [((), "give a spec, or your command"), (("--", "llama-servr"), "not a program"), (("--", "true"), "--matrix")],
)
def test_mistakes_in_the_command_are_named(tmp_path, words, cause):
    done = command(*words, folder=tmp_path)
    assert (done.returncode, cause in done.stderr) == (2, True)


def test_a_mistake_in_the_set_up_is_no_trigger():
    job = bisect({"program": "bash", "repro": "cat no-such-file", "matrix": {"A": ["x", "y"]}})
    assert (job.result.outcome, "set_up" in notes(job)) == ("untestable", True)


def test_arguments_keep_their_quoting_and_only_known_settings_are_added():
    args = """--flash-attn on -ot 'blk.1=CPU' -ot x=CPU --seed -1 --json='{"a": 1}' --mlock  # a comment"""
    known = [
        Cautious("-fa --flash-attn", "off"),
        Cautious("-ub", "8"),
        Cautious("-new"),
        Cautious("V", "1", "Vulkan", True),
    ]
    knobs = list(knobs_of(args, {}, known, "-ub N\nCUDA0: a card"))
    assert [knob.key for knob in knobs] == ["-ot", "--seed", "--json", "--mlock", "--flash-attn", "-ub"]
    changed = changed_arguments(args, knobs, {"-ot": None, "--flash-attn": "off", "-ub": "8"})
    assert changed == """--flash-attn off --seed -1 --json='{"a": 1}' --mlock -ub 8"""
