"""Find the project's own versions in a line, and pass over every other number.

Reports are full of other things' versions: drivers, Python, models. No list of those could be complete, so a number
counts only if it follows the project's name or an ordinary word such as "with".
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal
from urllib.parse import unquote

from packaging.version import InvalidVersion, Version

from bisector.drafts.lines import Line
from bisector.drafts.projects import Project

HASH = r"[0-9a-f]{7,40}"
RELEASE = r"\d{1,4}\.\d{1,4}(?:\.\d{1,4})?(?:[-.]?(?:rc|a|b|post|dev)\d{1,8}){0,3}"
END = r"(?![\w%]|[.-]\w)"
# As llama.cpp has printed it over the years: "version: 2999 (42b4109e)", "b9333-35c9b1f39", "(build 1, commit …)".
PRINTED = re.compile(
    rf"(?:(?:version|build)\s?[:=]?\s?b?|\bb)(\d{{1,5}})(?: \(|-|, commit )({HASH})\b\)?|\b(\d{{4,5}}) \(({HASH})\)",
    re.IGNORECASE,
)
IMAGE = re.compile(r"(?<![\w./:-])((?:[a-z0-9][\w.-]{0,60}(?::\d+)?/){1,4}[a-z0-9][\w.-]{0,60}):(\w[\w.-]{0,120}\w)")
CANDIDATE = re.compile(
    rf"(?:(?<![\w./#:+-])|(?<=\.\.)|(?<=[a-z]:)|(?<=[a-z]-)(?=[vb]?\d))"
    rf"(?:(?P<release>v?{RELEASE})(?:\+g(?P<local>{HASH})[\w.]*|\+[\w.]*\w)?"
    rf"|(?P<build>b\d{{4,5}})(?:-bin-[\w.-]*\w)?|(?P<number>\d{{4,5}})|(?P<commit>{HASH})){END}",
    re.IGNORECASE,
)
URL = re.compile(r"\[[^\[\]]{0,200}\]\((https?://[^\s)]{1,500})\)|(https?://[^\s<>)\]`]{0,500}[\w/])")
REF_PAGE = re.compile(r"/([\w.-]+)/(?:(?:pull/\d+/)?(commits?)|releases/(?:tag|download)|tree|compare)/([^/?#]+)")

VERSION_WORD = re.compile(r"versions?|ver|releases?|builds?|tag|commits?|revision|rev|sha")
LINKING_WORD = re.compile(r"from|to|is|was|of|back|down|up|and|or|at|been|has|have|the|my")
ORDINARY_WORD = re.compile(
    r"[,;(]|\w+(?:ing|ed|ly|ion|[ae]nce|ment|ness|ity|put|ish)"
    r"|an?|in|on|with|since|after|before|until|till|through|between|than|above|below|around|by"
    r"|for|as|but|while|whilst|where|whereas|however|though|although|that|this|then|only|also|even|both|not|now|if|when"
    r"|because|unlike|vs|versus|like|via|about|under|past|beyond|yet|so|old|older|new|newer|newest|previous|prior"
    r"|earlier|later|last|latest|first|current|same|good|bad|broken|fine|ok|okay|works?|fails|breaks|broke|known|stable"
    r"|official|uses?|runs?|ran|try|got|get|had|took|built|found|think|know|still|just|here|there|today|yesterday"
    r"|install|checkout|head|master|main|docker|image|container|pip|conda|brew|binary|prebuilt|every|any|all|it|i|we"
    r"|least|are|were|sure|says|shows|prints|regression|bug|issue|problem|actual|one|wheel|package"
    r"|against|over|into|onto|upon|across|within|without|once|again|always|never|maybe|perhaps|except|plus|thus|hence"
    r"|n?either|nor"
)
OTHER_SOFTWARE = re.compile(
    r"(?:driver|cuda|cudnn|nccl|rocm|hip|vulkan|mesa|sdk|toolkit|oneapi|python|(?:py)?torch\w*|triton|numpy|kernel|os|gpu"
    r"|cpu|ubuntu|debian|fedora|macos|windows|wsl2?|linux|gcc|clang|cmake|xcode|glibc|firmware|bios|nvidia|adrenalin"
    r"|flash[-_]?(?:attn|attention|infer)|xformers|transformers|tokenizers|webui|model|temp|temperature|digest|jetpack"
    r"|vllm|sglang|ollama|llama\.cpp|tgi|studio|langchain|accelerate|peft|deepspeed|bitsandbytes|ray|flash_?attention)s?"
)
# A name and its number, as in "numpy==2.1.0", "torch 2.4.0" and "Accelerate version: 0.30.1".
OWNED = re.compile(rf"(?<![\w.-])([a-z][\w.-]{{0,40}}?)`?(?:( ?[=~<>]= ?|@)|(?: version)?:? |-)`?v?({RELEASE}){END}")
BOUND_WORD = re.compile(
    r"above|below|after|before|since|beyond|past|under|over|than|prior|(?:new|old|high|low|lat|earli)er"
)
UNITS = re.compile(
    r" ?(?:%|[kmgt]i?b\b|[kmg]hz|m?s\b|sec|min|x\b|times|t/s|tps|tok|it/s|char|word|line|step|ctx|context)"
)
CHANGES = re.compile(r"(?:up|down)grad\w*|updat\w+|bump\w*|revert\w*|roll\w*|pinn?\w*|switch\w*")
DATE = re.compile(r"20\d\d\.\d\d\.\d\d|\d+\.\d+\.20\d\d")
NEARBY_BUILDS = 300  # a bare number is taken for a build only this close to one that is spelt out
SHALLOW_BUILDS = 1000  # a shallow clone counts only the commits that it has


@dataclass(frozen=True)
class Ref:
    kind: Literal["release", "build", "commit", "tag"]  # "tag" is an image's tag that holds no version
    name: str  # 0.12.1, b5812 or a SHA, as it was spelt
    commit: str | None = None  # the SHA that was printed beside a build's number
    image: str | None = None
    tag: str | None = None  # the image's

    @classmethod
    def typed(cls, name: str) -> "Ref":
        """What a person gives as a version, and nothing else."""
        return cls(
            "build" if re.fullmatch(r"b\d+", name) else "release" if re.fullmatch(f"v?{RELEASE}", name) else "commit",
            name,
        )

    @property
    def order(self) -> Version | None:
        try:
            return Version(self.name.lstrip("bB")) if self.kind in ("release", "build") else None
        except InvalidVersion:
            return None

    def is_older_than(self, other: "Ref") -> bool:
        """False also where that cannot be told."""
        return bool(self.kind == other.kind and self.order and other.order and self.order < other.order)

    def includes(self, other: "Ref") -> bool:
        """4.41 may mean any release of that series, such as 4.41.2."""
        series = self.name.removeprefix("v")
        return series.count(".") == 1 and other.name.removeprefix("v").startswith(f"{series}.")

    def is_same_as(self, other: "Ref") -> bool:
        if self.kind == other.kind and self.order:
            return self.order == other.order and (self.tag == other.tag or not (self.tag and other.tag))
        ours, theirs = sorted((self.commit or self.name, other.commit or other.name), key=len)
        return theirs.startswith(ours) if re.fullmatch(HASH, ours) else ours == theirs


@dataclass(frozen=True)
class Mention:
    ref: Ref
    start: int
    end: int
    is_named: bool  # the words beside it say that it is the project's version


def without_links(line: Line, project: Project) -> Line:
    """A link to one of the project's commits or releases becomes that ref. Other links, and emphasis, are dropped."""

    def ref(link: re.Match[str]) -> str:
        page = REF_PAGE.search(link[1] or link[2])
        if not page or page[1].lower() != project.name:
            return "(link)"
        return f"{'commit' if page[2] else 'version'} {unquote(page[3])}"

    text = re.sub(r"(?<=\d\.)\*(?!\*(?!\*))", "x", URL.sub(ref, line.text))  # the star of 4.41.* is no emphasis
    text = re.sub(rf"(?i)(?<![\w/.-])({project.spellings})(?=v?\d+\.\d)", r"\1 ", text)  # as in "vllm0.7.3"
    return replace(line, text=re.sub(r"[`*]", "", text).replace("’", "'"))


