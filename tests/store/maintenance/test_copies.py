import os
import random
import signal
import subprocess
import sys
import time
import zlib
from datetime import timedelta

import anyio
import pytest

from callboard import InvalidInput, IsolationSettings, StoreError, coding_tools, maintenance
from callboard.store import keys
from callboard.store.batch import encode
from callboard.store.rows import Fact
from tests.store.released import load, stored
from tests.store.released.scene import Scene, converse, do
from tests.support import Script, ask, call, echo, git_repo, until

pytestmark = pytest.mark.anyio

CANARY = "zqcanary"
UNCONFINED = IsolationSettings(sandbox="off")


def files_with(word, folder):
    """Looks in names, in bytes, and in git's compressed objects, loose or packed."""
    found = []
    for path in folder.rglob("*"):
        content = os.fsencode(path.name)
        if path.is_file():
            content += path.read_bytes()
        if path.is_file() and "objects" in path.parts:
            for start in [n for n, byte in enumerate(content) if byte == 0x78]:
                try:
                    content += zlib.decompressobj().decompress(content[start:])
                except zlib.error:
                    continue
        if word.encode() in content:
            found.append(str(path.relative_to(folder)))
    return found


async def test_each_backup_of_a_busy_runtime_is_whole_and_opens(opened, tmp_path):
    async def chatter(name):
        while True:
            await ask(await runtime.conversation(name))

    model = Script(*[call("echo", n=1), "Done."] * 5_000)
    async with opened(model, echo) as runtime, anyio.create_task_group() as tasks:
        await ask(await runtime.conversation("before"), "Acknowledged")
        (opened.data / "credentials.json").write_text("{}")
        for name in "abcd":
            tasks.start_soon(chatter, name)
        for n in range(3):
            await anyio.to_thread.run_sync(maintenance.backup, opened.data, tmp_path / str(n))
        command = [sys.executable, "-m", "callboard", "store", "backup", tmp_path / "3"]
        await anyio.run_process([*command, "--data", opened.data])
        tasks.cancel_scope.cancel()
    for n in range(4):
        opened.data = tmp_path / str(n)
        assert (os.listdir(opened.data), opened.data.stat().st_mode & 0o777) == (["store"], 0o700)
        assert maintenance.verify(opened.data).flaws == []
        async with opened(Script(), echo) as runtime:
            assert await runtime.idle() == []
            first, _ = await (await runtime.conversation("before")).messages()
            assert first.text == "Acknowledged"


async def test_a_restored_conversation_gets_a_fresh_worktree(opened, tmp_path):
    repo = git_repo(tmp_path / "repo", {"committed": ""})
    model = Script(call("bash", command="touch unpushed"), "Done.", call("bash", command="ls"), "")
    async with opened(model, *coding_tools, isolation=UNCONFINED) as runtime:
        await ask(await runtime.conversation("c", repos=[repo]))
    maintenance.backup(opened.data, tmp_path / "backup")
    opened.data = tmp_path / "backup"
    async with opened(model, *coding_tools, isolation=UNCONFINED) as runtime:
        await ask(await runtime.conversation("c"))
    assert model.requests[-1].messages[-1].content.split() == ["committed"]


def test_a_backup_overwrites_nothing_and_stays_out_of_the_data_directory(data, rows, tmp_path):
    (tmp_path / "empty").mkdir()
    assert maintenance.backup(data, tmp_path / "empty").rows == len(rows)
    for target in (tmp_path / "empty", data, data / "backup", data / "../empty/store/data.mdb", ""):
        with pytest.raises(InvalidInput):
            maintenance.backup(data, target)
    assert stored(tmp_path / "empty") == rows


