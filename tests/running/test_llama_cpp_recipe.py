"""The llama.cpp recipe, on small trees that are laid out like each era's, built with real Make and CMake."""

import shutil
import sys
from dataclasses import dataclass

import pytest

from bisector.builds import check_spec
from bisector.builds.builder import Builder
from bisector.builds.layout import Layout
from bisector.errors import BadInput
from bisector.execution.context import Job, Watch
from bisector.spec import parse_spec
from support.needs import require

# Answers with what it was given. Like the real one, it refuses flags that it does not know.
CLI = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static const char *known[] = {"-m", "-f", "-n", "-s", "-c", "-ngl", "--temp", FLAGS};
static int count; static char **words;
static int find(const char *flag) { for (int i = 1; i < count; i++) if (!strcmp(words[i], flag)) return i; return 0; }
int main(int argc, char **argv) {
    count = argc, words = argv;
    int chats = 0;
    for (int i = 1; i < argc; i++) {
        int ok = argv[i][0] != '-';
        for (unsigned k = 0; k < sizeof known / sizeof *known; k++) {
            ok |= !strcmp(argv[i], known[k]);
            chats |= !strcmp(known[k], "-no-cnv");
        }
        if (!ok) return fprintf(stderr, "error: unknown argument: %s\n", argv[i]), 1;
    }
    if (chats && !find("-no-cnv")) pause();
    if (getenv("LOG")) fprintf(stderr, "%s\n", getenv("LOG"));
    else if (getenv("TOOLKIT")) fputs("ggml_cuda_init: found 1 CUDA devices:\n", stderr);
    char prompt[4096] = "";
    prompt[fread(prompt, 1, sizeof prompt - 1, fopen(argv[find("-f") + 1], "r")) - 1] = 0;
    if (!find("--no-display-prompt")) printf("<s> %s", prompt);
    printf(" %s read %zu bytes:", NAME, strlen(prompt));
    for (int i = 1; i < argc; i++) printf(" %s", argv[i]);
    puts(" [end of text]");
    fflush(stdout);
    if (getenv("CRASH")) abort();
}
"""
LAUNCHER = """
#include <unistd.h>
int main(int argc, char **argv) { execvp("./serve.py", argv); }
"""
SERVER = """
import json, sys
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    served = 0
    def do_GET(self):
        self.answer(200 if self.path == READY else 404, {})
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            return self.answer(200, {"tokens": body["content"].split()})
        Handler.served += 1
        words = len(body["prompt"].split())
        self.answer(200, {"content": f"reply {Handler.served} to {words} words: {' '.join(sys.argv[1:])}"})
    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Handler).serve_forever()
