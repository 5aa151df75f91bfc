"""Which device a run computed on, by the engine's log and by the driver."""

import re
from functools import lru_cache
from typing import NamedTuple

from bisector.capture import Capture
from bisector.output.terminal import render

FELL_BACK = "so the run fell back to the CPU"  # ends what a recipe says of such a run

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
    return use_in_log(capture.log) or by_the_driver


@lru_cache(maxsize=64)
def use_in_log(log: str) -> Use | None:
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
