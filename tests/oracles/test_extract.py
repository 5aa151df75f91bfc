import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bisector.output.envelopes import open_envelopes
from bisector.output.extract import extract
from support.outputs import BROKEN, ENGINES, HEALTHY, PROMPT, RECORDINGS, TENSORS

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def texts(output, prompts=()):
    return [passage.text.strip() for passage in extract(output, prompts).passages]


@pytest.mark.parametrize("engine", ENGINES)
def test_finds_exactly_the_generated_text(engine):
    for text in (*HEALTHY, *BROKEN, " with a space first"):
        assert texts(ENGINES[engine].replace("@", text), [PROMPT]) == [text.strip()]


@pytest.mark.parametrize("name", [name for name, recording in RECORDINGS.items() if recording["answer"]])
def test_reads_what_real_engines_print(name):
    (passage,) = extract(RECORDINGS[name]["stdout"], [PROMPT]).passages
    assert passage.text.strip() == RECORDINGS[name]["answer"].strip()
    assert passage.tool == ("tides" if "tool call" in name else None)


def events(*chunks):
    return "".join(f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks) + "data: [DONE]\r\n\r\n"


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def chat(text):
    message = {"role": "assistant", "content": text, "reasoning_content": None}
    return {"id": "c-1", "choices": [{"index": 0, "message": message, "logprobs": {"content": [{"text": "x"}]}}]}


REPLIES = {
    "chat": lambda text: json.dumps(chat(text)),
    "chat through jq": lambda text: json.dumps(chat(text), indent=2, ensure_ascii=False),
    "chat after headers": lambda text: f"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{json.dumps(chat(text))}",
    "chat after a label": lambda text: f"Response: {json.dumps(chat(text))}\n",
    "chat after curl's meter": lambda text: f"100   512  100   400    0     0 --:--:-- 1024{json.dumps(chat(text))}",
    "completions": lambda text: json.dumps({"choices": [{"text": text, "finish_reason": "length"}]}),
    "responses": lambda text: json.dumps({"output": [{"type": "message", "content": [{"text": text}]}]}),
    "responses stream": lambda text: events(
        {"type": "response.created", "response": {"output": []}},
        *({"type": "response.output_text.delta", "delta": c} for c in text),
        {"type": "response.output_text.done", "text": text},
        {"type": "response.completed", "response": {"output": [{"content": [{"text": text}]}]}},
    ),
    "Anthropic": lambda text: json.dumps({"type": "message", "content": [{"type": "text", "text": text}]}),
    "Anthropic stream": lambda text: events(
        {"type": "message_start", "message": {"role": "assistant", "content": []}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": c}} for c in text),
        {"type": "message_stop"},
    ),
    "a chat pipeline": lambda text: json.dumps(
        [{"generated_text": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": text}]}]
    ),
    "a message alone": lambda text: json.dumps({"role": "assistant", "content": text}),
    "vLLM's own route": lambda text: json.dumps({"text": [text]}),
    "KoboldCpp": lambda text: json.dumps({"results": [{"text": text}]}),
    "home-made": lambda text: json.dumps({"status": "ok", "data": {"answer": text}}),
    "llama.cpp": lambda text: json.dumps({"content": text, "stop": True, "generation_settings": {"prompt": "Hi"}}),
    "TGI": lambda text: json.dumps([{"generated_text": text}]),
    "ollama": lambda text: json.dumps({"response": text, "done": True, "context": [0] * 200}),
    "chat stream": lambda text: events(*({"id": "c", "choices": [{"delta": {"content": c}}]} for c in text)),
    "completions stream": lambda text: events(*({"choices": [{"text": c, "finish_reason": None}]} for c in text)),
    "llama.cpp stream": lambda text: events(*({"content": c, "stop": False} for c in text), {"stop": True}),
    "TGI stream": lambda text: events(
        *({"token": {"text": c, "special": False}, "generated_text": None} for c in text),
        {"token": {"text": "</s>", "special": True}, "generated_text": text},
    ),
    "ollama stream": lambda text: lines(
        *({"message": {"role": "assistant", "content": c}, "done": False} for c in text),
        {"message": {"role": "assistant", "content": ""}, "done": True},
    ),
}


@pytest.mark.parametrize("api", REPLIES)
def test_opens_replies(api):
    for text in (*HEALTHY, *BROKEN, 'Say "hi" \\ 😀\nllama_x: no log'):
        assert texts(REPLIES[api](text)) == [text.strip()]


@pytest.mark.parametrize("api", REPLIES)
def test_keeps_replies_apart(api):
    assert texts("\n".join(REPLIES[api](text) for text in HEALTHY[:2])) == list(HEALTHY[:2])


@pytest.mark.parametrize(
    "output",
    [
        json.dumps(
            {
                "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "The moon"}],
                "stop_reason": "max_tokens",
                "usage": {"input_tokens": 9, "output_tokens": 4},
            }
        ),
        events(
            {"type": "message_start", "message": {"usage": {"input_tokens": 9}}},
            {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "Hm."}},
            {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "The moon"}},
            {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 4}},
        ),
        json.dumps(
            {
                "output": [{"type": "reasoning", "summary": [{"text": "Hm."}]}, {"content": [{"text": "The moon"}]}],
                "incomplete_details": {"reason": "max_output_tokens"},
                "usage": {"input_tokens": 9, "output_tokens": 4},
            }
        ),
    ],
)
def test_a_reply_that_a_script_prints_keeps_its_fields(output):
    [reply], _ = open_envelopes(output)
    assert (reply.reasoning, reply.text, reply.finish) == ("Hm.", "The moon", "length")
    assert (reply.prompt_tokens, reply.completion_tokens) == (9, 4)


