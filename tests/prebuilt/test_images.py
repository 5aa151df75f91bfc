"""Images from a real registry, entered with bubblewrap. None of them has Python."""

import json
import socket
import subprocess
from contextlib import closing

import pytest

from bisector.access import CALLER, Submitter
from bisector.artifacts import registry as registries
from bisector.artifacts.fetcher import Fetcher
from bisector.artifacts.images import unpacked
from bisector.artifacts.registry import Repository
from bisector.builds import Builder, Job, Watch
from bisector.errors import BadInput
from bisector.git import Mirrors
from bisector.settings import Settings
from bisector.spaces import LayoutContext, Target, space_kind
from bisector.spec import parse_spec
from support.history import FAILS, PASSES, Repo, engine
from support.jobs import bisect, notes
from support.needs import require
from support.published import ImageRegistry, script, system_layer, tar

LOGIN = ("robot", "secret", "$2b$04$53LL9hNxQMX8PwyC9SOsdO8uyq7MZJZRHL15n7ORDKBNDhEvbIvlS")
# Answers every request with its first argument as a completion, on the port in its second or else on 8080.
SERVER = r"""
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sockaddr_in place = {AF_INET, htons(count > 2 ? atoi(words[2]) : 8080)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&place, sizeof place) || listen(listener, 9)) return 1;
    for (char body[999], request[9999];;) {
        int client = accept(listener, 0, 0), size = sprintf(body, "{\"data\": [{\"id\": \"toy\"}], \"choices\": "
            "[{\"text\": \"%s\", \"message\": {\"content\": \"%s\"}}]}", words[1], words[1]);
        read(client, request, sizeof request);
        dprintf(client, "HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s", size, body);
        while (read(client, request, sizeof request) > 0);
        close(client);
    }
}
"""


@pytest.fixture(scope="module")
def base():
    return system_layer("bash")


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with closing(ImageRegistry(tmp_path_factory.mktemp("registry"))) as running:
        yield running


@pytest.fixture
def run(registry, tmp_path):
    """One run in one image."""

    def once(reference, gpus=(), admin=True, **fields):
        name, tag = f"{registry.host}/{reference}".rsplit(":", 1)
        spec, watch = parse_spec({"image": name, **fields}), Watch()
        artifact = {"image": name, "digest": Repository(Fetcher(tmp_path, CALLER, watch), name).pin(tag)}
        context = LayoutContext(spec, CALLER, Settings.load(home=tmp_path), Mirrors(tmp_path, CALLER), [], watch)
        layout = space_kind("image").lay_out(Target(tag, space="image", artifact=artifact), context)
        with Builder(tmp_path, Job("job", spec, "test", admin, not admin, admin)).build(layout, watch) as build:
            return build.run(1, lambda: 60, watch, gpus)

    return once


def test_tags_are_ordered_by_history_share_their_layers_and_lead_to_the_commit(registry, base, tmp_path):
    repo, bodies = Repo(tmp_path / "repo"), [FAILS if number >= 3 else PASSES for number in range(7)]
    shas = repo.line([engine(body) for body in bodies])
    for sha, body in list(zip(shas, bodies, strict=True))[::2]:
        labels = {"org.opencontainers.image.revision": sha, "org.opencontainers.image.source": str(repo.path)}
        layers = [base, tar({"app/engine": script(body)})]
        registry.push(f"toy/a:sha-g{sha[:7]}", layers, Entrypoint=["/app/engine"], Labels=labels)
    registry.push("toy/a:latest", [base])
    name = f"{registry.host}/toy/a"
    document = bisect(
        {"image": name, "good": f"{name}:sha-g{shas[0][:7]}", "bad": f"sha-g{shas[6][:7]}", "verify": False}
    )
    assert document.result.culprit.id == f"sha-g{shas[4][:7]}"
    assert [commit.id for commit in document.result.between.commits] == shas[3:5]
    assert "the 4 tags like sha-*" in notes(document)["tags_taken"]
    assert registry.pulls("toy/a", base) == 1


def test_a_script_sees_the_images_files_and_variables_and_not_the_workers(registry, base, run, monkeypatch):
    monkeypatch.setenv("WORKERS_OWN", "seen")
    registry.push("toy/b:1", [base, tar({"etc/motto": b"inside"})], Env=["A=image", "B=image"], Volumes={"/data": {}})
    repro = "echo $A $B $WORKERS_OWN $(</etc/motto) /usr/bin/*; echo >/data/x && echo kept"
    capture = run("toy/b:1", admin=False, env={"B": "job"}, setup="[ -n $https_proxy ]", repro=repro)
    assert capture.stdout.split() == ["image", "job", "inside", "/usr/bin/*", "kept"]


def test_llama_cpps_cuda_image_finds_the_libraries_in_its_working_folder(registry, base, run, tmp_path):
    """As in its Dockerfile: everything is in /app, which only an empty entry of the program's RUNPATH leads to."""
    library = 'int puts(char *); void run(void) { puts("Available devices:\\n  CUDA0: A100"); }'
    program = "void run(void); int main(void) { run(); }"
    for code, options in ((library, "-shared -fPIC -o libllama.so"), (program, "-L. -lllama -Wl,-rpath,: -o cli")):
        subprocess.run(["cc", "-xc", "-", *options.split()], input=code, text=True, check=True, cwd=tmp_path)
    app = {"app/llama-cli": (tmp_path / "cli").read_bytes(), "app/libllama.so": (tmp_path / "libllama.so").read_bytes()}
    settings = {
        "Entrypoint": ["/app/llama-cli"],
        "WorkingDir": "/app",
        "Env": ["LD_LIBRARY_PATH=/usr/local/cuda/lib64"],
    }
    registry.push("toy/llama:1", [base, tar(app | {"bin/sh": (b"2", "bash")})], **settings)
    capture = run("toy/llama:1", recipe={"kind": "llama.cpp", "backend": "cuda"}, repro=".llama/cli")
    assert not capture.failed, capture.log


