"""What goes into a pipe is for a program, and arrives whole."""

import json
import os
import subprocess
import sys

from callboard import ToolCall
from callboard.testing.provider import MockProvider

RUN = ("run", "Do it", "--sandbox", "off")


def test_a_piped_diff_applies_byte_for_byte(cli, repo):
    files = {b"latin.txt": b"na\xefve\r\n", b"f\xfe": b"z\n", b"image.bin": b"\0\1"}
    command = r"printf 'na\xefve\r\n' > latin.txt; echo z > $'f\xfe'; printf '\0\1' > image.bin"
    with MockProvider([ToolCall("c", "bash", {"command": command}), "Done."]) as mock:
        cli.env |= mock.env
        assert cli(*RUN, "--model", "openai:mock", "--repo", repo).returncode == 0
    diff = [sys.executable, "-m", "callboard", "diff"]
    patch = subprocess.run(diff, env=cli.env, cwd=cli.folder, capture_output=True, check=True)
    subprocess.run(["git", "apply"], input=patch.stdout, cwd=repo, check=True)
    assert {name: (repo / os.fsdecode(name)).read_bytes() for name in files} == files


def test_what_the_users_code_prints_stays_out_of_the_json(cli):
    (cli.folder / "mine.py").write_text(
        "import atexit, os\n"
        "from callboard import Agent\n"
        "print('at import'); atexit.register(print, 'at exit')\n"
        "def chatter(): print('noise'); os.system('echo from a child')\n"
        "agents = [Agent(name='a', model='openai:mock', tools=[chatter])]\n"
    )
    with MockProvider([ToolCall("c", "chatter", {}), "Done."]) as mock:
        cli.env |= mock.env
        done = cli(*RUN, "--app", "mine:agents", "--json")
    assert [json.loads(line) for line in done.stdout.splitlines()][-1]["type"] == "done"
    assert all(each in done.stderr for each in ("at import", "noise", "from a child", "at exit"))
