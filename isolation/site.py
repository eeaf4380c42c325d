"""What one runtime owns on its host."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from callboard.isolation.assignment import Assignment
from callboard.isolation.disk import Blocking, Folders, remove_tree
from callboard.isolation.redaction import Secrets
from callboard.isolation.repos import check_repos
from callboard.isolation.settings import IsolationSettings
from callboard.isolation.tasks import Locks
from callboard.isolation.workplace import Workplace

__all__ = ["Assignment", "IsolationSettings", "Site", "check_repos"]
_DEFAULTS = IsolationSettings()


class Site:
    def __init__(
        self,
        data_dir: Path,
        *,
        env: Mapping[str, str],
        blocking: Blocking,
        now: Callable[[], float],
        settings: IsolationSettings = _DEFAULTS,
    ) -> None:
        self.data_dir = data_dir
        self.env = env
        self.blocking = blocking
        self.now = now
        self.settings = settings
        self.secrets = Secrets(env)
        self.redact = self.secrets.redact
        self.locks = Locks()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    def workplace(self, assignment: Assignment) -> Workplace:
        return Workplace(self, assignment)

    async def reclaim(self, workspace_id: str, conversation_id: str, force: bool = False) -> None:
        folders = Folders(self.data_dir, workspace_id, conversation_id)
        if not force:
            raise NotImplementedError
        await self.blocking(lambda: remove_tree(folders.top))
