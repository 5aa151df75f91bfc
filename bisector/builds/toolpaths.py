"""The folders that a sandbox must show for the tools on PATH to work."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from uv import find_uv_bin

from bisector.builds.toolchain import MANAGERS
from bisector.engines.servers import CLIENT_PATHS

PREFIX_PARTS = ("lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "nvvm", "targets")
ROOTS = ("CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "VULKAN_SDK", "CONDA_PREFIX", *MANAGERS)
SEARCHED = ("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "PKG_CONFIG_PATH")
CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")


def tool_paths(env: Mapping[str, str]) -> list[Path]:
    """`env` must be the worker's own: a job that could add to it could read any folder."""
    paths = [*CLIENT_PATHS, Path(find_uv_bin()).resolve(), *_installation(Path(sys.base_prefix) / "bin")]
    for folder in _folders(env["PATH"]):
        paths += _installation(folder)
        if os.path.islink(python := folder / "python3"):  # a virtual environment's interpreter lies elsewhere
            paths += _installation(python.resolve().parent)
            paths += _installation((folder / python.readlink()).parent)
    for name in (*ROOTS, *SEARCHED, *CERTIFICATES):
        paths += _folders(env.get(name, ""))
    paths += [folder / "lib" for folder in _folders(env.get("PYTHONUSERBASE", ""))]
    private = (Path.home(), Path("/tmp"), Path("/etc"), Path("/run"), Path("/var/lib"))
    # Unlike Path's, the tests in os.path pass over a folder that is closed to us, such as root's after `su`.
    present = filter(os.path.exists, paths)
    return [path for path in present if not any(folder.is_relative_to(path) for folder in private)]


def _installation(folder: Path) -> list[Path]:
    """A `bin` folder and the parts of its prefix that programs need. Not all of it: ~/.cargo holds credentials."""
    prefix = folder.parent
    if folder.name != "bin" or prefix in (Path.home(), Path("/")):
        return [folder]
    personal = prefix == Path.home() / ".local"  # whose `share` holds keyrings and every application's data
    return [folder, *(prefix / part for part in (("lib", "share/uv", "pipx") if personal else PREFIX_PARTS))]


def _folders(value: str) -> list[Path]:
    return [Path(os.path.normpath(part)) for part in value.split(os.pathsep) if os.path.isabs(part)]
