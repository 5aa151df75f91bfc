"""Put what was found in a report together as a spec, and ask for the rest."""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

from pydantic import TypeAdapter

from bisector.drafts import commands, workload
from bisector.drafts.claims import Claim
from bisector.drafts.document import Draft
from bisector.drafts.ends import find_ends
from bisector.drafts.lines import Chunk, chunks, clean, lines_of
from bisector.drafts.projects import Project, find_project
from bisector.drafts.versions import Ref
from bisector.errors import BadInput
from bisector.spec import parse_spec
from bisector.spec.values import Day

MAX_REPORT = 200_000  # characters; three comments of the greatest length that GitHub allows
FIRST_DOWNLOAD = 2800  # llama.cpp published no Linux builds much before this one
QUESTIONS = {
    "repo": "Which project is this about, and where is its repository?",
    "bad": "Which version or commit shows the bug?",
    "good": "Which version or commit was the last that worked?",
    "repro": "Which command or script shows the bug?",
    "prompts": "Which prompt shows the bug?",
    "models": "Which model shows the bug, and where can it be downloaded?",
}
ONSET = re.compile(
    r"(?i)\b(?:since|started|began|broke|noticed|first seen|reported|opened|date)\b[^.\d]{0,30}?"
    r"(20\d\d[-/]\d\d[-/]\d\d|\d\d? [a-z]{3,9},? 20\d\d|\b[a-z]{3,9} \d\d?,? 20\d\d)\b"
)


def draft(text: str, repo: str | None = None, *, comments: Sequence[str] = (), opened: date | None = None) -> Draft:
    """`text` is a report or a command. Its `comments` are read for what it leaves out, as far as the limit allows."""
    if len(text) > MAX_REPORT:
        raise BadInput(f"the report has {len(text):,} characters, and the limit is {MAX_REPORT:,}; leave out its logs")
    posts, room = [clean(text)], MAX_REPORT - len(text)
    if not posts[0].strip():
        raise BadInput("the report is empty")
    posts += [clean(comment) for comment in comments if (room := room - len(comment)) >= 0]
    project, evidence = find_project(posts[0], repo and repo.strip())
    made, job = Draft(), Draft()
    _add_workload(job, [chunk for post in posts for chunk in chunks(post)], list(chunks(posts[0])), project)
    _add_range(made, project, evidence, *find_ends(posts, project), job)
    made = Draft(made.spec | job.spec, made.sources | job.sources, made.missing + job.missing)
    _add_date(made, posts[0], opened)
    if made.spec:
        made.set("untrusted", True, "a report, so it runs in the sandbox, without your variables and files")
    return made


def answered(fields: Mapping[str, object]) -> list[str]:
    """The questions that need not be asked once these fields are known from elsewhere."""
    return [question for name, question in QUESTIONS.items() if name in fields]


def _add_range(made: Draft, project: Project, evidence: str, good: Claim | None, bad: Claim | None, job: Draft) -> None:
    """Choose the cheapest space that has both ends: images, releases on PyPI, prebuilt programs, or else commits."""
    ends = {name: claim for name, claim in (("good", good), ("bad", bad)) if claim}
    refs, words = [claim.ref for claim in ends.values()], " ".join(claim.words for claim in ends.values())
    kinds = {ref.kind for ref in refs}
    if image := _image_of(refs):
        made.set("image", image, next((claim.words for claim in ends.values() if image in claim.words), image))
        names: list[str | None] = [ref.tag or ref.name for ref in refs]
    elif project.package and kinds <= {"release"}:
        made.set("package", project.package, evidence)
        names = [ref.name.removeprefix("v") for ref in refs]
    elif _is_prebuilt(project, refs, job):
        made.set("prebuilt", True, f"{project.name} publishes these versions: {words}")
        names = [ref.name for ref in refs]
    else:
        if project.repo:
            made.set("repo", project.repo, evidence)
        else:
            made.missing.append(QUESTIONS["repo"])
        names = [_git_ref(ref, project) for ref in refs]
    if project.repo and made.spec.keys() & {"image", "package"}:
        made.set("source", project.repo, evidence)  # so that the result lists the commits between two versions
    for (end, claim), name in zip(ends.items(), names, strict=True):
        if name:
            made.set(end, name, claim.words)
        if name and ".dev" in name and not claim.ref.image:
            made.missing.append(f"Which commit is {name}? A development version names none.")
        if name and claim.is_guess:
            made.missing.append(f"Does {name} work? The report names it, but does not say so plainly.")
    if "bad" not in made.spec:
        made.missing.append(QUESTIONS["bad"])
    if "good" not in made.spec:
        made.missing.append(QUESTIONS["good"])


