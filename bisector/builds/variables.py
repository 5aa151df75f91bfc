"""Which environment variables a build can depend on."""

import fnmatch
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence

from bisector.engines.recipes import find_recipe
from bisector.spec import JobSpec

# Read by compilers and build tools themselves, so no file need name them.
TOOLCHAIN = re.compile(
    r"PATH|CC|CXX|CPP|FC|LD|AR|AS|LIBS|LDLIBS|CPATH|\w*FLAGS|\w+_INCLUDE_PATH|(LD_)?LIBRARY_PATH|SDKROOT|VULKAN_SDK"
    r"|(CMAKE|CARGO|RUSTUP|RUSTC|PKG_CONFIG|NVCC|SKBUILD|MACOSX|SETUPTOOLS|CGO)_\w+|RUSTC|GO(OS|ARCH|AMD64)"
    r"|CUDA(CXX|HOSTCXX|ARCHS|_HOME|_PATH|Toolkit_ROOT)|TORCH_CUDA_ARCH_LIST|HIPCXX|(HIP|ROCM)_PATH|(AMD)?GPU_TARGETS"
    r"|(PIP|UV)_\w*(INDEX|LINKS|CONSTRAINT|BINARY|PYTHON)\w*|PYENV_VERSION|VIRTUAL_ENV|CONDA_PREFIX"
)
BUILD_FILES = re.compile(
    r"GNUmakefile|[Mm]akefile(\.\w+)?|CMakeLists\.txt|CMakePresets\.json|setup\.(py|cfg)|pyproject\.toml"
    r"|build\.(rs|zig|ninja)|Cargo\.toml|meson\.build|configure(\.ac)?|[Jj]ustfile|package\.json|SConstruct"
    r"|\.bazelrc|requirements.*\.txt|.+\.(cmake|mk|bzl)"
)
SCRIPT_SUFFIXES = ("", ".sh", ".bash", ".py", ".pl", ".env")
MAX_SCRIPTS = 200  # followed from one script to the next; a build that names more is reading sources
WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
PATH_WORD = re.compile(r"[\w.+*-]+")


def builds(spec: JobSpec) -> bool:
    """Whether anything runs in the tree before the first run."""
    return bool(spec.setup or spec.build or spec.recipe)


def run_scripts(spec: JobSpec, read: Callable[[str], str | None]) -> list[str]:
    """The text of what a run starts, and of the job's files and the tree's scripts that those name."""
    own = [spec.repro or "", spec.server.start if spec.server else ""]
    named = {path.removeprefix("./") for script in own for path in re.findall(r"[\w./+-]+", script)}
    scripts = (
        read(path) or "" for path in sorted(named - spec.files.keys()) if posixpath.splitext(path)[1] in SCRIPT_SUFFIXES
    )
    return [*own, *spec.files.values(), *(text for text in scripts if "\0" not in text)]


def names_file(script: str, path: str) -> bool:
    """Whether `script` names the file, perhaps with a pattern such as `*.patch`."""
    name = posixpath.basename(path)
    if re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", script):
        return True
    return any(fnmatch.fnmatchcase(name, word) for word in PATH_WORD.findall(script) if "*" in word and word.strip("*"))


def build_words(spec: JobSpec, read: Callable[[str], str | None], paths: Sequence[str]) -> set[str]:
    """Every word in the build's scripts, in the build system's files, and in the scripts that those invoke."""
    if not builds(spec):
        return set()
    scripts: dict[str, list[str]] = {}
    pending = [spec.setup or "", spec.build or ""]
    for path in {*paths, *spec.files}:
        name = path.rpartition("/")[2]
        if BUILD_FILES.fullmatch(name):
            pending.append(spec.files.get(path) or read(path) or "")
        else:
            scripts.setdefault(name, []).append(path)
    words, left = set(find_recipe(spec).variables), MAX_SCRIPTS
    while pending:
        text = pending.pop(0)
        words.update(WORD.findall(text))
        for word in sorted(set(PATH_WORD.findall(text))):
            for name in (word, f"{word}.py"):  # `import helper`, `python -m helper`
                if posixpath.splitext(name)[1] in SCRIPT_SUFFIXES and left > 0:
                    invoked = scripts.pop(name, [])
                    left -= len(invoked)
                    pending += [spec.files.get(path) or read(path) or "" for path in invoked]
    return words


def used_by_build(
    spec: JobSpec, names: Iterable[str], read: Callable[[str], str | None], paths: Sequence[str]
) -> set[str]:
    """Those of the variables `names` whose change needs a new build. `paths` lists the tree, and `read` reads it."""
    if not (builds(spec) or spec.space.installs or spec.requirements):
        return set()
    words = build_words(spec, read, paths)
    return {name for name in names if name in words or TOOLCHAIN.fullmatch(name)}
