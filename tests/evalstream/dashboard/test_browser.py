"""The real page, in headless Chromium."""

import asyncio
import re
import threading

import pytest

from rig.model import completion, tool_call
from rig.streams import Stream

expect = pytest.importorskip("playwright.sync_api", reason="needs the `peers` dependency group").expect

MARKUP = (
    "</div><script>window.hacked = 1</script><img src=/x onerror='window.hacked = 1'>"
    "<svg onload=alert(1)><a href='javascript:alert(1)'>here</a> <b>bold</b> &amp; **bold** {{7*7}}"
)
ODD = " half\ud83d line\u2028 nul\x00 red\x1b[31m back\u202e"
ODD_SHOWN = " half\ufffd line‹U+2028› nul‹U+0000› red‹U+001B›[31m back‹U+202E›"

INTERVIEW = """
class Interview(Taskset):
    seats = {"agent": "policy", "judge": "judge"}

    def tasks(self):
        return ["slow", "quick", "<i>broken</i> &/#?"]

    def key(self, task):
        return task

    async def run(self, task, episode):
        def look_up(word: str) -> str:
            raise LookupError(f"<u>{word}</u> is not in the book")

        chat = episode.chat(system="Be brief.", tools=[look_up])
        await chat.say(task)
        if "broken" in task:
            raise ValueError("<blink>no grade</blink>")
        answer = await chat.say("And then?")
        with episode.phase("scoring"):
            await episode.chat("judge").say("Is that right?")
        return Score(float(task == "slow"), answer=answer, info={"said": answer})
"""


@pytest.mark.slow
def test_a_live_multi_turn_run_is_followed_turn_by_turn_and_its_text_stays_text(ws, dashboard, page):
    gates = [threading.Event(), threading.Event()]

    async def script(request):
        if request.body["model"] == "referee":
            return "It is."
        if request.first != "slow":
            return "Fine."
        if request.turn == 0:
            return tool_call("look_up", '{"word": "zebra"}', reasoning="I should <em>check</em>.")
        while not gates[request.turn - 1].is_set():
            await asyncio.sleep(0.05)
        return completion("Striped.\n" * 40 if request.turn == 1 else MARKUP + ODD)

    ws.model.script = script
    ws.model.listing.append({"id": "referee"})
    url = dashboard()
    page.goto(url)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    page.evaluate("window.sameDocument = true")
    run = ws.start(ws.taskset(INTERVIEW), "-m", "scripted", "--env.judge.model", "referee")

    expect(page.locator("tbody tr")).to_contain_text(["running"])
    page.get_by_role("link", name="run", exact=True).click()
    expect(page.locator(".progress")).to_contain_text("1 / 3 scored")
    expect(page.get_by_role("link", name="Errors")).to_contain_text("50%")
    page.get_by_role("link", name="1 live").click()
    expect(page.locator("table.episodes tbody tr")).to_contain_text(["look_up"])
    page.keyboard.press("j")
    page.keyboard.press("Enter")

    expect(page.locator(".reasoning")).to_contain_text("I should <em>check</em>.")
    expect(page.locator(".tool.broken")).to_contain_text("<u>zebra</u> is not in the book")
    expect(page.locator(".pending")).to_contain_text("Waiting for the reply")
    page.get_by_text("Reasoning").click()  # closes it, which no later update may undo
    first_call, address = page.locator(".call").first.element_handle(), page.url
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    gates[0].set()
    expect(page.locator(".call:has(.pending)")).to_contain_text("And then?")
    expect(page.locator(".pending")).to_be_in_viewport()
    gates[1].set()
    expect(page.locator(".verdict")).to_have_text(re.compile(r"^passed\s*reward 1$"))
    assert page.url == address and first_call.evaluate("node => node.isConnected")
    assert page.locator(".reasoning details").get_attribute("open") is None
    assert page.locator(".pending").count() == 0
    assert page.locator(".reply .role").all_text_contents() == ["agent", "agent", "agent", "judge"]
    assert page.locator(".reply > .body > .text").nth(1).text_content() == MARKUP + ODD_SHOWN
    injected = page.locator("main :is(script, img, b, em, u, i, blink, [onerror], [onload], [href^=javascript])")
    assert injected.count() == 0
    page.get_by_label("Conversation").select_option(index=2)
    expect(page.locator(".reply")).to_contain_text(["It is."])

    run.wait(1)
    expect(page.locator("header.run .badge")).to_have_text("incomplete")
    page.keyboard.press("u")
    expect(page.get_by_label("Show")).to_have_value("live")  # the list's filter has stayed, and none is live now
    page.get_by_role("link", name="Clear the filters").click()
    expect(page.locator("table.episodes tbody tr")).to_have_count(3)
    assert injected.count() == 0
    page.keyboard.press("/")
    page.keyboard.type("no grade")
    expect(page.locator("table.episodes tbody tr")).to_have_count(1)
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.locator("td.glance").click()
    expect(page.locator(".failure")).to_contain_text("ValueError: <blink>no grade</blink>")
    expect(page.locator("h2.task")).to_have_text("<i>broken</i> &/#?")
    assert injected.count() == 0

    page.get_by_role("link", name="Config").click()
    expect(page.locator("pre")).to_contain_text('model = "referee"')
    page.get_by_role("link", name="Logs").click()
    expect(page.locator("pre")).to_contain_text("<blink>no grade</blink>")
    assert page.evaluate("[window.sameDocument, window.hacked]") == [True, None]
    page.goto(address)
    expect(page.locator(".reply")).to_have_count(4)


