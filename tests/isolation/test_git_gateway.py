import functools
import random

import anyio
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from callboard import IsolationSettings, coding_tools
from callboard.domain.repo import Repo
from callboard.isolation.settings import GitHubApp
from callboard.isolation.worktrees.source import normal_remote
from tests.isolation.stand_ins import GitHub, serving
from tests.isolation.support import Guardrails, commit, fingerprint, git, sh, write
from tests.support import Gate, Script, ask, call, events_of, results

pytestmark = pytest.mark.anyio
COMMIT = "echo two > app.py && git commit -qam Fix"
PUSH = f"{COMMIT} && git push origin HEAD:refs/heads/fix"


@functools.cache
def app_key():
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


@pytest.fixture
def github(tmp_path, source):
    """The origin of `source`, with the settings that reach it as an App."""
    github = GitHub(tmp_path / "forge", app_key().public_key())
    github.remote = tmp_path / "forge/acme/app.git"
    git(tmp_path, "clone", "--bare", source, github.remote)
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    write(tmp_path, {"app.pem": app_key().private_bytes(*pem, serialization.NoEncryption())})
    with serving(github) as github.server:
        url = github.server.url
        git(source, "remote", "add", "origin", url.replace("//", "//me:own@") + "/acme/app.git")
        app = GitHubApp(GitHub.APP_ID, str(tmp_path / "app.pem"))
        github.settings = {"github_url": url, "github_app": app}
        yield github


async def test_a_push_with_no_approver_is_denied(either, source, github):
    before = fingerprint(github.remote)
    async with either.run(source, settings=github.settings) as place:
        assert "denied: gitPush needs approval" in await sh(place, PUSH, ok=False)
    assert fingerprint(github.remote) == before
    assert not [
        request for request in github.server.seen if request.path.endswith("/git-receive-pack")
    ]
    assert not github.live


async def test_an_approved_push_arrives_as_the_agent_with_the_trailer(either, source, github):
    rules, requester = Guardrails(), "Asker <asker@example.com>"
    async with either.run(
        source, settings=github.settings, ask=rules, requester=requester
    ) as place:
        write((await place.paths()).cwd, {"large": random.Random(0).randbytes(3_000_000)})
        await sh(place, f"git add large && {PUSH}")
        assert not github.live
        await sh(place, "git push origin HEAD:refs/heads/old HEAD:main && git push origin :old")
    tip, start = (git(github.remote, "rev-parse", name)[:12] for name in ("fix", "fix~"))
    assert [(effect, detail.split(": ")[1]) for effect, detail in rules.asked] == [
        ("gitPush", f"create refs/heads/fix at {tip}"),
        ("gitPush", f"move refs/heads/main from {start} to {tip}, create refs/heads/old at {tip}"),
        ("gitPush", f"delete refs/heads/old (at {tip})"),
    ]
    assert git(github.remote, "log", "-1", "--format=%an|%(trailers)", "fix") == (
        f"Coder (agent)|Co-Authored-By: {requester}"
    )
    await either.site().reclaim("w1", "c1")


async def test_fetches_share_one_read_only_token_that_ends_with_the_run(either, source, github):
    git(source, "switch", "-c", "proposal")
    commit(source, {"app.py": "proposed\n"})
    git(source, "push", github.remote, "HEAD:refs/pull/3/head", "HEAD:refs/heads/news")
    ask = Guardrails("gitPush", "networkEgress")
    async with either.run(Repo(source, pr=3), settings=github.settings, ask=ask) as place:
        assert await sh(place, "git fetch -q && git show origin/news:app.py") == "proposed"
        assert await sh(place, "(env; git config -l) | grep -c -e ghs_ -e own@", ok=None) == "0"
        assert len(github.live) == 1
    assert github.minted == [{"repositories": ["app"], "permissions": {"contents": "read"}}]
    assert not github.live and not ask.asked


async def test_a_runs_token_is_masked_and_is_dead_afterwards(either, source, github):
    get = "curl -s -o /dev/null -w '%{{http_code}}' -H \"Authorization: Bearer {}\" "
    get += "$CALLBOARD_GATEWAY_URL/git/app/info/refs?service=git-upload-pack"
    async with either.run(source, settings=github.settings) as place:
        assert await sh(place, "echo $CALLBOARD_GATEWAY_TOKEN | tee ~/token") == "[redacted]"
        assert await sh(place, get.format("$(cat ~/token)")) == "200"
        saved = ((await place.paths()).root.with_name("home") / "token").read_text()
        assert either.site().redact(saved) == "[redacted]\n"
    async with either.run(source, settings=github.settings) as place:
        assert await sh(place, get.format("$(cat ~/token)")) == "401"


