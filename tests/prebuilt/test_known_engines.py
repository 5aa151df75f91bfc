"""Where the recipes look for downloads. The names are those of the projects' releases, served from this machine."""

import json
import time

import pytest

from bisector.access import CALLER, Submitter
from bisector.artifacts import publishers
from bisector.artifacts.downloads import fetched, locate
from bisector.artifacts.fetcher import Fetcher
from bisector.builds import Watch
from bisector.engines.recipes import Tree, find_recipe, llama_cpp_releases
from bisector.spaces.prebuilt import filled_in
from bisector.spec import parse_spec
from support.history import FAILS, PASSES, Repo, git
from support.jobs import bisect, notes
from support.published import conda_channel, script, tar

LINUX, ARM, MAC, OLD_MAC = ("Linux", "x86_64"), ("Linux", "aarch64"), ("Darwin", "arm64"), ("Darwin", "x86_64")


def spec_of(kind, backend=None, good="b8730", bad="b8740", **fields):
    job = {"recipe": {"kind": kind, "backend": backend}, "prebuilt": True, "good": good, "bad": bad}
    return parse_spec(job | {"models": {"main": {"path": "m.gguf"}}, "prompts": ["Hi"]} | fields)


@pytest.fixture
def host(monkeypatch):
    def become(system, machine):
        monkeypatch.setattr("platform.system", lambda: system)
        monkeypatch.setattr("platform.machine", lambda: machine)

    become(*LINUX)
    return become


@pytest.mark.parametrize(
    ("machine", "kind", "backend", "name", "beside"),
    [
        (LINUX, "llama.cpp", None, "-bin-ubuntu-x64.tar.gz", None),
        (ARM, "llama.cpp", None, "-bin-ubuntu-arm64.tar.gz", None),
        (ARM, "llama.cpp", "vulkan", "-bin-ubuntu-vulkan-arm64.tar.gz", None),
        (MAC, "llama.cpp", None, "-bin-macos-arm64.tar.gz", None),
        (OLD_MAC, "llama.cpp", None, "-bin-macos-x64.tar.gz", None),
        (
            LINUX,
            "llama.cpp",
            "cuda",
            "-cuda-12.8-x64.tar.gz",
            "/cudart-llama-{version}-bin-ubuntu-cuda-12.8-x64.tar.gz",
        ),
        (ARM, "ollama", None, "/ollama-linux-arm64.tar.zst", None),
        (MAC, "ollama", None, "/ollama-darwin.tgz", None),
        (LINUX, "ollama", "hip", "/ollama-linux-amd64.tgz", "/ollama-linux-amd64-rocm.tar.zst"),
    ],
)
def test_the_download_suits_the_machine(host, machine, kind, backend, name, beside):
    host(*machine)
    filled = filled_in(spec_of(kind, backend, "b12000", "b12100"))
    assert any(url.endswith(name) for url in filled.download)
    assert filled.download_with[0].endswith(beside) if beside else not filled.download_with


def test_a_mac_runs_on_metal_unless_the_job_says_cpu(host, tmp_path):
    host(*MAC)
    specs = spec_of("llama.cpp"), spec_of("llama.cpp", "cpu")
    metal, cpu = (find_recipe(spec).launch(spec, Tree(tmp_path), {}) for spec in specs)
    assert (metal.device.backend, metal.server.settings["layers"]) == ("metal", 999)
    assert (cpu.device, cpu.server.settings["layers"]) == (None, 0)


@pytest.mark.parametrize(
    ("good", "bad", "image"),
    [("b8730", "b12100", "ggml-org/llama.cpp:light-cuda-"), ("b4000", "b4100", "ggerganov/llama.cpp:light-cuda-")],
)
def test_cuda_builds_from_before_the_archives_are_images(host, good, bad, image):
    assert filled_in(spec_of("llama.cpp", "cuda", good, bad)).image == f"ghcr.io/{image}{{version}}"


def test_a_cuda_job_needs_no_prompt(host):
    spec = {"recipe": {"kind": "llama.cpp", "backend": "cuda"}, "prebuilt": True, "bad": "b8740"}
    assert "-cuda-" in filled_in(parse_spec(spec | {"models": {"main": {"path": "m.gguf"}}})).image


def test_vllms_wheels_suit_the_driver(tmp_path):
    def installed(cuda, version):
        spec = spec_of("vllm", env={"CONDA_OVERRIDE_CUDA": cuda})
        return " ".join(find_recipe(spec).install(spec, Tree(tmp_path, version))), filled_in(spec).source.download[0]

    assert installed("13.0", "0.20.0") == ("", "https://wheels.vllm.ai/{sha}/vllm/")
    assert installed("12.4", "0.19.1") == ("", "https://wheels.vllm.ai/{sha}/cu129/vllm/")
    assert "/whl/cu129 --extra-index-url=https://wheels.vllm.ai/0.20.0/cu129" in installed("12.4", "0.20.0")[0]


