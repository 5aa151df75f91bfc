"""Whole drafts, and the commands `draft` and `init`. All of these reports are made up."""

import json
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bisector.api.github.defaults import Defaults
from bisector.builds import check_spec
from bisector.drafts import MAX_REPORT, draft
from bisector.errors import BadInput
from bisector.spec import parse_spec, read_fields
from support.fake_github import REPO, TOKEN, FakeGitHub
from support.history import git
from support.services import BISECTOR, environment

LLAMA = """### Name and Version

version: 5812 (3c9d1e7a)

### GGML backends

Vulkan

### Problem description & steps to reproduce

It has printed rubbish since 2025-07-02. b5790 is fine.

```sh
export GGML_VK_DISABLE_F16=1 HF_TOKEN=hf_secret
./llama-cli -hf acme/small-GGUF:Q8_0 -ngl 99 --temp 0 -i \\
    --lora ~/mine.gguf -p "Name three rivers." -n 64 2>&1 | tee log
```
"""
VLLM = """vllm==0.9.1 answers wrongly, and 0.9.0 does not.

```
vllm serve acme/small --port 8000 --api-key hunter2 --max-model-len=4096 --enforce-eager
curl localhost:8000/v1/chat/completions -d '{
  "model": "acme/small", "messages": [{"role": "user", "content": "Hi"}], "stream": true
}'
```
"""
TRANSFORMERS = """- `transformers` version: 4.39.3

Fine with 4.37.2.

```python
from transformers import pipeline
print(pipeline(model="acme/small")("Hi"))
```
"""
SPECS = {
    LLAMA: {
        "prebuilt": True,
        "good": "b5790",
        "bad": "b5812",
        "recipe": {"kind": "llama.cpp", "backend": "vulkan", "args": "-ngl 99"},
        "models": {"main": {"hf": "acme/small-GGUF", "files": ["*[Qq]8_0*.gguf"]}},
        "prompts": [{"text": "Name three rivers.", "max_tokens": 64, "temperature": 0}],
        "env": {"GGML_VK_DISABLE_F16": "1"},
        "first_seen": "2025-07-02",
    },
    VLLM: {
        "package": "vllm",
        "source": "https://github.com/vllm-project/vllm",
        "good": "0.9.0",
        "bad": "0.9.1",
        "recipe": {"kind": "vllm", "args": "--max-model-len 4096 --enforce-eager"},
        "models": {"main": {"hf": "acme/small"}},
        "prompts": [{"request": {"messages": [{"role": "user", "content": "Hi"}], "stream": True}}],
    },
    TRANSFORMERS: {
        "package": "transformers",
        "source": "https://github.com/huggingface/transformers",
        "good": "4.37.2",
        "bad": "4.39.3",
        "requirements": ["torch"],
        "models": {"main": {"hf": "acme/small"}},
        "repro": "#!/usr/bin/env python3\nimport os\nfrom transformers import pipeline\n"
        'print(pipeline(model=os.environ["BISECT_MODEL_MAIN"])("Hi"))\n',
    },
    "0.12.1 loops, 0.11.4 is OK.\n```\n$ ollama run tiny:1b\n>>> Who are you?\nyou you you\n```": {
        "prebuilt": True,
        "good": "0.11.4",
        "bad": "0.12.1",
        "recipe": {"kind": "ollama"},
        "models": {"main": {"ollama": "tiny:1b"}},
        "prompts": ["Who are you?"],
    },
    "lmsysorg/sglang:v0.4.5-cu124 works, v0.4.6-cu124 fails for the prompt “Hi there”. I start it with "
    "python -m sglang.launch_server --model-path acme/small --tp 2 and wait.": {
        "image": "lmsysorg/sglang",
        "source": "https://github.com/sgl-project/sglang",
        "good": "v0.4.5-cu124",
        "bad": "v0.4.6-cu124",
        "recipe": {"kind": "sglang", "args": "--tp 2"},
        "models": {"main": {"hf": "acme/small"}},
        "prompts": ["Hi there"],
    },
}


@pytest.mark.parametrize("report", SPECS, ids=range(len(SPECS)))
def test_a_full_report_gives_a_job_that_is_accepted(report):
    made = draft(report)
    assert made.spec == SPECS[report] | {"untrusted": True}
    assert made.sources.keys() == made.spec.keys()
    check_spec(spec := parse_spec(read_fields(made.as_yaml())))
    assert spec == parse_spec(made.spec)
    assert draft("\ufeff" + report.replace("\n", "\r\n").replace(" is ", "\xa0is ")).spec == made.spec


def test_each_field_quotes_its_words_and_what_is_left_out_is_asked_for():
    text = draft(LLAMA).as_yaml()
    assert "# From: b5790 is fine.\ngood: b5790\n" in text
    assert "# - What was given to --lora?" in text