async def test_the_personal_token_is_for_the_owner_and_for_the_forge_only(host, source, github):
    host.env["GITHUB_TOKEN"] = GitHub.PAT
    github.installed_on = set()
    async with host.run(source, settings=github.settings, ask=Guardrails()) as place:
        assert "no forge token" in await sh(place, "git fetch", ok=False)
    async with host.run(source, owner=True) as place:  # The forge is github.com here.
        assert "no forge token" in await sh(place, "git fetch", ok=False)
    async with host.run(source, settings=github.settings, ask=Guardrails(), owner=True) as place:
        await sh(place, f"{PUSH} && ! env | grep ghp_")
    assert git(github.remote, "show", "fix:app.py") == "two"


async def test_an_app_that_github_rejects_is_reported(host, source, github):
    github.APP_ID = "another"
    async with host.run(source, settings=github.settings) as place:
        assert "GitHub failed on GET /repos/acme/app" in await sh(place, "git fetch", ok=False)


async def test_a_remote_on_this_machine_is_guarded_too(either, source, tmp_path, fast_forward):
    git(tmp_path, "clone", "--bare", source, "remote.git")
    git(source, "remote", "add", "origin", "../remote.git")
    async with either.run(source) as place:
        assert "denied" in await sh(place, f"git fetch && {PUSH}", ok=False)

    async def slow_approver(effect, detail):
        fast_forward(31)
        await anyio.sleep(0.1)

    async with either.run(source, ask=slow_approver) as place:
        done = await place.shell("git push", timeout_s=30)
        assert done.exit_code == 0, done.output
    assert git(tmp_path / "remote.git", "show", "callboard/c1:app.py") == "two"


async def test_a_push_whose_refs_cannot_be_read_goes_nowhere(host, source, github):
    post = 'curl -s -H "Authorization: Bearer $CALLBOARD_GATEWAY_TOKEN" $CALLBOARD_GATEWAY_URL/git/'
    ask = Guardrails()
    async with host.run(source, settings=github.settings, ask=ask) as place:
        for request, words in (
            ("app/git-receive-pack -d 000epush-cert0000", "not a plain"),
            ("app/git-receive-pack -d 00ffshort", "is cut"),
            ("app/git-receive-pack -d 0000 -H 'Content-Encoding: gzip'", "compressed"),
            ("app/git-receive-pack?x -d 0000", "no such remote"),
            ("other/git-upload-pack -d 0000", "no such remote"),
        ):
            assert words in await sh(place, post + request)
    assert not ask.asked and not github.server.seen


@pytest.mark.parametrize(
    "remote",
    [
        "git@GitHub.com:acme/app.git",
        "ssh://git@github.com:22/acme/app.git",
        "https://me:p@ss@github.com/acme/app.git/",
    ],
)
def test_a_remote_is_reached_over_https_without_the_users_credential(remote):
    assert normal_remote(remote, "/checkout") == "https://github.com/acme/app.git"


@pytest.mark.parametrize("approved", [True, False])
async def test_a_runs_push_is_put_to_the_approver_once_with_its_refs(
    boxed, source, github, opened, approved
):
    def approver(approval):
        asked.append((approval.effects, approval.detail))
        return approved

    asked, model = [], Script(call("bash", command=PUSH), "Done.")
    isolation = IsolationSettings(**github.settings)
    async with opened(model, *coding_tools, isolation=isolation, approver=approver) as runtime:
        chat = await runtime.conversation("c", repos=[source])
        await ask(chat, author="Asker <asker@example.com>")
    ((effects, detail),) = asked
    assert effects == ("gitPush",) and "create refs/heads/fix" in detail
    pushed = git(github.remote, "log", "--all", "--format=%an|%(trailers)")
    assert ("coder (agent)|Co-Authored-By: Asker <asker@example.com>" in pushed) == approved
    assert not github.live


async def test_a_run_is_told_of_what_its_sandbox_denied(boxed, source, opened):
    model = Script(call("bash", command=f"echo x > {source}/planted"), "Done.")
    async with opened(model, *coding_tools) as runtime:
        events = await events_of(await (await runtime.conversation("c", repos=[source])).send("Go"))
    assert "sandboxViolation" in [event.type for event in events]
    assert not (source / "planted").exists()


@pytest.mark.parametrize("by_owner", [True, False])
async def test_a_run_loses_the_personal_token_when_a_guest_steers_it(
    source, github, opened, by_owner
):
    fetch, gate = call("bash", command="git fetch"), Gate()
    model = Script([gate, fetch], fetch, "Done.")
    isolation = IsolationSettings(sandbox="off", github_url=github.server.url)
    async with opened(
        model, *coding_tools, isolation=isolation, env={"GITHUB_TOKEN": GitHub.PAT}
    ) as runtime:
        chat = await runtime.conversation("c", repos=[source])
        run = await chat.send("Go", owner=True)
        await gate.reached.wait()
        await chat.send("More", owner=by_owner)
        gate.open()
        await run.wait()
    assert [result.is_error for result in results(model.requests[-1])] == [False, not by_owner]
