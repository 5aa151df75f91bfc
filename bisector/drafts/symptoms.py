"""What goes wrong, in the words with which a report begins, and on which system."""

import re
from dataclasses import dataclass
from itertools import islice

from bisector.drafts.claims import NEGATION
from bisector.drafts.lines import Line, lines_of

OPENING = 12  # sentences; later ones are about what was tried
GPU = r"(?:\w+ ){0,3}(?:[id]?gpus?|cuda|vram)\b"
USED = r"(?:used|usage|utili[sz]ed|detected|recogni[sz]ed|found|available)"
SPEED, LOSS = r"(?:perf\w*|speed|throughput|latency)\b", r"(?:regress|drop|degrad|decreas|loss)\w*"
# The gravest comes first, as in a job: an engine that has lost its GPU is also slow. None leaves it to `auto`.
SIGNS = {
    "start": r"(?:(?:fail\w*|unable|refus\w+) to|n't|not|never|no longer) (?:start|launch|boot)s?\b"
    r"|(?:crash|abort|segfault|die|exit|fail|hang)\w* (?:\w+ )?(?:on|at|during|upon) (?:\w+ )?"
    r"(?:start(?:-?up)?|launch|init\w*)\b|start-?up (?:crash|fail)\w*",
    "hang": r"\b(?:hang(?:s|ing)?|hung|freez\w+|frozen?|deadlock\w*|stuck(?! in)|unresponsive"
    r"|never (?:returns|responds|finishes))\b",
    None: r"\b(?:crash|segfault|abort|panic|oom\b|out of memory"
    r"|gibberish|garbage|garbl|nonsens|accura|perplex|quality|score)",
    "device": r"(?:n't|not|no longer|stop\w*|fail\w* to|unable to|cannot) (?:be |being )?"
    rf"(?:us|utili[sz]|detect|recogni[sz]|find|see|run\w* on|offload)\w* {GPU}|\bno gpus? (?:\w+ )?{USED}"
    rf"|gpus?\b(?: \w+){{0,3}}(?:n't| not| no longer) (?:being )?{USED}"
    rf"|f[ae]ll\w* ?back (?:\w+ )?to (?:the )?cpu|cpu (?:only )?instead of {GPU}",
    "memory": r"\b(?:more|higher|increased?|doubled?|excessive) (?:\w+ ){0,2}(?:memory|v?ram)\b"
    r"|\b(?:memory|v?ram)\b(?: \w+){0,3} (?:leak|regress|increas|grow|grew|doubl|jump|spike|higher)",
    "speed": rf"\bslow(?:er|down|ness|ly|s|ed)?\b|\b{SPEED}(?: \w+){{0,2}} (?:{LOSS}|halv|los[et])"
    rf"|\b{LOSS} (?:in|of) (?:\w+ ){{0,3}}{SPEED}",
}
ORACLES = {"start": "signature", "hang": "signature", "device": "device", "memory": "memory", "speed": "speed"}
SYSTEMS = {"Windows": r"\bwindows\b|\b[a-z]:\\\w|\w\.exe\b", "macOS": r"\bmac(?:os|book| studio| mini)?\b|apple-darwin"}


@dataclass(frozen=True)
class Symptom:
    name: str  # a key of ORACLES
    words: str


def find_symptom(report: str) -> Symptom | None:
    """The title decides if it names one, since the rest tells of other runs too."""
    opening = list(islice((line for line in lines_of(report) if not line.is_code), OPENING))
    for lines in (opening[:1], opening[1:]):
        for name, sign in SIGNS.items():
            if line := next((line for line in lines if _says(line, sign)), None):
                return Symptom(name, line.text) if name else None
    return None


def _says(line: Line, sign: str) -> bool:
    text = line.text.lower().replace("’", "'")
    found = re.search(sign, text) if line.text != line.heading or len(text.split()) > 3 else None
    return bool(found and not NEGATION.search(" ".join(text[: found.start()].split()[-2:])))


def find_system(report: str) -> str | None:
    """Windows or macOS, if the report does not also tell of Linux."""
    if re.search(r"(?i)linux|ubuntu|debian|fedora|\bwsl", report):
        return None
    return next((name for name, sign in SYSTEMS.items() if re.search(sign, report, re.IGNORECASE)), None)
