"""Choose the good and the bad version from all that a report and its comments claim."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from bisector.drafts.claims import BAD, GOOD, IMPLIED, LOGGED, Claim, claims
from bisector.drafts.lines import lines_of
from bisector.drafts.projects import Project
from bisector.drafts.tags import Tags
from bisector.drafts.versions import Ref, VersionFinder, without_links

COMMENT_WEIGHT = 0.6  # a commenter may have another bug
LONGEST_SENTENCE = 600  # characters; the rest of a longer one is output
MAX_CLAIMS = 300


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

    def best(self, sign: int) -> Claim:
        return replace(max(self.claims, key=lambda claim: (claim.sign == sign, claim.weight)), ref=self.ref)


def find_ends(posts: Sequence[str], project: Project, tags: Tags) -> tuple[Claim | None, Claim | None]:
    """The good end and the bad one. `posts` is the report, and then its comments."""
    own = _tally(posts[:1], project, tags)
    everyones = _tally(posts, project, tags) if posts[1:] else own
    bad = _bad(own)
    if bad is None or bad.lead(BAD) < IMPLIED:
        bad = _bad(everyones)
    good = _good([tally for tally in everyones if not (bad and tally.ref.is_same_as(bad.ref))], bad)
    if bad and not good:
        # A report names an older version to compare with it, in more ways than any list of words could hold.
        older = [one for one in own if one.ref.is_older_than(bad.ref) and one.lead(BAD) < IMPLIED]
        if len(older) == 1:
            return replace(older[0].best(0), is_guess=True), bad.best(BAD)
    return good.best(GOOD) if good else None, bad.best(BAD) if bad else None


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
    if failing := [tally for tally in tallies if tally.lead(BAD) >= LOGGED * COMMENT_WEIGHT]:
        return max(failing, key=lambda tally: tally.lead(BAD))
    # A report of a bug that blames no version in so many words means the newest that it names.
    others = [tally for tally in tallies if tally.lead(GOOD) <= 0]
    return next(
        (one for one in others if all(other is one or other.ref.is_older_than(one.ref) for other in others)), None
    )


def _good(tallies: Sequence[Tally], bad: Tally | None) -> Tally | None:
    """The newest that is said to work. One that is newer than `bad` has the fix, and is no end of the range."""
    working = [tally for tally in tallies if tally.lead(GOOD) > 0 and not (bad and bad.ref.is_older_than(tally.ref))]
    best = max(working, key=lambda tally: tally.lead(GOOD), default=None)
    for tally in working:
        if best and best.ref.is_older_than(tally.ref) and tally.lead(GOOD) > LOGGED:
            best = tally
    return best
