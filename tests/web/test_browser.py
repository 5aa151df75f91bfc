"""Real jobs, watched and steered from a real browser."""

import re

import pytest
from playwright.sync_api import expect

from support.history import FAILS, PASSES, Link, Repo, engine, git, planted

SENTENCE = "The sky is blue because air scatters short wavelengths of sunlight more strongly than long ones."
LOOP = "The sky is blue because" + " the" * 60
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
QUICK = {"confidence": 0.9}


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def open_finished(page, service, spec):
    job = service.finish(spec)
    page.goto(f"/jobs/{job['id']}")
    return job


def likeliest(page):
    """The percentage over the picture's tallest bar."""
    return float(re.search(r"[\d.]+", page.locator(".share:not(.minor)").text_content())[0])


def main_text(page):
    """Without the job's age, which moves on."""
    return re.sub(r"just now|\d+ minutes? ago", "", page.locator("main").inner_text())


def assert_fits_a_phone(page):
    page.set_viewport_size({"width": 320, "height": 640})
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_from_the_form_to_the_evidence(page, tmp_path):
    spec, culprit = planted(tmp_path, f"echo '{SENTENCE}'", f"echo '{LOOP}'", count=8)
    page.get_by_role("navigation", name="Site").get_by_role("link", name="New job").click()
    for label, field in {"Repository": "repo", "Good": "good", "Bad": "bad"}.items():
        page.get_by_label(label, exact=True).fill(spec[field])
    page.get_by_label("Other fields").fill("confidense: 0.9")
    press(page, "Start the search")

    more = page.get_by_label("Other fields")
    expect(more).to_have_accessible_description(re.compile("did you mean 'confidence'"))
    expect(page.get_by_label("Repro script")).to_be_focused()
    expect(page.get_by_label("Repository")).to_have_value(spec["repo"])
    more.fill("confidence: 0.9")
    page.get_by_label("Repro script").fill("true\n./engine")
    press(page, "Start the search")

    expect(page.locator("h1")).to_contain_text(culprit[:10])
    before, after = page.locator("#evidence .sample").all()
    expect(before.locator("pre")).to_have_text(SENTENCE)
    expect(after.locator("mark")).to_have_text(re.compile(r"^.{0,3}( the){50,}\s*$"))
    expect(after).to_contain_text("repeated")
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    expect(page.locator("#culprit .added").first).to_contain_text(LOOP)
    expect(page.locator("#figures")).to_contain_text(re.compile(r"0 of \d+ runs, so it probably fails less"))
    expect(page.locator("#command")).to_contain_text(culprit)

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").startswith("bisector run")
    assert_fits_a_phone(page)


