"""The good and the bad version, in many wordings. All of these reports are made up."""

import pytest

from bisector.drafts import draft

LLAMA, OLLAMA = "https://github.com/ggml-org/llama.cpp", "https://github.com/ollama/ollama"
VLLM, TRANSFORMERS = "https://github.com/vllm-project/vllm", "https://github.com/huggingface/transformers"
OTHER = "https://example.org/acme/engine"
RANGES = [
    "{g} works, {b} does not.",
    "{b} is broken but {g} isn't.",
    "Works in {g} fails in {b}",
    "{g} good {b} bad",
    "good: {g}\nbad: {b}",
    "Last known good version: **{g}**\nFirst bad version: `{b}`",
    "### Last working version\n\n{g}\n\n### Version\n\n{b}",
    "Working:\n- {g}\n\nNot working:\n- {b}",
    "| version | result |\n|---|---|\n| {g} | ✅ |\n| {b} | ❌ |",
    "After upgrading from {g} to {b} the answers are noise.",
    "I went from {b} back to {g} and all is well.",
    "Something changed between {b} and {g}.",
    "Regression {g} -> {b}",
    "The range is {g}..{b}.",
    "It worked on {g}. Since {b} it only prints hashes.",
    "It was fine until I updated to {b}. Before that I had {g}, which worked.",
    "I'm on {b}. Rolling back to {g} makes the problem go away.",
    "Seen in {b}. The issue does not occur with {g}.",
    "With {g} the bug doesn't happen. With {b} it does.",
    "No problems on {g}; on {b} the model talks like a pirate.",
    "{b} no longer works. I have pinned {g} for now.",
    "{b} is much slower than {g}.",
    "Unlike {g}, {b} crashes at once.",
    "Happens on {b}, but not on {g}.",
    "Happens on {b}, not on {g}.",
    "Happens on {b} (not on {g}).",
    "It fails on {b} ({g} is fine).",
    "{b} prints garbage where {g} gave sensible answers.",
    "This used to work in {g} and stopped working in {b}.",
    "I can reproduce it with {b}. I can't reproduce it with {g}.",
    "Anything newer than {g} is affected. I use {b}.",
    "It worked up to {g}.\n\n### Version\n\n{b}",
    "I had to downgrade to {g} because {b} prints garbage.",
    "Downgrading to {g} fixes the garbage that {b} prints.",
    "The last version that gave correct answers on my own machine was\n{g} and the first with garbage\n{b}.",
    "Gibberish in {b}. Maybe it is the CUDA 12.4 update, or driver 550.54.14. {g} is OK.",
    "Garbage with Llama 3.1 on Ubuntu 22.04 with {b}, see #5123. Python 3.11.7 works. {g} works.",
    "Previously I was on {g}. Now I am on {b} and get garbage.",
    "Expected: the same output as {g}.\nActual: {b} prints question marks.",
    "Tested {g} (OK) and {b} (garbled).",
    "I get only GGGG from {b}, where {g} wrote a poem.",
    "The bug is absent in {g} and present in {b}.",
    "I bisected: {g} is the last good one, and {b} is the first bad one.",
    "{g} is fine, {b} prints @@@",
    "Something broke between {g} <-> {b}",
    "Performance degradation {g} -> {b}",
    "{g}: fine\n{b}: every reply is one word",
]


def ends(text, repo):
    spec = draft(text, repo).spec
    return spec.get("good"), spec.get("bad")


@pytest.mark.parametrize("wording", RANGES)
def test_wordings_of_a_range(wording):
    for repo, good, bad in [
        (LLAMA, "b5790", "b5812"),
        (OLLAMA, "0.9.6", "0.12.1"),
        (TRANSFORMERS, "4.37.2", "4.39.0"),
        (OTHER, "v1.4", "v2.0"),
        (OTHER, "3c9d1e7a", "0a1b2c3d") if "between" not in wording else (VLLM, "0.6.3", "0.6.3.post1"),
    ]:
        if not (good[0] == "3" and "poem" in wording):  # hashes cannot be put in order
            assert ends(wording.format(g=good, b=bad), repo) == (good, bad)


