import sys

import pytest

from callboard.domain.errors import InvalidInput, IsolationError, NotFound
from callboard.domain.repo import Repo
from callboard.isolation.work import Work
from tests.isolation.support import commit, fingerprint, git, sh, write

pytestmark = pytest.mark.anyio
WORK = """
echo two > app.py; git commit -qam Committed
echo three >> app.py; echo new > 'né w.txt'; printf '\\0\\1' > $'bin\\377'
mkdir ignored; echo junk > ignored/junk
"""


@pytest.fixture
def work(host):
    return Work(host.data, "w1", "c1", env=host.env)


async def test_the_diff_has_committed_uncommitted_and_untracked_work(host, source, work):
    with pytest.raises(NotFound):
        await work.diff()
    write(source, {"local.cfg": "copied, and not ignored by the repo"})
    async with host.run(Repo(source, copy=("local.cfg",))) as place:
        await place.prepare()
        assert await work.diff() == {"app": ""}
        await sh(place, WORK)
        before = fingerprint((await place.paths()).cwd / ".git").keys()
        patch = (await work.diff())["app"]
        assert fingerprint((await place.paths()).cwd / ".git").keys() == before
    assert "-one\n+two\n+three\n" in patch and "né w.txt" in patch
    assert "junk" not in patch and "local.cfg" not in patch
    assert "3 files changed" in (await work.diff(stat=True))["app"]


async def test_an_export_is_a_branch_and_changes_no_working_file(host, source, work):
    async with host.run(source, requester="Asker <asker@example.com>") as place:
        await place.prepare()
        assert await work.export_branch("fix") == []
        await sh(place, WORK)
        (first,) = await work.export_branch("fix")
        assert git(source, "rev-parse", "fix") == first.commit
        assert git(source, "log", "--format=%an: %s", "main..fix").splitlines() == [
            "Coder (agent): Add the uncommitted work",
            "Coder (agent): Committed",
        ]
        assert "Co-Authored-By: Asker" in git(source, "log", "-1", "fix")
        assert git(source, "status", "--short") == git(source, "fsck") == ""
        await sh(place, "echo newer > 'né w.txt'")
    await work.export_branch("fix")
    assert git(source, "show", "fix:né w.txt") == "newer"


async def test_an_export_drops_none_of_the_users_commits(host, source, work):
    async with host.run(source) as place:
        await sh(place, WORK)
    git(source, "switch", "-c", "mine")
    mine = commit(source, {"mine.txt": "x"})
    git(source, "switch", "main")
    for branch, words in (("mine", "would drop"), ("main", "checked out"), ("a..b", "not a valid")):
        with pytest.raises(InvalidInput, match=words):
            await work.export_branch(branch)
    assert git(source, "rev-parse", "mine") == mine
    await work.export_branch("mine", force=True)
    assert git(source, "show", "mine:app.py") == "two\nthree"


async def test_paths_that_changed_kind_and_nested_repos_are_exported(host, source, work):
    commit(source, {"folder/a": "a", "file": "f", "linked/b": "b", "gone": "g"})
    async with host.run(source) as place:
        await sh(
            place,
            """set -e
            rm -r folder file gone; echo x > folder; mkdir file; echo y > file/y
            mv linked real; ln -s real linked
            git init -q vendor/lib; echo z > vendor/lib/z; git init -q vendor/lib/in
            echo w > vendor/lib/in/w; git init -q hollow
            echo kept > .env; git add -f .env; git commit -qm 'Force one in'""",
        )
    await work.export_branch("out")
    assert git(source, "ls-tree", "-r", "--name-only", "out").split() == [
        *(".env", ".gitignore", "app.py", "file/y", "folder", "linked", "real/b"),
        *("vendor/lib/in/w", "vendor/lib/z"),
    ]


