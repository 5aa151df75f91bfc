"""No reader sees a job's secrets, on any route."""

import html
import re
import string
import typing
from datetime import datetime
from types import NoneType, UnionType

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel
from sqlalchemy import delete

from bisector.access import CALLER
from bisector.api.web.job_page import saved_page
from bisector.cli.local_jobs import LocalJobs
from bisector.documents import Progress, Result
from bisector.plugins import installed
from bisector.runtime.local import LocalJob
from bisector.spec import JobSpec, parse_spec
from bisector.store import jobs
from bisector.store.redaction import Redactor, redacted
from bisector.store.secrets import is_plain
from bisector.store.tables import Job, Probe, Run
from support.history import planted
from support.jobs import bisect
from support.services import wait_for
from support.stores import SPEC, add_job, add_run, add_worker, change, rows

KEY = "key_R7vQ2xLm9ZtK4wYc8NbJ3hFs6DgA1eUo5PiT0qXz7"
# Letters that no page holds in a row by chance, with the characters that shells, JSON and HTML escape among them.
SECRETS = st.builds(
    "{}{}{}".format,
    st.text("QXZJGH", min_size=12, max_size=25).map(lambda text: f"zq{text}"),
    st.text("'\"\\ <&$é/" + string.ascii_lowercase, max_size=3),
    st.text("VKWYBF", min_size=12, max_size=25).map(lambda text: f"{text}qz"),
)


