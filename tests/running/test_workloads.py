"""Conversations, whole requests, concurrency, and what an oracle adds to a run."""

import json
from contextlib import closing
from dataclasses import replace

import pytest

from bisector.builds import Builder, Job, Watch, check_spec
from bisector.capture import CaptureNeeds
from bisector.errors import BadInput
from bisector.investigation import kept_server
from bisector.settings import Settings
from bisector.spec import parse_spec, read_fields
from bisector.store import journal
from bisector.store.database import Database
from support.builder import layout
from support.history import Repo
from support.jobs import bisect, notes

# Logs each request, and answers with it. `RULE` may change `status`, `text` or `delay` first.
ENGINE = """#!/usr/bin/env python3
import http.server, json, os, threading, time
seen, together, started = [], threading.Barrier(int(os.environ.get("TOGETHER", 1)), timeout=20), time.time()
class Handler(http.server.BaseHTTPRequestHandler):
    looks = 0
    def do_GET(self):
        Handler.looks += 1
        models = [{"id": "tiny", "name": "tiny:latest"}] * (Handler.looks > int(os.environ.get("LATE", 0)))
        self.reply({"data": models or None, "models": models}, 404 if self.path == "/health" else 200)
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        said = str(body.get("messages") or body.get("prompt"))
        seen.append(said)
        state = dict(status=200, text=json.dumps({"path": self.path, "looks": self.looks, **body}), delay=0)
        exec(os.environ.get("RULE", ""), dict(globals(), body=body, said=said), state)
        os.write(1, f"got {json.dumps(body)}\\n".encode())
        together.wait()
        time.sleep(state["delay"])
        if state["status"] != 200:
            return self.reply({"error": state["text"]}, state["status"])
        if "endless" in said and body.get("stream"):
            self.reply(None)
            try:
                while True:
                    self.wfile.write(b'data: {"choices": [{"delta": {"content": "more"}}]}\\n\\n')
                    time.sleep(0.005)
            except OSError:
                return seen.append("hung up")
        one = {"token": "x" * 20, "logprob": -1}
        tokens = [{**one, "top_logprobs": [one] * body["top_logprobs"]}] * 3000 if "top_logprobs" in body else []
        self.reply({"choices": [{"message": {"content": state["text"]}, "logprobs": {"content": tokens}}]})
    def reply(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if body else b"")
    def log_message(self, *_):
        pass
http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["BISECT_PORT"])), Handler).serve_forever()
"""
LOGPROBS = CaptureNeeds(top_logprobs=2)


@pytest.fixture
def run(tmp_path):
    def run(prompts, rule="", needs=CaptureNeeds(), api="openai", env=(), seconds=60, seeds=(), **fields):  # noqa: B008
        server, env = {"start": "exec ./engine", "api": api}, {"RULE": rule, **dict(env)}
        spec = parse_spec({"repo": "r", "server": server, "prompts": prompts, "env": env, **fields})
        job = replace(Job("job", spec, "local", admin=True, sandbox=False, inherit_env=False), needs=needs)
        with Builder(tmp_path / "home", job).build(layout({"engine": ENGINE}), Watch()) as build:
            return build.runs(seeds, lambda: seconds, Watch()) if seeds else build.run(1, lambda: seconds, Watch())

    return run


def answered(capture):
    assert not capture.failed, capture.log
    return [json.loads(reply.text) for reply in capture.replies]


def received(capture):
    return [json.loads(line[4:]) for line in capture.server_log.splitlines() if line.startswith("got ")]


@pytest.mark.parametrize(("api", "path"), [("llama.cpp", "/v1/chat/completions"), ("ollama", "/api/chat")])
def test_each_reply_is_sent_back_with_the_next_turn(run, api, path):
    capture = run([{"turns": ["One", "Two"]}], api=api)
    second = answered(capture)[1]
    assert [reply.prompt for reply in capture.replies] == ["One", "Two"]
    assert second["path"] == path
    assert [tuple(message.values()) for message in second["messages"]] == [
        ("user", "One"),
        ("assistant", capture.replies[0].text),
        ("user", "Two"),
    ]


