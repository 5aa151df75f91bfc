"""Builds llama.cpp. Programs and options were renamed over the years, so each is looked up in the tree."""

import re
from dataclasses import dataclass

from bisector.engines.recipes import Tree
from bisector.errors import Unbuildable


@dataclass(frozen=True)
class Program:
    """Folders and targets are listed newest first, because old names linger as stubs or take on new meanings."""

    name: str  # every era's program is linked as .llama/NAME
    folders: tuple[str, ...]
    targets: tuple[str, ...]


@dataclass(frozen=True)
class Backend:
    options: tuple[str, ...]  # newest first
    source: str  # compiled only when the back end is really on


# Since `llama-completion` was split from it, `llama-cli` only chats.
CLI = Program("cli", ("tools/completion", "tools/main", "examples/main"), ("llama-completion", "llama-cli", "main"))
SERVER = Program("server", ("tools/server", "examples/server"), ("llama-server", "server"))
GPU_BACKENDS = {
    "cuda": Backend(("GGML_CUDA", "LLAMA_CUDA", "LLAMA_CUBLAS"), "ggml-cuda"),
    "hip": Backend(("GGML_HIP", "GGML_HIPBLAS", "LLAMA_HIPBLAS"), "ggml-cuda"),
    "metal": Backend(("GGML_METAL", "LLAMA_METAL"), "ggml-metal"),
    "sycl": Backend(("GGML_SYCL", "LLAMA_SYCL"), "ggml-sycl"),
    "vulkan": Backend(("GGML_VULKAN", "LLAMA_VULKAN"), "ggml-vulkan"),
}
# These need the network or extra libraries, or wrap the compiler in a second cache.
UNWANTED = (
    *("LLAMA_BUILD_TESTS", "LLAMA_CURL", "LLAMA_OPENSSL", "GGML_CCACHE", "LLAMA_CCACHE"),
    *("LLAMA_BUILD_UI", "LLAMA_BUILD_WEBUI", "LLAMA_USE_PREBUILT_UI"),
)

BUILD = """\
refuse() {{ echo "llama.cpp recipe: error: $1" >&2; exit 1; }}
jobs=${{CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)}}
mkdir -p .llama
if [ "${{LLAMA_BUILD_WITH:-$(command -v cmake >/dev/null && echo {preferred} || echo make)}}" = make ]; then
{make}
else
{cmake}
fi
"""


def build_script(tree: Tree, program: Program, backend: str) -> str:
    # CMake spans nearly all of the history, and a change of tool within a range could be taken for the bug.
    cmake = _with_cmake(tree, program, backend)
    make = _with_make(tree, program, backend)
    if not (cmake or make):
        raise Unbuildable(f"this commit has no llama.cpp program named {' or '.join(program.targets)}")
    return BUILD.format(
        preferred="cmake" if cmake else "make",
        cmake=cmake or "refuse 'this commit cannot be built with CMake'",
        make=make or "refuse 'this commit cannot be built with Make: install CMake, and unset LLAMA_BUILD_WITH'",
    )


def _first_match(names: tuple[str, ...], pattern: str, text: str) -> str | None:
    return next((name for name in names if re.search(pattern.format(name), text, re.MULTILINE)), None)


def _with_cmake(tree: Tree, program: Program, backend: str) -> str | None:
    listing = next(filter(None, (tree.read(f"{folder}/CMakeLists.txt") for folder in program.folders)), "")
    if not (target := _first_match(program.targets, r"(set\s*\(\s*TARGET\s+|add_executable\s*\(\s*){}[\s)]", listing)):
        return None
    project, declared = tree.read("CMakeLists.txt") + tree.read("ggml/CMakeLists.txt"), r"^\s*option\s*\(\s*{}\s"
    wanted = dict.fromkeys((*UNWANTED, *GPU_BACKENDS["metal"].options), "OFF")  # Metal is on by default on a Mac
    wanted["LLAMA_BUILD_SERVER"] = "ON" if program is SERVER else "OFF"
    options = {name: value for name, value in wanted.items() if _first_match((name,), declared, project)}
    if gpu := GPU_BACKENDS.get(backend):
        if not (option := _first_match(gpu.options, declared, project)):
            return f"refuse 'this commit has no {backend} back end'"
        options[option] = "ON"
    # A tracer can only get between shared libraries. Found beside the program, they still load when the tree moves.
    options["BUILD_SHARED_LIBS"] = "ON" if tree.has("ggml/src/ggml-cpu/CMakeLists.txt") else "OFF"
    options |= dict.fromkeys(("CMAKE_BUILD_RPATH_USE_ORIGIN", "CMAKE_EXPORT_COMPILE_COMMANDS"), "ON")
    options["CMAKE_BUILD_TYPE"] = "Release"
    defines = " ".join(f"-D{name}={value}" for name, value in options.items())
    lines = [
        f"cmake -S . -B .llama/build {defines} $CMAKE_ARGS",
        _require_gpu_sources(backend, "cat .llama/build/compile_commands.json"),
        f'cmake --build .llama/build --target {target} -j "$jobs"',
        f"ln -sf build/bin/{target} .llama/{program.name}",
    ]
    return "\n".join(filter(None, lines))


def _with_make(tree: Tree, program: Program, backend: str) -> str | None:
    makefile, tested = tree.read("Makefile"), r"^\s*ifn?def\s+{}\s"
    if not (target := _first_match(program.targets, r"^{}\s*:", makefile)):
        return None
    gpu = GPU_BACKENDS.get(backend)
    option = _first_match(gpu.options if gpu else ("GGML_NO_METAL", "LLAMA_NO_METAL"), tested, makefile)
    if gpu and not option:
        return f"refuse 'this commit has no {backend} back end in its Makefile'"
    # The last Makefiles stop with a deprecation notice unless LLAMA_MAKEFILE is set.
    make = f"make {target} LLAMA_MAKEFILE=1" + (f" {option}=1" if option else "")
    lines = [
        _require_gpu_sources(backend, f"{make} -n"),
        f'{make} -j "$jobs"',
        f"ln -sf ../{target} .llama/{program.name}",
    ]
    return "\n".join(filter(None, lines))


def _require_gpu_sources(backend: str, list_commands: str) -> str:
    """With no toolkit, many versions only warn and build for the CPU, where a GPU bug would look fixed."""
    if not (gpu := GPU_BACKENDS.get(backend)):
        return ""
    reason = f"the build would fall back to the CPU; is the {backend} toolkit installed?"
    compiled = f"grep -qE '{gpu.source}[.](cu|cpp|m|o)' .llama/commands"
    return f"{list_commands} > .llama/commands\n{compiled} || refuse '{reason}'"