class VersionFinder:
    def __init__(self, project: Project, text: str) -> None:
        self._project = project
        self._others: set[tuple[str, int]] = set()
        self._name = re.compile(rf"(?<![a-z])(?:{project.spellings}|{project.signs or '(?!)'})", re.IGNORECASE)
        self._has_builds = project.recipe == "llama.cpp" or project.releases == Project.releases
        self._foreign = self._numbers_of_others(text.lower())
        spelt = re.findall(r"(?i)(?:\bb|version:?\s+|build:? )(\d{4,5})\b", text) if project.numbers_builds else []
        self._builds = {int(number) for number in spelt[:100]}
        images = [found for found in IMAGE.finditer(text) if self._owns_image(found[1], found[2])][:20]
        # People give an image's name once, and then only other tags of the same shape.
        self._tags = {re.sub(rf"{HASH}|\d+", "[0-9a-f]+", re.escape(found[2])): found[1] for found in images}

    def mentions(self, line: Line) -> list[Mention]:
        mentions: list[Mention] = []

        def is_free(start: int, end: int) -> bool:
            return all(end <= other.start or other.end <= start for other in mentions)

        for long in self._long_spellings(line):  # first, as they contain shorter ones
            if is_free(long.start, long.end):
                mentions.append(long)
        # In "works with torch 2.3.1 but not with 2.4.0", both are torch's. Where nothing is known of the project's
        # own numbers, that holds for the rest of the report.
        others = self._others if self._project.releases == Project.releases and not line.is_code else set()
        for found in CANDIDATE.finditer(line.text):
            if not is_free(*found.span()):
                continue
            words = self._words_before(found, line)
            owner, shape = _owner(words), (found[0].partition(".")[0], found[0].count("."))
            if owner == "other" or (owner == "unstated" and found[0].lstrip("vV") in self._foreign):
                others.add(shape)
            elif (owner == "project" or shape not in others) and (mention := self._mention(found, line, words)):
                mentions.append(mention)
        return sorted(mentions, key=lambda mention: mention.start)

    def _numbers_of_others(self, text: str) -> set[str]:
        """The numbers that the report, even in its logs, gives to other software and never to the project."""
        ours, theirs = set(), set()
        for name, pin, number in OWNED.findall(text):
            if self._name.fullmatch(name) or (self._name.search(name) and not pin):
                ours.add(number)
            elif pin or OTHER_SOFTWARE.fullmatch(name):
                theirs.add(number)
        return theirs - ours

    def _long_spellings(self, line: Line) -> Iterator[Mention]:
        for found in IMAGE.finditer(line.text):
            if self._owns_image(found[1], found[2]):
                yield Mention(_image_ref(found[1], found[2]), *found.span(), True)
        for shape, image in self._tags.items():
            for found in re.finditer(rf"(?<![\w./-]){shape}{END}", line.text):
                if re.search(r"[a-z]{2}-|-[a-z]{2}", found[0]):  # else it reads as a plain version, found below
                    yield Mention(_image_ref(image, found[0]), *found.span(), True)
        for found in PRINTED.finditer(line.text) if self._has_builds else ():
            number, commit = found[1] or found[3], found[2] or found[4]
            counted = self._project.numbers_builds and int(number) > SHALLOW_BUILDS
            yield Mention(Ref("build", f"b{number}", commit) if counted else Ref("commit", commit), *found.span(), True)

    def _owns_image(self, image: str, tag: str) -> bool:
        """A model's name has the same form, as in unsloth/model-GGUF:Q4_K_M."""
        if not re.search(rf"\d\.\d|\d{{4}}|{HASH}", tag) or tag.isdigit() or image != image.lower():
            return False
        if self._project.name:
            return bool(self._name.search(image)) and not re.search(
                r"\.(?:py|go|cpp|cu|c|h)$", image.replace("llama.cpp", "")
            )
        return "." in image.partition("/")[0]

    def _words_before(self, found: re.Match[str], line: Line) -> list[str]:
        """For a version that stands alone on its line, those of the heading too."""
        before = line.text[max(0, found.start() - 120) : found.start()]
        if not re.sub(r"(?i)version|[\W\d]", "", before + line.text[found.end() :]):
            before = f"{line.heading} {before}"
        return re.findall(r"[^\W\d][\w.+-]*\w|[^\W\d]|\d[\w.]*|[,;(]", self._name.sub(" PROJECT ", before.lower()))

    def _mention(self, found: re.Match[str], line: Line, words: Sequence[str]) -> Mention | None:
        named, after = _owner(words) == "project", line.text[found.end() :][:40].lower()
        following = re.match(r" ([a-z]+)\b", after)
        is_foreign = following and OTHER_SOFTWARE.fullmatch(following[1]) and not self._name.match(following[1])
        if not named and (is_foreign or UNITS.match(after) or line.text.endswith("-", 0, found.start())):
            return None
        called = bool(words and VERSION_WORD.fullmatch(words[-1]))
        from_git = re.search(r"git checkout |git bisect |# (?:good|bad): |first bad commit|^commit ", line.text)
        if line.is_code and not (named or from_git):
            return None
        ref = self._ref(found, line, announced=named or called, last_word=words[-1] if words else "")
        return Mention(ref, *found.span(), named) if ref else None

    def _ref(self, found: re.Match[str], line: Line, *, announced: bool, last_word: str) -> Ref | None:
        if found["local"]:
            return Ref("commit", found["local"])
        if name := found["release"]:
            announced = announced or name[0] in "vV"
            # Two parts may be any measurement, and llama.cpp's reports hardly ever mean a dotted version.
            is_minor = (
                self._project.package and name[0] != "0" and last_word in ("in", "on", "with", "since", "to", "from")
            )
            is_distinct = (
                (name.count(".") > 1 or is_minor) and not self._project.numbers_builds and not DATE.fullmatch(name)
            )
            fits = re.match(self._project.releases, name.lstrip("vV")) and name != "0.0.0"
            return Ref("release", name.lower()) if fits and (announced or is_distinct) else None
        if found["build"]:
            return Ref("build", found["build"].lower()) if self._has_builds else None
        if found["number"]:
            number = int(found["number"])
            is_near = number % 128 and number % 100 and any(abs(number - one) < NEARBY_BUILDS for one in self._builds)
            # A log has ports and process ids beside the project's name too.
            announced = announced and (not line.is_code or bool(VERSION_WORD.fullmatch(last_word)))
            is_build = announced or (is_near and last_word not in ("issue", "bug", "problem", "of", "as", "by", "like"))
            return Ref("build", f"b{number}") if self._project.numbers_builds and is_build else None
        name, of_git = found["commit"].lower(), re.search(r"(?i)commit|revision|checkout", line.text + line.heading)
        # Other lengths are the ids of containers, models and requests.
        looks_like_one = re.search(r"\d", name) and re.search("[a-f]", name) and (len(name) < 12 or len(name) == 40)
        is_commit = last_word == "commit" or looks_like_one or (of_git and not name.isdigit() and not name.isalpha())
        return Ref("commit", name) if is_commit else None


