"""Reads what a request demands of its reply, in the spellings of OpenAI, llama.cpp, vLLM, SGLang, TGI and ollama."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from bisector.capture import Demands
from bisector.spec import Prompt

MOST_TRIED = 20
_OPENS_A_BODY = re.compile(r'\{\s*"')
_GROUPS = ("options", "parameters", "sampling_params", "structured_outputs")
_LIMITS = ("max_completion_tokens", "max_tokens", "n_predict", "num_predict", "max_new_tokens")


def demands_of(prompt: Prompt) -> Demands:
    return read_request(prompt.request or {"max_tokens": prompt.max_tokens})


def demands_in_script(script: str) -> Demands:
    """Those of the first request body that a script holds, as it would for curl."""
    for opening in islice(_OPENS_A_BODY.finditer(script), MOST_TRIED):
        with suppress(ValueError, RecursionError):
            body, _ = json.JSONDecoder().raw_decode(script, opening.start())
            if body.keys() & {"messages", "prompt", "inputs"}:
                return read_request(body)
    return Demands()


def read_request(request: Mapping[str, Any]) -> Demands:
    """A field of the wrong type demands nothing: the server will say what is wrong with it."""
    fields = {name: value for group in _GROUPS for name, value in _object(request.get(group)).items()} | dict(request)
    form = _object(fields.get("response_format"))
    schemas = [_object(form.get("json_schema")).get("schema"), form.get("schema")]
    schemas += [fields.get(name) for name in ("json_schema", "guided_json", "json", "format")]
    schema = next((one for one in schemas if isinstance(one, dict)), None)
    functions = [_object(_object(tool).get("function")) for tool in _list(fields.get("tools"))]
    tools = {one["name"]: _required(one.get("parameters")) for one in functions if isinstance(one.get("name"), str)}
    choice = fields.get("tool_choice")
    if isinstance(named := _object(_object(choice).get("function")).get("name"), str):
        tools, choice = {named: tools.get(named, ())}, "required"
    stops = fields.get("stop", fields.get("stop_sequences"))
    limit = next((fields[name] for name in _LIMITS if isinstance(fields.get(name), int)), 0)
    return Demands(
        json=schema is not None or str(form.get("type")).startswith("json") or fields.get("format") == "json",
        json_keys=_required(schema),
        stops=() if fields.get("include_stop_str_in_output") else _texts([stops] if isinstance(stops, str) else stops),
        tools={} if choice == "none" else tools,
        must_call=choice == "required",
        max_tokens=limit if limit > 0 else None,
        logprobs=bool(fields.get("logprobs") or fields.get("n_probs")),
    )


def _required(schema: Any) -> tuple[str, ...]:
    return _texts(_object(schema).get("required"))


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(one for one in _list(value) if one and isinstance(one, str))


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
