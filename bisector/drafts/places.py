"""Where the versions are to come from: the cheapest place that has both ends, and the reporter's own if it can be."""

import re
from collections.abc import Sequence

from bisector.drafts.claims import Claim
from bisector.drafts.projects import Project
from bisector.drafts.tags import Tags
from bisector.drafts.versions import IMAGE, RELEASE, Ref
from bisector.errors import BadInput
from bisector.spec import parse_spec

FIRST_DOWNLOAD = 2800  # llama.cpp published no Linux builds much before this one
NUMBER = re.compile(rf"(?:(?<=^v)|^){RELEASE}|\bb\d{{4,5}}\b")
IN_A_CONTAINER = re.compile(r"(?i)(?<!without )(?<!outside )(?<!not )\b(?:docker|podman|container|kubernetes|k8s)\b")
OWN_INSTALL = re.compile(r"(?i)\bpip3? install|dockerfile|from source")


def image_of(ends: Sequence[Claim], project: Project, report: str) -> tuple[str, list[str], str] | None:
    """The image that the reporter runs, the tag of each end, and the words that show it."""
    refs = [end.ref for end in ends]
    named = {ref.image for ref in refs if ref.image}
    if len(named) == 1 and all(ref.image for ref in refs):
        return (image := named.pop()), [ref.tag or ref.name for ref in refs], image
    if len(named) > 1 or not refs or any("pip" in end.words or not _is_published(end.ref, project) for end in ends):
        return None
    # People name an image once, as in "vllm/vllm-openai:v0.8.5 works and 0.9.0 fails", or only by its `latest`.
    shown = [(ref.image, ref.tag or "") for ref in refs if ref.image]
    shown += [(found[1], found[2]) for found in IMAGE.finditer(report) if project.images.startswith(f"{found[1]}:")]
    for image, tag in shown:
        if number := NUMBER.search(tag):
            tags = [tag.replace(number[0], ref.name.removeprefix("v")) for ref in refs]
            return image, tags, f"{image}:{tag}"
    image, _, form = project.images.partition(":")
    used = re.search(rf"{re.escape(image)}(?::[\w.-]+|(?= ))", re.sub(r"https?://\S+", "", report))
    if not (image and (used := used or (None if OWN_INSTALL.search(report) else IN_A_CONTAINER.search(report)))):
        return None
    if variant := re.search(r":(?:(?:server|light|full)(?:-[a-z]+\d*)?|rocm)$", used[0]):
        form = f"{variant[0][1:]}-{{}}" if project.numbers_builds else "{}-rocm"
    return (image, [form.format(ref.name.removeprefix("v")) for ref in refs], used[0]) if form else None


def is_prebuilt(project: Project, refs: Sequence[Ref], recipe: object) -> bool:
    if project.is_fork or not all(_is_published(ref, project) for ref in refs):
        return False
    try:  # the recipe knows which of its back ends have downloads
        return bool(parse_spec({"prebuilt": True, "recipe": recipe, "prompts": ["any"]}))
    except BadInput:
        return False


def _is_published(ref: Ref, project: Project) -> bool:
    if project.numbers_builds:
        return ref.kind == "build" and int(ref.name[1:]) >= FIRST_DOWNLOAD
    return ref.kind == "release" and "dev" not in ref.name


def git_ref(ref: Ref, project: Project, tags: Tags) -> str | None:
    """The hash where there is one, since a third of llama.cpp's build numbers have no tag."""
    if ref.commit or ref.kind == "tag":
        return ref.commit
    is_bare = ref.kind == "release" and ref.name[0].isdigit()
    return tags.name_of(ref) or (project.tag_prefix + ref.name if is_bare else ref.name)
