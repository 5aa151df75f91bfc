#!/usr/bin/env python3
"""As the repro of a job with a server: prints what that answers to each kind of request. `replies/` holds the results.

`python benchmarks/engines.py FOLDER vllm-replies sglang-replies` records them again.
"""

import json
import os
import urllib.error
import urllib.request
from pathlib import Path

REPLIES = Path(__file__).with_name("replies")
QUESTION = "What is the capital of France?"
CHAT = {"model": "main", "messages": [{"role": "user", "content": QUESTION}], "temperature": 0, "max_tokens": 7}
PORT = {
    "type": "object",
    "properties": {"port": {"enum": ["Dover"]}},
    "required": ["port"],
    "additionalProperties": False,
}
# SGLang's grammar allows any JSON in the list of calls, so a small model must be shown what to write.
DICTATED = 'Repeat this JSON exactly: [{"name": "tides", "parameters": {"port": "Dover"}}]'
CALL = CHAT | {
    "messages": [{"role": "user", "content": DICTATED}],
    "tools": [{"type": "function", "function": {"name": "tides", "description": "Tide times", "parameters": PORT}}],
    "tool_choice": {"type": "function", "function": {"name": "tides"}},
    "max_tokens": 40,
}
OPENING = "The capital of France is"
REQUESTS = [
    ("/v1/chat/completions", CHAT | {"logprobs": True, "top_logprobs": 2}),
    ("/v1/chat/completions", CALL),
    ("/v1/completions", {"model": "main", "prompt": OPENING, "temperature": 0, "max_tokens": 2, "logprobs": 2}),
    (
        "/generate",
        {"text": OPENING, "sampling_params": {"temperature": 0, "max_new_tokens": 2}}
        | {"return_logprob": True, "return_text_in_logprobs": True, "top_logprobs_num": 2},
    ),
]


def kind_of(path, body):
    return path + " with tools" * ("tools" in body) + ", streamed" * bool(body.get("stream"))


def ask(path, body):
    url, data = f"http://127.0.0.1:{os.environ['BISECT_PORT']}{path}", json.dumps(body).encode() if body else None
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as reply:
            return reply.read().decode()
    except urllib.error.HTTPError as error:
        if error.code != 404:
            raise


if __name__ == "__main__":
    asked = [(path, body | {"stream": stream}) for path, body in REQUESTS for stream in (False, True)]
    answers = {kind_of(*one): ask(*one) for one in [("/health", {}), ("/v1/models", {}), *asked]}
    print(json.dumps({kind: text for kind, text in answers.items() if text is not None}))
