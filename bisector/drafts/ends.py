"""Choose the good and the bad version from all that a report and its comments claim.

A wrong version is worse than a question, so an end is left open where the claims do not settle it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from bisector.drafts.claims import BAD, GOOD, IMPLIED, LOGGED, STATED, UNCLEAR, Claim, claims
from bisector.drafts.lines import lines_of
from bisector.drafts.projects import Project
from bisector.drafts.tags import Tags
from bisector.drafts.versions import Ref, VersionFinder, without_links

COMMENT_WEIGHT = 0.6  # a commenter may have another bug
LONGEST_SENTENCE = 600  # characters; the rest of a longer one is output
MAX_CLAIMS = 300
RECENT = re.compile(r"(?i)\b(?:current|latest|newest|now|again|fixed (?:in|by))\b")
# A version that is called by a word, with no number after it as there is in "the latest release, 1.2.3".
UNNUMBERED = re.compile(
    r"(?i)(?<![\w/:.-])(?:main|master|trunk|nightly|latest|newest|(?-i:HEAD))(?![\w/-])(?!(?:\W+[a-z]+){0,2}\W+[a-z]*\d)"
)


@dataclass
class Tally:
    """Everything that is claimed of one version, in any of its spellings."""

    ref: Ref
    claims: list[Claim] = field(default_factory=list)

    def weight(self, sign: int) -> float:
        """Saying it again adds little, since a log may print its version many times."""
        weights = sorted((claim.weight for claim in self.claims if claim.sign == sign), reverse=True)
        return sum(weight / 8**index for index, weight in enumerate(weights))

    def lead(self, sign: int) -> float:
        return self.weight(sign) - self.weight(-sign)

    def is_said_to(self, sign: int) -> bool:
        """Whether the words say so on balance, leaving aside that the version is installed."""
        said = Tally(self.ref, [claim for claim in self.claims if not claim.is_in_use])
        return said.lead(sign) > 0

    def best(self, sign: int) -> Claim:
        return replace(max(self.claims, key=lambda claim: (claim.sign == sign, claim.weight)), ref=self.ref)


@dataclass(frozen=True)
class Ends:
    good: Claim | None
    bad: Claim | None
    unsettled: Ref | None  # it may well be an end that is left open, so it is worth asking about


def find_ends(posts: Sequence[str], project: Project, tags: Tags) -> Ends:
    """`posts` is the report, and then its comments."""
    own = _tally(posts[:1], project, tags)
    everyones = _tally(posts, project, tags) if posts[1:] else own
    bad = _bad(own)
    if bad is None or bad.lead(BAD) < IMPLIED:
        bad = _bad(everyones)
    good = _good(everyones, bad)
    if bad is None or _is_a_guess(bad, good, posts[0]):
        # One stray word can make a version look good, and only a `bad` to set it against shows that up.
        likeliest = good or bad
        return Ends(None, None, likeliest.ref if likeliest else None)
    older = [one.ref for one in own if one.ref.is_older_than(bad.ref) and one.lead(BAD) < STATED]
    return Ends(good.best(GOOD) if good else None, bad.best(BAD), older[0] if len(older) == 1 and not good else None)


def _is_a_guess(bad: Tally, good: Tally | None, report: str) -> bool:
    """Whether it is suspected only for want of another version, and nothing bears that out."""
    weight = bad.best(BAD).weight
    if bad.is_said_to(BAD) or weight >= IMPLIED or (good and good.ref.is_older_than(bad.ref)):
        return False
    is_only_named = weight <= UNCLEAR and good is None
    return is_only_named or any(UNNUMBERED.search(line.text) for line in lines_of(report) if not line.is_code)


def _tally(posts: Sequence[str], project: Project, tags: Tags) -> list[Tally]:
    tallies: list[Tally] = []
    for claim in islice(_claims(posts, project), MAX_CLAIMS):
        if tags.lacks(claim.ref):
            continue
        tally = next((tally for tally in tallies if tally.ref.is_same_as(claim.ref)), None)
        if tally is None:
            tallies.append(tally := Tally(claim.ref))
        tally.claims.append(claim)
        tally.ref = max(tally.ref, claim.ref, key=lambda ref: (bool(ref.image), bool(ref.commit)))
    return tallies


def _claims(posts: Sequence[str], project: Project) -> Iterator[Claim]:
    finder = VersionFinder(project, "\n".join(posts))
    for index, post in enumerate(posts):
        for line in lines_of(post):
            line = without_links(replace(line, text=line.text[: 4 * LONGEST_SENTENCE]), project)
            if len(line.text) > LONGEST_SENTENCE:  # at a space, so that no version is cut in two
                line = replace(line, text=line.text[:LONGEST_SENTENCE].rpartition(" ")[0])
            for claim in claims(line, mentions) if (mentions := finder.mentions(line)) else ():
                yield replace(claim, weight=claim.weight * COMMENT_WEIGHT) if index else claim


def _bad(tallies: Sequence[Tally]) -> Tally | None:
    suspects = [tally for tally in tallies if tally.lead(BAD) > 0 and not tally.is_said_to(GOOD)]
    best = max(suspects, key=lambda tally: tally.lead(BAD), default=None)
    if best is None or best.lead(BAD) >= IMPLIED * COMMENT_WEIGHT:
        return best
    # No version is blamed in so many words. One that is merely named may be the one that the reporter came from.
    if best.lead(BAD) >= LOGGED * COMMENT_WEIGHT:
        return None if any(best.ref.is_older_than(other.ref) for other in suspects) else best
    return next(
        (one for one in suspects if all(other is one or other.ref.is_older_than(one.ref) for other in suspects)), None
    )


def _good(tallies: Sequence[Tally], bad: Tally | None) -> Tally | None:
    """The newest that is said to work."""
    working = [tally for tally in tallies if tally.is_said_to(GOOD) and _can_be_good(tally, bad)]
    best = max(working, key=lambda tally: tally.lead(GOOD), default=None)
    for tally in working:
        if best and best.ref.is_older_than(tally.ref) and tally.lead(GOOD) > LOGGED:
            best = tally
    return best


def _can_be_good(tally: Tally, bad: Tally | None) -> bool:
    if bad is None:
        return not _is_recent(tally)
    # One that is newer than `bad` has the fix, and is no end of the range.
    if tally.ref.is_same_as(bad.ref) or tally.ref.includes(bad.ref) or bad.ref.is_older_than(tally.ref):
        return False
    # Hashes have no order, so there only the words tell the fix from the last that worked.
    return tally.ref.is_older_than(bad.ref) or (tally.lead(GOOD) > 0 and not _is_recent(tally))


def _is_recent(tally: Tally) -> bool:
    """Whether the words just before it call it new, as in "the current master, 1a2b3c4"."""
    before, _, _ = tally.best(GOOD).words.partition(tally.ref.name)
    return bool(RECENT.search(" ".join(before.split()[-3:])))
