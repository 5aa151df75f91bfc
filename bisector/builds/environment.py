"""The variables and the HOME that a script starts with."""

import contextlib
import os
import re
import site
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
    r"(BISECTOR|BISECT)_\w+|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX)|CARGO_TARGET_DIR|XDG_CACHE_HOME"
    r"|UV_PROJECT_ENVIRONMENT|OLDPWD"
)
# These hold compiled kernels, which another commit must not pick up.
COMPILED_AT_HOME = {".cache", ".triton", ".nv", ".cupy", ".tvm", ".ccache", ".deep_gemm", ".tilelang"}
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


def link_home(slot: Path) -> None:
    """Make a candidate's HOME look like the caller's, but for the caches of compiled code."""
    real = Path.home()
    links = {name: real / name for name in (os.listdir(real) if real.is_dir() else ()) if name not in COMPILED_AT_HOME}
    caches = Path(os.environ.get("XDG_CACHE_HOME") or real / ".cache")
    links |= {f".cache/{name}": caches / name for name in DOWNLOADS if (caches / name).is_dir()}
    home = make_inside(slot, "home")
    present = set(os.listdir(home))
    for name in links.keys() - present:
        folder, _, last = name.rpartition("/")
        with contextlib.suppress(FileExistsError):
            (make_inside(home, folder) / last).symlink_to(links[name])
