import os
import subprocess
import sys

import anyio
from playwright.sync_api import expect

from callboard import Pipeline, Step, Text, Usage


async def dear(request):
    yield Text("Done.")
    yield Usage(cost_cents=30)


def test_a_viewer_signs_in_can_change_nothing_and_is_signed_out_when_revoked(site, page):
    site.start(dear)
    site.go("conversations/talk")
    page.get_by_label("Token").fill("wrong")
    site.press("Sign in")
    expect(page.get_by_role("alert")).to_contain_text("token")
    page.get_by_label("Token").fill(site.do(site.server.tokens.issue, "vi", role="viewer"))
    site.press("Sign in")
    expect(page.get_by_role("button", name="Take over")).to_be_disabled()
    expect(page.get_by_role("textbox", name="Message")).to_be_disabled()
    site.go("conversations/missing")
    expect(page.get_by_role("alert")).to_contain_text("never was")
    page.keyboard.type("gv")
    expect(page.get_by_text("Only the owner sees the tree")).to_be_visible()
    site.do(site.server.tokens.revoke, "vi")
    expect(page.get_by_label("Token")).to_be_visible()


def test_an_empty_run_and_its_cost_over_budget_are_plain_to_see(site, page):
    site.start(dear, mode="plan", monthly_budget_cents=50)
    run = site.do(site.chat.send, "Plan it")
    site.do(run.wait)
    site.visit(f"runs/{run.id}")
    expect(page.locator(".run-row")).to_contain_text("completed but empty")
    expect(page.locator(".end")).to_contain_text("without a call to submit_plan")
    site.go("spend")
    expect(page.get_by_role("img", name="from $0.00")).to_contain_text("budget $0.50")
    expect(page.locator("tbody")).to_contain_text("over budget$0.60 of $0.50")


def test_a_ticket_and_a_pipeline_are_started_and_followed(site, page):
    steps = [
        Step(id="b", agent="ada", prompt="B", needs=["a"]),
        Step(id="a", function=lambda s: s.input),
    ]
    site.start(dear, pipelines=[Pipeline(name="ship", steps=steps)])
    site.visit("tickets")
    site.press("New ticket")
    page.get_by_label("Title").fill("Mend it")
    page.get_by_label("Assignee").select_option("ada")
    site.press("Create")
    page.locator(".column", has_text="Completed").get_by_text("Mend it").click()
    expect(page.locator(".card", has_text="Summary")).to_contain_text("Done.")
    site.go("pipelines")
    site.press("Start")
    page.get_by_label("Input").fill("{broken")
    site.press("Start")
    expect(page.get_by_role("alert")).to_contain_text("JSON")
    page.get_by_label("Input").fill('"v1"')
    site.press("Start")
    expect(page.locator(".step pre")).to_have_text(["v1", "Done."])


def test_a_tree_of_a_thousand_actors_shows_few_rows_and_finds_any(site, page):
    async def busy(request):
        yield Text("Working")
        await anyio.sleep_forever()

    async def crowd(method, *arguments):
        async def one(name):
            await getattr(await site.runtime.conversation(name), method)(*arguments)

        async with anyio.create_task_group() as tasks:
            for number in range(200):
                tasks.start_soon(one, f"job-{number}-")

    site.start(busy)
    site.do(crowd, "send", "Go")
    site.visit("actors")
    expect(page.locator("tbody")).to_contain_text("more actors")
    assert int(page.locator(".stat strong").first.inner_text().replace(",", "")) > 1_000
    assert page.locator("tr").count() < 450
    page.get_by_label("Filter actors").fill("job-150-")
    expect(page.locator("tbody .fold")).to_contain_text(["root", "conversations", "job-150-"])
    site.do(crowd, "stop")


def test_the_demo_serves_a_team_that_is_labelled_scripted_and_leaves_nothing(page, tmp_path):
    command = [sys.executable, "-m", "callboard", "demo", "--web"]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=env, cwd=tmp_path
    ) as demo:
        try:
            page.goto(next(line for line in demo.stdout if line.startswith("Console:")).split()[1])
            expect(page.locator(".banner")).to_contain_text("Scripted")
            page.get_by_role("button", name="Approve", exact=True).click()
            page.get_by_role("link", name="Tickets").click()
            expect(page.get_by_text("Add the gift card API")).to_be_visible()
        finally:
            demo.terminate()
    assert demo.returncode == 0
    assert list(tmp_path.iterdir()) == []