def test_a_run_may_write_where_tgi_does_and_nothing_of_it_stays(registry, run, tmp_path):
    require("--overlay" in subprocess.getoutput("bwrap --help"), "bubblewrap 0.11")
    (model := tmp_path / "model").mkdir()
    (model / "pytorch_model.bin").touch()
    writes = "mkdir /data out && echo >$BISECT_MODEL_MAIN/model.safetensors && echo changed >>README"
    files = {"tgi-entrypoint.sh": script(writes), "usr/src/README": b"", "etc/resolv.conf": (b"2", "/run/gone")}
    settings = {"Entrypoint": ["/tgi-entrypoint.sh"], "WorkingDir": "/usr/src", "Env": ["HF_HOME=/data"]}
    registry.push("toy/tgi:1", [system_layer("bash", "mkdir"), tar(files)], **settings)
    for _ in range(2):
        capture = run("toy/tgi:1", models={"main": {"path": str(model)}}, setup="! mkdir /data")
        assert (capture.failed, [one.name for one in model.iterdir()]) == (False, ["pytorch_model.bin"]), capture.log


def test_local_ais_images_that_hold_no_engine_are_refused(registry, base):
    for tag in ("v3.1.0", "v3.2.0"):
        registry.push(f"localai/localai:{tag}", [base])
    document = bisect({"image": f"{registry.host}/localai/localai", "good": "v3.1.0", "repro": "true"})
    assert "hold no engine" in document.error


@pytest.mark.parametrize(
    ("fields", "reply"),
    [
        ({}, "its own"),
        ({"server": "entrypoint given $BISECT_PORT"}, "given"),
        ({"server": "serve named $BISECT_PORT"}, "named"),
    ],
)
def test_a_server_is_the_entry_point_or_a_script(registry, base, run, tmp_path, fields, reply):
    subprocess.run(["cc", "-w", "-xc", "-", "-o", tmp_path / "serve"], input=SERVER, text=True, check=True)
    settings = {"Entrypoint": ["./serve"], "Cmd": ["its own"], "WorkingDir": "/app", "ExposedPorts": {"8080/tcp": {}}}
    registry.push("toy/c:1", [base, tar({"app/serve": (tmp_path / "serve").read_bytes()})], **settings)
    capture = run("toy/c:1", prompts=["Hello"], **fields)
    assert [one.text for one in capture.replies] == [reply], capture.log


def test_the_workers_driver_is_lent_with_a_gpu(registry, base, run, tmp_path, monkeypatch):
    for name in ("libcuda.so.580.1", "libnvidia-gpucomp.so.580.1"):
        (tmp_path / name).write_text(name)
    (tmp_path / "libcuda.so.1").symlink_to("libcuda.so.580.1")
    listing = f"\tlibcuda.so.1 (libc6,x86-64) => {tmp_path}/libcuda.so.1\n\tlibz.so.1 (libc6,x86-64) => /lib/libz.so.1"
    (tmp_path / "ldconfig").write_bytes(script(f"echo '{listing}'"))
    (tmp_path / "ldconfig").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    registry.push("toy/d:1", [base], Env=["LD_LIBRARY_PATH=/cuda/compat"])
    repro = 'cd "${LD_LIBRARY_PATH%%:*}" && echo lib* $(<libcuda.so.1)'
    capture = run("toy/d:1", gpus=["GPU-1"], admin=False, repro=repro)
    assert capture.stdout.split() == ["libcuda.so.1", "libnvidia-gpucomp.so.580.1", "libcuda.so.580.1"]


def test_an_image_with_no_bash_or_for_another_processor_says_so(registry, base, run):
    registry.push("toy/e:1", [tar({"bin/bash": (b"2", "/bin/gone")})])
    registry.push("toy/e:2", [base], architecture="riscv64")
    assert "the image has no bash" in run("toy/e:1").stderr
    assert "another processor or system, linux/riscv64" in run("toy/e:2").stderr


def test_a_user_gets_only_bound_credentials_and_only_allowed_hosts(base, tmp_path, monkeypatch):
    with closing(ImageRegistry(tmp_path, LOGIN)) as private:
        private.push("toy/f:1", [base])
        # Under a name that is not loopback's, skopeo runs in the sandbox, and reaches the registry through our proxy.
        host, resolve = f"registry.test:{private.port}", socket.getaddrinfo
        monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
        monkeypatch.setattr(registries, "speaks_plain_http", lambda _: True)
        entry = {"pattern": f"{host}/toy/*", "tokens": ["user"], "username": LOGIN[0], "password": LOGIN[1]}
        (tmp_path / "credentials.json").write_text(json.dumps({"credentials": [entry]}))
        monkeypatch.setenv("BISECTOR_GIT_CREDENTIALS", str(tmp_path / "credentials.json"))
        own, others = (
            Repository(Fetcher(tmp_path, Submitter(by), Watch()), f"{host}/toy/f") for by in ("user", "other")
        )
        with pytest.raises(BadInput, match="private-network address"):
            own.tags()
        monkeypatch.setenv("BISECTOR_TRUSTED_HOSTS", host)
        with unpacked(own, own.pin("1")) as image:
            assert (image.root / "bin/bash").is_file()
        with pytest.raises(BadInput, match="private or does not exist"):
            others.tags()
