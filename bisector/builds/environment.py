"""The variables and the HOME that a script starts with."""

import contextlib
import os
import re
import site
from collections.abc import Mapping
from pathlib import Path

from bisector.builds.toolchain import manager_homes
from bisector.builds.variables import TOOLCHAIN
from bisector.execution.context import Job
from bisector.execution.folders import make_inside
from bisector.execution.settings import RunSettings

# What a service's scripts get of the worker's environment, besides the toolchain's settings.
HARMLESS = re.compile(
    r"LANG|LANGUAGE|LC_\w+|TZ|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_SSL_CAINFO|PIP_CERT"
    r"|(?i:(https?|no)_proxy)|(OMP|MKL|OPENBLAS)_NUM_THREADS|MAX_JOBS|NVIDIA_DRIVER_CAPABILITIES"
)
SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|USERNAME|AUTH|_KEY", re.IGNORECASE)
SECRET_VALUE = re.compile(r"://[^/\s]*@")
# Would tie a candidate to the caller's checkout, build folder or per-user caches.
NEVER = re.compile(
    r"(BISECTOR|BISECT)_\w+|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX)|CARGO_(BUILD_)?TARGET_DIR|XDG_CACHE_HOME"
    r"|UV_PROJECT_ENVIRONMENT|OLDPWD"
)
# These hold compiled kernels, which another commit must not pick up.
COMPILED_AT_HOME = {".cache", ".triton", ".nv", ".cupy", ".tvm", ".ccache", ".deep_gemm", ".tilelang"}
CACHE_NAME = re.compile(r"cache(?!.*\.)|kernels|jit|extensions?_dir", re.IGNORECASE)  # of a variable or a folder
HOLDS_DOWNLOADS = re.compile(
    r"HF_|HUGGING|TRANSFORMERS|LLAMA|MODEL|WEIGHT|DATA|TOKEN|CRED|KRB|GOMOD|npm|yarn|PIP_|UV_|CONDA", re.I
)
# What a clean build is kept from, even if the job's own `env` names it.
COMPILER_CACHE = re.compile(r"(TRITON|TORCH\w*|CUDA|CUPY|NUMBA|VLLM|FLASHINFER|DG_JIT|GO|XDG_|PYTHONPY)\w*")
NO_COMPILER_CACHE = {"CCACHE_DISABLE": "1", "SCCACHE_RECACHE": "1"}
MOST_LINKS = 100  # for one of the caller's hidden folders; a larger one is linked whole
DOWNLOADS = ("huggingface", "llama.cpp", "modelscope", "lm-studio", "whisper", "ms-playwright", "torch/hub")


def ambient(job: Job, settings: RunSettings) -> dict[str, str]:
    """What scripts get of this process's environment."""
    whole = job.inherit_env and not job.sandbox
    env = {"PATH": os.defpath, **({} if whole else {"LANG": "C.UTF-8"}), **manager_homes()}
    passed = () if job.spec.untrusted else settings.pass_env
    for name, value in os.environ.items():
        known = HARMLESS.fullmatch(name) or TOOLCHAIN.fullmatch(name)
        safe = known and not SECRET_NAME.search(name) and not SECRET_VALUE.search(value)
        if (whole or safe or name in passed) and not NEVER.fullmatch(name):
            env[name] = value
    if job.inherit_env and job.sandbox:
        env["PYTHONUSERBASE"] = site.getuserbase()  # the caller's `pip install --user`, which HOME no longer leads to
    return env


def cache_variables(job: Job, cache: Path) -> dict[str, str]:
    variables = {"UV_CACHE_DIR": str(cache / "uv"), "PIP_CACHE_DIR": str(cache / "pip")}
    if job.sandbox or not job.inherit_env:  # otherwise the caller's own are there, with their settings
        folders = {"CARGO_HOME": "cargo", "GOMODCACHE": "go", "UV_PYTHON_INSTALL_DIR": "pythons"}
        variables |= {name: str(cache / folder) for name, folder in folders.items()}
    return variables


def own_caches(env: Mapping[str, str], home: Path) -> dict[str, str]:
    """For each variable that names a folder of compiled things, such as TRITON_CACHE_DIR, one in this `home`."""
    names = [name for name, value in env.items() if CACHE_NAME.search(name) and value.startswith("/")]
    ours = ("CCACHE_", "SCCACHE_")  # those tell by content what they may reuse
    return {
        name: str(home / ".cache" / name)
        for name in names
        if not (HOLDS_DOWNLOADS.search(name) or name.startswith(ours))
    }


def home_links() -> dict[str, Path]:
    """What makes a candidate's HOME look like the caller's, but for the caches of compiled code.

    A program's own folder, such as ~/.engine, is made anew with a link for each entry, so that what it adds stays here.
    """
    real, links = Path.home(), dict[str, Path]()
    for name in set(_entries(real)) - COMPILED_AT_HOME:
        hidden = name.startswith(".") and os.path.isdir(real / name)
        inside = _entries(real / name) if hidden else []
        if hidden and len(inside) <= MOST_LINKS:
            links |= {f"{name}/{one}": real / name / one for one in inside}
        else:
            links[name] = real / name
    links = {
        name: path
        for name, path in links.items()
        if not (name.startswith(".") and CACHE_NAME.search(name[1:].replace("/.", "/")) and path.is_dir())
    }
    caches = Path(os.environ.get("XDG_CACHE_HOME") or real / ".cache")
    return links | {f".cache/{name}": caches / name for name in DOWNLOADS if (caches / name).is_dir()}


def link_home(slot: Path, links: Mapping[str, Path]) -> None:
    for name, path in links.items():
        if not os.path.lexists(f"{slot}/home/{name}"):
            folder, _, last = f"home/{name}".rpartition("/")
            (make_inside(slot, folder) / last).symlink_to(path)


def _entries(folder: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return os.listdir(folder)
    return []
