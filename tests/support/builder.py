"""A builder with a tree made from a dict, for tests of building and running."""

import functools
import secrets
import time

import psutil

from bisector.builds import Builder, Job, Layout, Watch, check_sandbox
from bisector.errors import Fault
from bisector.spec import parse_spec
from support.needs import require


@functools.cache
def sandbox_starts():
    try:
        check_sandbox()
    except Fault:
        return False
    return True


def layout(tree=None, key=None, **options):
    def populate(root):
        root.mkdir()
        for name, text in (tree or {}).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
            (root / name).chmod(0o755 if text.startswith("#!") else 0o644)

    return Layout(key or repr(tree), options.pop("candidate", "c0ffee"), populate, **options)


class Builders:
    """Each call stands for a new job on one machine."""

    def __init__(self, home, sandbox=False):
        if sandbox:
            require(sandbox_starts(), "a working bubblewrap")
        self.home, self.sandbox = home, sandbox

    def builder(self, *, job=None, trust="admin", inherit=False, revisions=None, clean="", incremental=True, **fields):
        spec = parse_spec({"repo": "example", "repro": "true", **fields})
        job = Job(job or secrets.token_hex(4), spec, trust, trust == "admin", self.sandbox, inherit, revisions or {})
        return Builder(self.home, job, clean, incremental=incremental)

    def runs(self, count, candidate=None, *, seconds=120, **fields):
        with self.builder(**fields).build(candidate or layout(), Watch()) as build:
            return [build.run(seed, lambda: seconds, Watch()) for seed in range(1, count + 1)]

    def run(self, candidate=None, **fields):
        return self.runs(1, candidate, **fields)[0]

    def output(self, candidate=None, **fields):
        capture = self.run(candidate, **fields)
        assert not capture.failed, capture.log
        return capture.stdout.strip()

    def builds(self, candidate=None, **fields):
        """Whether a job has to build."""
        with self.builder(**fields).build(candidate or layout(), Watch()) as build:
            assert build.failure is None, build.failure.log
            return build.fresh


def nap():
    """A `sleep` command that no other process has, and that ends by itself if a test fails to end it."""
    return f"sleep 100.{secrets.randbelow(10**9)}"


def alive(command):
    return any(process.info["cmdline"] == command.split() for process in psutil.process_iter(["cmdline"]))


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
