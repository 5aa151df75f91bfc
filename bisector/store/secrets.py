"""What counts as a secret, and the blanking of this machine's own before anything that a job wrote is stored."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

from bisector.execution.settings import RunSettings

HIDDEN = "***"
WHOLE_WORDS_BELOW = 8  # a shorter secret also occurs inside other words, and those are left to be read
SHORTEST_WORD = 3  # blanking every "1" or "ab" would ruin a log, so such a value is hidden only as NAME=value
LONGEST_USER = 19  # a longer name before a URL's password is a token, as in TOKEN:x-oauth-basic

LOGIN = re.compile(r"(?<=://)(?!git@)[^/\s]{1,2000}(?=@)")
SIGNED = re.compile(r"(?i)[?&][\w-]{0,40}(?:token|key|secret|password|credential|signature|sig|auth)=([^&#\s'\"$]+)")
# Issuers mark their tokens so that scanners know them. That finds those which a script reads from a file.
ISSUED = re.compile(
    r"(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|(?:github_pat_|pypi-AgE)[\w-]{30,}"
    r"|bis_[\w-]{43}|glpat-[\w-]{20,}|sk-(?=[\w-]{0,80}\d)[\w-]{32,}|xox[abps]-[\w-]{20,}|A[KS]IA[A-Z0-9]{16}\b)"
)
SECRET_NAME = re.compile(
    r"(?i)SECRET|PASSW|PASSPHRASE|CREDENTIAL|TOKEN(?!S|IZ)|COOKIE|WEBHOOK|APIKEY|AUTHORIZATION|._PWD$"
    r"|(?:^|_)(?:(?:KEYS?|KEY_ID|PASS|PAT|PIN|AUTH|DSN|CREDS|JWT|OTP)(?:_?\d+)?$|(?:API|ACCESS|PRIVATE)_KEY)"
)
# These say where a secret is, or mean a model's tokens.
NOT_SECRET_NAME = re.compile(
    r"(?i)_(?:PATH|FILE|DIR|SOCK|TOKEN_(?:IDS?|LIMIT|BUDGET|COUNT))$|^GIT_CONFIG_KEY_"
    r"|(?:^|_)(?:[BE]OS|EOT|PAD|UNK|STOP|FIRST|PER|MAX|NUM)_TOKEN"
)
SWITCH = re.compile(r"(?i)|[01]|true|false|yes|no|on|off|none|null|empty")
SETTING_NAME = re.compile(
    r"(?i)(?:GGML|LLAMA|VLLM|SGLANG|OLLAMA|CUDA|NVIDIA|HIP|ROCM|HSA|(?:PY)?TORCH|TRITON|NCCL|OMP|MKL|CMAKE|LC)_.+"
    r"|CC|CXX|LANG|TZ|.*FLAGS|(?:.+_)?(?:BACKEND|DEVICES?|D?TYPE|MODE|MODEL|LEVEL|ARCH|PROMPT|VERSION|SEED|QUANT)"
)
SETTING_VALUE = re.compile(
    r"(?i)(?:[-+]?\d{1,7}(?:\.\d+)*(?:e-?\d+|[kmg]i?b?|m?s)?(?:[,; x]|$))+|(?:~|\.{0,2})/[\w.+/:-]*"
    r"|auto|default|cpu|gpu|cuda(?::\d+)?|rocm|vulkan|metal|sycl|debug|info|warn(?:ing)?|error|release|eager"
    r"|(?:b?f|fp|b?float|int)\d+|i?q\d\w{0,5}"
)
RANDOM = re.compile(r"(?=[a-z\d]*[A-Z])(?=[A-Z\d]*[a-z])(?=[A-Za-z]*\d)[A-Za-z\d]{16}|[\da-f]{24}")


def is_named_secret(name: str, value: str) -> bool:
    return bool(SECRET_NAME.search(name)) and not (NOT_SECRET_NAME.search(name) or SWITCH.fullmatch(value.strip()))


def is_plain(name: str, value: str) -> bool:
    """Whether a variable is plainly a setting. Whatever is in doubt counts as a secret."""
    if is_named_secret(name, value) or len(value) > 500 or RANDOM.search(value) or any(credentials_in(value)):
        return False
    return bool(SWITCH.fullmatch(value) or SETTING_VALUE.fullmatch(value) or SETTING_NAME.fullmatch(name))


def credentials_in(text: str) -> Iterator[str]:
    """Those in its URLs, and the tokens that are known by their form."""
    found = SIGNED.findall(text) + ISSUED.findall(text)
    for login in LOGIN.findall(text):
        user, _, password = login.partition(":")
        found += [user, password] if len(user) > LONGEST_USER or not password else [password]
    yield from (*found, *map(unquote, found))


def spellings(value: str) -> set[str]:
    """As it is, and as JSON, Python, a URL and `set -x` write it. Line by line, as a log may indent a key."""
    lines = [line.strip() for line in value.splitlines()]
    found = set()
    for line in (line for line in lines if len(lines) == 1 or len(line) >= WHOLE_WORDS_BELOW):
        raw = line.encode(errors="replace")
        octal = "".join(chr(byte) if byte < 128 else f"\\{byte:o}" for byte in raw)
        quoted = (json.dumps(line), json.dumps(line, ensure_ascii=False), repr(line))
        found |= {line, *(text[1:-1] for text in quoted), quote(raw, safe=""), line.replace("'", r"'\''"), octal}
    return found - {""}


def places_of(secrets: Iterable[tuple[str, str]], text: str) -> Iterator[tuple[int, int]]:
    """Where these secrets, each after its variable's name, and any issued token stand in `text`."""
    yield from (token.span() for token in ISSUED.finditer(text))
    for name, secret in secrets:
        start = -1
        while (start := text.find(secret, start + 1)) >= 0:
            end = start + len(secret)
            if len(secret) >= WHOLE_WORDS_BELOW or _stands_alone(name, text, start, end):
                yield start, end
                start = end - 1


