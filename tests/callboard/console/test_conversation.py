import anyio
from playwright.sync_api import expect

from callboard import Context, ModelError, Text, Thinking, ToolCall, ToolResult, coding_tools, tool

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><u>u</u>'


async def echo(request):
    yield Text(f"Heard: {request.messages[-1].text}")


def test_a_conversation_is_started_answered_and_retried(site, page):
    site.start(echo)
    site.visit("overview")
    site.press("New conversation")
    page.get_by_label("Name").fill("bug #7/ü?")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nothing has been said yet")).to_be_visible()
    site.say("Hello")
    expect(site.transcript.locator(".prose")).to_have_text(["Hello", "Heard: Hello"])
    expect(page.get_by_role("textbox", name="Message")).to_have_value("")
    site.press("Retry")
    expect(page.locator(".run-row").last).to_contain_text("attempt 1")
    assert {log.conversation for log in site.do(site.runtime.runs)} == {"bug #7/ü?"}


def test_steering_stands_where_it_was_heard_live_and_replayed(site, page):
    built = site.gate()

    @tool
    async def build(context: Context) -> str:
        context.report("compiling")
        await built.wait()
        return "built"

    async def script(request):
        heard = f"Heard: {request.messages[-1].text}" if request.turn else "Building."
        yield Text(heard)
        if not request.turn:
            yield ToolCall("", "build", {})

    site.start(script, tools=[build])
    site.visit()
    site.say("Build it")
    expect(site.transcript.locator(".output")).to_have_text("compiling")
    expect(page.get_by_role("button", name="Steer")).to_be_visible()
    site.say("No docs")
    expect(site.transcript).to_contain_text("No docs")
    site.do(built.set)
    for _ in ("live", "replayed"):
        expect(site.transcript.locator(".end")).to_have_count(1)
        said = ["Build it", "Building.", "No docs", "Heard: No docs"]
        expect(site.transcript.locator(".prose")).to_have_text(said)
        page.reload()


def test_approvals_are_denied_allowed_once_and_allowed_always(site, page):
    published = []

    @tool(effects=["prPublish"])
    async def publish(title: str) -> str:
        published.append(title)
        return "ok"

    async def script(request):
        title = f"draft {request.turn}"
        yield ToolCall("", "publish", {"title": title}) if request.turn < 4 else Text("Done.")

    site.start(script, tools=[publish])
    site.visit()
    site.say("Ship it")
    for turn, answer in enumerate(["Deny", "Allow once", "Always allow"]):
        expect(page.locator(".question")).to_contain_text(f"draft {turn}")
        site.press(answer)
    expect(site.transcript).to_contain_text("Done.")
    assert published == ["draft 1", "draft 2", "draft 3"]


def test_a_run_is_held_by_a_takeover_handed_back_and_stopped(site, page):
    async def script(request):
        yield Text("Working")
        await anyio.sleep_forever()

    site.start(script)
    site.visit()
    site.press("Take over")
    expect(page.locator(".question")).to_contain_text("Taken over")
    site.say("Go")
    expect(page.locator(".run-row")).to_have_count(1)
    expect(site.transcript).not_to_contain_text("Working")
    site.press("Hand back")
    page.get_by_label("A note for the agents").fill("All yours")
    site.press("Hand back")
    expect(site.transcript).to_contain_text("Working")
    site.press("Stop")
    expect(site.transcript.locator(".end .badge")).to_have_text("stopped")
    expect(site.transcript.locator(".message", has_text="All yours")).to_have_count(1)
    assert site.do(site.chat.runs)[0].stop_reason == "stopped"


