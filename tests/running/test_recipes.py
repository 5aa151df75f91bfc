"""What the recipes do that needs no real engine. The stand-ins for vLLM and SGLang replay what the real ones sent."""

import json

import pytest

from bisector.builds import check_spec
from bisector.engines.client.llama_flags import Flags
from bisector.engines.recipes import Tree, find_recipe, submodule_patterns, tensor_parallel
from bisector.errors import BadInput
from bisector.spaces.prebuilt import filled_in
from bisector.spec import parse_spec
from support.builder import layout
from support.history import Link, Repo, engine
from support.jobs import bisect
from support.record_replies import CALL, REPLIES

# Lines of --help, cut down from several versions of each year.
HELP = {
    "2024": "  -fa, --flash-attn     enable Flash Attention (default: disabled)\n  --no-mmap   do not memory-map model",
    "2025": "-fa,   --flash-attn                     enable Flash Attention\n--draft-max, --draft, --draft-n N",
    "2026": (
        "-fa,   --flash-attn [on|off|auto]       set Flash Attention use ('on', 'off', or 'auto', default: 'auto')\n"
        "--spec-draft-n-max N                    number of tokens to draft for speculative decoding\n"
        "--draft, --draft-n, --draft-max N       the argument has been removed. use --spec-draft-n-max or\n"
        "                                        --spec-ngram-mod-n-max\n"
        "-lm,   --load-mode MODE                 model loading mode (default: auto)"
    ),
}


@pytest.mark.parametrize(
    ("year", "given", "expected"),
    [
        ("2024", "-fa on -t 1", "-fa -t 1"),
        ("2025", "--flash-attn off -t 1", "-t 1"),
        ("2025", "-fa auto", ""),
        ("2026", "-fa -t 1", "-fa on -t 1"),
        ("2026", "--flash-attn 0", "--flash-attn off"),
        ("2026", "--no-mmap --draft-max 4", "--load-mode none --spec-draft-n-max 4"),
        ("2025", "--spec-draft-n-max 4", "--draft-max 4"),
        ("2024", "-lm none --unknown 1", "--no-mmap --unknown 1"),
    ],
)
def test_llama_cpps_flags_are_respelt_for_each_version(year, given, expected):
    assert Flags(HELP[year]).respell(given.split()) == expected.split()


def spec_of(recipe, **fields):
    return parse_spec({"recipe": recipe, "models": {"main": {"hf": "org/model"}}, "prompts": ["Hi"], **fields})


STAND_IN = """#!/usr/bin/env python3
import http.server, json, os, shlex, sys
recording = json.load(open("recording.json"))
print("Started with", shlex.join(sys.argv[1:]))
print(recording["device"].replace("cpu", os.environ["DEVICE"]), flush=True)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        kind = self.path + " with tools" * ("tools" in body) + ", streamed" * bool(body.get("stream"))
        self.send_response(200 if body.get("model", "main") == "main" else 404)
        self.end_headers()
        self.wfile.write(recording["replies"][kind].encode())
    do_GET = do_POST
http.server.HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Handler).serve_forever()
"""


def replay(plain, tmp_path, kind, file, device="cuda"):
    [recording] = REPLIES.glob(f"{kind}-*.json")
    prompts = ["Hi", {"request": CALL}, {"request": CALL | {"stream": True}}]
    job = {"repo": None, "repro": None, "package": kind, "prompts": prompts, "requires": {"gpus": 2}}
    job |= {"recipe": {"kind": kind, "args": "--dtype $TYPE"}, "models": {"main": {"path": str(tmp_path)}}}
    tree = layout({file: STAND_IN, "recording.json": recording.read_text()}, python=False)
    return plain.run(tree, env={"TYPE": "half", "DEVICE": device, "PATH": "bin:/usr/bin:/bin"}, **job)


@pytest.mark.parametrize(
    ("kind", "file", "before", "after"),
    [
        ("vllm", "bin/vllm", "serve", "--tensor-parallel-size 2"),
        ("vllm", "vllm/entrypoints/openai/api_server.py", "--model", "--tensor-parallel-size 2"),
        ("sglang", "sglang/launch_server.py", "--model-path", "--random-seed 1 --tp-size 2"),
    ],
)
def test_a_python_server_gets_the_model_the_gpus_and_the_jobs_arguments(plain, tmp_path, kind, file, before, after):
    capture = replay(plain, tmp_path, kind, file)
    assert not capture.failed, capture.log
    assert f"Started with {before} {tmp_path} --host 127.0.0.1 --port " in capture.server_log
    assert f"{after} --dtype half" in capture.server_log
    answer, *calls = capture.replies
    assert answer.text == "".join(token.text for token in answer.tokens) == "The capital of France is Paris."
    assert [[(call.name, json.loads(call.arguments)) for call in one.tool_calls] for one in calls] == [
        [("tides", {"port": "Dover"})]
    ] * 2


@pytest.mark.parametrize(("kind", "file"), [("vllm", "bin/vllm"), ("sglang", "sglang/launch_server.py")])
def test_a_python_server_on_the_cpu_does_not_count_for_a_job_that_needs_gpus(plain, tmp_path, kind, file):
    assert replay(plain, tmp_path, kind, file, "cpu").exit_code == 125