@pytest.mark.parametrize(
    ("repo", "text", "good", "bad"),
    [
        (LLAMA, "version: 2999 (42b4109e)\nBuild 2950 was fine.", "b2950", "b2999"),
        (LLAMA, "build: 5276 (9f2da587) with cc 11.4.0\nCommit 6f67cf1 works.", "6f67cf1", "9f2da587"),
        (LLAMA, "```\nbuild      : b9333-35c9b1f39\n```\n9301 is the last good one.", "b9301", "b9333"),
        (LLAMA, "version: 0.4.0-dev (build 10902, commit df03399b8)\nb10880 works", "b10880", "b10902"),
        (LLAMA, "version: 1 (42b4109e)\nb2950 was fine.", "b2950", "42b4109e"),
        (LLAMA, "llama-b5790-bin-ubuntu-x64.zip works, llama-b5812-bin-ubuntu-x64.zip fails", "b5790", "b5812"),
        (LLAMA, f"Broken: {LLAMA}/releases/tag/b5812\nFine: [this]({LLAMA}/commit/0a1b2c3d)", "0a1b2c3d", "b5812"),
        (LLAMA, f"It broke in {LLAMA}/compare/b5790...b5812", "b5790", "b5812"),
        (LLAMA, "# Version\nversion: 4927 (568013d0)\n# Bug\nb4927 works, b4928 not.", "b4927", "b4928"),
        (LLAMA, "b5700, b5750 and b5790 work. b5812 loops. It is fixed in b5900, and b5901 is fine.", "b5790", "b5812"),
        (LLAMA, "### First Bad Commit\n\nNot sure. b5790 is fine and b5812 is not.", "b5790", "b5812"),
        (LLAMA, "### First Bad Commit\n\n3c9d1e7a", None, "3c9d1e7a"),
        ("https://github.com/a/ik_llama.cpp", "version: 3772 (5236c98b)\nc0ffee12 works", "c0ffee12", "5236c98b"),
        (VLLM, "```\nvLLM Version : 0.10.2rc3.dev1319+g074475541\n```\n0.10.1 was OK", "v0.10.1", "074475541"),
        (VLLM, "```\nPyTorch version: 2.4.0\n[pip3] torchvision==0.19.0\nvLLM Version: 0.6.3\n```", None, "0.6.3"),
        (VLLM, "```\nvLLM Version : 0.11.0 (git sha: 1a2b3c4d5)\n```\nFine on v0.10.2.", "0.10.2", "0.11.0"),
        (VLLM, "vllm==0.8.5 is fine, vllm==0.9.0 is not", "0.8.5", "0.9.0"),
        (VLLM, "vllm/vllm-openai:v0.8.5 is fine and v0.9.0 gives garbage", "v0.8.5", "v0.9.0"),
        (VLLM, "vllm/vllm-openai:v0.9.0 gives garbage; `pip install vllm==0.8.5` works", "0.8.5", "0.9.0"),
        (TRANSFORMERS, "- `transformers` version: 4.39.3\n- PEFT version: 4.1.0\nFine in 4.37.", "4.37", "4.39.3"),
        (OLLAMA, "0.12.1 is broken. Downgraded to 0.11.4, but the problem persists.", None, "0.12.1"),
        (OLLAMA, "0.12.1 is broken. Downgrading to 0.11.4 did not help.", None, "0.12.1"),
        (OLLAMA, "0.12.1 is broken. I have not tried 0.11.4. Does 0.10.0 work?", None, "0.12.1"),
        (OLLAMA, "0.12.1 is broken. I don't know if 0.11.4 works.", None, "0.12.1"),
        (OLLAMA, "0.12.1 is broken. I get it on 0.11.4 too.", None, "0.12.1"),
        (OLLAMA, "0.12.1 is broken. I tried 0.11.4 as well, with the same result.", None, "0.12.1"),
        (OLLAMA, "Anything from 0.1.33 through 0.1.38 works. 0.1.39 hangs.", "0.1.38", "0.1.39"),
        (VLLM, "After sglang is upgraded to 0.6.5, vllm 0.4.0 fails.", None, "0.4.0"),
        (OLLAMA, "0.12.1 is broken, and 0.11.x was fine.", None, "0.12.1"),
        (OLLAMA, "Garbage from 0.12.0 onwards.", None, "0.12.0"),
        (OLLAMA, "0.12.1 works on the CPU but gives garbage on the GPU.\n### Ollama version\n0.12.1", None, "0.12.1"),
    ],
)
def test_spellings_and_reports_that_say_less(repo, text, good, bad):
    assert ends(text, repo) == (good, bad)


