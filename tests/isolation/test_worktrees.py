import os
import shutil

import anyio
import msgspec
import pytest

from callboard.domain.errors import InvalidInput, IsolationError
from callboard.domain.repo import Repo
from callboard.isolation.site import check_repos
from tests.isolation.support import assignment, commit, fingerprint, git, make_repo, sh, write

pytestmark = pytest.mark.anyio


async def test_a_worktree_is_clean_private_and_names_what_it_left_out(host, source):
    git(source, "tag", "-a", "v1", "-m", "One")
    write(source, {"app.py": "unsaved\n", "notes.txt": "mine\n"})
    before = fingerprint(source)
    async with host.run(source) as place:
        assert await place.prepare() == [
            f"app: based on {git(source, 'rev-parse', 'HEAD')[:12]}",
            "app: uncommitted changes left out: app.py, notes.txt",
        ]
        assert await sh(place, "cat app.py; git status -s; git remote; git describe") == "one\nv1"
        await sh(place, "git commit --allow-empty -m Mine; git gc -q")
    assert fingerprint(source) == before
    assert {path.stat().st_nlink for path in host.data.rglob("*") if path.is_file()} == {1}


async def test_a_worktree_outlives_its_source_and_a_move_of_the_data(host, source):
    commit(source, {"app.py": "two\n"})
    run = assignment(source)
    await host.site().workplace(run).prepare()
    shutil.rmtree(source)
    host.data = host.data.rename(host.data.with_name("moved"))
    async with host.site() as site:
        assert await sh(site.workplace(run), "git fsck --no-progress; git show @~:app.py") == "one"


async def test_eight_conversations_with_two_runs_each_are_provisioned_at_once(host, source):
    async with host.site() as site:
        places = [site.workplace(assignment(source, conversation=f"c{n % 8}")) for n in range(16)]
        async with anyio.create_task_group() as tasks:
            for place in places:
                tasks.start_soon(place.prepare)
        folders = {(await place.paths()).cwd for place in places}
    assert len(folders) == 8
    for folder in folders:
        assert git(folder, "status", "--short") == git(folder, "fsck") == ""


async def test_provisioning_that_is_cut_short_at_any_point_is_done_again(host, source):
    for step in range(1, 6):
        site, calls = host.site(), iter(range(1, 99))

        async def blocking(function, calls=calls, step=step):
            result = await anyio.to_thread.run_sync(function)
            if next(calls) == step:
                raise IsolationError("cut")
            return result

        site.blocking = blocking
        with pytest.raises(IsolationError, match="cut"):
            await site.workplace(assignment(source, workspace=f"w{step}")).prepare()
        async with host.run(source, workspace=f"w{step}") as place:
            assert await sh(place, "git fsck --no-progress; git status -s; cat app.py") == "one"
    assert not list(host.data.rglob(".draft-*"))


async def test_a_later_conversation_starts_later_and_an_earlier_one_keeps_its_work(host, source):
    async with host.run(source) as place:
        await sh(place, "echo mine > app.py")
    commit(source, {"app.py": "two\n"})
    async with host.run(source, conversation="c2") as later, host.run(source) as earlier:
        assert await sh(later, "git fsck --no-progress; cat app.py") == "two"
        assert await sh(earlier, "cat app.py") == "mine"


@pytest.mark.parametrize("kind", ["shallow", "partial", "bare", "linked", "sha256", "odd name"])
async def test_other_kinds_of_checkout_work(host, source, tmp_path, kind):
    commit(source, {"app.py": "two\n"})
    git(source, "config", "uploadpack.allowFilter", "true")
    other = tmp_path / ('a: "b" é' if kind == "odd name" else "other")
    flags = {"shallow": "--depth=1", "partial": "--filter=blob:none", "bare": "--bare"}
    if kind == "linked":
        git(source, "worktree", "add", other)
    elif kind == "sha256":
        make_repo(other, {"app.py": "two\n"}, "--object-format=sha256")
    else:
        git(tmp_path, "clone", flags.get(kind, "-q"), source.as_uri(), other)
    before = fingerprint(other)
    async with host.run(other) as place:
        assert await sh(place, "git log > /dev/null && cat app.py") == "two"
        await sh(place, "echo three > app.py; git commit -am Three")
    assert fingerprint(other) == before
    await host.site().work("w1", "c1").export_branch("out")
    assert git(other, "show", "out:app.py") == "three"


