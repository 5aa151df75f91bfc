"""The one program that a machine already has. There is nothing to search in it but its settings."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from bisector.builds import Layout
from bisector.documents import Culprit, Ends
from bisector.errors import BadInput
from bisector.spaces.base import Space, Survey
from bisector.spaces.kind import LayoutContext, SearchContext, SpaceKind
from bisector.spaces.target import Target
from bisector.spec import Extension, JobSpec, SpecError
from bisector.spec.values import Word


@dataclass
class ProgramSpace(Space):
    only: Target

    noun = "program"

    def ends(self) -> Ends:
        return Ends(good=[], bad=self.only.candidate)

    def target(self, candidate: str) -> Target:
        return self.only

    def describe(self, candidates: Sequence[str]) -> list[Culprit]:
        return [Culprit(id=one, title=one) for one in candidates]

    def rungs(self, bad: str) -> list[str]:
        return [bad]

    def survey(self, ends: Ends, named_files: Sequence[str]) -> Survey:
        raise BadInput("program: it has no other versions to search")


class Fields(Extension):
    program: Word | None = Field(None, description="For `diagnose`: the installed program to run, by name or by path")


class Program(SpaceKind):
    name, noun, fields = "program", ProgramSpace.noun, Fields
    newest, newest_in_words = "installed", "the installed program"
    installs, chronological = True, False

    def defaults(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"diagnose": True}

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        if spec.good or spec.bad:
            raise SpecError.of("program", "'program' is the one version that is run, so leave out 'good' and 'bad'")
        if "/" in (program := Fields.of(spec).program or "") and not os.path.isabs(program):
            raise SpecError.of("program", f"program: {program!r} must be a name on PATH, or a full path")

    def searched(self, fields: Mapping[str, Any]) -> str:
        return os.path.basename(super().searched(fields))

    def open(self, context: SearchContext) -> Space:
        program = Fields.of(context.spec).program or ""
        if "/" in program and (context.by.untrusted or not (context.by.local or context.by.admin)):
            raise BadInput("program: only an administrator may give its path; name a program on the workers' PATH")
        return ProgramSpace(
            context.set(Target(os.path.basename(program), context.commits.bad or None, space=self.name))
        )

    def lay_out(self, target: Target, context: LayoutContext) -> Layout:
        folder = os.path.dirname(Fields.of(context.spec).program or "")
        layout = replace(super().lay_out(target, context), python=False)

        def first_on_path(slot: Path, seen_as: Path, env: Mapping[str, str]) -> dict[str, str]:
            return {"PATH": os.pathsep.join([folder, env["PATH"]])}

        if not folder:
            return layout
        # A program in `bin` has its libraries beside that.
        prefix = Path(folder).parent if Path(folder).name == "bin" else Path(folder)
        return replace(layout, variables=first_on_path, mounts=(*layout.mounts, prefix))


SPACE = Program()
