"""The nested parts of a spec."""

import difflib
import json
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import quote

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic_core import PydanticCustomError

from bisector.spec.values import Arguments, Count, Script, Seconds, Text, Variable, Word, Words, listed

MAX_REQUEST = 8 << 20  # bytes; room for a few images
NOT_FOR_REQUESTS = {"pad_to_tokens", "max_tokens", "temperature", "raw"}


def nearest(name: str, choices: Iterable[str]) -> str:
    """The end of a sentence that refuses `name`."""
    name, choices = name[:80].lower(), list(choices)
    # A slip of the keys and a word that we abbreviate, as `env` is, are likely; a faint likeness misleads.
    shortened = sorted((choice for choice in choices if len(choice) > 2 and name.startswith(choice)), key=len)[-1:]
    close = [*shortened, *difflib.get_close_matches(name, choices, n=1, cutoff=0.75)]
    close = close or difflib.get_close_matches(name, choices, n=1, cutoff=0.6)
    meant = " or ".join(f"'{choice}'" for choice in dict.fromkeys(close))
    return f"did you mean {meant}?" if close else f"choose from {', '.join(choices)}"


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    short: ClassVar[str | None] = None  # the field that a bare value stands for

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, data: Any) -> Any:
        if cls.short and isinstance(data, str | int | float):
            return {cls.short: data}
        if not isinstance(data, dict):
            return data
        for name in data:
            if name not in cls.model_fields:
                shown = str(name)[:80].encode(errors="replace").decode()  # Pydantic cannot carry a lone surrogate
                context = {"name": shown, "hint": nearest(str(name), cls.model_fields)}
                raise PydanticCustomError("unknown_field", "unknown field", context)
        return {name: value for name, value in data.items() if value is not None}


class Budget(Part):
    """What a search may spend. The defaults are several times what a flaky bug in 100,000 commits needs."""

    runs: Count = Field(3000, description="The most runs")
    builds: Count = Field(100, description="The most builds")
    seconds: Seconds = Field(86_400, description="The most time, in seconds")


class Requires(Part):
    """What a worker must offer."""

    gpus: int | None = Field(None, ge=0, le=64, description="How many GPUs each run gets")
    vram_gb: float | None = Field(None, gt=0, le=10_000, description="The least memory of each GPU, in GB")
    labels: Words = Field([], description="Labels that the worker must have")


class Model(Part):
    """Weights that scripts read: from Hugging Face, or from a path or ollama's store on the worker."""

    hf: Word | None = Field(None, description="A repository on Hugging Face, as OWNER/NAME")
    revision: Word | None = Field(None, description="Its branch, tag or commit; the default branch if unset")
    files: Words = Field([], description="Names or patterns of the files to download; the whole model if unset")
    path: Word | None = Field(None, description="A file or folder on the worker")
    ollama: Word | None = Field(None, description="A model that `ollama pull` has put on the worker, as NAME:TAG")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.hf, self.path, self.ollama))) != 1:
            raise ValueError("needs either 'hf' or 'path', or else 'ollama'")
        if not self.hf and (self.revision or self.files):
            raise ValueError(f"'revision' and 'files' go with 'hf', not with '{'path' if self.path else 'ollama'}'")
        return self


class RecipeSpec(Part):
    """A built-in way to build and start a known engine."""

    short = "kind"

    kind: Word = Field(description="llama.cpp, ollama, vllm, sglang, transformers, python, auto, or a plug-in's name")
    backend: Word | None = Field(None, description="What the engine computes on, such as cpu or cuda")
    args: Arguments = Field(
        "", description="More arguments for the engine; for the python recipe, for `uv pip install`"
    )
    context: Annotated[int, Field(ge=1, le=10**7)] | Literal["default"] | None = Field(
        None, description="llama.cpp and ollama: tokens of context, or the engine's default; enough to fit if unset"
    )


class Server(Part):
    """A server that Bisector starts for a run, and stops after it."""

    short = "start"

    start: Script = Field(description="Starts the server on the port BISECT_PORT")
    ready: Word = Field("/health", description="The path that answers without an error once the server is ready")
    api: Literal["openai", "llama.cpp", "tgi", "ollama", "sglang"] = Field(
        "openai", description="How the server is asked for text"
    )
    model: Word | None = Field(None, description="The model to name in requests; asked of the server if unset")

    @field_validator("ready")
    @classmethod
    def _is_path(cls, ready: str) -> str:
        return _url_path(ready, "/health")


