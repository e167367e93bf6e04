"""Each view in headless Chromium, on run folders that are written record by record."""

import contextlib
import re
import shutil
import time
from pathlib import Path

import pytest
from msgspec import Raw

from evalstream.likelihood import Likelihood, write_reply, write_request
from evalstream.messages import Usage
from evalstream.store import records
from evalstream.store.plan import Plan
from evalstream.system.json_values import dumps
from rig.streams import Stream

expect = pytest.importorskip("playwright.sync_api", reason="needs the `peers` dependency group").expect
pytestmark = pytest.mark.slow

OLD_RUN = Path(__file__).parents[2] / "compatibility" / "v1" / "run"
LONG = (
    "# Plan\n\n<b>tag</b> [link](/x) ![image](/x) **bold** \\(x\\)\n\n"
    + "Working it out.\n\n" * 300
    + "```python\nprint('<think>')\n```\n\nAnswer: 41"
)


def test_the_front_page_is_the_table_of_runs_by_sources(ws, dashboard, page):
    sources, streams = [f"s{number}" for number in range(6)], {}
    for name, solved in (("base", 2), ("sweep/step-200", 15), ("sweep/step-1000", 9)):
        stream = streams[name] = Stream(ws.folder(name), tasks=16, sources=sources, model=f"model-{solved}")
        for source in sources:
            for task in range(16):
                stream.play(task, source=source, reward=float(task < solved))
        stream.finish()
    streams["base"].finish()  # as an idle resume does, this makes the oldest run's files the newest
    shutil.copytree(OLD_RUN, ws.folder("released"))
    url, names = dashboard(), page.locator("table.runs a.row")

    def cell(run, column):
        return page.locator(f"td.score[title^='{run}, {column}:']")

    page.goto(url + "?q=model")
    expect(names).to_have_text(["step-1000", "step-200", "base"])
    expect(cell("sweep/step-1000", "s5").locator(".mean")).to_have_text(f"{9 / 16:.3f}")
    page.get_by_role("link", name="Average").click()
    expect(names).to_have_text(["step-200", "step-1000", "base"])
    page.get_by_label("Baseline").select_option("base")
    expect(cell("sweep/step-200", "s0").locator(".difference")).to_have_text("+0.812*")
    page.get_by_role("searchbox").fill("s5 model-9")
    expect(names).to_have_text(["step-1000", "base"])
    page.get_by_label("Source").select_option("s4")
    expect(page.locator("td.score")).to_have_count(2)
    cell("sweep/step-1000", "s4").click()
    expect(page.locator(".count")).to_have_text("16 episodes")

    online = Stream(ws.folder("training"), online=True)
    online.epoch(10, "started")
    online.play(0)
    online.epoch(20, "started")
    online.finish("interrupted by SIGTERM")
    with contextlib.ExitStack() as stack:
        for number in range(10):
            live = Stream(ws.folder(f"live-{number}"), model="live")
            stack.enter_context(live.running())
            live.play(0)
            assert page.request.get(f"{url}api/overview?run=live-{number}").ok
        live.add(records.Outage(time.time(), "the endpoint", time.time(), "503 overloaded"))
        page.goto(url)
        expect(cell("training", "quiz").locator(".mean")).to_have_text("1.000i")
        expect(page.locator("tr[data-key=released] td.source").first).to_contain_text(re.compile(r"\d\.\d{3}"))
        page.get_by_label("Status").select_option("running")
        expect(page.locator("td.score .margin")).to_have_text(["1 / 4"] * 10)
        page.locator("tr", has_text="outage").locator("a.row").click()
        expect(page.locator(".notice.bad")).to_contain_text(
            re.compile("Waiting for the endpoint since .*503 overloaded")
        )
    page.goto(url + "?model=model-15")
    expect(names).to_have_text(["step-200"])
    page.goto(url + "run/released/episodes")
    expect(page.locator("td.glance").first).to_be_visible()

    page.set_viewport_size({"width": 320, "height": 640})
    for view in (
        "",
        "compare?a=base&b=sweep/step-200",
        "run/base",
        "run/base/episodes",
        "run/base/episode?source=s0&task=t0",
    ):
        page.goto(url + view)
        expect(page.locator(".card").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 320, view


def test_wrong_answers_are_found_and_read_one_after_another(ws, dashboard, page):
    stream = Stream(ws.folder("run"), tasks=6, sources=("quiz", "other"))
    stream.add(records.TaskData(time.time(), "digest", Raw(dumps({"question": "Six\nsevens?", "id": 2**60 + 1}))))
    info = Raw(dumps({"test": {"stderr": 'line "one"\nline two'}}))
    for task, reward in enumerate([0.99996, 1, 0, 1, 0]):
        stream.play(task, reply=LONG, reward=reward, answer="41", gold="42", reason="off by one", info=info)
    arguments = dumps({"command": 'grep "a\\b" notes'}).decode()
    turn = stream.turn(5, reply={"tool_calls": [{"id": "c", "function": {"name": "sh", "arguments": arguments}}]})
    stream.add(records.Result(*stream.of(5), f"tool:{turn}:0", Raw(dumps({"ok": True, "content": "the last\noutput"}))))
    stream.land(5, turns=[turn])
    request = Raw(dumps(dict(sorted(write_request("The capital is", [" Rome", " Paris"]).items()))))
    reply = Raw(dumps(write_reply([" Rome", " Paris"], [Likelihood(-4.0, False, 1), Likelihood(-0.5, True, 1)])))
    stream.add(
        records.Turn(*stream.of(0, source="other"), "x", 0, "agent", None, 0, [request], "x", 0, reply, Usage(), 1)
    )
    stream.land(0, source="other", turns=["x"])
    url, rows, task = dashboard(), page.locator("table.episodes tbody tr"), page.locator("h2.task")

    page.goto(url + "run/run/episodes?show=failed&sort=task")
    expect(rows.first).to_contain_text(re.compile(r"Answer: 41read 41gold 42off by one0\.99996"))
    rows.first.click()
    expect(page.locator(".verdict")).to_have_text(re.compile(r"not passed\s*reward 0\.99996"))
    expect(page.locator("dl.grading dd")).to_have_text(["41", "42", "off by one"])
    assert page.locator(".fields dd").all_text_contents() == ['line "one"\nline two', "Six\nsevens?", str(2**60 + 1)]
    ending = page.locator(".reply .body > .text").last
    expect(ending).to_contain_text("print('<think>')\n```\n\nAnswer: 41")
    assert ending.bounding_box()["y"] < 720 and page.locator(".reasoning, .markdown").count() == 0
    expect(ending).to_have_css("font-family", re.compile("monospace"))
    page.keyboard.press("m")
    expect(page.locator(".markdown pre")).to_have_text("print('<think>')")
    expect(page.locator(".reply .markdown p").first).to_have_text("<b>tag</b> [link](/x) ![image](/x) bold \\(x\\)")
    assert page.locator(".markdown :is(a, b, img)").count() == 0
    for key, shown in (("]", "t2"), ("]", "t4"), ("[", "t2")):
        page.keyboard.press(key)
        expect(task).to_have_text(shown)
    expect(page.locator(".neighbours")).to_contain_text("2 of 3")
    expect(page.locator(".markdown h1")).to_have_text("Plan")
    page.get_by_role("link", name="turn 1").click()
    page.reload()
    expect(page.locator(".call.target")).to_be_in_viewport()
    page.keyboard.press("u")
    expect(rows.locator(".task")).to_have_text(["t0", "t2", "t4"])

    page.goto(url + "run/run/episodes")
    expect(rows.first).to_contain_text("Paris (-0.50), Rome (-4.00)")
    for text, count in (('"a\\b"', 1), ("last output", 1), ('"one" line', 5), ("out. Working", 5)):
        page.get_by_role("searchbox").fill(text)
        page.keyboard.press("Enter")
        assert page.evaluate("new URLSearchParams(location.search).get('q')") == text  # so no poll can wipe the box
        expect(rows.locator("mark")).to_have_text([text] * count)
    page.goto(url + "run/run/episode?source=other&task=t0")
    expect(page.locator(".likelihoods tr", has_text="likeliest")).to_contain_text("Paris")


def test_overviews_curves_comparisons_and_configs_hide_nothing(ws, dashboard, page):
    for name, rewards in (("a", [1, 1, 1]), ("b", [1, 1, 0])):
        stream = Stream(ws.folder(name), tasks=105, rollouts=3, sources=("quiz", "prompts"), model=f"model-{name}")
        plan = Plan.load(stream.folder.plan)
        plan.sources["prompts"].reward_range = 0, 0
        plan.save(stream.folder.plan)
        for task in range(105):
            for rollout, reward in enumerate(rewards):
                stream.land(task, rollout, reward=reward if task else 0, answer=str(reward))
        stream.land(0, source="prompts", reward=0)
    stream.add(records.Rejection(*stream.of(1), "turn", redo=True))
    for attempt, temperature in ((1, 0.6), (2, 0.8)):
        stream.folder.configs(attempt).mkdir(parents=True)
        (stream.folder.configs(attempt) / "eval.toml").write_text(f"[sampling]\ntemperature = {temperature}\n")
    stream.folder.logs(2).mkdir(parents=True)
    (stream.folder.logs(2) / "eval.log").write_text("2026-01-01 10:00:00,000 ERROR Stopped: HTTP 401\n")
    online = Stream(ws.folder("training"), online=True)
    for step in range(1, 9):
        online.epoch(step, "skipped")
    for step, loss in ((1, 4), (2, float("nan")), (3, 3), (4, 9), (5, 9), (4, 2)):
        online.metric("train", step=step, loss=loss)
    url = dashboard()

    page.goto(url + "run/b")
    quiz = page.get_by_role("region", name="quiz")
    expect(quiz.locator(".tile", has_text="maj@3")).to_contain_text(f"{104 / 105:.3f}")
    expect(quiz.locator(".notice")).to_contain_text("1 episode drawn again")
    expect(page.get_by_role("region", name="prompts").locator(".headline")).to_have_text("not graded")
    quiz.get_by_text("By tag").click()
    quiz.get_by_role("link", name="Score", exact=True).click()
    expect(quiz.locator(".by-tag a.row")).to_have_text(["odd", "even"])
    quiz.get_by_role("searchbox").fill("ev")
    expect(quiz.locator(".by-tag a.row")).to_have_text(["even"])
    page.goto(url + "run/b/episodes?source=prompts")
    expect(page.locator("tbody .badge")).to_have_text("not graded")
    page.get_by_role("link", name="Config").click()
    expect(page.locator(".changes :is(.removed, .added)")).to_have_text(["-temperature = 0.6", "+temperature = 0.8"])
    page.get_by_role("link", name="Logs").click()
    expect(page.locator(".file .error")).to_contain_text("HTTP 401")

    page.goto(url + "compare?a=a&b=b")
    expect(page.locator("select[name=a] option:checked")).to_have_text(re.compile(r"a · model-a · .*\d{4}"))
    quiz.locator(".flips .worse").get_by_role("link", name="Next").click()
    page.get_by_role("link", name="t104 in B").click()
    expect(page.locator(".rollout[aria-current]")).to_have_text("2")

    page.goto(url + "run/training")
    expect(page.locator(".notice code")).to_contain_text("evalstream sft --resume")
    expect(page.locator(".gap text")).to_have_count(8)
    expect(page.locator(".gaps")).to_have_text("skipped at 1, 2, 3, 4, 5, 6, 7, 8")
    expect(page.locator("figcaption").last).to_contain_text("NaN or infinite at 1 step, from step 2" + "2 at step 4")
    assert page.locator(".nonfinite").count() == 1