def test_a_reload_and_a_lost_connection_in_mid_stream_leave_no_gap_and_no_repeat(site, page):
    gates = [site.gate() for _ in range(3)]

    async def script(request):
        for number in range(400):
            if number and number % 100 == 0:
                await gates[number // 100 - 1].wait()
            yield Text(f"{number} ")
            await anyio.sleep(0.003)

    def shows(count):
        expect(site.transcript.locator(".row > .prose")).to_have_text(
            " ".join(map(str, range(count)))
        )

    site.start(script)
    site.visit()
    site.say("Count")
    shows(100)
    site.do(gates[0].set)
    page.reload()
    shows(200)
    port = site.stop_listening()
    site.do(gates[1].set)
    expect(page.locator(".reconnecting")).to_be_visible()
    site.say("Typed while away")
    expect(page.locator(".toast")).to_contain_text("still in the box")
    expect(page.locator(".banner.lost")).to_be_visible()
    site.listen(port)
    shows(300)
    site.do(gates[2].set)
    shows(400)
    expect(page.locator(".banner.lost")).to_have_count(0)
    expect(page.get_by_role("textbox", name="Message")).to_have_value("Typed while away")


def test_a_hidden_tab_gives_up_its_stream_and_catches_up_when_shown(site, page):
    def hide(hidden):  # A headless tab is never really hidden.
        page.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", { value, configurable: true });
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    site.start(echo)
    site.visit()
    site.say("One")
    expect(site.transcript.locator(".end")).to_be_visible()
    with page.expect_event("requestfailed", lambda request: "chat/events" in request.url):
        hide(True)
    site.do(site.do(site.chat.send, "Two").wait)
    hide(False)
    said = ["One", "Heard: One", "Two", "Heard: Two"]
    expect(site.transcript.locator(".prose")).to_have_text(said)


def test_a_reply_that_was_cut_off_is_taken_back(site):
    seen, replies = site.gate(), iter(["The answ", "It is 42."])

    async def script(request):
        yield Text(reply := next(replies))
        if not reply.endswith("."):
            await seen.wait()
            raise ModelError("The stream was cut.")

    site.start(script)
    site.visit()
    site.say("Well?")
    expect(site.transcript).to_contain_text("The answ")
    site.do(seen.set)
    expect(site.transcript.locator(".prose")).to_have_text(["Well?", "It is 42."])


def test_edits_are_diffs_and_a_subagent_is_nested(site, page):
    patch = "--- a/a.txt\n+++ b/a.txt\n@@ -1,2 +1,2 @@\n-one\n+uno\n three\n"
    calls = [
        ToolCall("", "write", {"path": "a.txt", "content": "one\ntwo\n"}),
        ToolCall("", "edit", {"path": "a.txt", "old": "one\ntwo", "new": "one\nthree"}),
        ToolCall("", "apply_patch", {"patch": patch}),
        ToolCall("", "task", {"prompt": "Help me"}),
        Text("Over."),
    ]

    async def script(request):
        yield Text("Helped.") if "Help me" in request.messages[0].text else calls[request.turn]

    site.start(script, tools=coding_tools)
    site.visit()
    site.say("Edit")
    expect(site.transcript).to_contain_text("Over.")
    expect(page.locator(".diff .added")).to_have_text(["+one", "+two", "+three", "+uno"])
    expect(page.locator(".diff .removed")).to_have_text(["-two", "-one"])
    expect(page.locator(".row[data-depth='1'] .prose")).to_have_text("Helped.")
    page.get_by_role("button", name="subagent").click()
    expect(page.locator(".row[data-depth='1']")).to_have_count(1)


def test_markup_from_people_models_and_tools_stays_text(site, page):
    @tool(effects=["prPublish"])
    async def fetch(what: str) -> str:
        return MARKUP

    async def script(request):
        yield Thinking(MARKUP)
        yield Text(f"{MARKUP} `{MARKUP}`\n```\n{MARKUP}\n```")
        if not isinstance(request.messages[-1], ToolResult):
            yield ToolCall("", "fetch", {"what": f"{MARKUP}\u202e"})

    def stays_text(selector):
        expect(page.locator(selector).first).to_contain_text("<u>u</u>")
        assert page.locator("main :is(img, script, u)").count() == 0

    site.start(script, tools=[fetch])
    site.do(site.runtime.create_ticket, MARKUP)
    site.visit()
    site.say(MARKUP)
    expect(page.locator(".question pre")).to_contain_text("\\u{202e}")
    stays_text(".question")
    site.press("Allow once")
    expect(page.locator(".end")).to_be_visible()
    page.locator(".call .fold").click()
    for selector in (".output", ".message", ".thinking", ".prose code", ".prose pre"):
        stays_text(selector)
    for place, selector in [("runs", "td.fills"), ("tickets", ".ticket")]:
        site.go(place)
        stays_text(selector)


def test_a_transcript_of_10_000_events_keeps_few_elements(site, page):
    async def script(request):
        for number in range(5_000):
            yield Thinking(f"thought {number}")
            yield Text(f"line {number}")

    site.start(script)
    site.do(site.do(site.chat.send, "Begin").wait)
    site.visit()
    expect(page.get_by_text("line 4999", exact=True)).to_be_in_viewport()
    assert site.transcript.locator("*").count() < 600
    site.transcript.evaluate("list => { list.scrollTop = list.scrollHeight / 2 }")
    expect(page.get_by_text("line 2500", exact=True)).to_be_attached()
    assert site.transcript.locator("*").count() < 600
    site.transcript.evaluate("list => { list.scrollTop = 0 }")
    expect(page.get_by_text("line 0", exact=True)).to_be_in_viewport()
    site.press("Jump to the latest ↓")
    expect(page.get_by_text("line 4999", exact=True)).to_be_in_viewport()