def filled(kind, text, inside=()):
    """A value of this type with `text` in every string that it can hold. A new field needs no change here."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, UnionType, typing.Annotated):
        return None if arguments[0] in inside[:-1] else filled(arguments[0], text, inside)
    if origin is typing.Literal:
        return arguments[0]
    if origin is dict:
        return {text: filled(arguments[1], text, inside)}
    if origin in (list, tuple):
        return [filled(one, text, inside) for one in arguments]
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {name: filled(field.annotation, text, (*inside, kind)) for name, field in kind.model_fields.items()}
    return {int: 1, float: 0.5, bool: True, datetime: "2024-06-08T00:00:00Z", NoneType: None}.get(kind, text)


def addresses(app, job_id):
    """Every address that can be read, pages included, with this job in it."""
    routes = [route for top in app.routes for route in getattr(getattr(top, "original_router", None), "routes", [top])]
    paths = {route.path for route in routes if "GET" in (getattr(route, "methods", None) or ())}
    filled_in = {re.sub(r"{\w*id}", job_id, path).replace("{number}", "1") for path in paths}
    return sorted(filled_in - {"/docs", "/openapi.json"} | {f"/jobs/new?like={job_id}"})


def plant(db, secret, leak):
    spec = {name: filled(field.annotation, leak) for name, field in JobSpec.with_plugins().model_fields.items()}
    spec = {name: spec[name] for name in spec if name not in installed("spaces")}
    spec |= {"env": {"KEY": secret}, "callback": f"https://host/{secret}"}
    job_id = add_job(db, probes=1, public=True)
    add_run(db, job_id, stdout=leak, stderr=leak, server_log=leak, server_error=leak)
    judgement = {"reason": leak, "text": leak, "span": [0, 5]}
    change(db, Run, Run.job_id == job_id, label=leak, candidate=leak, verdict="bad", judgement=judgement)
    change(db, Probe, Probe.job_id == job_id, label=leak, log=leak, state="running", worker="w")
    return job_id, spec


@settings(
    max_examples=4,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(secret=SECRETS)
def test_a_secret_in_every_text_field_reaches_no_route(api, secret):
    job_id, spec = plant(api.db, secret, f"it was {secret} here")
    quoted = secret.replace("'", r"'\''")
    leak = f"{secret[9:]} and {secret}, + KEY='{quoted}' and cut: {secret[:-3]}…"
    add_worker(api.db, "w")
    with api.db.write() as session:
        job = jobs.get(session, job_id)
        job.spec, job.result, job.progress = spec, filled(Result, leak), filled(Progress, leak)
    readers = api.holder(f"reader-{job_id}"), api.visitor
    paths, seen = addresses(api.app, job_id), {}
    assert {"/", f"/jobs/{job_id}/runs/1", f"/api/v1/jobs/{job_id}/report.md"} <= set(paths)
    for status in ("running", "failed"):  # a stream of events ends only with its job
        change(api.db, Job, Job.id == job_id, status=status, error=leak)
        for path in (path for path in paths if status == "failed" or not path.endswith("/events")):
            for reader in readers if status == "failed" else readers[:1]:
                reply = reader.get(f"http://testserver{path}")
                assert not reply.is_server_error
                seen[path] = seen.get(path, "") + html.unescape(reply.text)
    pieces = [secret[:8], secret[9:14] + secret[14:17], secret[-11:-3]]
    assert [path for path, text in seen.items() if any(piece in text for piece in pieces)] == []
    assert "it was ****" in seen[f"/jobs/{job_id}/runs/1"]
    owners = html.unescape(api.admin.get(f"http://testserver/jobs/{job_id}/runs/1").text)
    assert f"it was {secret} here" in owners
    with api.db.write() as session:
        session.execute(delete(Job))


def test_what_a_real_job_cuts_short_or_traces_is_hidden(api, tmp_path, monkeypatch):
    monkeypatch.setenv("BISECTOR_HOME", str(api.app.state.settings.home))
    lines = "".join(f'echo "error: {"x" * size} $KEY" >&2; ' for size in (259, 160))
    spec, _ = planted(tmp_path, count=2, build=f'set -x; : "$WORD"; {lines} false')
    job = bisect(spec | {"env": {"KEY": KEY, "WORD": "don't-tell-anyone"}})
    assert (KEY[:20] in job.result.summary, KEY in job.result.summary) == (True, False)
    reader = api.holder("bob", reads=["*"])
    seen = "".join(reader.get(f"http://testserver{path}").text for path in addresses(api.app, job.id))
    assert "xxx ****" in seen
    assert [piece for piece in (KEY[:6], KEY[10:18], "tell-anyone") if piece in seen] == []


@pytest.mark.parametrize(
    ("value", "log", "shown"),
    [
        ("7", "KEY=7 took 7 s", "KEY=* took 7 s"),
        ("4711", "sent 4711, in 14711 or 4711.5 ms", "sent ****, in 14711 or 4711.5 ms"),
        ("a b", "+ KEY='a b'", "+ KEY='***'"),
        ("line-one\nline-two", "  line-two\r\n", "  ********\r\n"),
        ('say "hello"', '{"k": "say \\"hello\\""}', '{"k": "*************"}'),
        ("pässword", r"+ KEY=$'p\303\244ssword'", "+ KEY=$'***************'"),
        ("open sesame", "(said open ses) …esame!", "(said ********) …*****!"),
        # Other words that begin or end as a value does are left to be read.
        ("https://mirror.test/simple", "https://github.com/example", "https://github.com/example"),
        ("https://host/engine/releases", "cloning https://host/engine", "cloning https://host/engine"),
    ],
)
def test_a_value_is_hidden_as_logs_really_print_it(value, log, shown):
    assert Redactor({"repo": "https://host/engine", "env": {"KEY": value}}).text(log) == shown


@pytest.mark.parametrize(
    "url",
    [
        f"https://ada:{KEY}@host/x",
        f"https://{KEY}@host/x",
        f"https://{KEY}:x-oauth-basic@host/x",
        f"https://host/x?a=1&access_token={KEY}",
    ],
)
def test_a_credential_in_any_address_is_hidden_in_the_spec_and_in_logs(url):
    spec = SPEC | {"recipe": {"kind": "llama.cpp", "args": f"--model-url {url}"}}
    assert KEY not in str(redacted(spec)) + Redactor(spec).text(f"denied for {KEY}")


def test_a_readers_copy_still_parses_when_values_are_our_own_words():
    fields = {
        "oracle": "coherence",
        "recipe": {"kind": "python"},
        "models": {"a": {"path": "/m"}},
        "first_seen": "2024-06-08",
    }
    env = dict(zip("ABCD", ("coherence", "python", "models", "2024-06"), strict=True))
    spec = parse_spec(SPEC | fields | {"env": env}).fields()
    assert parse_spec(redacted(spec)).fields() == spec | {"env": dict.fromkeys(env, "***")}


def test_the_machines_secrets_are_never_stored(api, tmp_path, monkeypatch):
    variables = {"HF_TOKEN": "inherited-one", "DB_PASSWORD": "tiny", "LICENCE": "passed-along", "MAX_TOKENS": "4096"}
    variables |= {"MIRROR": "https://ada:s3same@host/x", "BISECTOR_GITHUB_WEBHOOK_SECRET": "a-setting"}
    for name, value in (
        variables | {"BISECTOR_PASS_ENV": "LICENCE", "BISECTOR_HOME": api.app.state.settings.home}
    ).items():
        monkeypatch.setenv(name, str(value))
    (tmp_path / "token").write_text(in_a_file := "hf_" + "aB3" * 12)
    (tmp_path / "setting").write_text("\na-setting")
    say = f'echo "<$HF_TOKEN $DB_PASSWORD $LICENCE $(cd {tmp_path}; echo $(cat token setting)) $MAX_TOKENS $MIRROR>"'
    wait = f"until [ -e {tmp_path}/seen ]; do sleep 0.1; done"
    spec, culprit = planted(tmp_path, count=3, build=f"{say}; {wait}", repro=f"{say}; ./engine", public=True)
    blanked = "<*** *** *** *** *** 4096 https://ada:***@host/x>"
    with LocalJob(lambda db, session: jobs.submit(db, session, parse_spec(spec), CALLER), 1, sandbox=False) as job:
        live = wait_for(lambda: "".join(probe.log for probe in rows(api.db, Probe) if ">" in probe.log))
        (tmp_path / "seen").touch()
        wait_for(lambda: job.document().ended_at)
        document = job.document()
    assert (blanked in live, document.result.culprit.id) == (True, culprit)
    runs = list(LocalJobs(api.db).runs(job.id))
    assert all(blanked in run.log for run in runs)
    seen = "".join(api.visitor.get(f"http://testserver{path}").text for path in addresses(api.app, job.id))
    seen += saved_page(document, runs) + document.model_dump_json()
    assert [one for one in ("inherited-one", "tiny", "passed-along", "s3same", in_a_file) if one in seen] == []


def test_a_password_that_is_a_word_of_the_jobs_pattern_does_not_change_the_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "test")
    spec, culprit = planted(
        tmp_path, "echo fine", "echo test failed", 3, oracle={"kind": "match", "bad": "test failed"}
    )
    assert bisect(spec).result.culprit.id == culprit


@pytest.mark.parametrize(
    "setting",
    [
        "CUDA_VISIBLE_DEVICES=0,1",
        "VLLM_ATTENTION_BACKEND=FLASH_ATTN",
        "TOKENIZERS_PARALLELISM=false",
        "N=131072",
        "MAX_NEW_TOKENS=64",
        "CMAKE_ARGS=-DGGML_CUDA=ON",
        "WEIGHTS=/models/q4.gguf",
        "KV=q8_0",
        "USE_AUTH=0",
    ],
)
def test_a_plain_setting_is_shown(setting):
    name, _, value = setting.partition("=")
    redactor = Redactor(SPEC | {"env": {name: value}})
    assert (redactor.spec["env"], redactor.text(setting)) == ({name: value}, setting)


@pytest.mark.parametrize(
    "secret",
    [
        "VLLM_API_KEY=abc",
        "PIN=1234",
        "WORD=hunter2",
        "CARD=4111111111111111",
        f"LLAMA_X={KEY}",
        "OLLAMA_HOST=http://a:pw1@h",
    ],
)
def test_a_value_in_doubt_is_hidden(secret):
    assert not is_plain(*secret.split("=", 1))


def test_a_secret_that_a_script_spells_out_is_hidden():
    script = "API_KEY={} serve --hf-token {} --max-tokens 64; TOKEN=$(cat f) N=5 run --api-key $API_KEY"
    assert redacted(SPEC | {"repro": script.format("abc12", "xyz")})["repro"] == script.format("*****", "***")
