"""A run that `[until]` stopped, in headless Chromium."""

import msgspec
import pytest

from evalstream.results.stopping import rewards_digest
from evalstream.store.records import Decision, SequentialTest
from rig.written_runs import keyed, write_run

expect = pytest.importorskip("playwright.sync_api", reason="needs the `peers` dependency group").expect
pytestmark = pytest.mark.slow


def test_every_view_says_on_how_many_tasks_and_gives_the_sequential_verdict(ws, dashboard, page):
    before, keys = [1.0] * 40, [f"t{at}" for at in range(12)]
    write_run(ws.folder("base"), {"quiz": before})
    write_run(ws.folder("new"), {"quiz": [1.0] * 12 + [0.0] * 3 + [None] * 25}, plans={"quiz": {"until": "rule"}})
    test = SequentialTest("base", rewards_digest(keyed(before), keys), 0.5, "within the margin", (-0.4, 0.4), 1.0)
    decision = Decision(3.0, "quiz", None, "rule", True, "it is within 0.5 of base", keys, test)
    with (ws.folder("new") / "traces.jsonl").open("ab") as stream:
        stream.write(msgspec.json.encode(decision) + b"\n")

    page.goto(dashboard() + "?baseline=base")
    cell = page.locator("td.score[title^='new, quiz: 1.000']")
    expect(cell).to_contain_text("12 of 40 tasks")
    expect(cell.locator("sup")).to_have_count(0)
    cell.get_by_text("within the margin").click()
    expect(page.locator("section.source header")).to_contain_text("within the margin")
    page.locator("section.side").last.get_by_text("Open", exact=True).click()
    expect(page.get_by_text("stopped it on 12 of 40 tasks: it is within 0.5 of base")).to_be_visible()
