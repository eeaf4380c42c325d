import os
import subprocess

import pytest

from callboard.harness.coding import coding_tools
from callboard.isolation.workplace import Paths
from tests.harness.tool_host import Host, run_tool


class Desk:
    """A conversation root with one repo, and the file tools."""

    def __init__(self, top):
        self.root = top / "root"
        self.cwd = self.root / "repo"
        self.cwd.mkdir(parents=True)

    async def paths(self):
        return Paths(self.root, self.cwd)

    def put(self, files):
        for name, content in files.items():
            (self.cwd / name).parent.mkdir(parents=True, exist_ok=True)
            (self.cwd / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def files(self):
        paths = [path for path in self.cwd.rglob("*") if ".git" not in path.parts]
        return {str(p.relative_to(self.cwd)): p.read_bytes() for p in paths if p.is_file()}

    async def call(self, name, **arguments):
        (tool,) = [tool for tool in coding_tools if tool.spec.name == name]
        return await run_tool(tool, arguments, Host(self))

    async def ok(self, name, **arguments):
        result = await self.call(name, **arguments)
        assert not result.is_error, result.content
        return result.content

    async def error(self, name, **arguments):
        result = await self.call(name, **arguments)
        assert result.is_error, result.content
        return result.content


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path.resolve())


@pytest.fixture
def git(desk):
    def run(*arguments):
        env = {"PATH": os.environ["PATH"], "HOME": str(desk.root), "GIT_CONFIG_NOSYSTEM": "1"}
        done = subprocess.run(
            ["git", *arguments], cwd=desk.cwd, env=env, check=True, capture_output=True
        )
        return done.stdout.decode(errors="replace")

    run("init", "-q")
    return run
