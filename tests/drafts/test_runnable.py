"""A draft is right when it runs. All of these reports are made up."""

import json
import os
import pty
import subprocess

import pytest

from bisector.builds import check_spec
from bisector.drafts import draft
from bisector.drafts.assembly import ONLY_START, SMALL_MODEL
from bisector.spec import parse_spec, read_fields
from support.history import git
from support.jobs import bisect
from support.services import BISECTOR, environment

LLAMA, OLLAMA = "https://github.com/ggml-org/llama.cpp", "https://github.com/ollama/ollama"
VLLM, OTHER = "https://github.com/vllm-project/vllm", "https://example.org/acme/talk"


def accepted(text, repo, **options):
    spec = draft(text, repo, **options).spec
    check_spec(parse_spec(spec))
    return spec


@pytest.mark.parametrize(
    ("title", "oracle"),
    [
        ("Generation is much slower", "speed"),
        ("Throughput regression", "speed"),
        ("It needs far more VRAM", "memory"),
        ("It stopped using my GPU, and is slow", "device"),
        ("Falls back to the CPU", "device"),
        ("The second request hangs", "signature"),
        ("It crashes after a slow load", None),
        ("It is not slower, but answers wrongly", None),
        ("Accuracy and performance drop", None),
    ],
)
def test_the_symptom_chooses_the_oracle(title, oracle):
    assert accepted(f"{title}\n\n0.9.6 works, 0.12.1 does not.", OLLAMA).get("oracle") == oracle


def test_with_no_good_version_model_or_prompt_a_draft_still_runs_and_says_what_stands_in():
    made = draft("0.12.1 is much slower.", OLLAMA)
    check_spec(spec := parse_spec(made.spec))
    assert (spec.oracle.kind, made.spec["models"], len(spec.prompts)) == ("auto", {"main": SMALL_MODEL}, 1)
    assert any("may need the reporter's" in question for question in made.missing)


def test_for_a_crash_at_the_start_the_server_is_only_started():
    spec = accepted("0.9.2 fails to start, and 0.9.1 is fine.", VLLM)
    assert (spec["repro"], parse_spec(spec).prompts) == (ONLY_START, [])


@pytest.mark.parametrize(
    ("repo", "text", "image", "good"),
    [
        (OLLAMA, "0.9.6 works, 0.12.1 fails.\n### OS\n\nDocker", "ollama/ollama", "0.9.6"),
        (OLLAMA, "0.9.6 works, 0.12.1 fails. I run ollama/ollama:rocm", "ollama/ollama", "0.9.6-rocm"),
        (OLLAMA, "0.9.6 works, 0.12.1 fails, without Docker.", None, "0.9.6"),
        (VLLM, "0.9.1 works, 0.9.2 fails.\n```\nimage: vllm/vllm-openai:latest\n```", "vllm/vllm-openai", "v0.9.1"),
        (VLLM, "0.9.1 works, 0.9.2 fails. In my container I pip install it.", None, "0.9.1"),
        (
            LLAMA,
            "b8101 works, b8120 fails, with ghcr.io/ggml-org/llama.cpp:server-cuda",
            "ghcr.io/ggml-org/llama.cpp",
            "server-cuda-b8101",
        ),
    ],
)
def test_a_reporter_who_uses_the_projects_image_gets_a_search_of_its_tags(repo, text, image, good):
    spec = accepted(text, repo)
    assert (spec.get("image"), spec["good"]) == (image, good)


def test_public_companions_of_a_model_are_downloaded_and_a_server_stays_a_server():
    link = "https://huggingface.co/acme/eyes/resolve/main/proj.gguf"
    spec = accepted(f"```\nllama-server -m <model> -c 99 -hfd acme/tiny:a.gguf --mmproj-url {link}\n```", LLAMA)
    assert spec["recipe"]["args"] == '-c 99 -md "$BISECT_MODEL_DRAFT" --mmproj "$BISECT_MODEL_MMPROJ"'
    assert (spec["models"]["mmproj"], spec["keep_server"]) == ({"hf": "acme/eyes", "files": ["proj.gguf"]}, True)


@pytest.mark.parametrize(
    ("text", "build", "repro"),
    [
        ("```\n$ make -j\n$ ./say hello\nolleh\n```", "make -j", "./say hello"),
        ("```sh\ngit clone x\ncd talk\ntalk --say hi | head\n```", None, "talk --say hi | head"),
        ("Built with `cargo build`. Then `talk greet` dies.", "cargo build", "talk greet"),
        ("### Relevant log output\n```shell\nloading the weights\n```\nI ran `make`.", None, None),
    ],
)
def test_commands_are_told_from_builds_and_from_logs(text, build, repro):
    spec = draft(text, OTHER).spec
    assert (spec.get("build"), spec.get("repro")) == (build, repro)


def test_a_number_that_the_project_never_released_is_no_end():
    text, tags = "0.9.6 works, and 0.35.1 breaks it.\n### Version\n0.12.1", ["v0.9.6", "v0.12.1"]
    assert draft(text, OLLAMA).spec["bad"] == "0.35.1"
    assert draft(text, OLLAMA, tags_of=lambda repo: tags).spec["bad"] == "0.12.1"


@pytest.fixture
def talk(tmp_path):
    """A project in C, whose third release crashes. Returns its folder and that commit."""
    (folder := tmp_path / "talk").mkdir()
    git(folder, "init", "-q")
    (folder / "Makefile").write_text("talk: talk.c\n\tcc -o talk talk.c\n")
    for number in range(1, 5):
        (folder / "talk.c").write_text(f"/* {number} */ int main() {{ {'__builtin_trap();' * (number >= 3)} }}")
        git(folder, "add", ".")
        git(folder, "-c", "user.name=A", "-c", "user.email=a@example.org", "commit", "-qm", str(number))
        git(folder, "tag", f"v1.5.{number}")
    return folder, git(folder, "rev-parse", "v1.5.3").strip()


def test_a_draft_for_any_project_runs_with_its_usual_build_and_finds_its_tags(talk):
    spec = draft("1.5.1 is fine, but `talk --now` crashes in 1.5.4.", str(talk[0])).spec
    assert bisect(spec | {"untrusted": False, "verify": False}).result.culprit.id == talk[1]


def test_the_command_checks_the_tags_and_asks_at_a_terminal(talk, tmp_path):
    (tmp_path / "report").write_text("It crashes in 1.5.4, and 7.7.7 works.")
    words = [*BISECTOR, "draft", "report", "--repo", "talk"]
    options = {"cwd": tmp_path, "env": environment(tmp_path / "home", draft_offline=None), "stdout": subprocess.PIPE}
    spec = json.loads(subprocess.run([*words, "--json"], **options).stdout)["spec"]
    assert (spec.get("good"), spec["bad"]) == (None, "v1.5.4")
    ours, theirs = pty.openpty()
    with subprocess.Popen(["setsid", "--ctty", "--wait", *words], stdin=theirs, stderr=theirs, **options) as process:
        for answer in (b"1.5.2\n", b"talk --now\n"):
            while b"open) " not in os.read(ours, 1000):
                pass
            os.write(ours, answer)
        spec = read_fields(process.stdout.read())
    assert (spec["good"], spec["repro"]) == ("v1.5.2", "talk --now")


def test_a_dash_between_two_images_is_no_model():
    made = draft("0.9.1 works and 0.9.2 fails.\n```\nvllm/vllm-openai:v0.9.1 - v0.9.2\n```", VLLM)
    assert made.spec["models"] == {"main": SMALL_MODEL}
