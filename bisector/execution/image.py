"""Runs scripts inside an unpacked container image, with bubblewrap. The image's own files never change."""

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from bisector.execution.context import Watch
from bisector.execution.folders import make_inside, remove
from bisector.execution.mounts import NETWORK_ETC
from bisector.execution.processes import Command, Ending, Sink
from bisector.execution.runner import python_arguments
from bisector.execution.sandbox import SandboxRunner

# What the worker lends lies here, where it covers nothing of the image's.
LENT = Path("/.bisector")
WORKER_FILES, DRIVER_FILES = LENT / "worker", LENT / "driver"
# The user-space half of NVIDIA's driver must match the kernel's half, so no image brings it. AMD's images bring theirs.
DRIVER_LIBRARY = re.compile(r"^\s*(lib(?:cuda|cudadebugger|nvidia-[\w-]+|nvcuvid|dxcore)\.so\S*) .*64.* => (.+)$", re.M)
SANDBOX_MOUNTS = ("/proc", "/dev", "/sys", "/tmp", "/var/tmp", *(f"/etc/{name}" for name in NETWORK_ETC))
LAYERS = "layers"  # the folder of a slot that takes what a run writes inside the image
FIRST_FREE_PORT = 1024  # listening on a lower one takes a privilege that scripts lack
MAX_LINKS = 40  # as in the kernel


@dataclass(frozen=True)
class Image:
    root: Path
    bash: str
    variables: Mapping[str, str]
    entry_point: Sequence[str]
    arguments: Sequence[str]
    folder: str
    ports: Sequence[int]
    volumes: Sequence[str]


@dataclass(frozen=True)
class ImageRunner(SandboxRunner):
    image: Callable[[], AbstractContextManager[Image]]  # fetches it again if it was evicted since the build
    packages: Sequence[Path]  # all that `python` may be asked to import
    own_port: bool  # the server is the entry point with no arguments, so it listens where the image says

    own_bash = str(LENT / "bash")

    def bash(self, env: Mapping[str, str]) -> str:
        return self.own_bash

    def python(self, code: str, packages: Sequence[Path] = ()) -> list[str]:
        """Through the worker's own loader and libraries, since the image may have no Python and another libc."""
        loader, folders = _loader()
        libraries = os.pathsep.join(str(_lent(folder)) for folder in folders)
        start = [str(_lent(loader)), "--library-path", libraries] if loader else []
        return [*start, str(_lent(_interpreter())), *python_arguments(code, [_lent(path) for path in packages])]

    def run(
        self,
        command: Command,
        sinks: Sequence[Sink],
        limit: Callable[[], float],
        watch: Watch,
        *,
        network: bool = False,
    ) -> Ending:
        with self.image() as image:
            policy, env = self.policy, dict(command.env)
            slot = policy.writable[command.cwd.parent]
            volumes = {Path(os.path.normpath(f"/{path}".replace("//", "/"))) for path in image.volumes}
            # Empty and writable, as a volume is. One in which the image has put files stays as it is.
            outside = [path for path in sorted(volumes) if policy.writable.keys().isdisjoint(path.parents)]
            empty = [path for path in outside if _is_empty(image.root, path)]
            policy = replace(
                policy,
                writable={path: make_inside(slot, f"volumes/{n}") for n, path in enumerate(empty)}
                | {**policy.writable},
            )
            drivers = driver_files() if policy.gpus else {}
            if drivers:
                for name in ("PATH", "LD_LIBRARY_PATH"):
                    env[name] = os.pathsep.join(filter(None, [str(DRIVER_FILES), env.get(name)]))
            if self.own_port and "BISECT_PORT" in env:
                if port := next((port for port in image.ports if port >= FIRST_FREE_PORT), None):
                    env["BISECT_PORT"] = str(port)  # on a network of its own, where no other run can have taken it
                    policy = replace(policy, settings=policy.settings.model_copy(update={"sandbox_network": False}))
                env["PORT"] = env["BISECT_PORT"]
            mounted = [*map(Path, SANDBOX_MOUNTS), *policy.readable, *policy.writable, LENT]
            # Only runs get a layer, since what `setup` put there would be lost without a word.
            if "BISECT_OUTPUT" in env and _can_layer(slot.parent):
                remove(slot / LAYERS)
                root, models = list(_layered_root(image, mounted, slot)), _converted_in_place(env, policy.readable)
                layers = [word for n, path in enumerate(models) for word in _layer(path, slot, str(n), path)]
                policy = replace(policy, layers=layers)
            else:
                root = list(_read_only_root(image, mounted))
            # The one user that every image knows has no privileges here.
            root += ["--uid", "0", "--gid", "0", "--symlink", image.bash, self.own_bash]
            inside = replace(self, policy=replace(policy, root=[*root, *_lent_options(self.packages, drivers)]))
            return SandboxRunner.run(inside, replace(command, env=env), sinks, limit, watch, network=network)