def test_a_reporters_secrets_are_not_copied():
    assert not any(secret in draft(LLAMA).as_yaml() + draft(VLLM).as_yaml() for secret in ("hf_secret", "hunter2"))


def test_commits_are_searched_where_nothing_is_published():
    spec = draft(LLAMA.replace("Vulkan", "Metal")).spec
    assert (spec["repo"], spec["bad"], spec.get("prebuilt")) == (
        "https://github.com/ggml-org/llama.cpp",
        "3c9d1e7a",
        None,
    )


def test_a_pasted_command_gives_a_recipe_and_questions():
    made = draft(r'llama-cli.exe -m C:\models\a.gguf -p "Hi" -fa on')
    assert (made.spec["models"], made.spec["recipe"]["args"]) == ({"main": {"path": r"C:\models\a.gguf"}}, "-fa on")
    assert not made.spec.keys() & {"good", "bad"}
    assert len(made.missing) == 5
    assert "from Windows, and its job will run on another system" in made.missing[-1]


def test_arguments_stay_text_for_the_shell():
    args = draft("```\nllama-cli -m a.gguf -r 'x); id; (' -t $(id) --grammar '*' -p Hi; id\n```").spec["recipe"]["args"]
    assert shlex.split(args) == ["-r", "x); id; (", "--grammar", "*"]
    assert args == shlex.join(shlex.split(args))


def test_a_script_for_another_project_does_not_choose_the_version():
    report = "```console\n$ git checkout v2\n$ ./engine --quick\nGGGG\n```"
    assert draft(report, "https://example.org/engine").spec["repro"] == "./engine --quick"


@pytest.mark.parametrize(
    ("text", "cause"), [(" \n", "is empty"), ("x" * (MAX_REPORT + 1), "the limit is")], ids=["empty", "long"]
)
def test_what_is_no_report_is_refused(text, cause):
    with pytest.raises(BadInput, match=cause):
        draft(text)


PIECES = [
    *("b5790", "0.11.4", "v1.2", "3c9d1e7a", "version: 5812 (3c9d1e7a)", "a/ollama:0.1.2", " works", " fails", " but "),
    *(
        " ",
        "\n",
        "\n```\n",
        "\n```sh\n",
        "`",
        '"',
        "'",
        "(",
        ")",
        "..",
        "\x1b[2J",
        "\x85",
        "\u2028",
        "İ",
        "\ud800",
        "\\",
    ),
    *(
        "llama-cli -m a ",
        "ollama run ",
        "vllm serve ",
        "-p ",
        "--x=",
        "./run ",
        "\nrepro: id",
        '-d {"prompt": "a"}',
        "### ",
    ),
]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=16).map(lambda pieces: "A " + "".join(pieces)))
def test_any_text_gives_a_file_with_just_the_drafts_fields_and_versions_from_the_text(text):
    made = draft(text)
    assert read_fields(made.as_yaml(), "yaml").keys() == made.spec.keys()
    assert "\x1b" not in made.as_yaml()
    assert all(made.spec.get(end, "").lstrip("vb") in text.replace("\x1b[2J", "") for end in ("good", "bad"))


def command(*words, cwd, text=None, **settings):
    env = environment(cwd / "home", **settings)
    return subprocess.run([*BISECTOR, *words], input=text, cwd=cwd, env=env, capture_output=True, text=True)


def test_an_issue_is_read_with_its_comments_and_the_token_goes_only_to_its_own_host(tmp_path):
    with FakeGitHub(tmp_path) as github:
        github.open_issue("v2.0 prints garbage", None)
        github.say("v1.4 works.", "reporter")
        github.say("v1.9 works.", "other[bot]")
        url = f"{github.url}/{REPO}/issues/1#issuecomment-5"
        done = command("draft", url, "--json", cwd=tmp_path, github_token=TOKEN, github_api_url=github.api_url)
        refused = command("draft", url, cwd=tmp_path, github_token=TOKEN)
    spec = {"repo": f"{github.url}/{REPO}", "good": "v1.4", "bad": "v2.0", "first_seen": "2025-03-04"}
    assert json.loads(done.stdout)["spec"] == spec | {"recipe": "auto", "untrusted": True}
    assert (refused.returncode, "401" in refused.stderr) == (2, True)


def test_init_writes_valid_files_and_keeps_those_that_are_there(tmp_path):
    git(tmp_path, "init", "-q")
    (tmp_path / "src").mkdir()
    (tmp_path / "CMakeLists.txt").touch()
    assert command("init", cwd=tmp_path / "src").returncode == 0
    config = tmp_path / ".github/bisector.yml"
    assert Defaults.parse(config.read_bytes()).fields["build"].startswith("cmake")
    assert "bisector action" in (tmp_path / ".github/workflows/bisect.yml").read_text()
    config.write_text("build: mine")
    assert "Kept .github/bisector.yml" in command("init", cwd=tmp_path).stdout
    assert config.read_text() == "build: mine"
