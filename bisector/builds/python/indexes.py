"""Where Python packages come from: the job's `index`, or else wherever the user's uv or pip looks."""

import configparser
import contextlib
import os
import re
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from bisector.spec import JobSpec

PYPI = "https://pypi.org/simple"
PYPI_FILES = "https://files.pythonhosted.org"


@dataclass(frozen=True)
class IndexSettings:
    urls: tuple[str, ...]  # simple indexes, the main one first; all are searched, as pip does
    find_links: tuple[str, ...] = ()  # folders or pages of files
    cert: str | None = None  # a bundle of certificate authorities

    def local_paths(self) -> list[Path]:
        """What a sandbox must show. By custom, the files of an index named `simple` lie in a folder beside it."""
        paths = [path for place in (*self.urls, *self.find_links, self.cert or "") if (path := local_path(place))]
        return paths + [
            path.with_name(name) for path in paths if path.name == "simple" for name in ("files", "packages")
        ]

    def hosts(self) -> set[tuple[str, int]]:
        places = [*self.urls, *self.find_links, *([PYPI_FILES] if PYPI in self.urls else [])]
        urls = [urlsplit(place) for place in places if place.startswith("http")]
        return {(url.hostname or "", url.port or (443 if url.scheme == "https" else 80)) for url in urls}

    def anonymous(self) -> "IndexSettings":
        urls, links = (tuple(re.sub(r"://[^/]*@", "://", one) for one in each) for each in (self.urls, self.find_links))
        return IndexSettings(urls, links, self.cert)

    def variables(self) -> dict[str, str]:
        """These settings, for both uv and pip. An empty value stands for a variable that must not be set."""
        main, extra = " ".join(self.urls[:1]), " ".join(self.urls[1:])
        return {
            "UV_DEFAULT_INDEX": main,
            "UV_INDEX": extra,
            "UV_INDEX_URL": "",
            "UV_EXTRA_INDEX_URL": "",
            "UV_FIND_LINKS": ",".join(self.find_links),
            "UV_INDEX_STRATEGY": "unsafe-best-match",  # as pip; else a mirror with one release hides all the others
            "PIP_INDEX_URL": main,
            "PIP_EXTRA_INDEX_URL": extra,
            "PIP_FIND_LINKS": " ".join(self.find_links),
            "PIP_CERT": self.cert or "",
            "SSL_CERT_FILE": self.cert or "",
        }


def local_path(place: str) -> Path | None:
    if place.startswith("file:"):
        return Path(unquote(urlsplit(place).path))
    return Path(place) if os.path.isabs(place) else None


def index_settings(spec: JobSpec) -> IndexSettings:
    pip, uv = _pip_settings(), _uv_settings()
    cert = os.environ.get("SSL_CERT_FILE") or pip.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE")

    def setting(name: str) -> list[str]:
        return list(dict.fromkeys([*uv.get(name, ()), *pip.get(name, "").split()]))

    places = (
        place if "://" in place else os.path.abspath(os.path.expanduser(place)) for place in setting("find-links")
    )
    # pip passes over a folder that is not there; uv would stop.
    links = tuple(place for place in places if (path := local_path(place)) is None or os.path.exists(path))
    if spec.index:
        return IndexSettings((_url(spec.index),), links, cert)
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        return IndexSettings((), links, cert)
    urls = [next(iter(setting("index-url")), PYPI), *setting("extra-index-url")]
    return IndexSettings(tuple(dict.fromkeys(map(_url, urls))), links, cert)


def _url(place: str) -> str:
    return (place if "://" in place else Path(place).expanduser().absolute().as_uri()).rstrip("/")


def _config_folders() -> list[Path]:
    """Where settings are looked for. Those in a later folder override those in an earlier one."""
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    return [*map(Path, shared), Path("/etc"), Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")]


def _pip_settings() -> dict[str, str]:
    *shared, own = _config_folders()
    files = [*(folder / "pip" / "pip.conf" for folder in shared), Path("/etc/pip.conf")]
    files += [Path.home() / ".pip/pip.conf", Path.home() / "Library/Application Support/pip/pip.conf"]
    files += [own / "pip" / "pip.conf", Path(sys.prefix) / "pip.conf"]
    if chosen := os.environ.get("PIP_CONFIG_FILE"):
        files = [] if chosen == os.devnull else [*files, Path(chosen)]
    parser = configparser.RawConfigParser(strict=False)
    for file in files:
        with contextlib.suppress(configparser.Error, UnicodeError):
            parser.read(file)
    pairs = [pair for section in ("global", "install") if parser.has_section(section) for pair in parser.items(section)]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {name.lower().replace("_", "-"): value for name, value in pairs}


def _uv_settings() -> dict[str, list[str]]:
    """uv's settings, under the names that pip has for them."""
    config: dict[str, Any] = {}
    chosen = os.environ.get("UV_CONFIG_FILE")
    files = [Path(chosen)] if chosen else [folder / "uv" / "uv.toml" for folder in _config_folders()]
    for file in () if os.environ.get("UV_NO_CONFIG") else files:
        with contextlib.suppress(OSError, ValueError):
            read = tomllib.loads(file.read_text())
            config |= read | read.get("pip", {})
    indexes = [index for index in config.get("index", ()) if "url" in index and not index.get("explicit")]

    def variable(*names: str, separator: str | None = None) -> list[str]:
        words = (word for name in names for word in os.environ.get(name, "").split(separator) if word)
        # UV_INDEX may hold NAME=URL.
        return [word.split("=", 1)[1] if "=" in word.partition(":")[0] else word for word in words]

    return {
        "index-url": [
            *variable("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
            *(index["url"] for index in indexes if index.get("default")),
            *filter(None, [config.get("index-url")]),
        ],
        "extra-index-url": [
            *variable("UV_INDEX", "UV_EXTRA_INDEX_URL"),
            *(index["url"] for index in indexes if not index.get("default")),
            *config.get("extra-index-url", ()),
        ],
        "find-links": [*variable("UV_FIND_LINKS", separator=","), *config.get("find-links", ())],
    }
