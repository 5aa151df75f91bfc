"""Knows the mistakes in a job's set-up by what they make an end print, and what to do about each."""

import re
from dataclasses import dataclass

from bisector.capture import Capture
from bisector.oracles.coherence.layout import plain_layout
from bisector.output.failure import complaints_in, failure_of, was_run
from bisector.output.terminal import render
from bisector.spec import JobSpec

TAIL = 4000  # characters at the end of a stream, which hold the cause of a failure to load
REFUSE_THE_COMMAND = "refuse the command line"


@dataclass(frozen=True)
class Mistake:
    cause: str  # completes "Both ends ..." or "The bad end ..."
    remedy: str
    line: str = ""  # of the log, that shows it


# Loaders pass a cause on through several lines, so these are looked for in the end of the log. The first fit wins.
_IN_THE_LOG = [
    (
        r"invalid magic|bad magic|invalid model file|unknown \(magic, version\)",
        "cannot load the model, which is not in the format that the engine reads",
        "llama.cpp reads GGUF files. Give it one, or convert the model with its convert_hf_to_gguf.py. "
        "A file of a few hundred bytes is a Git LFS pointer: fetch the real one.",
    ),
    (
        r"unknown (?:model architecture|pre-tokenizer)|does not recognize this architecture|architectures? .* not supp",
        "are too old for this model, or do not support it",
        "Use a model that the good end can load, or a later `good`.",
    ),
    (
        r"failed to open (?:GGUF file |\S+\.gguf)|GatedRepoError|RepositoryNotFoundError"
        r"|is not a valid model identifier|model ['\"`]?\S+ (?:not found|does not exist)",
        "cannot find or open the model",
        "Scripts run in a fresh checkout: give its full path, or name it under `models` and use $BISECT_MODEL_<NAME>.",
    ),
    (
        r"(?:failed|unable) to load (?:the )?model|error loading model",
        "cannot load the model",
        "Check that the file is whole, that it fits in memory, and that an engine of the good end's age can read it.",
    ),
]
# Healthy runs print such words too, so these count only in the error that ended the run.
_IN_THE_ERROR = [
    (
        r"(?:unknown|invalid|unrecogni[sz]ed|unexpected|illegal|no such) (?:argument|option|flag|(?:sub)?command)s?"
        r"[: ]+(?:['\"‘]?-|['\"‘]\w+['\"’])|invalid parameter for argument|while handling argument"
        r"|arguments are required|^error: (?:invalid|unknown) argument: \S+$"
        r"|error: argument \S+:|missing (?:argument|option) |^usage: |flag provided but not defined",
        REFUSE_THE_COMMAND,
        "Mend the command so that every version in the range takes it. `--help` at each end lists the flags.",
    ),
    (
        r"driver version is insufficient|no NVIDIA driver|No CUDA GPUs|no CUDA-capable device|not compiled with CUDA"
        r"|libcuda\.so[.\d]*: cannot open",
        "find no GPU that they can use",
        "Ask for one with `requires`, and check the machine with `bisector doctor --gpu`.",
    ),
    (
        r"ModuleNotFoundError|ImportError|No module named|error while loading shared libraries|symbol lookup error",
        "lack a module or a library",
        "Install it in `setup` or `requirements`, in a version that suits the whole range.",
    ),
    (
        r"No such file or directory|FileNotFoundError|Permission denied",
        "cannot open a file",
        "Scripts run in a fresh checkout: bring the file along in `files` or `models`, or give its full path.",
    ),
    (
        r"Address already in use|couldn't bind",
        "cannot listen on their port",
        "Listen on $BISECT_PORT, which is free for each run.",
    ),
    (
        r"prompt is too long|exceeds the (?:available )?context|maximum context length is",
        "refuse the prompt as longer than the context",
        "Give the engine a larger context, or shorten the prompt.",
    ),
    (
        r"HTTP 4\d\d from ",
        "refuse the request",
        "Check the server's `api` and `model`, and any `request` in the prompts.",
    ),
]
_SERVING = re.compile(r"(?i:listening (?:on|at)|Uvicorn running on|all slots are idle).*")
_PROMPTS_FOR_EVER = re.compile(r"(?:> \s*){200}")
# llama.cpp's words for a model that chose to stop, and for a chat that was given nothing to answer.
_ENDED = re.compile(r"\[end of text\]|EOF by user")
_NO_TOKENS = re.compile(r": +eval time = +0\.00 ms / +1 runs")

WAITS_FOR_INPUT = Mistake(
    "waits for a person to type, and prints `> ` for ever",
    "Have it answer once and exit. From build b7348 on, `llama-cli` only chats: pass `-st` where the whole range "
    "takes it, or use `recipe: llama.cpp`, which suits its command to each version.",
)
SAYS_NOTHING = Mistake(
    "generate no text, so there is nothing to judge",
    "An instruct model ends at once on a bare question. Put the prompt in the model's chat template, which "
    "`recipe: llama.cpp` does for you, or give the start of a text to continue. If the bug is a crash, set "
    "`oracle: signature`.",
)


def waits_for_input(capture: Capture) -> bool:
    """The prompts need not come last: a program may say goodbye when it is stopped."""
    return capture.failed and bool(_PROMPTS_FOR_EVER.search(capture.stdout[-TAIL:]))


def says_nothing(capture: Capture, spec: JobSpec) -> bool:
    """Whether a model was asked and gave no answer. A test script that merely prints nothing is not that."""
    if capture.failed or not was_run(capture):
        return False
    if capture.output is None and capture.replies:
        return not any(one.text.strip() or one.tool_calls or one.reasoning or one.embedding for one in capture.replies)
    return bool(_ENDED.search(capture.log)) and (bool(_NO_TOKENS.search(capture.log)) or not answer_in(capture, spec))


def answer_in(capture: Capture, spec: JobSpec) -> str:
    """What a run generated, without logs and without the echo of its prompt."""
    script = "\n".join([spec.repro or "", *spec.files.values()])
    layout = plain_layout([], [capture], [text for prompt in spec.prompts for text in prompt.texts], script)
    return "\n\n".join(passage.text for passage in layout.read(capture)).strip()


def cannot_start(capture: Capture, spec: JobSpec) -> Mistake | None:
    """The usage or loading error that kept a run from reaching the engine's work."""
    if not was_run(capture):
        return None
    streams = (capture.stdout, capture.server_log, capture.stderr, capture.server_error or "")
    tail = "\n".join(render(stream[-TAIL:]) for stream in streams)
    if capture.timed_out:
        serving = None if capture.server_log else _SERVING.search(tail)
        remedy = "Put that command in `server.start`, with `prompts` to send it. `repro` must end by itself."
        return serving and Mistake("start a server and wait, with nobody to ask it", remedy, serving[0])
    failure = failure_of(capture)
    # `engine | tail` exits 0 when the engine fails.
    errors = [failure.complaint] if failure else [] if answer_in(capture, spec) else complaints_in(capture)[:1]
    if not errors:
        return None
    # Some programs print their usage and no error.
    error = errors[0].line or next(iter(re.findall(r"(?im)^usage: .*", capture.log)), "")
    for signs, text in ((_IN_THE_LOG, tail), (_IN_THE_ERROR, error)):
        for pattern, cause, remedy in signs:
            if found := re.search(rf"(?im)^.*?(?:{pattern}).*", text):
                return Mistake(cause, remedy, found[0].strip()[:300])
    return None
