"""Between what people type into forms and a spec's fields."""

import copy
import re
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from bisector.api.web.boxes import LABELS, boxes
from bisector.api.web.wording import as_yaml
from bisector.errors import BadInput
from bisector.spec import Budget, Fix, JobSpec, SpecError, parse_spec, read_fields, space_of

MORE = "more"  # the box for every other field
MAX_CHECKS = 8  # of one form; each finds at least one more mistake
# Valid values for the fields that a spec cannot do without, so that the rest of it can be checked.
STAND_INS: dict[str, Any] = {"repo": ".", "repro": "true", "models": {"main": {"hf": "any/model"}}}
SHORT = {"recipe": "kind", "oracle": "kind", "source": "repo"}  # the key that a bare value stands for


def read_spec(values: Mapping[str, str]) -> dict[str, Any]:
    """The fields of a spec, not yet validated."""
    fields, problems = _read(values)
    if problems:
        raise SpecError(problems)
    return fields


def mistakes(values: Mapping[str, str], refusal: BadInput, check: Callable[[Any], object]) -> dict[str, str]:
    """All that is wrong with a refused form. `check` stops at a mistake, so each is set aside to find the next."""
    fields, unread = _read(values)
    rest, aside = copy.deepcopy(fields), set[str]()
    found = new = list((unread or _by_field(refusal)).items())
    for _ in range(MAX_CHECKS):
        aside |= {field for field, sentence in new if _set_aside(rest, field, _box_at_fault(field, sentence, values))}
        try:
            check(rest | {name: value for name, value in STAND_INS.items() if name in aside})
            break
        except BadInput as error:
            new = [(field, sentence) for field, sentence in _by_field(error).items() if field not in aside]
        if not new:
            break
        # What is lacking may be in the text that could not be read, or follow from a field that was set aside.
        dropped = (aside & fields.keys() & JobSpec.with_plugins().model_fields.keys()) - STAND_INS.keys()
        blamed = {_box_at_fault(*one, values) for one in found} - {MORE}
        found = found + [
            (field, sentence)
            for field, sentence in new
            if not any(re.search(rf"\b{other}\b", sentence) for other in dropped)
            and _box_at_fault(field, sentence, values) not in blamed
            and (field in fields or not (unread or (field == "repo" and space_of(rest) is not space_of(fields))))
        ]
    return {box: _with_labels(box, said, values) for box, said in _beside_boxes(found, values).items()}


def _set_aside(fields: dict[str, Any], field: str, box: str) -> bool:
    """Only the box at fault, where the field can do without it. True if the whole field went."""
    *outer, last = boxes()[box].path if box in boxes() else [field]
    if (
        outer == ["recipe"]
        and last != SHORT["recipe"]
        and isinstance(fields.get(field), dict)
        and last in fields[field]
    ):
        del fields[field][last]
        return False
    fields.pop(field, None)
    return True


def _beside_boxes(found: list[tuple[str, str]], values: Mapping[str, str]) -> dict[str, str]:
    """Each sentence under the name of the box that caused it, in the form's order. "" is the form as a whole."""
    problems: dict[str, str] = {}
    for field, sentence in found:
        box = field and _box_at_fault(field, sentence, values)
        problems[box] = f"{problems[box]}\n{sentence}" if box in problems else sentence
    return {box: problems[box] for box in (*boxes(), MORE, "") if box in problems}


def _with_labels(box: str, sentence: str, values: Mapping[str, str]) -> str:
    """The spec's names as the form has them. Under other fields, the spec's own are what was typed."""
    if box == MORE:
        return sentence
    typed = {text.strip() for text in values.values()}
    paths = {name: boxes()[name].path for name in reversed(LABELS)}
    labels = {spelt: LABELS[name] for name, path in paths.items() for spelt in (path[0], ".".join(path))}
    sentence = re.sub(r"(?m)^[a-z_.]+: |; on the command line.*", "", sentence)
    return re.sub(
        r"'([a-z_.]+)'", lambda name: f"“{labels[name[1]]}”" if name[1] in labels.keys() - typed else name[0], sentence
    )


