"""The revisions of a model, under one build of the engine."""

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field

from bisector.access import Submitter
from bisector.artifacts.model_changes import Change, changes_between, write_mixture
from bisector.artifacts.model_history import InGit, ModelHistory, OnTheHub, TwoCopies
from bisector.builds import Layout, Watch
from bisector.builds.cache import in_use
from bisector.digest import digest
from bisector.documents import Culprit, Ends
from bisector.engines.models import LocalModel, as_gguf, model_in
from bisector.engines.recipes import find_recipe
from bisector.errors import BadInput, Fault, Unbuildable
from bisector.execution.folders import our_disk
from bisector.git.history import MAX_DIFF
from bisector.spaces.base import Space, Survey, growing_steps
from bisector.spaces.kind import LayoutContext, SearchContext, SpaceKind
from bisector.spaces.order import survey_of
from bisector.spaces.target import Target
from bisector.spec import Extension, JobSpec, SpecError
from bisector.spec.parts import nearest
from bisector.spec.values import Word

MIXTURE = "BISECT_MIXTURE"  # set on a target that takes some parts of the next revision


class ModelRevisions(Space):
    noun = "revision"

    def __init__(self, context: SearchContext) -> None:
        self._context, self._memory = context, context.memory
        watch = Watch(context.mirrors.stop or Watch().stop)
        self._history = _history(context.spec, context.settings.home, context.by, watch)

    def ends(self) -> Ends:
        return Ends(good=self._found["good"], bad=self._found["bad"])

    def survey(self, ends: Ends, named_files: Sequence[str]) -> Survey:
        return self._memory.cached(f"survey/{ends}", lambda: survey_of(list(self._line), ends))

    def rungs(self, bad: str) -> list[str]:
        back = list(self._line)[list(self._line).index(bad) :: -1]
        return [back[step] for step in growing_steps(len(back), first=2)]

    def target(self, candidate: str) -> Target:
        return self._context.set(Target(candidate, self._context.commits.bad or None, space=Revisions.name))

    def describe(self, candidates: Sequence[str]) -> list[Culprit]:
        return [Culprit(**self._line[one]) for one in candidates]

    def detail(self, candidate: str) -> Culprit:
        with suppress(BadInput, Fault):  # the answer stands without them
            changes = self.changes(candidate)
            diffstat = "\n".join(one.place for one in changes[:30])
            diff = "".join(f"--- {', '.join(one.files)}\n{one.diff.rstrip()}\n" for one in changes)[:MAX_DIFF]
            return super().detail(candidate).model_copy(update={"diffstat": diffstat, "diff": diff})
        return super().detail(candidate)

    def changes(self, candidate: str) -> list[Change]:
        """Since the revision before it."""

        def find() -> list[dict[str, Any]]:
            return list(map(asdict, changes_between(self._history, self._parent(candidate), candidate)))

        return [Change(**one) for one in self._memory.fact(f"changes/{candidate}", find)]

    def with_only(self, candidate: str, changes: Iterable[Change]) -> Target:
        """The revision before `candidate`, with these of its changes."""
        taken: dict[str, list[str]] = {}
        for name, part in ((name, one.part) for one in changes for name in one.files):
            taken.setdefault(name, []).extend(filter(None, [part]))
        return self.target(self._parent(candidate)).setting({MIXTURE: json.dumps([candidate, taken])}, ())

    def _parent(self, candidate: str) -> str:
        return list(self._line)[list(self._line).index(candidate) - 1]

    @cached_property
    def _line(self) -> dict[str, dict[str, Any]]:
        return {one["id"]: one for one in self._found["line"]}

    @cached_property
    def _found(self) -> dict[str, Any]:
        def find() -> dict[str, Any]:
            spec, history = self._context.spec, self._history
            good, bad = [history.resolve("good", one) for one in spec.goods], history.resolve("bad", spec.bad)
            if bad in good:
                raise BadInput(f"'good' and 'bad' are the same revision: {bad}")
            for line in map(history.line, (bad, *good)):  # the good one is the newer in a search for a fix
                if {*good, bad} <= {one.id for one in line}:
                    return {"good": good, "bad": bad, "line": [one.model_dump() for one in line]}
            raise BadInput(f"good: {spec.goods[0]!r} and 'bad' are not on one branch of the model's history")

        return self._memory.fact("revisions", find)


def _history(spec: JobSpec, home: Path, by: Submitter, watch: Watch) -> ModelHistory:
    name = Fields.of(spec).revisions or ""
    common = name, spec.models[name], home, by, watch
    return TwoCopies(*common, spec.goods[0]) if _are_copies(spec) else (OnTheHub if common[1].hf else InGit)(*common)


