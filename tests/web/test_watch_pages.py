"""The pages of a watch, over a real repository that is pushed to."""

import re

from playwright.sync_api import expect

from support.history import Repo, engine
from support.services import wait_for


def test_a_slowdown_is_a_break_and_a_speed_up_is_not(page, service, tmp_path):
    repo = Repo(tmp_path / "repo")
    first, faster = repo.line([engine(f"echo speed: {speed}") for speed in (100, 120)])
    oracle = {"kind": "metric", "pattern": "speed: (.+)", "better": "higher"}
    spec = {"repo": str(repo.path), "good": first, "bad": "main", "repro": "./engine", "oracle": oracle}
    path = "/watches/" + service.client.post("/api/v1/watches", json={"spec": spec}).raise_for_status().json()["id"]

    def wait_until(status):
        wait_for(lambda: service.client.get(f"/api/v1{path}").json()["status"] == status, f"a {status} watch")

    wait_until("healthy")
    slower, _ = repo.line([engine("echo speed: 70")] * 2, faster)
    page.goto(path)
    page.get_by_role("button", name="Check now").click()
    wait_until("broken")
    page.goto("/watches")
    expect(page.locator("main")).to_contain_text(f"Broken by {slower[:10]}")
    page.goto(path)
    expect(page.locator("#history")).to_contain_text(f"Broken by {slower[:10]}")
    expect(page.locator("figure").first).to_contain_text(re.compile(r"0\s*60\s*120.*\d{4}-\d\d-\d\d", re.DOTALL))
    expect(page.locator("#figures")).to_contain_text("Time of the script, in seconds")
    expect(page.locator("#points tbody tr").first).to_contain_text("70")
    places = "marks => marks.map(mark => mark.getBoundingClientRect().toJSON())"
    passed, failed = page.get_by_role("list", name="Checks, oldest first").get_by_role("link").evaluate_all(places)
    assert (passed["y"], passed["x"] < failed["x"]) == (failed["y"], True)
    colours = page.locator("figure circle").evaluate_all("points => points.map(one => getComputedStyle(one).fill)")
    assert len(set(colours)) == 2
    page.get_by_role("button", name="Accept as the new baseline").click()
    expect(page.locator("#history")).to_contain_text("was accepted as the baseline")
    wait_until("healthy")


def test_a_watch_is_made_mended_paused_and_removed_in_the_browser(page, service, tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.line([engine("echo fine")] * 2)
    page.goto("/watches")
    page.get_by_role("link", name="New watch").click()
    typed = {"name": "<b>Nightly</b>", "every": "soon", "repo": str(repo.path), "bad": "mian", "repro": "./engin"}
    for name, text in typed.items():
        page.locator(f"#{name}").fill(text)
    for box, error, mended in (("every", "is not a time", "6h"), ("bad", "mian", "main")):
        page.get_by_role("button", name="Save the watch").click()
        expect(page.locator(f"#{box}-help")).to_contain_text(error)
        page.locator(f"#{box}").fill(mended)
    page.get_by_role("button", name="Save the watch").click()
    expect(page.locator("h1")).to_have_text(typed["name"])
    expect(page.locator("#error")).to_contain_text("engin", timeout=60_000)

    page.get_by_role("link", name="Edit").click()
    expect(page.locator("#every")).to_have_value("6h")
    page.locator("#repro").fill("./engine")
    page.get_by_role("button", name="Save the watch").click()
    expect(page.locator("main .badge").first).to_have_text("Healthy", timeout=60_000)
    checks = page.get_by_role("list", name="Checks, oldest first").get_by_role("link")
    expect(checks).to_have_count(2)
    checks.last.click()
    expect(page.locator("#answer .badge")).to_have_text("Passed")
    expect(page.locator("#next-step")).to_have_count(0)
    page.get_by_role("link", name="Check by a watch").click()

    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#facts")).to_contain_text("someone to resume it")
    expect(page.get_by_role("button", name="Remove it for good")).to_be_hidden()
    page.get_by_text("Remove this watch").click()
    page.get_by_role("button", name="Remove it for good").click()
    expect(page.locator("h1")).to_have_text("Watches")
    assert typed["name"] not in page.locator("main").inner_text()
