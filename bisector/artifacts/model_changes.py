"""What differs between two revisions of a model, in parts that can be tried one without the others."""

import difflib
import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bisector.artifacts.model_history import ModelHistory
from bisector.digest import digest
from bisector.engines.models import WEIGHTS

MAX_TEXT = 1 << 20  # bytes; a larger file is a vocabulary or weights
MAX_SHOWN = 20_000  # characters of one part's diff
TEMPLATE, REST = "tokenizer.chat_template", "all but the chat template"
GGUF_START = 24  # bytes before the metadata, of which the last eight count its entries


@dataclass(frozen=True)
class Change:
    files: list[str]  # several only for weights, whose shards go together
    part: str  # a key of JSON or GGUF, or a range of lines; empty for the whole
    diff: str

    @property
    def place(self) -> str:
        files = self.files[0] if len(self.files) == 1 else f"the weights ({len(self.files)} files)"
        return f"{files} ({self.part})" if self.part else files


def changes_between(history: ModelHistory, old: str, new: str) -> list[Change]:
    before, after = history.contents(old), history.contents(new)
    changes, weights = [], []
    for name in sorted(name for name in {*before, *after} if before.get(name) != after.get(name)):
        in_both = name in before and name in after
        is_weights = name.endswith((*WEIGHTS, ".index.json"))
        is_small = not is_weights and all(end[name][1] <= MAX_TEXT for end in (before, after) if name in end)
        parts: list[tuple[str, str]] = []
        if in_both and (is_small or name.endswith(".gguf")):
            with suppress(ValueError):  # it is not what its name says
                parts = list(_parts(name, *(history.fetch(one, [name])[name] for one in (old, new))))
        if parts:
            changes += [Change([name], part, diff[:MAX_SHOWN]) for part, diff in parts]
        elif is_weights:
            weights.append(name)
        else:
            told = "The file differs." if in_both else "The file is new." if name in after else "The file is gone."
            changes.append(Change([name], "", told))
    return changes + [Change(weights, "", "The weights differ.")] * bool(weights)


def write_mixture(name: str, old: Path, new: Path, taken: Collection[str], target: Path) -> None:
    """The old file, with the parts `taken` from the new."""
    if name.endswith(".gguf"):
        return _with_template(new if REST in taken else old, new if TEMPLATE in taken else old, target)
    first, second = _text(old), _text(new)
    if objects := _objects(name, first, second):
        kept = {key: value for key, value in objects[0].items() if key not in taken}
        text = json.dumps(kept | {key: value for key, value in objects[1].items() if key in taken}, indent=2)
    else:
        text = "".join(after if part in taken else before for part, before, after in _stretches(first, second))
    target.write_bytes(text.encode())
    return None


def _parts(name: str, old: Path, new: Path) -> Iterator[tuple[str, str]]:
    if name.endswith(".gguf"):
        before, after = _metadata(old), _metadata(new)
        differing = dict(_by_key(before, after))
        if template := differing.pop(TEMPLATE, None):
            yield TEMPLATE, template
        if differing:
            yield REST, "".join(differing.values())
    elif objects := _objects(name, first := _text(old), second := _text(new)):
        yield from _by_key(*objects)
    else:
        yield from ((part, _diff(part, before, after)) for part, before, after in _stretches(first, second) if part)


def _text(path: Path) -> str:
    with path.open("rb") as file:
        if len(data := file.read(MAX_TEXT + 1)) > MAX_TEXT:  # in git, the size was that of a pointer to it
            raise ValueError("it is too long")
    return data.decode()


def _objects(name: str, *texts: str) -> list[dict[str, Any]]:
    """Both as JSON objects, which go by key, since some lines of one may not be JSON without others. Else nothing."""
    with suppress(ValueError):
        if name.endswith(".json") and all(isinstance(one, dict) for one in map(json.loads, texts)):
            return list(map(json.loads, texts))
    return []


def _by_key(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    def shown(values: Mapping[str, Any], key: str) -> str:
        value = values.get(key, "")
        return value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)

    for key in {**before, **after}:
        if (key in before, before.get(key)) != (key in after, after.get(key)):
            yield key, _diff(key, shown(before, key), shown(after, key))


def _stretches(first: str, second: str) -> Iterator[tuple[str, str, str]]:
    """Both texts, piece by piece. A piece that differs is named by its lines in the second."""
    old, new = first.splitlines(keepends=True), second.splitlines(keepends=True)
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        lines = f"lines {new_start + 1} to {new_end}" if new_end > new_start + 1 else f"line {new_start + 1}"
        yield lines * (kind != "equal"), "".join(old[start:end]), "".join(new[new_start:new_end])


def _diff(heading: str, before: str, after: str) -> str:
    lines = list(difflib.unified_diff(before.split("\n"), after.split("\n"), lineterm="", n=1))[3:]
    return "".join(f"{line}\n" for line in (f"@@ {heading} @@", *lines))


def _metadata(path: Path) -> dict[str, Any]:
    """With a line for each long list, and one for the tensors."""
    from gguf import GGUFReader

    reader, values = GGUFReader(path), {}
    for key, field in reader.fields.items():
        value = field.contents()
        is_long = isinstance(value, list) and len(value) > 16
        values[key] = f"{len(value):,} values, with the digest {digest(value)[:8]}" if is_long else value
    types = Counter(tensor.tensor_type.name for tensor in reader.tensors)
    data = hashlib.sha256(reader.data[reader.data_offset :]).hexdigest()[:8]
    values["tensors"] = ", ".join([*(f"{count} of {kind}" for kind, count in types.items()), f"with the digest {data}"])
    return {key: value for key, value in values.items() if not key.startswith("GGUF.")}


def _with_template(source: Path, donor: Path, target: Path) -> None:
    """A copy of `source`, byte for byte, but with the chat template of `donor`."""
    from gguf import GGUFReader

    reader = GGUFReader(source)
    entries = {key: field for key, field in reader.fields.items() if key != TEMPLATE and not key.startswith("GGUF.")}
    fields = [*entries.values(), *filter(None, [GGUFReader(donor).fields.get(TEMPLATE)])]
    with source.open("rb") as original, target.open("wb") as copy:
        copy.write(original.read(GGUF_START - 8) + len(fields).to_bytes(8, "little"))
        for field in (*fields, *(tensor.field for tensor in reader.tensors)):
            copy.writelines(part.tobytes() for part in field.parts)
        copy.write(bytes(-copy.tell() % int(reader.alignment)))
        original.seek(reader.data_offset)
        shutil.copyfileobj(original, copy)
