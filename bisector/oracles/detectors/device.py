"""A GPU that the good end used and a run does not, by the engine's log and by the driver."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bisector.capture import Capture
from bisector.oracles.base import fingerprint, generated, showing
from bisector.oracles.detector import Detector, Gravity, Symptom, commonest
from bisector.oracles.records import Endpoints, Judgement
from bisector.output.devices import FELL_BACK, Use, use_of

FEWER_LAYERS = 0.2  # a share of the model. An engine that reckons its memory anew may move a layer or two
SEEN_BY_THE_DRIVER = 1.0  # seconds; a briefer run may come and go between two samples


class LeftTheGpu(Symptom):
    name = kind = "device"
    words = "no longer uses the GPU"

    def __init__(self, good: Capture, usual: Use, bad: Sequence[Capture], least: float) -> None:
        self.usual, self.driver_tells = usual, bool(good.gpu_memory)
        lowest = min((use.share for use in map(self._use, bad) if use), default=0)
        # Halfway, so that a smaller change on the way is stepped over.
        self.least = max(least, (usual.share - lowest) / 2) if lowest else usual.share / 2
        if lowest:
            self.words = f"puts only {lowest:.0%} of the layers on the GPU, in place of {usual.share:.0%}"
        self.key = fingerprint(self.kind, usual.share, self.least, self.driver_tells)

    def judge(self, capture: Capture) -> Judgement:
        """A recipe skips a run that finds no GPU, as a GPU's bug would look fixed there. Here it is the bug."""
        if FELL_BACK in capture.stderr[-len(FELL_BACK) - 1 :]:
            return showing("bad", "It found no GPU, and fell back to the CPU.", capture.stderr.rpartition("\n")[2])
        return super().judge(capture)

    def observe(self, capture: Capture) -> Judgement:
        if not (use := self._use(capture)):
            return showing("untestable", "It does not say which device it used.", generated(capture))
        reason = f"It used the {use}, and the good ref the {self.usual}."
        judgement = showing("good", reason, use.line)
        is_bad = self.usual.share - use.share > self.least
        return replace(judgement, verdict="bad", span=(0, len(use.line))) if is_bad else judgement

    def _use(self, capture: Capture) -> Use | None:
        if self.driver_tells and not capture.gpu_memory and capture.memory and capture.seconds > SEEN_BY_THE_DRIVER:
            return Use(0, "The driver lists none of its processes")
        return use_of(capture)


def learn(endpoints: Endpoints) -> Iterator[Symptom]:
    for good in endpoints.clean("good")[:1]:
        if (usual := use_of(good)) and usual.share:
            yield LeftTheGpu(good, usual, endpoints.bad[:1], 0 if endpoints.keen else FEWER_LAYERS)


def show(runs: Sequence[Capture]) -> dict[str, str]:
    return {"Device": commonest(str(use) for use in map(use_of, runs[:3]) if use)}


DETECTOR = Detector("device", Gravity.DEVICE, learn, show)
