"""What the client tells the worker: lines of JSON on descriptor 4."""

import hashlib
import json
import threading

from .answers import Answer
from .apis import Json

REPORTS = 4
MAX_CALLS = 32  # tool calls kept of one reply
WRITING = threading.Lock()


def report(**event: object) -> None:
    with WRITING, open(REPORTS, "w", closefd=False) as reports:
        print(json.dumps(event), file=reports)


def report_answer(plan: Json, prompt: Json, turn: int, answer: Answer, choice: int = 0) -> None:
    """A long text keeps its two ends. A digest of all of it lets the worker tell replies apart that differ between."""
    kept, cut_bytes = plan["kept"], 0

    def shortened(text: str) -> str:
        nonlocal cut_bytes
        if len(text) <= 2 * kept:
            return text
        cut_bytes += len(text[kept:-kept].encode(errors="replace"))
        return f"{text[:kept]}\n[...]\n{text[-kept:]}"

    calls = list(answer.calls.values())
    reply = answer.fields() | {
        "tokens": [],
        "text": shortened(answer.text),
        "reasoning": shortened(answer.reasoning),
        "tool_calls": [{name: shortened(text) for name, text in call.items()} for call in calls[:MAX_CALLS]],
    }
    whole = hashlib.sha256(json.dumps([answer.text, answer.reasoning, calls]).encode()).hexdigest()
    place = [prompt["number"], prompt["copy"], turn, choice]
    report(reply=reply, tokens=answer.tokens[: plan["kept_tokens"]], place=place, cut=[cut_bytes, whole])
