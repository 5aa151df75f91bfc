"""What a sandbox shows, as options for bubblewrap: an allow-list, since read-only is not hidden."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bisector.execution.devices import gpu_devices, graphics_devices
from bisector.execution.procfs import proc_options
from bisector.execution.settings import RunSettings

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# Not all of /etc: it holds password hashes, host keys and other services' settings.
ETC = (
    "alternatives ld.so.cache ld.so.conf ld.so.conf.d passwd group nsswitch.conf hosts resolv.conf localtime "
    "os-release debian_version services protocols mime.types ssl/certs ssl/openssl.cnf ssl/cert.pem "
    "ca-certificates pki/tls/certs pki/tls/cert.pem pki/ca-trust crypto-policies OpenCL vulkan glvnd nvcc.profile"
)
NETWORK_ETC = ("hosts", "resolv.conf")  # all that another system gets of ours
HARDWARE = ("/sys/devices/system", "/sys/kernel/mm")  # how engines count cores and memory nodes
GPU_HARDWARE = ("/sys/bus/pci", "/sys/class", "/sys/dev", "/sys/devices", "/sys/module")


@dataclass(frozen=True)
class SandboxPolicy:
    settings: RunSettings
    readable: Sequence[Path] = ()
    writable: Mapping[Path, Path] = field(default_factory=dict)  # the path inside -> the folder on the host
    hidden: Sequence[Path] = ()  # stay out of sight even if they lie in a readable folder
    gpus: Sequence[str] = ()
    # The hosts and ports that `setup` may reach besides the public web. None: it shares the worker's network.
    private_hosts: Collection[tuple[str, int]] | None = None
    graphics: bool = False  # show the devices through which Vulkan and SYCL reach a GPU of any make
    root: Sequence[str] = ()  # options for bubblewrap that lay out another system, in place of the worker's
    # Options that come last, to lay writable layers over what is shown. Unless None, the root is one too.
    layers: Sequence[str] | None = None


def mount_options(policy: SandboxPolicy, scratch: Path) -> list[str]:
    # NCCL pins shared memory, which a file on disk does not allow. What is in it counts as the script's memory.
    options = [*policy.root, *proc_options(gpus=bool(policy.gpus)), "--dev", "/dev", "--tmpfs", "/dev/shm"]
    # On disk, where they are measured; a tmpfs would count against no limit.
    for name, target in (("tmp", "/tmp"), ("var", "/var/tmp")):
        (scratch / name).mkdir()
        options += ["--bind", str(scratch / name), target]
    devices = [*gpu_devices(policy.gpus), *(graphics_devices() if policy.graphics else ())]
    system, etc = ((), NETWORK_ETC) if policy.root else (SYSTEM, ETC.split())
    for path in system:
        options += ["--symlink", os.readlink(path), path] if os.path.islink(path) else ["--ro-bind-try", path, path]
    for path in (*(f"/etc/{name}" for name in etc), *HARDWARE, *(GPU_HARDWARE if devices else ())):
        options += ["--ro-bind-try", path, path]
    for device in devices:
        options += ["--dev-bind-try", device, device]
    readable = sorted(set(map(str, policy.readable)))
    covers = [path for path in map(str, policy.hidden) if os.path.exists(path) and _around(path, [*system, *readable])]
    folders = list(filter(os.path.isdir, covers))
    steps = [["--ro-bind-try", path, path] for path in _outermost(readable, system, covers)]
    steps += [["--tmpfs", path] if path in folders else ["--ro-bind", os.devnull, path] for path in covers]
    steps += [["--bind", str(source), str(inside)] for inside, source in policy.writable.items()]
    for step in sorted(steps, key=lambda step: len(step[-1])):  # a later mount covers an earlier one
        options += step
    options += policy.layers or ()
    # Each of these is a tmpfs, which a script could otherwise fill with memory.
    for path in (*folders, "/dev", *(["/"] if policy.layers is None else [])):
        options += ["--remount-ro", path]
    return options


def _outermost(paths: Sequence[str], system: Sequence[str], covers: Sequence[str]) -> list[str]:
    """Leave out paths that another mount shows already: each takes time, and one onto a link would fail."""
    kept: list[str] = []
    for path in paths:
        nearest = _around(path, [*system, *kept, *covers])
        if nearest is None or nearest in covers:
            kept.append(path)
    return kept


def _around(path: str, folders: Sequence[str]) -> str | None:
    """The innermost of `folders` that holds `path`."""
    return max((folder for folder in folders if f"{path}/".startswith(f"{folder}/")), key=len, default=None)
