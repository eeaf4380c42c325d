import os
import random
import shutil
import subprocess

import pytest

from callboard.domain.errors import InvalidInput, IsolationError
from callboard.domain.repo import Repo
from callboard.isolation.doctor import examine
from tests.isolation.support import commit, fingerprint, make_repo, need, sh, unavailable, write

pytestmark = pytest.mark.anyio
LARGE = random.Random(0).randbytes(4_000_000)


def mounted(tmp_path_factory, kind):
    need(f"mkfs.{kind}", "mount")
    folder = tmp_path_factory.mktemp(kind)
    image, volume = folder / "image", folder / "volume"
    volume.mkdir()
    image.touch()
    os.truncate(image, 320 * 2**20)
    subprocess.run([f"mkfs.{kind}", "-q", image], check=True)
    done = subprocess.run(["mount", "-o", "loop", image, volume], capture_output=True, text=True)
    if done.returncode:
        unavailable(f"cannot mount an image: {done.stderr.strip()}")
    yield volume
    subprocess.run(["umount", volume], check=True)
    image.unlink()


@pytest.fixture(scope="module")
def xfs_volume(tmp_path_factory):
    yield from mounted(tmp_path_factory, "xfs")


@pytest.fixture(scope="module")
def ext4_volume(tmp_path_factory):
    yield from mounted(tmp_path_factory, "ext4")


@pytest.fixture
def xfs(xfs_volume, tmp_path):
    return xfs_volume / tmp_path.name


@pytest.fixture
def ext4(ext4_volume, tmp_path):
    return ext4_volume / tmp_path.name


def shares_blocks(path):
    """By the kernel's FIEMAP_EXTENT_SHARED flag."""
    listing = subprocess.run(["xfs_io", "-r", "-c", "fiemap -v", path], capture_output=True)
    return bool(int(listing.stdout.split()[-1], 16) & 0x2000)


async def test_on_xfs_large_files_share_blocks_and_still_match_the_commit(host, xfs):
    files = {"big.bin": LARGE, "sub/edited.bin": LARGE, "run.bin": LARGE[:99_999], "a.py": "one\n"}
    source = make_repo(xfs / "app", files)
    commit(source, {".gitignore": "cache\n"})
    write(source, {"sub/edited.bin": LARGE[::-1], "cache": LARGE})
    (source / "run.bin").chmod(0o755)
    before, host.data = fingerprint(source), xfs / "data"
    assert host.site().describe() == "sandbox: off; worktrees: cow"
    async with host.run(Repo(source, copy=("cache",))) as place:
        cwd = (await place.paths()).cwd
        assert await sh(place, "git status -s; git fsck --no-progress; cat a.py") == "one"
        assert shares_blocks(cwd / "big.bin") and shares_blocks(cwd / "cache")
        assert not shares_blocks(cwd / "sub/edited.bin")
        assert (cwd / "sub/edited.bin").read_bytes() == LARGE
        await sh(place, "echo x | dd of=big.bin conv=notrunc")
    assert fingerprint(source) == before


async def test_cow_never_falls_back(host, source, xfs, ext4):
    host.data = xfs / "data"
    async with host.run(source) as place:
        with pytest.raises(IsolationError, match="on another volume"):
            await place.prepare()
    host.data = shutil.copytree(host.data, ext4 / "data")
    async with host.run(make_repo(ext4 / "app"), conversation="c2") as place:
        with pytest.raises(IsolationError, match=r"backend is cow, but .* cannot reflink"):
            await place.prepare()
    assert not next(f for f in examine(host.data, env=host.env) if f.topic == "worktrees").ok
    async with host.run(source, settings={"worktrees": "git"}) as place:
        assert await sh(place, "cat app.py") == "one"


async def test_git_is_chosen_once_on_ext4_and_a_cow_setting_refuses_to_start(host, xfs, ext4):
    host.data = ext4 / "data"
    with pytest.raises(InvalidInput, match="cannot reflink"):
        async with host.site(worktrees="cow"):
            pass
    assert host.site().backend == "git"
    host.data = shutil.copytree(host.data, xfs / "data")
    assert host.site().backend == "git"