async def test_files_that_a_partial_clone_gets_later_reach_the_mirror(host, source, tmp_path):
    git(source, "branch", "old")
    commit(source, {"app.py": "two\n"})
    git(source, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", source.as_uri(), "partial")
    async with host.run(tmp_path / "partial") as place:
        await place.prepare()
    async with host.run(Repo(tmp_path / "partial", ref="old"), conversation="c2") as place:
        with pytest.raises(IsolationError, match=r"app\.py|promisor"):
            await place.prepare()
        git(tmp_path / "partial", "switch", "old")
        assert await sh(place, "git show HEAD:app.py") == "one"


async def test_a_review_pins_its_repo_and_leaves_the_others_on_their_default(host, tmp_path):
    remote, library = make_repo(tmp_path / "remote"), make_repo(tmp_path / "library")
    git(tmp_path, "clone", remote, "app")
    git(remote, "update-ref", "refs/pull/7/head", commit(remote, {"app.py": "proposed\n"}))
    git(library, "switch", "-c", "side")
    commit(library, {"app.py": "side\n"})
    async with host.run(Repo(tmp_path / "app", pr=7), library) as place:
        assert (await place.prepare())[0].endswith("(pull request 7)")
        assert await sh(place, "cat app/app.py library/app.py") == "proposed\none"
    async with host.run(Repo(library, ref="main"), conversation="c2") as place:
        assert await sh(place, "cat app.py") == "one"
    for repo, words in (
        (Repo(tmp_path / "app", pr=8), "pull request 8"),
        (Repo(library, ref="nope"), "no branch, tag or commit 'nope'"),
    ):
        async with host.run(repo, conversation="c3") as place:
            with pytest.raises(IsolationError, match=words):
                await place.prepare()


async def test_setup_runs_once_after_the_copies_and_again_if_it_failed(either, source):
    write(source, {"ignored/cache": "warm\n", ".env": "SECRET=1\n"})
    setup = "cat ignored/cache >> ~/log; test -e ~/tried || { touch ~/tried; echo oops; exit 4; }"
    repo = Repo(source, setup=setup, copy=("ignored", "gone"))
    async with either.run(repo) as place:
        with pytest.raises(IsolationError, match="setup of app exited with 4:\noops"):
            await place.prepare()
    for _ in range(2):
        async with either.run(repo) as place:
            assert "app: gone is not there to copy" in await place.prepare()
            assert await sh(place, "test ! -e .env && cat ~/log") == "warm\nwarm"


async def test_a_copy_never_follows_a_committed_link(host, source, tmp_path):
    (tmp_path / "outside").mkdir()
    (source / "link").symlink_to(tmp_path / "outside")
    pinned = commit(source, {})
    (source / "link").unlink()
    write(source, {"link/file": "x"})
    async with host.run(Repo(source, ref=pinned, copy=("link/file",))) as place:
        with pytest.raises(IsolationError, match="a link on the way"):
            await place.prepare()
    assert not os.listdir(tmp_path / "outside")


async def test_the_layout_has_each_guide_bounded_and_from_inside_the_root(host, tmp_path):
    write(tmp_path, {"private": "canary"})
    plain = make_repo(tmp_path / "plain", {"Agents.md": b"\xef\xbb\xbfBe\r\nbrief"})
    long = make_repo(tmp_path / "long", {"CLAUDE.md": "x" * 100_000})
    leaky = make_repo(tmp_path / "leaky")
    for repo, target in ((long, "CLAUDE.md"), (leaky, tmp_path / "private")):
        (repo / "AGENTS.md").symlink_to(target)
        commit(repo, {})
    async with host.run(plain, long, leaky) as place:
        layout = await place.layout()
    assert "plain/AGENTS.md:\nBe\nbrief" in layout and "The file goes on" in layout
    assert "canary" not in layout and len(layout) < 35_000


async def test_what_a_worktree_lacks_is_named(host, source):
    commit(source, {".gitmodules": "", ".gitattributes": "*.psd filter=lfs\n"})
    async with host.run(source) as place:
        _, submodules, large_files = await place.prepare()
    assert "submodules" in submodules and "LFS" in large_files


async def test_a_repo_without_commits_says_so(host, tmp_path):
    git(tmp_path, "init", "empty")
    async with host.run(tmp_path / "empty") as place:
        with pytest.raises(IsolationError, match="no commits yet"):
            await place.prepare()


def test_repos_are_made_absolute_named_and_storable(source, monkeypatch):
    (source / "src").mkdir()
    monkeypatch.chdir(source / "src")
    (repo,) = check_repos([".", source])
    assert repo == Repo(str(source), "app") == check_repos([repo])[0]
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(repo), type=Repo) == repo
    with pytest.raises(msgspec.ValidationError, match="stup"):
        msgspec.convert({"path": ".", "stup": "make"}, Repo)


def test_a_bad_repo_gets_one_line_that_names_the_cause(source, tmp_path):
    twin = make_repo(tmp_path / "other" / "App")
    for make, words in (
        (lambda: [tmp_path / "missing"], "not a directory"),
        (lambda: [tmp_path], "not a git repository"),
        (lambda: ["https://example.com/a.git"], "not a URL"),
        (lambda: [source, twin], "both called"),
        (lambda: [Repo(source, name="../up")], "the name"),
        (lambda: [Repo(source, ref="--upload-pack=x")], "not a branch"),
        (lambda: [Repo(source, copy=("../up",))], "inside the repo"),
        (lambda: [Repo(source, copy=".env")], "is a list"),
        (lambda: [Repo(source, mounts=("absent",))], "does not exist"),
        (lambda: [Repo(source, ports=(70_000,))], "not a port"),
        (lambda: [Repo(source, remote="https://me:pw@example.com/a")], "password"),
    ):
        with pytest.raises(InvalidInput, match=words) as caught:
            check_repos(make())
        assert "\n" not in str(caught.value)
