"""What one run left behind. Running makes captures, the store keeps them, and oracles judge them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

CANNOT_RUN = (125, 126, 127)  # exit codes: a skip, or a command that is missing
NOT_COUNTED = "Not counted: "  # begins the last line of standard error, where we and no script skipped the run


@dataclass(frozen=True)
class CaptureNeeds:
    """What an oracle wants recorded besides the text. A server that cannot give it is still judged."""

    top_logprobs: int = 0  # how many of the likeliest tokens to ask for, at each place in a reply
    extra_prompts: tuple[str, ...] = ()  # to be sent after the job's own, and answered greedily
    extra_system: str = ""  # a system message for those, in place of whichever the server would add
    fresh_start: bool = False  # each run starts its own server, even under `keep_server`, as it is to be measured


@dataclass(frozen=True)
class Token:
    """One generated token, and the tokens that the engine found likeliest in its place."""

    text: str
    logprob: float
    top: Mapping[str, float]


@dataclass(frozen=True)
class ToolCall:
    """A model's request to call one of the functions that it was offered."""

    name: str
    arguments: str  # JSON text exactly as the server sent it, which a broken engine may have garbled


@dataclass(frozen=True)
class Demands:
    """What a request asked of its reply."""

    json: bool = False
    json_keys: Sequence[str] = ()  # those that its schema requires
    stops: Sequence[str] = ()
    tools: Mapping[str, Sequence[str]] = field(default_factory=dict)  # those it may call, with their required arguments
    must_call: bool = False
    max_tokens: int | None = None
    logprobs: bool = False
    is_whole: bool = True  # False for what was only picked out of a script


@dataclass(frozen=True)
class Reply:
    """A server's answer to one prompt."""

    prompt: str
    text: str
    tokens: tuple[Token, ...] = field(default=(), compare=False)  # only where an oracle asked for them
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""  # what the model thought first, where the server keeps that apart from the text
    finish: str | None = field(default=None, compare=False)  # why it ended, if the server says: stop, length and so on
    prompt_tokens: int | None = field(default=None, compare=False)  # how many the model read, if the server says
    completion_tokens: int | None = field(default=None, compare=False)  # how many it wrote, likewise
    embedding: tuple[float, ...] | None = None  # given in place of text
    demands: Demands | None = field(default=None, compare=False)  # None if the request is not known
    seconds: float | None = field(default=None, compare=False)  # from the request to the reply's end
    first_token_seconds: float | None = field(default=None, compare=False)  # if it was streamed, or the server says

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        tokens = tuple(Token(**token) for token in data.get("tokens", ()))
        tool_calls = tuple(ToolCall(**call) for call in data.get("tool_calls", ()))
        embedding = None if data.get("embedding") is None else tuple(data["embedding"])
        demands = Demands(**data["demands"]) if data.get("demands") else None
        return replace(cls(**data), tokens=tokens, tool_calls=tool_calls, embedding=embedding, demands=demands)


@dataclass(frozen=True)
class Capture:
    # The last stage reached. Any but "run" means that the candidate could not be built.
    stage: Literal["checkout", "setup", "build", "run"] = "run"
    seed: int = 0
    candidate: str = ""  # what was run: a commit, a version or a value
    exit_code: int | None = 0  # None after a signal or a time-out
    signal: int | None = None
    timed_out: bool = False
    seconds: float = 0.0
    stdout: str = ""  # each stream keeps its head and tail when it is too long
    stderr: str = ""  # for a failed build, the whole log
    output: str | None = None  # the BISECT_OUTPUT file, if it was written
    replies: tuple[Reply, ...] = ()
    extra_replies: tuple[Reply, ...] | None = None  # to an oracle's extra prompts; None if it had asked for nothing
    server_log: str = ""
    server_error: str | None = None  # it exited early, or replied with an error
    # The engine's programs and packages that the scripts name, each with the candidate's folder that it came from.
    origins: Mapping[str, str] = field(default_factory=dict, compare=False)
    cut_bytes: int = 0  # left out of long output, in all
    cut_text: str = ""  # a digest of the lines left out of the output that are not logs, if there were any
    unread_bytes: int = 0  # those of `cut_bytes` that were not even searched for the oracle's patterns
    started_server: bool = field(default=False, compare=False)  # not if it found one running, or needs none
    trace: Mapping[str, Any] | None = field(default=None, compare=False)  # the errors of a traced run's tensors
    # What was measured. None where that was not possible, as for runs that shared a server.
    start_seconds: float | None = None  # until the server was ready
    script_seconds: float | None = None  # of a repro that was run beside a server
    memory: int | None = None  # bytes: the most that its processes held at once
    memory_growth: int | None = None  # how much they took after the server's first reply
    gpu_memory: int | None = None
    gpu_memory_growth: int | None = None
    # The good end's runs that were made in turn with this one, to show how fast the machine was. Each is stored alone.
    yardsticks: Sequence["Capture"] = field(default=(), compare=False, repr=False)

    @property
    def failed(self) -> bool:
        return self.exit_code != 0 or self.timed_out or self.server_error is not None

    @property
    def log(self) -> str:
        return "\n".join(filter(None, (self.stdout, self.server_log, self.stderr, self.server_error)))

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "yardsticks"}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        names = [name for name in ("replies", "extra_replies") if data.get(name) is not None]
        replies: dict[str, Any] = {name: tuple(map(Reply.from_json, data[name])) for name in names}
        return cls(**data | replies)