def test_replies_on_one_line():
    assert texts("".join(json.dumps(chat(text)) for text in HEALTHY)) == list(HEALTHY)


def test_reasoning_is_a_passage_of_its_own():
    deltas = [{"reasoning_content": "Let me "}, {"reasoning_content": "think."}, {"content": "Gravity."}]
    assert texts(events(*({"choices": [{"delta": delta}]} for delta in deltas))) == ["Let me think.", "Gravity."]


ARGUMENTS = '{"port": "Dover"}'
CALLS = {
    "older OpenAI": json.dumps(
        {"choices": [{"message": {"function_call": {"name": "tides", "arguments": ARGUMENTS}}}]}
    ),
    "responses": json.dumps(
        {"id": "r", "output": [{"type": "function_call", "name": "tides", "arguments": ARGUMENTS}]}
    ),
    "responses stream": events(
        {"type": "response.output_item.added", "output_index": 0, "item": {"type": "function_call", "name": "tides"}},
        *({"type": "response.function_call_arguments.delta", "output_index": 0, "delta": c} for c in ARGUMENTS),
        {"type": "response.function_call_arguments.done", "output_index": 0, "arguments": ARGUMENTS},
    ),
    "Anthropic": json.dumps(
        {"id": "m", "content": [{"type": "tool_use", "name": "tides", "input": {"port": "Dover"}}]}
    ),
    "Anthropic stream": events(
        {
            "type": "content_block_start",
            "index": 1,
            "content_block": {"type": "tool_use", "name": "tides", "input": {}},
        },
        *({"type": "content_block_delta", "index": 1, "delta": {"partial_json": c}} for c in ARGUMENTS),
    ),
    "client": f"Message(content='', tool_calls=[Call(function=Function(arguments={ARGUMENTS!r}, name='tides'))])",
}


@pytest.mark.parametrize("api", CALLS)
def test_reads_tool_calls(api):
    assert [(passage.tool, passage.text) for passage in extract(CALLS[api]).passages] == [("tides", ARGUMENTS)]


