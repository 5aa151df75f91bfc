"""A GPU that the good end used and a run does not, by the engine's log and by the driver."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from bisector.capture import Capture
from bisector.engines.recipes import FELL_BACK
from bisector.oracles.base import fingerprint, generated, showing
from bisector.oracles.detector import Detector, Gravity, Symptom, commonest
from bisector.oracles.records import Endpoints, Judgement
from bisector.output.terminal import render

FEWER_LAYERS = 0.2  # a share of the model. An engine that reckons its memory anew may move a layer or two
SEEN_BY_THE_DRIVER = 1.0  # seconds; a briefer run may come and go between two samples

_GPU = r"(?:cuda|gpu|rocm|hip|vulkan|metal|mps|sycl|xpu|opencl|musa|tensorrt)"
_WORTH_READING = re.compile(rf"{_GPU}|cpu|offload")
_NAMED = (
    r"(?:\b(?:device(?:_config|_type|_map)?|backend|library|platform|provider|runner|accelerator)s?"
    r"(?: set to use| selected| is)?[ \t]*[:= ][ \t\['\"]*|\b(?:using|running on|loaded (?:on|to|onto)) (?:the )?)"
)
_NO_GPU = re.compile(
    rf"{FELL_BACK.lower()}|no (?:usable |compatible )?gpus? (?:found|were discovered|detected|available)"
    rf"|failed to (?:initiali[sz]e|create) {_GPU}|(?:no|found 0) {_GPU}(?:-capable)? devices?"
    r"|not compiled with gpu offload|vulkan: (?:error: )?no devices|\bllvmpipe\b"
)
_BUFFER = re.compile(r"\b(?P<place>\w+?)\d* model buffer size|load_tensors: +(?P<place2>\w+?)\d* buffer size")
_LAYERS = re.compile(
    r"offload(?:ed|ing) (\d+) ?(?:/|of) ?(\d+) layers|layers\.model=(?P<all>\d+) layers\.offload=(?P<some>\d+)"
)
_FALLS_BACK = re.compile(rf"(?:fall(?:ing|s)? ?back|defaulting) (?:to|on) (?:the )?cpu|{_GPU} is not available")
_ON_GPU = re.compile(rf"{_NAMED}{_GPU}|found [1-9]\d* {_GPU} devices|100% gpu")
_ON_CPU = re.compile(rf"{_NAMED}cpu|100% cpu")


class Use(NamedTuple):
    share: float  # of the model that is on a GPU
    line: str  # that says so

    def __str__(self) -> str:
        return f"GPU, for {self.share:.0%} of the layers" if 0 < self.share < 1 else "GPU" if self.share else "CPU"


def use_of(capture: Capture) -> Use | None:
    by_the_driver = Use(1, f"The driver lists {capture.gpu_memory:,} bytes of its own") if capture.gpu_memory else None
    return _in_the_log(capture.log) or by_the_driver


@lru_cache(maxsize=64)
def _in_the_log(log: str) -> Use | None:
    """The surest signs come first: llama.cpp says that it has offloaded layers even when it has no GPU for them."""
    lines = {low: line.strip() for line in render(log).split("\n") if _WORTH_READING.search(low := line[:400].lower())}

    def matches(pattern: re.Pattern[str]) -> list[re.Match[str]]:
        return list(filter(None, map(pattern.search, lines)))

    buffers, layers = matches(_BUFFER), matches(_LAYERS)
    if buffers and not any(re.match(rf"{_GPU}(?!_host)|mtl", one["place"] or one["place2"]) for one in buffers):
        return Use(0, lines[buffers[0].string])
    if not buffers and (none := matches(_NO_GPU)):
        return Use(0, lines[none[0].string])
    if layers:
        some, whole = int(layers[-1][1] or layers[-1]["some"]), int(layers[-1][2] or layers[-1]["all"])
        return Use(min(1, some / max(1, whole)), lines[layers[-1].string])
    signs = ((1, buffers), (0, matches(_FALLS_BACK)), (1, matches(_ON_GPU)), (0, matches(_ON_CPU)))
    return next((Use(share, lines[found[0].string]) for share, found in signs if found), None)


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
