"""Bubblewrap around a script: it sees an allow-list of folders, and little else."""

import contextlib
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bisector.errors import Fault
from bisector.execution import proxy
from bisector.execution.context import Watch
from bisector.execution.folders import remove
from bisector.execution.limits import UsageMeter
from bisector.execution.logs import Log
from bisector.execution.mounts import SandboxPolicy, mount_options
from bisector.execution.processes import Command, Ending, Sink, execute
from bisector.execution.runner import BASH, Runner
from bisector.execution.settings import GB, RunSettings

# Runs first inside. The limit on processes must be set there, where it counts this sandbox alone. `kill -0 -1` asks
# whether anything else in the sandbox lives: a `tee` gets a moment to flush before the kernel ends them all.
ENTRY = """
ulimit -u "$1" 2>/dev/null; ulimit -f "$2" 2>/dev/null; shift 2
{ echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null
exec 9>&2 2>/dev/null
"$@" 2>&9 9>&-
status=$?
for _ in {1..20}; do kill -0 -1 || break; sleep 0.01; done
exit $status
"""


@dataclass(frozen=True)
class SandboxRunner(Runner):
    policy: SandboxPolicy
    scratch: Path  # a path out of every script's reach, where a folder is made for each command

    confined = True
    own_bash = BASH  # for our own commands inside

    def run(
        self,
        command: Command,
        sinks: Sequence[Sink],
        limit: Callable[[], float],
        watch: Watch,
        *,
        network: bool = False,
    ) -> Ending:
        policy, scratch = self.policy, self.scratch
        status, complaint, status_fd = Log(), Log(kept=1000), len(sinks) + 1

        def errors(data: bytes) -> None:
            complaint.write(data)
            sinks[1](data)

        meter = UsageMeter(policy.settings, [scratch, *policy.writable.values()])
        shared = policy.settings.sandbox_network or (network and policy.private_hosts is None)
        with contextlib.ExitStack() as stack:
            remove(scratch)
            scratch.mkdir()
            stack.callback(remove, scratch)
            if network and not shared:
                channel = stack.enter_context(proxy.SetupProxy(policy.private_hosts or ()).serving())
                command = self._behind_proxy(command, channel, status_fd + 1)
            outside = _wrap(command, self.own_bash, policy, scratch, status_fd, shared_network=shared)
            ending = execute(outside, [sinks[0], errors, *sinks[2:], status.write], limit, watch, meter.excess)
            reason = meter.excess_at_end(ending)
        # Bubblewrap's own failure exits 1, just like a bad run; only a script that ran has its exit code reported.
        if not (ending.timed_out or ending.excess or "exit-code" in str(status)):
            raise _cannot_start(str(complaint).strip() or f"bubblewrap ended with {ending.exit_code or ending.signal}")
        if reason:
            return replace(ending, exit_code=ending.exit_code or 1, excess=reason)
        return ending

    def _behind_proxy(self, command: Command, channel: int, number: int) -> Command:
        opening = f'{shlex.join(self.python(proxy.OPEN))} <&{number} && exec "$@" {number}<&-'
        argv = [self.own_bash, "-c", opening, "bash", *command.argv]
        return Command(argv, command.cwd, {**command.env, **proxy.VARIABLES}, [channel])


def check_sandbox() -> None:
    """Raise a Fault, with the remedy, unless a sandbox starts here."""
    if sys.platform != "linux":
        raise _cannot_start("it needs Linux")
    log = Log()
    with tempfile.TemporaryDirectory() as folder:
        command = Command(["true"], Path("/"), {"PATH": os.defpath})
        runner = SandboxRunner(SandboxPolicy(RunSettings.load()), Path(folder, "scratch"))
        ending = runner.run(command, [log.write] * 2, lambda: 60, Watch())
    if ending.exit_code != 0:
        raise _cannot_start(str(log).strip() or "a trial command failed in it")


def _wrap(
    command: Command, bash: str, policy: SandboxPolicy, scratch: Path, status_fd: int, *, shared_network: bool
) -> Command:
    if not (bwrap := shutil.which("bwrap")):
        raise _cannot_start("bubblewrap is not installed")
    options = [
        *_isolation(shared_network),
        *mount_options(policy, scratch),
        *("--chdir", str(command.cwd), "--json-status-fd", str(status_fd)),
        # Not bubblewrap's own environment: LD_PRELOAD there would run a job's code outside the sandbox.
        *(word for name, value in command.env.items() for word in ("--setenv", name, value)),
    ]
    # A file keeps the variables out of `ps`.
    (scratch / "options").write_bytes(b"".join(os.fsencode(word) + b"\0" for word in options))
    limits = str(policy.settings.sandbox_processes + 1), str(int(policy.settings.sandbox_disk_gb * GB) // 1024)
    inside = [bash, "-c", ENTRY, "bash", *limits, *command.argv]
    argv = ["/bin/sh", "-c", 'exec "$@" 8<options', "sh", bwrap, "--args", "8", *inside]
    return Command(argv, scratch, {}, command.descriptors, command.meter)


def _isolation(network: bool) -> list[str]:
    return [
        *("--unshare-user", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
        *("--cap-drop", "ALL", "--die-with-parent", "--new-session"),
        *([] if network else ["--unshare-net"]),
        *("--hostname", "localhost"),  # a name that resolves with no network, as torch.distributed needs
    ]


def _cannot_start(reason: str) -> Fault:
    return Fault(
        f"the sandbox cannot start: {reason.rstrip('.')}. {_remedy()} "
        "If you trust everyone who can submit a job, pass --no-sandbox."
    )


def _remedy() -> str:
    if sys.platform != "linux":
        return "Run the worker on Linux."
    if not shutil.which("bwrap"):
        return "Install it, for example with `sudo apt install bubblewrap`."
    with contextlib.suppress(OSError):
        if Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").read_text().strip() == "1":
            return "AppArmor restricts user namespaces: run `sudo deploy/allow-bwrap` on the host, not in a container."
    if os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv"):
        return (
            "Start this container with --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
            "--security-opt systempaths=unconfined."
        )
    return "Allow user namespaces, for example with `sudo sysctl user.max_user_namespaces=15000`; see docs/sandbox.md."