def _image_of(refs: Sequence[Ref]) -> str | None:
    """The image of which all are tags. People name it once, as in "vllm/vllm-openai:v0.8.5 works and v0.9.0 fails"."""
    images = {ref.image for ref in refs if ref.image}
    shapes = {re.sub(r"\d+", "0", ref.tag or ref.name) for ref in refs}
    return images.pop() if len(images) == 1 and (len(shapes) == 1 or all(ref.image for ref in refs)) else None


def _is_prebuilt(project: Project, refs: Sequence[Ref], job: Draft) -> bool:
    def is_published(ref: Ref) -> bool:
        if project.numbers_builds:
            return ref.kind == "build" and int(ref.name[1:]) >= FIRST_DOWNLOAD
        return ref.kind == "release"

    if not (refs and all(map(is_published, refs))) or project.is_fork:
        return False
    try:  # the recipe knows which of its back ends have downloads
        return bool(parse_spec({"prebuilt": True, "recipe": job.spec.get("recipe"), "prompts": ["any"]}))
    except BadInput:
        return False


def _git_ref(ref: Ref, project: Project) -> str | None:
    """The hash where there is one, since a third of llama.cpp's build numbers have no tag."""
    if ref.commit or ref.kind == "tag":
        return ref.commit
    return project.tag_prefix + ref.name if ref.kind == "release" and ref.name[0].isdigit() else ref.name


def _add_workload(job: Draft, thread: Sequence[Chunk], report: Sequence[Chunk], project: Project) -> None:
    """Variables and scripts come from the report alone. In comments they are mostly other people's suggestions."""
    command = commands.find_command(thread, project.recipe)
    model = workload.find_model(thread, command, project.recipe)
    prompts = workload.find_prompts(thread, command, project.recipe)
    script = None if command else commands.find_script(report)
    # Python that calls the engine shows the bug as it is. Python that calls a server needs the recipe to start one.
    imports = script and project.package and re.search(rf"(?m)^(?:from|import) {re.escape(project.package)}\b", script)
    if script and (imports or not project.recipe):
        job.set("repro", script, script.removeprefix("#!/usr/bin/env python3\n"))
    elif not project.recipe:
        job.missing.append(QUESTIONS["repro"])
    else:
        _add_recipe(job, thread, project, command, model)
        if prompts:
            job.set("prompts", [prompt for prompt, _ in prompts], " ".join(words for _, words in prompts))
        else:
            job.missing.append(QUESTIONS["prompts"])
    if variables := list(commands.find_variables(report)):
        job.set(
            "env", {name: value for name, value, _ in variables}, " ".join(dict.fromkeys(one[2] for one in variables))
        )


def _add_recipe(
    job: Draft,
    thread: Sequence[Chunk],
    project: Project,
    command: commands.Command | None,
    model: tuple[dict[str, Any], str] | None,
) -> None:
    recipe: dict[str, object] = {"kind": project.recipe}
    words = [command.words if command else project.name]
    if project.recipe == "llama.cpp":
        if backend := workload.find_backend(thread):
            recipe["backend"], words = backend[0], [backend[1], *words]
        else:
            job.missing.append("Which back end does it run on: the CPU, CUDA, Vulkan or another?")
    if command and command.args:
        recipe["args"] = shlex.join(command.args)  # quoted, as a shell reads them
    job.set("recipe", recipe, "; ".join(dict.fromkeys(words)))
    if not model:
        job.missing.append(QUESTIONS["models"])
    else:
        job.set("models", {"main": model[0]}, model[1])
        if path := model[0].get("path"):
            job.missing.append(f"Where can the model {path} be downloaded? That path is on the reporter's machine.")
    if command and command.unusable:
        job.missing.append(
            f"What was given to {', '.join(command.unusable)}? It is on the reporter's machine, so it is left out."
        )


def _add_date(made: Draft, text: str, opened: date | None) -> None:
    for line in lines_of(text):
        if not line.is_code and (found := ONSET.search(line.text)):
            with suppress(ValueError):
                made.set("first_seen", TypeAdapter(Day).validate_python(found[1]).isoformat(), line.text)
                return
    if opened:
        made.set("first_seen", opened.isoformat(), "the day that the issue was opened")
