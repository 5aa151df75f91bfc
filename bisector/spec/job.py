"""The spec itself, and the rules between its fields."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Self

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator
from pydantic.fields import FieldInfo

from bisector.plugins import installed
from bisector.spec.errors import SpecError
from bisector.spec.extensions import Extensible
from bisector.spec.oracle import OracleSpec
from bisector.spec.parts import Budget, Fix, GivenVerdict, Model, Prompt, RecipeSpec, Requires, Server
from bisector.spec.space import SpaceDefinition, space_of, spaces_named
from bisector.spec.values import Day, Files, Script, Seconds, Setting, Variable, Word, Words, listed

MAX_MATRIX = 4096  # combinations
MAX_MATRIX_VALUES = 64  # over all variables: each value costs runs of its own
RAREST_FAILURE = 0.02  # that a job can be asked to look for

# For a recipe that is given no prompt. Answered greedily, so that two builds can be compared word for word.
OUR_PROMPT = {"text": "Explain in a few sentences why the sky is blue.", "temperature": 0, "max_tokens": 64}

Values = Annotated[list[Setting], BeforeValidator(listed), Field(min_length=1)]


class JobSpec(Extensible):
    """What to search, how to run each candidate, and how to judge it."""

    repo: Word | None = Field(None, description="The repository to search: a git URL or a local path")
    good: Word | Annotated[list[Word], Field(max_length=32)] | None = Field(
        None,
        description="A version that works, or a list of them. If unset, it is looked for by walking back from `bad`",
    )
    bad: Word | None = Field(
        None, description="A version that fails; the default branch if unset. One older than `good` finds the fix"
    )
    setup: Script | None = Field(
        None, description="Runs before the build. In the sandbox, it alone may use the network"
    )
    build: Script | None = Field(
        None,
        description="Runs once per candidate, in a clean tree. If it fails, the candidate is stepped around",
    )
    repro: Script | None = Field(
        None,
        description="Shows the bug, by printing the generated text or by crashing. Exit 125 skips the candidate",
    )
    files: Files = Field({}, description="The name and content of files to place in each candidate's root")
    models: dict[Word, Model] = Field(
        {}, description="Weights by name. Scripts find each one at `$BISECT_MODEL_<NAME>`"
    )
    first_seen: Day | None = Field(
        None, description="The date of the first report. A culprit that is newer gets a warning"
    )
    oracle: OracleSpec = Field(
        default_factory=OracleSpec,
        description="How a run is found good or bad: a name, or `kind` with that oracle's options",
    )
    timeout: Seconds | None = Field(
        None, description="Seconds for one run. If unset, it follows the time that the ends take"
    )
    build_timeout: Seconds = Field(3 * 3600, description="Seconds for one build")
    confidence: float = Field(
        0.99, ge=0.5, le=0.9999, description="How sure the search must be before it names a culprit"
    )
    min_failure_rate: float | None = Field(
        None,
        ge=RAREST_FAILURE,
        lt=1,
        description="Stop with `not_reproduced` once `bad` is shown to fail less often than this",
    )
    verify: bool = Field(
        True, description="Rebuild the culprit and its parents, and undo it on `bad`, before naming it"
    )
    budget: Budget = Field(Budget(), description="The most runs, builds and seconds that the search may spend")
    env: dict[Variable, Setting] = Field(
        {}, description="Variables for the scripts. Other readers see only values that are plainly not secret"
    )
    paths: Words = Field([], description="Commits that touch these paths are taken to be likelier. None is ruled out")
    first_parent: bool = Field(
        False, description="Follow first parents only, so that a merge is blamed and not a commit on its branch"
    )
    sparse: Words = Field([], description="Check out only the files that match these patterns")
    requires: Requires = Field(Requires(), description="The GPUs and labels that a worker must offer")
    recipe: RecipeSpec | None = Field(
        None, description="A built-in way to build and start a known engine: its name, or `kind` with options"
    )
    server: Server | None = Field(
        None, description="How to start the server that answers `prompts`, when no recipe does"
    )
    prompts: Annotated[list[Prompt], BeforeValidator(listed)] = Field(
        [], description="What to ask the server or the recipe's engine in each run"
    )
    concurrency: int = Field(1, ge=1, le=256, description="How many prompts or conversations are under way at once")
    keep_server: bool = Field(
        False, description="During the search, let one start of the server answer several runs of a candidate"
    )
    patches: Annotated[list[Script], BeforeValidator(listed)] = Field(
        [], description="Diffs or commits to apply wherever they fit, to carry a build fix across a broken stretch"
    )
    index: Word | None = Field(None, description="The URL of the Python package index to install from")
    requirements: Words = Field(
        [], description="Python packages to install beside each candidate, such as `torch==2.4.0`"
    )
    at: Word | None = Field(None, description="The commit of `repo` to check out when the candidates are not commits")
    matrix: dict[Variable, Values] = Field(
        {}, description="Variables, each with the values to try, to learn which settings trigger the bug"
    )
    diagnose: bool = Field(
        False, description="Run only `bad`, and find which setting of `matrix` or of the recipe triggers the bug"
    )
    trace: bool | None = Field(
        None, description="Find the first layer and operator that go wrong. If unset, wherever the recipe can"
    )
    narrow: bool = Field(False, description="Also find the hunks of the culprit that cause the failure")
    fixes: Annotated[list[Fix], BeforeValidator(listed), Field(max_length=32)] = Field(
        [], description="Proposed fixes, each tried on top of `bad`"
    )
    verdicts: list[GivenVerdict] = Field(
        [], max_length=1000, description="What a person has ruled. The command that repeats a job carries these along"
    )
    untrusted: bool = Field(
        False, description="A stranger wrote it: run it only in the sandbox, without the user's variables and files"
    )
    public: bool = Field(False, description="Anyone who can reach the service may read this job")
    callback: Word | None = Field(None, description="Gets a signed POST when the job ends")
    issue: Word | None = Field(None, description="A GitHub issue to report to: OWNER/REPO#NUMBER or its URL")

    @property
    def goods(self) -> list[str]:
        return [self.good] if isinstance(self.good, str) else list(self.good or ())

    @property
    def space(self) -> SpaceDefinition:
        return space_of(vars(self))

    @classmethod
    def added_fields(cls) -> Iterator[tuple[str, FieldInfo]]:
        for space in installed("spaces").values():
            yield from space.fields.model_fields.items()

    def fields(self) -> dict[str, Any]:
        """What the user set, as JSON: the form in which a spec is stored and shown."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        recipe = data.get("recipe")
        is_engine = (recipe.get("kind") if isinstance(recipe, dict) else recipe) not in (None, "", "python")
        asked = {"prompts": [OUR_PROMPT]} if is_engine and not (data.get("prompts") or data.get("repro")) else {}
        return {**data, **asked, **space_of(data).defaults(data | asked)}

    @field_validator("requirements")
    @classmethod
    def _requirements(cls, lines: list[str]) -> list[str]:
        for line in lines:
            try:
                Requirement(line)
            except InvalidRequirement:
                raise ValueError(f"{line!r} is not a requirement such as torch==2.4.0") from None
        return lines

    @field_validator("matrix")
    @classmethod
    def _matrix_size(cls, matrix: dict[str, list[str]]) -> dict[str, list[str]]:
        matrix = {name: list(dict.fromkeys(values)) for name, values in matrix.items()}
        sizes = [len(values) for values in matrix.values()]
        if math.prod(sizes) > MAX_MATRIX or sum(sizes) > MAX_MATRIX_VALUES:
            raise ValueError(
                f"has {sum(sizes)} values and {math.prod(sizes):,} combinations; "
                f"the limits are {MAX_MATRIX_VALUES} and {MAX_MATRIX:,}"
            )
        return matrix

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._check_space()
        self._check_running()
        return self

    def _check_space(self) -> None:
        space, named = self.space, spaces_named(vars(self))
        if len(named) > 1:
            both = f"'{space.name}' and '{named[1].name}'"
            raise SpecError.of(space.name, f"{both} cannot be searched in one job; choose one")
        for name, field in self.added_fields():
            if name not in space.fields.model_fields and getattr(self, name) != field.default:
                owners = [repr(one.name) for one in installed("spaces").values() if name in one.fields.model_fields]
                raise SpecError.of(name, f"'{name}' needs {' or '.join(owners)}")
        space.check(self)
        for name in ("fixes", "patches", "sparse"):
            if getattr(self, name) and not self.repo:
                raise SpecError.of(name, f"'{name}' needs 'repo'")
        if self.bad in self.goods:
            raise SpecError.of("good", f"'good' and 'bad' are the same: {self.bad!r}")

    def _check_running(self) -> None:
        if not (self.repro or self.prompts):
            raise SpecError.of("repro", "'repro' is missing: give a script to run, or 'prompts' for a server")
        if self.prompts and not (self.repro or self.server or self.recipe):
            raise SpecError.of("prompts", "'prompts' need a 'server' or a 'recipe' to answer them")
        if self.concurrency > 1 and not (self.prompts and (self.server or self.recipe)):
            raise SpecError.of("concurrency", "'concurrency' needs 'prompts', and a 'server' or a 'recipe'")
        if self.keep_server and self.repro:
            raise SpecError.of("keep_server", "'keep_server' needs 'prompts' in place of a 'repro'")
        if installed("oracles")[self.oracle.kind].needs_good and not (self.goods or self.diagnose):
            raise SpecError.of("good", f"'good' is missing: the '{self.oracle.kind}' oracle compares runs with it")
        variables = {*self.space.variables(self), *self.env, *self.matrix}
        for prompt in self.prompts:
            if isinstance(name := prompt.pad_to_tokens, str) and name not in variables:
                raise SpecError.of("prompts", f"pad_to_tokens: {name!r} is neither a number nor the job's 'parameter'")


def parse_spec(fields: Any) -> JobSpec:
    """Validate `fields`, or raise a SpecError with a sentence for each field at fault."""
    if not isinstance(fields, dict):
        raise SpecError.of("", "a spec is a mapping of fields such as 'repo', 'good', 'bad' and 'repro'")
    try:
        return JobSpec.with_plugins().model_validate(fields)
    except ValidationError as error:
        raise SpecError.from_validation(error) from None
