"""Replies that do not do what their requests asked, or whose own fields are wrong."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from bisector.capture import Capture, Demands, Reply
from bisector.engines.demands import demands_in_script
from bisector.judges.assessment import quote
from bisector.oracles.base import fingerprint, generated, replies_of, showing
from bisector.oracles.detector import Detector, Gravity, Symptom, commonest
from bisector.oracles.records import Endpoints, Judgement
from bisector.oracles.structure.json_text import json_error
from bisector.oracles.structure.prose import without_reasoning

# Servers differ over whether the first and last tokens count, and over the token that ends a stop sequence.
SLACK = 2

# Each gives what is wrong, if anything. The last argument is the good build's reply with the same text, if it has one.
Clause = Callable[[Reply, Demands, Reply | None], str | None]


def _json(reply: Reply, asked: Demands, same: Reply | None) -> str | None:
    text, may_be_cut = without_reasoning(reply.text).strip(), reply.finish in ("length", None)
    if not asked.json or reply.tool_calls or (may_be_cut and (not text or text.startswith("<think>"))):
        return None
    if error := json_error(text):
        is_cut = may_be_cut and error.is_unfinished
        return None if is_cut else f"JSON was asked for, and the reply is not JSON: {quote(text)}."
    missing = _missing(text, asked.json_keys)
    return f"The JSON lacks {quote(missing)}, which its schema requires." if missing else None


def _missing(document: str, keys: Sequence[str]) -> str | None:
    given = json.loads(document, strict=False)
    return next((key for key in keys if not isinstance(given, dict) or key not in given), None)


def _stop(reply: Reply, asked: Demands, same: Reply | None) -> str | None:
    stop = next((stop for stop in asked.stops if stop in reply.text), None)
    return f"The reply holds {quote(stop)}, where it was asked to stop." if stop else None


def _tools(reply: Reply, asked: Demands, same: Reply | None) -> str | None:
    if asked.must_call and not reply.tool_calls and reply.finish != "length":
        return "A tool call was required, and the reply has none."
    for call in reply.tool_calls if asked.is_whole else ():
        if call.name not in asked.tools:
            return f"The reply calls {quote(call.name)}, which the request does not allow."
        if not json_error(call.arguments) and (missing := _missing(call.arguments, asked.tools[call.name])):
            return f"The call to {call.name} lacks {quote(missing)}, which the tool requires."
    return None


def _limit(reply: Reply, asked: Demands, same: Reply | None) -> str | None:
    # No word is shorter than a token, so the text shows a limit that was passed even if the count is wrong.
    written = max(len(reply.text.split()), (reply.completion_tokens or 0) if not same else 0)
    if asked.max_tokens and written > asked.max_tokens + SLACK:
        return f"The reply has {written} tokens or more, where {asked.max_tokens} were allowed."
    return None


def _logprobs(reply: Reply, asked: Demands, same: Reply | None) -> str | None:
    lacks = asked.logprobs and reply.text and not reply.tokens
    return "Log-probabilities were asked for, and the reply has none." if lacks else None


def _prompt_tokens(reply: Reply, asked: Demands, same: Reply | None) -> str | None:
    count = "missing" if reply.prompt_tokens is None else reply.prompt_tokens
    return None if (reply.prompt_tokens or 0) > 0 else f"The count of the prompt's tokens is {count}."


def _reply_tokens(reply: Reply, asked: Demands, same: Reply | None) -> str | None:
    count, usual = reply.completion_tokens, same and same.completion_tokens
    if (reply.text.strip() or reply.tool_calls) and (count or 0) <= 0:
        return f"The count of the reply's tokens is {'missing' if count is None else count}."
    if count and usual and abs(count - usual) > max(SLACK, usual / 5):
        return f"The reply is counted as {count} tokens, and the good build counts {usual} for the same text."
    return None


def _finish(reply: Reply, asked: Demands, same: Reply | None) -> str | None:
    count, limit, said = reply.completion_tokens or 0, asked.max_tokens or 0, f"The finish reason is {reply.finish!r}"
    if reply.embedding:
        return None
    if reply.finish is None:
        return "The reply has no finish reason."
    if same and same.finish not in (None, reply.finish):
        return f"{said}, and the good build gives {same.finish!r} for the same text."
    if (reply.finish == "stop" and reply.tool_calls) or (reply.finish == "tool_calls" and not reply.tool_calls):
        return f"{said}, for a reply with {'a' if reply.tool_calls else 'no'} tool call."
    if reply.finish == "length" and 0 < count < limit - SLACK:
        return f"{said}, after only {count} of {limit} tokens."
    if reply.finish == "stop" and count >= limit > 0 and reply.text[-1:].isalnum() and not (asked.stops or same):
        return f"{said}, for a reply that the token limit cut."
    return None


CLAUSES: dict[str, tuple[Clause, str]] = {
    "json": (_json, "no longer gives the JSON that the request asks for"),
    "tools": (_tools, "no longer calls tools as the request asks"),
    "stop": (_stop, "ignores the request's stop sequences"),
    "limit": (_limit, "ignores the request's token limit"),
    "logprobs": (_logprobs, "no longer gives log-probabilities"),
    "finish": (_finish, "gives the wrong finish reason"),
    "prompt tokens": (_prompt_tokens, "miscounts the prompt's tokens in its usage"),
    "reply tokens": (_reply_tokens, "miscounts the reply's tokens in its usage"),
}


class Breach(Symptom):
    name = "contract"

    def __init__(self, which: str, good: Sequence[Reply], in_script: Demands) -> None:
        self.kind, (self.clause, self.words), self.in_script = f"contract/{which}", CLAUSES[which], in_script
        self.good = {(reply.prompt, reply.text, reply.tool_calls): reply for reply in good}
        self.key = fingerprint(
            self.kind, [(said, one.finish, one.completion_tokens) for said, one in self.good.items()]
        )

    def observe(self, capture: Capture) -> Judgement:
        # Runs that were stored before requests were, also lack the fields that are checked here.
        replies = [reply for reply in replies_of(capture) if reply.demands or not capture.replies]
        if not replies:
            return showing("untestable", "It gave no reply to check.", generated(capture))
        for reply in replies:
            same = self.good.get((reply.prompt, reply.text, reply.tool_calls))
            if wrong := self.clause(reply, reply.demands or self.in_script, same):
                return showing("bad", wrong, reply.text or "".join(call.arguments for call in reply.tool_calls))
        return showing("good", "Its replies are as their requests asked.", generated(capture))


def learn(endpoints: Endpoints) -> Iterator[Symptom]:
    if replies := [reply for run in endpoints.clean("good")[:1] for reply in replies_of(run)]:
        # With several requests in a script, which of them a reply answers is not known.
        asked = demands_in_script(endpoints.script) if len(replies) == 1 else Demands()
        yield from map(partial(Breach, good=replies, in_script=replace(asked, is_whole=False)), CLAUSES)


def show(runs: Sequence[Capture]) -> dict[str, str]:
    replies = [replies_of(run) for run in runs[:1] if not run.failed]

    def total(counts: Sequence[int | None]) -> str:
        return f"{sum(filter(None, counts)):,}" if set(counts) - {None} else ""

    return {
        "Finish reason": commonest(reply.finish for own in replies for reply in own),
        "Tokens read": total([reply.prompt_tokens for own in replies for reply in own]),
        "Tokens written": total([reply.completion_tokens for own in replies for reply in own]),
    }


DETECTOR = Detector("contract", Gravity.BROKEN_CONTRACT, learn, show)