def resolve_inside(root: Path, path: str) -> Path | None:
    """The file that `path` names when `root` is the root of the file system, if there is one."""
    pending, here, links = list(PurePosixPath(path).parts), root, 0
    while pending and links <= MAX_LINKS:
        part = pending.pop(0)
        if part.startswith("/"):
            here = root
        elif part == "..":
            here = root if here == root else here.parent
        elif os.path.islink(here / part):
            pending, links = [*PurePosixPath(os.readlink(here / part)).parts, *pending], links + 1
        else:
            here /= part
    return here if not pending and os.path.exists(here) else None


def driver_files() -> dict[str, str]:
    """Each library and tool of the GPU driver, by the name under which programs look for it."""
    ldconfig = shutil.which("ldconfig") or "/sbin/ldconfig"
    listing = subprocess.run([ldconfig, "-p"], capture_output=True, text=True).stdout if shutil.which(ldconfig) else ""
    files = dict(reversed(DRIVER_LIBRARY.findall(listing)))  # the first that is listed is the one that would be loaded
    for path in map(Path, list(files.values())):  # the driver loads its other parts by their full versions
        files |= {part.name: str(part) for part in path.resolve().parent.glob("libnvidia-*.so.*.*")}
    return files | ({"nvidia-smi": tool} if (tool := shutil.which("nvidia-smi")) else {})


def _is_empty(root: Path, path: Path) -> bool:
    found = resolve_inside(root, str(path))
    return found is None or (found.is_dir() and not any(found.iterdir()))


def _layered_root(image: Image, mounted: Collection[Path], slot: Path) -> Iterator[str]:
    """Shows the image under a writable layer. Mount points are made in that first, so no link of the image's counts."""
    upper = make_inside(slot, f"{LAYERS}/root/upper")
    for path in mounted:
        if path.is_file():
            (make_inside(upper, str(path.parent.relative_to("/"))) / path.name).touch()
        else:
            make_inside(upper, str(path.relative_to("/")))
    yield from (*_layer(image.root, slot, "root", Path("/")), "--tmpfs", "/sys", "--tmpfs", str(LENT))


def _layer(source: Path, slot: Path, name: str, inside: Path) -> list[str]:
    """What is written lands in the slot, which is put back after each run."""
    upper, work = (make_inside(slot, f"{LAYERS}/{name}/{part}") for part in ("upper", "work"))
    return ["--overlay-src", str(source), "--overlay", str(upper), str(work), str(inside)]


def _converted_in_place(env: Mapping[str, str], shown: Sequence[Path]) -> list[Path]:
    """TGI writes safetensors beside a model that has only PyTorch's own files."""
    named = {Path(value) for name, value in env.items() if name.startswith("BISECT_MODEL_")}
    models = [path for path in sorted(named) if any(path.resolve().is_relative_to(one) for one in shown)]
    return [path for path in models if any(path.glob("*.bin")) and not any(path.glob("*.safetensors"))]


@functools.cache
def _can_layer(folder: Path) -> bool:
    """It takes bubblewrap 0.11, Linux 5.11, and a folder that is not on such a layer itself."""
    trial = Path(tempfile.mkdtemp(dir=folder))
    layer = _layer(make_inside(trial, "lower"), trial, "trial", Path("/tmp"))
    argv = [shutil.which("bwrap") or "bwrap", "--unshare-user", "--ro-bind", "/", "/", *layer, "true"]
    try:
        return subprocess.run(argv, capture_output=True).returncode == 0
    finally:
        remove(trial)


def _read_only_root(image: Image, mounted: Collection[Path]) -> Iterator[str]:
    """Shows the image. A folder that other mounts go into is made anew, with its entries mounted one by one.

    So no mount point is ever made in the image's own files, or through one of its links.
    """
    around = {parent for path in mounted for parent in path.parents}

    def show(folder: Path) -> Iterator[str]:
        for source in sorted((image.root / folder.relative_to("/")).iterdir()):
            path = folder / source.name
            if path in around and not source.is_symlink() and source.is_dir():
                yield from show(path)
            elif path not in around and path not in mounted:
                link = source.is_symlink()
                yield from ("--symlink", os.readlink(source)) if link else ("--ro-bind", str(source))
                yield str(path)

    return show(Path("/"))


def _lent_options(packages: Sequence[Path], drivers: Mapping[str, str]) -> Iterator[str]:
    paths = {_interpreter(), Path(os.__file__).resolve().parent, *_loader()[1], *packages}
    for path in paths:
        if paths.isdisjoint(path.parents):
            yield from ("--ro-bind-try", str(path), str(_lent(path)))
    for name, source in drivers.items():
        yield from ("--ro-bind-try", source, str(DRIVER_FILES / name))


def _lent(path: Path) -> Path:
    return WORKER_FILES / path.relative_to("/")


def _interpreter() -> Path:
    return Path(sys.executable).resolve()


@functools.cache
def _loader() -> tuple[Path | None, list[Path]]:
    """The dynamic loader of this process, and the folders of the libraries that Python and its modules need."""
    loaded = [Path(path) for path in re.findall(r" (/\S+\.so\S*)$", Path("/proc/self/maps").read_text(), re.M)]
    core = [path for path in loaded if path.name.startswith(("libpython", "libc.so", "libc-", "ld-"))]
    loader = next((path for path in core if path.name.startswith("ld-")), None)
    return loader, list(dict.fromkeys([_interpreter().parent.with_name("lib"), *(path.parent for path in core)]))
