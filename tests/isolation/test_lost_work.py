"""Work in unusual places is shown, exported, or named before a deletion."""

import pytest

from callboard.domain.errors import InvalidInput, IsolationError
from callboard.isolation.work import Work
from tests.isolation.support import commit, git, make_repo, sh

pytestmark = pytest.mark.anyio
LOCAL = "-c protocol.file.allow=always"
INIT = f"git {LOCAL} submodule -q update --init"


@pytest.fixture
def anyio_backend():
    return "trio"


@pytest.fixture
def do(host, source):
    async def do(command):
        async with host.run(source) as place:
            await sh(place, f"set -e; {command}")
        return Work(host.data, "w1", "c1", env=host.env)

    return do


@pytest.fixture
def submodule(source, tmp_path):
    library = make_repo(tmp_path / "library", {"old.py": "old\n", "same.py": "same\n"})
    git(source, *LOCAL.split(), "submodule", "add", library, "sub")
    git(source, "commit", "-m", "Add a submodule")


@pytest.mark.parametrize(
    ("command", "history"),
    [
        ("echo precious > sub/new.py", False),
        (f"{INIT}; echo precious > sub/new.py; echo more >> sub/old.py", False),
        (f"{INIT}; cd sub; echo precious > new.py; git add .; git commit -m X", True),
    ],
)
async def test_files_in_a_submodule_are_work(do, source, submodule, command, history):
    work = await do(command)
    patch = (await work.diff())["app"]
    assert "+++ b/sub/new.py\n@@ -0,0 +1 @@\n+precious" in patch and "same.py" not in patch
    assert "app has changed files in submodules" in await work.unpushed()
    await work.export_branch("out")
    assert git(source, "show", "out-submodules:sub/new.py") == "precious"
    left = await work.unpushed()
    assert ["inner repository sub" in line for line in left] == [True] * history


@pytest.mark.parametrize("command", ["true", INIT])
async def test_an_untouched_submodule_is_no_work(do, submodule, command):
    work = await do(command)
    assert await work.diff() == {"app": ""}
    assert await work.unpushed() == await work.export_branch("out") == []


@pytest.mark.parametrize("then", ["true", "git add -A", "git add -A; git commit -m Outer"])
async def test_an_inner_repos_files_are_exported_and_its_history_is_named(do, source, then):
    inner = "git init -q in; (cd in; echo precious > a; git add a; git commit -m X; echo new > b)"
    work = await do(f"{inner}; {then}")
    assert "+precious" in (await work.diff())["app"]
    await work.export_branch("out")
    assert git(source, "show", "out:in/a", "out:in/b") == "precious\nnew"
    (left,) = await work.unpushed()
    assert "1 unpushed commit in the inner repository in" in left


async def test_a_staged_ignored_file_is_exported_as_it_is_now(do, source):
    work = await do("mkdir ignored; touch ignored/{a,b}; git add -f ignored/a; echo now >ignored/a")
    await work.export_branch("out")
    assert git(source, "diff", "--name-only", "main", "out") == "ignored/a"
    assert git(source, "show", "out:ignored/a") == "now"


async def test_other_branches_tags_and_every_stash_are_named_and_exported(do, source):
    work = await do(
        """git switch -c my/feat; echo f > f; git add f; git commit -m F; git switch -
        git switch --detach; git commit --allow-empty -m T; git tag -am T v1; git switch -
        echo older > app.py; git stash; echo newer > new; git stash -u"""
    )
    assert await work.unpushed() == [
        "app has 2 stashes",
        "app has 2 unpushed commits on my/feat, tags/v1",
    ]
    branches = [each.branch for each in await work.export_branch("out")]
    assert branches == ["out-my-feat", "out-tags-v1", "out-stash-0", "out-stash-1"]
    assert await work.unpushed() == []
    assert git(source, "show", "out-my-feat:f", "out-stash-1:app.py") == "f\nolder"
    git(source, "stash", "apply", "out-stash-0")
    assert (source / "new").read_text() == "newer\n"


@pytest.mark.parametrize("command", ["echo x > x", "echo x > x; git add x; git commit -m X"])
async def test_an_export_counts_only_while_the_checkout_holds_it(do, source, command):
    work = await do(command)
    before = await work.unpushed()
    await work.export_branch("out")
    git(source, "branch", "-m", "out", "renamed")
    assert await work.unpushed() == []
    git(source, "branch", "-D", "renamed")
    assert await work.unpushed() == before != []
    commit(source, {"x": "x\n"}, "Squashed")
    assert await work.unpushed() == []


async def test_a_moved_checkout_holds_nothing_and_the_way_out_is_named(do, source):
    work = await do("echo x > x")
    await work.export_branch("out")
    source.rename(source.with_name("moved"))
    assert await work.unpushed() == ["app has uncommitted changes"]
    with pytest.raises(IsolationError, match=r"callboard diff CONVERSATION \| git apply"):
        await work.export_branch("out")


@pytest.mark.parametrize(("theirs", "ours"), [("callboard", "callboard/x"), ("a/b", "a")])
async def test_a_branch_in_the_way_is_named_with_a_name_that_works(do, source, theirs, ours):
    git(source, "branch", theirs)
    work = await do("echo x > x")
    with pytest.raises(InvalidInput, match=f"has a branch {theirs}, and git cannot") as refusal:
        await work.export_branch(ours, force=True)
    assert await work.export_branch(str(refusal.value).split()[-1].rstrip("."))


async def test_the_files_of_a_conversation_with_no_repo_are_work(host):
    async with host.run() as place:
        await sh(place, "mkdir empty; echo precious > report.md; echo x | tee ~/x $TMPDIR/x")
        with pytest.raises(InvalidInput, match=r"root has report\.md outside any repo"):
            await host.site().reclaim("w1", "c1")
        await sh(place, "rm report.md")
    await host.site().reclaim("w1", "c1")


@pytest.mark.parametrize("to", ["app/vendor/lib", "app/ignored/lib", "renamed"])
async def test_a_moved_worktree_is_named_with_the_way_back(host, source, tmp_path, to):
    library = make_repo(tmp_path / "lib")
    async with host.run(source, library) as place:
        root = (await sh(place, "pwd")).strip()
        await sh(place, "cd lib; echo precious > new; git add new; git commit -m X")
        await sh(place, "git -C app commit --allow-empty -m Y")
        await sh(place, f"mkdir -p $(dirname {to}); mv lib {to}")
        with pytest.raises(InvalidInput) as refusal:
            await host.site().reclaim("w1", "c1")
        said = str(refusal.value)
        assert f"the worktree lib was moved or copied to {root}/{to}," in said
        assert f"until it is back at {root}/lib" in said and "app has 1 unpushed commit" in said
        assert "cannot be read" not in said and "outside any repo" not in said
        await sh(place, f"mv {to} lib")
    await Work(host.data, "w1", "c1", env=host.env).export_branch("out")
    assert git(library, "show", "out:new") == "precious"
    await host.site().reclaim("w1", "c1")


async def test_a_moved_worktree_is_still_named_after_a_run_has_made_a_fresh_one(
    host, source, tmp_path
):
    repos = source, make_repo(tmp_path / "lib")
    for command in ("echo x > lib/x; mkdir app/ignored; mv lib app/ignored", "test -d lib"):
        async with host.run(*repos) as place:
            await sh(place, command)
    (line,) = await Work(host.data, "w1", "c1", env=host.env).unpushed()
    assert "the worktree lib was moved or copied to" in line


async def test_a_clone_of_the_worktree_among_ignored_files_is_no_work(do):
    assert await (await do("git clone -q . ignored/scratch")).unpushed() == []