def test_a_request_written_in_yaml_arrives_with_its_types_and_gains_only_a_model_and_a_seed(run):
    fields = read_fields("""
        prompts:
          - request:
              messages:
                - role: user
                  content: [{type: text, text: What is it?}, {type: image_url, image_url: {url: x}}]
              stream: false
              top_p: 0.5
              stop: ["1"]
    """)
    capture = run(fields["prompts"])
    [sent] = received(capture)
    assert sent.pop("messages")[0]["content"][1] == {"type": "image_url", "image_url": {"url": "x"}}
    assert sent == {"model": "tiny", "seed": 1, "stream": False, "top_p": 0.5, "stop": ["1"]}
    assert capture.replies[0].prompt == "What is it?"


def test_a_request_keeps_its_own_model_unless_the_server_has_none_such(run):
    prompts = [{"request": {"prompt": "Hi", "model": name, "options": {"top_k": 1}}} for name in ("lora", "gpt-4")]
    sent = answered(run(prompts, "status = 404 if body['model'] == 'gpt-4' else 200", api="ollama"))
    assert [(one["path"], one["model"]) for one in sent] == [
        ("/api/generate", "lora"),
        ("/api/generate", "tiny:latest"),
    ]
    assert sent[0]["options"] == {"seed": 1, "top_k": 1}


def test_prompts_are_under_way_together_and_replies_keep_their_order(run):
    capture = run(["slow", "b", "c"], "delay = 0.2 * ('slow' in said)", env={"TOGETHER": 3}, concurrency=3)
    assert [one["messages"][0]["content"] for one in answered(capture)] == ["slow", "b", "c"]


def test_a_repeated_prompt_gets_another_seed_each_time(run):
    sent = answered(run([{"text": "a", "repeat": 3}, "b"]))
    assert [one["messages"][0]["content"] for one in sent] == ["a", "a", "a", "b"]
    assert len({one["seed"] for one in sent}) == 3


def test_one_failure_ends_a_concurrent_run_without_waiting_for_the_others(run):
    capture = run(["a", "slow"], "status, text, delay = 500, 'no slot', 99 * ('slow' in said)", concurrency=2)
    assert (capture.timed_out, capture.server_error) == (False, "HTTP 500 from /v1/chat/completions: no slot")


def test_a_warm_up_goes_first_and_is_not_judged(run):
    capture = run(["judged", {"text": "shared start", "warm_up": True}], api="llama.cpp")
    assert [(one["prompt"], one["cache_prompt"]) for one in received(capture)] == [
        ("shared start", True),
        ("judged", True),
    ]
    assert [reply.prompt for reply in capture.replies] == ["judged"]


def test_a_dropped_request_is_hung_up_on(run):
    rule = "while 'next' in said and 'hung up' not in seen: time.sleep(0.01)"
    capture = run([{"text": "endless", "drop_after": 3}, "next"], rule)
    assert [one["messages"][0]["content"] for one in answered(capture)] == ["next"]


@pytest.mark.parametrize("api", ["ollama", "openai"])
def test_ollama_is_ready_only_when_its_model_is(run, api):
    [sent] = answered(run(["Hi"], api=api, env={"LATE": 7}))
    assert sent["looks"] > 7
    assert sent["model"].startswith("tiny")


def test_tgi_without_a_template_is_asked_to_complete(run):
    rule = "if 'messages' in body: status, text = 422, 'Template error: template not found'"
    [sent] = answered(run(["Hi"], rule))
    assert (sent["path"], sent["prompt"]) == ("/v1/completions", "Hi")
    assert "template not found" in run([{"turns": ["Hi"]}], rule).server_error


@pytest.mark.parametrize(
    ("api", "expected"),
    [
        ("llama.cpp", '"n_probs": 20'),
        ("tgi", '"details": true, "top_n_tokens": 5'),
        ("sglang", '"return_text_in_logprobs": true, "top_logprobs_num": 20'),
    ],
)
def test_each_server_is_asked_for_log_probabilities_in_its_own_way(run, api, expected):
    assert expected in run(["Hi"], needs=CaptureNeeds(top_logprobs=20), api=api).server_log


