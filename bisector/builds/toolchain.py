"""The compilers on this machine: what identifies them, and ccache in front of them."""

import contextlib
import functools
import os
import platform
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from bisector.builds.variables import TOOLCHAIN
from bisector.digest import digest

COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc")
TOOLS = (*COMPILERS, "hipcc", "ld", "make", "cmake", "ninja", "rustc", "go", "python3", "python")
NO_CCACHE = (
    "ccache is not installed, so every candidate is compiled from nothing and takes as long as the first. With it, "
    "the others take a fraction of that: `sudo apt install ccache`."
)
# Version managers keep one launcher on PATH, and the choice behind it here.
MANAGERS = {"RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv"}
CHOICES = ("settings.toml", "update-hashes", "toolchains", "version")


def manager_homes() -> dict[str, str]:
    """Where rustup and pyenv are, which they could not tell from a candidate's own HOME."""
    homes = {name: os.environ.get(name) or str(Path.home() / folder) for name, folder in MANAGERS.items()}
    return {name: folder for name, folder in homes.items() if os.path.isdir(folder)}


def fingerprint(env: Mapping[str, str]) -> object:
    """Changes when a build's tools, their settings or the processor do."""
    chosen = [word for name in ("CC", "CXX", "CUDACXX") for word in env.get(name, "").split()]
    paths = [shutil.which(tool, path=env.get("PATH")) for tool in (*TOOLS, *chosen)]
    paths += [f"{folder}/{name}" for folder in manager_homes().values() for name in CHOICES]
    stamps = []
    for path in filter(None, paths):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            stamps.append((path, status.st_size, status.st_mtime_ns))
    return stamps, {name: value for name, value in env.items() if TOOLCHAIN.fullmatch(name)}, _processor()


@functools.cache
def _processor() -> str:
    """Engines build with -march=native."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), platform.machine())
    return platform.machine()


def would_miss_ccache(list_files: Callable[[], Iterable[str]]) -> bool:
    """Whether this machine lacks ccache, and a tree with these files has something for it to cache."""
    return not shutil.which("ccache") and any(name.endswith((".c", ".cc", ".cpp", ".cu")) for name in list_files())


def ccache_variables(folder: Path, cache: Path, path: str) -> dict[str, str]:
    """Send CMake's compiles through ccache by its launchers, and Make's by links at the front of PATH."""
    if not (ccache := shutil.which("ccache", path=path)):
        return {}
    found = {name: place for name in COMPILERS if (place := shutil.which(name, path=path))}
    links = folder / digest(ccache, sorted(found))
    links.mkdir(parents=True, exist_ok=True)
    for name in found:
        with contextlib.suppress(FileExistsError):
            (links / name).symlink_to(ccache)
    variables = {
        "PATH": f"{links}{os.pathsep}{path}",
        "CCACHE_DIR": str(cache / "ccache"),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_NODIRECT": "1",  # but see `direct_mode`
        **{f"CMAKE_{language}_COMPILER_LAUNCHER": ccache for language in ("C", "CXX", "CUDA", "HIP")},
    }
    if nvcc := found.get("nvcc"):
        # Builds look for the toolkit beside `nvcc`, and would find only our link.
        toolkit = str(Path(nvcc).resolve().parent.parent)
        variables |= {"CUDACXX": nvcc, "CUDA_HOME": toolkit, "CUDA_PATH": toolkit, "CUDAToolkit_ROOT": toolkit}
    return variables


def direct_mode(env: Mapping[str, str], shape: object) -> dict[str, str]:
    """`env` with ccache's direct mode on, among trees of one `shape`: the names of their files.

    Direct mode skips the preprocessor, and so returns a stale object when a new header shadows an old one. ccache
    hashes OBJCPLUS_INCLUDE_PATH for direct hits alone, so a tree of another shape still gets preprocessed hits.
    """
    folders = [*filter(None, [env.get("OBJCPLUS_INCLUDE_PATH")]), f"/nonexistent/{digest(shape)}"]
    kept = {name: value for name, value in env.items() if name != "CCACHE_NODIRECT"}
    return kept | {"OBJCPLUS_INCLUDE_PATH": os.pathsep.join(folders)}