def _stands_alone(name: str, text: str, start: int, end: int) -> bool:
    before, after = text[max(0, start - len(name) - 8) : start], text[end : end + 2]
    if re.match(r"[^\W_]|\.\d", after):
        return False
    if end - start < SHORTEST_WORD:
        return bool(name) and before.rstrip("'\"").endswith((f"{name}=", f"{name}': ", f'{name}": '))
    # An escape such as \n, or a colour's code, ends in a letter but is no part of the word.
    return not re.search(r"(?:[^\W_]|\d\.)\Z", re.sub(r"(?:\\[nrt]|\[[\d;]*m)\Z", " ", before))


def machine_secrets() -> frozenset[tuple[str, str]]:
    """Those of this process: what scripts inherit or are passed, and our own settings."""
    return _secrets_among(tuple(os.environ.items()))


@lru_cache(maxsize=1)
def _secrets_among(variables: tuple[tuple[str, str], ...]) -> frozenset[tuple[str, str]]:
    passed, found = RunSettings.load().pass_env, set()
    for name, value in variables:
        is_secret = is_named_secret(name, value) and not (value.startswith("/") and os.path.exists(value))
        whole = is_secret or (name in passed and not is_plain(name, value))
        for secret in (value,) * whole + tuple(credentials_in(value)):
            found |= {(name, spelling) for spelling in spellings(secret)}
    return frozenset(found)


def scrub(written: Any, spec: dict[str, Any] | None = None) -> Any:
    """`written` without this machine's secrets, which not even a job's owner may read.

    Only whole secrets are blanked. If parts were, a script could print guesses and learn one letter by letter.
    """
    # Runs are judged after this, so a password such as "test" must not take a word out of the job's own pattern.
    asked = json.dumps([spec.get("oracle"), spec.get("prompts")]) if spec else ""
    secrets = [one for one in machine_secrets() if len(one[1]) >= WHOLE_WORDS_BELOW or one[1] not in asked]
    if not any(places_of(secrets, "\n".join(strings_in(written)))):
        return written

    def blanked(text: str) -> str:
        parts, done = [], 0
        for start, end in sorted(places_of(secrets, text)):
            parts += [text[done:start], HIDDEN * (start >= done)]  # a long row of stars would read as gibberish
            done = max(done, end)
        return "".join(parts) + text[done:]

    return with_each_string(written, blanked, keys=False)


def strings_in(value: Any) -> list[str]:
    found: list[str] = []
    with_each_string(value, found.append)
    return found


def with_each_string(value: Any, change: Callable[[str], Any], *, keys: bool = True) -> Any:
    if isinstance(value, dict):
        return {
            change(key) if keys and isinstance(key, str) else key: with_each_string(item, change, keys=keys)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [with_each_string(item, change, keys=keys) for item in value]
    return change(value) if isinstance(value, str) else value
