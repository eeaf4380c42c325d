"""One run's files and shell."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from msgspec import Struct

from callboard.isolation.assignment import Assignment
from callboard.isolation.child import Child
from callboard.isolation.disk import Folders
from callboard.isolation.environment import for_run, inherited
from callboard.isolation.git import Git
from callboard.isolation.layout import describe_layout
from callboard.isolation.output import Output

if TYPE_CHECKING:
    from callboard.isolation.site import Site


class Paths(Struct, frozen=True):
    """The conversation's root, and the directory that commands start in. Both are resolved."""

    root: Path
    cwd: Path


class Finished(Struct, frozen=True):
    """A command's merged output, cut in the middle if long. A time-out leaves no exit code."""

    output: str
    exit_code: int | None
    timed_out: bool = False


class Workplace:
    def __init__(self, site: "Site", assignment: Assignment) -> None:
        self._site = site
        self._assignment = assignment

    def _folders(self) -> Folders:
        run = self._assignment
        return Folders(self._site.data_dir, run.workspace_id, run.conversation_id)

    async def prepare(self) -> list[str]:
        lines = []
        for repo in self._assignment.repos:
            folders = self._folders()
            target = folders.root / str(repo.name)
            async with self._site.locks.hold(folders.top):
                if not await self._site.blocking(target.exists):
                    await self._site.blocking(folders.create)
                    git = Git(self._site.env, folders.root, GIT_ALLOW_PROTOCOL="file")
                    await git("clone", "--no-hardlinks", repo.path, str(target))
                    await Git(self._site.env, target)("remote", "remove", "origin")
            base = await Git(self._site.env, target).commit_of("HEAD")
            lines.append(f"{repo.name}: based on {base[:12]}")
        return lines

    async def paths(self) -> Paths:
        folders, repos = self._folders(), self._assignment.repos
        await self._site.blocking(folders.create)
        await self.prepare()
        cwd = folders.root / str(repos[0].name) if len(repos) == 1 else folders.root
        return Paths(folders.root, cwd)

    async def shell(
        self, command: str, *, timeout_s: float, on_output: Callable[[str], None] | None = None
    ) -> Finished:
        site, paths = self._site, await self.paths()
        base = inherited(site.env, site.settings)
        env = for_run(base, self._assignment, self._folders(), site.settings.agent_email_domain)
        output = Output(site.secrets, on_output)

        async def read() -> None:
            while chunk := await child.stdout.receive():
                output.feed(chunk)

        with anyio.move_on_after(timeout_s):
            argv = ["bash", "-c", command]
            async with Child(argv, env=env, cwd=paths.cwd, interactive=False) as child:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(read)
                    code = await child.wait()
                return Finished(output.finish(), code)
        return Finished(output.finish(), None, timed_out=True)

    async def layout(self) -> str:
        names = [str(repo.name) for repo in self._assignment.repos]
        if not names:
            return ""
        paths = await self.paths()
        return await self._site.blocking(lambda: describe_layout(paths.root, paths.cwd, names, []))

    async def snapshot(self) -> str:
        raise NotImplementedError

    async def changes_since(self, snapshot: str) -> str:
        raise NotImplementedError

    async def aclose(self) -> None:
        """Each command's process group ends with its call."""