"""


@dataclass(frozen=True)
class Era:
    folder: str
    cli: str
    server: str
    cuda: str
    flags: tuple[str, ...] = ()
    make: bool = False
    cmake: bool = True
    ready: str = "/health"


MODERN = ("--no-display-prompt", "--no-escape", "-no-cnv")
ERAS = {
    "make": Era("examples/main", "main", "server", "LLAMA_CUBLAS", make=True, cmake=False, ready="/"),
    "main": Era("examples/main", "main", "server", "LLAMA_CUDA", MODERN[:1], make=True),
    "llama-cli": Era("examples/main", "llama-cli", "llama-server", "GGML_CUDA", MODERN[:2], make=True),
    "tools": Era("tools/main", "llama-cli", "llama-server", "GGML_CUDA", MODERN),
    "completion": Era("tools/completion", "llama-completion", "llama-server", "GGML_CUDA", MODERN),
}


def tree_of(era):
    """Its GPU code is compiled only when TOOLKIT is set. Otherwise the build warns and goes on."""
    flags, server = ", ".join(f'"{flag}"' for flag in era.flags), era.folder.split("/")[0] + "/server"
    files = {
        f"{era.folder}/main.c": f'#define NAME "{era.cli}"\n#define FLAGS {flags}\n{CLI}',
        f"{server}/main.c": LAUNCHER,
        f"{server}/server.cpp": f'get("{era.ready}")',
        "serve.py": f"#!{sys.executable}\nREADY = {era.ready!r}\n{SERVER}",
        "common/common.cpp": flags,
        "ggml-cuda.cu": "int kernels;\n",
        "broken.c": "#error only the needed target may be built\n",
    }
    if era.make:
        files["Makefile"] = (
            f"all: broken\nifdef {era.cuda}\nifdef TOOLKIT\nGPU = -x c ggml-cuda.cu\nendif\nendif\n"
            f"{era.cli}: {era.folder}/main.c\n\t$(CC) $< $(GPU) -o $@\n"
            f"{era.server}: {server}/main.c\n\t$(CC) $< $(GPU) -o $@\n"
        ) + ("main: broken\n" if era.cli != "main" else "")
    if era.cmake:
        modern = era.cuda == "GGML_CUDA"
        files |= {
            "ggml/CMakeLists.txt": f'option({era.cuda} "" OFF)\n' if modern else "",
            "CMakeLists.txt": f"""
                cmake_minimum_required(VERSION 3.14)
                set(CMAKE_C_COMPILER_FORCED ON)
                project(llama C)
                set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${{CMAKE_BINARY_DIR}}/bin)
                {"add_subdirectory(ggml)" if modern else f'option({era.cuda} "" OFF)'}
                {"" if modern else 'option(LLAMA_CUBLAS "deprecated" OFF)'}
                option(LLAMA_BUILD_SERVER "" OFF)
                option(LLAMA_CURL "" ON)
                if(LLAMA_CURL OR LLAMA_CUBLAS)
                    message(FATAL_ERROR "cannot configure")
                endif()
                if({era.cuda} AND DEFINED ENV{{TOOLKIT}})
                    add_library(kernels ggml-cuda.cu)
                    set_source_files_properties(ggml-cuda.cu PROPERTIES LANGUAGE C COMPILE_OPTIONS -xc)
                endif()
                add_executable({"llama-cli" if era.cli == "llama-completion" else "other"} broken.c)
                add_subdirectory({era.folder})
                if(LLAMA_BUILD_SERVER)
                    add_subdirectory({server})
                endif()
            """,
            f"{era.folder}/CMakeLists.txt": f"set(TARGET {era.cli})\nadd_executable(${{TARGET}} main.c)\n",
            f"{server}/CMakeLists.txt": f"set(TARGET {era.server})\nadd_executable(${{TARGET}} main.c)\n",
        }
    return files


def spec_of(model="model.gguf", backend=None, args="", **fields):
    recipe = {"kind": "llama.cpp", "backend": backend, "args": args}
    models = {"main": {"path": str(model)}}
    return parse_spec({"repo": "llama.cpp", "recipe": recipe, "models": models, "prompts": ["Hello"]} | fields)


@pytest.fixture
def run(tmp_path):
    for tool in ("cc", "make", "cmake"):
        require(shutil.which(tool), tool)
    model = tmp_path / "a model.gguf"
    model.write_text("weights")

    def run(era, run_env=None, **fields):
        def populate(root):
            for name, text in (tree_of(ERAS[era]) if era else {"README": ""}).items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(text)
                (root / name).chmod(0o755)

        spec = spec_of(model, **fields)
        check_spec(spec)
        builder = Builder(tmp_path / "home", Job("job", spec, "local", admin=True, sandbox=False, inherit_env=False))
        with builder.build(Layout(str(era), str(era), populate, run_env=run_env or {}), Watch()) as build:
            return build.run(2**31 + 7, lambda: 60, Watch())

    return run


def reply(capture):
    assert not capture.failed, capture.log
    return capture.replies[-1].text


@pytest.mark.parametrize("era", ERAS)
def test_each_era_gives_only_the_generated_text(run, era):
    prompt = 'It\'s "$HOME" \\n `id`\n'
    capture = run(era, prompts=[{"text": prompt, "max_tokens": 9, "temperature": 0}])

    assert reply(capture).startswith(f"{ERAS[era].cli} read {len(prompt)} bytes:")
    assert reply(capture).endswith("a model.gguf -c 1024 -f .llama/prompt.txt -n 9 -s 7 --temp 0.0")
    assert capture.stdout == ""


@pytest.mark.parametrize("era", ["make", "llama-cli", "completion"])
def test_several_prompts_go_to_one_server(run, era):
    capture = run(era, prompts=["Hello", {"text": "Again", "pad_to_tokens": 1000}])
    assert reply(capture).startswith("reply 2 to 1000 words:")
    assert " -c 1280 " in reply(capture)


def test_the_context_is_the_same_throughout_a_search_of_lengths(run):
    search = {"parameter": "N", "good": 10, "bad": 5000, "prompts": [{"text": "Hi", "pad_to_tokens": "N"}]}
    text = reply(run("make", {"N": "10"}, **search))
    assert "to 10 words" in text
    assert " -c 5376 " in text


def test_make_can_be_chosen_and_passes_over_the_stub_of_an_old_name(run):
    repro = "readlink .llama/cli"
    assert run("llama-cli", prompts=[], repro=repro).stdout == "build/bin/llama-cli\n"
    assert run("llama-cli", prompts=[], repro=repro, env={"LLAMA_BUILD_WITH": "make"}).stdout == "../llama-cli\n"


def test_a_repro_that_names_the_port_gets_a_server(run):
    fetch = "import os, http.client as h; c = h.HTTPConnection('127.0.0.1', os.environ['BISECT_PORT'])"
    repro = f"#!{sys.executable}\n{fetch}\nc.request('GET', '/'); print(c.getresponse().status)"
    assert run("make", prompts=[], repro=repro).stdout == "200\n"


def test_args_replace_the_defaults_and_may_name_variables(run):
    text = reply(run("make", backend="cuda", args="-ngl $LAYERS  # why\n-n 3", env={"TOOLKIT": "1", "LAYERS": "40"}))
    assert text.endswith("prompt.txt -s 7 -ngl 40 -n 3")
    assert "999" not in text.split("model.gguf")[1]


@pytest.mark.parametrize("era", ["make", "main", "completion"])
def test_cuda_is_switched_on_by_the_eras_own_option(run, era):
    assert " -ngl 999 " in reply(run(era, requires={"gpus": 1}, env={"TOOLKIT": "1"}))


@pytest.mark.parametrize("era", ["make", "main"])
def test_a_build_that_falls_back_to_the_cpu_is_refused(run, era):
    capture = run(era, backend="cuda")
    assert capture.stage == "build"
    assert "would fall back to the CPU" in capture.log


def test_a_run_that_falls_back_to_the_cpu_is_refused(run):
    def exit_code(log):
        return run("make", {"LOG": log}, backend="cuda", env={"TOOLKIT": "1"}).exit_code

    assert exit_code("ggml_cuda_init: failed to initialize CUDA: no CUDA-capable device is detected") == 125
    assert exit_code("warning: no usable GPU found, --gpu-layers option will be ignored") == 125
    assert exit_code("llama_new_context_with_model: n_ctx = 512") == 125
    assert exit_code("ggml_init_cublas: found 1 CUDA devices:\nllama_new_context_with_model: n_ctx = 512") == 0


def test_a_crash_keeps_its_signal_and_its_output(run):
    capture = run("make", {"CRASH": "1"})
    assert capture.signal == 6
    assert "main read 5 bytes" in capture.stdout


@pytest.mark.parametrize(
    ("era", "fields", "reason"),
    [
        (None, {}, "no llama.cpp program"),
        ("tools", {"backend": "vulkan"}, "no vulkan back end"),
        ("tools", {"env": {"LLAMA_BUILD_WITH": "make"}}, "cannot be built with Make"),
    ],
)
def test_a_commit_that_cannot_do_the_job_says_why(run, era, fields, reason):
    capture = run(era, **fields)
    assert capture.stage == "build"
    assert reason in capture.log


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"models": {}}, "model named 'main'"),
        ({"backend": "cdua"}, "did you mean 'cuda'"),
        ({"backend": "cpu", "args": "-ngl 40"}, "would ignore the GPU layers"),
        ({"args": "--color -i"}, "'-i' would wait"),
        ({"args": "-r 'User:"}, "no closing quotation"),
        ({"args": "-t 1", "server": ".llama/server"}, "put the arguments there"),
        ({"package": "llama-cpp-python"}, "cannot go with 'package'"),
    ],
)
def test_a_job_that_could_never_run_is_refused(fields, reason):
    with pytest.raises(BadInput, match=reason):
        check_spec(spec_of(**fields))


def test_a_job_may_keep_the_engines_own_context(run):
    assert " -c " not in reply(run("llama-cli", recipe={"kind": "llama.cpp", "context": "default"}))
    assert " -c 512 " in reply(run("llama-cli", recipe={"kind": "llama.cpp", "context": 300}))