def test_calls_in_one_stream_stay_apart():
    pieces = [(0, "a", "{"), (1, "b", "["), (0, None, "}"), (1, None, "]")]
    calls = ({"index": index, "function": {"name": name, "arguments": text}} for index, name, text in pieces)
    found = extract(events(*({"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls))).passages
    assert [(passage.tool, passage.text) for passage in found] == [("a", "{}"), ("b", "[]")]


def test_a_reply_that_was_cut_short():
    assert texts('{"id": "c-1", "choices": [{"message": {"content": "Hello \\ud83d\\ude00 there') == ["Hello 😀 there"]


@pytest.mark.parametrize(
    "answer",
    [
        '{"name": "Felix", "age": 3}',
        json.dumps({"answer": "Paris", "why": BROKEN[0]}),
        'Like this:\n```json\n{"text": "hello"}\n```',
        "Save this:\n```yaml\nmax_size: 10\nlog_level: debug\n```",
        "First,\nx = 4\ny = 5\nso the sum is nine.",
        "The answer is 42",
        "Running is good for the heart.",
        "=" * 80,
        "." * 64,
        "\n".join(["Question: Why?\nAnswer: Because."] * 6).removeprefix("Question: Why?\nAnswer: "),
    ],
)
def test_an_answer_that_looks_like_something_else_is_kept(answer):
    assert texts(f"generate: n_ctx = 512\n{answer}\nllama_print_timings: load time = 1 ms\n") == [answer]


def test_only_the_first_echo_goes():
    assert texts(f"{PROMPT}\n" * 3, [PROMPT]) == [f"{PROMPT}\n{PROMPT}"]


def test_text_that_carries_on_from_a_labelled_prompt_is_kept():
    assert BROKEN[0] in extract(f"Question: why? {BROKEN[0]}\n").text


def test_each_answer_gets_its_own_prompt():
    found = extract("Prompt: One?\nOutput: Yes.\nPrompt: Two?\nOutput:\n").passages
    assert [(passage.prompt, passage.text) for passage in found] == [("One?", "Yes."), ("Two?", "")]


def test_padding_goes_but_leaked_tokens_stay():
    assert texts("It is the moon.</s>" + "<pad>" * 20) == ["It is the moon."]
    assert texts("It is" + "</s>" * 20) == ["It is" + "</s>" * 20]


def test_terminal_tricks():
    assert texts("step 1 of 9 ##\rstep 5 of 9 ####\rstep 9 of 9 ######\nthe mo\x1b[2D\x1b[K\nmoon") == [
        "step 9 of 9 ######\nthe moon"
    ]


def test_an_unknown_log_before_the_text_is_not_a_loop():
    log = "Picked the second device\n" + "Graph update was skipped\n" * 40
    assert texts(log + HEALTHY[0]) == [HEALTHY[0]]
    for loop in (log + "Graph update was", f"{HEALTHY[0]}\n{log}", f"{HEALTHY[0]}\n" * 9 + HEALTHY[0][:60]):
        assert texts(loop) == [loop.strip()]


def test_logs_alone_hold_no_text():
    assert extract(TENSORS + "ok\n").text == ""


FRAGMENTS = [
    *"{}[]'\":,\\\n\r\b\x1b .=-",
    "data: ",
    '{"choices":',
    '"text":',
    '{"token":',
    "Output: ",
    "Prompt: ",
    "```",
]
FRAGMENTS += [
    "main: ",
    "INFO ",
    "[end of text]",
    "<|im_start|>",
    "assistant\n",
    "\\ud800",
    "\\x",
    "\\U",
    "b'",
    "\x1b[9D",
]


@quick
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=30).map("".join), st.text(max_size=3))
def test_any_output_gives_text_that_can_be_stored(output, prompt):
    assert len(extract(output, [prompt]).text.encode()) <= 4 * len(output.encode())


KEYS = st.sampled_from(
    ["choices", "delta", "message", "content", "text", "token", "done", "index", "role", "id", "tool_calls"]
)
LEAVES = st.none() | st.booleans() | st.just("word")


@quick
@given(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3)))
def test_any_json_gives_only_its_own_words(document):
    for output in (json.dumps(document), events(document)):
        assert extract(output).text.count("word") <= output.count("word")


@quick
@given(st.text(st.characters(min_codepoint=0x21, max_codepoint=0x4C), min_size=40, max_size=90))
def test_random_ascii_survives_among_logs(garbage):
    if not garbage.strip("-=.#*") or garbage.startswith(("'", '"')):
        return
    assert garbage in extract(ENGINES["ggml example"].replace("@", garbage), [PROMPT]).text