@pytest.mark.slow
def test_plots_curves_and_comparisons_lead_to_episodes_and_every_view_has_a_url(ws, dashboard, page):
    for name, solved in (("before", 20), ("after", 45)):
        stream = Stream(ws.folder(name), tasks=60, model=f"model-{name}")
        for task in range(60):
            stream.play(task, reward=float(task < solved), tokens=10 * task)
        stream.finish()
    for cap, reason in ((8, "start"), (4, "rate limit")):
        stream.metric("concurrency", endpoint="http://127.0.0.1:1/v1", cap=cap, reason=reason)
    stream.metric("link", monitor="wandb", url="https://platform.invalid/after")
    online = Stream(ws.folder("training"), tasks=8, online=True)
    for step, played, status in ((0, 8, "complete"), (10, 0, "skipped"), (20, 3, "cancelled"), (30, 8, "complete")):
        online.metric("train", step=step, loss=2 - step / 20)
        online.epoch(step, "started" if played else status)
        for task in range(played):
            online.play(task, reward=float(task < step // 5))
        online.epoch(step, status)
    url, rows = dashboard(), page.locator("table.episodes tbody tr")

    page.goto(f"{url}run/after")
    expect(page.locator(".headline")).to_have_text("0.75095% [0.628, 0.842]")  # Wilson's, for 45 of 60
    expect(page.get_by_role("link", name="Open in wandb")).to_have_attribute("href", "https://platform.invalid/after")
    page.get_by_text("Changes (2)").click()
    expect(page.locator(".caps tbody tr")).to_contain_text(["4rate limit", "8start"])
    page.get_by_role("link", name="Reward 0: 15 episodes").press("Enter")
    expect(rows).to_have_count(15)
    page.get_by_role("link", name="Tokens").click()
    expect(page.locator("th[aria-sort=descending]")).to_have_text("Tokens")
    page.reload()
    expect(rows).to_have_count(15)
    expect(rows.first).to_contain_text("t59")
    page.get_by_role("link", name="Remove the filter").click()
    expect(rows).to_have_count(50)
    page.keyboard.press("]")
    expect(rows).to_have_count(10)
    page.go_back()
    expect(rows).to_have_count(50)

    page.get_by_label("Run", exact=True).get_by_role("link", name="Compare").click()
    page.get_by_label("A, the baseline").select_option("before")
    expect(page.locator(".source")).to_contain_text(re.compile(r"B is better.*\+0\.417.*model-before.*25 tasks better"))
    page.get_by_role("link", name="Swap").click()
    expect(page.locator(".source .badge")).to_have_text("B is worse")
    page.get_by_role("link", name="t20 in B").click()
    expect(page.locator(".verdict")).to_contain_text("not passed")

    page.goto(f"{url}run/training")
    expect(page.locator(".gap text")).to_have_text(["skipped", "cancelled"])
    assert (page.locator(".dot").count(), page.locator(".dot .hollow").count()) == (3, 1)
    assert len(page.locator(".band polyline").get_attribute("points").split()) == 2
    assert len(page.locator(".loss polyline").get_attribute("points").split()) == 4
    page.get_by_role("link", name="quiz at step 20").press("Enter")
    expect(rows).to_have_count(3)

    def brightness():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.keyboard.press("t")
    page.goto(f"{url}run/gone")
    expect(page.locator(".empty")).to_contain_text("There is no run 'gone' here")
    assert brightness() > 200