@pytest.mark.parametrize("status", [400, 500])
def test_a_server_that_refuses_log_probabilities_is_asked_again_without(run, status):
    capture = run(["a", "b"], f"if 'logprobs' in body: status = {status}", LOGPROBS)
    assert len(answered(capture)) == 2
    assert sum("logprobs" in one for one in received(capture) if "b" in one["messages"][0]["content"]) == 0


def test_asking_again_does_not_hide_a_failure_that_comes_and_goes(run):
    capture = run(["a", "b"], "if len(seen) == 2: status, text = 500, 'bad state'", LOGPROBS)
    assert capture.server_error == "HTTP 500 from /v1/chat/completions: bad state"


def test_a_long_reply_keeps_its_ends_and_its_first_tokens_and_says_what_was_cut(run):
    first, second = (run(["a"], f"text = 'é' * 50_000 + '{word}' + 'z' * 50_000", LOGPROBS) for word in ("up", "on"))
    [reply] = first.replies
    assert (reply.text[:2], reply.text[-2:], len(reply.tokens)) == ("éé", "zz", 2048)
    assert first.replies == second.replies
    assert first.cut_bytes > 0
    assert first.cut_text != second.cut_text


@pytest.mark.parametrize("fault", ["status = 500", "print('Aborted', flush=True); os.abort()"])
def test_an_oracles_own_prompts_cannot_fail_the_run(run, fault):
    capture = run(["own"], f"if 'second' in said: {fault}", CaptureNeeds(extra_prompts=("first", "second")))
    assert len(answered(capture)) == 1
    assert [(reply.prompt, json.loads(reply.text)["temperature"]) for reply in capture.extra_replies] == [("first", 0)]
    assert "Aborted" not in capture.log


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"prompts": [{"text": "a", "turns": ["b"]}]}, "only one of"),
        ({"prompts": [{"max_tokens": 5}]}, "needs 'text', 'turns' or 'request'"),
        ({"prompts": [{"request": {"prompt": "a"}, "max_tokens": 5}]}, "'max_tokens' does not go with 'request'"),
        ({"prompts": [{"request": "{messages: "}]}, "is not JSON"),
        ({"prompts": [{"text": "a", "path": "/x"}]}, "'path' goes with 'request'"),
        ({"prompts": [{"text": "a", "warm_up": True}]}, "no reply would be judged"),
        ({"repro": "true", "concurrency": 2}, "'concurrency' needs 'prompts'"),
        ({"repro": "true", "keep_server": True}, "'keep_server' needs 'prompts'"),
    ],
)
def test_a_workload_that_makes_no_sense_is_refused(fields, message):
    with pytest.raises(BadInput, match=message):
        check_spec(parse_spec({"repo": "r", "server": "true", **fields}))


def test_a_stored_workload_reads_back_the_same():
    spec = parse_spec({"repo": "r", "server": "true", "prompts": ["", {"request": '{"prompt": "a", "stop": null}'}]})
    assert parse_spec(spec.fields()) == spec
    assert spec.prompts[1].request == {"prompt": "a", "stop": None}


def test_many_prompts_are_reduced_to_those_that_show_the_bug(tmp_path):
    broken = "if 'owl' in said and any('fox' in one for one in seen): status, text = 500, 'stale cache'"
    starts = [{"engine": ENGINE, "start": f'RULE="{rule}" exec ./engine'} for rule in ("", broken)]
    repo = Repo(tmp_path / "repo")
    good, bad = repo.line(starts)
    prompts = ["ant", "fox", "hen", "owl"]
    job = {"repo": str(repo.path), "good": good, "bad": bad, "server": ". ./start", "prompts": prompts}
    document = bisect(job | {"oracle": "exit-code"})
    assert (document.result.culprit.id, document.result.prompts) == (bad, [2, 4])
    assert 'number 2 ("fox"), number 4 ("owl")' in notes(document)["fewer_prompts"]