def fill_in(spec: dict[str, Any]) -> dict[str, str]:
    """The form's values that `read_spec` turns back into `spec`."""
    rest, values = _in_full(copy.deepcopy(spec)), {}
    for name, box in boxes().items():
        *outer, last = box.path
        holder = rest.get(outer[0]) if outer else rest
        text = box.show(holder[last]) if isinstance(holder, dict) and last in holder else None
        if holder and text and text in (box.choices or [text]):
            values[name] = text
            del holder[last]
    return values | {MORE: as_yaml({name: value for name, value in rest.items() if value != {}})}


def read_fix(text: str) -> Fix:
    """A diff, a ref, or a pull request as `#123` or by its URL."""
    text = text.replace("\r\n", "\n")  # browsers send every line end so
    words = text.split()
    if re.search(r"^(@@ |diff --git )", text, re.MULTILINE):
        fix = {"patch": text if text.endswith("\n") else text + "\n"}
    elif len(words) != 1:
        raise SpecError.of("fix", "give one pull request (#123), commit or branch, or paste a unified diff")
    elif pull := re.fullmatch(r"#(\d+)|https?://\S+/pull/(\d+)(?:[/#?]\S*)?", words[0]):
        fix = {"ref": f"pull/{pull[1] or pull[2]}/head"}
    else:
        fix = {"ref": re.sub(r"^https?://\S+/commit/([0-9a-f]+)\S*", r"\1", words[0])}
    # Validated inside a spec, for the same sentences as everywhere else.
    return parse_spec({"repo": ".", "repro": "true", "fixes": [fix]}).fixes[0]


def read_budget(values: Mapping[str, str]) -> Budget:
    try:
        typed = {name: values.get(name, "").replace(",", "").strip() or None for name in Budget.model_fields}
        return Budget.model_validate(typed)
    except ValidationError as error:
        usual = dict(Budget())
        problems = {}
        for one in error.errors():
            name, too_many = str(one["loc"][0]), one["type"].startswith("less_than")
            problems[name] = (
                f"Give a {'smaller number' if too_many else 'whole number above 0'}, such as {usual[name]:.0f}."
            )
        raise SpecError(problems) from None


def _read(values: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
    """As many fields as can be read, and what is wrong with the rest."""
    fields, problems = {}, {}
    try:
        fields = _in_full(read_fields(values.get(MORE, ""), name="this text"))
    except BadInput as error:
        problems[MORE] = str(error)
    for name, box in boxes().items():
        if not (text := values.get(name, "")).strip():
            continue
        *outer, last = box.path
        holder = fields.setdefault(outer[0], {}) if outer else fields
        try:
            if not isinstance(holder, dict) or last in holder:
                raise BadInput(f"'{'.'.join(box.path)}' is also under other fields; give it once")
            holder[last] = box.read(text)
        except BadInput as error:
            problems[box.path[0]] = str(error)
    return fields, problems


def _in_full(fields: dict[str, Any]) -> dict[str, Any]:
    """With `recipe: NAME` written as `recipe: {kind: NAME}`, so that the boxes can add to it."""
    return fields | {name: {key: fields[name]} for name, key in SHORT.items() if isinstance(fields.get(name), str)}


def _by_field(error: BadInput) -> dict[str, str]:
    if isinstance(error, SpecError):
        return dict(error.problems)
    named = re.match(r"(\w+)[\w.]*: ", str(error))
    return {named[1] if named else "": str(error)}


def _box_at_fault(field: str, sentence: str, values: Mapping[str, str]) -> str:
    own = {name: box for name, box in boxes().items() if box.path[0] == field}
    filled = [name for name in own if values.get(name, "").strip()]
    named = [name for name, box in own.items() if ".".join(box.path) in sentence]
    pasted = re.search(rf"""\b{re.escape(field)}["']?\s*[:=]""", values.get(MORE, ""))
    return next(iter([name for name in named if name in filled] or ([] if pasted else named or filled or own)), MORE)
