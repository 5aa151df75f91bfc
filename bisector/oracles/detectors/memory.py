"""More memory, on the host or on GPUs: at its peak, or taken as a server goes on answering."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from statistics import median

from bisector.capture import Capture
from bisector.oracles.detector import Detector, Gravity, Quantity
from bisector.oracles.quantities import NOTICEABLE
from bisector.oracles.records import Endpoints

MB = 10**6
# Bytes. One more helper process takes less than the first, and the allocator's whims less than the second.
FLOOR, KEEN_FLOOR = 24 * MB, 4 * MB
KEEN_SHARE = 0.005  # unlike a time, a peak repeats closely from run to run and from build to build
KINDS = {"memory": "memory", "gpu_memory": "GPU memory"}


def learn(endpoints: Endpoints) -> Iterator[Quantity]:
    least, floor = (KEEN_SHARE, KEEN_FLOOR) if endpoints.keen else (NOTICEABLE, FLOOR)
    for field, what in KINDS.items():

        def more(was: float, now: float, what: str = what) -> str:
            return f"needs {size(now - was)} more {what}"

        yield Quantity(f"memory/{field}", f"the peak of its {what}", attrgetter(field), size, more, least, floor)
        # Beside a large model, a leak is a small part of the peak. But to take the same memory later is no leak.
        good, bad = (_typical(field, endpoints.clean(end)[:3]) for end in ("good", "bad"))
        if good and bad and bad - good > floor:
            name, growth = "its growth after the first reply", attrgetter(f"{field}_growth")
            yield Quantity(f"memory/{field}", name, growth, size, more, least, floor)


def size(count: float) -> str:
    return f"{count / MB / 1000:.2f} GB" if count >= 1000 * MB else f"{count / MB:.0f} MB"


def _typical(field: str, runs: Sequence[Capture]) -> float | None:
    values = [value for run in runs if not run.failed and (value := getattr(run, field)) is not None]
    return float(median(values)) if values else None


def show(runs: Sequence[Capture]) -> dict[str, str]:
    rows = {f"Peak {what}": field for field, what in KINDS.items()}
    rows |= {f"Growth of {what}": f"{field}_growth" for field, what in KINDS.items()}
    return {name: size(value) for name, field in rows.items() if (value := _typical(field, runs)) is not None}


DETECTOR = Detector("memory", Gravity.MEMORY, learn, show)
