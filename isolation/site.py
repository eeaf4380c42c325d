"""What one runtime owns on its host. Each part is imported and set up on first use."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import anyio

from callboard.domain.errors import InvalidInput, StoreError
from callboard.isolation.assignment import Assignment
from callboard.isolation.credentials import Credentials
from callboard.isolation.disk import (
    Blocking,
    conversation_folder,
    discard_folder,
    has_remains,
    workspace_folder,
)
from callboard.isolation.environment import inherited
from callboard.isolation.redaction import Secrets
from callboard.isolation.repos import check_repos
from callboard.isolation.settings import Backend, IsolationSettings
from callboard.isolation.strays import Strays
from callboard.isolation.tasks import Locks
from callboard.isolation.workplace import Workplace

if TYPE_CHECKING:
    import httpx2

    from callboard.isolation.sandbox.probe import Probe
    from callboard.isolation.sandbox.view import HostView, Sandbox
    from callboard.isolation.work import Work

__all__ = ["Assignment", "IsolationSettings", "Site", "check_repos"]
MAX_PROVISIONING = 16  # Conversations at once; each takes several git processes.
_DEFAULTS = IsolationSettings()


class Site:
    """`env` is the process's environment; `caller_env` holds credentials that outrank the store."""

    def __init__(
        self,
        data_dir: Path,
        *,
        env: Mapping[str, str],
        blocking: Blocking,
        now: Callable[[], float],
        settings: IsolationSettings = _DEFAULTS,
        caller_env: Mapping[str, str] = {},
    ) -> None:
        self.data_dir = Path(os.path.abspath(data_dir))
        self.env = env
        self.blocking = blocking
        self.now = now
        self.settings = settings
        self.secrets = Secrets(env, caller_env)
        self.redact = self.secrets.redact
        self.credentials = Credentials(self, caller_env)
        self.locks = Locks()
        self.provisioning = anyio.Semaphore(MAX_PROVISIONING)
        self.strays = Strays(self.data_dir)
        self.files_mark: str | None = None

    async def __aenter__(self) -> Self:
        if self.settings.worktrees == "cow":
            await self.blocking(lambda: self.backend)
        with suppress(StoreError):  # A damaged file fails the runs that need it, and only those.
            self.credentials.stored()
        await self._end_strays()
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._end_strays()
            if "http" in vars(self):
                await vars(self).pop("http").aclose()

    async def _end_strays(self) -> None:
        if self.strays.any_recorded:
            await self.blocking(self.strays.close)

    def workplace(self, assignment: Assignment) -> Workplace:
        return Workplace(self, assignment)

    def work(self, workspace_id: str, conversation_id: str) -> "Work":
        """For a conversation's diff and export."""
        from callboard.isolation.work import Work

        return Work(
            self.data_dir, workspace_id, conversation_id, env=self.env, blocking=self.blocking
        )

    async def reclaim(self, workspace_id: str, conversation_id: str, force: bool = False) -> None:
        """Remove a conversation's directory. Raises `InvalidInput` if that would lose work."""
        folder = conversation_folder(self.data_dir, workspace_id, conversation_id)
        async with self.locks.hold(conversation_id):
            if not has_remains(folder):
                return
            if not force:
                await self._refuse_to_lose(workspace_id, conversation_id)
            await self.blocking(lambda: discard_folder(folder))

    async def reclaim_workspace(self, workspace_id: str, force: bool = False) -> None:
        """Remove the directories of all its conversations, and its copies of repos."""
        folder = workspace_folder(self.data_dir, workspace_id)
        if not force:
            for top in await self.blocking(
                lambda: sorted(Path(folder).glob("conversations/[!.]*"))
            ):
                await self._refuse_to_lose(workspace_id, top.name)
        await self.blocking(lambda: discard_folder(folder))

    async def _refuse_to_lose(self, workspace_id: str, conversation_id: str) -> None:
        if unpushed := await self.work(workspace_id, conversation_id).unpushed():
            raise InvalidInput(
                f"Deleting would lose work: {'; '.join(unpushed)}. Export it, or use force."
            )

    def describe(self) -> str:
        """The start-up line."""
        return f"sandbox: {self._probe.summary}; worktrees: {self.backend}"

    @property
    def sandboxed(self) -> bool:
        return self.sandbox is not None

    @property
    def sandbox(self) -> "Sandbox | None":
        return self._probe.sandbox

    @cached_property
    def _probe(self) -> "Probe":
        """Holds up the event loop once, for as long as one sandboxed command takes."""
        from callboard.isolation.sandbox.probe import probe

        return probe(self.env, self.settings)

    @cached_property
    def backend(self) -> Backend:
        from callboard.isolation.worktrees.backend import choose_backend

        asked = self.settings.worktrees
        return choose_backend(self.data_dir, None if asked == "auto" else asked)

    @cached_property
    def host_view(self) -> "HostView":
        from callboard.isolation.sandbox.view import survey_host

        return survey_host(self.env, self.settings, self.data_dir)

    @cached_property
    def inherited_env(self) -> Mapping[str, str]:
        return inherited(self.env, self.settings)

    @cached_property
    def http(self) -> "httpx2.AsyncClient":
        """For forges and token endpoints. It keeps no cookies, since all runs share it."""
        from http.cookiejar import CookieJar, DefaultCookiePolicy

        import httpx2

        return httpx2.AsyncClient(
            timeout=30, cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        )
