"""Reading each server's replies, whole and streamed.

Those of llama.cpp and ollama are cut down from what the real programs sent. Those of vLLM and SGLang are whole
recordings, and TGI's follow its manual.
"""

import http.server
import json
import math
import threading

import pytest

from bisector.engines.client.connection import ServerError, generate
from support.record_replies import REPLIES


def token(text, logprob, **more):
    top = [{"token": text, "logprob": logprob}, {"token": " no", "logprob": -3.0}]
    return {"token": text, "logprob": logprob, "top_logprobs": top, **more}


def old_token(text, logprob):
    return {"content": text, "probs": [{"tok_str": t, "prob": math.exp(p)} for t, p in ((text, logprob), (" no", -3))]}


def tgi_token(text, logprob):
    return {"id": 7, "text": text, "logprob": logprob, "special": False}


def events(*pieces):
    return "".join(f"data: {json.dumps(piece)}\r\n\r\n" for piece in pieces) + "data: [DONE]\n\n"


def lines(*pieces):
    return "".join(f"{json.dumps(piece)}\n" for piece in pieces)


def delta(finish=None, logprobs=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "logprobs": logprobs, "finish_reason": finish}]}


PLACES = [(" a", -1.0), (" sky", -2.0)]
TOKENS, OLD_TOKENS = [token(*place) for place in PLACES], [old_token(*place) for place in PLACES]
TGI_TOP = [[tgi_token(*place), tgi_token(" no", -3.0)] for place in PLACES]
CHAT = {"message": {"content": " a sky", "tool_calls": []}, "logprobs": {"content": TOKENS}, "finish_reason": "length"}
FORMS = {
    "chat": json.dumps({"choices": [CHAT]}),
    "chat, indented": json.dumps({"choices": [CHAT]}, indent=2),
    "chat, streamed": ": ping\n\n"
    + events(
        delta(role="assistant", content=None),
        *(delta(content=one["token"], logprobs={"content": [one]}) for one in TOKENS),
        delta("length"),
        {"choices": [], "usage": {"completion_tokens": 2}},
    ),
    "llama.cpp": json.dumps(
        {"content": " a sky", "stop": True, "stop_type": "limit", "completion_probabilities": TOKENS}
    ),
    "llama.cpp of 2024, streamed": events(
        *({"content": one["content"], "stop": False, "completion_probabilities": [one]} for one in OLD_TOKENS),
        {"content": "", "stop": True, "stopped_limit": True, "completion_probabilities": OLD_TOKENS},
    ),
    "ollama": json.dumps({"response": " a sky", "done": True, "done_reason": "length", "logprobs": TOKENS}),
    "ollama's chat, streamed": lines(
        *({"message": {"content": one["token"]}, "done": False, "logprobs": [one]} for one in TOKENS),
        {"message": {"content": ""}, "done": True, "done_reason": "length"},
    ),
    "TGI": json.dumps(
        {
            "generated_text": " a sky",
            "details": {"finish_reason": "length", "tokens": [top[0] for top in TGI_TOP], "top_tokens": TGI_TOP},
        }
    ),
    "TGI, streamed": events(
        {"token": TGI_TOP[0][0], "top_tokens": TGI_TOP[0], "generated_text": None, "details": None},
        {
            "token": TGI_TOP[1][0],
            "top_tokens": TGI_TOP[1],
            "generated_text": " a sky",
            "details": {"finish_reason": "length"},
        },
    ),
}


@pytest.fixture
def answers(monkeypatch):
    """What the client makes of a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["body"]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body.encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("BISECT_PORT", str(server.server_port))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield lambda body: generate("/", {"body": body})
        server.shutdown()


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_text_and_tokens(answers, form):
    [answer] = answers(FORMS[form])
    assert (answer.text, answer.finish, answer.calls) == (" a sky", "length", {})
    assert [(one["text"], one["logprob"], one["top"]) for one in answer.tokens] == [
        (text, pytest.approx(logprob), pytest.approx({text: logprob, " no": -3.0})) for text, logprob in PLACES
    ]


RECORDED = {
    f"{path.stem} {kind}": body
    for path in sorted(REPLIES.glob("*.json"))
    for kind, body in json.loads(path.read_text())["replies"].items()
    if "tools" not in kind and kind not in ("/health", "/v1/models")
}


@pytest.mark.parametrize("name", RECORDED)
def test_what_vllm_and_sglang_sent_gives_its_text_and_tokens(answers, name):
    [answer] = answers(RECORDED[name])
    text = "The capital of France is Paris." if "chat" in name else " Paris."
    assert (answer.text, answer.finish) == (text, "length")
    assert "".join(max(one["top"], key=one["top"].get) for one in answer.tokens) == text


def call(name, arguments, **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


CALLS = [call("weather", '{"city": "Paris"}'), call("now", "{}")]


@pytest.mark.parametrize(
    "body",
    [
        json.dumps(
            {"choices": [{"message": {"reasoning": "Hm.", "tool_calls": CALLS}, "finish_reason": "tool_calls"}]}
        ),
        events(
            delta(reasoning_content="Hm."),
            delta(tool_calls=[call("weather", "", index=0, id="a")]),
            delta(tool_calls=[call(None, '{"city": ', index=0), call("now", "{}", index=1)]),
            delta(tool_calls=[{"index": 0, "function": {"arguments": '"Paris"}'}}]),
            delta("tool_calls"),
        ),
        lines(
            {"message": {"content": "", "thinking": "Hm.", "tool_calls": [call("weather", {"city": "Paris"})]}},
            {"message": {"content": "", "tool_calls": [call("now", {})]}, "done": True, "done_reason": "stop"},
        ),
    ],
    ids=["whole", "streamed", "ollama"],
)
def test_tool_calls_and_reasoning_are_kept_apart_from_the_text(answers, body):
    [answer] = answers(body)
    assert (answer.text, answer.reasoning, answer.finish) == ("", "Hm.", "tool_calls")
    assert list(answer.calls.values()) == [one["function"] for one in CALLS]


def test_each_choice_is_an_answer(answers):
    pieces = [{"choices": [{"index": index, "text": text}]} for index, text in ((1, "b"), (0, "a"), (1, "c"))]
    assert [answer.text for answer in answers(events(*pieces))] == ["a", "bc"]


@pytest.mark.parametrize(
    "probabilities",
    [
        [{"token": " a"}],
        "none",
        [{"content": " a", "probs": [{"tok_str": "<s>", "prob": 1}, {"tok_str": "!", "prob": 0}]}],
    ],
)
def test_useless_probabilities_do_not_cost_the_text(answers, probabilities):
    [answer] = answers(json.dumps({"content": " a", "completion_probabilities": probabilities}))
    assert (answer.text, answer.tokens) == (" a", [])


def test_a_probability_that_is_no_number_is_stored_as_impossible(answers):
    [answer] = answers(
        json.dumps({"content": "GG", "completion_probabilities": [token("G", None), token("G", math.nan)]})
    )
    assert [one["logprob"] for one in answer.tokens] == [-9999, -9999]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('data: {"error": {"message": "out of memory", "code": 500}}', "holds an error: out of memory"),
        ('error: {"message": "out of memory", "code": 500}', "holds an error: out of memory"),
        ('data: {"choices": [{"del', "holds no text"),
    ],
)
def test_a_stream_that_breaks_half_way_is_an_error(answers, last, message):
    with pytest.raises(ServerError, match=message):
        answers(f"data: {json.dumps(delta(content='Fine'))}\n\n{last}\n\n")
