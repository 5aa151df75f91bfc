import http.server
import json
import os
import re
import socket
import sys
import threading
import zipfile
from datetime import UTC, datetime

import pytest

from bisector.builds import Watch, index_settings
from bisector.errors import Fault
from bisector.spec import parse_spec
from support.builder import layout
from support.jobs import bisect

JUNE = datetime(2024, 6, 1, tzinfo=UTC)
RELEASES = {  # name, version: the day of upload, and what it requires
    ("kernel", "1.0"): ("2024-01-01", []),
    ("kernel", "2.0"): ("2024-05-01", []),
    ("kernel", "3.0"): ("2024-09-01", []),
    ("other", "1.0"): ("2024-01-01", []),
    ("other", "2.0"): ("2024-09-01", []),
    ("engine", "1.0"): ("2024-01-01", ["kernel==1.0"]),
    ("loose", "2.0"): ("2024-05-01", ["other"]),
    ("loose", "3.0"): ("2024-10-01", ["other"]),
    ("modern", "1.0"): ("2024-10-01", ["kernel>=3"]),
}


def wheel(folder, name, version, requires=()):
    (folder / name).mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION = {version!r}\ndef main(): print(VERSION)\n",
        f"{name}.bin": "x" * (2 << 20),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {line}\n" for line in requires)
        + "".join(f"Provides-Extra: {extra}\n" for extra in re.findall(r'extra == "(.+?)"', str(requires))),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name}-version = {name}:main\n",
    }
    with zipfile.ZipFile(folder / name / f"{name}-{version}-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as archive:
        for path, text in files.items():
            archive.writestr(path, text)
        archive.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"]))
    links = "".join(f'<a href="{path.name}">{path.name}</a>' for path in (folder / name).glob("*.whl"))
    (folder / name / "index.html").write_text(links)


@pytest.fixture(autouse=True)
def no_other_index(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")


@pytest.fixture(scope="module")
def undated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    for (name, version), (_, requires) in RELEASES.items():
        wheel(folder, name, version, requires)
    return folder


@pytest.fixture(scope="module")
def dated(undated):
    class Index(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=undated)

        def do_GET(self):
            files = [
                {"filename": file, "url": file, "hashes": {}, "upload-time": f"{day}T00:00:00Z"}
                for (name, version), (day, _) in RELEASES.items()
                if self.path == f"/{name}/" and (file := f"{name}-{version}-py3-none-any.whl")
            ]
            if not files:
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
            self.end_headers()
            return self.wfile.write(json.dumps({"meta": {"api-version": "1.1"}, "files": files}).encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def versions(*names):
    return f"python -c 'import {', '.join(names)}; print({', '.join(f'{name}.VERSION' for name in names)})'"


def project(*requires):
    """Builds itself with no back end from an index."""
    backend = f"""
import zipfile, os
def build_editable(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(folder + "/own-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("own.pth", os.path.abspath("src"))
        needs = "".join(f"Requires-Dist: {{line}}\\n" for line in {requires!r})
        wheel.writestr("own-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: own\\nVersion: 1\\n" + needs)
        wheel.writestr("own-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("own-1.dist-info/RECORD", "")
    return "own-1-py3-none-any.whl"
"""
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    return layout({"pyproject.toml": system, "backend.py": backend, "src/own.py": "VERSION = 'own'"}, date=JUNE)


def test_a_changed_pin_takes_effect_and_the_rest_is_as_of_the_date(either, dated):
    fields = {"recipe": "python", "index": dated, "repro": versions("own", "kernel", "other")}
    assert either.output(project("kernel", "other"), **fields) == "own 2.0 1.0"
    assert either.output(project("kernel==3.0", "other"), **fields) == "own 3.0 1.0"


def test_the_date_is_lifted_only_where_a_pinned_requirement_needs_it(plain, dated):
    builder = plain.builder(requirements=["modern==1.0", "other"], index=dated, repro=versions("kernel", "other"))
    with builder.build(layout(date=JUNE), Watch()) as build:
        assert build.run(1, lambda: 60, Watch()).stdout == "3.0 1.0\n"
        assert build.notes == ["No release of kernel from a candidate's date would do, so a newer one was used."]


def test_an_index_without_dates_has_no_cut_off(either, undated):
    assert (
        either.output(layout(date=JUNE), requirements=["kernel"], index=undated.as_uri(), repro="kernel-version")
        == "3.0"
    )


def test_an_extra_index_without_dates_counts_unless_it_is_a_mirror(plain, dated, tmp_path, monkeypatch):
    wheel(tmp_path / "extra", "kernel", "3.0")
    wheel(tmp_path / "extra", "other", "9.0+private")
    monkeypatch.setenv("PIP_INDEX_URL", dated)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", (tmp_path / "extra").as_uri())
    output = plain.output(layout(date=JUNE), requirements=["kernel", "other"], repro=versions("kernel", "other"))
    assert output == "2.0 9.0+private"


def test_a_local_build_in_find_links_is_preferred(either, dated, tmp_path, monkeypatch):
    wheel(tmp_path, "kernel", "3.0+cpu")
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {dated}\nfind-links = {tmp_path}/kernel\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert either.output(layout(date=JUNE), requirements=["kernel==3.0"], repro=versions("kernel")) == "3.0+cpu"


def test_find_links_that_the_worker_cannot_look_into_are_passed_over(plain, dated, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / ("n" * 300)))  # too long a name stops even root
    assert plain.output(layout(), requirements=["kernel==1.0"], index=dated, repro=versions("kernel")) == "1.0"


def test_the_searched_release_overrides_every_pin(either, undated):
    fields = {"requirements": ["engine"], "setup": "uv pip install kernel==3.0", "index": undated.as_uri()}
    with either.builder(**fields, repro=versions("kernel")).build(layout(requirement="kernel==2.0"), Watch()) as build:
        assert build.run(1, lambda: 60, Watch()).stdout == "2.0\n"
        assert build.notes == ["engine requires kernel==1.0; the search installed kernel==2.0 all the same."]


def test_an_old_sglang_keeps_the_extra_that_its_servers_extra_asks_for(plain, tmp_path):
    wheel(tmp_path, "sglang", "0.4", ['sglang[runtime-common]; extra == "srt"', 'other; extra == "runtime-common"'])
    wheel(tmp_path, "other", "1.0")
    fields = {"repo": None, "package": "sglang", "recipe": "sglang", "index": tmp_path.as_uri()}
    assert plain.output(layout(requirement="sglang==0.4"), **fields, repro=versions("other")) == "1.0"


@pytest.mark.parametrize(("test", "changed"), [("other-version", [("other", "1.0", "2.0")]), ("loose-version", [])])
def test_each_release_gets_the_dependencies_of_its_date_and_the_result_says_if_one_is_the_cause(dated, test, changed):
    spec = {"package": "loose", "index": dated, "good": "2.0", "bad": "3.0", "verify": False, "oracle": "exit-code"}
    spec |= {"repro": f"{test} | grep -q {'1.0' if changed else '2.0'}", "min_failure_rate": 0.9}
    result = bisect(spec).result
    assert (result.culprit.id, [(one.name, one.before, one.after) for one in result.dependencies]) == ("3.0", changed)
    assert ("The cause is a dependency and not 3.0 itself" in result.summary) == bool(changed)


def test_candidates_share_large_files_but_not_a_runs_edits(either, undated):
    repro = """cd "$VIRTUAL_ENV"/lib/*/site-packages; ls -i kernel.bin; kernel-version
    echo 'VERSION = "edited"' >> kernel.py; rm kernel.bin"""
    fields = {"requirements": ["kernel"], "index": undated.as_uri(), "repro": repro}
    outputs = [capture.stdout for key in "ab" for capture in either.runs(2, layout(key=key), **fields)]
    assert outputs[0].endswith("kernel.bin\n3.0\n")
    assert outputs == [outputs[0]] * 4


def test_writing_into_a_shared_file_is_a_fault_and_the_next_build_is_clean(plain, undated):
    fields = {"requirements": ["kernel"], "index": undated.as_uri()}
    path = '"$VIRTUAL_ENV"/lib/*/site-packages/kernel.bin'
    with pytest.raises(Fault, match=r"kernel\.bin"):
        plain.runs(2, repro=f"echo > $(echo {path})", **fields)
    assert plain.output(repro=f"cat {path} | wc -c", **fields) == str(2 << 20)


@pytest.mark.parametrize("name", ["kernel.py", "kernel.bin"])
def test_a_setup_that_patches_a_package_patches_it_for_its_own_job_alone(either, undated, name):
    path = f'$(echo "$VIRTUAL_ENV"/lib/*/site-packages/{name})'
    fields = {"requirements": ["kernel"], "index": undated.as_uri(), "repro": f"head -c 7 {path}"}
    assert either.output(setup=f"echo patched > {path}", **fields) == "patched"
    assert either.output(**fields) != "patched"


def test_pip_in_setup_installs_for_the_candidate_and_still_sees_the_callers_packages(plain, undated, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    repro = "python -c 'import kernel, pytest; print(kernel.__file__)'"
    output = plain.output(setup="pip install kernel==1.0", index=undated.as_uri(), repro=repro, inherit=True)
    assert output.startswith("$VIRTUAL_ENV/lib/")


def test_a_conflict_gives_the_resolvers_reason(plain, dated):
    capture = plain.run(layout(date=JUNE), requirements=["engine", "kernel==2.0"], index=dated)
    assert capture.stage == "setup"
    assert "depends on kernel==1.0" in " ".join(capture.stderr.split()).replace("depend on", "depends on")


def test_an_unreachable_index_is_a_fault(plain):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(Fault, match="cannot be reached"):
            plain.run(
                requirements=["a"], index=f"http://127.0.0.1:{closed.getsockname()[1]}", env={"UV_HTTP_RETRIES": 0}
            )


def test_a_commit_with_nothing_to_install_is_unbuildable(plain):
    assert "no pyproject.toml" in plain.run(recipe="python").stderr


def test_uvs_settings_come_before_pips_and_the_jobs_before_both(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://pip.test/simple/")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://extra.test")
    spec = {"repo": "r", "repro": "true"}
    assert index_settings(parse_spec(spec)).urls == ("https://pip.test/simple", "https://extra.test")
    monkeypatch.setenv("UV_DEFAULT_INDEX", "named=https://user:password@uv.test")
    assert index_settings(parse_spec(spec)).anonymous().urls == ("https://uv.test", "https://extra.test")
    assert index_settings(parse_spec(spec | {"index": "https://job.test"})).urls == ("https://job.test",)
