"""Put what was found in a report together as a spec, and ask for the rest."""

import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any

from pydantic import TypeAdapter

from bisector.drafts import commands, places, workload
from bisector.drafts.claims import BAD, GOOD, STATED, Claim
from bisector.drafts.document import Draft
from bisector.drafts.ends import find_ends
from bisector.drafts.lines import Chunk, chunks, clean, lines_of
from bisector.drafts.projects import Project, find_project
from bisector.drafts.scripts import PACKAGES, SHEBANG, Script, find_script
from bisector.drafts.symptoms import ORACLES, Symptom, find_symptom, find_system
from bisector.drafts.tags import Tags
from bisector.drafts.versions import Ref
from bisector.errors import BadInput
from bisector.plugins import installed
from bisector.spec.values import Day

MAX_REPORT = 200_000  # characters; three comments of the greatest length that GitHub allows
SMALL_MODEL = {"hf": "HuggingFaceTB/SmolLM2-135M-Instruct"}  # every engine has loaded its kind since 2023
# A script that names the port makes a recipe start its server, and with no prompts nothing is asked of that.
ONLY_START = 'echo "The server has started on port $BISECT_PORT"'
QUESTIONS = {
    "repo": "Which project is this about, and where is its repository?",
    "bad": "Which version or commit shows the bug?",
    "good": "Which version or commit was the last that worked?",
    "repro": "Which command or script shows the bug?",
    "prompts": "Which prompt shows the bug? One of ours stands in for it.",
    "models": "Which model shows the bug? A small one stands in for it, and the bug may need the reporter's.",
}
ANSWER = "the answer that was given"
ONSET = re.compile(
    r"(?i)\b(?:since|started|began|broke|noticed|first seen|reported|opened|date)\b[^.\d]{0,30}?"
    r"(20\d\d[-/]\d\d[-/]\d\d|\d\d? [a-z]{3,9},? 20\d\d|\b[a-z]{3,9} \d\d?,? 20\d\d)\b"
)


@dataclass(frozen=True)
class Report:
    text: str
    own: list[Chunk]  # variables and scripts come from these alone: in comments they are mostly suggestions
    thread: list[Chunk]
    project: Project
    evidence: str  # of the project
    symptom: Symptom | None


def draft(
    text: str,
    repo: str | None = None,
    *,
    comments: Sequence[str] = (),
    opened: date | None = None,
    tags_of: Callable[[str], Sequence[str]] = lambda repo: (),
    answers: Mapping[str, Any] = {},
) -> Draft:
    """`text` is a report or a command. Its `comments` are read for what it leaves out, as far as the limit allows.

    `tags_of` lists a repository's tags, to check versions by. `answers` are to the QUESTIONS of an earlier draft.
    """
    if len(text) > MAX_REPORT:
        raise BadInput(f"the report has {len(text):,} characters, and the limit is {MAX_REPORT:,}; leave out its logs")
    posts, room = [clean(text)], MAX_REPORT - len(text)
    if not posts[0].strip():
        raise BadInput("the report is empty")
    posts += [clean(comment) for comment in comments if (room := room - len(comment)) >= 0]
    project, evidence = find_project(posts[0], answers.get("repo") or (repo and repo.strip()))
    thread = [chunk for post in posts for chunk in chunks(post)]
    report = Report(posts[0], list(chunks(posts[0])), thread, project, evidence, find_symptom(posts[0]))
    tags, made, job = Tags(tags_of(project.repo) if project.repo else ()), Draft(), Draft()
    found = find_ends(posts, project, tags)
    ends = {"good": found.good, "bad": found.bad}
    if found.unsettled and "good" not in answers and found.unsettled.name != answers.get("bad"):
        made.missing.append(f"Does {found.unsettled.name} work? The report names it, but does not settle that.")
    for end, sign in (("good", GOOD), ("bad", BAD)):
        if end in answers:
            ends[end] = Claim(Ref.typed(answers[end]), sign, STATED, ANSWER)
    script = _add_workload(job, report, answers)
    _add_range(made, report, {end: claim for end, claim in ends.items() if claim}, tags, job.spec.get("recipe"))
    _add_build(made, report, script, has_recipe="recipe" in job.spec)
    made = Draft(made.spec | job.spec, made.sources | job.sources, made.missing + job.missing)
    _add_oracle(made, report.symptom)
    _add_date(made, report.text, opened)
    if (system := find_system(report.text)) and (system, sys.platform) != ("macOS", "darwin"):
        made.missing.append(
            f"Does it happen on Linux too? The report is from {system}, and its job will run on another system."
        )
    if made.spec:
        made.set("untrusted", True, "a report, so it runs in the sandbox, without your variables and files")
    return made