@pytest.fixture
def llama_cpp(tmp_path, server, host, monkeypatch):
    """Publishes builds, each given by its number and the body of its `llama-cli`, and searches them."""
    monkeypatch.setattr(llama_cpp_releases, "REPO", server.url)

    def search(bodies, kind="ubuntu-x64", **fields):
        repo = Repo(tmp_path / "repo")
        for (number, body), sha in zip(bodies.items(), repo.line([{}] * len(bodies)), strict=True):
            git(repo.path, "tag", f"b{number}", sha)
            if body:
                archive = tar({f"llama-b{number}/llama-cli": script(body)}, "gz")
                server.files[f"/releases/download/b{number}/llama-b{number}-bin-{kind}.tar.gz"] = archive
        job = {"recipe": "llama.cpp", "prebuilt": True, "repro": "llama-cli -p Hi", "verify": False}
        return bisect(job | {"source": {"repo": str(repo.path), "build": "false"}, "min_failure_rate": 0.9} | fields)

    return search


def test_a_release_stands_for_the_build_that_it_names_and_cuda_brings_its_libraries(llama_cpp, server):
    loads = """[ $1 = --list-devices ] && exec echo '  CUDA0: A100'; ls "${LD_LIBRARY_PATH%%:*}"/libcudart.so.12"""
    for number, release in ((11146, "v0.5.0"), (11669, "v0.7.0")):
        name = f"cudart-llama-b{number}-bin-ubuntu-cuda-12.8-x64"
        server.files[f"/releases/download/b{number}/{name}.tar.gz"] = tar({f"{name}/libcudart.so.12": b"\x7fELF"}, "gz")
        server.files[f"/releases/download/{release}/nightly-tag.txt"] = f"b{number}\n".encode()
    recipe, bodies = {"kind": "llama.cpp", "backend": "cuda"}, {11146: loads, 11669: f"{loads}; {FAILS}"}
    document = llama_cpp(bodies, "ubuntu-cuda-12.8-x64", recipe=recipe, good="0.5.0", bad="v0.7.0")
    assert document.result.culprit.id == "b11669"
    assert "v0.7.0 is the build b11669" in notes(document)["nearest_version"]


def test_a_range_from_before_the_archives_says_where_they_begin(llama_cpp):
    assert "begin at b2699" in llama_cpp({2600: None, 2700: FAILS}, good="b2600", bad="b2700").error


def test_an_archive_that_lacks_its_library_is_not_blamed(llama_cpp):
    broken = "echo 'error while loading shared libraries: libllama.so: cannot open shared object file' >&2; exit 127"
    bodies = {4400: PASSES, 4410: broken, 4420: broken, 4550: PASSES, 4560: broken}
    assert llama_cpp(bodies, good="b4400", bad="b4560").result.culprit.id == "b4560"


def test_conda_says_that_there_is_no_driver_and_takes_the_jobs_word_for_one(tmp_path, monkeypatch):
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "")
    bodies = enumerate((PASSES, FAILS))
    packages = [("toy", f"1.{n}", "cuda126_0", {"bin/toy": script(body)}, ["__cuda"]) for n, body in bodies]
    spec = {"conda": f"{conda_channel(tmp_path, packages)}::toy", "good": "1.0", "repro": "toy", "verify": False}
    spec |= {"requires": {"gpus": 1}}
    assert "this machine has no NVIDIA driver" in bisect(spec).result.model_dump_json()
    assert bisect(spec | {"env": {"CONDA_OVERRIDE_CUDA": "12.8"}}).result.culprit.id == "1.1"


@pytest.fixture
def github(server, tmp_path, monkeypatch):
    """Downloads a release's file by a pattern. The API's first answers are those given."""
    monkeypatch.setattr(publishers, "GITHUB", server.url)
    monkeypatch.setattr(publishers, "GITHUB_API", f"{server.url}/api")
    monkeypatch.setenv("BISECTOR_TRUSTED_HOSTS", server.host)

    def download(by, *refusals):
        listing, refusals = json.dumps({"assets": [{"name": "a.zip"}]}).encode(), list(refusals)
        server.files["/o/r/releases/download/v1/a.zip"] = b"content"
        server.files["/api/repos/o/r/releases/tags/v1"] = lambda request: (
            request.answer(403, **refusals.pop()) if refusals else request.send_file(listing)
        )
        fetcher, url = Fetcher(tmp_path, by, Watch()), f"{server.url}/o/r/releases/download/v1/*.zip"
        for afresh in (False, True):
            with fetched(fetcher, locate(fetcher, url), afresh=afresh) as file:
                assert file.read_bytes() == b"content"
        return server.gets("/tags/v1")

    return download


def test_a_release_costs_one_request_and_githubs_limit_is_waited_out(github):
    reset = int(time.time()) + 1
    assert len(github(CALLER, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": reset})) == 2
    assert time.time() > reset


@pytest.mark.parametrize(
    ("by", "sent"), [(CALLER, "Bearer secret"), (Submitter("user"), None), (Submitter("local", True, True, True), None)]
)
def test_githubs_token_goes_only_to_its_api_and_only_for_administrators(github, server, monkeypatch, by, sent):
    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    assert [one["Authorization"] for one in github(by)] == [sent]
    assert not any(headers["Authorization"] for _, path, headers in server.requests if not path.startswith("/api"))
