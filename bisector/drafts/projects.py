"""The projects whose reports are understood best, and how to tell which one a report is about."""

import re
from dataclasses import dataclass, replace

GITHUB = re.compile(r"github\.com[/:]([\w.-]+/[\w.-]+?)(?:\.git)?(?=/(?:commit|compare|releases|tree)/|\.git\b)")
PINNED = re.compile(r"(?<![\w.-])([A-Za-z][\w.-]{0,60})==\d")
LISTED = re.compile(r"(?m)^(?:\[\w+\] )?[\w.-]+(?:==| {2,})\d\S*$")


@dataclass(frozen=True)
class Project:
    name: str = ""
    repo: str | None = None
    signs: str = ""  # a pattern for what only this project's reports say, besides its name
    releases: str = r"(?:20)?\d\d?\."  # how its versions begin, which tells them from most other numbers
    tag_prefix: str = ""  # what its git tags put before a version
    package: str | None = None  # on PyPI
    recipe: str | None = None
    numbers_builds: bool = False  # its Nth commit is tagged bN
    images: str = ""  # its container image, and after the colon the form of a version's tag, where it has just one
    is_fork: bool = False  # it has its parent's programs, but not its published versions

    @property
    def spellings(self) -> str:
        """A pattern for its name, with any or no punctuation."""
        return "[-_. ]?".join(map(re.escape, re.sub(r"[-_.]", "", self.name))) if self.name else "(?!)"


def _known(
    path: str, signs: str, releases: str, package: str | None = None, recipe: str | None = None, images: str = ""
) -> Project:
    repo = f"https://github.com/{path}"
    return Project(path.partition("/")[2], repo, signs, releases, "v", package, recipe, images=images)


LLAMA_CPP = replace(
    _known("ggml-org/llama.cpp", r"llama-(?:cli|server|bench|completion|(?=b\d|$))|GGML backends", r"0\."),
    recipe="llama.cpp",
    numbers_builds=True,
    images="ghcr.io/ggml-org/llama.cpp:",
)
KNOWN = (
    _known("ollama/ollama", r"ollama (?:run|version|serve)", r"0\.", recipe="ollama", images="ollama/ollama:{}"),
    _known(
        "vllm-project/vllm",
        r"vllm (?:serve|version)|vllm[./](?:entrypoints|vllm)",
        r"0\.",
        "vllm",
        "vllm",
        "vllm/vllm-openai:v{}",
    ),
    _known(
        "sgl-project/sglang",
        r"sglang\.launch_server|sglang serve|lmsysorg/",
        r"0\.",
        "sglang",
        "sglang",
        "lmsysorg/sglang:",
    ),
    _known("abetlen/llama-cpp-python", r"from llama_cpp import", r"0\.", "llama-cpp-python"),
    LLAMA_CPP,
    _known("huggingface/text-generation-inference", r"\bTGI\b|text-generation-launcher", r"[0-3]\."),
    _known(
        "huggingface/transformers",
        r"from transformers import|`transformers` version",
        r"[2-5]\.",
        "transformers",
        "transformers",
    ),
)
SIGN_WEIGHT = 3  # a report names other projects too, as dependencies and for comparison


def find_project(text: str, repo: str | None) -> tuple[Project, str]:
    """The project, and the words that show it. `repo` decides, if it is given."""
    if repo:
        return _at(repo, text), repo
    # A list of what is installed names every project alike.
    if len(LISTED.findall(text)) > 1:
        text = LISTED.sub("", text)
    signs = {project: re.findall(project.signs, text, re.IGNORECASE) for project in KNOWN}
    names = {project: re.findall(rf"(?<![a-z]){project.spellings}", text, re.IGNORECASE) for project in KNOWN}
    best = max(KNOWN, key=lambda project: SIGN_WEIGHT * len(signs[project]) + len(names[project]))
    linked = GITHUB.search(text)
    if linked and not (signs[best] and names[best]):
        return _at(f"https://github.com/{linked[1]}", text), linked[0]
    if words := [*names[best], *signs[best]]:
        return best, words[0]
    if len(pinned := set(PINNED.findall(text))) == 1:
        return Project(name := pinned.pop(), package=name), f"{name}=="
    return Project(), ""


def _at(repo: str, text: str) -> Project:
    path = re.split(r"[/:]", repo.rstrip("/").removesuffix(".git").lower())[-2:]
    for project in KNOWN:
        if project.name == path[-1]:
            if path[0] == "ggerganov" or str(project.repo).endswith("/".join(path)):  # llama.cpp's earlier home
                return replace(project, repo=repo)
            return replace(project, repo=repo, package=None, numbers_builds=False, images="", is_fork=True)
    if "llama.cpp" in path[-1]:
        return Project(path[-1], repo, releases=r"0\.", recipe="llama.cpp", is_fork=True)
    if path[-1].startswith("vllm-") and re.search(r"vllm serve|vllm\.entrypoints", text):
        return Project(path[-1], repo, releases=r"0\.", tag_prefix="v", recipe="vllm", is_fork=True)
    project = Project(path[-1], repo)
    installed = re.search(rf"(?i)pip install (?:-\S+ )*{project.spellings}\b|\b{project.spellings}==\d", text)
    return replace(project, package=project.name) if installed else project