def answered(fields: Mapping[str, object]) -> list[str]:
    """The questions that need not be asked once these fields are known from elsewhere."""
    return [
        question for name, question in QUESTIONS.items() if name in fields and fields[name] != {"main": SMALL_MODEL}
    ]


def _add_range(made: Draft, report: Report, ends: dict[str, Claim], tags: Tags, recipe: object) -> None:
    project, refs = report.project, [claim.ref for claim in ends.values()]
    names: Sequence[str | None]
    if found := places.image_of(list(ends.values()), project, report.text):
        image, names, words = found
        made.set("image", image, words)
    elif project.package and all(ref.kind == "release" for ref in refs):
        made.set("package", project.package, report.evidence)
        names = [ref.name.removeprefix("v") for ref in refs]
    elif places.is_prebuilt(project, refs, recipe):
        made.set("prebuilt", True, f"{project.name} publishes its versions ready to run")
        names = [ref.name for ref in refs]
    else:
        if project.repo:
            made.set("repo", project.repo, report.evidence)
        else:
            made.missing.append(QUESTIONS["repo"])
        names = [places.git_ref(ref, project, tags) for ref in refs]
    if project.repo and made.spec.keys() & {"image", "package"}:
        made.set("source", project.repo, report.evidence)  # so that the result lists the commits between two versions
    for (end, claim), name in zip(ends.items(), names, strict=True):
        if name:
            made.set(end, name, claim.words)
        if name and ".dev" in name and not claim.ref.image:
            made.missing.append(f"Which commit is {name}? A development version names none.")
    made.missing += [QUESTIONS[end] for end in ("bad", "good") if end not in made.spec]


def _add_workload(job: Draft, report: Report, answers: Mapping[str, Any]) -> Script | None:
    """Returns the reporter's script, if that is what will run."""
    project = report.project
    command = commands.find_command(report.thread, project.recipe)
    model = (answers["models"], ANSWER) if "models" in answers else None
    model = model or workload.find_model(report.thread, command, project.recipe)
    script = Script(answers["repro"]) if "repro" in answers else None if command else find_script(report.own, project)
    # A script that uses the library shows the bug as it is. One that calls a server needs the recipe to start that.
    if script and project.recipe:
        is_own_tool = project.recipe == "transformers" and script.repro.startswith("transformers")
        script = script if is_own_tool or project.package in script.imports else None
    if script:
        words = script.repro.removeprefix(SHEBANG)
        if model and (using := script.with_model(model[0].get("hf", "\0"))):
            script = using
            job.set("models", {"main": model[0]}, model[1])
        job.set("repro", script.repro, words)
    elif project.recipe:
        _add_recipe(job, report, command, model)
        _add_prompts(job, report, command, answers.get("prompts"))
    else:
        job.missing.append(QUESTIONS["repro"])
    if variables := list(commands.find_variables(report.own)):
        words = " ".join(dict.fromkeys(line for *_, line in variables))
        job.set("env", {name: value for name, value, _ in variables}, words)
    return script