def test_a_job_narrows_live_and_can_be_cancelled_and_continued(page, service, tmp_path):
    # The endpoints' builds read the file that every commit changes, so all are suspects. The others wait at a gate.
    spec, culprit = planted(tmp_path, count=34, **QUICK)
    gate, ends = tmp_path / "gate", f"{spec['good']}|{spec['bad']}"
    wait = f"echo compiling kernels; until [ -e {gate} ]; do sleep 0.1; done"
    job = service.submit(spec | {"build": f"case $BISECT_CANDIDATE in {ends}) cat version.py ;; *) {wait} ;; esac"})
    page.goto(f"/jobs/{job}")
    expect(page.locator("#activity")).to_contain_text("compiling kernels")
    expect(page.locator("h1")).to_contain_text("Searching")
    assert likeliest(page) < 20

    page.goto("/workers")
    expect(page.locator("main")).to_contain_text("Busy")
    page.get_by_role("link", name=f"job {job}").click()
    press(page, "Cancel")
    expect(page.locator("h1")).to_contain_text("Cancelled")
    assert service.job(job)["status"] == "cancelled"
    page.get_by_label("Runs", exact=True).fill("lots")
    press(page, "Continue")
    expect(page.locator("#runs-help")).to_have_text("Error: Give a whole number above 0, such as 3000.")
    page.get_by_role("textbox", name="Runs").fill("1,000")
    press(page, "Continue")
    expect(page.locator("#activity")).to_contain_text("compiling kernels")

    page.context.set_offline(True)
    expect(page.locator("#offline")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()

    spec_toggle = page.locator("#spec summary")
    spec_toggle.press("Enter")
    gate.touch()
    expect(page.locator("h1")).to_contain_text(culprit[:10])
    expect(page.locator("main:not([data-refresh])")).to_be_visible()
    assert likeliest(page) >= 90
    expect(page.locator("#announcer")).to_contain_text(culprit[:10])
    # The updates took neither the focus nor what was opened, and arrived at what a fresh load shows.
    expect(spec_toggle).to_be_focused()
    expect(page.locator("#spec pre")).to_be_visible()
    spec_toggle.press("Enter")
    updated = main_text(page)
    page.reload()
    assert main_text(page) == updated


def test_a_verdict_is_corrected_and_the_correction_taken_back(page, service, tmp_path):
    spec, _ = planted(tmp_path, count=4, **QUICK)
    job = open_finished(page, service, spec)["id"]
    page.locator("#evidence .sample.bad a").click()
    run = page.url
    press(page, "Mark as untestable")
    expect(page.locator("#runs")).to_be_visible()
    [note] = [note for note in service.wait(job)["result"]["notes"] if note["code"] == "corrected"]
    expect(page.locator("#answer")).to_contain_text(note["message"].replace("`", ""))

    page.goto(run)
    expect(page.locator(".answer .badge")).to_have_text("Untestable")
    page.goto(f"/jobs/{job}")
    expect(page.locator("#marked")).to_contain_text(re.compile(rf"Untestable\s*Run {run.rpartition('/')[2]}"))
    press(page, "Take the correction back")
    expect(page.locator("#runs")).to_be_visible()
    service.client.post(f"/api/v1/jobs/{job}/cancel")
    assert not any(run["corrected"] for run in service.runs(job))


def test_a_whole_commit_is_marked_and_the_mark_taken_back(page, service, tmp_path):
    spec, culprit = planted(tmp_path, count=4, **QUICK)
    open_finished(page, service, spec)
    page.locator("#evidence .sample.bad a").click()
    press(page, "This commit is untestable")
    expect(page.locator("#marked")).to_contain_text(re.compile(rf"Untestable\s*{culprit[:10]}"))
    expect(page.locator("#answer .badge").first).to_have_text("In a range")
    press(page, "Take the mark back")
    expect(page.locator("h1")).to_contain_text(f"{culprit[:10]} (Step 3) is the first bad commit")

    page.get_by_text("Mark a commit that you know").click()
    page.get_by_label("Commit", exact=True).fill("the last one")
    press(page, "Mark it")
    expect(page.get_by_label("Commit", exact=True)).to_have_accessible_description(re.compile("is not a commit"))


def test_an_inconclusive_job_runs_again_from_its_narrowed_range(page, service, tmp_path):
    spec, culprit = planted(tmp_path, count=64, budget={"runs": 7}, **QUICK)
    first = open_finished(page, service, spec)
    assert first["result"]["outcome"] == "inconclusive"
    expect(page.locator("#suspects")).to_contain_text(first["result"]["suspects"][0]["id"][:10])
    press(page, "Run again from the narrowed range")
    expect(page).not_to_have_url(re.compile(first["id"]))
    second = service.client.post(f"/api/v1/jobs/{page.url.rpartition('/')[2]}/cancel").json()
    [good], bad = first["result"]["narrowed"].values()
    assert second["spec"] == first["spec"] | {"good": good, "bad": bad}

    page.goto(f"/jobs/{first['id']}")
    press(page, "Continue")
    expect(page.locator("h1")).to_contain_text(re.compile(f"{culprit[:10]}.* first bad commit"))


def test_hunks_settings_and_a_fix_tried_afterwards(page, service, tmp_path):
    broken = f"if [ $BACKEND = cuda ]; then {FAILS}; fi"
    spec, _ = planted(tmp_path, after=broken, count=3, narrow=True, matrix={"BACKEND": ["cuda", "cpu"]}, **QUICK)
    open_finished(page, service, spec)
    expect(page.locator("#follow-ups")).to_contain_text("BACKEND=cuda")
    expect(page.locator("#hunks .added")).to_have_text(f"+{broken}")
    expect(page.locator("#hunks")).to_contain_text("cures it")
    expect(page.locator("#matrix tbody tr")).to_have_text([re.compile(r"Bad\s+cuda"), re.compile(r"Good\s+cpu")])
    expect(page.locator("#matrix")).to_contain_text("BACKEND=cpu")

    page.get_by_text("Try a fix").click()
    box = page.get_by_label("Pull request, commit or diff")
    box.fill("the one from yesterday")
    press(page, "Try this fix")
    expect(box).to_have_accessible_description(re.compile("Error: give one pull request"))
    expect(box).to_have_value("the one from yesterday")
    box.fill(f"--- a/engine\n+++ b/engine\n@@ -1,2 +1,2 @@\n #!/bin/bash\n-{broken}\n+true")
    press(page, "Try this fix")
    expect(page.locator("#tried")).to_contain_text(re.compile(r"Fixes it\s*patch \w+ to engine"))
    assert_fits_a_phone(page)


def test_a_branch_tried_twice_is_told_apart_and_one_try_is_removed(page, service, tmp_path):
    repo = Repo(tmp_path / "repo")
    good, bad = repo.line([engine(PASSES), engine(FAILS)])
    [early] = repo.line([engine(f"true; {FAILS}")], bad, branch="mend")
    spec = {"repo": str(repo.path), "good": good, "bad": bad, "repro": "./engine", "fixes": {"ref": "mend"}, **QUICK}
    job = open_finished(page, service, spec)["id"]
    [late] = repo.line([engine(PASSES)], early, branch="mend")
    page.get_by_text("Try a fix").click()
    page.get_by_label("Pull request, commit or diff").fill("mend")
    page.get_by_role("button", name="Try this fix").dblclick()
    still_bad, fixed = (
        re.compile(rf"{words}\s*mend\s*at {sha[:10]}\s*tried")
        for words, sha in [("Still bad", early), ("Fixes it", late)]
    )
    expect(page.locator("#tried > li")).to_contain_text([still_bad, fixed])
    expect(page.locator("#follow-ups")).to_contain_text(f"mend at {late[:10]}")

    page.get_by_role("button", name="Remove").first.click()
    expect(page.locator("#tried > li")).to_have_text([fixed])
    # What is left keeps its verdict when the job goes on, and a new fix does not inherit the removed one's.
    git(repo.path, "branch", "--force", "mend", early)
    service.client.post(f"/api/v1/jobs/{job}/fixes", json={"fixes": {"ref": "mend"}})
    tried = [(fix["verdict"], fix["commit"]) for fix in service.wait(job)["result"]["fixes"]]
    assert tried == [("fixed", late), ("still_bad", early)]


def test_typed_text_outlasts_the_back_button_and_a_change_of_log_in(page, service, tmp_path):
    spec, _ = planted(tmp_path, count=2, requires={"labels": ["absent"]})
    page.goto("/jobs/new")
    page.get_by_label("Repository").fill(spec["repo"])
    page.get_by_label("Time limit").fill("soon")
    page.get_by_label("Time limit").press("Enter")
    expect(page.locator(".problem:not(:empty)")).to_contain_text(["“Repro script” is missing", "'soon'"])
    page.get_by_label("Repro script").fill("./engine")
    page.get_by_role("link", name="All fields of a spec").click()
    page.go_back()
    expect(page.get_by_label("Repository")).to_have_value(spec["repo"])
    expect(page.get_by_label("Repro script")).to_have_value("./engine")

    other = page.context.new_page()
    other.goto(f"/login?token={service.token}")
    press(page, "Start the search")
    expect(page.locator(".problem:not(:empty)")).to_contain_text(["'soon'"])
    press(other, "Log out admin")
    expect(other.locator("h1")).to_have_text("Log in")
    page.get_by_label("Time limit").fill("9")
    press(page, "Start the search")
    expect(page.get_by_role("alert")).to_contain_text("logged out, so the job was not started")
    page.get_by_label("Token").fill(service.token)
    press(page, "Start the search")
    expect(page.locator("#answer")).to_be_visible()
    started = service.client.post(f"/api/v1/jobs/{page.url.rpartition('/')[2]}/cancel").json()
    assert started["spec"] == {"repo": spec["repo"], "repro": "./engine", "timeout": 9}


def test_the_usual_job_needs_no_yaml(page, service, tmp_path):
    spec, _ = planted(tmp_path, count=2)
    page.goto("/jobs/new")
    typed = {"Repository": spec["repo"], "Engine arguments": "-fa", "Model": str(tmp_path), "Prompts": "Hi\nWho?\n"}
    for label, text in (typed | {"Variables": "export A=1", "GPUs": "64"}).items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_label("Recipe", exact=True).select_option("llama.cpp")
    page.get_by_label("Back end").select_option("cuda")
    assert_fits_a_phone(page)
    press(page, "Start the search")
    expect(page.locator("#answer")).to_be_visible()
    assert service.client.post(f"/api/v1/jobs/{page.url.rpartition('/')[2]}/cancel").json()["spec"] == {
        "repo": spec["repo"],
        "recipe": {"kind": "llama.cpp", "backend": "cuda", "args": "-fa"},
        "models": {"main": {"path": str(tmp_path)}},
        "prompts": [{"text": "Hi"}, {"text": "Who?"}],
        "env": {"A": "1"},
        "requires": {"gpus": 64},
    }


def test_a_pasted_report_fills_the_form_and_starts_nothing(page, service):
    before = service.client.get("/api/v1/jobs").json()["jobs"]
    page.goto("/jobs/new")
    page.get_by_label("Time limit").fill("9")
    page.get_by_text("Fill in the form from a bug report").click()
    press(page, "Fill in the form")
    expect(page.get_by_label("Bug report")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Bug report").fill(f"llama.cpp prints gibberish in b3130, but b3091 works. {MARKUP}")
    press(page, "Fill in the form")
    for label, value in {"Good": "b3091", "Bad": "b3130", "Time limit for a run, in seconds": "9"}.items():
        expect(page.get_by_label(label, exact=True)).to_have_value(value)
    expect(page.locator("#questions")).to_contain_text("model")
    page.get_by_label("Time limit").fill("soon")
    press(page, "Start the search")
    expect(page.get_by_role("alert")).to_contain_text("not started")
    expect(page.locator("#questions")).to_contain_text("model")
    assert page.locator("main img, main b").count() == 0
    assert len(service.client.get("/api/v1/jobs").json()["jobs"]) == len(before)


def test_on_a_phone_a_title_stands_clear_of_its_badge(page, service, tmp_path):
    service.finish(planted(tmp_path, count=2, bad="master")[0])
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("/")
    row = page.locator(".job").first
    badge, title = row.locator(".badge").bounding_box(), row.get_by_role("link").bounding_box()
    assert title["y"] >= badge["y"] + badge["height"]
    expect(row).to_contain_text("did you mean 'main'")


def test_a_search_for_a_fix_shows_the_failure_first(page, service, tmp_path):
    spec, fix = planted(tmp_path, FAILS, PASSES, count=3, **QUICK)
    open_finished(page, service, spec | {"good": spec["bad"], "bad": spec["good"]})
    sides = [re.compile(r"Before, at \w+\s+Bad"), re.compile(rf"After, at {fix[:10]}\s+Good")]
    expect(page.locator("#evidence .sample")).to_contain_text(sides)
    expect(page.locator("#culprit h2")).to_have_text("The fix")


def test_the_culprit_inside_a_submodule(page, service, tmp_path):
    library, outer = Repo(tmp_path / "library"), Repo(tmp_path / "outer")
    inner = library.line([engine(PASSES), engine(PASSES), engine(FAILS), engine(FAILS)], title="Library step {}")
    modules = f'[submodule "ggml"]\n\tpath = ggml\n\turl = {library.path}\n'
    good, bad = outer.line([{".gitmodules": modules, "ggml": Link(sha)} for sha in (inner[0], inner[-1])])
    open_finished(page, service, {"repo": str(outer.path), "good": good, "bad": bad, "repro": "ggml/engine", **QUICK})
    expect(page.locator("#follow-ups")).to_contain_text(re.compile(rf"Inside ggml\s*{inner[2][:10]} Library step 3"))
    expect(page.locator("#culprit .inner .added").first).to_contain_text("shape mismatch")


@pytest.mark.parametrize(
    ("before", "after", "fields", "badge", "section", "words"),
    [
        (PASSES, PASSES, {"confidence": 0.5}, "Not reproduced", "#evidence", r"Given as bad: \w+\s+Good"),
        (FAILS, FAILS, {}, "Already bad", "#evidence", r"Given as good: \w+\s+Bad"),
        (FAILS, PASSES, {}, "Reversed", "#evidence", r"Given as good: \w+\s+Bad"),
        (PASSES, FAILS, {"build": "echo no cuda.h; false"}, "Untestable", "#log", "no cuda.h"),
        (PASSES, FAILS, {"build": "! grep -qx 'STEP = 3' version.py"}, "In a range", "#suspects", r"Step [34]"),
        (PASSES, FAILS, {"good": "v9.9"}, "Failed", "#error", "v9.9"),
    ],
)
def test_every_other_ending_says_what_happened(page, service, tmp_path, before, after, fields, badge, section, words):
    spec, _ = planted(tmp_path, before, after, count=5, **QUICK)
    result = open_finished(page, service, spec | fields)["result"]
    assert page.locator("#answer .badge").inner_text() == badge
    assert re.search(words, page.locator(section).inner_text())
    if result:
        expect(page.locator("h1")).to_have_text(result["summary"].replace("`", ""))
        expect(page.locator("#next-step")).to_contain_text(result["next_step"].replace("`", ""))
    assert_fits_a_phone(page)


def test_a_waiting_job_says_what_for(page, service, tmp_path):
    spec, _ = planted(tmp_path, count=2, requires={"labels": ["mi300"]})
    page.goto(f"/jobs/{service.submit(spec)}")
    expect(page.locator("#doing")).to_contain_text("the label 'mi300'")
    press(page, "Cancel")
    expect(page.locator("h1")).to_contain_text("Cancelled")


def test_commit_messages_logs_and_outputs_stay_text(page, service, tmp_path):
    repo = Repo(tmp_path / "repo")
    prints = rf"printf '</pre>{MARKUP}\xff\0{'W' * 300}\n'"
    good, bad = repo.line([engine(prints), engine(f"{prints}; exit 1")], title=MARKUP + "W" * 100)
    spec = {"repo": str(repo.path), "good": good, "bad": bad, "repro": f"./engine # </textarea>{MARKUP}"}
    job = service.finish(spec | {"oracle": "exit-code", **QUICK})["id"]
    for path in (f"/jobs/{job}", f"/jobs/{job}/runs/1", f"/?q={job}", f"/jobs/new?like={job}"):
        page.goto(path)
        assert MARKUP in page.locator("main").text_content()
        assert page.locator("main img, main b").count() == 0
        assert_fits_a_phone(page)


def test_log_out_and_in_by_keyboard(page, service):
    page.get_by_role("button", name="Log out").press("Enter")
    expect(page.locator("h1")).to_have_text("Log in")
    page.goto("/workers")
    for key in ("Tab", "Enter", "Tab"):  # by the link that skips to the content
        page.keyboard.press(key)
    page.keyboard.type("wrong\n")
    expect(page.get_by_label("Token")).to_have_accessible_description(re.compile("not known"))
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type(f"{service.token}\n")
    expect(page.locator("h1")).to_have_text("Workers")
    assert page.evaluate("document.cookie") == ""


def test_dark_mode_follows_the_system(page):
    def brightness(part):
        return sum(map(int, re.findall(r"\d+", page.evaluate(f"getComputedStyle(document.body).{part}")))) / 3

    assert brightness("backgroundColor") > 200 > 50 > brightness("color")
    page.emulate_media(color_scheme="dark")
    assert brightness("color") > 200 > 50 > brightness("backgroundColor")


def test_the_reference_has_every_route_and_no_dead_link(page, service):
    page.goto("/docs")
    paths = service.client.get("/openapi.json").json()["paths"]
    routes = [f"{method.upper()} {path}" for path in paths for method in paths[path]]
    expect(page.get_by_role("navigation", name="Routes").get_by_role("link")).to_have_text(routes)
    dead = "[...document.links].filter(link => link.hash && !document.getElementById(link.hash.slice(1))).map(String)"
    assert page.evaluate(dead) == []
    expect(page.locator("#JobSpec")).to_contain_text("Runs once per candidate")
    assert_fits_a_phone(page)


def test_a_person_judges_the_outputs_that_no_oracle_can(page, service, tmp_path):
    repo, cities = Repo(tmp_path / "repo"), ["Paris"] * 2 + ["lovely Paris"] * 2 + [f"Rome {MARKUP}"] * 2 + ["Lyon"] * 2
    shas = repo.line(engine(f"echo 'The capital of France is {city}.'") for city in cities)
    spec = {"repo": str(repo.path), "good": shas[0], "bad": shas[-1], "repro": "./engine", "min_failure_rate": 0.5}
    job = open_finished(page, service, spec | QUICK | {"oracle": "exit-code"})
    press(page, "Find where the output changed")
    expect(page.locator("h1")).to_contain_text(f"{shas[2][:10]} (")

    page.goto(f"/jobs/{job['id']}")
    page.get_by_role("link", name="Judge the outputs yourself").click()
    for city, verdict in (("Lyon", "Bad"), ("Rome", "Bad"), ("lovely", "Good")):
        card = page.locator("section", has_text=city)
        expect(card).to_have_count(1)
        card.get_by_role("button", name=verdict, exact=True).click()
        if city == "Lyon":
            service.wait(job["id"])
            page.goto(f"/jobs/{job['id']}")
            expect(page.locator("#offers")).to_contain_text("No person has judged")
            page.get_by_role("link", name="Judge the outputs yourself").click()
    expect(page.locator("#state")).to_contain_text(f"All are judged. {shas[4][:10]}")
    assert_fits_a_phone(page)

    page.locator("#state a").click()
    press(page, "Run again from the narrowed range")
    expect(page.locator("h1")).to_contain_text(f"{shas[4][:10]} (")
    assert job["id"] not in page.url