@pytest.mark.parametrize("args", ["--pipeline-parallel-size 2", "-dp 2", "--tp-size=1"])
def test_gpus_that_the_job_shares_out_itself_are_left_to_it(args):
    spec = spec_of({"kind": "vllm", "args": args}, repo="r", requires={"gpus": 2})
    assert tensor_parallel(spec, "--tensor-parallel-size") == ""


def vllm_setup(plain, tmp_path, setup_py, uv):
    (tmp_path / "setup.py").write_text(setup_py)
    spec = spec_of("vllm", repo="r")
    stand_ins = f"set -e; git() {{ echo abc123; }}; uv() {{ {uv}; }}\n"
    return plain.run(repro=stand_ins + find_recipe(spec).setup(spec, Tree(tmp_path)) + "find vllm -type f")


@pytest.mark.parametrize(
    ("variable", "value"),
    [("COMMIT", "abc123"), ("LOCATION", "https://wheels.vllm.ai/abc123/vllm-1.0.0.dev")],
)
def test_a_commit_of_vllm_is_installed_over_its_own_kernels(plain, tmp_path, variable, value):
    variable = f"VLLM_PRECOMPILED_WHEEL_{variable}"
    capture = vllm_setup(plain, tmp_path, variable, "env; mkdir vllm; touch vllm/_C.abi3.so")
    assert not capture.failed, capture.log
    assert f"{variable}={value}" in capture.stdout
    assert "VLLM_USE_PRECOMPILED=1" in capture.stdout
    assert "no kernels were installed" in vllm_setup(plain, tmp_path, variable, "true").stderr


def test_a_commit_of_vllm_from_before_december_2024_gets_the_kernels_out_of_its_wheel(plain, tmp_path):
    unpacks = "[ $4 != --target ] || { echo $6; mkdir -p $5/vllm; touch $5/vllm/{_C.abi3.so,engine.py}; }"
    printed = vllm_setup(plain, tmp_path, "if envs.VLLM_USE_PRECOMPILED:", unpacks).stdout.split()
    assert printed[0].startswith("https://wheels.vllm.ai/abc123/")
    assert printed[1:] == ["vllm/_C.abi3.so"]


@pytest.mark.parametrize(
    ("recipe", "space", "address"),
    [
        ("llama.cpp", "download", "llama-{version}-bin-ubuntu-x64.zip"),
        ({"kind": "llama.cpp", "args": "-ngl 9"}, "image", "llama.cpp:light-cuda-{version}"),
        ("ollama", "download", "ollama-linux-amd64.tgz"),
        ("vllm", "package", "vllm"),
        ("sglang", "package", "sglang"),
        ("transformers", "package", "transformers"),
    ],
)
def test_each_recipe_knows_where_its_engine_is_published(recipe, space, address):
    filled = filled_in(spec_of(recipe, prebuilt=True, good="1", bad="2"))
    check_spec(filled)
    assert address in str(getattr(filled, space))
    assert filled.source.repo.startswith("https://github.com/")


@pytest.mark.parametrize(
    ("recipe", "fields", "message"),
    [
        ({"kind": "ollama", "args": "--verbose"}, {}, "not a model parameter"),
        ({"kind": "transformers", "args": "--dtype half"}, {}, "not an option such as"),
        ("transformers", {"concurrency": 2}, "one whole request at a time"),
        ("vllm", {"models": {"llm": {"hf": "a/b"}}}, "model named 'main'"),
    ],
)
def test_a_job_that_a_recipe_cannot_run_is_refused(recipe, fields, message):
    with pytest.raises(BadInput, match=message):
        check_spec(spec_of(recipe, repo="r", **fields))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"path": "."}, "only models of the SmolLM.*convert_hf_to_gguf.py"),
        ({"path": "model.safetensors"}, "name its folder"),
        ({"ollama": "smollm2:135m"}, "run `ollama pull smollm2:135m`"),
        ({"ollama": "../../x"}, "not the name of an ollama model"),
    ],
)
def test_a_model_that_llama_cpp_cannot_load_is_refused_before_any_build(plain, tmp_path, monkeypatch, model, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    (tmp_path / "config.json").write_text('{"model_type": "gemma3"}')
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(BadInput, match=message):
        plain.run(recipe="llama.cpp", repro=None, prompts=["Hi"], models={"main": model})


def with_submodule(path, url, commit):
    return {".gitmodules": f'[submodule "one"]\n\tpath = {path}\n\turl = {url}\n', path: Link(commit)}


LLAMA_CPP = submodule_patterns(spec_of("llama.cpp", repo="r"))


@pytest.mark.parametrize("sparse", [["/*", "!/vendor/lib/ggml/src/kompute"], LLAMA_CPP])
def test_a_nested_submodule_that_is_left_out_is_not_fetched(tmp_path, sparse):
    [inner] = Repo(tmp_path / "lib").line([with_submodule("ggml/src/kompute", "../gone", "1" * 40)])
    repo = Repo(tmp_path / "repo")
    bodies = ["test -f vendor/lib/version.py", "exit 1"]
    good, bad = repo.line([with_submodule("vendor/lib", "../lib", inner) | engine(body) for body in bodies])
    job = {"repo": str(repo.path), "good": good, "bad": bad, "repro": "./engine", "oracle": "exit-code"}
    assert bisect(job | {"sparse": sparse}).result.culprit.id == bad


def test_kompute_is_kept_for_a_job_that_turns_it_on():
    assert submodule_patterns(spec_of("llama.cpp", repo="r", env={"CMAKE_ARGS": "-DGGML_KOMPUTE=ON"})) == []
