"""What a sandboxed command finds at the path of the source checkout."""

import pytest

from callboard import Repo
from tests.isolation.support import sh, write

pytestmark = pytest.mark.anyio


async def test_it_follows_the_worktree_from_command_to_command(boxed, source):
    async with boxed.run(source) as place:
        for change in ("seq 3000 | xargs touch", "rm ?? ???; mkdir 10", "rm -r [0-9]*"):
            await sh(place, change)
            assert await sh(place, f"ls -A {source}") == await sh(place, "ls -A -I .git")
        assert "Read-only" in await sh(place, f"touch {source}/new", ok=False)


async def test_mounts_inside_it_stand_among_the_worktrees_files(boxed, source):
    write(source, {"data/big/a": "a", "data/one": "one", "data/private": "private"})
    (source / "alias").symlink_to(source / "data/big")
    mounts = tuple(source / name for name in ("data/big", "data/one", "alias"))
    async with boxed.run(Repo(source, mounts=mounts)) as place:
        await sh(place, "mkdir data; printf mine > data/mine")
        listed = await sh(place, f"cd {source}; ls data; cat alias/a data/one data/mine")
        assert listed.split() == ["big", "mine", "one", "aonemine"]


async def test_a_link_to_the_checkouts_own_environment_leads_there(boxed, source):
    write(source, {"env/pyvenv.cfg": "", "env/bin/tool": "mine"})
    boxed.env["PATH"] += f":{source}/env/bin"
    async with boxed.run(source) as place:
        await sh(place, f"ln -s {source}/env env")
        assert await sh(place, "cat env/bin/tool") == "mine"
