import errno
import os
import re

import anyio
import pytest

from callboard.harness.coding import coding_tools, tree

pytestmark = pytest.mark.anyio


def calls(path):
    return {
        "read": {"path": path},
        "search": {"pattern": "secret", "path": path},
        "find": {"pattern": "*", "path": path},
        "search_files": {"query": "secret", "path": path},
        "write": {"path": path, "content": "x"},
        "edit": {"path": path, "old": "secret", "new": "x"},
        "apply_patch": {"patch": f"--- {path}\n+++ {path}\n@@\n-secret\n+x\n"},
    }


@pytest.fixture(params=["descriptors", "paths"])
def outside(request, desk, monkeypatch):
    monkeypatch.setattr(tree, "_HAS_DIR_FD", request.param == "descriptors")
    folder = desk.root.with_name("root-other")
    folder.mkdir()
    (folder / "key").write_text("secret\n")
    (desk.cwd / "folder-link").symlink_to(folder)
    (desk.cwd / "file-link").symlink_to(folder / "key")
    (desk.cwd / "dangling").symlink_to(folder / "new")
    yield folder
    assert {p.name: p.read_text() for p in folder.iterdir()} == {"key": "secret\n"}


async def test_every_path_outside_the_root_is_refused(desk, outside):
    paths = ["../../root-other/key", str(outside / "key"), "folder-link/key", "file-link"]
    for path in [*paths, "dangling", "folder-link/../root-other/key", "no/../file-link"]:
        for name, arguments in calls(path).items():
            assert "outside" in await desk.error(name, **arguments)


async def test_a_search_follows_no_link(desk, outside):
    await desk.ok("write", path="a/b", content="secret")
    assert await desk.ok("search", pattern="secret") == "a/b:1:secret"
    assert await desk.ok("find", pattern="*") == "a/b"


@pytest.mark.parametrize("name", calls(""))
async def test_a_folder_swapped_for_a_link_after_the_check_fails_the_call(desk, monkeypatch, name):
    desk.put({"sub/key": "secret\n", "../../other/key": "secret\n"})
    locate = tree.Tree.locate

    def locate_then_swap(self, path):
        place = locate(self, path)
        (desk.cwd / "sub").rename(desk.cwd / "old")
        (desk.cwd / "sub").symlink_to(desk.root.parent / "other")
        return place

    monkeypatch.setattr(tree.Tree, "locate", locate_then_swap)
    assert "directory" in await desk.error(name, **calls("sub/key")[name])
    assert (desk.root.parent / "other/key").read_text() == "secret\n"


async def test_nothing_of_git_can_be_changed(desk):
    desk.put({".git/config": "secret\n", "module/.git": "secret\n"})
    (desk.cwd / "alias").symlink_to(".git")
    for path in [".git/config", "module/.git", "alias/config", "a/.GiT/x", ".git./x", ".g\u200cit"]:
        for name in ("write", "edit", "apply_patch"):
            assert "belongs to git" in await desk.error(name, **calls(path)[name])
    assert await desk.ok("read", path=".git/config") == "1\tsecret"
    await desk.ok("write", path=".github/.gitignore", content="")


async def test_a_pipe_does_not_hang_a_tool(desk):
    os.mkfifo(desk.cwd / ".gitignore")
    for name, arguments in calls(".gitignore").items():
        assert "not a regular file" in await desk.error(name, **arguments)
    assert await desk.ok("search", pattern="x") == "No line matches."


@pytest.mark.parametrize("path", ["", "x" * 10_000, "x" * 300, "a\0b", "\ud800", "loop"], ids=len)
async def test_an_impossible_path_fails_the_call_and_leaves_nothing(desk, path):
    (desk.cwd / "loop").symlink_to("loop")
    for name, arguments in calls(path).items():
        await desk.error(name, **arguments)
    assert os.listdir(desk.cwd) == ["loop"]


async def test_a_write_keeps_the_mode_and_goes_through_a_link_inside_the_root(desk):
    desk.put({"../real": "old"})
    (desk.root / "real").chmod(0o773)
    (desk.cwd / "link").symlink_to("../real")
    await desk.ok("write", path="link", content="new\r\n")
    assert (desk.root / "real").read_bytes() == b"new\r\n"
    assert (desk.root / "real").stat().st_mode & 0o777 == 0o773
    patch = "*** Begin Patch\n*** Delete File: link\n*** End Patch"
    assert "symbolic link" in await desk.error("apply_patch", patch=patch)


@pytest.mark.parametrize("step", ["fsync", "replace"])
async def test_a_failing_disk_leaves_every_file_as_it_was(desk, monkeypatch, step):
    desk.put({"a": "1\n", "b": "2\n"})
    real, count = getattr(os, step), iter(range(100))

    def fail_the_third(*args, **kwargs):
        if next(count) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(*args, **kwargs)

    monkeypatch.setattr(os, step, fail_the_third)
    patch = (
        "*** Begin Patch\n*** Update File: a\n-1\n+3\n*** Delete File: b\n"
        "*** Add File: new/c\n+4\n*** Add File: new/d\n+5\n*** End Patch"
    )
    assert "No space" in await desk.error("apply_patch", patch=patch)
    assert desk.files() == {"a": b"1\n", "b": b"2\n"}
    assert sorted(os.listdir(desk.cwd)) == ["a", "b"]


async def test_edits_made_at_once_all_land(desk):
    desk.put({"f": "".join(f"<{n}>" for n in range(20))})
    async with anyio.create_task_group() as tasks:
        for n in range(20):
            tasks.start_soon(lambda n=n: desk.ok("edit", path="f", old=f"<{n}>", new="."))
    assert desk.files() == {"f": b"." * 20}


def test_no_description_names_another_tool():
    names = {tool.spec.name for tool in coding_tools}
    for tool in coding_tools:
        assert set(re.findall(r"\w+", repr(tool.spec))) & names == {tool.spec.name}
    read_only = {tool.spec.name for tool in coding_tools if tool.read_only}
    assert read_only == {"read", "search", "find", "search_files"}