def _add_recipe(
    job: Draft, report: Report, command: commands.Command | None, model: tuple[dict[str, Any], str] | None
) -> None:
    project = report.project
    recipe: dict[str, object] = {"kind": project.recipe}
    words, args = [command.words if command else project.name], command.args if command else []
    if project.recipe == "llama.cpp":
        if not (backend := workload.find_backend(report.thread)):
            job.missing.append("Which back end does it run on: the CPU, CUDA, Vulkan or another?")
        elif backend[0] == "cpu":
            recipe["backend"], words, args = "cpu", [backend[1], *words], workload.without_offloading(args)
        else:
            recipe["backend"], words = backend[0], [backend[1], *words]
    companions = workload.find_companions(command)
    quoted = [*map(shlex.quote, args), *(f'{flag} "$BISECT_MODEL_{name.upper()}"' for name, flag, _ in companions)]
    if quoted:
        recipe["args"] = " ".join(quoted)
    job.set("recipe", recipe, "; ".join(dict.fromkeys(words)))
    main, named_by = model or (SMALL_MODEL, "the report names no model that can be downloaded, so this is a small one")
    job.set("models", {"main": dict(main)} | {name: one for name, _, one in companions}, named_by)
    if not model:
        job.missing.append(QUESTIONS["models"])
    elif (path := main.get("path")) and named_by != ANSWER:
        job.missing.append(f"Where can the model {path} be downloaded? That path is on the reporter's machine.")
    if command and command.unusable:
        job.missing.append(
            f"What was given to {', '.join(command.unusable)}? It is on the reporter's machine, so it is left out."
        )


def _add_prompts(job: Draft, report: Report, command: commands.Command | None, answer: str | None) -> None:
    recipe, symptom = report.project.recipe, report.symptom
    serves = bool(recipe == "llama.cpp" and command and "server" in command.program)
    if prompts := [(answer, ANSWER)] if answer else workload.find_prompts(report.thread, command, recipe):
        job.set("prompts", [prompt for prompt, _ in prompts], " ".join(words for _, words in prompts))
    elif symptom and symptom.name == "start" and recipe != "ollama":  # ollama loads a model only when it is asked
        return job.set("repro", ONLY_START, symptom.words)
    else:
        job.missing.append(QUESTIONS["prompts"])
    if command and serves:  # else one prompt would go to llama-cli, which lacks the server's flags and its bugs
        job.set("keep_server", True, command.program)
    return None


def _add_build(made: Draft, report: Report, script: Script | None, *, has_recipe: bool) -> None:
    project = report.project
    if "repo" in made.spec and not has_recipe:
        if script and script.build:
            made.set("build", script.build, script.build)
        else:
            made.set("recipe", "auto", "the report does not say how it is built, so each commit gets the usual build")
    if "image" in made.spec:
        return
    wanted = [PACKAGES[name] for name in script.imports if name in PACKAGES] if script else []
    if script and project.package == "transformers" and script.is_python:
        wanted += ["torch", *["accelerate"] * ("device_map" in script.repro)]
    if project.is_fork and project.recipe == "vllm":  # it may be a plug-in
        wanted.append("vllm")
        made.missing.append(f"Which version of vLLM does {project.name} need? The newest is installed beside it.")
    if wanted := [name for name in dict.fromkeys(wanted) if name != project.name]:
        made.set("requirements", wanted, "what the reporter's code needs")


def _add_oracle(made: Draft, symptom: Symptom | None) -> None:
    """One that compares with `good` is of no use without it, and `auto` can walk back."""
    if symptom and ("good" in made.spec or not installed("oracles")[ORACLES[symptom.name]].needs_good):
        made.set("oracle", ORACLES[symptom.name], symptom.words)
    if symptom and symptom.name == "device":
        made.set("requires", {"gpus": 1}, symptom.words)


def _add_date(made: Draft, text: str, opened: date | None) -> None:
    for line in lines_of(text):
        if not line.is_code and (found := ONSET.search(line.text)):
            with suppress(ValueError):
                made.set("first_seen", TypeAdapter(Day).validate_python(found[1]).isoformat(), line.text)
                return
    if opened:
        made.set("first_seen", opened.isoformat(), "the day that the issue was opened")
