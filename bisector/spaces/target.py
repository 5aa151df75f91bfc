"""What a probe runs, as plain data that any worker can lay out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from bisector.digest import digest
from bisector.spec.space import DEFAULT_SPACE


@dataclass(frozen=True)
class Target:
    candidate: str = ""  # scripts see it as BISECT_CANDIDATE
    commit: str | None = None
    patch: str = ""  # applied on top of the commit
    pins: Mapping[str, str] = field(default_factory=dict)  # submodule path -> commit
    build_env: Mapping[str, str] = field(default_factory=dict)
    run_env: Mapping[str, str] = field(default_factory=dict)
    space: str = DEFAULT_SPACE  # the name of the space that lays it out
    artifact: Any = None  # JSON that tells that space what to add to the checkout; another value means another build
    date: str = ""  # when it was published, in ISO form, if its Python dependencies are to be those of that time
    upcoming: Any = field(default=None, compare=False)  # JSON for what the space may fetch ahead; it is part of no key
    undone: Sequence[str] = ()  # the candidates whose changes `patch` takes out
    rebuild: int = 0  # any number but 0 asks for a clean build, which shares nothing compiled or generated
    # The fields in which each end of its search differs from it. They tell a worker which programs are the engine's.
    ends: Sequence[Mapping[str, Any]] = field(default=(), compare=False)

    @cached_property
    def tree_key(self) -> str:
        return digest(self.commit, self.patch, self.pins)

    @cached_property
    def build_key(self) -> str:
        return digest(self._build_inputs, self.rebuild) if self.rebuild else self._build_inputs

    @cached_property
    def key(self) -> str:
        """Runs of equal targets are pooled, whichever search asked for them and whichever build they used."""
        return digest(self._build_inputs, self.candidate, self.run_env, *self.undone)

    @property
    def _build_inputs(self) -> str:
        return digest(self.tree_key, self.artifact, self.build_env, *filter(None, [self.date]))

    def setting(self, variables: Mapping[str, str], built_in: Collection[str]) -> Self:
        """With `variables` set. Only those in `built_in` make it another build."""
        rebuilt = {name: value for name, value in variables.items() if name in built_in}
        return replace(self, build_env={**self.build_env, **rebuilt}, run_env={**self.run_env, **variables})

    def at_the_ends(self) -> list[Self]:
        return [replace(self, **end, patch="", undone=(), rebuild=0, upcoming=None, ends=()) for end in self.ends]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
