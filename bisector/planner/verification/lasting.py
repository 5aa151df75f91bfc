"""Does the change last from the suspect to the new end? If it was healed on the way, a later change is to blame."""

from collections.abc import Iterator, Sequence

from bisector.planner.paths import fill, longest_path, merges_that_bring_in, stretches
from bisector.planner.records import Conclusion
from bisector.planner.scope import Scope
from bisector.planner.verification.checks import Checks, want
from bisector.planner.verification.records import Attempt, Batch

# No untested stretch is longer than a sixteenth of the range, or a quarter of what follows if each needs a build.
PARTS_OF_THE_RANGE, PARTS_OF_WHAT_FOLLOWS = 16, 4
# A node that behaves as expected agrees with all the other evidence, so less is asked of it than of one that does not.
AS_EXPECTED = 0.9
RUNS_READ = 3  # of each node, to see how it fails


def lasts(checks: Checks, found: Conclusion, also: Sequence[int] = ()) -> Attempt:
    """Tests `also` too. A check that fails holds the one node at which the change is gone."""
    graph, suspect = checks.graph, found.boundary[0]
    path = longest_path(graph, suspect, graph.new)
    nodes = {*also, *merges_that_bring_in(graph, suspect), *(node for node in checks.tallies if node in path)}
    changed, untestable = list[int](), list[int]()
    for node in sorted(nodes - {suspect, graph.new}):
        if (verdict := _is_changed(checks, found, node, expected=True)) is False:
            return _check(checks, suspect, [node], passed=False)
        (untestable if verdict is None else changed).append(node)

    between = stretches(path, changed)
    if checks.log.ready_made:
        longest = Scope.of(graph).size // PARTS_OF_THE_RANGE
    else:
        longest = (len(path) - 1) // PARTS_OF_WHAT_FOLLOWS
    wanted = [node for stretch in between for node in fill(path, stretch, longest, untestable)]
    if wanted := wanted or list(_where_the_failure_changes(checks, path, between, untestable)):
        want(checks.log, *(Batch((checks.build(node),), 1, "verify") for node in wanted[: checks.state.slots]))
    return _check(checks, suspect, changed, passed=True, untested=max(stop - start - 1 for start, stop in between))


def scatters(checks: Checks, found: Conclusion, sampled: int) -> bool:
    """Whether nodes that were picked without regard to the change lie on the wrong side of it. One may be chance."""
    graph, suspect, scope = checks.graph, found.boundary[0], Scope.of(checks.graph)
    path = longest_path(graph, (*graph.bases, *graph.old)[0], graph.new)
    nodes = {path[len(path) * part // (sampled + 1)] for part in range(1, sampled + 1)} if path else set()
    holds = {node: scope.contains(node, suspect) for node in sorted(nodes - {*found.boundary, *checks.marked})}
    return sum(_is_changed(checks, found, node, expected=held) is (not held) for node, held in holds.items()) > 1


def _is_changed(checks: Checks, found: Conclusion, node: int, *, expected: bool) -> bool | None:
    verdict = checks.is_changed(found, checks.build(node), AS_EXPECTED)
    if verdict is (not expected) and checks.is_changed(found, checks.build(node), checks.state.confidence) != verdict:
        return expected
    return verdict


def _where_the_failure_changes(
    checks: Checks, path: Sequence[int], between: Sequence[tuple[int, int]], untestable: Sequence[int]
) -> Iterator[int]:
    """If the new end fails in another way, the suspect's way ends somewhere: in a rewording, or in a cure."""

    def ways(node: int) -> set[str | None]:
        return set(map(checks.log.failure, [run for run in checks.runs[node] if run.verdict == "bad"][:RUNS_READ]))

    def differs(node: int) -> bool:
        return bool(first and (own := ways(node)) and first.isdisjoint(own))

    first = ways(path[0])
    if differs(path[-1]):
        start, stop = next(stretch for stretch in between if differs(path[stretch[1]]))
        yield from fill(path, (start, stop), (stop - start - 1) // 2, untestable)


def _check(checks: Checks, suspect: int, nodes: Sequence[int], *, passed: bool, untested: int = 0) -> Attempt:
    runs = {node: checks.runs[node] for node in nodes if node not in checks.marked}
    marked = tuple(node for node in nodes if node in checks.marked)
    return Attempt("lasts", suspect, passed, runs, checks.undone, marked, untested)