class Prompt(Part):
    """One thing to send: a text, a conversation or a whole request."""

    short = "text"

    text: Text = Field("", description="One message from the user")
    turns: Annotated[list[Text], BeforeValidator(listed)] = Field(
        [],
        max_length=1000,
        description="The user's messages of one conversation. Each reply is sent back with the next",
    )
    request: dict[str, JsonValue] = Field(
        {}, description="A request body, sent as it is with the model and seed filled in"
    )
    path: Word | None = Field(None, description="Where `request` is sent, if not to the API's usual path")
    pad_to_tokens: Annotated[int, Field(ge=1, le=10**7)] | Variable | None = Field(
        None, description="Filler is put first, up to this many tokens. May name a variable"
    )
    max_tokens: Count = Field(128, description="The most tokens in each reply")
    temperature: float | None = Field(None, ge=0, le=100, description="0 is greedy; the engine's default if unset")
    raw: bool = Field(False, description="Send `text` without the model's chat template")
    repeat: int = Field(1, ge=1, le=1000, description="How many times each run sends it, with another seed each time")
    warm_up: bool = Field(False, description="Send this before the others, to fill a cache. Its reply is not judged")
    drop_after: Count | None = Field(
        None, description="Stream the reply, and hang up after this many pieces. It is not judged"
    )

    @property
    def judged(self) -> bool:
        return not (self.warm_up or self.drop_after)

    @property
    def texts(self) -> list[str]:
        """What the user says, in order; at least one text, which may be empty."""
        return self.turns or _said(self.request) or [self.text]

    @model_serializer(mode="wrap")  # with a return type, Pydantic would publish that in place of our fields
    def _keep_empty_text(self, serialise: Callable[[Self], dict[str, Any]]):  # type: ignore[no-untyped-def]
        """An empty text is a prompt too, which must not be left out as a default."""
        return serialise(self) | ({} if self.turns or self.request else {"text": self.text})

    @field_validator("pad_to_tokens", mode="before")
    @classmethod
    def _bare_name(cls, value: Any) -> Any:
        return value.strip().strip("${}") if isinstance(value, str) else value

    @field_validator("path")
    @classmethod
    def _is_path(cls, path: str) -> str:
        return quote(_url_path(path, "/v1/completions"), safe="/?&=%:")

    @field_validator("request", mode="before")
    @classmethod
    def _pasted_json(cls, request: Any) -> Any:
        try:
            request = json.loads(request) if isinstance(request, str) else request
            size = len(json.dumps(request, allow_nan=False, ensure_ascii=False).encode())
        except (ValueError, TypeError, RecursionError) as error:
            raise ValueError(f"is not JSON ({error})") from None
        if size > MAX_REQUEST:
            raise ValueError(f"has {size:,} bytes; the limit is {MAX_REQUEST:,}")
        return request

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if not ("text" in self.model_fields_set or self.turns or self.request):
            raise ValueError("needs 'text', 'turns' or 'request'")
        if sum(map(bool, (self.text, self.turns, self.request))) > 1:
            raise ValueError("takes only one of 'text', 'turns' and 'request'")
        if self.request and (ignored := sorted(self.model_dump(include=NOT_FOR_REQUESTS, exclude_defaults=True))):
            raise ValueError(f"'{ignored[0]}' does not go with 'request', which is sent as it is: set it in there")
        if self.path and not self.request:
            raise ValueError("'path' goes with 'request'")
        if self.raw and self.turns:
            raise ValueError("'raw' goes with 'text': a conversation needs the chat template")
        return self


class Fix(Part):
    """A proposed fix, to try on top of `bad`."""

    patch: Text | None = Field(None, description="A diff")
    ref: Word | None = Field(None, description="A branch, commit or pull request")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.patch) == bool(self.ref):
            raise ValueError("needs either 'patch' or 'ref'")
        return self


class GivenVerdict(Part):
    """A person's verdict on a candidate, on an output wherever it appears, or on an output of one candidate."""

    verdict: Literal["good", "bad", "untestable"] = Field(description="What the person ruled")
    candidate: Word | None = Field(None, description="A commit, version or value")
    output: Word | None = Field(None, description="The digest of an output, as in a job's `progress.verdicts`")

    @model_validator(mode="after")
    def _about_something(self) -> Self:
        if not (self.candidate or self.output):
            raise ValueError("needs 'candidate', 'output' or both")
        return self


def _url_path(path: str, example: str) -> str:
    if "://" in path:
        raise ValueError(f"must be a path such as {example}, not a URL")
    return "/" + path.lstrip("/")


def _said(request: Any) -> list[str]:
    """The user's words in a request body, or in a part of one."""
    match request:
        case str(text):
            return [text]
        case list(parts):
            return [text for part in parts for text in _said(part)]
        case {"role": "user", "content": said} | {"messages": said} | {"prompt": said} | {"inputs": said}:
            return _said(said)
        case {"text": said} | {"input": said}:
            return _said(said)
    return []
