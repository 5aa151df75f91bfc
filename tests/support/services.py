"""Real Redis, PostgreSQL, `bisector serve` and `bisector worker` processes, on free loopback ports.

with Service(tmp_path) as service:                       # alone, on SQLite
    job = service.finish(spec)

with Redis(tmp_path) as redis, Postgres() as postgres:   # a fleet
    shared = {"broker_url": redis.url, "database_url": postgres.new_database()}
    with Service(tmp_path, **shared) as service, Worker(tmp_path, "a", **shared):
        ...

Keywords become BISECTOR_* variables.
"""

import itertools
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from support.needs import require

BISECTOR = [sys.executable, "-c", "from bisector.cli import main; main()"]
TOKEN = "operator-token-for-tests"
PATIENCE = 120  # seconds; only a failing test waits this long


def free_port():
    """Below the range that the kernel hands out, so that it is still free when its server restarts."""
    while True:
        port = random.SystemRandom().randrange(12_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port


def wait_for(condition, what="the condition", seconds=PATIENCE, every=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(every)
    return value


def environment(home, env=None, **settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("BISECTOR_")}
    given = {"home": home, "judge": "text", "min_free_gb": 0.001, "draft_offline": 1} | settings
    ours = {f"BISECTOR_{name.upper()}": str(value) for name, value in given.items() if value is not None}
    return inherited | {"OPENBLAS_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""} | ours | (env or {})


def bisector(*args, env):
    return subprocess.run([*BISECTOR, *map(str, args)], env=env, capture_output=True, text=True, timeout=PATIENCE)


class Process:
    """Can be stopped and started again. Its output is kept in `log`."""

    stop_signal = signal.SIGTERM

    def __init__(self, command, log_path, **options):
        self.command, self.log_path, self.options = [str(word) for word in command], Path(log_path), options
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, kind=None, *_):
        self.stop()
        if kind:
            print(f"--- {self.log_path}\n{self.log[-4000:]}")

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def launch(self):
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("ab") as log:
            self.log_start = log.tell()
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self.options
            )

    def start(self):
        def started():
            assert self.process.poll() is None, f"{self.command} exited:\n{self.log}"
            return self.ready()

        self.launch()
        wait_for(started, self.log_path.stem)
        return self

    def said(self, text):
        """Since it last started."""
        return text.encode() in self.log_path.read_bytes()[self.log_start :]

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            self.process.send_signal(self.stop_signal)
            try:
                self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.kill()
                raise

    def kill(self):
        self.process.kill()
        self.process.wait()


class Redis(Process):
    """Saves nothing, so it restarts empty."""

    def __init__(self, folder):
        server, port = require(shutil.which("redis-server"), "redis-server"), free_port()
        self.url = f"redis://127.0.0.1:{port}/0"
        super().__init__([server, "--port", port, "--bind", "127.0.0.1", "--save", ""], Path(folder) / "redis.log")

    def ready(self):
        return self.said("Ready to accept connections")


class Postgres(Process):
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave

    def __init__(self, *, durable=False):
        found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
        programs = Path(require(next(filter(None, found), None), "PostgreSQL")).resolve().parent
        self.folder, self.port, self.numbers = (
            Path(tempfile.mkdtemp(prefix="bisector-pg-")),
            free_port(),
            itertools.count(),
        )
        options = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(self.folder, "postgres")
            options["user"] = "postgres"
        initdb = [programs / "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run(initdb, check=True, capture_output=True, **options)
        flags = ["-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", *([] if durable else ["-F"])]
        super().__init__([programs / "postgres", *flags], self.folder / "postgres.log", **options)

    def __exit__(self, *error):
        super().__exit__(*error)
        shutil.rmtree(self.folder)

    def ready(self):
        return self.said("ready to accept connections")

    def new_database(self):
        import psycopg

        server, name = f"postgresql://postgres@127.0.0.1:{self.port}", f"bisector{next(self.numbers)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"


class Service(Process):
    """`bisector serve`. `client` carries the administrator's token."""

    def __init__(self, folder, *flags, sandbox=False, token=TOKEN, env=None, **settings):
        port, self.home = free_port(), Path(folder) / "service"
        self.url, self.token = f"http://127.0.0.1:{port}", token
        self.env = environment(self.home, env, **{"token": token, "url": self.url} | settings)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False)
        command = [*BISECTOR, "serve", "--port", port, *flags, *([] if sandbox else ["--no-sandbox"])]
        super().__init__(command, Path(folder) / "service.log", env=self.env)

    def __exit__(self, *error):
        self.client.close()
        super().__exit__(*error)

    def ready(self):
        try:
            return bool(self.client.get("/healthz").json())
        except httpx.TransportError:
            return False

    def submit(self, spec):
        reply = self.client.post("/api/v1/jobs", json=spec)
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def job(self, job_id):
        return self.client.get(f"/api/v1/jobs/{job_id}").raise_for_status().json()

    def runs(self, job_id):
        return self.client.get(f"/api/v1/jobs/{job_id}/runs?limit=200").raise_for_status().json()["runs"]

    def workers(self):
        return self.client.get("/api/v1/workers").raise_for_status().json()["workers"]

    def wait(self, job_id):
        """The job's document, once it has ended."""
        wait_for(lambda: self.job(job_id)["ended_at"], f"job {job_id}", every=0.2)
        return self.job(job_id)

    def finish(self, spec):
        return self.wait(self.submit(spec))


class Worker(Process):
    """`bisector worker`, with a home of its own. `wrapper` is a command to start it through."""

    def __init__(self, folder, name, *flags, sandbox=False, wrapper=(), env=None, **settings):
        self.name, self.home = name, Path(folder) / name
        self.home.mkdir(parents=True, exist_ok=True)
        command = [*wrapper, *BISECTOR, "worker", "--name", name, *flags, *([] if sandbox else ["--no-sandbox"])]
        super().__init__(command, Path(folder) / f"{name}.log", env=environment(self.home, env, **settings))

    def ready(self):
        return self.said(f"worker {self.name} offers")