@pytest.mark.parametrize("anyio_backend", ["trio"])
@pytest.mark.parametrize("way", ["delete", "prune"])
async def test_after_compact_no_byte_of_a_deleted_conversation_is_left(tmp_path, way):
    data = tmp_path / "data"
    own = git_repo(tmp_path / "own", {"a.txt": CANARY})
    shared = git_repo(tmp_path / "shared", {"b.txt": "b"})
    scene = Scene(start=time.time() - 3600)
    async with scene.open(data, *coding_tools, isolation=UNCONFINED) as runtime:
        other = await converse(runtime, "other", "survivor", repos=[shared])
        chat = await converse(runtime, CANARY, CANARY, repos=[own, shared])
        commit = f"cd shared; echo {CANARY} | tee {CANARY} ~/x $TMPDIR/x; git add .; git commit -m "
        await ask(chat, do(("bash", {"command": commit + CANARY})))
        await ask(other, do(("bash", {"command": "echo work >> b.txt; git commit -am Work"})))
        run = await chat.send(do(("pay", {"to": CANARY})))
        await until(run, "approval")
        await chat.stop()
        places = " ".join(files_with(CANARY, data))
        for place in ("data.mdb", "mirrors/", "root/shared/.git/objects", "home/x", "tmp/x"):
            assert place in places
        if way == "delete":
            await chat.delete(force=True)
        else:
            await chat._work().export_branch("kept")
    if way == "prune":
        pruned = maintenance.prune(data, timedelta(minutes=1))
        assert (pruned.deleted, pruned.kept) == (1, 1)
    assert "store/data.mdb" in files_with(CANARY, data)
    before = stored(data)

    copied = maintenance.compact(data)

    assert files_with(CANARY, data) == []
    assert (stored(data), maintenance.verify(data).flaws) == (before, [])
    assert copied.copy_bytes < copied.source_bytes
    assert not [key for key in before if bytes.fromhex(chat.id) in key]
    scene = Scene(resumed=True, start=time.time())
    async with scene.open(data, *coding_tools, isolation=UNCONFINED) as runtime:
        other = await runtime.conversation("other", agent="workspace")
        await ask(other, do(("bash", {"command": "git fsck && git log --format=%s"})))
        assert "Work\nStart" in scene.requests[-1].messages[-1].content
        assert "survivor is known" in scene.requests[-1].system


def test_compact_finishes_a_deletion_that_a_crash_interrupted(data):
    for folder in ("w/conversations/.discarded-c/root", ".discarded-v", "w/mirrors/.discarded-m"):
        (data / "workspaces" / folder).mkdir(parents=True)
        (data / "workspaces" / folder / "file").write_text(CANARY)
    maintenance.compact(data)
    assert files_with(CANARY, data) == []


async def test_compact_and_prune_refuse_while_a_runtime_is_open(opened, store_command):
    async with opened(Script()) as runtime:
        await ask(await runtime.conversation("c"))
        for words in (["compact"], ["prune", "--older-than", "0d"]):
            refused = store_command(*words)
            assert (refused.exit_code, "Another runtime" in refused.stderr) == (1, True)
    assert store_command("compact").exit_code == 0


def test_compact_refuses_while_another_process_reads(data, rows, monkeypatch):
    monkeypatch.setattr("callboard.store.maintenance.copies.READER_WAIT_S", 0)
    program = (
        "import sys; from callboard import maintenance\n"
        "rows = maintenance.export(sys.argv[1]); print(next(rows), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, data], **pipes) as reader:
        reader.stdout.readline()
        with pytest.raises(StoreError, match="is reading"):
            maintenance.compact(data)
        reader.kill()
    assert sorted(os.listdir(data / "store")) == ["data.mdb", "lock.mdb"]
    assert maintenance.compact(data).rows == len(rows)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_kill_at_any_moment_of_compact_leaves_the_old_store_or_the_new(rows, tmp_path):
    facts = next(key for key in rows if key[16:17] == b"c")[:33] + b"f"
    rows |= {facts + keys.digest(str(n)): encode(Fact("x" * 1000, 0)) for n in range(2000)}
    data = load(rows, tmp_path / "data")
    luck, drafts = random.Random(0), 0
    for _ in range(25):
        ready, say = os.pipe()
        if not (child := os.fork()):
            try:
                while True:
                    maintenance.compact(data)
                    os.write(say, b".")
            finally:
                os._exit(1)
        os.close(say)
        assert os.read(ready, 1)
        time.sleep(luck.uniform(0, 0.03))
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -9
        os.close(ready)
        drafts += (data / "store/compacting.mdb").exists()
        assert stored(data) == rows
    assert drafts
