"""The command that repeats a result on the reader's own machine."""

import json
import re
import shlex
from typing import Any

from bisector.documents import JobDocument, Result

FLAGS = ("repo", "good", "bad", "at", "setup", "build", "repro", "timeout")
# These cost time or reach out, and add nothing to seeing the failure once more.
LEFT_OUT = ("callback", "issue", "public", "requires", "budget", "fixes", "narrow", "first_seen", "paths")
BLANKED = re.compile(
    r'"\*\*\*"|://\*\*\*@|(=\**| \*\*)\*[\s"\'\\]|\*{6}'
)  # the marks that hiding a secret leaves, in JSON


def repeat_command(document: JobDocument) -> str:
    """Searches only the narrowed range: for a culprit, just it and its parent."""
    fields = _fields(document)
    if all(name in FLAGS and not isinstance(value, list) and "\n" not in str(value) for name, value in fields.items()):
        return shlex.join(["bisector", "run", *(word for name in fields for word in (f"--{name}", str(fields[name])))])
    # JSON keeps every string on one line, so nothing in the spec can end the here-document.
    return f"bisector run - <<'SPEC'\n{json.dumps(fields, indent=2, ensure_ascii=False)}\nSPEC"


def repeat_warning(document: JobDocument) -> str | None:
    """A sentence, if the command cannot be run as it stands."""
    if not (hidden := hidden_in(_fields(document))):
        return None
    return f"The stars in {', '.join(hidden)} stand for hidden values. Put the real ones in, or the answer may differ."


def hidden_in(spec: dict[str, Any]) -> list[str]:
    """The variables and the other fields of a reader's copy of a spec in which something is hidden."""
    variables = {f"env.{name}": value for name, value in spec.get("env", {}).items()}
    fields = variables | {name: value for name, value in spec.items() if name != "env"}
    return [f"`{name}`" for name, value in fields.items() if BLANKED.search(json.dumps(value))]


def _fields(document: JobDocument) -> dict[str, Any]:
    return {name: value for name, value in narrowed_with_verdicts(document).items() if name not in LEFT_OUT}


def narrowed_with_verdicts(document: JobDocument) -> dict[str, Any]:
    """The spec of a job that comes to the same outcome, for which it needs what people have ruled."""
    if not (result := document.result):
        return document.spec
    spec = {name: value for name, value in document.spec.items() if name != "verdicts"}
    # They are listed once runs are judged, which a job that ends early never comes to.
    marks = [{"candidate": name, "verdict": verdict} for name, verdict in document.progress.marks.items()]
    verdicts = document.progress.verdicts or marks
    marked = {one.get("candidate") for one in verdicts if "output" not in one}
    # The oracle learns from the ends, and a candidate may have been marked because it cannot be run at all.
    if result.narrowed and marked & {*result.narrowed.good, result.narrowed.bad}:
        result = result.model_copy(update={"narrowed": None})
    return pinned(spec, result) | ({"verdicts": verdicts} if verdicts else {})


def for_a_change_of_output(document: JobDocument) -> dict[str, Any]:
    """The spec of a job that finds where the output changed, whether for the worse or not."""
    return narrowed_with_verdicts(document) | {"oracle": "same-output"}


def for_a_diagnosis(document: JobDocument) -> dict[str, Any]:
    return narrowed_with_verdicts(document) | {"diagnose": True}


def pinned(spec: dict[str, Any], result: Result) -> dict[str, Any]:
    """The spec over what is left of the range, naming nothing that a later push could move."""
    spec = dict(spec)
    if (ends := result.narrowed or result.ends) and not spec.get("program"):
        if ends.good:
            spec["good"] = ends.good[0] if len(ends.good) == 1 else ends.good
        spec["bad"] = ends.bad
    if result.at:
        spec["at"] = result.at
    if models := spec.get("models"):
        revisions = {name: {"revision": revision} for name, revision in result.models.items()}
        spec["models"] = {name: one | revisions.get(name, {}) if "hf" in one else one for name, one in models.items()}
    return spec
