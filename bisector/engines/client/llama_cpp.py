"""One run of llama.cpp: of its server, or of its command-line program once for each prompt."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from . import session
from .answers import Answer
from .apis import Json
from .chat_template import MARKER, ChatTemplate
from .llama_flags import Flags
from .reports import report, report_answer
from .workload import seed

CLI, SERVER, PROMPT_FILE = ".llama/cli", ".llama/server", ".llama/prompt.txt"
MISSING, UNTESTABLE = 127, 125
# Without -no-cnv, a model with a chat template starts a conversation and waits for input.
NO_ECHO = "--no-display-prompt"
PLAIN_COMPLETION = ("-no-cnv", NO_ECHO, "--no-escape")
ONLY_CHATS = "--show-timings"  # a flag of the llama-cli that replaced the one which completes a text
END_OF_TEXT = "[end of text]"
SLOTS = ("-np", "--parallel")
VERBOSITY = ("-lv", "--verbosity", "--log-verbosity", "-v", "--verbose", "--log-disable")
ENGINE_TEMPLATE = {"--jinja", "--no-jinja", "--chat-template", "--chat-template-file"}
CONTEXT_STEP = 256  # newer versions round up to this themselves
MAX_OUTPUT = 16 << 20  # bytes kept in memory of a program that prints without end

Options = dict[tuple[str, ...], object]  # a flag's spellings, and our value for it


def run(plan: Json) -> int:
    """The plan's `start` prints the job's own arguments, once the shell has put variables into them."""
    expanded = subprocess.run(plan["start"], stdout=subprocess.PIPE, check=False)
    if expanded.returncode:
        return _refuse("the shell could not read `args`")
    given, settings = list(map(os.fsdecode, expanded.stdout.split(b"\0")[1:-1])), plan["settings"]
    template = ChatTemplate(os.environ["BISECT_MODEL_MAIN"])
    if template.problem:
        print(f"llama.cpp recipe: the chat template cannot be applied: {template.problem}", file=sys.stderr)
    if context := settings["context"]:  # text takes about four bytes a token, and rarely under two
        context = -(-(context + len(template.apply("").encode()) // 2) // CONTEXT_STEP) * CONTEXT_STEP
    options: Options = {
        ("-m", "--model"): os.environ["BISECT_MODEL_MAIN"],
        ("-c", "--ctx-size"): context,
        ("-ngl", "--gpu-layers", "--n-gpu-layers"): settings["layers"],
    }
    flags = None if settings["serves"] else _flags(CLI, settings["known"])
    if flags is None:  # also for an image that holds only the server
        return _serve(plan, given, options, context, template)
    if flags.knows(ONLY_CHATS):
        return _refuse("this llama-cli only chats, and there is no llama-completion beside it")
    return _complete_all(plan, flags, flags.respell(given), options | _verbosity(flags, plan), template)


def _flags(program: str, known: Sequence[str] = ()) -> Flags | None:
    """None if there is no such program."""
    asked = session.start([program, "--help"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    text = asked.communicate()[0].decode(errors="replace")
    return None if asked.returncode == MISSING and not text else Flags(" ".join([*known, "\n", text]))


def _verbosity(flags: Flags, plan: Json) -> Options:
    """Since May 2026 the default level does not say where the model went. Before that, this one was a flood."""
    return {VERBOSITY: 4} if plan["settings"]["layers"] and flags.knows("4: trace") else {}


def _command(words: list[str], options: Options, given: list[str]) -> list[str]:
    """The job's own arguments take precedence."""
    for spellings, value in options.items():
        if value is not None and not set(spellings) & set(given):
            words = [*words, spellings[0], str(value)]
    return [*words, *given]


