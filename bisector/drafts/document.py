"""A draft, and its form as a spec file with comments."""

import re
import textwrap
from dataclasses import dataclass, field
from typing import Annotated, Any

import yaml
from pydantic import Field

QUOTE = 160  # characters
WIDTH = 110
# A draft is passed on, and should not spread a key that the reporter pasted by mistake.
SECRET = re.compile(r"(?i)((?:key|token|secret|password)=|--\S*(?:key|-token|secret|password) |-hft |Bearer )\S+")


@dataclass
class Draft:
    spec: Annotated[dict[str, Any], Field(description="It may lack what a job needs")] = field(default_factory=dict)
    sources: Annotated[dict[str, str], Field(description="For each field, the words that it came from")] = field(
        default_factory=dict
    )
    missing: Annotated[list[str], Field(description="Questions to ask the reporter")] = field(default_factory=list)

    def set(self, name: str, value: Any, words: str) -> None:
        words = SECRET.sub(r"\1…", " ".join(words.split()))
        self.spec[name], self.sources[name] = value, words if len(words) <= QUOTE else f"{words[:QUOTE]}…"

    def as_yaml(self) -> str:
        lines = []
        for name, value in self.spec.items():
            lines += _comment(f"From: {self.sources[name]}")
            lines.append(
                yaml.dump({name: value}, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=WIDTH).rstrip("\n")
            )
        if self.missing:
            lines += ["", "# Ask the reporter:", *(line for one in self.missing for line in _comment(f"- {one}"))]
        return "\n".join(lines).lstrip("\n") + "\n"


def _comment(text: str) -> list[str]:
    text = "".join(char if char.isprintable() else " " for char in text)
    return textwrap.wrap(text, WIDTH, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False)


class _Dumper(yaml.SafeDumper):
    """Shows a script line by line, as it will run."""


_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
)
