import json
import os
import select
import subprocess
import sys
from contextlib import ExitStack

import pytest

from callboard.testing.provider import MockProvider

# `python -m callboard`, without the garbage collections that are a third of so short a life.
MAIN = """
import atexit, gc
gc.set_threshold(1_000_000)
atexit.register(gc.freeze)
import callboard.__main__
"""


class Cli:
    """Real `callboard` processes, with a home of their own and none of the machine's keys."""

    def __init__(self, folder):
        self.folder = folder
        self.data = folder / "data"
        self.started = []
        (folder / "home").mkdir()
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "home"),
            "CALLBOARD_DATA": str(self.data),
            "CALLBOARD_RECALL": "off",  # It would download a model.
        }

    def start(self, *arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-c", MAIN, *map(str, arguments)]
        self.started.append(
            subprocess.Popen(command, env=self.env, cwd=self.folder, text=True, **pipes | options)
        )
        return self.started[-1]

    def __call__(self, *arguments, input=""):
        process = self.start(*arguments)
        out, err = process.communicate(input)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def logs(self):
        return [json.loads(line) for line in self("runs", "--json").stdout.splitlines()]

    @staticmethod
    def read_until(stream, text):
        seen = ""
        while text not in seen:
            line = stream.readline()
            assert line, f"{text!r} never came:\n{seen}"
            seen += line
        return seen


@pytest.fixture
def cli(tmp_path):
    cli = Cli(tmp_path)
    yield cli
    for process in cli.started:
        with process:
            process.kill()


@pytest.fixture
def repo(tmp_path):
    path = tmp_path / "project"
    path.mkdir()
    (path / "greeting.txt").write_text("helo\n")
    git = ["git", "-C", path, "-c", "user.name=T", "-c", "user.email=t@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run(
            [*git, *arguments], check=True, capture_output=True, env={"PATH": os.environ["PATH"]}
        )
    return path


class Terminal:
    """A `callboard` process on a pseudo-terminal."""

    def __init__(self, cli, *arguments):
        cli.env |= {"TERM": "xterm", "NO_COLOR": "1", "PROMPT_TOOLKIT_NO_CPR": "1"}
        self.fd, theirs = os.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.process = cli.start(*arguments, start_new_session=True, **streams)
        os.close(theirs)
        self._unread = b""

    def expect(self, text):
        """Return all that was printed since the last call, up to the end of `text`."""
        while text.encode() not in self._unread:
            assert select.select([self.fd], [], [], 30)[0], f"No {text!r} in {self._unread!r}"
            self._unread += os.read(self.fd, 65536)
        seen, _, self._unread = self._unread.partition(text.encode())
        return seen.decode().replace("\r", "") + text

    def type(self, line, end="\n"):
        os.write(self.fd, (line + end).encode())


@pytest.fixture
def terminal(cli):
    opened = []

    def start(*arguments):
        opened.append(Terminal(cli, *arguments))
        return opened[-1]

    yield start
    for each in opened:
        os.close(each.fd)


@pytest.fixture
def provider(cli):
    """Starts a mock provider, and makes it the default model."""
    with ExitStack() as stack:

        def start(script):
            mock = stack.enter_context(MockProvider(script))
            cli.env |= mock.env | {"CALLBOARD_MODEL": "openai:local"}
            return mock

        yield start
