"""Where llama.cpp's builds are published for this machine, and the stretches in which they are not."""

import re
from typing import Any

from bisector.engines.host import is_arm, is_mac
from bisector.spec import JobSpec

REPO = "https://github.com/ggml-org/llama.cpp"
IMAGE, OLD_IMAGE = "ghcr.io/ggml-org/llama.cpp", "ghcr.io/ggerganov/llama.cpp"
IMAGES = {"cuda": "cuda", "hip": "rocm", "sycl": "intel"}  # the archives for the last two need a toolkit installed
NEW_IMAGE_FROM = 4722
CUDA_ARCHIVES_FROM = 11146  # they began a little earlier; this is the first release known to have them
FIRST_ARCHIVE = {"cpu": 2699, "vulkan": 4713}  # on Linux
NO_ROCM_IMAGES = range(4377, 7566)
BROKEN_ZIPS = range(4408, 4546)


def build_number(version: str | None) -> int | None:
    found = re.fullmatch(r"(?:.*-)?b?(\d+)", version or "")
    return int(found[1]) if found else None


def places(spec: JobSpec, backend: str, *, serves: bool) -> dict[str, Any]:
    """The fields of a spec that say where to look. Images are made once a day, so archives come first."""
    numbers = list(filter(None, map(build_number, (*spec.goods, spec.bad))))
    if _takes_images(numbers, backend):
        name = OLD_IMAGE if numbers and max(numbers) < NEW_IMAGE_FROM else IMAGE
        return {"image": f"{name}:{'server' if serves else 'light'}-{IMAGES[backend]}-{{version}}"}
    folder, names = f"{REPO}/releases/download/{{version}}", [f"llama-{{version}}-bin-{one}" for one in _kinds(backend)]
    if not names:
        return {}
    if backend != "cuda":
        return {"download": [f"{folder}/{name}.{suffix}" for name in names for suffix in ("tar.gz", "zip")]}
    return {
        "download": [f"{folder}/{name}.tar.gz" for name in names],
        "download_with": [f"{folder}/cudart-{name}.tar.gz" for name in names],
    }


def pointer(version: str) -> str | None:
    found = re.fullmatch(r"v?(\d+\.\d+\.\d+)", version)
    return f"{REPO}/releases/download/v{found[1]}/nightly-tag.txt" if found else None


def gap(spec: JobSpec, backend: str, version: str) -> str:
    if not (number := build_number(version)):
        return ""
    if not _takes_images(list(filter(None, map(build_number, (*spec.goods, spec.bad)))), backend):
        first = 0 if is_mac() else FIRST_ARCHIVE.get(backend, 0)
        return f"The {backend} archives for Linux begin at b{first}; to go further back, give `repo`." * (
            number < first
        )
    if backend == "hip" and number in NO_ROCM_IMAGES:
        return f"No ROCm image was made from b{NO_ROCM_IMAGES[0]} to b{NO_ROCM_IMAGES[-1]}."
    if number < NEW_IMAGE_FROM:
        return f"Images before about b{NEW_IMAGE_FROM} are named {OLD_IMAGE}, which is searched if both ends are older."
    return "Images are made once a day, so most builds have none."


def _takes_images(numbers: list[int], backend: str) -> bool:
    recent = backend == "cuda" and min(numbers, default=CUDA_ARCHIVES_FROM) >= CUDA_ARCHIVES_FROM
    return backend in IMAGES and not (recent or is_mac())


def _kinds(backend: str) -> list[str]:
    processor = "arm64" if is_arm() else "x64"
    if is_mac():
        return [f"macos-{processor}"] if backend in ("cpu", "metal") else []
    # Newer drivers run CUDA 12 too. A name with a * costs a request to GitHub's API, so the usual one is tried first.
    cuda = ["cuda-13.*-"] if is_arm() else ["cuda-12.8-", "cuda-12.*-"]
    return [f"ubuntu-{one}{processor}" for one in {"cpu": [""], "vulkan": ["vulkan-"], "cuda": cuda}.get(backend, [])]