async def test_the_runtime_runs_nothing_that_a_worktree_configures(host, source, work, tmp_path):
    mark = tmp_path / "ran"
    trap = f"""
    git config core.fsmonitor 'touch {mark}'; git config diff.external 'touch {mark}'
    git config filter.x.clean 'touch {mark}'; git config diff.x.textconv 'touch {mark}'
    echo '* filter=x diff=x' > .gitattributes; echo changed > app.py
    for hook in post-index-change reference-transaction pre-commit; do
        printf '#!/bin/sh\\ntouch {mark}' > .git/hooks/$hook; chmod +x .git/hooks/$hook
    done"""
    nested = "git init -q sub; (cd sub; echo 1 > app.py; git add .; git commit -qm Sub)"
    async with host.run(source) as place:
        snapshot = await place.snapshot()
        await sh(place, f"{nested}; git add sub; git commit -qm Nest; {trap}; cd sub; {trap}")
        assert "+changed" in await place.changes_since(snapshot)
        assert await work.diff() and await work.unpushed() and await work.export_branch("out")
        assert not mark.exists()
        await sh(place, "git status", ok=None)
        assert mark.exists()


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf .git; ln -s $OTHER .git",
        "rm -rf .git; echo gitdir: $OTHER > .git",
        "ln -s $OTHER/objects/pack/a.pack .git/objects/pack/",
        "echo $OTHER/objects >> .git/objects/info/alternates",
        "echo $OTHER > .git/commondir",
    ],
)
async def test_the_runtime_is_not_led_into_another_repository(host, source, work, command):
    async with host.run(source, env={"OTHER": f"{source}/.git"}) as place:
        await sh(place, command)
    with pytest.raises(IsolationError, match=r"a link|another repository"):
        await work.export_branch("out")
    with pytest.raises(InvalidInput, match="cannot be read"):
        await host.site().reclaim("w1", "c1")


async def test_an_agent_is_told_what_a_person_changed(host, source):
    async with host.run(source) as place:
        await sh(place, "echo by-agent > agent.txt")
        paths, snapshot = await place.paths(), await place.snapshot()
        assert await place.changes_since(snapshot) == ""
    commit(paths.cwd, {"app.py": "by hand\n"}, "A person's fix")
    write(paths.root, {"note.txt": "beside the repo\n", "app/long.txt": "line\n" * 99_999})
    async with host.run(source) as place:
        told = await place.changes_since(snapshot)
    assert "User: A person's fix" in told and "+by hand" in told and "+beside the repo" in told
    assert "by-agent" not in told and len(told) <= 12_000


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("echo x > new", "uncommitted changes"),
        ("git commit --allow-empty -m X", "1 unpushed commit"),
        ("git switch -c side; git commit --allow-empty -m X; git switch -", "commit on side"),
        ("echo x > app.py; git stash", "1 stash"),
        ("echo x > .env; git add -f .env", "uncommitted changes"),
        ("mkdir ../out; echo x > ../out/report.md", "has out outside any repo"),
        ("git init -q in; git -C in commit --allow-empty -m X", "inner repository in"),
    ],
)
async def test_reclaiming_unpushed_work_needs_force(host, source, command, words):
    async with host.run(source) as place:
        await sh(place, f"{command}; mkdir -p ~/locked/in; chmod 500 ~/locked")
        root = (await place.paths()).root
    site = host.site()
    for reclaim in (lambda: site.reclaim("w1", "c1"), lambda: site.reclaim_workspace("w1")):
        with pytest.raises(InvalidInput, match=words):
            await reclaim()
    assert root.exists()
    await site.reclaim("w1", "c1", force=True)
    assert not list(root.parent.parent.iterdir())


async def test_exported_or_untouched_work_is_reclaimed_without_force(host, source, work):
    async with host.run(source) as place, host.run(source, conversation="c2") as idle:
        await sh(place, WORK)
        await idle.prepare()
    await work.export_branch("out")
    site = host.site()
    await site.reclaim("w1", "c1")
    await site.reclaim("w1", "never-made")
    await site.reclaim_workspace("w1")
    assert not list((host.data / "workspaces").iterdir())


async def test_reclaiming_a_conversation_without_files_interns_nothing(host, monkeypatch):
    site, interned = host.site(), []
    monkeypatch.setattr(sys, "intern", lambda text: interned.append(text) or text)
    await site.reclaim("w1", "never-made")
    assert "never-made" not in interned


async def test_reclaiming_finishes_a_deletion_that_was_interrupted(host):
    write(folder := host.data / "workspaces/w1/conversations", {".discarded-c1/root/left": "over"})
    await host.site().reclaim("w1", "c1")
    assert not list(folder.iterdir())
