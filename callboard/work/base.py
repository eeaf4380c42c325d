"""What each part of a workspace's methods builds on."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, TypeVar, get_args

from callboard.actors.change import Change, transact
from callboard.actors.stage import Stage
from callboard.chat import Chat
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import check_range
from callboard.link import Link
from callboard.store.board import Board, Table
from callboard.store.catalog import Catalog
from callboard.work.settling import heard

T = TypeVar("T")


class WorkspacePart:
    name: str
    _link: Link
    _stage: Stage
    _catalog: Catalog

    async def _board(self) -> Board:
        """With the effects of every run that has closed so far."""
        await heard(self._stage)
        return Board(self._catalog)

    async def _transact(self, edit: Callable[[Change], T]) -> T:
        await heard(self._stage)
        return await transact(self._stage, self.name, edit)

    async def _page(
        self, table: Table[T], before: str | None, limit: int, **facets: str | None
    ) -> list[T]:
        check_range("limit", limit, 1, 1e6)
        return list(islice((await self._board()).rows(table, before, **facets), limit))

    async def _delete_conversations(self, names: Iterable[str], force: bool) -> None:
        for name in names:
            if (shelf := self._catalog.named(name)) is not None:
                await Chat(self._link, shelf, name, "").delete(force=force)


def check_status(status: str | None, kind: Any) -> None:
    if status is not None and status not in get_args(kind):
        raise InvalidInput(f"The status is one of {', '.join(get_args(kind))}, not {status!r:.40}.")
