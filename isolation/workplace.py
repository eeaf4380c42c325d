"""One run's files and shell. What does the work is imported when a run first needs it."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from callboard.domain.errors import IsolationError
from callboard.isolation.assignment import Assignment
from callboard.isolation.disk import Folders
from callboard.isolation.layout import describe_layout

if TYPE_CHECKING:
    from callboard.isolation.child import Child
    from callboard.isolation.gateway.server import Route
    from callboard.isolation.launcher import Launcher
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
    """Made by `Site.workplace` for one run, and closed with it."""

    def __init__(self, site: "Site", assignment: Assignment) -> None:
        self._site = site
        self._assignment = assignment
        self._lines: list[str] | None = None
        self._started: Launcher | None = None
        self._closed = False

    @cached_property
    def _folders(self) -> Folders:
        run = self._assignment
        return Folders(self._site.data_dir, run.workspace_id, run.conversation_id)

    @property
    def _launcher(self) -> "Launcher":
        if self._closed:
            raise IsolationError("The run has ended.")
        if self._started is None:
            from callboard.isolation.launcher import Launcher

            self._started = Launcher(self._site, self._assignment, self._folders)
        return self._started

    async def prepare(self) -> list[str]:
        """Provision the worktrees, if there are repos, and return the run's first lines."""
        return list(await self._prepared()) if self._assignment.repos else []

    async def _prepared(self) -> list[str]:
        if self._lines is not None:
            return self._lines
        site, folders, repos = self._site, self._folders, self._assignment.repos
        async with site.locks.hold(self._assignment.conversation_id):
            try:
                await site.blocking(folders.create)
                if repos and self._lines is None:
                    from callboard.isolation.preparation import prepare_repos

                    self._lines = await prepare_repos(site, self._launcher, folders, repos)
            except OSError as error:
                raise IsolationError(f"Could not set up {folders.root}: {error}") from error
            self._lines = self._lines or []
        return self._lines

    async def paths(self) -> Paths:
        """Creates the directory on first use."""
        await self._prepared()
        root, repos = self._folders.root, self._assignment.repos
        return Paths(root, root / str(repos[0].name) if len(repos) == 1 else root)

    async def shell(
        self, command: str, *, timeout_s: float, on_output: Callable[[str], None] | None = None
    ) -> Finished:
        """Run `command` in bash, with no input. What it leaves in the background ends with it.

        Time spent waiting for an approval does not count towards `timeout_s`.
        """
        from callboard.isolation.shell import run_shell

        return await run_shell(
            self._site,
            self._launcher,
            command,
            cwd=await self._start_directory(),
            read_only=self._assignment.read_only,
            timeout_s=timeout_s,
            on_output=on_output,
        )

    def linked_checkouts(self) -> dict[str, Path]:
        """Each checkout whose path a command sees as a folder of links, with its worktree."""
        sandbox, root = self._site.sandbox, self._folders.root
        linked = self._assignment.repos if sandbox and sandbox.shows_worktree_at_source else ()
        return {repo.path: root / str(repo.name) for repo in linked}

    @asynccontextmanager
    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] = {},
        readable: Sequence[Path] = (),
        routes: Mapping[str, "Route"] = {},
    ) -> AsyncIterator["Child"]:
        """Run a program with pipes, confined as `shell` is, until the block ends.

        It may also read `readable`. Each of `routes` is served at `$CALLBOARD_GATEWAY_URL/<key>/`
        to the bearer of `$CALLBOARD_GATEWAY_TOKEN`, and `env` may use both as `${NAME}`.
        `argv` may use the first.
        """
        async with self._launcher.launch(
            argv,
            cwd=await self._start_directory(),
            read_only=self._assignment.read_only,
            interactive=True,
            env=env,
            readable=readable,
            routes=routes,
        ) as child:
            yield child

    def report_denials(self, output: str) -> None:
        """Look for the sandbox's denials in what a spawned program has run."""
        self._launcher.report_denials(output)

    def state_file(self, name: str) -> Path:
        """A place for one of the run's own files, which a child sees only if it is `readable`."""
        return self._folders.state / name

    async def _start_directory(self) -> Path:
        if self._assignment.read_only and not self._site.sandboxed:
            raise IsolationError("Without a sandbox, a read-only run cannot start programs.")
        return (await self.paths()).cwd

    async def layout(self) -> str:
        """The workspace layout for the prompt, or "" if there are no repos."""
        names = [str(repo.name) for repo in self._assignment.repos]
        if not names:
            return ""
        paths = await self.paths()
        text = await self._site.blocking(lambda: describe_layout(paths.root, paths.cwd, names))
        return self._site.redact(text)

    async def snapshot(self) -> str:
        """A short text to store, for `changes_since`."""
        run = self._assignment
        return await self._site.work(run.workspace_id, run.conversation_id).snapshot()

    async def changes_since(self, snapshot: str) -> str:
        """What has changed in the conversation's files, for the agent; "" if nothing has."""
        run = self._assignment
        work = self._site.work(run.workspace_id, run.conversation_id)
        return self._site.redact(await work.changes_since(snapshot))

    async def aclose(self) -> None:
        """End the run's processes and revoke its tokens. It cannot be cancelled."""
        self._closed = True
        if self._started is not None:
            await self._started.aclose()