def test_a_kept_server_answers_one_run_for_each_seed_until_one_fails(run):
    rule = "text = f'{body[\"seed\"]} is request {len(seen)}'; status = 500 if body['seed'] == 13 else 200"
    first, second, failed = run(["a"], rule, seeds=[11, 12, 13, 14], keep_server=True)
    assert [(one.seed, one.failed) for one in (first, second, failed)] == [(11, False), (12, False), (13, True)]
    assert [one.replies[0].text for one in (first, second)] == ["11 is request 1", "12 is request 2"]
    assert [one.server_log.count("got ") for one in (first, second, failed)] == [1, 1, 1]
    assert '"seed": 12' in second.server_log
    assert "13 is request 3" in failed.server_error
    assert [one.started_server for one in (first, second, failed)] == [True, False, False]


def test_each_run_of_a_kept_server_has_the_whole_time_limit(run):
    rule = "delay = 60 if body['seed'] == 6 else 0.7"
    captures = run(["a"], rule, seconds=3, seeds=range(1, 8), keep_server=True)
    assert [one.timed_out for one in captures] == [False] * 5 + [True]


def test_the_search_shares_a_server_and_verification_does_not(tmp_path):
    note = f"open('{tmp_path}/seeds', 'a').write(f'{{body[\"seed\"]}} {{len(seen)}} ')"
    # The bug shows on every fourth run, so the search has to order runs several at a time.
    count = f"open('{tmp_path}/runs', 'a').write('x'); runs = os.path.getsize('{tmp_path}/runs')"
    rules = [note, f"{note}; {count}; text = text if runs % 4 else '!' * 40"]
    repo = Repo(tmp_path / "repo")
    good, bad = repo.line([{"engine": ENGINE, "rule": rule} for rule in rules])
    job = {"repo": str(repo.path), "good": good, "bad": bad, "server": "RULE=$(cat rule) exec ./engine"}
    document = bisect(job | {"prompts": ["a"], "keep_server": True, "oracle": {"kind": "match", "bad": "!{40}"}})
    assert document.result.culprit.id == bad
    words = list(map(int, (tmp_path / "seeds").read_text().split()))
    place = dict(zip(words[::2], words[1::2], strict=True))
    with closing(Database(Settings.load().database)) as db, db.read() as session:
        runs = journal.observations(session, document.id, after=0)
        places = [(run.search, place[journal.capture(session, document.id, run.number).seed]) for run in runs]
    assert max(place for search, place in places if search == "main") > 1
    assert {place for search, place in places if search == "verify"} == {1}


@pytest.mark.parametrize("only_at_first", [False, True])
def test_a_server_is_kept_up_only_if_the_bug_shows_that_way(tmp_path, monkeypatch, only_at_first):
    monkeypatch.setattr(kept_server, "LEAST_SAVED", 0)
    monkeypatch.setattr(kept_server, "START_SHARE", 0)
    count = f"open('{tmp_path}/runs', 'a').write('x'); runs = os.path.getsize('{tmp_path}/runs')"
    broken = f"{count}; text = text if runs % 2 or ({only_at_first} and len(seen) > 1) else '!' * 40"
    repo = Repo(tmp_path / "repo")
    shas = repo.line([{"engine": ENGINE, "rule": broken if number >= 4 else ""} for number in range(6)])
    job = {"repo": str(repo.path), "good": shas[0], "server": "RULE=$(cat rule) exec ./engine", "verify": False}
    document = bisect(job | {"prompts": ["a"], "confidence": 0.95, "oracle": {"kind": "match", "bad": "!{40}"}})
    with closing(Database(Settings.load().database)) as db, db.read() as session:
        runs = journal.observations(session, document.id, after=0)
        shared = [run.candidate for run in runs if not journal.capture(session, document.id, run.number).started_server]
    assert document.result.culprit.id == shas[4]
    assert document.cost.server_starts == len(runs) - len(shared)
    assert shas[-1] in shared
    assert (set(shared) == {shas[-1]}) == only_at_first
