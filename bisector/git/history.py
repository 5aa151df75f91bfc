"""Questions about a mirror's history. Every commit argument is a full SHA."""

import re
from collections.abc import Sequence

from bisector.access import parse_address
from bisector.documents import Culprit
from bisector.git.command import GitError, readable
from bisector.git.mirror import Mirror

MAX_DIFF = 60_000  # characters kept in a result
MAX_DIFF_LINES = 50_000  # a larger diff is not even read
FORGES = {"github.com": "commit", "gitlab.com": "-/commit", "codeberg.org": "commit", "bitbucket.org": "commits"}
COMPARISONS = {"github.com": "compare", "gitlab.com": "-/compare", "codeberg.org": "compare"}


def merge_bases(mirror: Mirror, one: str, *others: str) -> list[str]:
    try:
        return mirror.git("merge-base", "--all", one, *others).split()
    except GitError as error:
        if error.status != 1:
            raise
        return []


def commits_between(mirror: Mirror, old: Sequence[str], new: str, first_parent: bool, limit: int) -> list[list[str]]:
    """Each commit followed by its parents, parents before children."""
    options = ["--topo-order", "--parents", f"--max-count={limit}", *(["--first-parent"] if first_parent else [])]
    rows = [line.split() for line in mirror.git("rev-list", *options, new, "--not", *old, "--").splitlines()]
    return [row[:2] if first_parent else row for row in reversed(rows)]


def touching(mirror: Mirror, old: Sequence[str], new: str, first_parent: bool, pathspecs: Sequence[str]) -> set[str]:
    options = ["--first-parent"] if first_parent else ["--full-history", "--no-merges"]
    return set(mirror.git("rev-list", *options, new, "--not", *old, "--", *pathspecs).split())


def first_parent_line(mirror: Mirror, tip: str, limit: int) -> list[tuple[str, list[str]]]:
    """From `tip` backwards, each commit with its tags."""
    options = ["--first-parent", f"--max-count={limit}", "--format=%H %D", "--decorate-refs=refs/tags/"]
    lines = mirror.git("log", *options, tip, "--").split("\n")
    return [(line.split()[0], re.findall(r"tag: ([^,]+)", line)) for line in lines if line]


def tags(mirror: Mirror, *filters: str) -> list[str]:
    return readable(mirror.git("for-each-ref", *filters, "--format=%(refname:lstrip=2)", "refs/tags")).split()


def expand(mirror: Mirror, prefixes: Sequence[str]) -> dict[str, str]:
    """The full SHA for each of these short ones that names a commit."""
    asked = "".join(f"{prefix}^{{commit}} {prefix}\n" for prefix in prefixes)
    rows = mirror.git("cat-file", "--batch-check=%(objectname) %(rest)", input=asked).splitlines()
    return {row[1]: row[0] for row in map(str.split, rows) if row[1] not in ("missing", "ambiguous")}


def leading_to(mirror: Mirror, tips: Sequence[str]) -> list[str]:
    """The ancestors of `tips`, oldest first: along first parents, if one such line holds them all."""
    line = mirror.git("rev-list", "--reverse", "--topo-order", "--first-parent", *tips, "--").split()
    if line == mirror.git("rev-list", "--reverse", "--first-parent", line[-1], "--").split():
        return line
    return mirror.git("rev-list", "--reverse", "--topo-order", *tips, "--").split()


def fork_point(mirror: Mirror, line: Sequence[str], sha: str) -> str | None:
    """The last commit of `line`, which is oldest first, that is an ancestor of `sha`."""
    ancestors = set(mirror.git("rev-list", sha, "--").split())
    return next((commit for commit in reversed(line) if commit in ancestors), None)


def describe(mirror: Mirror, shas: Sequence[str]) -> list[Culprit]:
    if not shas:
        return []
    log = mirror.git("log", "--no-walk=unsorted", "-z", "--format=%H%n%an%n%cI%n%s", *shas, "--")
    link = _page(mirror, FORGES)
    rows = [readable(record).split("\n", 3) for record in log.split("\0") if record]
    return [
        Culprit(id=sha, title=title[:500], author=author[:200], date=date, url=link and link + sha)
        for sha, author, date, title in rows
    ]


def comparison_url(mirror: Mirror, old: str, new: str) -> str | None:
    link = _page(mirror, COMPARISONS)
    return link and f"{link}{old}...{new}"


def _page(mirror: Mirror, pages: dict[str, str]) -> str | None:
    address = parse_address("repo", mirror.origins()[-1])
    page = pages.get(address.host)
    return f"https://{address.host}/{address.path.strip('/').removesuffix('.git')}/{page}/" if page else None


def changes(mirror: Mirror, sha: str) -> tuple[str, str]:
    """The diffstat and the diff, against the first parent."""
    show = ["show", "--format=", "--diff-merges=first-parent", "--no-ext-diff", "--no-textconv"]
    try:
        stat = readable(mirror.git(*show, "--stat=100,60,30", sha, "--")).strip("\n")
        size = sum(map(int, re.findall(r"(\d+) (?:insertion|deletion)", stat.rpartition("\n")[2])))
        diff = readable(mirror.git(*show, sha, "--")) if size <= MAX_DIFF_LINES else ""
    except GitError:
        return "", ""  # a partial copy may lack the files; the answer stands without them
    return stat, diff if len(diff) <= MAX_DIFF else diff[:MAX_DIFF].rpartition("\n")[0] + "\n[cut short]\n"


def read_file(mirror: Mirror, sha: str, path: str) -> str | None:
    try:
        return mirror.git("cat-file", "blob", f"{sha}:{path}")
    except GitError:
        return None


def list_files(mirror: Mirror, sha: str) -> list[str]:
    return mirror.git("ls-tree", "-r", "-z", "--name-only", sha).split("\0")[:-1]


def changed_entries(mirror: Mirror, old: str, new: str) -> list[tuple[str, bool, str, str]]:
    """For each path that both commits have and that differs: whether it is a submodule, and its two object ids."""
    fields = mirror.git("diff-tree", "-r", "-z", "--diff-filter=M", old, new).split("\0")
    rows = [(path, entry.split()) for entry, path in zip(fields[::2], fields[1::2], strict=False)]
    return [(path, entry[1] == "160000", entry[2], entry[3]) for path, entry in rows]
