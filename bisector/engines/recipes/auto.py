"""`recipe: auto`: a project's usual build, going by the files of each commit. What it builds is put on PATH."""

from bisector.engines.recipes import Recipe, Tree
from bisector.engines.recipes.python import Python
from bisector.errors import BadInput
from bisector.spec import JobSpec

JOBS = '-j "$(getconf _NPROCESSORS_ONLN)"'
# By the file that shows how a project is built: what needs the network, and then the build.
USUAL = {
    "CMakeLists.txt": (None, f"cmake -B build -DCMAKE_BUILD_TYPE=Release && cmake --build build {JOBS}"),
    "Cargo.toml": ("cargo fetch", "cargo build --release --offline"),
    "go.mod": ("go mod download", "mkdir -p bin && go build -o bin/ ./..."),
    "package.json": ("npm install", "npm run build --if-present"),
    "Makefile": (None, f"make {JOBS}"),
}
# The repository's own scripts are older than the mark, and so cannot hide the system's tools.
LINKING = """\
touch ../env/began
{}
find "$PWD" -maxdepth 3 -type f -perm -u+x -newer ../env/began -exec ln -sf {{}} ../env/bin/ ';'
"""


class Auto(Recipe):
    name = "auto"
    python = True

    def check(self, spec: JobSpec) -> None:
        if not spec.repo:
            raise BadInput("recipe: 'auto' builds a checkout, so it needs 'repo'")
        if not (spec.repro or spec.server):
            raise BadInput("recipe: 'auto' only builds the project; give a 'repro', or a 'server' for 'prompts'")

    def install(self, spec: JobSpec, tree: Tree) -> list[str]:
        is_python = _is_package(tree) or (tree.has("requirements.txt") and _usual(tree) == (None, None))
        return Python().install(spec, tree) if is_python else []

    def setup(self, spec: JobSpec, tree: Tree) -> str | None:
        return _usual(tree)[0]

    def build(self, spec: JobSpec, tree: Tree) -> str | None:
        return (script := _usual(tree)[1]) and LINKING.format(script)


def _is_package(tree: Tree) -> bool:
    return tree.has("setup.py") or "[project]" in (text := tree.read("pyproject.toml")) or "[build-system]" in text


def _usual(tree: Tree) -> tuple[str | None, str | None]:
    """Installing a Python package builds whatever else it holds."""
    return next((steps for sign, steps in USUAL.items() if tree.has(sign) and not _is_package(tree)), (None, None))


RECIPE = Auto()
