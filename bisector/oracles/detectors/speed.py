"""A slower engine: to start, to its first token, by the token, for one prompt or all, or by its printed timings."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from statistics import median

from bisector.capture import Capture, Reply
from bisector.judges.assessment import quote
from bisector.oracles.base import generated
from bisector.oracles.detector import Detector, Gravity, Quantity
from bisector.oracles.quantities import NOTICEABLE, SCATTER
from bisector.oracles.records import Endpoints
from bisector.output.logs import is_prose
from bisector.output.timings import printed_timings
from bisector.planner.verification.measurements import usual

# Seconds. Starting a few more processes takes the first, and importing a few more modules the second.
FLOOR, START_FLOOR = 0.025, 0.15
KEEN_FLOOR = 0.1  # of those, for a job that asks about speed alone
PART_OF_A_RUN = 0.05  # a printed time that grows by less of the whole run is a detail
MOST_PROMPTS = 16  # timed one by one
RATE = "Tokens a second"

Read = Callable[[Capture], float | None]


def learn(endpoints: Endpoints) -> Iterator[Quantity]:
    good, bad = (endpoints.clean(end)[:3] for end in ("good", "bad"))
    if not (good and bad):
        return
    least, scale = (SCATTER, KEEN_FLOOR) if endpoints.keen else (NOTICEABLE, 1.0)
    # More text takes longer, and that is no slowdown. So time is reckoned for as much work as the good ref does.
    most = [max(work) for work in zip(*map(_work, good), strict=True)]

    def for_equal_work(read: Read, capture: Capture) -> float | None:
        ratios = (done / limit for done, limit in zip(_work(capture), most, strict=True) if limit)
        return value / max([1.0, *ratios]) if (value := read(capture)) else None

    # Sampled answers may be longer on the whole, though none is longer than the good ref's longest.
    was, now = (median(min(_work(run)[0], most[0]) for run in runs) for runs in (good, bad))
    longer = max(1.0, now / was) if was else 1.0

    def duration(name: str, read: Read, floor: float = FLOOR) -> Quantity:
        reckoned = partial(for_equal_work, read)
        return Quantity("speed", name, reckoned, seconds, slower, (1 + least) * longer - 1, floor * scale, drifts=True)

    def rate(name: str, read: Read) -> Quantity:
        return Quantity("speed", name, read, "{:.4g}".format, slower, least, sign=-1, drifts=True)

    def to_start(was: float, now: float) -> str:
        return f"{slower(was, now)} to start"

    yield Quantity("speed/start", "the start-up", _start, seconds, to_start, least, START_FLOOR * scale, drifts=True)
    yield duration("the time of the script", script_time)
    yield duration("the time of its replies", reply_time)
    yield duration("the time to the first token", _first_token)
    yield rate("the number of tokens a second", _tokens_a_second)
    prompts = list(dict.fromkeys(reply.prompt for reply in good[0].replies))
    for prompt in prompts[:MOST_PROMPTS] if len(prompts) > 1 else ():
        yield duration(f"the time for {quote(prompt)}", partial(reply_time, prompt=prompt))
    for label, is_rate in _printed(good[0]):
        name, read = f"the printed {label!r}", partial(_printed_figure, (label, is_rate))
        yield rate(name, read) if is_rate else duration(name, read, max(FLOOR, PART_OF_A_RUN * good[0].seconds))


def slower(was: float, now: float) -> str:
    ratio = max(was, now) / max(min(was, now), 1e-9)
    return f"is {ratio:.1f} times slower" if ratio >= 1.5 else f"is {ratio - 1:.0%} slower"


def seconds(value: float) -> str:
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s" if value < 100 else f"{value:.0f} s"


def _start(capture: Capture) -> float | None:
    return capture.start_seconds


def script_time(capture: Capture) -> float | None:
    """With replies, a run's own time also holds our prompts and the stopping of the server."""
    return capture.script_seconds if capture.replies or capture.start_seconds else capture.seconds


def reply_time(capture: Capture, prompt: str | None = None) -> float | None:
    return sum(reply.seconds or 0 for reply in capture.replies if prompt in (None, reply.prompt)) or None


def _first_token(capture: Capture) -> float | None:
    times = [reply.first_token_seconds for reply in capture.replies if reply.first_token_seconds]
    return sum(times) / len(times) if times else None


def _tokens_a_second(capture: Capture) -> float | None:
    """After the first token, so that it is the same for a short answer and a long one."""
    timed = [reply for reply in capture.replies if reply.first_token_seconds and (reply.completion_tokens or 0) > 1]
    spent = sum((reply.seconds or 0) - (reply.first_token_seconds or 0) for reply in timed)
    return sum((reply.completion_tokens or 0) - 1 for reply in timed) / spent if spent > FLOOR else None


def _work(capture: Capture) -> tuple[int, int]:
    """How much a run wrote, in characters, and how much it read, in tokens."""
    if capture.replies:
        return sum(map(_length, capture.replies)), sum(reply.prompt_tokens or 0 for reply in capture.replies)
    return len(text) if is_prose(text := generated(capture)) else 0, 0


def _length(reply: Reply) -> int:
    return len(reply.text) + len(reply.reasoning) + sum(len(call.arguments) for call in reply.tool_calls)


def _printed_figure(which: tuple[str, bool], capture: Capture) -> float | None:
    return _printed(capture).get(which)


@lru_cache(maxsize=128)
def _printed(capture: Capture) -> dict[tuple[str, bool], float]:
    """A server's replies are timed by us, and its log would only say the same with less care."""
    figures = defaultdict(list)
    for text in (capture.stdout, capture.stderr, capture.output or ""):
        for timing in printed_timings(text):
            figures[timing.label, timing.is_rate].append(timing.value)
    return {which: median(values) for which, values in figures.items() if median(values) > 0}


def show(runs: Sequence[Capture]) -> dict[str, str]:
    rows = {"Start-up": _start, "First token": _first_token, RATE: _tokens_a_second}
    cells = {}
    for name, read in (rows | {"Time of replies": reply_time, "Time of the script": script_time}).items():
        if values := [value for run in runs if not run.failed and (value := read(run))]:
            cells[name] = f"{usual(values):.4g}" if name == RATE else seconds(usual(values))
    return cells


DETECTOR = Detector("speed", Gravity.SPEED, learn, show)
