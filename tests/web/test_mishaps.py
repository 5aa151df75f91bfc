"""The Back button, refused forms and narrow screens, in a real browser."""

from playwright.sync_api import expect

from bisector.api.web.job_page import saved_page
from bisector.documents import Divergence, JobDocument
from support.history import FAILS, PASSES, planted

QUICK = {"confidence": 0.9}
PHONE = {"width": 390, "height": 800}


def is_in_view(locator):
    box = locator.bounding_box()
    return box["x"] >= 0 and box["x"] + box["width"] <= PHONE["width"]


def test_back_and_start_after_a_failed_job_makes_a_new_one(page, tmp_path):
    page.goto("/jobs/new")
    for name, text in {"repo": planted(tmp_path, count=2)[0]["repo"], "good": "v9", "repro": "true"}.items():
        page.locator(f"#{name}").fill(text)
    jobs = set()
    for _ in range(3):
        page.get_by_role("button", name="Start the search").click()
        expect(page.locator("#error")).to_contain_text("v9")
        jobs.add(page.url)
        page.go_back()
        expect(page.locator("#good")).to_have_value("v9")
    assert len(jobs) == 3


def test_typed_text_outlasts_back_from_the_logged_out_form(page):
    page.goto("/jobs/new")
    page.get_by_label("Repro script").fill("./engine --long-to-type")
    page.context.clear_cookies()
    page.get_by_role("button", name="Start the search").click()
    expect(page.get_by_role("alert")).to_contain_text("logged out")
    page.go_back()
    expect(page.get_by_label("Repro script")).to_have_value("./engine --long-to-type")


def test_a_running_fix_says_so_and_a_refused_form_stays_live(page, service, tmp_path):
    gate = tmp_path / "gate"
    job = service.finish(planted(tmp_path, count=2, **QUICK)[0])["id"]
    slow = f"until [ -e {gate} ]; do sleep 0.1; done; {PASSES}"
    patch = f"--- a/engine\n+++ b/engine\n@@ -1,2 +1,2 @@\n #!/bin/bash\n-{FAILS}\n+{slow}\n"
    service.client.post(f"/api/v1/jobs/{job}/fixes", json={"fixes": [{"patch": patch}]}).raise_for_status()
    page.goto(f"/jobs/{job}")
    expect(page.locator("#tried .badge")).to_have_text("Running")
    page.get_by_text("Try a fix").click()
    page.get_by_label("Pull request, commit or diff").fill("two words")
    page.get_by_role("button", name="Try this fix").click()
    expect(page.locator("#fix-help")).to_contain_text("Error")
    gate.touch()
    expect(page.locator("#tried .badge")).to_have_text("Fixes it")
    expect(page.locator("#fix-help")).to_contain_text("Error")
    page.set_viewport_size(PHONE)
    assert all(map(is_in_view, page.locator("#runs .badge").all()))


def test_a_late_fault_shows_on_a_phone_with_no_script(browser, service, tmp_path):
    lines = "".join(f"echo 'Step {number} of the recipe is to stir the soup well.'; " for number in range(20))
    spec = planted(
        tmp_path, lines + "echo Done.", lines + "echo BOOM", count=2, oracle={"kind": "match", "bad": "BOOM"}
    )[0]
    job = service.finish(spec | QUICK)["id"]
    page = browser.new_page(viewport=PHONE, java_script_enabled=False, base_url=service.url)
    page.goto(f"/login?token={service.token}")
    page.goto(f"/jobs/{job}")
    mark, frame = (page.locator(f"#evidence .bad {part}").bounding_box() for part in ("mark", "pre"))
    page.close()
    assert mark["y"] + mark["height"] <= frame["y"] + frame["height"]


def test_the_reference_explains_every_field_within_a_phone(page):
    page.set_viewport_size(PHONE)
    page.goto("/docs")
    cells = (
        "cells => cells.map(cell => [cell.parentNode.innerText, cell.innerText, cell.getBoundingClientRect().right])"
    )
    rows = page.locator(".fields td.wide").evaluate_all(cells)
    assert len(rows) > 300
    assert [
        row for row, meaning, _ in rows if meaning.strip() in ("", "Required.") or meaning.startswith("Default")
    ] == []
    assert max(right for *_, right in rows) <= PHONE["width"]


def test_the_errors_of_each_layer_are_plotted(page, service, tmp_path):
    job = service.finish(planted(tmp_path, count=2, **QUICK)[0])["id"]
    found = {"layer": 1, "operator": "<b>Norm</b>", "name": "layers.1", "site": "output", "step": 0, "error": 2.0}
    found |= {"confirmed": True, "backend": "cpu", "not_finite": True, "overflow": False, "layers": [1], "hunks": []}
    errors = [{"layer": layer, "error": error} for layer, error in enumerate((0.01, 2.0, 0.5))]
    document = JobDocument(**service.job(job))
    document.result.divergence = Divergence(**found, errors=errors)
    other = page.context.new_page()
    other.set_content(saved_page(document, []))
    expect(other.locator("#divergence h2")).to_contain_text("layer 1, <b>Norm</b>, at layers.1")
    low, high, middle = (bar.bounding_box()["height"] for bar in other.locator("#divergence rect").all())
    assert low < middle < high