@pytest.mark.parametrize(
    "text",
    [
        "It broke when I updated the driver from 535.104.05 to 550.54.14.",
        "Driver 0.35.1 works, driver version 0.36.2 is broken.",
        "Fine with the 0.35.1 driver.",
        "Since upgrading my NVIDIA driver to 570.86.16 it prints garbage. 550.120.01 was fine.",
        "Works with CUDA 12.1 but not with 12.4.",
        "It works with torch 2.3.1 but fails with 2.4.0.",
        "I upgraded Open WebUI to 0.5.4 and it broke. Foobar v0.3.1 was fine.",
        "After updating Foobar from 0.3.1 to 0.4.0 it fails.",
        "flashinfer-python==0.2.5 works; xformers==0.0.28 is broken.",
        "Same as #5790, and it worked before PR 5812. See issue 5800.",
        "Qwen2.5 and Llama 3.1 work, but Mistral-7B-v0.3 and mistral v0.2 fail.",
        "It works at temperature 0.7 and fails with 0.9, at 4.5 tokens/s.",
        "It works on 0.0.0.0:8080 and fails on 127.0.0.1.",
        "It fails with 8192 tokens and works with 4096 on an RTX 3090, or an Arc B580.",
        "### OS\n\n0.22.4\n\n### Driver version\n\n0.5.1\n\n### CUDA version\n\n12.4.1",
        "The model with digest 9de55d4 works. The one with sha256:28e6684b0850 is broken.",
        "Broken by https://github.com/other/thing/commit/3c9d1e7a, and on Windows build 22631.",
        "```\nlibfoo.so.0.9.1(+0x3c9d1e7a)\nerror at 7f3a2b1c\nversion: 0.3.1\n```",
        "<!-- For example: 0.1.32 works, b5790 fails -->\nIt is broken.\n> 0.9.1 works for me",
        "It has been broken since 2025.03.04 and worked on 04.02.2025.",
        "PyTorch version: 2.4.0\nCMake version: version 3.30.2\nLibc version: glibc-2.35\nGCC version: (Ubuntu) 11.4.0",
    ],
)
def test_other_numbers_are_never_taken_for_versions(text):
    for repo in (LLAMA, OLLAMA, VLLM, TRANSFORMERS, OTHER):
        made = draft(text, repo)
        assert not made.spec.keys() & {"good", "bad"}, (repo, made.spec)
        assert sum("Which version" in question for question in made.missing) == 2


BOX = "\n\n### Version\n\n"


@pytest.mark.parametrize(
    ("repo", "text", "good", "bad"),
    [
        (OTHER, "It fails with torch versions newer than 2.3.1. I use engine 2.5.0.", None, "2.5.0"),
        (OTHER, f"It fails with engine versions newer than 2.3.1.{BOX}2.5.0", "2.3.1", "2.5.0"),
        (OTHER, "Going back to 1.26.4 cures it.\n```\npip install tinyarray==1.26.4\n```", None, None),
        (VLLM, f"```\nxformers 0.0.28\n```\n0.0.28 is fine.{BOX}0.6.3", None, "0.6.3"),
        (VLLM, "```\nvllm==0.6.1\nfoo==0.6.1\n```\n0.6.1 is fine and 0.6.3 is not.", "0.6.1", "0.6.3"),
        (VLLM, "vllm0.6.1 is fine and vllm0.6.3 is not.", "0.6.1", "0.6.3"),
    ],
)
def test_a_number_belongs_to_whatever_the_whole_report_gives_it_to(repo, text, good, bad):
    assert ends(text, repo) == (good, bad)


