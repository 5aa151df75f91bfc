"""What kind of machine this is, as far as that decides which download can run on it."""

import os
import platform

from bisector.gpus import driver_cuda_version
from bisector.spec import JobSpec

CUDA_VERSION = "CONDA_OVERRIDE_CUDA"  # conda's name for it, which serves for every engine


def is_mac() -> bool:
    return platform.system() == "Darwin"


def is_arm() -> bool:
    return platform.machine() in ("arm64", "aarch64")


def stated_cuda(spec: JobSpec) -> str | None:
    return spec.env.get(CUDA_VERSION) or os.environ.get(CUDA_VERSION)


def has_cuda_12(spec: JobSpec) -> bool:
    """Whether the driver is too old for what was built with CUDA 13."""
    return (stated_cuda(spec) or driver_cuda_version() or "").partition(".")[0] == "12"