def _owner(words: Sequence[str]) -> Literal["project", "other", "unstated"]:
    """Whose version follows these words: "vLLM version", "the driver from 535.1 to", "works with"."""
    is_adjacent = True
    for index, word in reversed(list(enumerate(words))):
        if word == "PROJECT":
            return "project"
        if VERSION_WORD.fullmatch(word) or (word == "(" and is_adjacent):
            continue
        if BOUND_WORD.fullmatch(word) and any(
            OTHER_SOFTWARE.fullmatch(name) and VERSION_WORD.fullmatch(noun)
            for name, noun in pairwise(words[max(0, index - 3) : index])
        ):
            return "other"  # "torch versions newer than"
        if LINKING_WORD.fullmatch(word) or CHANGES.fullmatch(word) or re.fullmatch(rf"v?\d[\w.]*|b\d+|{HASH}", word):
            is_adjacent = False
            continue
        if OTHER_SOFTWARE.fullmatch(word):
            # "Fails on CUDA from b5000" and "fails on my GPU and 0.11.4 works" name no version of those.
            return "other" if is_adjacent or _is_changed(words[max(0, index - 3) :]) else "unstated"
        if ORDINARY_WORD.fullmatch(word):
            return "unstated"
        is_object = any(CHANGES.fullmatch(one) for one in words[max(0, index - 2) : index])  # "updated Foo to"
        return "other" if (is_adjacent and words[-1] != "(") or is_object else "unstated"
    return "unstated"


def _is_changed(words: Sequence[str]) -> bool:
    return any(CHANGES.fullmatch(word) or word in ("is", "was") or word[0].isdigit() for word in words[-6:]) and (
        words[-1] != "and"
    )


def _image_ref(image: str, tag: str) -> Ref:
    if build := re.search(r"\bb\d{4,5}\b", tag):
        return Ref("build", build[0], image=image, tag=tag)
    if release := re.match(rf"v?{RELEASE}", tag):
        return Ref("release", release[0], image=image, tag=tag)
    commit = re.search(rf"-({HASH})$", tag)
    return Ref("tag", tag, commit[1] if commit and not commit[1].isdigit() else None, image, tag)