@pytest.mark.parametrize(
    ("repo", "text", "good", "bad"),
    [
        (TRANSFORMERS, f"It worked in 4.40.* for me.{BOX}4.44.2", None, "4.44.2"),
        (TRANSFORMERS, f"It worked in 4.44.{BOX}4.44.2", None, "4.44.2"),
        (TRANSFORMERS, f"It worked in **4.40.1.**{BOX}4.44.2", "4.40.1", "4.44.2"),
        (OLLAMA, "I enjoyed ollama 0.9.6 all spring. Today I have 0.10.1. Every reply is cut short.", None, None),
        (OLLAMA, "Replies are empty after 0.9.6.", None, None),
        (OLLAMA, "Replies are empty after commit 3c9d1e7a.", None, "3c9d1e7a"),
        (OLLAMA, f"Small models work on 0.9.6. Large ones crash.{BOX}0.9.6", None, None),
        (OLLAMA, f"0.10.1 crashes, so I downgraded to 0.9.6.{BOX}0.9.6", "0.9.6", "0.10.1"),
        (LLAMA, "Commit 3c9d1e7a crashes. Edit: the current master 0a1b2c3d works.", None, "3c9d1e7a"),
    ],
)
def test_an_end_that_the_report_does_not_settle_is_left_open(repo, text, good, bad):
    assert ends(text, repo) == (good, bad)


@pytest.mark.parametrize(
    "text", ["Speed halved in b6120 (20 t/s); b6050 gave 41 t/s.", "It answers in French on b6120 but not b6050."]
)
def test_of_two_versions_that_are_set_against_each_other_the_older_is_good(text):
    assert ends(text, LLAMA) == ("b6050", "b6120")


@pytest.mark.parametrize("text", ["It broke somewhere after b6050.", "My other machine has b6050."])
def test_a_version_with_no_verdict_is_asked_about_and_stays_out_of_the_spec(text):
    made = draft(f"{text}{BOX}b6120", LLAMA)
    assert (made.spec.get("good"), made.spec["bad"]) == (None, "b6120")
    assert "Does b6050 work?" in made.missing[0]
    assert "b6050" not in str(draft(f"{text}{BOX}b6120", LLAMA, answers={"good": "b6000"}).missing)


@pytest.mark.parametrize(
    "text",
    [
        "I made a healthy new machine for 0.9.6. Every reply is cut short.",
        "Expected from 0.9.6: a whole sentence. I get half of one.",
        "It worked on 0.9.6 and the latest is broken.",
        f"The newest crashes, so I downgraded to 0.9.6.{BOX}0.9.6",
        "Replies are cut short on master. My notes are from ollama 0.9.6.",
        "The nightly loops.\n```\nstarting ollama 0.9.6\n```",
        "Replies are cut short since Monday. My notes are from 0.9.6.",
    ],
)
def test_a_lone_version_that_nothing_bears_out_is_asked_about(text):
    made = draft(text, OLLAMA)
    assert not made.spec.keys() & {"good", "bad"}
    assert "Does 0.9.6 work?" in made.missing[0]
    assert draft(text, OLLAMA, answers={"good": "0.9.6"}).spec["good"] == "0.9.6"
    assert "Does 0.9.6" not in str(draft(text, OLLAMA, answers={"bad": "0.9.6"}).missing)


@pytest.mark.parametrize(
    ("text", "good"),
    [
        ("Replies are cut short.\n```\nstarting ollama 0.9.6\n```", None),
        ("I have the latest, ollama 0.9.6. Replies are cut short.", None),
        ("0.9.6 loops. So does master.", None),
        ("The latest loops. 0.9.2 works.\n```\nstarting ollama 0.9.6\n```", "0.9.2"),
    ],
)
def test_a_version_is_bad_where_it_has_no_rival_or_is_borne_out(text, good):
    assert ends(text, OLLAMA) == (good, "0.9.6")


def test_comments_give_what_the_report_leaves_out_and_do_not_overrule_it():
    comments = ["Could you try 0.10.0?", "0.12.1 works for me.", "0.11.4 works. Mine fails on 0.12.3."]
    spec = draft("0.12.1 prints garbage.", OLLAMA, comments=comments).spec
    assert (spec["good"], spec["bad"]) == ("0.11.4", "0.12.1")