def _serve(plan: Json, given: list[str], options: Options, context: int | None, template: ChatTemplate) -> int:
    if (flags := _flags(SERVER)) is None:
        return _refuse("this version has no llama.cpp program that can answer the prompts")
    asked = [value for flag, value in pairwise(given) if flag in SLOTS and value.isdecimal()]
    slots = max(1, int(asked[-1])) if asked else plan["concurrency"]
    options = (
        options
        | _verbosity(flags, plan)
        | {
            ("-c", "--ctx-size"): context and context * slots,  # the slots divide it between them
            SLOTS: slots if slots > 1 else None,
            ("--host",): "127.0.0.1",
            ("--port",): os.environ["BISECT_PORT"],
        }
    )
    batching = ["-cb"] if slots > 1 and flags.knows("-cb") else []  # the default only since March 2024
    plan = plan | {"start": _command([SERVER, *batching], options, flags.respell(given))}
    if ENGINE_TEMPLATE.intersection(given):  # the job is about llama.cpp's own handling of templates
        plan["prompts"] = [
            one if one["raw"] or one["request"] else one | {"turns": one["turns"] or [one["text"]]}
            for one in plan["prompts"]
        ]
    return session.run(plan, template.apply)


def _complete_all(plan: Json, flags: Flags, given: list[str], options: Options, template: ChatTemplate) -> int:
    plain = [flag for flag in PLAIN_COMPLETION if flags.knows(flag)]

    def complete(prompt: Json, *, shown: bool) -> int:
        text = prompt["text"] if prompt["raw"] else template.apply(prompt["text"])
        with open(PROMPT_FILE, "wb") as file:
            file.write(f"{text}\n".encode())  # -f drops the last newline
        own: Options = {
            ("-f", "--file"): PROMPT_FILE,
            ("-n", "--predict", "--n-predict"): prompt["max_tokens"],
            ("-s", "--seed"): seed(prompt),
            ("--temp",): prompt["temperature"],
        }
        began = time.monotonic()
        status, printed = _output_of(_command([CLI, *plain], options | own, given), shown=shown)
        if status == 0:
            printed = printed if NO_ECHO in plain else _after_echo(printed, prompt["text"], text)
            report_answer(plan, prompt, 0, replace(_answer(printed, template), seconds=time.monotonic() - began))
        return status

    for prompt in plan["prompts"]:
        if status := complete(prompt, shown=True):
            report(error=None, status=status)
            return 1
    report(finished=0)
    for prompt in plan["extra_prompts"]:
        if complete(prompt, shown=False):
            break
    return 0


def _output_of(command: list[str], *, shown: bool) -> tuple[int, str]:
    """Output is passed on as it comes, so that a run which hangs or crashes still shows what it wrote."""
    printed = bytearray()
    with session.start(command, stdout=subprocess.PIPE, stderr=None if shown else subprocess.DEVNULL) as process:
        while process.stdout and (data := os.read(process.stdout.fileno(), 1 << 16)):
            printed += data[: MAX_OUTPUT - len(printed)]
            if shown:
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
    return process.returncode, printed.decode(errors="replace")


def _after_echo(printed: str, asked: str, sent: str) -> str:
    """Before 2024 the echo could not be turned off. It shows the template's markers in some versions only."""
    if not (asked := asked.strip()):
        return printed
    rest = printed.split(asked, sent.count(asked))[-1]
    for word in MARKER.sub(r" \g<0> ", sent.rpartition(asked)[2]).split():
        rest = rest.lstrip().removeprefix(word)
    return rest


def _answer(printed: str, template: ChatTemplate) -> Answer:
    """Only the generated text, so that a change in what is printed around it is not taken for the bug."""
    text = printed.strip()
    ended = text.endswith(END_OF_TEXT) or bool(template.end and text.endswith(template.end))
    text = text.removesuffix(END_OF_TEXT).rstrip().removesuffix(template.end)
    return Answer(text.rstrip(), finish="stop" if ended else None)


def _refuse(reason: str) -> int:
    print(f"Not counted: {reason}", file=sys.stderr)
    return UNTESTABLE
