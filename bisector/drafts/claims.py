"""What one sentence says of each version in it: that it works, that it fails, or nothing."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from bisector.drafts.lines import Line
from bisector.drafts.versions import Mention, Ref

GOOD, BAD = 1, -1
# How much a claim counts. A form's version box is nearly always the bad version, but a plain statement overrules it.
STATED, FORM, IMPLIED, LOGGED, UNCLEAR = 3.0, 2.5, 2.0, 1.0, 0.25


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-])(?:{pattern})(?!\w)")


WORKS = _words(
    r"work(?:s|ed|ing)?|fine|ok(?:ay)?|good|(?<!as )well|correct(?:ly)?|normal(?:ly)?|proper(?:ly)?|coherent(?:ly)?"
    r"|sensibl[ey]|sane|perfect(?:ly)?|flawless(?:ly)?|great|clean(?:ly)?|healthy|pass(?:es|ed|ing)?|succe\w+"
    r"|unaffected|alright|all right|can (?:run|use|load)|as expected|^expected|behave[sd]?|better|faster|help(?:s|ed)?"
    r"|readable|reasonabl[ey]|valid|functional|ma[kd]es? sense"
    r"|(?:is|was|very|still|the) (?:stable|right|fast|expected)|✅|✔|👍|正常"
)
FAILS = _words(
    r"br(?:eaks?|oke|oken|eaking)|bad(?:ly)?|fail\w*|gibberish|garbage|garbl\w+|nonsens\w+|rubbish|junk|corrupt\w*"
    r"|wrong\w*|incorrect\w*|incoherent\w*|abnormal\w*|crash\w*|segfault\w*|abort\w*|hang\w*|stuck|loop\w*|repeat\w*"
    r"|repetiti\w+|regress\w*|slow\w*|worse|degrad\w+|drop(?:s|ped)?|strange|weird|unusable|unreadable|empty|nans?|oom"
    r"|throws?|raises?|buggy|faulty|introduc\w+|culprit|bisect(?:ed|s)|started|began|appear\w*|occur\w*|happen\w*"
    r"|reproduc\w+|persist\w*|affected|present|noticed|hallucinat\w+|dies|panics?|babbl\w+|salad|mojibake|truncat\w+"
    r"|^actual|noise|random|mangl\w+|scrambl\w+|invalid|misbehav\w+|❌|✗|👎|乱码"
)
TROUBLE = _words(r"issues?|problems?|bugs?|errors?|trouble|(?:see|saw|get|have|show|do|like) (?:it|this|that)")
CURES = _words(
    r"fix(?:es|ed)?|resolv\w+|solv\w+|cure[sd]?|restor\w+|gone|(?:go|goes|went|going) away|disappear\w*"
    r"|vanish\w*|workaround|absent|last (?:\w+ ){0,2}(?:good|working)"
)
NEGATION = _words(
    r"not|no|nothing|never|without|none|neither|cannot|unable|stop(?:s|ped)?|\w+n't|(?:does|did|do|ca|is)nt"
)
CONTRAST = r"but|while|whilst|where(?:as)?|however|(?:al)?though|yet|unlike|vs|versus|compared|instead|until|than"
CLAUSE_BREAK = re.compile(
    rf"\b(?P<contrast>{CONTRAST})\b|[,;]| - |—|\b(?:and|or|because|so|then|now|after|since|when|which|that|before)\b"
)
UNTESTED = re.compile(
    r"\b(?:(?:can|could|would|did|have) you|please (?:try|test|update|upgrade)|(?:not|n't|never) (?:yet )?(?:been )?"
    r"(?:tried|tested|checked|try|test|check|sure|know)|untested|no idea|whether"
    r"|will (?:try|test)|should (?:be|work|fix)"
    r"|requires?|at least \W*$)|n't (?:yet )?(?:tried|tested|checked|try|test|check|know|remember)|^try\b"
)

NOUN = r"(?:\s*(?:the|version|release|build|commit|tag|image|\S*(?:llama|vllm|sglang|transformers)\S*))*[\s:=]*$"
OLDER = r"downgrad\w*|revert\w*|roll\w* ?(?:\w+ ){0,3}back|rollback|back|pinn?(?:ed|ing)?|return\w*|stay\w*"
NEWER = r"upgrad\w*|updat\w*|bump\w*|mov\w+|switch\w*|migrat\w+|pull\w*|went|going"
# What the words just before a version imply of it, whatever the rest of the clause says.
DECISIVE = [
    (re.compile(rf"\b(?:fixed|resolved|solved|fix is|patched) (?:in|by|with|on|since|as of){NOUN}"), 0),
    (re.compile(rf"\b(?:revert\w*|back\w* out|undo\w*){NOUN}"), BAD),
    (re.compile(rf"\b(?:before|prior to|below|(?:older|earlier|lower) than){NOUN}"), BAD),
    (
        re.compile(
            rf"\b(?:above|beyond|past|(?:newer|later|higher) than|(?:(?:any|every)\w*(?: \w+)?|\w+s) after){NOUN}"
        ),
        GOOD,
    ),
    (re.compile(rf"\b(?:{OLDER}) (?:\S+ ){{0,2}}from{NOUN}"), BAD),
    (re.compile(rf"\b(?:{NEWER}|regress\w+|coming|came) (?:\S+ ){{0,2}}from{NOUN}"), GOOD),
]
# The same, where the clause says nothing itself.
SUGGESTIVE = [
    (re.compile(rf"\b(?:previous(?:ly)?|used to|formerly|earlier|prior|old(?:er)?) (?:\w+ ){{0,3}}\(?{NOUN}"), GOOD),
    (re.compile(rf"\b(?:{OLDER}) (?:\S+ ){{0,4}}(?:to|on|at){NOUN}|\bpinn?(?:ed|ing)?{NOUN}"), GOOD),
    (re.compile(rf"\b(?:{NEWER}) (?:\S+ ){{0,3}}to(?: latest)?{NOUN}"), BAD),
    (re.compile(rf"\b(?:since|as of|(?:start|beginn)ing (?:with|from|in|at)){NOUN}"), BAD),
]
BOUNDARY = re.compile(rf"\b(?:after|until|till){NOUN}")
ANOTHER_VERSION = re.compile(
    r"\b(?:new\w*|late\w+|now|today|after\w*|since|until|up[dg]\w+|master|main|head|current|next|recent\w*|version\w*"
    r"|release\w*|build\w*|commit\w*|nightly)\b"
)
FILLER = _words(
    r"and|or|in|on|with|at|for|as|well|even|both|unlike|compared|to|"
    r"from|through|thru|anything|everything|all|the|e\.g|not|versions?|builds?|releases?|commits?"
)
ALIKE = _words(r"also|too|as well|same|either")
RANGE = re.compile(rf"\s*(?:\.{{2,3}}|<?-+>|=>|→){NOUN}")


@dataclass(frozen=True)
class Claim:
    ref: Ref
    sign: int  # GOOD or BAD; 0 for "it broke after X" and "it worked until X", which people use for either side
    weight: float
    words: str
    is_in_use: bool = False  # it says only that this version is installed, which may be so after a downgrade


@dataclass(frozen=True)
class Clause:
    start: int
    end: int
    contrasts: bool  # with the clause before it


def claims(line: Line, mentions: Sequence[Mention]) -> Iterator[Claim]:
    text = "".join(char if len(char.lower()) > 1 else char.lower() for char in line.text)  # of the same length
    if text.endswith("?") and not text.startswith("why"):
        return
    clauses, ranged = _clauses(text, mentions), dict(_ranges(text, mentions))
    for mention in mentions:
        index = next(index for index, clause in enumerate(clauses) if mention.start < clause.end)
        clause, before = clauses[index], text[max(0, mention.start - 80) : mention.start]
        if UNTESTED.search(text[clause.start : clause.end].strip()):
            continue
        decisive, suggested = _first_match(DECISIVE, before), _first_match(SUGGESTIVE, before)
        verdict = re.match(r": *(\w+)\W*$", text[mention.end : clause.end])  # as in "my working setup on A: broken"
        stated = sign_of(verdict[1] if verdict else "") or sign_of(
            text[clause.start : clause.end], mention.start - clause.start
        )
        is_in_use = False
        if mention in ranged:
            sign, weight = ranged[mention], IMPLIED
        elif decisive == 0:
            continue
        elif decisive:
            sign, weight = decisive, IMPLIED
        elif BOUNDARY.search(before) and stated != GOOD:
            # A commit is a change, and so takes the blame. A release may be the last that worked.
            sign, weight = BAD if mention.ref.kind == "commit" and sign_of(text) == BAD else 0, LOGGED
        elif stated:
            sign, weight = BAD if _fails_otherwise(text, clauses[index + 1 :], mentions) else stated, STATED
        elif suggested:
            no_better = re.search(
                r"\b(?:still|same|persist\w*|remains?|(?:not|n't) (?:help|fix|solve))\b", text[mention.end :]
            )
            is_last = mention == mentions[-1] and not WORKS.search(text[mention.end :])
            sign, weight = BAD if no_better and is_last else suggested, IMPLIED
        elif sign := _from_neighbours(text, clauses, index, mentions) or _from_comparison(text, mention, mentions):
            weight = IMPLIED
        else:
            sign, weight = _from_place(line, mention)
            is_in_use = weight != IMPLIED
        is_bare = mention.end - mention.start == len(line.text)
        yield Claim(mention.ref, sign, weight, f"{line.heading} {line.text}" if is_bare else line.text, is_in_use)


def sign_of(clause: str, position: int = 0) -> int:
    """GOOD, BAD or 0. Where a clause has words of both kinds, the one nearest to `position` decides."""
    found = []
    for rank, (pattern, sign) in [(0, (CURES, GOOD)), (1, (WORKS, GOOD)), (1, (FAILS, BAD)), (2, (TROUBLE, BAD))]:
        for word in pattern.finditer(clause):
            negated = NEGATION.search(" ".join(clause[: word.start()].split()[-4:]))
            # In "the issue does not occur", the negation is the point.
            found.append((0 if negated else rank, abs(word.start() - position), -sign if negated else sign))
    return min(found)[2] if found else 0


def _first_match(patterns: Sequence[tuple[re.Pattern[str], int]], before: str) -> int | None:
    return next((sign for pattern, sign in patterns if pattern.search(before)), None)


def _clauses(text: str, mentions: Sequence[Mention]) -> list[Clause]:
    breaks = {
        found.start(): bool(found["contrast"])
        for found in CLAUSE_BREAK.finditer(text)
        if not any(mention.start <= found.start() < mention.end for mention in mentions)
    }
    for aside in re.finditer(r"\([^()]*\)", text):  # as in "it fails on B (A is fine)"
        if any(aside.start() < mention.start < aside.end() for mention in mentions) and " " in aside[0]:
            breaks |= {place: False for place in aside.span() if place not in breaks and place < len(text)}
    for first, second in pairwise(mentions):
        if not any(first.end <= place <= second.start for place in breaks):
            start = max((place for place in breaks if place <= first.start), default=0)
            # Either "works in A fails in B", or "A works B fails".
            breaks[first.end if sign_of(text[start : first.start]) else second.start] = False
    starts = sorted({0, *breaks})
    return [Clause(start, end, breaks.get(start, False)) for start, end in pairwise([*starts, len(text)])]


def _ranges(text: str, mentions: Sequence[Mention]) -> Iterator[tuple[Mention, int]]:
    """The two ends of "from A to B", "between A and B" and "A..B"."""
    for first, second in pairwise(mentions):
        before, middle = text[: first.start], text[first.end : second.start]
        changed = re.fullmatch(f"(?: back| down| up)? to{NOUN}", middle) and re.search(
            rf"\b(?:{OLDER}|{NEWER}|regress\w*|chang\w+)\b", text
        )
        between = len(middle.split()) <= 3 and re.search(f"between{NOUN}", before)
        if (changed or between or RANGE.fullmatch(middle)) and not re.search(
            r"\b(?:all|every) (?:version|build|release)", before
        ):
            backwards = second.ref.is_older_than(first.ref) or (
                not first.ref.is_older_than(second.ref) and re.search(rf"\b(?:{OLDER})\b", before + middle)
            )
            yield from zip((first, second), (BAD, GOOD) if backwards else (GOOD, BAD), strict=True)


def _fails_otherwise(text: str, following: Sequence[Clause], mentions: Sequence[Mention]) -> bool:
    """Whether the sentence goes on as in "A works on the CPU, but prints garbage on the GPU", of the same version."""
    turn = next((clause for clause in following if clause.contrasts), None)
    is_aside = text.count("(", 0, mentions[-1].start) > text.count(")", 0, mentions[-1].start)
    if turn is None or is_aside or mentions[-1].start > following[0].start:
        return False
    rest = text[turn.start :]
    return sign_of(rest) == BAD and not ANOTHER_VERSION.search(rest)


def _from_neighbours(text: str, clauses: Sequence[Clause], index: int, mentions: Sequence[Mention]) -> int:
    """For a clause with no verdict of its own: "in A, it fails", "it works in A and B", "A fails but B does not"."""
    clause = clauses[index]
    own = text[clause.start : clause.end]
    words = own
    for mention in mentions:
        words = words.replace(text[mention.start : mention.end], "")
    only_names = not re.search(r"[a-z]", FILLER.sub("", words))

    def look(indices: range, *, backwards: bool) -> int:
        flip = 1
        for other in indices:
            start, end = clauses[other].start, clauses[other].end
            flip *= -1 if clauses[other + backwards].contrasts else 1
            if sign := sign_of(text[start:end]):
                is_about_another = any(start <= mention.start < end for mention in mentions)
                return 0 if is_about_another and flip == 1 and not only_names else sign * flip
        return 0

    earlier = look(range(index - 1, -1, -1), backwards=True)
    later = look(range(index + 1, len(clauses)), backwards=False)
    if not clause.contrasts and re.search(r"(?:\bnot|n't)\W*$|^\W*(?:and )?not\b", own):
        return -sign_of(text[: clause.start], clause.start)
    if re.match(r"\W*(?:unlike|compared)", own):
        return earlier or -later
    # "…, but with B, it fails" is about what follows; "works in A and B, but not in C" is about what came before.
    opens = clause.contrasts or re.match(r"\W*(?:and )?(?:with|on|in|using)\b", own)
    follows = index + 1 < len(clauses) and not clauses[index + 1].contrasts
    return (later or earlier) if opens and follows else (earlier or later)


def _from_comparison(text: str, mention: Mention, mentions: Sequence[Mention]) -> int:
    """Where a report of a bug sets two versions against each other, the newer has the bug, whatever it is called."""
    if len(mentions) != 2 or ALIKE.search(text):
        return 0
    first, second = mentions
    other = second if mention is first else first
    if not re.search(rf";|\b(?:{CONTRAST}|not)\b", text[first.end : second.start]):
        return 0
    return GOOD if mention.ref.is_older_than(other.ref) else BAD if other.ref.is_older_than(mention.ref) else 0


def _from_place(line: Line, mention: Mention) -> tuple[int, float]:
    """A sentence that says nothing itself takes the meaning of its heading, or of the words that introduce it."""
    heading = line.heading.lower()
    for label in (line.lead_in.lower(), heading if re.search(r"version|commit|build|release", heading) else ""):
        sign = GOOD if re.search(r"downgrad|roll\w* ?back|^before\b", label) else sign_of(label, len(label))
        if sign and (sign == GOOD or not line.is_code):
            return sign, IMPLIED
    if re.search(r"version|environment|system info", heading) or re.match(r"\W*(?:\S+ )?version\b", line.text.lower()):
        return BAD, FORM if mention.is_named or "version" in heading else LOGGED
    if ALIKE.search(line.text.lower()):
        return BAD, IMPLIED
    is_in_use = re.search(r"(?i)\b(?:i'm|i am|we are|we're|currently|now) (?:on|using|running|at)\b", line.text)
    return BAD, LOGGED if mention.is_named or is_in_use else UNCLEAR