def _are_copies(spec: JobSpec) -> bool:
    """No revision's name starts with a slash."""
    return any(end.startswith("/") for end in (*spec.goods, spec.bad or ""))


def _model_of(target: Target, context: LayoutContext) -> LocalModel:
    """A folder of links to the files of one revision, or of two."""
    home, watch = context.settings.home, context.watch
    history = _history(context.spec, home, context.by, watch)
    newer, taken = json.loads(target.run_env.get(MIXTURE, '["", {}]'))
    old, new = history.fetch(target.candidate), history.fetch(newer) if taken else {}
    files = {name: path for name, path in old.items() if name not in taken} | {
        one: new[one] for one in {*new} & {*taken}
    }
    state = [(name, str(path), path.stat().st_mtime_ns) for name, path in (*old.items(), *new.items())]
    with our_disk(), in_use(home / "caches" / digest(state, taken)) as folder:
        for name, path in files.items():
            if not (link := folder / "model" / name).exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                draft = folder / secrets.token_hex(8)  # another probe may be making the same
                if taken.get(name):
                    write_mixture(name, old[name], path, taken[name], draft)
                else:
                    draft.symlink_to(path)
                draft.rename(link)
    model = model_in(history.name, folder / "model", sorted(files))
    is_converted = history.name in find_recipe(context.spec).gguf_models(context.spec)
    return as_gguf(history.name, model, home, watch) if is_converted else model


class Fields(Extension):
    revisions: Word | None = Field(
        None, description="Search the history of this entry of `models`, not commits. Two paths as ends are compared"
    )


class Revisions(SpaceKind):
    name, noun, fields = "revisions", ModelRevisions.noun, Fields
    newest, newest_in_words = "main", "the model's default branch"
    chronological = False  # there is nothing to watch it by

    def __init__(self, *, installs: bool = False) -> None:
        self.installs = installs

    def suited_to(self, fields: Mapping[str, Any]) -> "Revisions":
        """With no repository to build, the engine is the machine's own, or one of the `requirements`."""
        return Revisions(installs=not fields.get("repo"))

    def defaults(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        name, bad, models = fields["revisions"], fields.get("bad"), fields.get("models") or {}
        is_copy = isinstance(bad, str) and bad.startswith("/") and isinstance(name, str) and isinstance(models, dict)
        return {"models": {name: {"path": bad}, **models}} if is_copy else {}

    def searched_model(self, spec: JobSpec) -> str | None:
        return Fields.of(spec).revisions

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        if not (model := spec.models.get(name := Fields.of(spec).revisions or "")):
            hint = nearest(name, spec.models) if spec.models else "on the command line, give --model"
            raise SpecError.of(self.name, f"revisions: {name!r} is not an entry of 'models'; {hint}")
        if model.ollama:
            raise SpecError.of(self.name, "revisions: ollama keeps no history; give two model files as the ends")
        if _are_copies(spec) and not (spec.goods and all(end.startswith("/") for end in (*spec.goods, spec.bad or ""))):
            raise SpecError.of("good", "good: to compare two copies of a model, both 'good' and 'bad' must be paths")

    def addresses(self, spec: JobSpec) -> Iterable[tuple[str, str]]:
        if _are_copies(spec):
            return [("good", spec.goods[0]), ("bad", spec.bad or "")]
        return [("models", path)] if (path := spec.models[Fields.of(spec).revisions or ""].path) else []

    def searched(self, fields: Mapping[str, Any]) -> str:
        if not (model := (fields.get("models") or {}).get(fields.get(self.name))):  # a job's row has only these words
            return super().searched(fields)
        model = model if isinstance(model, dict) else vars(model)
        return f"revisions of {model.get('hf') or Path(model.get('path') or '').name}"

    def open(self, context: SearchContext) -> Space:
        return ModelRevisions(context)

    def spec_for(self, target: Target, spec: JobSpec) -> JobSpec:
        """A build that reads the model is reused only for the same `models`."""
        spec, name = super().spec_for(target, spec), Fields.of(spec).revisions or ""
        model = spec.models[name].model_copy(update={"revision": digest(target.candidate, target.run_env.get(MIXTURE))})
        return spec.model_copy(update={"models": {**spec.models, name: model}})

    def lay_out(self, target: Target, context: LayoutContext) -> Layout:
        layout = super().lay_out(target, context)
        try:
            return replace(layout, models=(_model_of(target, context),))
        except BadInput as error:  # such as a revision from before the weights were uploaded
            cause = str(error)

        def refuse(tree: Path) -> None:
            raise Unbuildable(cause)

        return replace(layout, key=digest(layout.key, target.key), populate=refuse)


SPACE = Revisions()
