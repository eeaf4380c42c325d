import json
import os
import subprocess
import sys

import pytest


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
        command = [sys.executable, "-m", "callboard", *map(str, arguments)]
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
