"""The prompts of one run, once the run's variables are known."""

import json
import re
from collections.abc import Iterable, Mapping

from bisector.errors import BadInput
from bisector.plugins import installed
from bisector.spec import JobSpec, Prompt

MAX_TOKENS = 10**7  # as for a number written in the spec
UNKNOWN_LENGTH = 4096  # tokens allowed for what cannot be counted: images, and whatever a script sends
MESSAGE_MARGIN = 16  # tokens, for the markers around a message and the few that an engine keeps free
CHOSEN = "BISECT_PROMPTS"


def choosing(positions: Iterable[int]) -> dict[str, str]:
    """The variable that makes a run send only the prompts at these positions, counted from 0."""
    return {CHOSEN: ",".join(map(str, positions))}


def chosen(spec: JobSpec, env: Mapping[str, str]) -> list[Prompt]:
    if CHOSEN not in env:
        return spec.prompts
    positions = set(env[CHOSEN].split(","))
    return [prompt for position, prompt in enumerate(spec.prompts) if str(position) in positions]


def wanted_tokens(prompt: Prompt, env: Mapping[str, str]) -> int | None:
    if not isinstance(name := prompt.pad_to_tokens, str):
        return name
    value = env.get(name, "")
    if not value.isdecimal() or len(value) > 20 or int(value) > MAX_TOKENS:
        raise BadInput(f"pad_to_tokens: {name} is {value!r}, which is not a number of tokens up to {MAX_TOKENS:,}")
    return int(value)


def context_size(spec: JobSpec, env: Mapping[str, str], smallest: int) -> int | None:
    """Room for the longest prompt and its replies. Engines change their default, which could be taken for the bug.

    None leaves it to the engine.
    """
    given = spec.recipe and spec.recipe.context
    if given == "default" or (not given and installed("oracles")[spec.oracle.kind].keeps_defaults):
        return None
    if isinstance(given, int):
        return given
    env = {**env, **spec.space.variables(spec)}  # one size for a whole search of lengths
    return max(smallest, UNKNOWN_LENGTH if spec.repro else 0, *(_length(one, env) for one in spec.prompts))


def _length(prompt: Prompt, env: Mapping[str, str]) -> int:
    """Text takes about four bytes a token, and rarely under two."""
    if request := prompt.request:
        limit = request.get("max_tokens", request.get("n_predict"))
        without_images = re.sub(r'"data:[^"]*"', "", json.dumps(request, ensure_ascii=False))
        return len(without_images.encode()) // 2 + UNKNOWN_LENGTH + (limit if isinstance(limit, int) else 0)
    first, *later = (len(text.encode()) // 2 for text in prompt.texts)
    return (
        max(first, wanted_tokens(prompt, env) or 0)
        + sum(later)
        + (prompt.max_tokens + MESSAGE_MARGIN) * len(prompt.texts)
    )
