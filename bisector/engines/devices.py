"""An engine that finds no GPU carries on with the CPU, where a GPU's bug looks fixed. Such a run must not count."""

import re
from dataclasses import dataclass, replace

from bisector.capture import NOT_COUNTED, Capture
from bisector.output.devices import FELL_BACK, use_in_log

ALLOW_SOFTWARE = "BISECT_SOFTWARE_GPU"  # a job that sets this variable takes a driver that imitates a GPU for one
ANY_GPU = "gpu"
# What engines call the devices of each back end. ROCm passes for CUDA in torch, and did in llama.cpp.
NAMES = {"cuda": "cuda", "hip": "rocm|cuda", "metal": "metal|mtl|mps", "sycl": "sycl|xpu|oneapi", "vulkan": "vulkan"}
FOUND = (
    r"(?im)found [1-9]\d* (?:{0}) devices|^ *(?:{0})(?:\d+|(?<=metal)): |using device (?:{0})"
    r"|\b(?:{0})\d*(?:_\w+)? (?:model |KV )?buffer size|\b(?:library|device|device_config)=['\"]?(?:{0})\b"
    r"|ggml_(?:{0})\w*: (?:0 =|using|picking|allocating)"
)
SOFTWARE = re.compile(r"(?i:vulkan).*\b(llvmpipe|SwiftShader)|(?=Device type is CPU)")
NO_DRIVER = re.compile(r"\b(lib(?:cuda|vulkan|amdhip64|ze_loader)\.so[.\d]*): cannot open shared object")
LISTED = "Available devices:"


@dataclass(frozen=True)
class DeviceNeed:
    """A run counts only with evidence of this device, or if it fails before it could give any."""

    engine: str
    backend: str = ANY_GPU
    listing: str = ""  # a script that prints the devices which the engine finds
    may_idle: bool = False  # the job itself says how much to offload, which may be nothing
    may_be_silent: bool = False  # the job's own script starts the engine, and may keep its log from us
    software: bool = False

    def refusal(self, listed: str) -> Capture | None:
        """Where the list of devices settles it, which spares a run on the CPU. A job's own script may find more."""
        checked = self.check(unrun := Capture(exit_code=1), listed)
        return None if checked is unrun or self.may_be_silent else checked

    def check(self, capture: Capture, listed: str) -> Capture:
        said, kind = f"{listed}\n{capture.log}", "GPU" if self.backend == ANY_GPU else f"{self.backend} device"
        names = NAMES.get(self.backend) or "|".join(NAMES.values())
        use = use_in_log(capture.log)
        by_the_driver = capture.gpu_memory and (self.backend in ("cuda", ANY_GPU) or not use)
        found = by_the_driver or re.search(FOUND.format(names), said)
        if not found and (missing := NO_DRIVER.search(said)):
            return not_counted(capture, f"{self.engine} needs {missing[1]}, so this machine lacks the GPU's driver")
        if not self.software and (imitation := SOFTWARE.search(said)):
            reason = f"{self.engine}'s {kind} is {imitation[1] or 'software'}, which only imitates a GPU"
            return not_counted(capture, f"{reason} (set {ALLOW_SOFTWARE} in `env` to allow that), {FELL_BACK}")
        if not found and use and use.share:
            return not_counted(capture, f"{self.engine} used another device than a {kind}: {use.line[:200]}")
        if not found and (use or LISTED in listed):
            return not_counted(capture, f"{self.engine} found no {kind}, {FELL_BACK}")
        if use and not (use.share or self.may_idle) and re.search("buffer size|offload", use.line):
            return not_counted(capture, f"{self.engine} left its {kind} idle ({use.line[:200]}), {FELL_BACK}")
        if not (found or capture.failed or self.may_be_silent):
            return not_counted(capture, f"nothing shows that {self.engine} used a {kind}. Do not turn its log off")
        return capture


def not_counted(capture: Capture, reason: str) -> Capture:
    stderr = f"{capture.stderr}\n{NOT_COUNTED}{reason}".lstrip()
    return replace(capture, exit_code=125, signal=None, timed_out=False, server_error=None, stderr=stderr)
