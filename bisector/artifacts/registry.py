"""Ask a registry about a container image, and copy it here, with skopeo. No daemon and no root are needed."""

import base64
import hashlib
import ipaddress
import json
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bisector.access import WEB_SCHEMES, check_address, parse_address
from bisector.artifacts.fetcher import Fetcher
from bisector.builds.toolpaths import tool_paths
from bisector.errors import BadInput, Fault, Unbuildable
from bisector.execution.logs import Log
from bisector.execution.mounts import SandboxPolicy
from bisector.execution.processes import Command
from bisector.execution.runner import Runner
from bisector.execution.sandbox import SandboxRunner
from bisector.execution.settings import RunSettings
from bisector.git.remote import bound_credential

HOW_TO_GET = "on Debian and Ubuntu, run `sudo apt install skopeo umoci bubblewrap`"
ASK_SECONDS, COPY_SECONDS = 600, 6 * 3600
MAX_ANSWER = 64 << 20  # bytes; a million tags take less
NO_SUCH_TAG = re.compile(r"manifest unknown")
REFUSED = re.compile(
    r"name unknown|not known to registry|unauthorized|(?<!permission )denied|authentication required|\b40[134] \("
)
OTHER_PROCESSOR = re.compile(r"no image found in (?:manifest list|image index) for architecture")


class NoSuchTag(Unbuildable):
    """The registry has the image, but not this version of it."""


def tool(name: str) -> str:
    if not (path := shutil.which(name)):
        raise Fault(f"searching images needs skopeo, umoci and bubblewrap, and {name} is missing: {HOW_TO_GET}")
    return path


def registry_url(name: str) -> str:
    """An image's name as an address. As for Docker, a first part with no dot and no port is a user of Docker Hub."""
    first, _, rest = name.partition("/")
    if not (rest and (re.search("[.:]", first) or first == "localhost")):
        first, rest = "docker.io", name
    return f"https://{first}/{'library/' if first == 'docker.io' and '/' not in rest else ''}{rest}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def speaks_plain_http(host: str) -> bool:
    """Docker's rule. The caller's registries.conf can name more such registries."""
    return is_loopback(host)


@dataclass(frozen=True)
class Repository:
    """All the tags of one image."""

    fetcher: Fetcher
    name: str

    def tags(self) -> list[str]:
        return list(json.loads(self._skopeo("list-tags", [], ""))["Tags"] or ())

    def pin(self, tag: str) -> str | None:
        """The digest that the tag stands for now, or None if there is no such tag."""
        try:
            return "sha256:" + hashlib.sha256(self._skopeo("inspect", ["--raw"], f":{tag}")).hexdigest()
        except NoSuchTag:
            return None

    def config(self, digest: str) -> dict[str, Any]:
        """As the OCI image specification lays it out."""
        return dict(json.loads(self._skopeo("inspect", ["--config"], f"@{digest}")))

    def copy(self, digest: str, layout: Path, label: str) -> None:
        """Add the image to an OCI layout. Layers that are there already, from other tags, are not fetched again."""
        self._skopeo("copy", ["--dest-oci-accept-uncompressed-layers"], f"@{digest}", layout, label)

    def _skopeo(
        self, verb: str, options: Sequence[str], version: str, layout: Path | None = None, label: str = ""
    ) -> bytes:
        by, watch, url = self.fetcher.by, self.fetcher.watch, registry_url(self.name)
        check_address("image", url, by, WEB_SCHEMES)
        address, side = parse_address("image", url), "--src-" if layout else "--"
        answer, log = bytearray(), Log(kept=2000)

        def hear(data: bytes) -> None:
            answer.extend(data[: MAX_ANSWER - len(answer)])
            if layout:
                watch.log(data.decode(errors="replace"))

        with tempfile.TemporaryDirectory() as folder:
            own = Path(folder, "own")
            own.mkdir()
            argv = [tool("skopeo"), verb, "--retry-times=3", *options]
            if speaks_plain_http(address.host):
                argv.append(f"{side}tls-verify=false")
            if not by.has_own_logins:  # this machine's logins are not the submitter's
                argv.append(f"{side}authfile={self._write_logins(own / 'auth.json')}")
                argv += [] if bound_credential(address, by) else [f"{side}no-creds"]
            argv += [
                f"docker://{url.removeprefix('https://')}{version}",
                *([f"oci:{layout}:{label}"] if layout else []),
            ]
            runner, env = Runner(), dict(os.environ)
            # A registry can send skopeo anywhere, for a token or a layer. The sandbox lets it reach only public hosts.
            # One on loopback has passed the check above only because the operator trusts it.
            if not (by.admin or is_loopback(address.host)):
                writable = {path: path for path in (own, layout) if path}
                policy = SandboxPolicy(
                    RunSettings.load(sandbox_network=False), tool_paths(env), writable, private_hosts=()
                )
                runner = SandboxRunner(policy, Path(folder, "scratch"))
                env = {name: env[name] for name in ("PATH", "SSL_CERT_FILE", "SSL_CERT_DIR") if name in env}
                env["HOME"] = env["XDG_RUNTIME_DIR"] = str(own)
                argv.insert(1, "--insecure-policy")  # the policy on signatures is in /etc, out of the sandbox's sight
            seconds = COPY_SECONDS if layout else ASK_SECONDS
            ending = runner.run(Command(argv, own, env), [hear, log.write], lambda: seconds, watch, network=True)
        if ending.exit_code != 0:
            raise self._failure(version, ending.excess or ("it took too long" if ending.timed_out else str(log)))
        return bytes(answer)

    def _write_logins(self, path: Path) -> Path:
        url, logins = registry_url(self.name), {}
        if (credential := bound_credential(parse_address("image", url), self.fetcher.by)) and credential.password:
            login = base64.b64encode(f"{credential.username}:{credential.password}".encode()).decode()
            logins[url.split("/")[2]] = {"auth": login}
        path.write_text(json.dumps({"auths": logins}))
        return path

    def _failure(self, version: str, log: str) -> Exception:
        last = log.strip().rpartition("\n")[2]
        cause = re.sub(r'^.*level=fatal msg="(.*)"$', r"\1", last).replace('\\"', '"')
        if OTHER_PROCESSOR.search(cause):
            return Unbuildable(f"the image is not published for this processor, {os.uname().machine}")
        if version and NO_SUCH_TAG.search(cause):
            return NoSuchTag(f"the image {self.name}{version} is no longer published")
        if REFUSED.search(cause):
            return BadInput(f"image: {self.name!r} is private or does not exist, and no credentials were accepted")
        return Fault(f"image: cannot get {self.name}{version}: {cause}")
